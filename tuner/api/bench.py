"""Measures a server that is already running."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import uvloop

from tuner.core.errors import BadInput, MachineFault
from tuner.core.goal import broken_limits
from tuner.core.metrics import METRICS
from tuner.core.point import Point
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
    own = own_traffic(spec.workload, prefers_whole=True)
    return uvloop.run(_Bench(Client(endpoint), spec, processes, on_level).run(own, on_traffic))


class _Bench:
    def __init__(self, client: Client, spec: Spec, processes: int | None, on_level: Callable[[str], None]):
        self._client, self._spec, self._on_level = client, spec, on_level
        cores = min(_MOST_PROCESSES, len(os.sched_getaffinity(0)))
        self._processes = (processes, processes) if processes else (1, cores)
        self._served: list[str] = []
        self._redact = Redactor({"api-key": client.endpoint.api_key or ""}, {})

    async def run(
        self, own: OwnTraffic | None, on_traffic: Callable[[dict[str, Any]], None]
    ) -> list[dict[str, Any]]:
        try:
            context = await self._identify_the_model()
            workload = self._spec.completed_workload(context, on_cpu=False, pooling=pooling_api(own))
            traffic = describe_traffic(workload, own, context)
            on_traffic(traffic.model_dump(mode="json"))
            return await self._measure(prompt_plan(workload, own, None, context), traffic, context)
        finally:
            await self._client.close()

    async def _identify_the_model(self) -> int | None:
        """Settles the model's name, and returns its context length if the server states one."""
        endpoint = self._client.endpoint
        if (greeting := await self._client.get("/v1/models")) is None:
            problem = f"nothing answers at {endpoint.url}. Is the server up, on that port?"
            raise BadInput(self._redact(problem))
        listed = await self._client.get_json("/v1/models", "data")
        models = {m.get("id"): m for m in listed if isinstance(m, dict)} if isinstance(listed, list) else {}
        self._served = [str(name) for name in models]
        if not endpoint.model and not models:
            raise BadInput("the server lists no model. Give --model, and --api-key if it needs one.")
        self._monitor = ENGINES.get(greeting.headers.get("server", ""), DEFAULT_ENGINE).monitor
        model, keeps_connections = endpoint.model or self._served[0], self._monitor.keeps_connections
        self._client.endpoint = replace(endpoint, model=model, keeps_connections=keeps_connections)
        context = models.get(model, {}).get("max_model_len")
        observed = Observation()
        for engine in () if context else ENGINES.values():  # a proxy may hide which one it is
            await engine.monitor.describe(self._client, observed)
        return context if isinstance(context, int) else observed.context

    async def _measure(
        self, prompts: PromptPlan, traffic: TrafficSummary, context: int | None
    ) -> list[dict[str, Any]]:
        client, monitor, workload, slo = self._client, self._monitor, self._spec.workload, self._spec.slo
        tester = LoadTester(
            client,
            prompts,
            duration_s=workload.duration,
            seed=0,
            slo=slo,
            processes=self._processes,
            drain=monitor.drain,
        )
        levels = workload.levels
        plan = FixedLevels(levels) if levels else load_search(workload, traffic, slo, None, FINE)
        points: list[Point] = []
        try:
            await tester.warm_up()
            serves_context = context and "context" in slo and not await tester.refusal_of(context)
            served = {"context": context} if serves_context else {}
            while load := plan.next(points):
                self._on_level(str(load))
                async with gauged(client, monitor, load) as gauges:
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
        points = points if isinstance(plan, FixedLevels) else plan.curve(points)
        found = None if isinstance(plan, FixedLevels) else plan.answer(points)
        points.sort(key=lambda point: point.amount)
        return [self._row(point.pooled_with(points), found) for point in points]

    def _explain(self, refusal: ServerRefuses) -> BadInput | MachineFault:
        said = self._redact(str(refusal))
        if refusal.status in (401, 403):
            return BadInput(f"the server wants an API key: give --api-key, or set VLLM_API_KEY. ({said})")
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
