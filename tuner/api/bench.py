"""Measures a server that is already running."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import uvloop

from tuner.core.errors import BadInput, MachineFault
from tuner.core.goal import broken_limits
from tuner.core.metrics import METRICS
from tuner.core.point import Load, Point
from tuner.core.redaction import Redactor
from tuner.core.traffic import TrafficSummary
from tuner.core.units import seconds
from tuner.engines.monitor import Observation
from tuner.engines.registry import DEFAULT_ENGINE, ENGINES
from tuner.engines.specs import load_spec
from tuner.execution.gauges import gauged
from tuner.load.client import Client, Endpoint, ServerRefuses
from tuner.load.curve import FINE, FixedLevels
from tuner.load.prompt_counts import Truncated
from tuner.load.tester import LoadTester
from tuner.spec.schema import Spec
from tuner.workload.files.own_traffic import OwnTraffic
from tuner.workload.files.selection import ServedNames, served_names
from tuner.workload.plan import describe_traffic, load_search, own_traffic, pooling_api, prompt_plan
from tuner.workload.prompts import PromptPlan

_MOST_PROCESSES = 16


def base_url(typed: str) -> str:
    """Accepts a host and port, or the URL of the API or of one of its routes."""
    try:
        parts = urlsplit(typed if "://" in typed else f"http://{typed}")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise BadInput("expected a server's URL, such as http://localhost:8000.")
    path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat").removesuffix("/v1")
    return parts._replace(path=path, query="", fragment="").geturl()


def bench(
    url: str,
    workload: Mapping[str, Any] | str | None = None,
    *,
    model: str | None = None,
    slo: Mapping[str, Any] | None = None,
    api_key: str | None = None,
    processes: int | None = None,
    timeout: float | str = "10m",
    on_level: Callable[[str], None] = lambda load: None,
    on_traffic: Callable[[dict[str, Any]], None] = lambda figures: None,
    on_progress: Callable[[str], None] = lambda text: None,
) -> list[dict[str, Any]]:
    """A row of metrics per load level. `workload` and `slo` are as in a spec.

    Before any load, `on_traffic` is given figures about what will be sent.
    """
    try:
        spec = load_spec({"model": "-", "workload": workload, "slo": slo, "objectives": ["throughput"]})
    except BadInput as error:
        raise BadInput(error.cause) from None
    try:
        endpoint = Endpoint(base_url(url), model or "", (api_key or "").strip() or None, seconds(timeout))
    except ValueError as error:
        raise BadInput(f"timeout: {error}") from None
    read = partial(own_traffic, spec.workload, on_progress=on_progress, prefers_whole=True)
    return uvloop.run(_Bench(Client(endpoint), spec, processes, on_level).run(read, on_traffic))


class _Bench:
    def __init__(self, client: Client, spec: Spec, processes: int | None, on_level: Callable[[str], None]):
        self._client = client
        self._spec = spec
        self._on_level = on_level
        cores = min(_MOST_PROCESSES, len(os.sched_getaffinity(0)))
        self._processes = (processes, processes) if processes else (1, cores)
        self._redact = Redactor({"api-key": client.endpoint.api_key or ""}, {})
        # Until the server has been asked.
        self._served: list[str] = []
        self._adapters: list[str] = []
        self._monitor = DEFAULT_ENGINE.monitor

    async def run(
        self, read: Callable[[ServedNames], OwnTraffic | None], on_traffic: Callable[[dict[str, Any]], None]
    ) -> list[dict[str, Any]]:
        try:
            context = await self._context(await self._identify_the_model())
            file = read(served_names(self._client.endpoint.model, adapters=self._adapters))
            workload = self._spec.completed_workload(context, on_cpu=False, pooling=pooling_api(file))
            summary = describe_traffic(workload, file, context)
            on_traffic(summary.model_dump(mode="json"))
            return await self._rows(prompt_plan(workload, file, None, context), summary, context)
        finally:
            await self._client.close()

    async def _identify_the_model(self) -> dict[str, Any]:
        """Settles the engine and the model's name, and returns what the server lists of that model."""
        endpoint = self._client.endpoint
        greeting = await self._client.get("/v1/models")
        if greeting is None:
            problem = f"nothing answers at {endpoint.url}. Is the server up, on that port?"
            raise BadInput(self._redact(problem))
        listed = await self._client.get_json("/v1/models", "data")
        models = {m.get("id"): m for m in listed if isinstance(m, dict)} if isinstance(listed, list) else {}
        self._served = [str(name) for name in models]
        if not endpoint.model and not models:
            raise BadInput("the server lists no model. Give --model, and --api-key if it needs one.")
        model = endpoint.model or self._served[0]
        # Its other names, and its adapters. A gateway lists other models too, which have neither.
        root = models.get(model, {}).get("root")
        self._adapters = [
            str(n) for n, m in models.items() if m.get("parent") or (root and m.get("root") == root)
        ]
        self._monitor = ENGINES.get(greeting.headers.get("server", ""), DEFAULT_ENGINE).monitor
        self._client.endpoint = replace(
            endpoint, model=model, keeps_connections=self._monitor.keeps_connections
        )
        return models.get(model, {})

    async def _context(self, listed: Mapping[str, Any]) -> int | None:
        """The listing comes first, since a gateway may serve several models and an engine describes one."""
        stated = listed.get("max_model_len")
        if stated:
            return stated if isinstance(stated, int) else None
        observed = Observation()
        for engine in ENGINES.values():  # a proxy may hide which one it is
            await engine.monitor.describe(self._client, observed)
        return observed.context

    async def _rows(
        self, prompts: PromptPlan, summary: TrafficSummary, context: int | None
    ) -> list[dict[str, Any]]:
        workload = self._spec.workload
        tester = LoadTester(
            self._client,
            prompts,
            duration_s=workload.duration,
            seed=0,
            slo=self._spec.slo,
            processes=self._processes,
            drain=self._monitor.drain,
        )
        if workload.levels:
            points = await self._measure(tester, FixedLevels(workload.levels).next, context)
            found = None
        else:
            search = load_search(workload, summary, self._spec.slo, None, FINE)
            points = search.curve(await self._measure(tester, search.next, context))
            found = search.answer(points)
        points.sort(key=lambda point: point.amount)
        return [self._row(point.pooled_with(points), found) for point in points]

    async def _measure(
        self, tester: LoadTester, next_load: Callable[[list[Point]], Load | None], context: int | None
    ) -> list[Point]:
        points: list[Point] = []
        try:
            await tester.warm_up()
            served = {}
            if context and "context" in self._spec.slo and not await tester.refusal_of(context):
                served["context"] = context
            while load := next_load(points):
                self._on_level(str(load))
                async with gauged(self._client, self._monitor, load) as gauges:
                    point = await tester.measure(load, gauges.on_start)
                point = gauges.added_to(point)
                points.append(point.model_copy(update={"metrics": point.metrics | served}))
        except Truncated as short:
            raise BadInput(f"{short}.", short.advice) from None
        except ServerRefuses as refusal:
            if not points:
                raise self._explain(refusal) from None
            lost = {"server_failed": f"At the next level, {load}, the server failed: {refusal}"}
            points[-1] = points[-1].model_copy(update={"caveats": points[-1].caveats | lost})
        return points

    def _explain(self, refusal: ServerRefuses) -> BadInput | MachineFault:
        said = self._redact(str(refusal))
        if refusal.status in (401, 403):
            variable = DEFAULT_ENGINE.command_line.key_variable  # the one that the command reads
            return BadInput(f"the server wants an API key: give --api-key, or set {variable}. ({said})")
        if refusal.status == 404 and self._client.endpoint.model in self._served:
            return BadInput(f"the server lacks this route. For another kind of model, give --api. ({said})")
        if refusal.status == 404 and self._served:
            return BadInput(f"the server serves {', '.join(self._served)}. Give that as --model. ({said})")
        if refusal.is_rejection:
            return BadInput(f"the server refuses these requests: {said}")
        return MachineFault(f"the server failed: {said}")

    def _row(self, point: Point, found: float | None) -> dict[str, Any]:
        details = point.model_dump(exclude={"metrics", "devices", "beyond_knee", "goodput_limits"})
        details["caveats"] = {code: self._redact(text) for code, text in point.caveats.items()}
        judged = {"broken_limits": list(broken_limits(point.as_offered, self._spec.slo))}
        chosen = {"chosen": point.amount == found} if found else {}
        return point.load.model_dump() | dict.fromkeys(METRICS) | point.metrics | details | judged | chosen
