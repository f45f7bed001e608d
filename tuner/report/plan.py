"""What `tuner plan` prints."""

import json
import math
from collections.abc import Iterator
from typing import Any

from tuner.core.json_keys import head_of
from tuner.core.traffic import TrafficSummary
from tuner.core.units import duration_text
from tuner.quality.gate import Gate
from tuner.report import phrases
from tuner.report.phrases import counted
from tuner.report.tables import table
from tuner.report.workload import traffic_lines
from tuner.results.result import DeviceTime

_FITS = {True: "the baseline fits", False: "the baseline won't start", None: "not known"}


def plans_lines(studies: list[dict[str, Any]]) -> list[str]:
    """Several end with one table."""
    paragraphs = ["\n".join(plan_lines(study)) for study in studies]
    if len(studies) > 1:
        heading = ["Spec", "Model", "Device", "Fits", "Trials", "Duration", "Warnings"]
        paragraphs.append("\n".join(table([heading, *map(_row, studies)], "left")))
    return ["\n\n".join(paragraphs)]


def _row(study: dict[str, Any]) -> list[str]:
    device = f"{study['device']['count']} x {study['device']['name']}"
    fits = {True: "yes", False: "no", None: "not known"}[study["fits"]]
    figures = [study["trials"], duration_text(study["duration_s"]), len(study["warnings"]) or "-"]
    return [study["name"], study["model"], device, fits, *map(str, figures)]


def plan_lines(study: dict[str, Any]) -> Iterator[str]:
    device = study["device"]
    size = f" of {device['memory_gib']:g} GiB" if device["memory_gib"] else ""
    devices = f"{device['count']} x {device['name']}{size}"
    yield f"{study['name']}: {study['model']} on {devices}, {study['engine']}"
    yield from _memory_lines(study)
    yield from traffic_lines(TrafficSummary.model_validate(study["traffic"]))
    yield from _space_lines(study)
    yield from _time_lines(study)
    yield from (f"Warning: {warning}" for warning in study["warnings"])
    yield from (f"Note: {note}" for note in study["notes"])


def _memory_lines(study: dict[str, Any]) -> Iterator[str]:
    is_tight = study["fits"] and (study["longest_context"] or math.inf) < (study["context"] or 0)
    verdict = "the baseline may not start" if is_tight else _FITS[study["fits"]]
    yield f"Fits:     {verdict}" + ("; see the warnings" if is_tight or study["fits"] is False else "")
    if max(study["nodes"], study["max_nodes"]) > 1:
        yield f"Nodes:    the baseline needs {study['nodes']}, and a launch may span {study['max_nodes']}"
    if study["weights_gib"] is not None:
        on_host = f", and {study['offloaded_gib']:g} on the host" if study["offloaded_gib"] else ""
        yield f"Weights:  {study['weights_gib']:g} GiB per device{on_host} (estimated)"
    if study["kv_tokens"] is not None:
        size = f" in {study['kv_gib']:g} GiB per device" if study["kv_gib"] else ""
        yield f"KV cache: {study['kv_tokens']:,} tokens{size} (estimated)"
    if study["longest_context"] is not None:
        asked = f"; the baseline asks for {study['context']:,}" if study["context"] else ""
        yield f"Context:  up to {study['longest_context']:,} tokens{asked}"
    for other in study["alternatives"]:
        gib = other["weights_gib"]
        weights = "" if gib is None else f", with {gib:g} GiB of weights per device"
        yield f"Or:       on {other['model']}, {_FITS[other['fits']]}{weights}{_download(other)}"
    yield from (f"Draft:    {draft['model']}{_download(draft)}" for draft in study["drafts"])


def _space_lines(study: dict[str, Any]) -> Iterator[str]:
    keys, defaults = study["searched_keys"], study["defaults"]["values"]
    for title, more in (("searched", keys), ("fixed", {})):
        given = (study[title]["flags"] | more | study[title]["env"]).items()
        settings = [
            f"{name}: {_shown(value, defaults.get(name))}"
            for name, value in given
            if name not in map(head_of, keys)
        ]
        for index, text in enumerate(settings or ["nothing"]):
            yield f"{'' if index else title.capitalize() + ':':<10}{text}"
    if study["quality"]:
        yield f"Quality:  where a config changes numerics, {Gate.model_validate(study['quality'])}"


def _time_lines(study: dict[str, Any]) -> Iterator[str]:
    trials = counted(study["trials"], "trial")
    yield f"Duration: roughly {duration_text(study['duration_s'])} for {trials}, without downloads"
    spent = phrases.device_time(DeviceTime(**study["device_time"]))
    yield f"Device time: roughly {spent}, summed over devices"


def _download(checkpoint: dict[str, Any]) -> str:
    return f"; {gib:.3g} GiB to download, unless it is cached" if (gib := checkpoint["download_gib"]) else ""


def _shown(value: Any, default: Any = None) -> str:
    if isinstance(value, list):
        left_out = "(default)" if default is None else f"(default {_shown(default)})"
        return ", ".join(left_out if choice is None else _shown(choice) for choice in value)
    if isinstance(value, dict) and "low" in value:
        return f"{value['low']} to {value['high']}"
    return value if isinstance(value, str) else json.dumps(value)
