"""What the benchmark needs of the tuner, by the names that each version gives it."""

from types import SimpleNamespace
from typing import Any


def current() -> SimpleNamespace:
    from tuner.analysis.scoreboard import numerics_key
    from tuner.core.records import Outcome
    from tuner.engines.monitor import Monitor
    from tuner.execution.measuring import Findings, Measuring
    from tuner.load import sender, stream, tester
    from tuner.spec.schema import Spec
    from tuner.study.study import Study

    async def measure(client: Any, load_tester: Any, assignment: Any, batch: int, context: int) -> Any:
        measuring = Measuring(client, Monitor(), load_tester, assignment, Findings(), lambda _: None)
        await measuring.measure()
        await measuring.stress(batch, context)
        return measuring.findings

    return SimpleNamespace(
        Outcome=Outcome,
        Reply=stream.Reply,
        Report=sender.Report,
        tester=tester,
        defaults={"soak": Spec.model_fields["soak"].default},  # that the tests' studies turn off
        sender="Sender",
        tester_options=lambda study: {"slo": study.goal.slo},
        ramp_share=sender.ramp_share,
        Study=Study,
        ask=Study.ask,
        tell=Study.tell,
        result=Study.verdict,
        measure=lambda study, *arguments: measure(*arguments),
        numerics=numerics_key,  # each is scored by the quality gate
    )


def released() -> SimpleNamespace:
    from tuner.records import Outcome
    from tuner.results.judging import judge
    from tuner.search.pacing import trial_seconds
    from tuner.search.study import Study
    from tuner.workers import measuring as module

    from tuner.load import lane, stream, tester

    async def without_gauges(load_tester: Any, client: Any, load: Any) -> Any:
        return await load_tester.measure(load)

    async def measure(
        study: Any, client: Any, load_tester: Any, assignment: Any, batch: int, context: int
    ) -> Any:
        measuring = module.Measuring(client, load_tester, assignment, module.Findings(), lambda _: None)
        await measuring.measure()
        await measuring.stress(batch, context, max(30.0, trial_seconds(study.launches) / 2))
        return measuring.findings

    module.measure_with_signals = without_gauges
    return SimpleNamespace(
        Outcome=Outcome,
        Reply=stream.Reply,
        Report=lane.Report,
        tester=tester,
        defaults={},
        sender="Lane",
        tester_options=lambda study: {},
        ramp_share=lambda index, users: (index + 1) / users,
        Study=Study,
        ask=Study.propose,
        tell=Study.finish,
        result=lambda study: judge(study.definition, study.launches, study.stop),
        measure=measure,
        numerics=None,
    )
