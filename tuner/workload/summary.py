"""Figures about what a plan sends."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from tuner.core.traffic import POOLING_APIS, Lengths, TrafficSummary
from tuner.workload.files.own_traffic import OwnTraffic
from tuner.workload.prompts import PromptPlan
from tuner.workload.recorded import Recorded, Session
from tuner.workload.replay import forced_length
from tuner.workload.synthetic import session_lengths

_DRAWN_SESSIONS = 500
_CHUNK_CHARACTERS = 64  # about one block of a prefix cache
_MOST_MODELS = 20


def describe_synthetic(plan: PromptPlan) -> TrafficSummary:
    inputs, outputs, shared = list[int](), list[int](), 0
    for turns in itertools.islice(session_lengths(plan, random.Random(0)), _DRAWN_SESSIONS):
        history = 0
        for number, turn in enumerate(turns):
            shared += inputs[-1] if number else plan.prefix_tokens
            inputs.append(history + turn.new_tokens)
            outputs.append(turn.output_tokens)
            history = inputs[-1] + turn.output_tokens
    later, answer = plan.turns[1] - 1, plan.output_tokens[1] if plan.output_tokens else 0
    longest = plan.input_tokens[1] + later * (answer + plan.turn_tokens[1])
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


def describe_own(plan: PromptPlan, own: OwnTraffic) -> TrafficSummary:
    """Of a trace, its figures are those of the stretch that trials replay."""
    sent = [turn for session in plan.own for turn in session]
    later = [turn.think_s for session in plan.own for turn in session[1:]]
    models = Counter(turn.settings["model"] for turn in sent if "model" in turn.settings)
    is_pooling = plan.api in POOLING_APIS
    natural = [t for t in sent if t.has_grammar or not (plan.output_tokens or forced_length(plan, t))]
    run_on = [turn for turn in sent if forced_length(plan, turn) and not turn.output_tokens]
    return TrafficSummary(
        api=plan.api,
        requests=own.total,
        sent=len(sent),
        mean_turns=round(plan.mean_turns, 2),
        most_turns=max(map(len, plan.own)),
        think_s=round(fmean(later or [0]) if plan.think_s is None else plan.think_s, 3),
        input_tokens=_lengths([turn.prompt_tokens // turn.inputs for turn in sent]),
        output_tokens=None if is_pooling else _outputs(plan, sent),
        has_text=2 * sum(turn.content is not None for turn in sent) > len(sent),
        is_estimated=any(turn.input_tokens is None for turn in sent),
        shared_prefix=round(_shared_prefix(plan), 3),
        natural_stops=0 if is_pooling else len(natural),
        run_on=0 if plan.output_tokens else len(run_on),
        images=round(fmean(len(turn.images) for turn in sent), 3),
        inputs=round(fmean(turn.inputs for turn in sent), 1),
        sampling=plan.sampling,
        fields=dict(Counter(name for turn in sent for name in turn.settings)),
        ignored=own.ignored,
        models=dict(models.most_common(_MOST_MODELS)),
        trace=own.trace,
        stretches=[replay.stretch for replay in own.replays],
        notes=own.notes,
        warnings=list(_warnings(plan, sent)),
    )


def _lengths(values: Sequence[int]) -> Lengths:
    return Lengths(mean=round(fmean(values)), longest=max(values))


def _outputs(plan: PromptPlan, sent: Sequence[Recorded]) -> Lengths | None:
    known = plan.output_tokens or [
        n for turn in sent if (n := forced_length(plan, turn) or turn.output_tokens)
    ]
    return _lengths(known) if known else None


def _warnings(plan: PromptPlan, sent: Sequence[Recorded]) -> Iterator[str]:
    images = [url for turn in sent for url in turn.images]
    if images and plan.api != "chat":
        yield f"Its images ({len(images):,}) are not sent, since only the chat API takes them."
    elif linked := sum(not url.startswith("data:") for url in images):
        yield f"The server will fetch the images that are only links ({linked:,}), and that is timed too."


def _shared_prefix(plan: PromptPlan) -> float:
    """What a cache without bounds would hit."""
    seen, shared, total = set[int](), 0.0, 0
    sessions: list[Session] = [plan.replay.lead_in if plan.replay else (), *plan.own]
    for is_counted, session in enumerate(sessions):
        for turn in session:
            chunks, tokens = _chunks(turn), turn.prompt_tokens
            hits = sum(chunk in seen for chunk in chunks)
            seen.update(chunks)
            if is_counted:
                by_text = tokens * hits / max(1, len(chunks))
                shared += by_text if turn.content else min(tokens, hits * plan.block_tokens)
                total += tokens
    return shared / total


def _chunks(turn: Recorded) -> Sequence[int]:
    """A number for each, which stands for all that comes before it too."""
    if turn.content is None:
        return turn.blocks
    text, model = turn.text, hash(turn.settings.get("model"))
    pieces = (hash(text[at : at + _CHUNK_CHARACTERS]) for at in range(0, len(text), _CHUNK_CHARACTERS))
    return list(itertools.accumulate(pieces, lambda before, piece: hash((before, piece)), initial=model))[1:]
