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
from tuner.workload.files.formats import Say
from tuner.workload.files.own_traffic import USUAL_OUTPUT_TOKENS, OwnTraffic, Replay
from tuner.workload.files.prompt_file import read_prompts
from tuner.workload.files.records import RecordReader
from tuner.workload.files.selection import ServedNames
from tuner.workload.files.stretches import narrowed
from tuner.workload.files.trace_file import read_trace
from tuner.workload.prompts import GREEDY, PromptPlan
from tuner.workload.recorded import Recorded, Session
from tuner.workload.replay import interleaved
from tuner.workload.summary import describe_recorded, describe_synthetic

# A search for the speed begins where a stretch takes no longer than this.
_FIRST_REPLAY_S = 120.0


def own_traffic(
    workload: Workload,
    served: ServedNames | None = None,
    on_progress: Say = lambda text: None,
    *,
    prefers_whole: bool = False,
) -> OwnTraffic | None:
    """`prefers_whole`: at given speeds and with no duration, a trace is not cut short."""
    if not workload.file:
        return None
    path, ignore = Path(workload.file), workload.ignore_fields or ()
    reader = RecordReader(workload.prompt_field, ignore, bool(workload.trace), served or {}, on_progress)
    if not workload.trace:
        return read_prompts(path, reader)
    speed = workload.levels[0].speed if workload.levels else None
    duration_s = workload.duration
    if prefers_whole and speed and not duration_s:
        duration_s = math.inf
    return read_trace(path, reader, time_unit=workload.time_unit, speed=speed, duration_s=duration_s)


def pooling_api(file: OwnTraffic | None) -> Api | None:
    """Where the file's requests are for embeddings or reranking."""
    if file is None:
        return None
    return next((turn.api for turn in file.requests if turn.api in POOLING_APIS), None)


def prompt_plan(
    workload: Workload,
    file: OwnTraffic | None,
    vocabulary: int | None,
    context: int | None = None,
    *,
    at_peak: bool = False,
) -> PromptPlan:
    """`workload` is a completed one. Made-up requests that are longer than `context` are left out."""
    api = workload.api or _usual_api(workload, file)
    is_greedy = not (api in POOLING_APIS or (file and file.is_log))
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
    if file is None:
        return plan
    _check_the_api(workload, file, api)
    if file.replays:
        replay = _fitted(file.replays[-1] if at_peak else file.replays[0], workload, context)
        plan = replace(plan, own=replay.sessions, replay=replay)
    else:
        plan = replace(plan, own=interleaved(_fitting_sessions(file.sessions, workload, context)))
    return replace(
        plan,
        block_tokens=file.block_tokens,
        is_log=file.is_log,
        is_api_fixed=workload.api is not None,
    )


def describe_traffic(workload: Workload, file: OwnTraffic | None, context: int | None) -> TrafficSummary:
    plan = prompt_plan(workload, file, None, context)
    if file is None:
        return describe_synthetic(plan)
    found = describe_recorded(plan, file)
    stretches = [_fitted(replay, workload, context).stretch for replay in file.replays]
    lengths = [_exact_length(turn, workload) for turn in file.requests]
    fitting = [length for length in lengths if length <= (context or math.inf)]
    warnings = list(found.warnings)
    if len(fitting) < len(lengths):
        warnings.append(
            f"{len(lengths) - len(fitting):,} of the {len(lengths):,} requests to replay are left out: they "
            f"take up to {max(lengths):,} tokens, and the context is {context:,}."
        )
    update = {
        "longest_request": max(fitting),
        "context": context if file.trace or any(lengths) else None,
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
        return RateSearch(slo, _rounded(start), precision, think_s=think_s)
    if traffic and traffic.stretches:
        first = float(f"{max(1, traffic.stretches[0].seconds / _FIRST_REPLAY_S):.2g}")
        return SpeedSearch(slo, _rounded(start), precision, first)
    return LoadSearch(slo, round(start) if start else None, precision, with_single_user, to_beat)


def _rounded(start: float | None) -> float | None:
    return None if start is None else float(f"{start:.3g}")


def _usual_api(workload: Workload, file: OwnTraffic | None) -> Api:
    has_chats = file is not None and any(turn.api == "chat" for turn in file.requests)
    return "chat" if has_chats or workload.images else "completions"


def _exact_length(turn: Recorded, workload: Workload) -> int:
    """0 where only the server can tell."""
    if turn.content is not None:
        return 0
    if workload.is_pooling:
        return turn.prompt_tokens
    recorded = turn.output_tokens or turn.settings.get("max_tokens", USUAL_OUTPUT_TOKENS)
    return turn.prompt_tokens + bounds(workload.output_tokens or recorded)[1]


def _fitting(turns: Session, workload: Workload, context: int | None) -> Session:
    return tuple(turn for turn in turns if _exact_length(turn, workload) <= (context or math.inf))


def _fitting_sessions(
    sessions: tuple[Session, ...], workload: Workload, context: int | None
) -> tuple[Session, ...]:
    fitting = (_fitting(turns, workload, context) for turns in sessions)
    kept = tuple(turns for turns in fitting if turns)
    if not kept:
        problem = f"none of the requests to replay fits in the context of {context:,} tokens."
        raise BadInput(f"{workload.file}: {problem} Serve a longer context.")
    return kept


def _fitted(replay: Replay, workload: Workload, context: int | None) -> Replay:
    sessions = _fitting_sessions(replay.sessions, workload, context)
    sent = [turn for session in sessions for turn in session]
    stretch = replay.stretch
    if len(sent) < sum(map(len, replay.sessions)):
        stretch = narrowed(stretch, sent)
    return Replay(stretch, sessions, _fitting(replay.lead_in, workload, context))


def _check_the_api(workload: Workload, file: OwnTraffic, api: Api) -> None:
    kinds = {turn.api for turn in file.requests if turn.content is not None or turn.api != "completions"}
    if api == "rerank" and kinds - {"rerank"}:
        raise BadInput(
            f"{workload.file}: to be reranked, each record needs a 'query' and a list of 'documents'."
        )
    other = kinds.intersection(POOLING_APIS) - {api}
    if api == "embeddings" and not other:
        other = kinds & {"chat"}
    if other:
        problem = f"holds {min(other)} requests, which can't be measured as {api} requests or beside them."
        raise BadInput(f"{workload.file}: {problem} Give each kind of request a file of its own.")
