"""What the search asks one launch to measure."""

from dataclasses import dataclass, field

from tuner.core.goal import Goal
from tuner.core.launch import Answer
from tuner.core.point import Load, Point
from tuner.load.arrival_search import RateSearch, SpeedSearch
from tuner.load.curve import LoadSearch
from tuner.load.length import PATIENCE_S
from tuner.quality.task import QualityTask

AnySearch = LoadSearch | RateSearch | SpeedSearch


@dataclass(frozen=True)
class Assignment:
    goal: Goal
    levels: list[Load] = field(default_factory=list)
    search: AnySearch | None = None
    # The front so far. A launch that plainly can't reach it stops early.
    rivals: list[Point] = field(default_factory=list)
    least_context: int = 0  # the baseline's, where the engine chooses the context by the memory that is left
    needs_whole_answers: bool = False  # since the baseline wrote its own to the forced length
    asks_probes: bool = False
    probe_tokens: int = 0  # the length of the output check's long prompts
    reference: list[Answer] = field(default_factory=list)
    quality: QualityTask | None = None
    # A confirmation's search only finds the loads, which are then measured afresh.
    confirms: bool = False
    spared: list[Load] = field(default_factory=list)  # measured only if no other level holds the SLO
    backs_off: bool = False  # from its one level, until the SLO holds with a margin
    is_brief: bool = False  # its levels only have to rank it, since a winner is measured again
    patience_s: float = PATIENCE_S  # the longest that a level goes on for the sake of a percentile
    # Its preferred load is held for so long. Where that is searched for, it is the highest.
    soak_s: float = 0
    soak_load: Load | None = None
    stress_s: float = 0  # the longest that it is then driven with prompts that fill its context
    # All trials get the same lengths and arrivals. So do all repeats, but other ones: of a trace, its peak.
    is_repeat: bool = False
