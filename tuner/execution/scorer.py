"""Runs the user's own scorer against an engine that is serving, and reads its number."""

import asyncio
import os
import re
import shlex
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tuner.core.secrets import REFERENCE
from tuner.core.units import duration_text
from tuner.load.client import Endpoint
from tuner.load.quality.task import QualityTask
from tuner.runtimes.native.process import GuardedProcess

# Alone on its line, or after one name. In a table, the last number is more often an error than a score.
_SCORE = re.compile(r"""\{?["']?(?:[A-Za-z][\w ,@.-]*["']?\s*[:=]\s*)?(\d*\.?\d+(?:e-\d+)?)\s*(%?)\}?""")
_POLL_S = 0.1


class NoScore(Exception):
    pass


@dataclass(frozen=True)
class Scorer:
    environ: Mapping[str, str]
    referenced: Mapping[str, str]  # the secrets that were taken out of the command
    log: Callable[[str], None]

    async def run(self, task: QualityTask, endpoint: Endpoint) -> float:
        lines = deque[str](maxlen=20)

        def keep(line: str) -> None:
            self.log(f"[quality.command] {line}")
            lines.extend(filter(None, [line.strip()]))

        named = {"{url}": endpoint.url, "{model}": shlex.quote(endpoint.model)}
        script = re.sub(r"(?<!\$)\{(url|model)\}", lambda found: named[found[0]], task.command or "")
        script = REFERENCE.sub(lambda found: self.referenced.get(found[1], found[0]), script)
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
        said = f"Its last line was: {lines[-1][:300]}" if lines else "It printed nothing"
        if process.exit_code != 0:
            raise NoScore(f"quality.command ended with status {process.exit_code}. {said}")
        if (score := score_in(list(lines))) is None:
            raise NoScore(f"quality.command must end by printing a score from 0 to 1, or to 100. {said}")
        return score

    def _environment(self, endpoint: Endpoint) -> dict[str, str]:
        """The user's own key for OpenAI must not reach the engine, nor a proxy its requests."""
        unproxied = ",".join(
            filter(None, [self.environ.get("no_proxy") or self.environ.get("NO_PROXY"), "127.0.0.1"])
        )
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
    found = next(filter(None, map(_SCORE.fullmatch, reversed(lines))), None)
    score = float(found[1]) / (100 if found[2] else 1) if found else None
    return score if score is not None and score <= 100 else None
