"""Which launch's output the others are checked against."""

from collections.abc import Sequence

from tuner.core.config import Config
from tuner.core.failure import Failure
from tuner.core.flag_table import FlagTable
from tuner.core.launch import Answer, Launch
from tuner.engines.problem import TuningProblem
from tuner.engines.registry import ENGINES
from tuner.quality import output_check
from tuner.spec.domains import extremes


def precision(table: FlagTable, config: Config) -> int:
    """Higher for a config whose output is nearer the model's own. Only the order matters."""
    settings = [(table[name], value) for name, value in config.flags.items()]
    quantizes_weights = any(flag.quantizes == "weights" for flag, _ in settings)
    quantizes_cache = any(flag.quantizes == "cache" and value != flag.default for flag, value in settings)
    is_widened = any(value in flag.widening_values for flag, value in settings)
    # Each weighs more than all that follow it.
    harms = {8: quantizes_weights, 4: quantizes_cache, 2: table.speculates(config), 1: not is_widened}
    return -sum(weight for weight, applies in harms.items() if applies)


def has_real_weights(config: Config) -> bool:
    return all(engine.flags.has_real_weights(config) for engine in ENGINES.values())


def shortest_context(study: TuningProblem) -> int | None:
    """Checks ask every config the same, so that must fit."""
    engine = ENGINES[study.build.kind]
    searched = extremes(study.search.flags.get(engine.flags.named_for("context"), []))
    lengths = (study.checkpoint.context, engine.space.context(study.baseline.flags), *searched)
    return min((n for n in lengths if isinstance(n, int) and n > 0), default=None)


def probe_tokens(study: TuningProblem) -> int:
    return output_check.long_prompt_tokens(study.longest_request, shortest_context(study))


def _answers(launch: Launch) -> list[Answer]:
    return launch.outcome.answers if launch.outcome and launch.state == "complete" else []


def reference_launch(table: FlagTable, launches: Sequence[Launch]) -> Launch | None:
    """The baseline or, where that did not start, the most precise config that did."""
    answered = [each for each in launches if _answers(each) and table.has_real_weights(each.config)]
    return max(answered, key=lambda each: (each.is_baseline, precision(table, each.config)), default=None)


def is_judged_by(table: FlagTable, config: Config, reference: Launch) -> bool:
    """Any setting can garble the output: parallel layouts, graph modes and eager mode all have."""
    outranks = not reference.is_baseline and precision(table, config) > precision(table, reference.config)
    return table.identity(config) != table.identity(reference.config) and not outranks


def expected_answers(table: FlagTable, config: Config, launches: Sequence[Launch]) -> list[Answer]:
    reference = reference_launch(table, launches)
    return _answers(reference) if reference and is_judged_by(table, config, reference) else []


def exposed_by(
    table: FlagTable, reference: Launch, launches: Sequence[Launch]
) -> list[tuple[Launch, Failure]]:
    """Launches that finished before this reference did, and whose output it shows to be garbage."""
    judged = (each for each in launches if _answers(each) and is_judged_by(table, each.config, reference))
    causes = ((each, output_check.garbage(_answers(each), _answers(reference))) for each in judged)
    return [(launch, output_check.bad_output(cause)) for launch, cause in causes if cause]
