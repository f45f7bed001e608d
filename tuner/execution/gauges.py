"""Reads an engine's gauges while a level is measured."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from tuner.core.point import Load, Point
from tuner.engines.monitor import Gauges, Monitor
from tuner.load.client import Client

# Each reading costs the server some milliseconds, so they get rarer.
_FIRST_READING_S, _RAREST_READING_S = 0.5, 5.0


@dataclass
class Readings:
    client: Client
    monitor: Monitor
    load: Load
    before: Gauges
    during: list[Gauges] = field(default_factory=list)
    after: Gauges = field(default_factory=Gauges)

    async def on_start(self) -> None:
        """A trace's lead-in is not part of the level."""
        if self.load.speed:
            self.before = await self.monitor.gauges(self.client)
            self.during = []

    async def watch(self) -> None:
        pause_s = _FIRST_READING_S
        while _has_peaks(self.before):
            await asyncio.sleep(pause_s)
            pause_s = min(1.5 * pause_s, _RAREST_READING_S)
            reading = await self.monitor.gauges(self.client)
            self.during.append(reading)

    def added_to(self, point: Point) -> Point:
        gauged = {
            "most_running": self._peak("running"),
            "most_waiting": self._peak("waiting"),
            "cache_usage": self._peak("cache_usage", 4),
            "preemptions": None if self.after.preemptions is None else int(self._rise("preemptions")),
            "prefix_hit_rate": self._rate("prefix_hits", "prefix_queries"),
            "acceptance_rate": self._rate("accepted", "drafted"),
        }
        return point.model_copy(update=gauged)

    def _peak(self, name: str, digits: int | None = None) -> float | None:
        values = [value for each in self.during if (value := getattr(each, name)) is not None]
        return round(max(values), digits) if values else None

    def _rise(self, name: str) -> float:
        return float((getattr(self.after, name) or 0) - (getattr(self.before, name) or 0))

    def _rate(self, part: str, whole: str) -> float | None:
        return round(self._rise(part) / self._rise(whole), 4) if self._rise(whole) > 0 else None


def _has_peaks(gauges: Gauges) -> bool:
    """Whether it reports any that must be read while a level runs."""
    return any(value is not None for value in (gauges.running, gauges.waiting, gauges.cache_usage))


@asynccontextmanager
async def gauged(client: Client, monitor: Monitor, load: Load) -> AsyncIterator[Readings]:
    readings = Readings(client, monitor, load, await monitor.gauges(client))
    watching = asyncio.ensure_future(readings.watch())
    try:
        yield readings
    finally:
        watching.cancel()
        await asyncio.gather(watching, return_exceptions=True)
    readings.after = await monitor.gauges(client)
