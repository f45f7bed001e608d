"""Files past each stated limit, with what their refusal says. Each writer is given the path."""

import gzip
import json

import numpy as np
import pyarrow.parquet


def many_rows(path):
    path.write_bytes(gzip.compress(b"prompt\n") + gzip.compress(b"a\n" * (1 << 24)) * 16)


def many_bytes(path):
    path.write_bytes(gzip.compress((json.dumps({"prompt": "a" * 100_000}) + "\n").encode() * 100) * 7000)


def long_line(path):
    path.write_text(json.dumps({"prompt": "word " * 12_000_000}))


def many_values(path):
    path.write_text('{"prompt": "a", "tools": [' + "[]," * 9_000_000 + "[]]}")


def many_values_in_an_array(path):
    path.write_text('[{"prompt": "a", "tools": [' + "[]," * 9_000_000 + "[]]}]")


def deep_tools(path):
    path.write_text('{"prompt": "a", "tools": ' + "[" * 600 + "]" * 600 + "}")


def _parquet(path, column):
    pyarrow.parquet.write_table(
        pyarrow.table({"prompt": column}), path, compression="zstd", store_schema=False
    )


def long_parquet_list(path):
    values = pyarrow.array(np.zeros(20_000_000, np.int8))
    _parquet(path, pyarrow.ListArray.from_arrays([0, len(values)], values))


def repeated_parquet_text(path):
    _parquet(path, pyarrow.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["word " * 1_000_000]))


OVERSIZED = {
    "p.csv.gz": (many_rows, "over 50,000,000 rows"),
    "p.jsonl.gz": (many_bytes, "over 50 GB"),
    "long.jsonl": (long_line, "line 1: is over 32,000,000 characters"),
    "values.jsonl": (many_values, "line 1: holds over 2,000,000 values"),
    "values.json": (many_values_in_an_array, "line 1: holds over 2,000,000 values"),
    "deep.jsonl": (deep_tools, "line 1: is nested over 250 levels"),
    "list.parquet": (long_parquet_list, "holds over 2,000,000 values"),
    "text.parquet": (repeated_parquet_text, "over 50 GB"),
}
