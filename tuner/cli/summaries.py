"""How `retune` and `submit` give what retunes found: on the terminal, and in the files that CI asks for."""

import sys
from pathlib import Path
from typing import NamedTuple

from tuner.core.errors import BadInput
from tuner.core.own_files import write_chosen
from tuner.report import fleet, retune
from tuner.report.markup import add_to_step_summary, write_summary
from tuner.results.fleet import Fleet, read_fleet


class Summaries(NamedTuple):
    markdown: Path | None = None
    junit: Path | None = None
    saved: Path | None = None

    def clear(self) -> None:
        """An earlier pass must not stand for a retune that then fails to start."""
        write_summary(self.markdown, None)
        write_summary(self.junit, None)
        if self.saved and self.saved.exists():
            _require_a_saved_fleet(self.saved)
            write_chosen(self.saved, "", may_replace=True)

    def show(self, found: Fleet, *, is_a_fleet: bool, as_json: bool) -> None:
        one = None if is_a_fleet else found.results[0].retuning
        if as_json:
            print((one or found).model_dump_json(indent=1))
        else:
            print(f"\n{retune.plain_text(one) if one else fleet.plain_text(found)}")
        if one:
            print(f"Summaries: {Path(one.folder or '', 'retune')}.md, .xml and .json", file=sys.stderr)

    def write(self, found: Fleet, *, is_a_fleet: bool) -> int:
        """Returns the exit status. That of the verdicts outranks a file that can't be written."""
        one = None if is_a_fleet else found.results[0].retuning
        markdown = retune.markdown(one) if one else fleet.markdown(found)
        try:
            write_summary(self.markdown, markdown)
            write_summary(self.junit, retune.junit(one) if one else fleet.junit(found))
            if self.saved:
                write_chosen(self.saved, found.model_dump_json(indent=1) + "\n")
            add_to_step_summary(markdown)
        except BadInput as error:
            print(f"error: {error}", file=sys.stderr)
            return found.exit_status or error.exit_status
        return found.exit_status


def _require_a_saved_fleet(path: Path) -> None:
    if path.stat().st_size or path.is_dir():
        try:
            read_fleet(path)
        except BadInput:
            raise BadInput(
                f"{path} holds something else, and is left as it is.", "Name another file."
            ) from None
