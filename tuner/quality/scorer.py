"""Runs the user's own scorer against an engine that is serving, and reads its number."""

import asyncio
import os
import re
import shlex
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from tuner.core.secrets import REFERENCE
from tuner.core.units import duration_text
from tuner.load.client import Endpoint
from tuner.quality.task import QualityTask
from tuner.runtimes.native.process import GuardedProcess

# Alone on its line, or after a score's name. In a table, the last number is more often an error than a score.
_NAME = r"[\w ,@.-]*(?:acc|score|match|f1|pass|correct)[\w ,@.-]*"
_SCORE = re.compile(
    rf"""\{{?["']?(?:{_NAME}["']?\s*[:=]\s*)?(\d*\.?\d+(?:e-\d+)?)\s*(%?)\}}?""", re.IGNORECASE
)
_POLL_S, _KEPT_LINES = 0.1, 200
_SMALL_SCALE = 10  # read as a percentage, a whole mark out of ten would pass for a drop of 1%


class NoScore(Exception):
    pass


@dataclass(frozen=True)
class Scorer:
    environ: Mapping[str, str]
    referenced: Mapping[str, str]  # the secrets that were taken out of the command
    log: Callable[[str], None]

    async def run(self, task: QualityTask, endpoint: Endpoint) -> float:
        named = {"{url}": endpoint.url, "{model}": shlex.quote(endpoint.model)}
        script = re.sub(r"(?<!\$)\{(url|model)\}", lambda found: named[found[0]], task.command or "")
        script = REFERENCE.sub(lambda found: self.referenced.get(found[1], found[0]), script)
        # Only standard output holds the score, and a guarded process merges the two.
        with tempfile.NamedTemporaryFile("r", errors="replace") as output:
            status, errors = await self._wait_for(
                f"exec >{shlex.quote(output.name)}\n{script}", task, endpoint
            )
            printed = list(deque(filter(None, map(str.strip, output)), maxlen=_KEPT_LINES))
        for line in printed:
            self.log(f"[quality.command] {line}")
        if status != 0:
            raise NoScore(f"quality.command ended with status {status}. {_last_words(errors or printed)}")
        score = score_in(printed)
        if score is None:
            said = _last_words(printed or errors)
            raise NoScore(f"quality.command must print a score from 0 to 1 on standard output. {said}")
        if 1 < score <= _SMALL_SCALE:
            problem = f"quality.command printed {score:g}, which may be a percentage or a mark out of 5 or 10"
            raise NoScore(f"{problem}. Print a share from 0 to 1, or add a % sign")
        return score

    async def _wait_for(
        self, script: str, task: QualityTask, endpoint: Endpoint
    ) -> tuple[int | None, list[str]]:
        """Its exit status, and the last line of its standard error."""
        errors = deque[str](maxlen=1)

        def keep(line: str) -> None:
            self.log(f"[quality.command] {line}")
            if line.strip():
                errors.append(line.strip())

        folder = task.folder if task.folder and os.path.isdir(task.folder) else None
        process = GuardedProcess(["sh", "-c", script], self._environment(endpoint), keep, cwd=folder)
        deadline = time.monotonic() + task.timeout_s
        try:
            while not process.ended.is_set():
                if time.monotonic() > deadline:
                    raise NoScore(f"quality.command ran past its timeout of {duration_text(task.timeout_s)}")
                await asyncio.sleep(_POLL_S)
        finally:
            process.stop(quickly=True)
        return process.exit_code, list(errors)

    def _environment(self, endpoint: Endpoint) -> dict[str, str]:
        """The user's own key for OpenAI must not reach the engine, nor a proxy its requests."""
        users = self.environ.get("no_proxy") or self.environ.get("NO_PROXY")
        unproxied = ",".join(filter(None, [users, urlsplit(endpoint.url).hostname]))
        return {
            **self.environ,
            **dict.fromkeys(("no_proxy", "NO_PROXY"), unproxied),
            "TUNER_URL": endpoint.url,
            "TUNER_MODEL": endpoint.model,
            "OPENAI_BASE_URL": f"{endpoint.url}/v1",
            "OPENAI_API_KEY": endpoint.api_key or "none",
        }


def score_in(lines: list[str]) -> float | None:
    """From the last line that is one. A number above 1 is left for the comparison to scale."""
    for line in reversed(lines):
        if found := _SCORE.fullmatch(line):
            number, percent_sign = found.groups()
            score = float(number) / 100 if percent_sign else float(number)
            return score if score <= 100 else None
    return None


def _last_words(lines: list[str]) -> str:
    return f"Its last line was: {lines[-1][:300]}" if lines else "It printed nothing"
