"""From a spec's workload to the requests that are sent, and to the search for its load."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.core.traffic import POOLING_APIS, Api, TrafficSummary
from tuner.load.arrival_search import RateSearch, SpeedSearch
from tuner.load.curve import LoadSearch
from tuner.spec.workload import Workload, bounds
from tuner.workload.files.own_traffic import USUAL_OUTPUT_TOKENS, OwnTraffic, Replay
from tuner.workload.files.prompt_file import read_prompts
from tuner.workload.files.stretches import narrowed
from tuner.workload.files.trace_file import read_trace
from tuner.workload.prompts import GREEDY, PromptPlan
from tuner.workload.recorded import Recorded, Session
from tuner.workload.replay import interleaved
from tuner.workload.summary import describe_own, describe_synthetic

# A search for the speed begins where a stretch takes no longer than this.
_FIRST_REPLAY_S = 120.0


def own_traffic(workload: Workload, *, prefers_whole: bool = False) -> OwnTraffic | None:
    """`prefers_whole`: at given speeds and with no duration, a trace is not cut short."""
    field, ignore = workload.prompt_field, workload.ignore_fields or ()
    if workload.prompts:
        return read_prompts(Path(workload.prompts), field, ignore)
    if not workload.trace:
        return None
    speed = workload.levels[0].speed if workload.levels else None
    duration_s = workload.duration or (math.inf if prefers_whole and speed else None)
    path, unit = Path(workload.trace), workload.time_unit
    return read_trace(path, field, ignore, time_unit=unit, speed=speed, duration_s=duration_s)


def pooling_api(own: OwnTraffic | None) -> Api | None:
    """Where the file's requests are for embeddings or reranking."""
    return next((turn.api for turn in own.requests if turn.api in POOLING_APIS), None) if own else None


def prompt_plan(
    workload: Workload,
    own: OwnTraffic | None,
    vocabulary: int | None,
    context: int | None = None,
    *,
    at_peak: bool = False,
) -> PromptPlan:
    """`workload` is a completed one. Made-up requests that are longer than `context` are left out."""
    has_chats = own is not None and any(turn.api == "chat" for turn in own.requests)
    api: Api = workload.api or ("chat" if has_chats or workload.images else "completions")
    is_greedy = not (api in POOLING_APIS or (own and own.is_log))
    plan = PromptPlan(
        input_tokens=bounds(workload.input_tokens),
        output_tokens=bounds(workload.output_tokens) if workload.output_tokens else None,
        prefix_tokens=workload.prefix_tokens or 0,
        api=api,
        sampling=workload.sampling or dict(GREEDY if is_greedy else {}),
        turns=bounds(workload.turns),
        turn_tokens=bounds(workload.turn_tokens),
        think_s=workload.think_time,
        images=workload.images or 0,
        image_size=workload.image_size or PromptPlan.image_size,
        inputs=workload.inputs_per_request or 1,
        vocabulary=vocabulary,
        is_load_searched=not workload.levels,
    )
    if own is None:
        return plan
    _check_the_api(workload, own, api)
    replay = _fitted(own.replays[-1 if at_peak else 0], workload, context) if own.replays else None
    return replace(
        plan,
        own=replay.sessions if replay else interleaved(_fitting_sessions(own.sessions, workload, context)),
        replay=replay,
        block_tokens=own.block_tokens,
        is_log=own.is_log,
        is_api_fixed=workload.api is not None,
    )


def describe_traffic(workload: Workload, own: OwnTraffic | None, context: int | None) -> TrafficSummary:
    plan = prompt_plan(workload, own, None, context)
    if own is None:
        return describe_synthetic(plan)
    found = describe_own(plan, own)
    stretches = [_fitted(replay, workload, context).stretch for replay in own.replays]
    lengths = [_exact_length(turn, workload) for turn in own.requests]
    fitting = [length for length in lengths if length <= (context or length)]
    warnings = list(found.warnings)
    if len(fitting) < len(lengths):
        warnings.append(
            f"{len(lengths) - len(fitting):,} of the {len(lengths):,} requests to replay are left out: they "
            f"take up to {max(lengths):,} tokens, and the context is {context:,}."
        )
    update = {
        "longest_request": max(fitting),
        "context": context if own.trace or any(lengths) else None,
        "warnings": warnings,
        "stretches": stretches,
    }
    return found.model_copy(update=update)


def load_search(
    workload: Workload,
    traffic: TrafficSummary | None,
    slo: Mapping[str, float],
    start: float | None,
    precision: float,
    *,
    with_single_user: bool = True,
    to_beat: float | None = None,
) -> LoadSearch | RateSearch | SpeedSearch:
    if workload.request_rate:
        think_s = traffic.think_s if traffic else 0
        return RateSearch(slo, start and float(f"{start:.3g}"), precision, think_s=think_s)
    if traffic and traffic.stretches:
        first = float(f"{max(1, traffic.stretches[0].seconds / _FIRST_REPLAY_S):.2g}")
        return SpeedSearch(slo, start and float(f"{start:.3g}"), precision, first)
    return LoadSearch(slo, round(start) if start else None, precision, with_single_user, to_beat)


def _exact_length(turn: Recorded, workload: Workload) -> int:
    """0 where only the server can tell."""
    answer = (
        workload.output_tokens or turn.output_tokens or turn.settings.get("max_tokens", USUAL_OUTPUT_TOKENS)
    )
    return turn.prompt_tokens + bounds(answer)[1] * (not workload.is_pooling) if turn.content is None else 0


def _fitting(turns: Session, workload: Workload, context: int | None) -> Session:
    return tuple(turn for turn in turns if _exact_length(turn, workload) <= (context or math.inf))


def _fitting_sessions(
    sessions: tuple[Session, ...], workload: Workload, context: int | None
) -> tuple[Session, ...]:
    if not (kept := tuple(filter(None, (_fitting(turns, workload, context) for turns in sessions)))):
        problem = f"none of the requests to replay fits in the context of {context:,} tokens."
        raise BadInput(f"{workload.file}: {problem} Serve a longer context.")
    return kept


def _fitted(replay: Replay, workload: Workload, context: int | None) -> Replay:
    sessions = _fitting_sessions(replay.sessions, workload, context)
    sent, stretch = [turn for session in sessions for turn in session], replay.stretch
    if len(sent) < sum(map(len, replay.sessions)):
        stretch = narrowed(stretch, sent)
    return Replay(stretch, sessions, _fitting(replay.lead_in, workload, context))


def _check_the_api(workload: Workload, own: OwnTraffic, api: Api) -> None:
    kinds = {turn.api for turn in own.requests if turn.content is not None or turn.api != "completions"}
    if api == "rerank" and kinds - {"rerank"}:
        raise BadInput(
            f"{workload.file}: to be reranked, each record needs a 'query' and a list of 'documents'."
        )
    if other := kinds.intersection(POOLING_APIS) - {api} or (api == "embeddings" and kinds & {"chat"}):
        problem = f"holds {min(other)} requests, which can't be measured as {api} requests or beside them."
        raise BadInput(f"{workload.file}: {problem} Give each kind of request a file of its own.")
