import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.plain import compute_reference_losses
from cvl_sweep.models.dropout import Dropout
from cvl_sweep.models.questions.prefixes import Prefixes
from cvl_sweep.training.inputs import batches
from tests.oracle import (
    assert_close,
    assert_same_gradients,
    build_reference_batch,
    build_twin_models,
)
from tests.samples import DEVICES, generate_split


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backbone", ["gru", "lstm"])
@settings(max_examples=15)
@given(
    seed=st.integers(0, 999),
    varying=st.booleans(),
    per_image=st.integers(1, 8),
    padded=st.booleans(),
)
def test_outputs_and_gradients_equal_reference_model(
    backbone, device, seed, varying, per_image, padded
):
    split, bank, regions, counts = generate_split(seed, device, varying=varying)
    bank.keeps_padding = padded
    [rows] = batches.sample_batches(split, 64, per_image, np.random.default_rng(seed))
    batch = batches.assemble_batch(split, rows, per_image, bank, torch.float32)
    features, words, targets, padding = build_reference_batch(split, rows, regions, counts)
    model, reference = build_twin_models(backbone, device)

    logits, expected = model(batch), reference(features, words, padding)
    losses, expected_losses = (
        model.losses(logits, batch),
        compute_reference_losses(expected, targets),
    )
    losses.mean().backward()
    expected_losses.mean().backward()

    assert_close(logits, expected)
    with torch.no_grad():  # It pools in another way.
        assert_close(model(batch), expected)
    assert_close(losses, expected_losses)
    assert_same_gradients(model, reference)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backbone", ["gru", "lstm"])
@pytest.mark.parametrize("padded", [False, True])
def test_bfloat16_gradients_point_the_same_way(backbone, device, padded, monkeypatch):
    # The padded path is a GPU's. oneDNN has no bfloat16 LSTM for every CPU that stands in.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", not padded)
    split, bank, *_ = generate_split(0, device)
    bank.keeps_padding = padded
    [rows] = batches.list_ordered_batches(split, 64)
    gradients = []
    for dtype in (torch.float32, torch.bfloat16):
        model, _ = build_twin_models(backbone, device)
        batch = batches.assemble_batch(split, rows, 8, bank, dtype)
        with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = model.losses(model(batch), batch).mean()
        loss.backward()
        gradients.append([parameter.grad.flatten() for parameter in model.parameters()])
    for exact, rounded in zip(*gradients, strict=True):
        assert torch.cosine_similarity(exact, rounded, dim=0) > 0.95


def test_questions_of_one_word_need_no_recurrence():
    split, bank, regions, counts = generate_split(0)
    split.words[:, 1:] = -1
    [rows] = batches.list_ordered_batches(split, 64)
    features, words, *_ = build_reference_batch(split, rows, regions, counts)
    model, reference = build_twin_models("gru")
    logits = model(batches.assemble_batch(split, rows, 8, bank, torch.float32))
    logits.sum().backward()
    assert_close(logits, reference(features, words))


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5), min_size=1, max_size=20))
def test_prefixes_are_stored_once(questions):
    padded = np.int32([words + [-1] * (5 - len(words)) for words in questions])
    tree = Prefixes.from_words(padded, torch.device("cpu"))
    prefixes = {tuple(words[:end]) for words in questions for end in range(1, len(words) + 1)}
    assert sum(level.size for level in tree.levels) == len(prefixes)
    assert len(set(tree.ends.tolist())) == len(set(map(tuple, questions)))


@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_dropout_has_its_rate_and_preserves_mean(rate):
    torch.manual_seed(0)
    ones, dropout = torch.ones(301, 333), Dropout(rate)
    assert (dropout(ones) == 0).float().mean() == pytest.approx(rate, abs=0.01)
    assert dropout(ones).mean() == pytest.approx(1, abs=0.01)
    assert dropout.eval()(ones) is ones
