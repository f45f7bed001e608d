"""Tells a spec from a deployment that was pasted in its place, and makes a spec of that."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tuner.core.errors import BadInput, NoLaunchCommand
from tuner.core.secrets import is_secret_name, references
from tuner.deploy.deployment import Deployment
from tuner.deploy.importing.reading import launches_in
from tuner.deploy.importing.writing import ImportedSpec, imported_spec
from tuner.engines.specs import load_spec
from tuner.jobs.admission import SUBMITTED
from tuner.jobs.records import Checked
from tuner.spec.document import parse_document

_OF_THE_OPERATOR = ("command", "image", "container")
_OF_A_SPEC = ("engine", "workload", "search", "slo", "budget")


def imported(text: str, pick: int, allowed_secrets: Sequence[str] = ()) -> Checked | None:
    """None for a spec. A deployment's program is left for the operator to name."""
    if _has_a_key_of_a_spec(text):
        return None
    try:
        load_spec(parse_document(text, SUBMITTED))
    except BadInput as as_a_spec:
        try:
            launches = launches_in(text, SUBMITTED)
        except NoLaunchCommand:
            if re.search(r"(?m)^(services|apiVersion):", text):  # then it was not meant as a spec
                raise
            raise as_a_spec from None
    else:
        return None
    if not 1 <= pick <= len(launches):
        raise BadInput(f"pick: expected 1 to {len(launches)}, the number of servers that it starts.")
    chosen = launches[pick - 1]
    chosen, left_out = _without_secrets(chosen, allowed_secrets)
    keys, notes = imported_spec(chosen, SUBMITTED)
    notes[0] = f"Made from line {chosen.line} of your text. Add a workload and an SLO, if it has none."
    engine = {key: value for key, value in keys["engine"].items() if key not in _OF_THE_OPERATOR}
    if engine != keys["engine"]:
        notes.append("Its program or image is left out: the service runs its own engine.")
    if left_out:
        notes.append(f"Its secrets are left out, and stay in your file: {', '.join(left_out)}.")
    return Checked(
        launches=[f"{each.name}, {each.summary}" if each.name else each.summary for each in launches],
        spec=ImportedSpec(keys | {"engine": engine}, notes).text,
        container=chosen.name or None,
    )


def _without_secrets(deployment: Deployment, allowed: Sequence[str]) -> tuple[Deployment, list[str]]:
    """A trial needs no key of production's, and the service has its own token for the hub."""

    def is_kept(name: str, value: Any) -> bool:
        named = references(value)
        return not is_secret_name(name) or (bool(named) and all(each in allowed for each in named))

    flags, env = (
        {n: v for n, v in each.items() if is_kept(n, v)} for each in (deployment.flags, deployment.env)
    )
    left_out = [name for name in (*deployment.flags, *deployment.env) if name not in flags | env]
    return replace(deployment, flags=flags, env=env, container_notes=[]), left_out


def _has_a_key_of_a_spec(text: str) -> bool:
    """At its top. Further in, `engine` may be a Compose service."""
    try:
        data = parse_document(text, SUBMITTED).data
    except BadInput:
        return re.search(rf"(?m)^({'|'.join(_OF_A_SPEC)}):", textwrap.dedent(text)) is not None
    return isinstance(data, dict) and not data.keys().isdisjoint(_OF_A_SPEC)
