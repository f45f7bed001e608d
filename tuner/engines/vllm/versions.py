"""Whether a build of vLLM has what a release brought."""

import re


def release_of(version: str) -> tuple[int, ...]:
    """Its major and minor numbers, or none where it has no such form."""
    found = re.match(r"(\d+)\.(\d+)", version)
    return tuple(map(int, found.groups())) if found else ()


def is_at_least(version: str, release: tuple[int, ...]) -> bool:
    """A version that is not known is taken to be recent."""
    return not release_of(version) or release_of(version) >= release
