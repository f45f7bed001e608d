"""Tables in plain text."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas

_WIDEST = 10_000  # a terminal wraps long lines itself


def table(rows: Sequence[Sequence[str]], justify: JustifyMethod = "right") -> list[str]:
    """Its lines. Wide characters, as in a Chinese name, keep their columns in line."""
    grid = Table.grid(padding=(0, 2))
    for _ in rows[0]:
        grid.add_column(justify=justify, no_wrap=True)
    for row in rows:
        grid.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, width=_WIDEST, color_system=None).print(grid)
    return [line.rstrip() for line in text.getvalue().splitlines()]


def rows_of(frame: "pandas.DataFrame") -> list[list[str]]:
    """With its column names first, and each row's label at its start. A dash stands for what is missing."""
    cells = frame.astype(object).fillna("-")
    return [["", *cells.columns], *([str(cell) for cell in row] for row in cells.itertuples())]
