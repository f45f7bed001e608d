"""Writes what releases of vLLM say of their flags and defaults, for where no engine can be asked.

    python -m scripts.remember_vllm 0.36.0 [VERSION ...]

It installs each of its makers' wheels, which take 9 GB, and asks them as if on three kinds of card.
It needs a C compiler, and no GPU.
"""

import json
import re
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from tests.support.imagined_cards import CARDS, ImaginedHost, install
from tuner.engines.vllm.command_line import VllmCommandLine
from tuner.engines.vllm.resolver import RELEASES

_VALUES = {"none": "", "optional": " [X]", "one": " X", "many": " [X ...]"}
# These follow from the model or the host, and not from the release.
_NOT_OF_THE_RELEASE = ("dtype", "max-model-len", "renderer-num-workers")


def defaults_on(host: ImaginedHost) -> dict[str, Any]:
    defaults = host.defaults()
    if defaults.source != "engine":
        sys.exit(f"vLLM {host.build.version} gave no answer: {defaults.why_no_answer}")
    return {name: None if name in _NOT_OF_THE_RELEASE else value for name, value in defaults.values.items()}


def remember(version: str, folder: Path) -> None:
    program, by_card = install(f"vllm=={version}", folder / "engine"), {}
    for card in CARDS:
        with closing(ImaginedHost(program, card, folder / card)) as host:
            by_card[card] = defaults_on(host)
    first, *others = by_card.values()
    common = {name: value for name, value in first.items() if all(each[name] == value for each in others)}
    written = {card: {n: v for n, v in own.items() if n not in common} for card, own in by_card.items()}
    text = json.dumps({"on every card": common, **written}, indent=0, sort_keys=True)
    (RELEASES / f"{host.build.version}.json").write_text(text + "\n")
    if any("." not in name and name not in VllmCommandLine().known_flags for name in first):
        _add_known_flags(host.help())


def _add_known_flags(help_lines: list[str]) -> None:
    """Those of older releases stay, since vendors' builds still have them."""
    command_line = VllmCommandLine()
    assert command_line.known_flags_file is not None
    title, *heads = command_line.known_flags_file.read_text().splitlines()
    for head in filter(None, map(command_line.options_in, help_lines)):
        entry = command_line.read_options(head)
        if entry and entry[0] not in command_line.known_flags:
            options = re.match(r"(-[\w.-]+(, )?)+", head)
            assert options is not None
            heads.append(options[0] + _VALUES[entry[1].values])
    command_line.known_flags_file.write_text("\n".join([title, *sorted(heads)]) + "\n")


if __name__ == "__main__":
    for version in sys.argv[1:] or sys.exit(__doc__):
        with tempfile.TemporaryDirectory() as scratch:
            remember(version, Path(scratch))
