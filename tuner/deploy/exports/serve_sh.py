"""serve.sh: a script that starts a config, one for each of its nodes."""

from collections.abc import Sequence

from tuner.core.files import as_comments
from tuner.core.own_files import with_checksum
from tuner.deploy.exports.served import ServedConfig, rank_notes, ranks_of_point, script_name
from tuner.results.result import OperatingPoint, Result

_CONTINUED = " \\\n  "


def serve_scripts(result: Result, best: OperatingPoint, header: Sequence[str]) -> dict[str, str]:
    """One for each node, by its file's name."""
    ranks = ranks_of_point(result, best)
    return {script_name(rank): serve_sh(result, best, header, number) for number, rank in enumerate(ranks)}


def serve_sh(result: Result, best: OperatingPoint, header: Sequence[str], rank: int | None = None) -> str:
    served = ServedConfig(result, best.config)
    comments = as_comments([*header, *rank_notes(served.rank(rank), len(served.ranks))])
    variables, parts = served.shell(served.rank(rank))
    # The command comes first, and all variables are set at once: one may replace what a reference reads.
    lines = [f"#!/bin/sh\n{comments}set -e", _CONTINUED.join(["set --", *parts, '"$@"'])]
    if variables:
        lines.append(_CONTINUED.join(["export", *variables]))
    lines.append('exec "$@"\n')
    return with_checksum("\n".join(lines))
