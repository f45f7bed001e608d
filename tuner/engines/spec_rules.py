"""The checks of a spec that depend on its engine."""

import re

from tuner.engines.catalog import long_name
from tuner.engines.registry import ENGINES, FLAGS, VLLM
from tuner.spec.domains import extremes
from tuner.spec.schema import EngineSection, Spec
from tuner.spec.settings import Misplaced

__all__ = ["FLAGS", "check_context", "check_engine", "check_nodes", "is_known_setting", "kind_named_by"]


def kind_named_by(command: str, image: str) -> str | None:
    for name, line in ((engine.name, engine.command_line) for engine in ENGINES.values()):
        if re.search(line.in_command, command, re.I) or (
            name != VLLM.name and re.search(line.in_image, image)
        ):
            return name
    return None


def is_known_setting(name: str) -> bool:
    """Whether an engine is known to have a flag or a variable of this very name."""
    if any(name in (flag.name, flag.variable, flag.former_variable) for flag in FLAGS):
        return True
    catalogs = (engine.command_line.known_flags for engine in ENGINES.values())
    return name.islower() and any(long_name(name, catalog, abbreviates=False) for catalog in catalogs)


def check_engine(section: EngineSection) -> None:
    if section.kind not in ENGINES:
        raise Misplaced(("kind",), f"expected {' or '.join(map(repr, ENGINES))}.")
    command_line = ENGINES[section.kind].command_line
    if section.install and not command_line.is_installable:
        advice = f"Name {command_line.program[0]} in 'command', or put it on PATH."
        raise Misplaced(("install",), f"builds only vLLM. {advice}")


def check_nodes(spec: Spec) -> None:
    if spec.max_nodes > 1 and not ENGINES[spec.engine.kind].ranks.can_span:
        raise Misplaced(
            ("max_nodes",), f"{spec.engine.kind} is tuned on one node at a time. Remove this key."
        )


def check_context(spec: Spec) -> None:
    engine, needed = ENGINES[spec.engine.kind], spec.workload.longest_request
    flag = engine.flags.named_for("context")
    searched = spec.search.flags.get(flag, []) if spec.search else []
    tried = [each.flags.get(flag) for each in spec.search.tries] if spec.search else []
    for length in [engine.space.context(spec.engine.flags), *extremes(searched), *tried]:
        if isinstance(length, int) and 0 < length < needed:
            raise Misplaced(
                ("workload", spec.workload.length_key),
                f"a request takes {needed:,} tokens, and {flag} leaves it {length:,}. "
                f"Shorten the workload, or raise {flag} to {needed} or more.",
            )
