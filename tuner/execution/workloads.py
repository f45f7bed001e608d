"""From a spec's workload to the prompts that are sent."""

from pathlib import Path

from tuner.load.prompt_files import PromptSample, read_prompts
from tuner.load.prompts import PromptPlan, interleaved
from tuner.spec.workload import Workload, bounds


def own_prompts(workload: Workload) -> PromptSample | None:
    return read_prompts(Path(workload.prompts), workload.prompt_field) if workload.prompts else None


def prompt_plan(workload: Workload, own: PromptSample | None, vocabulary: int | None) -> PromptPlan:
    return PromptPlan(
        input_tokens=bounds(workload.input_tokens),
        output_tokens=bounds(workload.output_tokens) if workload.output_tokens else None,
        prefix_tokens=workload.prefix_tokens or 0,
        chat=workload.api == "chat" if workload.api else bool(own and own.are_conversations),
        own=interleaved(own.prompts) if own else (),
        vocabulary=vocabulary,
    )
