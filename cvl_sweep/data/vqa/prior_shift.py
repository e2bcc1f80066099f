"""Which answers a question type lacks in training, and what that says about the test set."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvl_sweep.data import columns
from cvl_sweep.data.vqa.answer_text import normalize_vqa_answer
from cvl_sweep.metrics import VAL_ACCURACY, VAL_HARMONIC, VAL_SHIFTED

SplitKind = Literal["changing-prior", "reweighted-prior", "same-prior"]

DEFAULT_OBJECTIVES: dict[SplitKind, str] = {
    "changing-prior": VAL_HARMONIC,
    "reweighted-prior": VAL_SHIFTED,
    "same-prior": VAL_ACCURACY,
}

MAX_MISSING_FREQUENCY = 0.01  # Relative to the type's most frequent answer.
MIN_SWAP_AFFINITY = 0.05  # Relative to the type's highest affinity.
# Under VQA-CP's split, about half of the yes/no questions have a type that trains on only one of
# the two answers. Under a random split, next to none has.
_MIN_ONE_SIDED_FRACTION, _MIN_YES_NO_COUNT = 0.15, 10


@dataclass(frozen=True)
class Affinities:
    """How plausible each answer is for each question type, judged by the types that resemble it.

    Attributes:
        similarity: (types, types), the Bhattacharyya coefficient of two types' answers.
        missing: (types, answers), relative to the type's highest affinity. It is 0 for the answers
            that the type has in training.
    """

    similarity: NDArray[np.float64]
    missing: NDArray[np.float64]

    @classmethod
    def from_counts(cls, counts: NDArray[np.int64], type_sizes: NDArray[np.int64]) -> "Affinities":
        """`counts` is (types, answers): the number of fit questions with each modal answer."""
        frequency = counts / np.maximum(type_sizes, 1)[:, None]
        roots = np.sqrt(frequency)
        similarity = roots @ roots.T
        affinity = similarity @ frequency
        is_missing = frequency < MAX_MISSING_FREQUENCY * frequency.max(1, keepdims=True)
        highest = np.maximum(affinity.max(1, keepdims=True), np.finfo(float).tiny)
        return cls(similarity, is_missing * affinity / highest)


def count_groups(
    types: NDArray[np.integer], answers: NDArray[np.integer], shape: tuple[int, int]
) -> NDArray[np.int64]:
    """Returns (types, answers) counts. An answer outside `shape`, such as -1, is not counted."""
    is_counted = (answers >= 0) & (answers < shape[1])
    cells = types[is_counted].astype(np.int64) * shape[1] + answers[is_counted]
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def measure_one_sided_fraction(fit: pa.Table) -> float:
    """Returns the fraction of yes/no questions whose type has only one of the two answers."""
    types, type_names = columns.encode(fit["question_type"])
    answers = columns.find_indices(
        columns.map_distinct(normalize_vqa_answer, fit["modal_answer"]), ["yes", "no"]
    )
    counts = count_groups(types, answers, (len(type_names), 2))
    totals = counts.sum(1)
    is_one_sided = (totals >= _MIN_YES_NO_COUNT) & (counts.min(1) <= MAX_MISSING_FREQUENCY * totals)
    return float(totals[is_one_sided].sum() / max(totals.sum(), 1))


def infer_split_kind(fit: pa.Table, split_option: str | None, *, is_synthetic: bool) -> SplitKind:
    """Reads no test answer, because the kind decides the default objective.

    Args:
        fit: The fit split's `question_type` and `modal_answer`.
        split_option: The value of `--split`, or None if the user supplied the test set.
        is_synthetic: Whether this is the demo's store, whose test set reweights the same answers.
    """
    if is_synthetic:
        return "reweighted-prior"
    if split_option:
        is_changing = split_option == "changing-prior"
    else:
        is_changing = measure_one_sided_fraction(fit) >= _MIN_ONE_SIDED_FRACTION
    return "changing-prior" if is_changing else "same-prior"
