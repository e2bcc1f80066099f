"""Generated counterfactuals, against finite differences and the reference model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.plain import compute_reference_losses, compute_reference_objective
from cvl_sweep.methods.counterfactual.densities import compute_log_p
from cvl_sweep.methods.counterfactual.generation import ascend_u
from cvl_sweep.models import Model, Sizes, mixed_attention
from cvl_sweep.models.batch import Images
from cvl_sweep.models.preresnet import PreResNet18
from cvl_sweep.spec.config import MethodConfig, ModelConfig
from tests.oracle import (
    assert_close,
    assert_same_gradients,
    build_context,
    build_method,
    build_twin_models,
    generate_batch,
    run_forward,
)

CONFIG = MethodConfig(M=1.1, mix_rate=0.6, generate_steps=2, generate_lambda=0.7)
TARGETS = ["image", "question", "both"]


def build_float64_inputs(model_name):
    batch, *_ = generate_batch(0, varying=model_name == "updn")
    if model_name == "updn":
        model, regions = build_twin_models("gru")[0], batch.images.regions.double()
    else:
        torch.manual_seed(0)
        model = PreResNet18(ModelConfig(width=2), Sizes(4, 11, 8, 24))
        model.classify = model.classifier.forward  # Keeps the logits in float64.
        regions = 255 * torch.rand(len(batch.images.rows), 8, 24, dtype=torch.float64)
    images = Images(batch.images.rows, regions, batch.images.counts)
    batch = replace(batch, images=images, scores=batch.scores.double())
    partner = torch.arange(len(regions)).roll(1)
    u = torch.from_numpy(np.random.default_rng(0).uniform(0.2, 0.8, len(batch.rows)))
    return model.double().eval(), batch, partner, u


@pytest.mark.parametrize(
    ("model_name", "target"), [*(("updn", target) for target in TARGETS), ("preresnet18", "image")]
)
def test_ascent_step_equals_finite_differences(model_name, target):
    model, batch, partner, u = build_float64_inputs(model_name)
    mixer, rate, delta = model.build_mixer(model.view(batch), partner, target), 1e-5, 1e-7

    def compute_objective(u):
        return u**2 - 0.7 * compute_log_p(model.log_likelihoods(mixer(u), batch), batch)

    expected = (compute_objective(u + delta) - compute_objective(u - delta)).detach() / (2 * delta)
    config = replace(CONFIG, generate_steps=1, generate_rate=rate)
    actual = (ascend_u(model, mixer, batch, u, config) - u) / rate
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)
    assert (expected - 2 * u).abs().max() > 1e-4
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("target", ["image", "both"])
def test_updn_mixer_equals_general_mixer(target, monkeypatch):
    monkeypatch.setattr(mixed_attention, "_VALUES_PER_CPU_CHUNK", 400)  # Several chunks.
    model, batch, partner, u = build_float64_inputs("updn")
    results = []
    for build_mixer in (type(model).build_mixer, Model.build_mixer):
        combined = build_mixer(model, model.view(batch), partner, target)(u)
        parameters = [model.key.weight, model.query.weight, model.image.weight]
        results.append([combined, *torch.autograd.grad(combined.square().sum(), parameters)])
    torch.testing.assert_close(*results)


def test_objective_equals_reference_formulas():
    batch, (features, words, targets, _), *_ = generate_batch(0)
    (model, reference), cvl = build_twin_models("gru"), build_method(CONFIG)
    drawn, has_answer = build_context(cvl, batch).drawn, targets.any(1)
    partner_features = batch.images.regions[drawn["generation_partner"][batch.image_indices]]

    def compute_logits(u):
        return reference(partner_features.double().lerp(features, u[:, None, None]), words)

    u = drawn["initial_u"].double()
    for _ in range(2):
        p = (targets * compute_logits(u.requires_grad_()).sigmoid()).sum(1)[has_answer]
        [gradient] = torch.autograd.grad(u.square().sum() - 0.7 * p.log().sum(), u)
        u = (u.detach() + 0.1 * gradient).clamp(0, 1)
    observed, generated = reference(features, words), compute_logits(u)
    answers = generated.argmax(1)
    one_hot = torch.eye(11, dtype=torch.float64)[answers] * has_answer[:, None]
    ratios = (generated.sigmoid() / observed.sigmoid()).detach()[torch.arange(len(u)), answers]
    weights = torch.where(has_answer, ratios.square().clamp_max(1.1), 1.0)

    outcome = run_forward(cvl, model, batch)
    losses, risk_only = compute_reference_losses(observed, targets), replace(CONFIG, mix_rate=1.0)
    risks = compute_reference_objective(losses, outcome.weights.double(), risk_only, 500)
    risks += compute_reference_objective(
        compute_reference_losses(generated, one_hot), weights, risk_only, 500
    )
    expected = 0.4 * losses.mean() + 0.6 * risks / 2
    expected.backward()
    outcome.objective.backward()

    assert weights.max() == 1.1
    assert_close(outcome.objective, expected)
    assert_same_gradients(model, reference)
    assert_close(outcome.terms["generated/mean_u"], u.mean())
    flipped_fraction = (answers != observed.argmax(1)).double().mean()
    assert 0 < flipped_fraction < 1
    assert_close(outcome.terms["generated/flipped_fraction"], flipped_fraction)
