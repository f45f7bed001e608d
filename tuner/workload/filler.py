"""Made-up text and images. Text is token ids or, where a server takes only text, common words."""

import base64
import io
import math
import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuner.workload.prompts import PromptPlan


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
_POOL_UNITS = 16_384
_BLOCK_NUMBERS = 2**61 - 1
_SCRAMBLE = 0x9E3779B97F4A7C15
_NOISE_PIXELS = 32


class Filler:
    """A unit is a token id or a word."""

    def __init__(self, plan: "PromptPlan") -> None:
        self._plan = plan
        size = plan.vocabulary or _ASSUMED_VOCABULARY
        ids = range(int(size * _MARGIN), max(2, int(size * (1 - _MARGIN))))
        self.alphabet: Sequence[Any] = WORDS if plan.as_text else ids

    def units(self, tokens: float) -> int:
        return round(tokens / self._plan.tokens_per_word)

    def prompt_units(self, tokens: int) -> int:
        """So that the prompt has that many tokens, once the server has added its own."""
        return max(1, self.units(tokens - self._plan.template_tokens))

    def written(self, units: list[Any]) -> Any:
        return " ".join(units) if self._plan.as_text else units

    def of_blocks(self, blocks: Sequence[int], tokens: int, salt: str) -> list[Any]:
        """Equal blocks give equal text, and different ones differ within their first few units."""
        size = max(1, self.units(self._plan.block_tokens))
        shift = random.Random(salt).getrandbits(60)
        units: list[Any] = []
        for block in blocks:
            number = (block + shift) * _SCRAMBLE % _BLOCK_NUMBERS
            start = number % _POOL_UNITS
            units += (self._spelled(number) + self._pool[start : start + size])[:size]
        wanted = self.prompt_units(tokens)
        return (units + self._pool[: max(0, wanted - len(units))])[:wanted]

    def _spelled(self, number: int) -> list[Any]:
        base = len(self.alphabet)
        return [self.alphabet[number // base**n % base] for n in range(math.ceil(math.log(2**40, base)))]

    @cached_property
    def _pool(self) -> list[Any]:
        """Blocks are cut from it, since drawing 100,000 tokens would make a request late."""
        return random.Random(0).choices(self.alphabet, k=_POOL_UNITS + self._plan.block_tokens)


def images(size: tuple[int, int], rng: random.Random) -> Iterator[dict[str, Any]]:
    """Parts of a message. No two are alike, so no cache of images is hit."""
    from PIL import Image

    def noise() -> Image.Image:
        return Image.frombytes("RGB", (_NOISE_PIXELS,) * 2, rng.randbytes(3 * _NOISE_PIXELS**2))

    picture = noise().resize(size)
    while True:
        picture.paste(noise())
        encoded = io.BytesIO()
        picture.save(encoded, "JPEG")
        url = f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
        yield {"type": "image_url", "image_url": {"url": url}}
