"""Carries out a launch's task for the quality gate. Only the driver judges what it finds."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tuner.core.point import Point
from tuner.core.quality_sample import QualitySample
from tuner.engines.monitor import Monitor
from tuner.load.client import Client, ServerRefuses
from tuner.quality.agreement import Agreement
from tuner.quality.agreement_prompts import prompts_of
from tuner.quality.answers import ask_questions
from tuner.quality.scorer import NoScore, Scorer
from tuner.quality.task import QualityTask
from tuner.workload.prompts import PromptPlan

_MOST_USERS, _USUAL_REQUEST_TOKENS = 64, 512


@dataclass
class QualitySampler:
    client: Client
    monitor: Monitor
    scorer: Scorer
    prompts: PromptPlan
    context: int | None
    cache_tokens: int | None

    async def sample(self, task: QualityTask, points: Sequence[Point]) -> QualitySample:
        """`points` are what this launch has measured."""
        waiting = asyncio.ensure_future(self._hold_off_the_stall_timeout())
        try:
            found = await self._sample(task, points)
        finally:
            waiting.cancel()
        if (found.error or found.unanswered) and not await self.client.is_alive():
            raise ServerRefuses("it stopped answering while its quality was scored")
        return found

    async def _sample(self, task: QualityTask, points: Sequence[Point]) -> QualitySample:
        client = self.client
        users = min(_MOST_USERS, max(1, (self.cache_tokens or self.context or 0) // _USUAL_REQUEST_TOKENS))
        context = min(filter(None, (self.context, task.context)), default=None)
        if not (task.questions or task.command):
            agreement = Agreement(
                client, partial(self.monitor.as_prompt, client), prompts_of(self.prompts), users
            )
            if task.reference:
                return await agreement.compare(task)
            rates = [point.metrics["throughput"] * point.devices for point in points]
            return await agreement.write(task, max([task.tokens_per_s, *rates]), context)
        found = QualitySample(basis=task.basis)
        if task.questions:
            found = await ask_questions(client, task, self.prompts.api, context, users)
        if task.command and not found.error:
            try:
                return found.model_copy(update={"number": await self.scorer.run(task, client.endpoint)})
            except NoScore as error:
                return QualitySample(basis=task.basis, error=str(error))
        return found

    async def _hold_off_the_stall_timeout(self) -> None:
        """These answers are not streamed, and a scorer may leave the engine idle. Each has its own limit."""
        while True:
            self.client.heard_at = time.monotonic()
            await asyncio.sleep(0.1)
