"""Which questions train, which choose, which calibrate the bounds and which test."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvl_sweep.bounds import MIN_SAMPLE_SIZE
from cvl_sweep.data import columns
from cvl_sweep.data.vqa import vocabulary
from cvl_sweep.data.vqa.answer_text import normalize_vqa_answer
from cvl_sweep.errors import UserError

FIT, VALIDATION, CALIBRATION, TEST = "fit", "validation", "calibration", "test"
UNUSED = "unused"  # Store format 1 only: a calibration image's questions beyond its tenth.
TRAINING_SPLITS = (FIT, VALIDATION, CALIBRATION, UNUSED)

HELD_OUT_FRACTION = 0.1
MAX_HELD_OUT_COUNT = 20_000
GROUP_TEST_FRACTION = 1 / 3
MIN_TYPE_TRAINING_FRACTION = 0.25
LOST_WORD_TOLERANCE = 0.05  # Without it, no large group could move: each has some rare word.
MIN_ANSWER_TYPE_TRAINING_FRACTION = 0.655  # Both sides then have the same mix of answer types.
MIN_ANSWER_TRAINING_COUNT = 12  # After the hold-out, enough for the default --min-answer-count.
RANDOM_TEST_FRACTION = 0.2

Mask = NDArray[np.bool_]


def encode_groups(questions: pa.Table) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Each question's type, and its pair of type and modal answer, both as codes."""
    types, _ = columns.encode(questions["question_type"])
    answers, texts = columns.encode(
        columns.map_distinct(normalize_vqa_answer, questions["modal_answer"])
    )
    _, pairs = np.unique(types.astype(np.int64) * len(texts) + answers, return_inverse=True)
    return types, pairs


