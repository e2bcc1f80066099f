"""Users' tables: CSV, TSV, JSON, JSON Lines and Parquet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvl_sweep.data.readers.questions import Rows
from cvl_sweep.data.readers.tables.base import TableFile
from cvl_sweep.data.readers.tables.cells import convert_to_text
from cvl_sweep.data.readers.tables.delimited_file import DelimitedFile
from cvl_sweep.data.readers.tables.json_file import JsonFile
from cvl_sweep.data.readers.tables.parquet_file import ParquetFile

PARQUET_SUFFIXES = (".parquet", ".pq")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".zip")
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"


def open_table(path: Path, expected_names: Sequence[str]) -> TableFile:
    """`expected_names` identify the header of a CSV file that has title lines above it."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return ParquetFile(path)
    if path.suffix.lower() in _JSON_SUFFIXES:
        return JsonFile(path)
    return DelimitedFile(path, expected_names)


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Rows:
    """Returns the named columns. Cells are text, except where Parquet gives them a type."""
    file = open_table(path, [*required, *optional])
    table = {
        name: convert_to_text(cells, file.locate) if isinstance(cells, list) else cells
        for name, cells in file.read(required, optional).items()
    }
    return Rows(pa.table(table), file.locate)


def parse_numbers(rows: Rows, name: str) -> NDArray[np.float64]:
    """Returns a column of finite numbers, written with decimal points or with decimal commas."""
    column = rows.table[name]
    if pa.types.is_string(column.type) or not pa.types.is_primitive(column.type):
        text = convert_to_text(column, rows.locate)
        if pc.any(pc.match_substring(text, ".")).as_py():
            rows.refuse(
                pc.match_substring(text, ",").to_numpy(zero_copy_only=False),
                f"{name} has a comma, where other rows have a decimal point",
                "Write every number the same way, with no thousands separator.",
            )
        text = pc.replace_substring(text, ",", ".")
        column = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None)
    values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    rows.refuse(~np.isfinite(values), f"{name} is {{{name}!r}}, not a number", "Correct that cell.")
    return values
