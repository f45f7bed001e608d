"""Holds each config against the engine's own word, so that none is launched in vain."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tuner.core.config import Config
from tuner.core.launch import Launch
from tuner.core.skipped import Skipped
from tuner.engines.resolver import Answers

if TYPE_CHECKING:  # which holds its screen
    from tuner.search.space import Space

# Between two launches. Past it, a launch says sooner what is wrong with them all.
_MOST_SKIPS = 100


class Screen:
    """With no `answers`, or where the engine can't tell, every config passes."""

    def __init__(
        self,
        space: "Space",
        answers: Answers | None = None,
        trials: Callable[[], Sequence[Launch]] = lambda: (),
        on_skip: Callable[[Skipped], None] = lambda skipped: None,
    ) -> None:
        self._space, self._answers, self._trials, self._on_skip = space, answers, trials, on_skip
        self._skipped: dict[str, int] = {}  # by identity, with the number of trials at the time

    def has_skipped(self, config: Config) -> bool:
        """It asks nothing, and so is quick."""
        return self._space.flags.identity(config) in self._skipped

    def skips(self, config: Config, *, is_users_own: bool = False) -> bool:
        """A config that the user wrote out is launched even if one of its changes does nothing."""
        self._check_against_launches()
        if self.has_skipped(config):
            return True
        trials = len(self._trials())
        if self._answers is None or list(self._skipped.values()).count(trials) >= _MOST_SKIPS:
            return False
        skipped = self._refused(config, self._answers) or self._repeated(config, self._answers)
        if not (skipped or is_users_own):
            skipped = self._with_an_idle_change(config, self._answers)
        if skipped:
            self._skipped[self._space.flags.identity(config)] = trials
            self._on_skip(skipped)
        return skipped is not None

    def _check_against_launches(self) -> None:
        """The engine is asked without its devices. If it refuses what has served, it is asked no more."""
        answers = self._answers
        if answers and any(answers.refusal(each.config) for each in self._trials() if each.curve):
            self._answers = None
            self._skipped.clear()

    def _refused(self, config: Config, answers: Answers) -> Skipped | None:
        why = answers.refusal(config)
        return Skipped(config=config, refusal=why) if why else None

    def _repeated(self, config: Config, answers: Answers) -> Skipped | None:
        for trial in self._trials():
            if trial.counts and are_twins(config, trial.config, answers):
                return Skipped(config=config, same_as=trial.number)
        return None

    def _with_an_idle_change(self, config: Config, answers: Answers) -> Skipped | None:
        """The config without it is launched in its place, so that no export holds a flag for nothing."""
        space = self._space
        own, baseline = space.parameters(config), space.parameters(space.baseline)
        for key in own:
            if key in baseline and own[key] != baseline[key]:
                simpler = space.config(own | {key: baseline[key]})
                if simpler != config and are_twins(config, simpler, answers):
                    return Skipped(config=config, idle=key)
        return None


def are_twins(one: Config, other: Config, answers: Answers) -> bool:
    """Whether the engine would do the very same with both."""
    if one.env != other.env:
        return False
    first, second = answers.resolution(one), answers.resolution(other)
    if first is None or second is None or first.digest != second.digest:
        return False
    named = [flag for flag, kernel in first.named_kernels.items() if kernel != second.named_kernels[flag]]
    if not named:
        return True
    picked = answers.kernels(one)
    return picked is not None and picked.keys() >= set(named) and picked == answers.kernels(other)
