"""Compares each baseline with a direct transcription of its paper's formula."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from benchmarks.plain import compute_reference_losses
from cvl_sweep.data.store.store import Store
from cvl_sweep.spec.config import MethodConfig, TrialConfig
from cvl_sweep.training.inputs.dataset import Dataset
from cvl_sweep.training.trainer import Trainer
from tests.oracle import (
    assert_close,
    assert_same_gradients,
    build_context,
    build_method,
    build_twin_models,
    generate_batch,
    run_forward,
)


@pytest.fixture
def inputs():
    batch, (features, words, targets, _), *_ = generate_batch(0)
    return batch, features, words, targets, *build_twin_models("gru")


def assert_same_step(outcome, expected, model, reference):
    outcome.objective.backward()
    expected.backward()
    assert_close(outcome.objective, expected)
    assert_same_gradients(model, reference)


def compute_cross_entropy(logits, targets):
    return functional.cross_entropy(logits, functional.normalize(targets, p=1))


def test_rubi_masks_the_logits_and_trains_its_branch_apart(inputs):
    batch, features, words, targets, model, reference = inputs
    rubi = build_method(MethodConfig("rubi", rubi_weight=0.5))
    mask_logits = rubi.question_branch(model.ask(batch)).detach()
    expected = compute_cross_entropy(reference(features, words) * mask_logits.sigmoid(), targets)
    expected += 0.5 * compute_cross_entropy(rubi.question_classifier(mask_logits).double(), targets)
    assert_same_step(run_forward(rubi, model, batch), expected, model, reference)


def test_rubi_does_not_depend_on_initial_classifier_bias(small_store):
    dataset = Dataset.load(Store.open(small_store), torch.device("cpu"))
    losses = []
    for initial_bias in (True, False):
        settings = {"method.name": "rubi", "model.hidden": 16, "model.initial_bias": initial_bias}
        trainer = Trainer(TrialConfig.from_settings(settings), dataset)
        bias = trainer.model.classifier.bias
        bias.data.fill_(trainer.method.task.initial_logit)
        trainer.method.question_branch[-1].bias.data.copy_(torch.linspace(-5, 5, len(bias)))
        assert (bias.mean() < -1) == initial_bias
        batch = trainer.build_batch(dataset.fit, np.arange(32), 4)
        losses.append(run_forward(trainer.method, trainer.model.eval(), batch).losses)
    torch.testing.assert_close(*losses, rtol=0, atol=0.02)


def test_lmh_adds_the_gated_prior_and_its_entropy(inputs):
    batch, features, words, targets, model, reference = inputs
    lmh, joints = build_method(MethodConfig("lmh")), []
    reference.classifier.register_forward_pre_hook(lambda layer, inputs: joints.append(inputs[0]))
    logits = reference(features, words)
    prior = torch.tensor(lmh.task.prior[lmh.task.types[batch.rows]]) + torch.tensor(-1.0).sigmoid()
    smoothed = prior / (1 + 2 * torch.tensor(-1.0).sigmoid())
    bias = functional.softplus(lmh.gate(joints[0].float())).double() * smoothed.logit()
    entropy = torch.distributions.Bernoulli(logits=bias).entropy().mean()
    expected = compute_reference_losses(logits + bias, targets).mean() + 0.36 * entropy
    assert_same_step(run_forward(lmh, model, batch), expected, model, reference)


def test_ssl_penalises_the_true_answer_given_another_image(inputs):
    batch, features, words, targets, model, reference = inputs
    ssl = build_method(MethodConfig("ssl"))
    partner = build_context(ssl, batch).drawn["partner"]
    shuffled = batch.images.regions[partner[batch.image_indices]].double()
    top_labels = batch.labels[torch.arange(len(words)), batch.scores.argmax(1), None]
    probability = reference(shuffled, words).softmax(1).gather(1, top_labels)[:, 0] * targets.any(1)
    expected = (
        compute_reference_losses(reference(features, words), targets).mean()
        + 3 * probability.mean()
    )
    assert_same_step(run_forward(ssl, model, batch), expected, model, reference)
    assert not run_forward(ssl, model, batch, epoch=6).terms
    assert run_forward(ssl, model, batch, epoch=7).terms


def test_mixup_mixes_inputs_and_targets_alike(inputs):
    batch, features, words, targets, model, reference = inputs
    rng, images = np.random.default_rng(0), len(batch.images.rows)
    others = batch.find_partner_questions(batch, torch.tensor(rng.permutation(images)))
    u = torch.tensor(rng.beta(1, 1, images))[batch.image_indices, None]
    for layer in (reference.query, reference.question):
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0][others].lerp(inputs[0], u))
    logits = reference(features[others].lerp(features, u[..., None]), words)
    expected = compute_reference_losses(logits, targets[others].lerp(targets, u)).mean()
    assert_same_step(
        run_forward(build_method(MethodConfig("mixup", mixup_alpha=1)), model, batch),
        expected,
        model,
        reference,
    )
