"""Holds each config against the engine's own word, so that none is launched in vain."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tuner.core.config import Config
from tuner.core.launch import Launch
from tuner.core.skipped import Skipped
from tuner.engines.resolver import Answers

if TYPE_CHECKING:  # which holds its screen
    from tuner.search.space import Space

# Between two launches. Past either, a launch says sooner what is wrong, and the loop must go on.
_MOST_SKIPS, _MOST_SECONDS = 100, 30.0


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
        self._seconds: defaultdict[int, float] = defaultdict(float)  # that skips took, by that number

    def has_skipped(self, config: Config) -> bool:
        """It asks nothing, and so is quick."""
        return self._space.flags.identity(config) in self._skipped

    def skips(self, config: Config, *, is_users_own: bool = False) -> bool:
        """A config that the user wrote out is launched even if one of its changes does nothing."""
        answers, trials = self._answers, len(self._trials())
        if answers is None:
            return False
        self._check_against_launches(answers)
        if self.has_skipped(config):
            return True
        if list(self._skipped.values()).count(trials) >= _MOST_SKIPS or self._seconds[trials] > _MOST_SECONDS:
            return False
        started = time.monotonic()
        skipped = self._refused(config, answers) or self._repeated(config, answers)
        if not (skipped or is_users_own):
            skipped = self._with_an_idle_change(config, answers)
        if skipped:
            self._seconds[trials] += time.monotonic() - started
            self._skipped[self._space.flags.identity(config)] = trials
            self._on_skip(skipped)
        return skipped is not None

    def _check_against_launches(self, answers: Answers) -> None:
        """The engine is asked without its devices, which may mislead it."""
        for trial in self._trials():
            if trial.curve and (why := answers.refusal(trial.config)):
                answers.give_up(f"it refuses trial {trial.number}, which has served: {why}")
                self._skipped.clear()

    def _refused(self, config: Config, answers: Answers) -> Skipped | None:
        why = answers.refusal(config)
        return Skipped(config=config, refusal=why) if why else None

    def _repeated(self, config: Config, answers: Answers) -> Skipped | None:
        """A trial that today's space does not allow can't win, so its twin is launched."""
        for trial in self._trials():
            stands = trial.counts and (trial.state == "pruned" or self._space.contains(trial.config))
            if stands and are_twins(config, trial.config, answers):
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
