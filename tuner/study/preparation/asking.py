"""Asks an engine about a study before its first launch, or says why it could not."""

from collections.abc import Callable

from tuner.core.config import Config
from tuner.core.files import digest
from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT
from tuner.core.json_keys import head_of
from tuner.devices.device import DeviceKind
from tuner.engines.build import Build
from tuner.engines.defaults import Defaults
from tuner.engines.named_files import files_named
from tuner.engines.registry import ENGINES
from tuner.execution.engine_answers import EngineAnswers
from tuner.execution.executor import Executor, ResidentHandle
from tuner.execution.nodes import Node
from tuner.execution.resolver_process import ResolverProcess
from tuner.models.hub_cache import with_hub_references
from tuner.search.space import Space
from tuner.spec.schema import Spec
from tuner.storage.definition import StudyDefinition
from tuner.study.plan import Site
from tuner.study.preparation.flag_values import with_checked_values


class Resolvers:
    """Studies share one wherever they can, since each imports the engine and holds over a gigabyte."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._settled: dict[str, ResidentHandle] = {}

    def answers(
        self, node: Node, site: Site, baseline: Config, referenced: dict[str, str], devices: int
    ) -> EngineAnswers | None:
        """None where the engine has no way to be asked. A launch may have so many `devices` of a node."""
        build, downloads, card = site.build, site.downloads, site.pool.devices[0]
        engine = ENGINES[build.kind]
        program = engine.resolver.program(build)
        if program is None:
            return None
        paths: dict[str | None, str] = {None: downloads.checkpoint.path}
        paths |= {name: each.path for name, each in downloads.alternatives.items()}
        shown = None if card.kind.is_cpu else card
        process = ResolverProcess(program, build, shown, baseline.env, referenced)
        if build.image:  # which sees only the files that it is started with
            process.reads = [*paths.values(), *map(with_hub_references, downloads.other_models.values())]
            process.named_files = files_named(baseline.flags)
            process.model_paths = [*paths.values(), *downloads.other_models.values()]
        where = [
            node.id,
            build.identity,
            build.command,
            card.kind.identity,
            card.uid,
            process.reads,
            process.named_files,
        ]
        key = digest([*where, baseline.env, referenced])
        if key not in self._settled:
            self._settled[key] = self._executor.settle(node, process)
        return EngineAnswers(
            self._settled[key],
            engine.flags,
            paths,
            downloads.other_models,
            devices,
            _untuned(engine.flags, baseline),
        )


def as_the_engine_says(
    define: Callable[[Defaults], StudyDefinition], study: StudyDefinition, spec: Spec, answers: EngineAnswers
) -> StudyDefinition:
    """`study`, defined again around the engine's defaults and less the values that it refuses."""
    study = define(defaults_of(study.build, study.device, answers))
    study = with_checked_values(study, spec, answers.refusals)
    if study.defaults.source != "engine":
        answers.give_up("it gave no defaults")  # so its refusals would mean nothing
    return with_shared_graphs(study, answers)


def defaults_of(build: Build, kind: DeviceKind, answers: EngineAnswers | None) -> Defaults:
    """From the engine itself, else from its help, else as they are remembered."""
    why = ""
    if answers:
        for config in (answers.untuned, Config(env=answers.untuned.env)):
            if resolution := answers.resolution(config):
                given = set(map(head_of, config.flags))  # their values are the user's, and may be private
                values = {n: None if head_of(n) in given else v for n, v in resolution.settings.items()}
                return Defaults(source="engine", values=values)
            why = answers.reply(config).error or answers.reply(config).refusal or ""
    remembered = ENGINES[build.kind].resolver.remembered(build.version, kind)
    if remembered.source == "none":
        return remembered
    stated = {name: each.default for name, each in build.flags.items() if each.default is not None}
    source = "help" if stated else "remembered"
    return remembered.updated(stated).model_copy(update={"source": source, "why_no_answer": why})


def _untuned(table: FlagTable, baseline: Config) -> Config:
    """With only what says how the model is to be read, since defaults depend on that."""
    tuned = {name for name in baseline.flags if table[head_of(name)].is_tunable or table[name].choices}
    tuned |= {CHECKPOINT, table.named_for("nodes")}
    return Config(flags={n: v for n, v in baseline.flags.items() if n not in tuned}, env=baseline.env)


def with_shared_graphs(study: StudyDefinition, answers: EngineAnswers) -> StudyDefinition:
    """Notes the searched flags that can be changed without compiling anew."""
    own, space = answers.resolution(study.baseline), Space(study)
    if own is None:
        return study
    keeping = []
    for dimension in (each for each in space.dimensions if not each.is_variable):
        configs = (space.config({dimension.key: each}) for each in dimension.landmarks())
        changed = next(filter(study.changes_in, configs), None)
        other = answers.resolution(changed) if changed else None
        if other and other.compile_key == own.compile_key:
            keeping.append(dimension.name)
    return study.model_copy(update={"search": study.search.model_copy(update={"keep_graphs": keeping})})
