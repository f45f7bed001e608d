"""Lets a server do its first-request work, and learns what form of request it takes."""

import secrets
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from tuner.core.traffic import POOLING_APIS
from tuner.load.client import Client, ServerRefuses
from tuner.load.request import Request, body_for
from tuner.load.source import Draw
from tuner.load.stream import Reply
from tuner.workload.filler import WORDS
from tuner.workload.synthetic import synthetic_sessions

if TYPE_CHECKING:
    from tuner.workload.prompts import PromptPlan

_OUTPUT_TOKENS = 4
_ATTEMPTS = 3
_NEUTRAL_TOKENS = 32
_MOST_NAMED = 5
_SCHEMAS = {
    "completions": "CompletionRequest",
    "chat": "ChatCompletionRequest",
    "embeddings": "EmbeddingCompletionRequest",
    "rerank": "RerankRequest",
}


class WarmUp:
    """It sends none of a file's requests, which would then be cached."""

    def __init__(self, client: Client, plan: "PromptPlan", seed: int) -> None:
        self._client = client
        self._plan = plan
        self._seed = seed
        self.stray_error: str | None = None

    async def run(self) -> "PromptPlan":
        if self._plan.api in POOLING_APIS or (self._plan.api == "chat" and self._plan.makes_up_text):
            await self._calibrate_text()
        elif not self._plan.makes_up_text:
            self._plan = replace(self._plan, as_text=True)
        reply = await self._retried(self._made_up())
        if reply.status in (400, 422) and not self._plan.as_text:
            await self._calibrate_text()
            reply = await self._retried(self._made_up())
        if reply.error:
            raise ServerRefuses(reply.error, reply.status)
        if self._plan.own:
            place = ("components", "schemas", _SCHEMAS[self._plan.api], "properties", "cache_salt")
            takes_salt = bool(await self._client.get_json("/openapi.json", *place))
            self._plan = replace(
                self._plan, takes_cache_salt=takes_salt, base_model_alias=await self._alias()
            )
        return self._plan

    def _made_up(self) -> Request:
        plan = self._plan
        if plan.own:
            plan = replace(plan, input_tokens=(_NEUTRAL_TOKENS,) * 2, output_tokens=(_OUTPUT_TOKENS,) * 2)
        request = next(synthetic_sessions(plan, Draw(self._seed, secrets.token_hex(8))))[0]
        return replace(
            request, forced_tokens=request.forced_tokens and min(request.forced_tokens, _OUTPUT_TOKENS)
        )

    async def _alias(self) -> str | None:
        """A log's one unknown model is taken for the base model, unless the log names that too."""
        named = Counter(turn.settings.get("model") for session in self._plan.own for turn in session)
        served = self._client.endpoint.model
        unknown = [str(name) for name in named if name not in (None, served) and await self._lacks(name)]
        if len(unknown) > 1 or (unknown and served in named):
            names = ", ".join(sorted(unknown)[:_MOST_NAMED])
            if len(unknown) > _MOST_NAMED:
                names += ", and others"
            advice = "Serve them with lora-modules or served-model-name, or set ignore_fields to model."
            raise ServerRefuses(f"the file's requests name {names}, which the server lacks. {advice}", 400)
        return unknown[0] if unknown else None

    async def _lacks(self, model: object) -> bool:
        request = self._made_up()
        reply = await self._retried(replace(request, body=request.body | {"model": model}))
        return reply.status in (400, 404)

    async def _retried(self, request: Request) -> Reply:
        """A refusal would only be repeated."""
        for _ in range(_ATTEMPTS):
            reply = await self._client.complete(request)
            if not reply.error or 400 <= (reply.status or 0) < 500:
                break
            self.stray_error = reply.error
        return reply

    async def _calibrate_text(self) -> None:
        """Two requests show what a word and the template cost, with no tokenizer on this side."""
        plan = self._plan
        words = len(WORDS) if plan.own else max(2, min(len(WORDS), plan.input_tokens[0] // 2))
        bodies = (body_for(plan.api, " ".join(WORDS[:count])) for count in (1, words))
        forced = None if plan.api in POOLING_APIS else 1
        one, many = [(await self._retried(Request(plan.api, body, forced))).prompt_tokens for body in bodies]
        self._plan = replace(plan, as_text=True)
        if one and many and many > one:
            per_word = (many - one) / (words - 1)
            self._plan = replace(self._plan, tokens_per_word=per_word, template_tokens=round(one - per_word))
