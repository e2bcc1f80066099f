"""A model of how the answer prior may change, estimated from the fit split alone."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvl_sweep.data import columns
from cvl_sweep.data.store.store import Manifest
from cvl_sweep.data.vqa.answer_text import normalize_vqa_answer
from cvl_sweep.data.vqa.prior_shift import MIN_SWAP_AFFINITY, Affinities, count_groups
from cvl_sweep.data.vqa.vocabulary import MIN_ANSWER_COUNT

SWAP_ANSWER_COUNT = 8
MAX_TYPE_WEIGHT = 4.0  # Larger weights would add variance, and loosen the certificate.


@dataclass(frozen=True)
class SwapModel:
    """Each type's training answers trade places with answers that it plausibly lacks.

    Attributes:
        answers: (types, swaps), the labels of each type's swap answers.
        probabilities: (types, swaps). Each row sums to 1, or to 0 for a type without any.
        type_weights: (types,), from 0 to 1. A type without a swap answer has 0.
        retained_fractions: (types, answers). The fraction of an answer's training questions that
            would remain if its group moved to the test set; 0 if it would leave the vocabulary.
        validation_labels: Each validation question's modal answer; -1 outside the vocabulary.
        calibration_labels: The same for calibration.
    """

    answers: NDArray[np.int64]
    probabilities: NDArray[np.float64]
    type_weights: NDArray[np.float64]
    retained_fractions: NDArray[np.float64]
    validation_labels: NDArray[np.int32]
    calibration_labels: NDArray[np.int32]


def build_swap_model(
    fit: pa.Table, validation: pa.Table, calibration: pa.Table, manifest: Manifest, type_count: int
) -> SwapModel:
    """Each table has the columns `type`, as a number below `type_count`, and `modal_answer`."""
    fit_labels, validation_labels, calibration_labels = (
        _find_labels(questions["modal_answer"], manifest.answers)
        for questions in (fit, validation, calibration)
    )
    types = fit["type"].to_numpy()
    counts = count_groups(types, fit_labels, (type_count, len(manifest.answers)))
    type_sizes = np.bincount(types, minlength=type_count)
    affinities = Affinities.from_counts(counts, type_sizes)
    answers = np.argsort(-affinities.missing, axis=1, kind="stable")[:, :SWAP_ANSWER_COUNT]
    plausibility = np.take_along_axis(affinities.missing, answers, 1)
    has_swap = plausibility[:, 0] >= MIN_SWAP_AFFINITY
    min_count = manifest.provenance.get("min_answer_count", MIN_ANSWER_COUNT)
    remaining = counts.sum(0) - counts
    return SwapModel(
        answers,
        _normalize_rows(plausibility * has_swap[:, None]),
        _compute_type_weights(affinities.similarity, type_sizes, has_swap),
        np.where(remaining >= min_count, remaining / np.maximum(counts.sum(0), 1), 0),
        validation_labels,
        calibration_labels,
    )


def _find_labels(modal_answers: columns.Column, vocabulary: list[str]) -> NDArray[np.int32]:
    """Tries the exact text first, since a store's metric may distinguish `A+` from `A-`."""
    exact = columns.find_indices(modal_answers, vocabulary)
    normalised = columns.find_indices(
        columns.map_distinct(normalize_vqa_answer, modal_answers),
        list(map(normalize_vqa_answer, vocabulary)),
    )
    return np.where(exact >= 0, exact, normalised)


def _normalize_rows(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    return matrix / np.maximum(matrix.sum(1, keepdims=True), np.finfo(float).tiny)


def _compute_type_weights(
    similarity: NDArray[np.float64], type_sizes: NDArray[np.int64], has_swap: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """A type without a swap answer passes its questions' weight to similar types that have one.

    Otherwise the yes/no types that train on both answers would drop out, and the forecast would
    have too few yes/no questions.
    """
    kept = type_sizes * has_swap
    inherited = (type_sizes - kept) @ _normalize_rows(similarity**2 * kept)
    weights = np.minimum((kept + inherited) / np.maximum(type_sizes, 1), MAX_TYPE_WEIGHT)
    return weights / max(weights.max(), 1)
