"""Follows a script once with what is assumed, and again for each thing that could be otherwise."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from tuner.deploy.importing.files import Files
from tuner.deploy.shell.bash.interpreter import Jump
from tuner.deploy.shell.bash.trace import Choice, TooLong, Trace

T = TypeVar("T")
_MOST_STEPS = 100_000
_MOST_PASSES = 300
_MOST_NAMED = 8


@dataclass
class Outcome(Generic[T]):
    found: list[T]
    trace: Trace
    notes: list[str]
    condition: str = ""  # how it differs from the first


class Branches(Generic[T]):
    """`follow` goes through the script once, and reports what it finds."""

    def __init__(self, follow: Callable[[Trace, Callable[[T], None]], object], files: Files) -> None:
        self._follow = follow
        self._files = files
        self._steps = 0.0
        self._passes = 0

    def outcomes(self) -> list[Outcome[T]]:
        """The first is what the script does with nothing set. Each other has one condition turned."""
        first = next((each for each in self._passes_from({}, {}) if each.found), None)
        if first is None:
            return []
        made = first.trace.choices
        outcomes = [first]
        matter: set[str] = set()  # the questions whose answer changes the command
        for question, choice in made.items():
            for option in choice.others:
                turned = {**first.trace.forced, question: option}
                passes = self._passes_from(turned, made)
                other = next((each for each in passes if each.found and each.found != first.found), None)
                if other or self._is_spent:
                    matter.add(question)
                if other and all(other.found != each.found for each in outcomes):
                    other.condition = f"{choice.subject} is {choice.options[option]}"
                    outcomes.append(other)
        for each in outcomes:
            each.notes += _assumptions(each.trace, matter | (each.trace.choices.keys() - made.keys()))
        return outcomes

    @property
    def _is_spent(self) -> bool:
        return self._steps > _MOST_STEPS or self._passes > _MOST_PASSES

    def _passes_from(self, forced: Mapping[str, int], fixed: Mapping[str, Choice]) -> Iterator[Outcome[T]]:
        """The latest question is turned first, since a script stops right after the check that fails."""
        if self._is_spent:
            return
        outcome = self._once(forced)
        yield outcome
        open_ = [each for each in outcome.trace.choices.values() if each.question not in {**fixed, **forced}]
        while open_:
            choice = open_.pop()
            earlier = {each.question: each.taken for each in open_}
            for option in choice.others:
                yield from self._passes_from({**forced, **earlier, choice.question: option}, fixed)

    def _once(self, forced: Mapping[str, int]) -> Outcome[T]:
        trace = Trace(self._files, forced)
        outcome = Outcome[T]([], trace, [])

        def report(found: T) -> None:
            if found not in outcome.found:  # as in a loop that restarts it
                outcome.found.append(found)
                outcome.trace = trace.so_far()  # what comes after the last one has no bearing on any

        try:
            self._follow(trace, report)
        except (TooLong, RecursionError):
            outcome.notes.append(f"The script is too long to follow beyond line {trace.line}.")
        except Jump:
            pass
        self._steps += trace.steps
        self._passes += 1
        return outcome


def _assumptions(trace: Trace, matter: set[str]) -> list[str]:
    notes = [
        f"Line {each.line}: {each.subject} can't be decided here, and is taken as {each.options[each.taken]}."
        for question, each in trace.choices.items()
        if question in matter
    ]
    idle = sorted({each.line for question, each in trace.choices.items() if question not in matter})
    if idle:
        lines = ", ".join(map(str, idle[:_MOST_NAMED]))
        if len(idle) > _MOST_NAMED:
            lines += " and more"
        notes.append(f"Conditions that can't be decided, but alone give no other command: line {lines}.")
    return notes
