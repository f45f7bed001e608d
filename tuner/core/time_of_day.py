"""Times of day, in the machine's time zone: when a run must end, and a window that jobs keep to."""

import re
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from datetime import time as TimeOfDay

from tuner.core.errors import BadInput

Until = str | datetime | None
_TIME = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?", re.ASCII)
# Engines take up to 15 s to be gone, and the report is written after that.
_WIND_DOWN_S = 20.0


def time_of_day(text: str) -> TimeOfDay:
    match = _TIME.fullmatch(text.strip())
    hour, minute, second = (int(part or 0) for part in match.groups()) if match else (0, 0, 0)
    if not match or (hour == 24 and (minute or second)):
        raise ValueError(f"expected a time of day such as 07:00, but found '{text[:40]}'.")
    return TimeOfDay(hour % 24, minute, second)


def next_time(at: TimeOfDay, after: float) -> float:
    today = datetime.fromtimestamp(after).date()
    moments = (datetime.combine(today + timedelta(days), at).timestamp() for days in range(3))
    return next(moment for moment in moments if moment > after)


def moment_of(until: Until) -> float | None:
    """In seconds since the epoch. A time of day is the next one."""
    if isinstance(until, datetime):
        if until.timestamp() <= time.time():
            raise BadInput(f"until: {until} has passed.")
        return until.timestamp()
    try:
        return None if until is None else next_time(time_of_day(str(until)), time.time())
    except ValueError as error:
        raise BadInput(f"--until: {error}") from None


def working_seconds(ends_at: float) -> float:
    """How long launches may go on, for the devices to be free and the files written by then."""
    left = max(0.0, ends_at - time.time())
    return left - min(_WIND_DOWN_S, left / 3)


def clock_text(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%H:%M}"


@dataclass(frozen=True)
class Window:
    opens: TimeOfDay
    closes: TimeOfDay

    @classmethod
    def read(cls, text: str) -> "Window":
        if len(ends := re.split(r"[-\u2013]", text)) != 2:
            raise ValueError(f"expected two times of day such as 22:00-07:00, but found '{text[:40]}'.")
        window = cls(*map(time_of_day, ends))
        if window.opens == window.closes:
            raise ValueError("opens and closes at the same time. To work all day, leave it out.")
        return window

    def closing(self, now: float) -> float | None:
        """None while it is closed."""
        closes_at = next_time(self.closes, now)
        return closes_at if closes_at <= next_time(self.opens, now) else None

    def __str__(self) -> str:
        return f"{self.opens:%H:%M}-{self.closes:%H:%M}"
