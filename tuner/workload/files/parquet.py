"""Streams the rows of a Parquet file, whose few bytes may stand for a great many values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuner.core.errors import BadInput
from tuner.workload.files.fields import Malformed
from tuner.workload.files.limits import OnShare, TooLarge, check_size, excess_of_record

_BATCH = 8  # of the longest rows that are allowed, so many still fit in memory
_ENOUGH_FOR_A_FORECAST = 1 << 28


def parquet_rows(path: Path, on_share: OnShare) -> Iterator[tuple[int, Any]]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        _check_its_metadata(file.metadata)
        total, rows, size = file.metadata.num_rows, 0, 0
        for batch in file.iter_batches(_BATCH, use_threads=False):
            size += (own := batch.get_total_buffer_size())
            if excess := excess_of_record(own / len(batch), 0):
                raise Malformed(rows + 1, excess)
            for row in batch.to_pylist():
                rows += 1
                yield rows, {name: _without_nulls(value) for name, value in row.items()}
            if size > _ENOUGH_FOR_A_FORECAST:  # a text that repeats is stored once
                check_size(total, size / rows * total, is_forecast=True)
            on_share(rows / total)
    except (pyarrow.ArrowException, ValueError, RecursionError) as error:
        raise BadInput(f"{path}: can't be read as Parquet: {error}") from None


def _check_its_metadata(metadata: Any) -> None:
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    check_size(metadata.num_rows, sum(group.total_byte_size for group in groups))
    for group in groups:
        values = sum(group.column(number).num_values for number in range(group.num_columns))
        rows = group.num_rows or 1
        if excess := excess_of_record(group.total_byte_size / rows, values / rows):
            raise TooLarge(f"has a row that {excess.rstrip('.')}")


def _without_nulls(value: Any) -> Any:
    """A struct has every key that any row has, and a map is given as pairs."""
    if isinstance(value, list) and value and isinstance(value[0], tuple):
        value = dict(value)
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    is_nested = isinstance(value, list) and value and isinstance(value[0], dict | list)
    return [_without_nulls(each) for each in value] if is_nested else value
