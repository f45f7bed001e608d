"""The requests in the log that vLLM prints with --enable-log-requests. One request may take several lines."""

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

from tuner.core.traffic import SAMPLING
from tuner.workload.files.fields import Malformed, structured

LOG_LINE = re.compile(r"\b(?:INFO|DEBUG|WARNING|ERROR)\S* (?:\S*?)(\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?)")
_EVENT = re.compile(
    r"\] (?:Received request (?P<received>\S+?):|Request (?P<described>\S+) details:"
    r"|Generated response (?P<answered>\S+?)(?: \(streaming complete\))?:) "
)
_TEXT = re.compile(r"""(?:prompt|output): ('[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*")""")
_IDS = re.compile(r"(?:prompt|output)_token_ids: (\[[\d, ]*\])")
_SETTING = re.compile(rf"[( ]({'|'.join(['n', 'max_tokens', *SAMPLING])})=(-?[\d.]+)[,)]")
_ADAPTER = re.compile(r"lora_name='([^']+)'")
_MOST_UNANSWERED = 2_000
_LEAP_YEAR = 2024  # a line has no year
_NO_PROMPTS = (
    "this log of vLLM has no prompts. It has them with --enable-log-requests and VLLM_LOGGING_LEVEL=DEBUG. "
    "Without them, `tuner capture` can read the server's /metrics."
)


def logged_requests(lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """Each with its first line. One is held back for a while, since its answer is logged later."""
    held: dict[str, tuple[int, dict[str, Any]]] = {}
    calendar, has_prompts = _Calendar(), False
    for number, line in enumerate(lines, 1):
        if not ((stamp := LOG_LINE.search(line, 0, 300)) and (event := _EVENT.search(line, 0, 600))):
            continue
        name, said = event[event.lastindex or 0], line[event.end() :]
        if event["answered"]:
            if request := held.get(name) or held.get(f"{name}-0"):
                request[1].update(_answer_in(said))
        elif found := _request_in(said, is_known=name in held):
            has_prompts = True
            held.setdefault(name, (number, {"timestamp": calendar.date_of(stamp[1], number)}))[1].update(
                found
            )
        if len(held) > _MOST_UNANSWERED:
            yield held.pop(next(iter(held)))
    if not has_prompts:
        raise Malformed(1, _NO_PROMPTS)
    yield from held.values()


def _request_in(said: str, *, is_known: bool) -> dict[str, Any]:
    text, ids, rest = _parts_of(said)
    if not (text or ids or is_known):
        return {}
    found: dict[str, Any] = dict(_SETTING.findall(rest))
    if text or ids:  # it has been through the chat template already
        found |= {"prompt": text or ids, "url": "/completions"}
    if ids:
        found["input_tokens"] = len(ids)
    if adapter := _ADAPTER.search(rest):
        found["model"] = adapter[1]
    return found


def _answer_in(said: str) -> dict[str, Any]:
    text, ids, _ = _parts_of(said)
    return {"output_tokens": len(ids)} if ids else {"completion": text}


def _parts_of(said: str) -> tuple[str, list[int], str]:
    """Its text, its token ids, and all that follows the text."""
    text = ""
    if quoted := _TEXT.match(said):
        said = said[quoted.end() :]
        with contextlib.suppress(ValueError, SyntaxError):
            text = ast.literal_eval(quoted[1])
    ids = _IDS.search(said)
    return text, structured(ids[1]) if ids else [], said


class _Calendar:
    def __init__(self) -> None:
        self._year, self._day, self._skipped = _LEAP_YEAR, "", timedelta()

    def date_of(self, written: str, line: int) -> str:
        if (self._day, written[:5], self._year) == ("02-28", "03-01", _LEAP_YEAR):  # it was no leap year
            self._skipped = timedelta(days=1)
        self._year += (self._day[:2], written[:2]) == ("12", "01")
        self._day = written[:5]
        try:
            return str(datetime.fromisoformat(f"{self._year}-{written}") - self._skipped)
        except ValueError:
            raise Malformed(line, f"{written} is not a date.") from None
