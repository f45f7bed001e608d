"""Tells a spec from a deployment that was pasted in its place, and makes a spec of that."""

import re
import textwrap

from tuner.core.errors import BadInput, NoLaunchCommand
from tuner.deploy.importing.reading import launches_in
from tuner.deploy.importing.writing import ImportedSpec, imported_spec
from tuner.engines.specs import load_spec
from tuner.jobs.admission import SUBMITTED
from tuner.jobs.records import Checked
from tuner.spec.document import parse_document

_OF_THE_OPERATOR = ("command", "image", "container")
_OF_A_SPEC = ("engine", "workload", "search", "slo", "budget")


def imported(text: str, pick: int) -> Checked | None:
    """None for a spec. A deployment's program is left for the operator to name."""
    if _has_a_key_of_a_spec(text):
        return None
    try:
        load_spec(parse_document(text, SUBMITTED))
    except BadInput as as_a_spec:
        try:
            launches = launches_in(text, SUBMITTED)
        except NoLaunchCommand:
            raise as_a_spec from None
    else:
        return None
    if not 1 <= pick <= len(launches):
        raise BadInput(f"pick: expected 1 to {len(launches)}, the number of servers that it starts.")
    chosen = launches[pick - 1]
    keys, notes = imported_spec(chosen, SUBMITTED)
    engine = {key: value for key, value in keys["engine"].items() if key not in _OF_THE_OPERATOR}
    if engine != keys["engine"]:
        notes.append("Its program or image is left out: the service runs its own engine.")
    return Checked(
        launches=[f"{each.name}, {each.summary}" if each.name else each.summary for each in launches],
        spec=ImportedSpec(keys | {"engine": engine}, notes).text,
        container=chosen.name or None,
    )


def _has_a_key_of_a_spec(text: str) -> bool:
    """At its top. Further in, `engine` may be a Compose service."""
    try:
        data = parse_document(text, SUBMITTED).data
    except BadInput:
        return re.search(rf"(?m)^({'|'.join(_OF_A_SPEC)}):", textwrap.dedent(text)) is not None
    return isinstance(data, dict) and not data.keys().isdisjoint(_OF_A_SPEC)
