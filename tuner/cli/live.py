"""Progress on standard error: a live view on a terminal, plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from tuner.analysis import phrases
from tuner.commands.narration import PlainProgress
from tuner.core.units import duration_text
from tuner.study.progress import Progress


class LiveProgress(PlainProgress):
    """Keeps what lasts as lines, and shows what passes in a view below them."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def view(self) -> Group:
        lines = []
        for key, (result, _) in list(self._studies.items()):
            if result.running:
                lines.append(Text(self._label(result) + self._progress_line(key), style="bold"))
            for (study, number), launch in list(self._running.items()):
                if study == key:
                    elapsed = duration_text(time.time() - launch.started_at)
                    lines.append(
                        Text(
                            f"  {phrases.launch_name(number, launch.confirms)}: {launch.phase} ({elapsed})",
                            style="cyan",
                        )
                    )
        return Group(*lines or [Text(f"preparing ({duration_text(time.monotonic() - self._started)})")])

    def _say_in_passing(self, text: str) -> None: ...

    def _write(self, line: str) -> None:
        self._console.print(Text(line), soft_wrap=True)


@contextlib.contextmanager
def open_progress() -> Iterator[Progress]:
    console = Console(stderr=True)
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield PlainProgress()
        return
    progress = LiveProgress(console)
    # Once a second, since the driver shares its cores with what it measures.
    with Live(console=console, get_renderable=progress.view, refresh_per_second=1, transient=True):
        yield progress
