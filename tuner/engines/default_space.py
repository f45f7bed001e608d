"""The space that a study gets where its spec gives none."""

from collections.abc import Collection
from typing import Any

from tuner.engines import flag_rules
from tuner.engines.kinds import KINDS, LLAMA
from tuner.engines.llamacpp import space as llama_space
from tuner.engines.situation import Choices, Situation
from tuner.engines.translation import REMOVED, Translator
from tuner.engines.vllm import space as vllm_space
from tuner.search.definition import SearchSpace

_MOST_LENGTHS = 6


def default_space(situation: Situation, pinned: Collection[str]) -> SearchSpace:
    baseline, build = situation.baseline, situation.build
    offer = (llama_space if build.kind == LLAMA else vllm_space).offer(situation)
    lengths = {KINDS[build.kind].context_flag: _lengths(situation)} if situation.goal.needs_context else {}
    flags = _around(
        baseline.flags, _in_this_build(offer.flags | lengths, situation), flag_rules.PERFORMANCE_FLAGS, pinned
    )
    droppable = tuple(
        n for n in flag_rules.PERFORMANCE_VARIABLES if situation.kind.is_cpu or "_CPU_" not in n
    )
    env = _around(baseline.env, offer.env, droppable, pinned)
    offered = flags | {f"env.{name}": choices for name, choices in env.items()}
    wished = [*offer.guesses, *({name: choices[-1]} for name, choices in lengths.items() if choices)]
    guesses = [
        {key: value for key, value in guess.items() if value in offered.get(key, [])} for guess in wished
    ]
    return SearchSpace(flags=dict(flags), env=dict(env), first_guesses=[guess for guess in guesses if guess])


def _in_this_build(offered: Choices, situation: Situation) -> Choices:
    catalog = situation.build.flags
    translator = Translator(situation.build.kind, catalog)
    return {
        name: [translator.flag(name, choice).value for choice in choices]
        for name, choices in offered.items()
        if (name in catalog if catalog else name not in REMOVED)
    }


def _around(
    own: dict[str, Any], offered: Choices, droppable: tuple[str, ...], pinned: Collection[str]
) -> Choices:
    """Adds the baseline's own value to each choice, and lets its other performance settings be dropped."""
    space = {}
    for name in dict.fromkeys([*offered, *(name for name in own if name in droppable)]):
        default = flag_rules.default_of(name)
        choices: list[Any] = []
        for choice in [own.get(name), *offered.get(name, []), *[None] * (name in droppable)]:
            if (None if choice == default else choice) not in choices:
                choices.append(None if choice == default else choice)
        if name not in pinned and len(choices) > 1:
            space[name] = choices
    return space


def _lengths(situation: Situation) -> list[int]:
    """Halving from the most that the model holds, down to what the workload and the SLO need."""
    stated = flag_rules.stated_context(situation.baseline.flags) or 0
    longest = max(situation.checkpoint.context or 4 * stated, stated)
    shortest = max(situation.workload.longest_request, situation.goal.slo.get("context", 0))
    halves = [longest >> step for step in range(_MOST_LENGTHS) if longest >> step >= shortest]
    floor = [int(shortest)] if "context" in situation.goal.slo and shortest <= longest else []
    is_only_a_limit = "context" not in situation.goal.objectives
    return floor if is_only_a_limit else sorted({*halves, *floor})
