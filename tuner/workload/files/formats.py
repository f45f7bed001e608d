"""Reads a file of any size as a stream of records: JSON, CSV, Parquet, a server's log or text."""

import bz2
import contextlib
import csv
import gzip
import io
import itertools
import lzma
import re
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TextIO

import orjson

from tuner.core.errors import BadInput
from tuner.core.text import UNREADABLE, text_stream
from tuner.workload.files.fields import Malformed, canonical
from tuner.workload.files.json_array import LENIENT_JSON, SHARES_A_LINE, array_items, json_problem
from tuner.workload.files.limits import LONGEST_RECORD, LimitedStream, TooLarge, excess_of_text, now_and_then
from tuner.workload.files.log_formats import records_inside
from tuner.workload.files.parquet import parquet_rows
from tuner.workload.files.server_log import LOG_LINE, logged_requests

_CHUNK_CHARACTERS = 1 << 15
_STARTS_AS_JSON = re.compile(r'\{\s*"|\[\s*[{"\]]')
_ONLY_NAMES = re.compile(r'[\w.",;\t|-]+')
_HOLDS_RECORDS = re.compile(r'\{\s*"(resourceSpans|data)"\s*:\s*\[\s*\{')
_OPENS_OVER_LINES = re.compile(r"\{[ \t\r]*\n")
_TOTAL = re.compile(r"(?i) *((grand |sub)?totals?|sum|average|合计|总计|gesamt):? *(\([^()]{1,30}\))?:? *")
_NO_WORDS = re.compile(r"(?i)[\W\d]*|n/?a")  # a sum, a price, a share or a dash
_OF_UVICORN = re.compile(r"\bINFO: {2,}")
_DIGITS_AS_ZEROS = bytes.maketrans(b"-123456789", b"0" * 10)
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# By their first bytes, since a file's name is often wrong.
_SIGNATURES = {
    b"\x1f\x8b": ".gz",
    b"BZh91AY": ".bz2",
    b"\xfd7zXZ": ".xz",
    b"PAR1": ".parquet",
}
_UNSUPPORTED = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"ARROW1": "an Arrow file",
    b"\xff\xff\xff\xff": "an Arrow file",
    b"SQLite format": "an SQLite database",
    b"%PDF-": "a PDF",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
    b"version https://git-lfs": "a Git LFS pointer",
}
_UNSUPPORTED_SUFFIXES = {
    ".yaml": "YAML",
    ".yml": "YAML",
    ".xml": "XML",
    ".html": "HTML",
    ".har": "a HAR file",
}

Records = Iterator[tuple[int, Any]]  # each with the line it starts on, or its row


Say = Callable[[str], None]


@dataclass
class Reading:
    """How a file is read. A table's header is the first line that has one of `columns`."""

    columns: Container[str]
    on_progress: Say = lambda text: None
    # What was found of a table.
    delimiter: str = ""
    totals: set[int] = field(default_factory=set)  # the lines of a spreadsheet's sums, which are no records

    def notes(self) -> list[str]:
        lines = ", ".join(map(str, sorted(self.totals)[:5]))
        return [f"Its rows of totals are left out, as on line {lines}."] if lines else []


