"""Progress on standard error: a live view on a terminal, plain lines elsewhere."""

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from tuner.report.progress import PrintedProgress


@contextlib.contextmanager
def open_progress() -> Iterator[PrintedProgress]:
    console = Console(stderr=True)
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield PrintedProgress()
        return
    progress = PrintedProgress(lambda line: console.print(Text(line), soft_wrap=True))

    def view() -> Group:
        lines = []
        for study, launches in progress.under_way().items():
            lines += [Text(study, style="bold"), *(Text(f"  {each}", style="cyan") for each in launches)]
        return Group(*lines)

    # Once a second, since the driver shares its cores with what it measures.
    with Live(console=console, get_renderable=view, refresh_per_second=1, transient=True):
        yield progress
