"""Brings a result of an earlier format up to date. What an earlier release wrote is known here alone."""

import re

from tuner.results.notice import Notice, notice
from tuner.results.result import Result


def from_format_1(result: Result) -> Result:
    """Its warnings were only sentences, and it said `keep_baseline` of a search that had not finished."""
    result = result.model_copy(update={"notices": [_as_notice(warning) for warning in result.warnings]})
    if result.format > 1:
        return result
    search = result.spec.written.get("search")
    return result.with_stop(result.stop, has_other_configs=search is None or any(search.values()))


def _as_notice(warning: str) -> Notice:
    about = re.match(r"Trial (\d+) ", warning)
    return notice("text", int(about[1]) if about else None, text=warning)
