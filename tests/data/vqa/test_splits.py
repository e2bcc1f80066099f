import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cvl_sweep.data.vqa import splits
from cvl_sweep.data.vqa.prior_shift import infer_split_kind
from cvl_sweep.errors import UserError
from tests.samples import generate_questions


def hold_out(sizes, seed=0, calibration_size=None):
    images = np.repeat(np.arange(len(sizes)), sizes)
    np.random.default_rng(seed).shuffle(images)
    rng = np.random.default_rng(seed)
    split_indices, _ = splits.hold_out(pa.array(images.astype(str)), rng, calibration_size)
    return {name: images[split_indices == code] for code, name in enumerate(splits.TRAINING_SPLITS)}


@given(st.lists(st.integers(1, 25), min_size=10, max_size=80), st.integers(0, 99))
def test_hold_out_splits_share_no_image(sizes, seed):
    images = hold_out(sizes, seed)
    fit, validation, calibration, unused = (set(members) for members in images.values())
    assert fit and validation and calibration
    assert not (fit & validation or fit & calibration or validation & calibration)
    assert not unused


def test_calibration_images_are_drawn_in_proportion_to_their_size():
    sizes = np.repeat([2, 20], [20_000, 2_000])  # Each size has half of the questions.
    images = np.unique(hold_out(sizes)["calibration"])
    assert (sizes[images] == 20).mean() == pytest.approx(0.5, abs=0.05)


@given(st.integers(40, 1000), st.integers(0, 99))
def test_calibration_size_leaves_validation_unchanged(size, seed):
    sizes = np.random.default_rng(seed).integers(1, 20, 200)
    default, resized = hold_out(sizes, seed), hold_out(sizes, seed, size)
    assert size - 20 < len(resized["calibration"]) <= size
    assert (resized["validation"] == default["validation"]).all()


def test_equal_sizes_keep_the_assignment_of_store_format_1():
    """The synthetic store's fingerprint depends on it."""
    images = pa.array(np.repeat(np.arange(100), 4))
    indices, _ = splits.hold_out(images, np.random.default_rng(0))
    ranks = np.random.default_rng(0).permutation(100).repeat(4)
    assert (indices == np.select([ranks < 10, ranks < 20], [1, 2], 0)).all()


@pytest.mark.parametrize(("images", "expected_count"), [(2_000, 1_000), (60_000, 20_000)])
def test_hold_out_size_is_a_tenth_up_to_maximum(images, expected_count):
    images_by_split = hold_out([5] * images)
    assert (
        len(images_by_split["validation"]) == len(images_by_split["calibration"]) == expected_count
    )


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_changing_prior_moves_whole_groups_that_training_covers(seed):
    questions = generate_questions(seed)
    is_test = splits.split_by_group(questions, np.random.default_rng(seed))
    types, groups = splits.encode_groups(questions)
    answers = questions["modal_answer"].to_numpy()
    assert not set(groups[is_test]) & set(groups[~is_test])
    assert is_test.mean() == pytest.approx(1 / 3, abs=0.06)
    assert set(types[is_test]) <= set(types[~is_test])
    assert set(answers[is_test]) <= set(answers[~is_test])


def test_changing_prior_refuses_types_with_one_answer():
    questions = generate_questions(0)
    questions = questions.set_column(3, "modal_answer", questions["question_type"])
    with pytest.raises(UserError, match="--split random"):
        splits.split_by_group(questions, np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(3))
def test_split_kind_is_inferred_from_training_questions(seed):
    questions = generate_questions(seed)
    training = questions.filter(~splits.split_by_group(questions, np.random.default_rng(seed)))
    assert infer_split_kind(training, None, is_synthetic=False) == "changing-prior"
    assert infer_split_kind(questions, None, is_synthetic=False) == "same-prior"
    assert infer_split_kind(training, "random", is_synthetic=False) == "same-prior"


def test_random_test_set_shares_no_image():
    images = np.arange(500) // 5
    is_test = splits.split_by_image(
        pa.table({"image_id": images.astype(str)}), np.random.default_rng(0)
    )
    assert is_test.mean() == 0.2
    assert not set(images[is_test]) & set(images[~is_test])
