"""What a running llama-server says of itself."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from tuner.engines.llamacpp.log_patterns import LLAMA_LOG
from tuner.engines.monitor import CONTEXT, Monitor, Observation

if TYPE_CHECKING:  # reading a spec or a log needs no HTTP client
    from tuner.load.client import Client

_DRAIN_S = 10.0


class LlamaMonitor(Monitor):
    keeps_connections = False  # it offers to, and then drops them
    log = LLAMA_LOG

    async def describe(self, client: "Client", observed: Observation) -> None:
        said = {
            "parallel": await client.get_json("/props", "total_slots"),
            CONTEXT: await client.get_json("/props", "default_generation_settings", "n_ctx"),
        }
        observed.settings |= {name: value for name, value in said.items() if value is not None}
        observed.version = str(await client.get_json("/props", "build_info") or "") or None

    async def as_prompt(self, client: "Client", prompt: str | list[dict[str, Any]]) -> str | None:
        """Text, since the ids that it lists for an answer lack the first tokens of a split character."""
        if isinstance(prompt, str):
            return prompt
        text: str | None = await client.post_json("/apply-template", {"messages": prompt}, "prompt")
        return text

    async def drain(self, client: "Client") -> None:
        """It is slow to notice them, and until it does they hold their slots and their cache."""
        deadline = time.monotonic() + _DRAIN_S
        while time.monotonic() < deadline:
            slots = await client.get_json("/slots")
            if not isinstance(slots, list) or not any(slot.get("is_processing") for slot in slots):
                return
            await asyncio.sleep(0.1)
