"""Which launch's output the others are checked against."""

from collections.abc import Sequence

from tuner.core.records import Answer, Config, Failure, Launch
from tuner.engines.registry import ENGINES, FLAGS
from tuner.engines.situation import Situation
from tuner.load import output_check
from tuner.spec.domains import extremes


def precision(config: Config) -> int:
    """Only the order matters."""
    flags = config.flags
    return int(
        (flags.get("dtype") in ("float32", "float"))
        - 2 * any(name.startswith("spec") for name in flags)
        - 4 * any(FLAGS[n].quantizes == "cache" and value != FLAGS[n].default for n, value in flags.items())
        - 8 * any(FLAGS[name].quantizes == "weights" for name in flags)
    )


def has_real_weights(config: Config) -> bool:
    return config.flags.get("load-format") != "dummy"


def shortest_context(study: Situation) -> int | None:
    """Checks ask every config the same, so that must fit."""
    engine = ENGINES[study.build.kind]
    searched = extremes(study.search.flags.get(engine.flags.named_for("context"), []))
    lengths = (study.checkpoint.context, engine.space.context(study.baseline.flags), *searched)
    return min((n for n in lengths if isinstance(n, int) and n > 0), default=None)


def probe_tokens(study: Situation) -> int:
    return output_check.long_prompt_tokens(study.longest_request, shortest_context(study))


def _answers(launch: Launch) -> list[Answer]:
    return launch.outcome.answers if launch.outcome and launch.state == "complete" else []


def reference_launch(launches: Sequence[Launch]) -> Launch | None:
    """The baseline or, where that did not start, the most precise config that did."""
    answered = [each for each in launches if _answers(each) and has_real_weights(each.config)]
    return max(answered, key=lambda each: (each.purpose == "baseline", precision(each.config)), default=None)


def is_judged_by(config: Config, reference: Launch) -> bool:
    """Any setting can garble the output: parallel layouts, graph modes and eager mode all have."""
    outranks = reference.purpose != "baseline" and precision(config) > precision(reference.config)
    return FLAGS.identity(config) != FLAGS.identity(reference.config) and not outranks


def expected_answers(config: Config, launches: Sequence[Launch]) -> list[Answer]:
    reference = reference_launch(launches)
    return _answers(reference) if reference and is_judged_by(config, reference) else []


def exposed_by(reference: Launch, launches: Sequence[Launch]) -> list[tuple[Launch, Failure]]:
    """Launches that finished before this reference did, and whose output it shows to be garbage."""
    judged = (each for each in launches if _answers(each) and is_judged_by(each.config, reference))
    causes = ((each, output_check.garbage(_answers(each), _answers(reference))) for each in judged)
    return [(launch, output_check.bad_output(cause)) for launch, cause in causes if cause]
