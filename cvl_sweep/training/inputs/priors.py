"""What the answers to each type of question usually are, and what follows from that alone."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvl_sweep.data.vqa import splits

PRIOR_COLUMNS = ["question_type", "modal_answer"]
MIN_TAIL_WEIGHT = 0.25


def compute_answer_prior(
    types: NDArray[np.int32],
    labels: NDArray[np.int64],
    scores: NDArray[np.float32],
    shape: tuple[int, int],
) -> NDArray[np.float32]:
    """(types, answers): each answer's mean score. An unseen type takes the overall one."""
    totals = np.bincount(
        (types[:, None] * shape[1] + labels).ravel(), scores.ravel(), np.prod(shape)
    )
    totals, counts = totals.reshape(shape), np.bincount(types, minlength=shape[0])[:, None]
    overall = totals.sum(0) / len(types)
    return np.where(counts > 0, totals / np.maximum(counts, 1), overall).astype(np.float32)


def find_blind_answers(prior: NDArray[np.float32]) -> dict[str, NDArray[np.int64]]:
    """For each type, its commonest answer, and the one that is given once that is ruled out."""
    first, second = np.argsort(-prior, axis=1, kind="stable")[:, :2].T
    return {"prior": first, "inverted_prior": second}


def compute_shift_weights(fit: pa.Table, validation: pa.Table) -> NDArray[np.float64]:
    """Weights, summing to 1, that make validation stand for a changed prior.

    A question whose modal answer is its type's commonest in fit weighs nothing. Another weighs more
    the more of the type's remaining questions its answer holds, as that answer would gain most.
    """
    types, pairs = splits.encode_groups(pa.concat_tables([fit, validation]).select(PRIOR_COLUMNS))
    in_fit = np.bincount(pairs[: len(fit)], minlength=pairs.max() + 1)[pairs]
    commonest = np.ones(types.max() + 1, np.int64)
    np.maximum.at(commonest, types, in_fit)
    remaining = np.maximum(np.bincount(types[: len(fit)], minlength=len(commonest)) - commonest, 1)
    types, in_fit = types[len(fit) :], in_fit[len(fit) :]
    is_tail = in_fit < commonest[types]
    weights = is_tail * (MIN_TAIL_WEIGHT + (1 - MIN_TAIL_WEIGHT) * in_fit / remaining[types])
    return weights / weights.sum() if is_tail.any() else np.full(len(types), 1 / len(types))
