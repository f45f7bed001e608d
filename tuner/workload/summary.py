"""Figures about what a plan sends."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from tuner.core.traffic import POOLING_APIS, Lengths, TrafficSummary
from tuner.workload.files.own_traffic import OwnTraffic
from tuner.workload.prompts import PromptPlan
from tuner.workload.recorded import Recorded
from tuner.workload.replay import forced_length
from tuner.workload.synthetic import session_lengths

_DRAWN_SESSIONS = 500
_CHUNK_CHARACTERS = 64  # about one block of a prefix cache
_MOST_MODELS = 20


def describe_synthetic(plan: PromptPlan) -> TrafficSummary:
    inputs: list[int] = []
    outputs: list[int] = []
    shared = 0
    for turns in itertools.islice(session_lengths(plan, random.Random(0)), _DRAWN_SESSIONS):
        history = 0
        for number, turn in enumerate(turns):
            shared += inputs[-1] if number else plan.prefix_tokens
            inputs.append(history + turn.new_tokens)
            outputs.append(turn.output_tokens)
            history = inputs[-1] + turn.output_tokens
    answer = plan.output_tokens[1] if plan.output_tokens else 0
    longest = plan.input_tokens[1] + (plan.turns[1] - 1) * (answer + plan.turn_tokens[1])
    return TrafficSummary(
        api=plan.api,
        mean_turns=plan.mean_turns,
        most_turns=plan.turns[1],
        think_s=plan.think_s or 0,
        input_tokens=Lengths(mean=round(fmean(inputs)), longest=longest),
        output_tokens=Lengths(mean=round(fmean(outputs)), longest=answer) if answer else None,
        longest_request=longest + answer,
        shared_prefix=round(shared / sum(inputs), 3),
        images=plan.images,
        inputs=plan.inputs,
        sampling=plan.sampling,
    )


def describe_recorded(plan: PromptPlan, file: OwnTraffic) -> TrafficSummary:
    """Of a trace, its figures are those of the stretch that trials replay."""
    sent = [turn for session in plan.own for turn in session]
    models = Counter(turn.settings["model"] for turn in sent if "model" in turn.settings)
    return TrafficSummary(
        api=plan.api,
        requests=file.total,
        sent=len(sent),
        mean_turns=round(plan.mean_turns, 2),
        most_turns=max(map(len, plan.own)),
        think_s=round(_mean_think_s(plan), 3),
        input_tokens=_lengths([turn.prompt_tokens // turn.inputs for turn in sent]),
        output_tokens=_outputs(plan, sent),
        has_text=2 * sum(turn.content is not None for turn in sent) > len(sent),
        is_estimated=any(turn.input_tokens is None for turn in sent),
        shared_prefix=round(_shared_prefix(plan), 3),
        natural_stops=sum(_stops_by_itself(plan, turn) for turn in sent),
        run_on=sum(_is_given_a_usual_length(plan, turn) for turn in sent),
        images=round(fmean(len(turn.images) for turn in sent), 3),
        inputs=round(fmean(turn.inputs for turn in sent), 1),
        sampling=plan.sampling,
        fields=dict(Counter(name for turn in sent for name in turn.settings)),
        ignored=file.ignored,
        models=dict(models.most_common(_MOST_MODELS)),
        trace=file.trace,
        stretches=[replay.stretch for replay in file.replays],
        notes=file.notes,
        warnings=list(_warnings(plan, sent)),
    )


def _lengths(values: Sequence[int]) -> Lengths:
    return Lengths(mean=round(fmean(values)), longest=max(values))


def _mean_think_s(plan: PromptPlan) -> float:
    if plan.think_s is not None:
        return plan.think_s
    recorded = [turn.think_s for session in plan.own for turn in session[1:]]
    return fmean(recorded) if recorded else 0.0


def _outputs(plan: PromptPlan, sent: Sequence[Recorded]) -> Lengths | None:
    if plan.api in POOLING_APIS:
        return None
    if plan.output_tokens:
        return _lengths(plan.output_tokens)
    lengths = (forced_length(plan, turn) or turn.output_tokens for turn in sent)
    known = [length for length in lengths if length]
    return _lengths(known) if known else None


def _stops_by_itself(plan: PromptPlan, turn: Recorded) -> bool:
    if plan.api in POOLING_APIS:
        return False
    return turn.has_grammar or not (plan.output_tokens or forced_length(plan, turn))


def _is_given_a_usual_length(plan: PromptPlan, turn: Recorded) -> bool:
    return not (plan.output_tokens or turn.output_tokens) and forced_length(plan, turn) is not None


def _warnings(plan: PromptPlan, sent: Sequence[Recorded]) -> Iterator[str]:
    images = [url for turn in sent for url in turn.images]
    if images and plan.api != "chat":
        yield f"Its images ({len(images):,}) are not sent, since only the chat API takes them."
    elif linked := sum(not url.startswith("data:") for url in images):
        yield f"The server will fetch the images that are only links ({linked:,}), and that is timed too."


def _shared_prefix(plan: PromptPlan) -> float:
    """What a cache without bounds would hit."""
    lead_in = plan.replay.lead_in if plan.replay else ()
    seen = {chunk for turn in lead_in for chunk in _chunks(turn)}
    shared = 0.0
    total = 0
    for turn in itertools.chain.from_iterable(plan.own):
        chunks = _chunks(turn)
        tokens = turn.prompt_tokens
        hits = sum(chunk in seen for chunk in chunks)
        seen.update(chunks)
        if turn.content:
            shared += tokens * hits / max(1, len(chunks))
        else:
            shared += min(tokens, hits * plan.block_tokens)
        total += tokens
    return shared / total


def _chunks(turn: Recorded) -> Sequence[int]:
    """A number for each, which stands for all that comes before it too."""
    if turn.content is None:
        return turn.blocks
    text = turn.text
    number = hash(turn.settings.get("model"))
    chunks = []
    for start in range(0, len(text), _CHUNK_CHARACTERS):
        number = hash((number, text[start : start + _CHUNK_CHARACTERS]))
        chunks.append(number)
    return chunks
