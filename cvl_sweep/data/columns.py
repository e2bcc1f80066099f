"""Converts between Arrow columns and NumPy arrays without a Python loop over rows."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Column: TypeAlias = pa.Array | pa.ChunkedArray


def combine_chunks(column: Column) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def encode(column: Column) -> tuple[NDArray[np.int32], list[str]]:
    """Returns each row's code, and the distinct texts in order of first appearance."""
    encoded = combine_chunks(column).dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def map_distinct(function: Callable[[str], str], column: Column) -> pa.Array:
    codes, texts = encode(column)
    return pa.array([function(text) for text in texts], pa.string()).take(codes)


def find_indices(column: Column, values: Sequence[str] | pa.Array) -> NDArray[np.int32]:
    """Returns the index of each text in `values`, or -1."""
    indices = pc.index_in(combine_chunks(column), value_set=pa.array(values, pa.string()))
    return indices.fill_null(-1).to_numpy()


def get_list_lengths(lists: Column) -> NDArray[np.int32]:
    return pc.list_value_length(combine_chunks(lists)).to_numpy()


def pad_rows(values: NDArray[Any], counts: NDArray[Any], fill: float) -> NDArray[Any]:
    """Returns a matrix, at least one column wide, whose row i has the next `counts[i]` values."""
    matrix = np.full((len(counts), counts.max(initial=1)), fill, values.dtype)
    matrix[np.arange(matrix.shape[1]) < counts[:, None]] = values
    return matrix


def build_padded_matrix(lists: Column, fill: float) -> NDArray[Any]:
    return pad_rows(combine_chunks(lists).flatten().to_numpy(), get_list_lengths(lists), fill)


def build_list_array(values: NDArray[Any] | pa.Array, counts: NDArray[Any]) -> pa.ListArray:
    offsets = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values)


def rank_in_run(keys: NDArray[Any]) -> NDArray[np.int64]:
    """Returns each key's index within its run of consecutive equal keys."""
    indices = np.arange(len(keys))
    starts = np.ones(len(keys), bool)
    starts[1:] = keys[1:] != keys[:-1]
    return indices - np.maximum.accumulate(np.where(starts, indices, 0))