class _Quota:
    """How many more questions of each item, such as an answer, may leave the training set.

    Args:
        groups, items: The group and the item of each occurrence.
        get_minimum: Maps each item's total count to the count that training must keep.
        tolerance: How many items a group may take below that count, for each of its questions.
    """

    def __init__(
        self,
        groups: NDArray[np.integer],
        items: NDArray[np.integer],
        get_minimum: Callable[[NDArray[np.int64]], NDArray[np.integer]],
        tolerance: float = 0.0,
    ) -> None:
        self._tolerance = tolerance
        totals = np.bincount(items, minlength=1)
        self._available = totals - get_minimum(totals)
        keys, self._counts = np.unique(groups * len(totals) + items, return_counts=True)
        self._items = keys % len(totals)
        self._offsets = np.searchsorted(keys // len(totals), np.arange(groups.max(initial=0) + 2))

    def _get_slice(self, group: int) -> slice:
        return (
            slice(*self._offsets[group : group + 2]) if group + 1 < len(self._offsets) else slice(0)
        )

    def allows(self, group: int, group_size: int) -> bool:
        entries = self._get_slice(group)
        is_exceeded = self._counts[entries] > self._available[self._items[entries]]
        return bool(is_exceeded.sum() <= self._tolerance * group_size)

    def consume(self, group: int) -> None:
        entries = self._get_slice(group)
        self._available[self._items[entries]] -= self._counts[entries]


def split_by_group(questions: pa.Table, rng: np.random.Generator) -> Mask:
    """Returns the test questions: whole groups of one type and modal answer, as in VQA-CP.

    Groups are taken in random order, up to a third of the questions. A group is skipped if
    training would lose its type, its answer or the words that other groups share, or if its answer
    type has a third in the test set already. While too few groups remain, these conditions are
    dropped, starting from the last.
    """
    types, groups = encode_groups(questions)
    answers, _ = columns.encode(
        columns.map_distinct(normalize_vqa_answer, questions["modal_answer"])
    )
    sizes = np.bincount(groups)
    quotas = [
        _Quota(
            groups, types, lambda totals: np.ceil(MIN_TYPE_TRAINING_FRACTION * totals).astype(int)
        ),
        _Quota(
            groups, answers, lambda totals: np.minimum(MIN_ANSWER_TRAINING_COUNT, -(-totals // 2))
        ),
        _Quota(
            *_list_group_words(questions, groups),
            lambda totals: (totals > 1).astype(int),
            LOST_WORD_TOLERANCE,
        ),
        _Quota(
            groups,
            columns.encode(questions["answer_type"])[0],
            lambda totals: (MIN_ANSWER_TYPE_TRAINING_FRACTION * totals).astype(int),
        ),
    ]
    is_test, order = np.zeros(len(sizes), bool), rng.permutation(len(sizes))
    shortfall = target = GROUP_TEST_FRACTION * len(groups)
    while quotas and shortfall > target / 4:
        for group in order[~is_test[order]].tolist():
            size = sizes[group]
            if size < 2 * shortfall and all(quota.allows(group, size) for quota in quotas):
                is_test[group], shortfall = True, shortfall - size
                for quota in quotas:
                    quota.consume(group)
        quotas.pop()
    if not is_test.any():
        raise UserError(
            "--split changing-prior found no question type with several answers, so no group can "
            "move to the test set. Pass --split random."
        )
    return is_test[groups]


def _list_group_words(
    questions: pa.Table, groups: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns each distinct pair of a group and a word that its questions contain."""
    words = vocabulary.split_words(questions["question"])
    codes, distinct_words = columns.encode(columns.combine_chunks(words).flatten())
    word_count = max(1, len(distinct_words))
    pairs = np.unique(np.repeat(groups, columns.get_list_lengths(words)) * word_count + codes)
    return pairs // word_count, pairs % word_count


def split_by_image(questions: pa.Table, rng: np.random.Generator) -> Mask:
    """Test questions: all those about a random share of the images."""
    images, names = columns.encode(questions["image_id"])
    return rng.permutation(len(names))[images] < RANDOM_TEST_FRACTION * len(names)


TEST_SPLITS: dict[str, Callable[[pa.Table, np.random.Generator], Mask]] = {
    "changing-prior": split_by_group,
    "random": split_by_image,
}


class HoldOut(NamedTuple):
    split_indices: NDArray[np.int64]  # Each training question's index in `TRAINING_SPLITS`.
    proportional_size: float  # See `bounds.Sampling`.


def hold_out(
    image_ids: columns.Column, rng: np.random.Generator, calibration_size: int | None = None
) -> HoldOut:
    """Assigns whole images to fit, validation and calibration.

    Validation images are drawn uniformly. Calibration images are drawn with probability
    proportional to their question count, so that the mean loss of one is an unbiased draw of the
    risk per question. `calibration_size` is the maximum number of calibration questions.
    """
    images, names = columns.encode(image_ids)
    ranks = rng.permutation(len(names))[images]
    sizes = np.bincount(ranks)
    default_size = min(HELD_OUT_FRACTION * len(images), MAX_HELD_OUT_COUNT)
    validation_count = _count_images_within(sizes, default_size)
    split_by_rank = np.full(len(sizes), TRAINING_SPLITS.index(FIT))
    split_by_rank[:validation_count] = TRAINING_SPLITS.index(VALIDATION)

    # Priority sampling: the remaining ranks are uniform, and each is divided by the image's size.
    sizes = sizes[validation_count:]
    keys = (np.arange(len(sizes)) + 0.5) / (len(sizes) * sizes)
    order = np.argsort(keys, kind="stable")
    count = _count_images_within(sizes[order], calibration_size or default_size)
    if (calibration_size or default_size) >= MIN_SAMPLE_SIZE:  # A large image may have come next.
        count = max(count, 1 + int(np.searchsorted(sizes[order].cumsum(), MIN_SAMPLE_SIZE)))
    split_by_rank[validation_count + order[:count]] = TRAINING_SPLITS.index(CALIBRATION)
    threshold = keys[order[count]] if count < len(order) else 1.0
    return HoldOut(split_by_rank[ranks], float(1 / threshold))


def _count_images_within(sizes: NDArray[np.int64], question_count: float) -> int:
    """How many leading images have `question_count` questions at most; at least one."""
    return max(1, int(np.searchsorted(sizes.cumsum(), question_count, side="right")))
