"""Fills the templates. Whatever they are given stays text."""

import functools
from pathlib import Path
from typing import Any

import jinja2

from tuner.core.metrics import figure
from tuner.core.units import plain
from tuner.core.version import __version__
from tuner.report import phrases

ASSETS = Path(__file__).with_name("templates")
HEADLINES = {
    "improved": "A better config was found",
    "unconfirmed": "A better config, not yet confirmed",
    "keep_baseline": "Keep the baseline",
    "unfinished": "The search is not finished",
    "rescued": "A config that works was found",
    "nothing_works": "No config works",
}


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = figure
    environment.globals |= {"phrases": phrases, "plain": plain, "tuner_version": __version__, "asset": _asset}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
