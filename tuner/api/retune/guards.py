"""Guards the committed files: the figures that were accepted, and the user's edits to best.yaml."""

from tuner.api.stored_spec import stored_spec
from tuner.core.config import differences
from tuner.core.errors import BadInput
from tuner.deploy.exports.served import CommittedYaml
from tuner.results.reading import result_file
from tuner.results.result import Result
from tuner.spec.schema import Spec


def refuse_accept_with_check(*, accept: bool, check_only: bool) -> None:
    if accept and check_only:
        raise BadInput(
            "accepting writes a new result.json, and only checking writes none.",
            "Keep one of --accept and --check.",
        )


def require_accepted(result: Result) -> None:
    """A copy of it, put in the reference's place, would pass the regression that it came from."""
    if result.awaits_acceptance:
        raise BadInput(
            f"{result_file(result.folder or '.')} is of a retune that did not pass, so it is no reference.",
            "Retune the result that was committed before it, or add --accept to take the new figures.",
        )


def require_no_edits(committed: CommittedYaml, result: Result, spec: Spec, *, check_only: bool) -> None:
    """The check would pass a config that is not the deployed one, and an export would undo the edits."""
    stored = stored_spec(result)
    old, new = ({**each.engine.flags, "model": each.model} for each in (stored, spec))
    given = {change.name for change in differences(old, new)} | {*spec.engine.pin}
    given |= {f"no-{name}" for name in given}
    edited = [name for name in committed.edited_keys() if name not in given]
    if names := [name for name in edited if not (check_only and result.flags.is_serving(name))]:
        raise BadInput(
            f"best.yaml differs from result.json in {', '.join(names)}, which would go unchecked.",
            "To keep an edit, give it in a newer spec or with --set engine.flags.NAME=VALUE; to keep the "
            "spec's own value, list its name in engine.pin. To drop the edits, restore or remove best.yaml.",
        )
