"""Reads an engine's gauges while a level is measured."""

import asyncio

from tuner.core.records import Load, Point
from tuner.engines.monitor import Gauges, Monitor
from tuner.load.client import Client
from tuner.load.tester import LoadTester

# Each reading costs the server some milliseconds, so they get rarer.
_FIRST_READING_S, _RAREST_READING_S = 0.5, 5.0


async def measure_with_gauges(tester: LoadTester, client: Client, monitor: Monitor, load: Load) -> Point:
    before, readings = await monitor.gauges(client), list[Gauges]()

    async def watch() -> None:
        pause_s = _FIRST_READING_S
        while (before.running, before.waiting, before.cache_usage) != (None,) * 3:
            await asyncio.sleep(pause_s)
            pause_s = min(1.5 * pause_s, _RAREST_READING_S)
            readings.append(await monitor.gauges(client))

    watching = asyncio.ensure_future(watch())
    try:
        point = await tester.measure(load)
    finally:
        watching.cancel()
        await asyncio.gather(watching, return_exceptions=True)
    after = await monitor.gauges(client)

    def peak(name: str, digits: int | None = None) -> float | None:
        values = [value for each in readings if (value := getattr(each, name)) is not None]
        return round(max(values), digits) if values else None

    def rise(name: str) -> float:
        return float((getattr(after, name) or 0) - (getattr(before, name) or 0))

    queries = rise("prefix_queries")
    return point.model_copy(
        update={
            "most_running": peak("running"),
            "most_waiting": peak("waiting"),
            "cache_usage": peak("cache_usage", 4),
            "preemptions": None if after.preemptions is None else int(rise("preemptions")),
            "prefix_hit_rate": round(rise("prefix_hits") / queries, 4) if queries > 0 else None,
        }
    )
