"""The metrics by which datasets score an answer, computed for many questions at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvl_sweep.data import columns
from cvl_sweep.data.vqa.answer_text import fold_case, normalize_unicode, normalize_vqa_answer, trim

FULL_SCORE_VOTES = 3
ANSWER_SCORES = "answer_scores"  # Optional column: the dataset's own score for each answer.

Counts = NDArray[np.integer]


def _score_any_match(votes: Counts, answer_counts: Counts) -> NDArray[Any]:
    return votes > 0


def _score_votes(votes: Counts, answer_counts: Counts) -> NDArray[Any]:
    return np.minimum(1, votes / FULL_SCORE_VOTES)


def _score_leave_one_out(votes: Counts, answer_counts: Counts) -> NDArray[Any]:
    mean_score = (
        votes * np.minimum(1, (votes - 1) / FULL_SCORE_VOTES)
        + (answer_counts - votes) * np.minimum(1, votes / FULL_SCORE_VOTES)
    ) / np.maximum(answer_counts, 1)
    # With three answers or fewer, leaving one out could never give a full score.
    return np.where(answer_counts <= FULL_SCORE_VOTES, votes > 0, mean_score)


@dataclass(frozen=True)
class AnswerMetric:
    """How a prediction is compared with a question's ground-truth answers.

    Attributes:
        description: A noun phrase for reports.
        normalize: Maps an answer to the form in which answers are compared.
        score: Maps the counts of matching answers and of all answers to scores from 0 to 1.
        skips_unanimous: Whether `normalize` is skipped where all answers are identical.
    """

    description: str
    normalize: Callable[[str], str]
    score: Callable[[Counts, Counts], NDArray[Any]]
    skips_unanimous: bool = False


ANSWER_METRICS = {
    "vqa": AnswerMetric("official VQA accuracy", normalize_vqa_answer, _score_leave_one_out, True),
    "exact": AnswerMetric("exact match", normalize_unicode, _score_any_match),
    "votes": AnswerMetric("min(1, exact matches / 3)", normalize_unicode, _score_votes),
    "match": AnswerMetric("match with any listed answer, in any case", fold_case, _score_any_match),
    "leave-one-out": AnswerMetric(
        "VQA's leave-one-out rule, ignoring only letter case", fold_case, _score_leave_one_out
    ),
    "soft": AnswerMetric("the score that the file gives each answer", fold_case, _score_any_match),
}


def _encode_answers(
    answers: columns.Column, normalize: Callable[[str], str]
) -> tuple[NDArray[np.int32], list[str]]:
    """Returns a (questions, answers) matrix of codes padded with -1, and each code's text."""
    flat = columns.map_distinct(normalize, columns.combine_chunks(answers).flatten())
    codes, texts = columns.encode(flat)
    return columns.pad_rows(codes, columns.get_list_lengths(answers), -1), texts


def find_modal_answers(answers: columns.Column, metric: str) -> pa.Array:
    """Returns each question's most frequent answer, the first on a tie, or "" if it has none."""
    codes, _ = _encode_answers(answers, ANSWER_METRICS[metric].normalize)
    votes = np.stack([(codes == column[:, None]).sum(axis=1) for column in codes.T], axis=1)
    counts = columns.get_list_lengths(answers)
    indices = counts.cumsum() - counts + np.where(codes >= 0, votes, 0).argmax(axis=1)
    flat = columns.combine_chunks(answers).flatten()
    return flat.take(pa.array(indices, mask=counts == 0)).fill_null("")


class GroundTruth:
    """The ground-truth answers of a list of questions.

    Args:
        questions: A table with `answers`, and optionally `answer_scores`. A question that has
            `answer_scores` is scored by them under every metric.
        metric: A key of `ANSWER_METRICS`.
    """

    def __init__(self, questions: pa.Table, metric: str = "vqa") -> None:
        self._metric = ANSWER_METRICS[metric]
        answers = questions["answers"]
        self._counts = columns.get_list_lengths(answers)
        self._codes, self._texts = _encode_answers(answers, self._metric.normalize)
        if self._metric.skips_unanimous:
            exact_codes, self._exact_texts = _encode_answers(answers, trim)
            self._first_codes = exact_codes[:, 0]
            is_unanimous = (exact_codes == exact_codes[:, :1]).sum(axis=1) == self._counts
            self._needs_exact = is_unanimous & (self._counts > FULL_SCORE_VOTES)
        self._stated_scores = None
        if ANSWER_SCORES in questions.column_names:
            stated = columns.combine_chunks(questions[ANSWER_SCORES])
            self._has_scores = stated.is_valid().to_numpy(zero_copy_only=False)
            self._stated_scores = columns.build_padded_matrix(stated.fill_null([]), 0)

    def score(self, rows: NDArray[np.integer], predictions: columns.Column) -> NDArray[np.float64]:
        """Returns the score, from 0 to 1, of `predictions[i]` for question `rows[i]`."""
        normalized = columns.map_distinct(self._metric.normalize, predictions)
        codes = columns.find_indices(normalized, self._texts)[:, None]
        is_match = (self._codes[rows] == codes) & (codes >= 0)
        votes, counts = is_match.sum(axis=1), self._counts[rows]
        if self._metric.skips_unanimous:
            exact = columns.find_indices(columns.map_distinct(trim, predictions), self._exact_texts)
            exact_votes = np.where(self._first_codes[rows] == exact, counts, 0)
            votes = np.where(self._needs_exact[rows], exact_votes, votes)
        scores = self._metric.score(votes, counts).astype(np.float64)
        if self._stated_scores is None:
            return scores
        stated = self._stated_scores[rows]
        stated = np.where(is_match[:, : stated.shape[1]], stated, 0).max(axis=1)
        return np.where(self._has_scores[rows], stated, scores)

    def compute_targets(self, vocabulary: list[str]) -> tuple[pa.ListArray, pa.ListArray]:
        """Returns each question's labels in `vocabulary` that score above 0, and their scores."""
        label_by_code = columns.find_indices(
            pa.array(self._texts, pa.string()), list(map(self._metric.normalize, vocabulary))
        )
        labels = np.sort(np.append(label_by_code, np.int32(-1))[self._codes], axis=1)
        is_distinct = np.diff(labels, axis=1, prepend=-1) > 0
        rows, candidates = is_distinct.nonzero()[0], labels[is_distinct].astype(np.int32)
        scores = self.score(rows, pa.array(vocabulary, pa.string()).take(candidates))
        is_positive = scores > 0
        counts = np.bincount(rows[is_positive], minlength=len(labels))
        return (
            columns.build_list_array(candidates[is_positive], counts),
            columns.build_list_array(scores[is_positive].astype(np.float32), counts),
        )
