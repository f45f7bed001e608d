"""Reads a file of any size as a stream of records: JSONL, a JSON array, CSV, Parquet or plain text."""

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
from pathlib import Path
from typing import Any, Literal, TextIO

import orjson

from tuner.core.errors import BadInput
from tuner.core.text import UNREADABLE, text_stream
from tuner.workload.files.fields import Malformed, canonical
from tuner.workload.files.json_array import (
    LENIENT_JSON,
    LONGEST_RECORD,
    SHARES_A_LINE,
    array_items,
    json_problem,
)

_CHUNK_CHARACTERS = 1 << 15
_STARTS_AS_JSON = re.compile(r'\{\s*"|\[\s*[{"\]]')
_ONLY_NAMES = re.compile(r'[\w.",;\t|-]+')
_DIGITS_AS_ZEROS = bytes.maketrans(b"-123456789", b"0" * 10)
_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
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


@contextlib.contextmanager
def reading(path: Path, columns: Container[str], lines: Set[int] | None = None) -> Iterator[Records]:
    """All, or those that start on `lines`. A table's header is the first line that has one of `columns`."""
    unit = "line"
    try:
        packing = _packing(path)
        if packing == ".parquet":
            unit = "row"
            yield _only(lines, _parquet_rows(path))
            return
        suffix = Path(path.name.lower().removesuffix(packing)).suffix
        opened = _DECOMPRESSORS[packing](path) if packing else path.open("rb")
        with opened as raw, text_stream(raw, "surrogateescape", newline="") as file:
            yield _records(file, suffix, columns, lines)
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


def _records(file: io.TextIOWrapper, suffix: str, columns: Container[str], lines: Set[int] | None) -> Records:
    start = file.read(16384).lstrip()
    file.seek(0)
    if not start:
        return iter(())
    kind = _kind_of_text(start, suffix, columns)
    if kind == "csv":
        return _csv_rows(file, columns, lines)
    if kind == "plain":
        return _only(lines, ((n, text.strip()) for n, text in enumerate(_lines(file), 1) if text.strip()))
    file.reconfigure(newline=None)
    if start.startswith("["):
        return _only(lines, array_items(file))
    return _json_lines(file, lines)


def _kind_of_text(start: str, suffix: str, columns: Container[str]) -> Literal["json", "csv", "plain"]:
    if suffix in (".csv", ".tsv"):
        return "csv"
    if suffix == ".txt" and not _STARTS_AS_JSON.match(start):
        first = start.splitlines()[0]
        return "csv" if _ONLY_NAMES.fullmatch(first) and _header(first, columns) else "plain"
    if suffix in (".json", ".jsonl", ".ndjson") or start.startswith(("[", "{", '"')):
        return "json"
    return "csv"


def _only(lines: Set[int] | None, records: Records) -> Records:
    return records if lines is None else (each for each in records if each[0] in lines)


def _chunks(file: TextIO) -> Iterator[tuple[int, str]]:
    """Of whole lines, with the number of the first."""
    number = 1
    while text := file.read(_CHUNK_CHARACTERS):
        rest = file.readline(LONGEST_RECORD)
        if len(rest) == LONGEST_RECORD:
            raise Malformed(number + text.count("\n"), f"is over {LONGEST_RECORD:,} characters long.")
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
        raise Malformed(number, f"{json_problem(error)}. Put one whole record on each line.") from None


def _header(line: str, columns: Container[str]) -> tuple[list[str], str] | None:
    """Its names and its delimiter."""
    delimiter = max(",;\t|", key=line.count)
    names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter), [])]
    return (names, delimiter) if any(canonical(name) in columns for name in names) else None


def _csv_rows(file: TextIO, columns: Container[str], wanted: Set[int] | None) -> Records:
    csv.field_size_limit(LONGEST_RECORD)
    lines = _lines(file)
    for above, line in enumerate(itertools.islice(lines, 20), 1):  # a spreadsheet may put titles first
        if header := _header(line, columns):
            return _csv_body(lines, *header, above, wanted)
    advice = "Add a header, set prompt_field, or end its name in .txt if each line is a prompt."
    raise Malformed(1, f"no column has a known name, such as 'prompt' or 'timestamp'. {advice}")


def _csv_body(
    lines: Iterator[str], names: list[str], delimiter: str, above: int, wanted: Set[int] | None
) -> Records:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = above + 1
    try:
        for row in reader:
            if (wanted is None or line in wanted) and any(row) and row != names:
                cells = row if len(row) == len(names) else _to_the_header(row, len(names), line, delimiter)
                yield line, dict(zip(names, cells))  # noqa: B905 - a keyword slows a million calls
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise Malformed(line, f"not valid CSV ({error}). Look for a quote that is not closed.") from None


def _to_the_header(row: list[str], width: int, line: int, delimiter: str) -> list[str]:
    if any(cell.strip() for cell in row[width:]):
        raise Malformed(line, f"has more cells than the header. Quote a prompt that holds '{delimiter}'.")
    return row + [""] * (width - len(row))


def _parquet_rows(path: Path) -> Records:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        rows = (row for batch in ParquetFile(path).iter_batches(1024) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield number, {name: _without_nulls(value) for name, value in row.items()}
    except (pyarrow.ArrowException, ValueError) as error:
        raise BadInput(f"{path}: can't be read as Parquet: {error}") from None


def _without_nulls(value: Any) -> Any:
    """A Parquet struct has every key that any row has."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    is_nested = isinstance(value, list) and value and isinstance(value[0], dict | list)
    return [_without_nulls(each) for each in value] if is_nested else value
