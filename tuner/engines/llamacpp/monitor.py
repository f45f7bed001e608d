"""What a running llama-server says of itself, and the errors that are its own."""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from tuner.engines.diagnosis.symptoms import symptom
from tuner.engines.monitor import CONTEXT, Monitor, Observation

if TYPE_CHECKING:  # reading a spec or a log needs no HTTP client
    from tuner.load.client import Client

_DRAIN_S = 10.0


class LlamaMonitor(Monitor):
    keeps_connections = False  # it offers to, and then drops them
    symptoms = (
        symptom(
            "kv_cache_too_small",
            "Raise ctx-size, or lower parallel.",
            r"context size has been exceeded|failed to find (a memory slot|free space in the kv cache)",
            vague=True,
        ),
        symptom(
            "host_out_of_memory",
            "Free host memory, or lower ctx-size.",
            r"ggml_aligned_malloc: insufficient memory|cpu_buffer_type_alloc_buffer: failed",
        ),
        symptom(
            "out_of_memory",
            "Lower n-gpu-layers, ctx-size or ubatch-size, or keep MoE experts on the host (n-cpu-moe).",
            r"(ggml_\w+|alloc_tensor_range|llama_\w+):.{0,120}(out of memory|OutOfDeviceMemory)",
            r"(failed|unable) to allocate (\w+ buffer|buffer for kv cache|compute (\w+ )?buffers)",
        ),
        symptom(
            "invalid_flags",
            "Correct or remove the flag. `llama-server --help` lists this version's.",
            r"error: (invalid|unknown) argument:|error while handling (argument|environment variable)",
        ),
        symptom(
            "model_unavailable",
            "Check the model's name, files and access. Behind a firewall, set HF_ENDPOINT or give a folder.",
            r"failed to open gguf file|invalid magic characters|data is not within the file bounds",
            r"gguf_init_from_file\w*: (bad|failed|invalid)|llama_model_loader: failed to load model from",
            r"error loading model: (missing tensor|check_tensor_dims|done_getting_tensors)",
            flags_can_help=False,
        ),
    )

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