@contextlib.contextmanager
def reading(path: Path, how: Reading, lines: Set[int] | None = None) -> Iterator[Records]:
    """All, or those that start on `lines`."""
    unit = "line"
    on_share = now_and_then(lambda share: how.on_progress(f"reading {path.name}: {share:.0%}"))
    try:
        packing = _packing(path)
        if packing == ".parquet":
            unit = "row"
            yield _only(lines, parquet_rows(path, on_share))
            return
        suffix = Path(path.name.lower().removesuffix(packing)).suffix
        with path.open("rb") as packed:
            unpacked = _DECOMPRESSORS[packing](packed) if packing else packed
            limited = LimitedStream(unpacked, packed, path.stat().st_size, on_share)
            with text_stream(limited, "surrogateescape", newline="") as file:
                yield _records(file, suffix, how, lines)
    except TooLarge as error:
        raise BadInput(f"{path}: {error}. Give a part of it, such as one day.") from None
    except FileNotFoundError:
        raise BadInput(f"{path}: there is no such file.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise BadInput(f"{path}: can't be read: {getattr(error, 'strerror', None) or error}.") from None
    except UnicodeError:
        raise BadInput(f"{path}: {UNREADABLE}") from None
    except Malformed as error:
        place = (
            f"{unit} {error.line}" if error.line < SHARES_A_LINE else f"record {error.line - SHARES_A_LINE}"
        )
        raise BadInput(f"{path}, {place}: {error}") from None


def _packing(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(32)
    unsupported = _by_signature(start, _UNSUPPORTED) or _UNSUPPORTED_SUFFIXES.get(path.suffix.lower())
    if unsupported:
        advice = "Save the records as JSONL, JSON, CSV or text, which may be gzipped, or as Parquet."
        raise BadInput(f"{path}: is {unsupported}, a format that is not supported. {advice}")
    return _by_signature(start, _SIGNATURES)


def _by_signature(start: bytes, kinds: dict[bytes, str]) -> str:
    return next((kind for signature, kind in kinds.items() if start.startswith(signature)), "")


def _records(file: io.TextIOWrapper, suffix: str, how: Reading, lines: Set[int] | None) -> Records:
    start = file.read(16384).lstrip()
    file.seek(0)
    if not start:
        return iter(())
    kind = _kind_of_text(start, suffix, how.columns)
    if kind == "csv":
        return _csv_rows(file, how, lines)
    if kind == "log":
        return _only(lines, logged_requests(_lines(file)))
    if kind == "plain":
        return _only(lines, ((n, text.strip()) for n, text in enumerate(_lines(file), 1) if text.strip()))
    file.reconfigure(newline=None)
    if start.startswith('{"log":') and _is_a_servers_log(start):
        return _only(lines, logged_requests(_lines_kept_by_docker(_json_lines(file, None))))
    if _HOLDS_RECORDS.match(start):
        return _only(lines, _unpacked(array_items(file)))
    if start.startswith("[") or _OPENS_OVER_LINES.match(start):
        return _only(lines, array_items(file))
    return _json_lines(file, lines)


def _lines_kept_by_docker(records: Records) -> Iterator[str]:
    """Its json-file driver cuts a long line into several records."""
    pieces: list[str] = []
    for _, record in records:
        pieces.append(str(record.get("log", "")) if isinstance(record, dict) else "")
        if pieces[-1].endswith("\n"):
            yield "".join(pieces)
            pieces.clear()
    yield "".join(pieces)


def _unpacked(holders: Records) -> Records:
    inside = ((records_inside(each), each) for _, each in holders)
    records = (record for found, holder in inside for record in ([holder] if found is None else found))
    return enumerate(records, SHARES_A_LINE + 1)


def _kind_of_text(start: str, suffix: str, columns: Container[str]) -> Literal["json", "csv", "log", "plain"]:
    if suffix in (".csv", ".tsv"):
        return "csv"
    if not _STARTS_AS_JSON.match(start) and _is_a_servers_log(start):
        return "log"
    if suffix == ".txt" and not _STARTS_AS_JSON.match(start):
        first = start.splitlines()[0]
        return "csv" if _ONLY_NAMES.fullmatch(first) and _header(first, columns) else "plain"
    if suffix in (".json", ".jsonl", ".ndjson") or start.startswith(("[", "{", '"')):
        return "json"
    return "csv"


def _is_a_servers_log(start: str) -> bool:
    """A file of prompts may quote a line of one."""
    lines = start.splitlines()
    logged = [line for line in lines if LOG_LINE.search(line, 0, 300) or _OF_UVICORN.search(line, 0, 100)]
    return 4 * len(logged) >= len(lines)


def _only(lines: Set[int] | None, records: Records) -> Records:
    return records if lines is None else (each for each in records if each[0] in lines)


def _chunks(file: TextIO) -> Iterator[tuple[int, str]]:
    """Of whole lines, with the number of the first."""
    number = 1
    while text := file.read(_CHUNK_CHARACTERS):
        rest = file.readline(LONGEST_RECORD)
        if excess := excess_of_text(rest):
            raise Malformed(number + text.count("\n"), excess)
        text = (text + rest).rstrip("\x1a")
        yield number, text
        number += text.count("\n")


def _lines(file: TextIO) -> Iterator[str]:
    return itertools.chain.from_iterable(io.StringIO(text, newline="") for _, text in _chunks(file))


def _json_lines(file: TextIO, wanted: Set[int] | None) -> Records:
    def records(first: int, text: str) -> Iterable[tuple[int, Any]]:
        lines = text.removesuffix("\n").split("\n")
        if wanted is None and not _may_hold_a_huge_number(text):
            with contextlib.suppress(orjson.JSONDecodeError):  # at a blank line, for one
                return enumerate(list(map(orjson.loads, lines)), first)
        elif wanted is not None and wanted.isdisjoint(range(first, first + len(lines))):
            return ()
        return (
            (n, _lenient_json(line, n)) for n, line in _only(wanted, enumerate(lines, first)) if line.strip()
        )

    return itertools.chain.from_iterable(itertools.starmap(records, _chunks(file)))


def _may_hold_a_huge_number(text: str) -> bool:
    """orjson rounds a whole number beyond 64 bits, which would make two such ids the same."""
    return b"0" * 20 in text.encode(errors="replace").translate(_DIGITS_AS_ZEROS)


def _lenient_json(line: str, number: int) -> Any:
    try:
        return LENIENT_JSON.decode(line)
    except (ValueError, RecursionError) as error:
        advice = "" if isinstance(error, RecursionError) else " Put one whole record on each line."
        raise Malformed(number, f"{json_problem(error)}.{advice}") from None


def _header(line: str, columns: Container[str]) -> tuple[list[str], str] | None:
    """Its names and its delimiter."""
    delimiter = max(",;\t|", key=line.count)
    names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter), [])]
    return (names, delimiter) if any(canonical(name) in columns for name in names) else None


