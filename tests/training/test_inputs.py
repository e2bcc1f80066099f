"""Batches, answer priors and the placement of features."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cvl_sweep.training.inputs import batches
from cvl_sweep.training.inputs.feature_bank import fits_on_gpu
from cvl_sweep.training.inputs.priors import (
    compute_answer_prior,
    compute_shift_weights,
    find_blind_answers,
)
from tests.samples import generate_split


@given(st.integers(0, 99), st.integers(4, 50), st.integers(1, 8))
def test_epoch_has_every_question_once_with_its_image(seed, batch_size, per_image):
    split, bank, regions, _ = generate_split(seed)
    plan = batches.sample_batches(split, batch_size, per_image, np.random.default_rng(seed))
    assert sorted(np.concatenate(plan)) == list(range(len(split)))
    for rows in plan:
        batch = batches.assemble_batch(split, rows, per_image, bank, torch.float16)
        assert 2 <= len(rows) <= batch_size
        assert len(set(batch.slots.tolist())) == len(rows)
        actual = batch.images.regions[batch.slots // batch.width]
        assert (actual.numpy() == regions[split.images[rows]]).all()


@given(st.integers(0, 99), st.integers(4, 200), st.integers(1, 8))
def test_every_epoch_has_the_same_few_shapes_of_batch(seed, batch_size, per_image):
    split, *_ = generate_split(seed, questions=2000, images=550)
    first, second = (
        batches.sample_batches(split, batch_size, per_image, np.random.default_rng(epoch))
        for epoch in (1, 2)
    )
    assert sorted(map(len, first)) == sorted(map(len, second))
    assert len(set(map(len, first))) <= per_image + 1
    assert set(map(frozenset, first)) != set(map(frozenset, second))


def test_shifted_accuracy_excludes_modal_answer_of_every_type():
    def build_table(*rows):
        types, answers = zip(*(row.split(":") for row in rows), strict=True)
        return pa.table({"question_type": types, "modal_answer": answers})

    fit = build_table("is:yes", "is:yes", "is:no", "how:2", "how:two", "how:1", "who:man")
    validation = build_table("is:yes", "is:yes", "is:no", "how:1", "how:5", "who:man", "new:x")
    assert compute_shift_weights(fit, validation) * 2.5 == pytest.approx(
        [0, 0, 1, 1, 0.25, 0, 0.25]
    )


def test_blind_answers_are_top_two_of_every_type():
    types, labels = np.int32([0, 0, 0, 1, 1, 1]), np.int64([[2], [2], [0], [1], [1], [2]])
    prior = compute_answer_prior(types, labels, np.ones((6, 1), np.float32), (3, 3))
    assert prior[0] == pytest.approx([1 / 3, 0, 2 / 3])
    blind = find_blind_answers(prior)
    assert (blind["prior"].tolist(), blind["inverted_prior"].tolist()) == ([2, 1, 2], [0, 2, 1])


def test_features_stay_on_a_gpu_only_within_gpu_fraction():
    assert fits_on_gpu(18e9, free_bytes=79e9, total_bytes=80e9, fraction=0.5)
    assert not fits_on_gpu(18e9, free_bytes=79e9, total_bytes=80e9, fraction=0.25)
    assert not fits_on_gpu(18e9, free_bytes=20e9, total_bytes=80e9, fraction=1)
