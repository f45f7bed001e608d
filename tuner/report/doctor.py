"""What `tuner doctor` prints."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from tuner.report.phrases import counted


def doctor_lines(report: dict[str, Any]) -> Iterator[str]:
    cluster = f"the Ray cluster at {report['cluster']}" if report["cluster"] else "a private Ray for each run"
    yield f"tuner {report['tuner']}, with {cluster}"
    for node in report["nodes"]:
        declared = ", ".join(f"{name} {amount:g}" for name, amount in (node["resources"] or {}).items())
        in_ray = f" ({node['address']}, declaring {declared or 'nothing'})" if node["address"] else ""
        yield f"\n{node['hostname']}{in_ray}"
        for _, alike in groupby(node["devices"], lambda device: (device["name"], device["memory_gib"])):
            yield from _device_lines(list(alike))
        for engine in node["engines"]:
            image = engine.get("image")
            command = " ".join(engine["command"]) + (
                f", in {image['name']} ({image['runtime']})" if image else ""
            )
            yield f"  {engine['kind']} {engine['version']}, {engine['flags']} flags: {command}"
        for problem in node["problems"]:
            yield f"  Problem: {problem}" if problem.endswith((".", "?")) else f"  Problem: {problem}."
    yield ""
    yield from (f"Change: {change}" for change in report["changes"])
    yield from (f"Problem: {problem}" for problem in report["problems"])
    count = len(report["problems"]) + sum(len(node["problems"]) for node in report["nodes"])
    yield f"{counted(count, 'problem')} found." if count else "No problems found."


def _device_lines(alike: list[dict[str, Any]]) -> Iterator[str]:
    first = alike[0]
    if first["vendor"] == "cpu":
        yield f"  cpu: {first['name']}, {first['cores']} cores, {first['memory_gib']:g} GiB"
    else:
        driver = f", driver {first['driver']}" if first["driver"] else ""
        yield f"  {first['vendor']}: {len(alike)} x {first['name']}, {first['memory_gib']:g} GiB each{driver}"
        if first["variable"]:
            yield f"    chosen by {first['variable']}, and counted as {first['resource']} by Ray"
        else:
            yield f"    which a Pod asks for as {first['resource']}"
        for device in alike:
            state = "busy, so left alone" if device["busy"] else "available"
            use = "" if device["used_gib"] is None else f", {device['used_gib']:g} GiB in use"
            cores = f", {len(device['host_cores'])} host cores" if device["host_cores"] else ""
            yield f"    {device['index']}: {state}{use}{cores}"
    yield from (f"    {note}" for note in first["notes"])