def _csv_rows(file: TextIO, how: Reading, wanted: Set[int] | None) -> Records:
    csv.field_size_limit(LONGEST_RECORD)
    lines = _lines(file)
    for above, line in enumerate(itertools.islice(lines, 20), 1):  # a spreadsheet may put titles first
        if header := _header(line, how.columns):
            how.delimiter = header[1]
            return _csv_body(lines, *header, above, wanted, how.totals)
    advice = "Add a header, set prompt_field, or end its name in .txt if each line is a prompt."
    raise Malformed(1, f"no column has a known name, such as 'prompt' or 'timestamp'. {advice}")


def _csv_body(
    lines: Iterator[str],
    names: list[str],
    delimiter: str,
    above: int,
    wanted: Set[int] | None,
    totals: set[int],
) -> Records:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = above + 1
    try:
        for row in reader:
            if any(map(_TOTAL.fullmatch, row[:2])) and _is_a_total(row):
                totals.add(line)
            elif (wanted is None or line in wanted) and any(row) and row != names:
                cells = row if len(row) == len(names) else _to_the_header(row, len(names), line, delimiter)
                yield line, dict(zip(names, cells))  # noqa: B905 - a keyword slows a million calls
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise Malformed(line, f"not valid CSV ({error}). Look for a quote that is not closed.") from None


def _to_the_header(row: list[str], width: int, line: int, delimiter: str) -> list[str]:
    if any(cell.strip() for cell in row[width:]):
        raise Malformed(line, f"has more cells than the header. Quote a prompt that holds '{delimiter}'.")
    return row + [""] * (width - len(row))


def _is_a_total(row: list[str]) -> bool:
    """Beside its label it has figures, and no words."""
    others = [cell for cell in row if not _TOTAL.fullmatch(cell)]
    return all(map(_NO_WORDS.fullmatch, others)) and any(map(str.isdigit, "".join(others)))
