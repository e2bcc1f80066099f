"""A batch's questions as a prefix tree, in which "what is the" is stored and encoded once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cvl_sweep.utils.hardware import to_device

_ROW_STEP = 8


def _pad_indices(indices: NDArray[Any]) -> NDArray[Any]:
    """Pads with zeros to a multiple of _ROW_STEP: oneDNN builds a kernel for every row count."""
    return np.concatenate([indices, np.zeros(-len(indices) % _ROW_STEP, indices.dtype)])


@dataclass(frozen=True)
class Level:
    """The distinct prefixes of one length."""

    size: int
    continued: Tensor  # The prefixes of the previous level that have a continuation in this one.
    parents: Tensor  # For each prefix, its parent's index in `continued`.


@dataclass(frozen=True)
class Prefixes:
    words: Tensor  # The distinct word ids.
    last_words: Tensor  # For each prefix, level by level, its last word's index in `words`.
    levels: list[Level]
    ends: Tensor  # For each question, the index of the prefix that is the whole question.

    @classmethod
    def from_words(cls, questions: NDArray[np.int32], device: torch.device) -> "Prefixes":
        """`questions` has a row of word ids for each question, padded with -1."""
        order = np.lexsort(questions.T[::-1])
        ranked = questions[order].T  # (position, question)
        lengths = (ranked >= 0).sum(axis=0)
        ranked = ranked[: lengths.max()]
        differs = np.diff(ranked, axis=1, prepend=-2) != 0
        is_new = np.logical_or.accumulate(differs) & (ranked >= 0)
        index_in_level = is_new.cumsum(axis=1) - 1
        sizes = index_in_level[:, -1] + 1
        words, last_words = np.unique(ranked[is_new], return_inverse=True)
        level_starts = sizes.cumsum() - sizes
        ends = np.empty(len(order), np.int64)
        ends[order] = level_starts[lengths - 1] + index_in_level[lengths - 1, np.arange(len(order))]

        arrays: list[NDArray[Any]] = [_pad_indices(words), last_words, ends, ends[:0], ends[:0]]
        for position in range(1, len(ranked)):
            previous = index_in_level[position - 1, is_new[position]]
            continued, parents = np.unique(previous, return_inverse=True)
            arrays += [_pad_indices(continued), parents]
        tensors = to_device(np.concatenate(arrays), device).split([len(array) for array in arrays])
        levels = [
            Level(*level)
            for level in zip(sizes.tolist(), tensors[3::2], tensors[4::2], strict=True)
        ]
        return cls(tensors[0], tensors[1], levels, tensors[2])
