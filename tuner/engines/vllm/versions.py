"""Whether a build of vLLM has what a release brought."""

import re


def is_at_least(version: str, release: tuple[int, int]) -> bool:
    """A version that is not known is taken to be recent."""
    found = re.match(r"(\d+)\.(\d+)", version)
    return found is None or (int(found[1]), int(found[2])) >= release
