"""Converts a table's cells to text, ids and lists of answers."""

import ast
import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvl_sweep.data import columns
from cvl_sweep.data.readers.tables.base import Cells
from cvl_sweep.errors import UserError

Locate = Callable[[int], str]
Answers = tuple[list[str], list[float] | None]  # The scores are set where the cell states them.

DECIMAL_COMMA = r"^(-?\d+),(\d+)$"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_ITEM = rf"{_QUOTED}|-?\d+(?:\.\d*)?"
_NUMPY_ARRAY = re.compile(rf"\[\s*(?:(?>{_NUMPY_ITEM})\s*)+\]")  # Printed without commas.
_BRACKETED = r"(?s)^(\[.*\]|\{.*\})$"


def format_value(value: Any) -> str:
    """Returns a scalar as text. Null and NaN give "", and 3.0 gives "3"."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | tuple | dict | bytes):
        raise ValueError(f"holds {value!r:.60}, where one value is expected")
    return json.dumps(value) if isinstance(value, bool) else str(value)


def format_id(value: Any) -> str:
    """Returns an id as text. An integer that was written as `1000.0` gives "1000"."""
    return re.sub(r"^(\d+)\.0$", r"\1", value.decode() if isinstance(value, bytes) else str(value))


def _map_cells(function: Callable[[Any], Any], cells: Cells, locate: Locate) -> list[Any]:
    results: list[Any] = []
    try:
        for cell in cells if isinstance(cells, list) else cells.to_pylist():
            results.append(function(cell))
    except ValueError as error:
        raise UserError(
            f"{locate(len(results))}: {error}. Write one question per row, with its answers as "
            "text or as a list."
        ) from error
    return results


def _cast_to_text(cells: Cells) -> pa.Array | None:
    """Returns None unless all cells are text, or all are integers."""
    try:
        array = pa.array(cells) if isinstance(cells, list) else columns.combine_chunks(cells)
    except (pa.ArrowException, OverflowError):
        return None
    if array.type in (pa.string(), pa.large_string()) or pa.types.is_integer(array.type):
        return pc.utf8_trim_whitespace(array.cast(pa.string()).fill_null(""))
    return None


def convert_to_text(cells: Cells, locate: Locate) -> pa.Array:
    """Returns the cells as text without outer spaces. A missing cell is empty."""
    if (text := _cast_to_text(cells)) is not None:
        return text
    return pc.utf8_trim_whitespace(pa.array(_map_cells(format_value, cells, locate), pa.string()))


def convert_to_ids(cells: Cells, locate: Locate) -> pa.Array:
    """As `convert_to_text`, but a column of integers that were written as `1000.0` loses `.0`."""
    text = convert_to_text(cells, locate)
    if (
        pc.any(pc.ends_with(text, ".0")).as_py()
        and pc.all(pc.match_substring_regex(text, r"^(\d+(\.0)?)?$")).as_py()
    ):
        return pc.replace_substring(text, ".0", "")
    return text


def replace_decimal_commas(text: columns.Column) -> pa.Array:
    return pc.replace_substring_regex(text, DECIMAL_COMMA, r"\1.\2")


def _parse_literal(text: str) -> Any:
    """Returns the list or mapping that Python, NumPy or JSON wrote as `text`, or else `text`."""
    literal = text
    if _NUMPY_ARRAY.fullmatch(text):
        literal = f"[{','.join(re.findall(_NUMPY_ITEM, text))}]"
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := parse(literal), list | dict):
                return value
    return text


def _parse_answers(cell: Any) -> Answers:
    if isinstance(cell, list) and cell and isinstance(cell[0], tuple):  # A Parquet map.
        cell = dict(cell)
    if isinstance(cell, dict) and not isinstance(cell.get("answer"), str | list):
        scores = {str(text).strip(): score for text, score in cell.items() if score is not None}
        if not all(type(score) in (int, float) and 0 <= score <= 1 for score in scores.values()):
            raise ValueError(
                f"its answer is the mapping {cell!r:.60}, which is not from answers to scores "
                "between 0 and 1"
            )
        # An empty mapping is a question on which every answer scores 0.
        ranked = sorted(scores.items(), key=lambda item: -item[1]) or [("", 0)]
        return [text for text, _ in ranked], [float(score) for _, score in ranked]
    if isinstance(cell, dict):
        cell = cell["answer"]
    items = cell if isinstance(cell, list) else [cell]
    values = (item.get("answer", item) if isinstance(item, dict) else item for item in items)
    return [text for value in values if (text := format_value(value).strip())], None


def convert_to_answers(
    cells: Cells, locate: Locate, separator: str | None = None
) -> tuple[pa.ListArray, pa.ListArray | None]:
    """Returns each row's answers, and their scores if any cell maps answers to scores.

    A cell is one answer, a list, a mapping, or a list or mapping written as text.
    """
    is_literal_column = False
    if (text := _cast_to_text(cells)) is not None:
        is_filled = pc.not_equal(text, "").to_numpy(zero_copy_only=False)
        is_bracketed = pc.match_substring_regex(text, _BRACKETED).to_numpy(zero_copy_only=False)
        if not is_bracketed.any() and not separator:
            return columns.build_list_array(text.filter(is_filled), is_filled), None
        cells, is_literal_column = text, np.array_equal(is_filled, is_bracketed)

    @cache
    def parse_text(cell: str) -> Answers:
        # Among plain answers, `[0, 1]` is an interval. Only quotes show that it is a list.
        if re.match(_BRACKETED, cell) and (is_literal_column or re.search(_QUOTED, cell)):
            return _parse_answers(_parse_literal(cell))
        return _parse_answers(cell.split(separator) if separator else cell)

    parsed = _map_cells(
        lambda cell: parse_text(cell) if isinstance(cell, str) else _parse_answers(cell),
        cells,
        locate,
    )
    answers = pa.array([texts for texts, _ in parsed], pa.list_(pa.string()))
    if all(scores is None for _, scores in parsed):
        return answers, None
    return answers, pa.array([scores for _, scores in parsed], pa.list_(pa.float64()))
