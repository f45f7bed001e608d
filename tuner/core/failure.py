"""Why a launch failed."""

import re
from typing import Literal

from tuner.core.record import Record

FailureKind = Literal[
    "out_of_memory",
    "kv_cache_too_small",
    "device_busy",
    "host_out_of_memory",
    "invalid_flags",
    "unsupported",
    "environment",
    "model_unavailable",
    "communication",
    "engine_crash",
    "timeout",
    "bad_output",
    "low_quality",
    "truncated",
    "unknown",
]
MEMORY_KINDS: frozenset[FailureKind] = frozenset(
    {"out_of_memory", "kv_cache_too_small", "device_busy", "host_out_of_memory"}
)
# A launch that failed in one of these ways may just have been unlucky.
TRANSIENT_KINDS: frozenset[FailureKind] = frozenset(
    {"device_busy", "host_out_of_memory", "communication", "engine_crash", "timeout", "unknown"}
)


class Failure(Record):
    kind: FailureKind
    cause: str
    place: str = ""  # the file, line, function and process that raised it, as far as the log says
    advice: str = ""  # only where the error is known to call for it
    flags_can_help: bool = True
    bounds: dict[str, dict[str, int | float]] = {}  # a flag's `min` or `max`, as the error states it
    sizes: dict[str, float] = {}
    unknown_flags: list[str] = []  # that the engine refused
    observed: str = ""  # what happened, where `cause` goes on to quote a line that may have no bearing
    is_guess: bool = False  # its kind is only the likeliest, as from the error's wording or place
    # Not the config's doing: it is retried, and teaches the search nothing.
    fault: bool = False

    @property
    def signature(self) -> tuple[str, str]:
        """Equal for one cause, which is worded with other figures and ids from launch to launch."""
        return self.kind, re.sub(r"\w*\d\w*", "#", self.observed or self.cause)[:120]


# At a launch, or a step before one, that the machine keeps failing.
MAX_ATTEMPTS = 3
