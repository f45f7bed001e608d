"""The requests of a workload: synthetic ones, or the user's own replayed."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

# Each is one token, after a space, in the common tokenizers.
_COMMON_WORDS = (
    "the of and to in is it you that he was for on are with as his they be at one have this from or had by "
    "not word but what some we can out other were all there when up use your how said an each she which do "
    "their time if will way about many then them write would like so these her long make thing see him two "
    "has look more day could go come did number sound no most people my over know water than call first who "
    "may down side been now find any new work part take get place made live where after back little only"
)
WORDS = _COMMON_WORDS.split()
# Special tokens sit at the two ends of a vocabulary.
_MARGIN = 0.1
_ASSUMED_VOCABULARY = 10_000
_MARK_WORDS = 4
_GOLDEN = (1 + 5**0.5) / 2
# Reading this much prompt takes about as long as writing one token.
_CHARACTERS_PER_OUTPUT_TOKEN = 200

Message = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    input: dict[str, Any]  # {"prompt": ...} or {"messages": ...}
    output_tokens: int


@dataclass(frozen=True, slots=True)
class OwnPrompt:
    content: str | list[Message]
    output_tokens: int | None = None

    @property
    def characters(self) -> int:
        content = self.content
        return len(content) if isinstance(content, str) else sum(len(m["content"]) for m in content)


@dataclass(frozen=True)
class PromptPlan:
    """Lengths are (lowest, highest)."""

    input_tokens: tuple[int, int] = (1, 1)
    output_tokens: tuple[int, int] | None = None  # None: as each own prompt says
    prefix_tokens: int = 0
    chat: bool = False
    own: tuple[OwnPrompt, ...] = ()
    vocabulary: int | None = None
    # Token ids have an exact length with no tokenizer. Chat, and some servers, take only text.
    as_text: bool = False
    tokens_per_word: float = 1.0
    template_tokens: int = 0


def as_input(content: str | list[Message], chat: bool) -> dict[str, Any]:
    if chat:
        return {"messages": [{"role": "user", "content": content}] if isinstance(content, str) else content}
    return {"prompt": content if isinstance(content, str) else "\n\n".join(m["content"] for m in content)}


def requests(plan: PromptPlan, seed: int, salt: str, sender: int = 0, senders: int = 1) -> Iterator[Request]:
    """An endless supply. `seed` decides the lengths; `salt`, new for each level, keeps the cache cold."""
    if plan.own:
        return itertools.islice(_replayed(plan, random.Random(seed), salt), sender, None, senders)
    return _synthetic(plan, random.Random(f"{seed}/{sender}"), salt, sender)


def _synthetic(plan: PromptPlan, lengths: random.Random, salt: str, sender: int) -> Iterator[Request]:
    size = plan.vocabulary or _ASSUMED_VOCABULARY
    alphabet: Any = WORDS if plan.as_text else range(int(size * _MARGIN), max(1, int(size * (1 - _MARGIN))))
    prefix = random.Random(salt).choices(alphabet, k=round(plan.prefix_tokens / plan.tokens_per_word))
    content = random.Random(f"{salt}/{sender}")
    outputs = _evenly(plan.output_tokens or (1, 1), lengths, 2**0.5)
    for length in _evenly(plan.input_tokens, lengths, _GOLDEN):
        units = round((length - plan.template_tokens) / plan.tokens_per_word)
        prompt = prefix + content.choices(alphabet, k=max(1, units - len(prefix)))
        sent = as_input(" ".join(prompt), plan.chat) if plan.as_text else {"prompt": prompt}
        yield Request(sent, next(outputs))


def _evenly(bounds: tuple[int, int], rng: random.Random, stride: float) -> Iterator[int]:
    """Uniform, by an irrational stride: even a few dozen cover the range, so levels are comparable."""
    position = rng.random()
    while True:
        position = (position + stride) % 1
        yield bounds[0] + int(position * (bounds[1] - bounds[0] + 1))


def interleaved(prompts: Sequence[OwnPrompt]) -> tuple[OwnPrompt, ...]:
    """An order in which any stretch has the whole set's mix of lengths. A level may use only a few dozen."""
    by_work = sorted(
        prompts, key=lambda p: (p.output_tokens or 0) + p.characters / _CHARACTERS_PER_OUTPUT_TOKEN
    )
    places = sorted(range(len(prompts)), key=lambda place: (0.5 + place * _GOLDEN) % 1)
    return tuple(prompt for _, prompt in sorted(zip(places, by_work, strict=True), key=lambda pair: pair[0]))


def _replayed(plan: PromptPlan, lengths: random.Random, salt: str) -> Iterator[Request]:
    outputs = _evenly(plan.output_tokens, lengths, 2**0.5) if plan.output_tokens else None
    for turn in itertools.count():
        # Within one pass, prompts share what they really share. No pass inherits another's cache.
        mark = " ".join(random.Random(f"{salt}/{turn}").choices(WORDS, k=_MARK_WORDS)) + "\n"
        for own in plan.own:
            output_tokens = next(outputs) if outputs else own.output_tokens or 1
            yield Request(as_input(_marked(own.content, mark), plan.chat), output_tokens)


def _marked(content: str | list[Message], mark: str) -> str | list[Message]:
    if isinstance(content, str):
        return mark + content
    return [content[0] | {"content": mark + content[0]["content"]}, *content[1:]]
