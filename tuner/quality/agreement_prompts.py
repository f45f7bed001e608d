"""The prompts on which configs are compared where the user gave no questions."""

import itertools
from typing import NamedTuple

from tuner.workload.files.messages import Message, text_of
from tuner.workload.prompts import PromptPlan
from tuner.workload.recorded import Recorded
from tuner.workload.replay import api_of

_MOST_OWN, _LONGEST_OWN_TOKENS = 24, 8192
_OWN_PER_PUBLIC = 3
# Each runs on for a few hundred tokens, with or without a chat template.
_PUBLIC = {
    "history": "The printing press changed Europe in several ways, which historians still debate. First,",
    "program": 'import csv\n\n\ndef summarize_sales(path):\n    """Print the monthly totals of a file."""\n',
    "story": "The lighthouse keeper had not spoken to anyone for a year when a boat came ashore. In it",
    "science": "How vaccines work, explained step by step for a curious student.\n\nStep 1:",
    "recipe": "A recipe for vegetable soup, with a list of ingredients and detailed steps.\n\nIngredients:\n",
    "letter": "Dear team,\n\nHere is my full report on last quarter, and the plan for the next. To begin,",
    "sums": "Problem: A train goes 60 km in 45 minutes. How far in 2 hours?\nSolution, with checks:",
    "travel": "A guide to a week in Japan, day by day.\n\nDay 1:",
}


class Prompt(NamedTuple):
    name: str
    content: str | list[Message] | list[int]
    is_public: bool = False

    @property
    def as_text(self) -> str:
        parts = [self.content] if isinstance(self.content, str) else self.content
        return "\n\n".join(text_of(part) if isinstance(part, dict) else str(part) for part in parts)


def prompts_of(plan: PromptPlan) -> list[Prompt]:
    """The workload's own, with a few that may be stored in a result. Made-up requests have no real text."""
    firsts = (session[0] for session in plan.own if session[0].content is not None)
    short = (turn for turn in firsts if turn.prompt_tokens <= _LONGEST_OWN_TOKENS)
    own = [_own(plan, number, turn) for number, turn in enumerate(itertools.islice(short, _MOST_OWN))]
    mixed = own[:1]
    for place, (name, text) in enumerate(_PUBLIC.items()):
        start = 1 + place * _OWN_PER_PUBLIC
        mixed += [Prompt(name, text, is_public=True), *own[start : start + _OWN_PER_PUBLIC]]
    return mixed


def _own(plan: PromptPlan, number: int, turn: Recorded) -> Prompt:
    """Without its images, which the completions route can't take."""
    messages = [each | {"content": text_of(each)} if turn.images else each for each in turn.messages]
    prompt = Prompt(f"own {number}", messages or turn.content or "")
    if api_of(plan, turn) != "chat":
        return prompt._replace(content=prompt.as_text) if messages else prompt
    return prompt if messages else prompt._replace(content=[{"role": "user", "content": prompt.as_text}])
