"""Questions sorted by length and stored position by position, so that little padding remains."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

_ROW_STEP = 32
_MARGIN_DEVIATIONS = 4.5  # A position overflows its capacity in about 1 of 300,000 batches.


@dataclass(frozen=True)
class Packing:
    order: Tensor  # (questions,): indices in the batch, longest question first.
    lengths: Tensor  # (questions,): word counts, in that order.
    words: Tensor  # (sum of sizes,): the words at position 0, then those at position 1, ...
    sizes: tuple[int, ...]  # The number of rows at each position.


class QuestionPacker:
    """Packs batches of questions.

    Args:
        all_words: The padded questions from which batches are drawn at random. With them, batches
            of one size get the same `sizes`, as a CUDA graph requires. Without them, `sizes` is
            the smallest that holds each batch.
    """

    def __init__(self, all_words: NDArray[np.int32] | None = None) -> None:
        fractions = () if all_words is None else (all_words >= 0).mean(axis=0)
        self._fractions = tuple(fraction for fraction in fractions if fraction)

    def pack(self, words: NDArray[np.int32]) -> tuple[list[NDArray[np.int64]], tuple[int, ...]]:
        """Returns the three arrays of `Packing`, and its sizes. `words` is padded with -1."""
        is_word = words >= 0
        lengths, counts = is_word.sum(axis=1), is_word.sum(axis=0)
        if self._fractions:
            sizes = _compute_capacities(self._fractions, len(words))
            if (counts[: len(sizes)] > sizes).any():
                sizes = np.full(len(sizes), len(words))
        else:
            sizes = counts[counts > 0]
        order = np.argsort(-lengths, kind="stable")
        by_position = words[order].T[: len(sizes)]
        packed = np.maximum(by_position[np.arange(len(words)) < sizes[:, None]], 0, dtype=np.int64)
        return [order, lengths[order], packed], tuple(sizes.tolist())


@cache
def _compute_capacities(fractions: tuple[float, ...], question_count: int) -> NDArray[np.int64]:
    """An upper bound on the binomial count of the questions that reach each position."""
    means = question_count * np.array(fractions)
    bounds = means + _MARGIN_DEVIATIONS * np.sqrt(means * (1 - means / question_count))
    rounded = np.ceil(bounds / _ROW_STEP).astype(np.int64) * _ROW_STEP
    return np.minimum.accumulate(np.minimum(rounded, question_count))
