"""Sends the gate's requests, a few at a time and each within the context."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Found = TypeVar("Found")
_BYTES_PER_TOKEN, _TEMPLATE_TOKENS = 3, 64  # on the safe side


async def each_of(
    items: Sequence[Item], ask: Callable[[Item], Awaitable[Found | None]], users: int
) -> list[Found | None]:
    """One that fails is asked again alone, since the others may have filled the cache."""
    slots = asyncio.Semaphore(users)

    async def in_turn(item: Item) -> Found | None:
        async with slots:
            return await ask(item)

    first = await asyncio.gather(*map(in_turn, items))
    return [await ask(item) if found is None else found for item, found in zip(items, first, strict=True)]


def most_tokens_in(text: str) -> int:
    return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS
