"""What the benchmark needs of the tuner, by the names that each version gives it."""

from types import SimpleNamespace
from typing import Any


def current() -> SimpleNamespace:
    from tuner.core.launch import Outcome
    from tuner.engines.monitor import Monitor
    from tuner.engines.vllm.flags import VLLM_FLAGS
    from tuner.execution.measurement import Findings, Measuring
    from tuner.load import sender, stream, tester
    from tuner.spec.schema import Spec
    from tuner.study.experiments.study import Study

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
        numerics=VLLM_FLAGS.numerics_key,  # each is scored by the quality gate
    )
