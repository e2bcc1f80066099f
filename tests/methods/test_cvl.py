from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.plain import (
    compute_reference_losses,
    compute_reference_objective,
    compute_reference_weights,
)
from cvl_sweep.methods.counterfactual.densities import compute_log_p
from cvl_sweep.methods.cvl import compute_counterfactual_risk
from cvl_sweep.methods.partners import draw_partners
from cvl_sweep.models.batch import Images
from cvl_sweep.models.intervention import Interventions
from cvl_sweep.spec.config import MethodConfig
from tests.oracle import (
    assert_close,
    assert_same_gradients,
    build_context,
    build_method,
    build_twin_models,
    generate_batch,
    run_forward,
)
from tests.samples import DEVICES

CONFIG = MethodConfig(M=1.5, gamma=0.1, mix_rate=0.7, partners=3, log_cover=2.0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backbone", ["gru", "lstm"])
@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    varying=st.booleans(),
    weight=st.sampled_from(["ratio", "inverse", "doubt"]),
    power=st.sampled_from([1.0, 2.0]),
    estimator=st.sampled_from(["mean", "jensen"]),
    exogenous=st.sampled_from(["prior", "swap"]),
)
def test_objective_equals_reference_formulas(backbone, device, seed, varying, **options):
    batch, (features, words, targets, padding), regions, counts = generate_batch(
        seed, device, varying
    )
    (model, reference), config = build_twin_models(backbone, device), replace(CONFIG, **options)
    cvl, group = build_method(config, device), batch.image_indices.cpu()
    drawn = build_context(cvl, batch, seed).drawn

    def compute_p(image):
        return (targets * reference(image, words, padding).sigmoid()).sum(1) / targets.sum(1)

    def mix_with_partners(partners, exogenous):
        rows = batch.images.rows[partners[group]]
        other = np.stack([regions[row, np.arange(5) % counts[row]] for row in rows])
        u = exogenous[group, None, None]
        return u * features + (1 - u) * torch.from_numpy(other).double()

    with torch.no_grad():
        images = map(mix_with_partners, drawn["partners"].cpu(), drawn["exogenous"].cpu())
        weights = compute_reference_weights(compute_p, features, images, config)
    expected = compute_reference_objective(
        compute_reference_losses(reference(features, words, padding), targets), weights, config, 500
    )
    expected.backward()

    outcome = run_forward(cvl, model, batch, seed=seed)
    outcome.objective.backward()

    assert weights.min() < weights.max()
    assert_close(outcome.weights, weights)
    assert_close(outcome.objective, expected)
    assert_same_gradients(model, reference)
    assert ("elbo/kl" in outcome.terms) == (config.exogenous != "swap")


@pytest.mark.parametrize("intervene", ["question", "both"])
def test_a_swapped_question_is_one_about_the_partner(intervene):
    batch, (features, words, targets, _), *_ = generate_batch(0)
    model, reference = build_twin_models("gru")
    cvl = build_method(replace(CONFIG, intervene=intervene, exogenous="swap"))
    with torch.no_grad():
        drawn = build_context(cvl, batch).drawn
        view = model.view(batch)
        passes = model.combine_interventions(view, Interventions(view, **drawn, target=intervene))
        intervened = compute_log_p(model.stack_log_likelihoods(passes, batch), batch)
        for partners, actual in zip(drawn["partners"], intervened, strict=True):
            others = batch.find_partner_questions(batch, partners)
            assert torch.equal(batch.image_indices[others], partners[batch.image_indices])
            logits = reference(features[others] if intervene == "both" else features, words[others])
            expected = ((targets * logits.sigmoid()).sum(1) / targets.sum(1)).log()
            assert_close(actual, expected.nan_to_num(0))


def test_the_posterior_counts_right_and_wrong_answers():
    batch, *_ = generate_batch(0)
    (model, _), cvl = build_twin_models("gru"), build_method(replace(CONFIG, exogenous="posterior"))
    first, second = (run_forward(cvl, model, batch).terms["elbo/kl"] for _ in range(2))
    accuracy = batch.compute_accuracy(model(batch))
    assert 0 < accuracy.sum() < len(accuracy)
    expected = torch.stack([0.1 + 2 * accuracy, 1 + 2 * (1 - accuracy)], 1)
    assert_close(cvl.exogenous.shapes[batch.rows], expected.double())
    assert first == pytest.approx(0, abs=1e-9)
    assert second > 0.01


def test_the_variational_distribution_ascends_eq_8_by_score_function():
    batch, *_ = generate_batch(0)
    (model, _), cvl = (
        build_twin_models("gru"),
        build_method(replace(CONFIG, exogenous="variational")),
    )
    optimizer, totals = torch.optim.Adam(cvl.parameters(), 0.03), []
    for step in range(120):
        outcome = run_forward(cvl, model, batch, seed=step)
        optimizer.zero_grad()
        outcome.objective.backward()
        optimizer.step()
        totals.append(outcome.terms["elbo/total"].item())
    alpha, beta = cvl.exogenous.log_shapes.exp().tolist()
    assert alpha / (alpha + beta) > 0.12  # The prior's mean is 0.09.
    assert np.mean(totals[-40:]) > np.mean(totals[:5])


def test_warmup_epoch_trains_erm():
    batch, *_ = generate_batch(0)
    outcome = run_forward(build_method(CONFIG), build_twin_models("gru")[0], batch, epoch=1)
    assert outcome.weights is None
    assert outcome.objective == outcome.losses.mean()


def test_weights_are_free_of_dropout_and_leave_it_on():
    batch, *_ = generate_batch(0)
    model, _ = build_twin_models("gru", dropout=0.5)
    first, second = (run_forward(build_method(CONFIG), model, batch) for _ in range(2))
    assert torch.equal(first.weights, second.weights)
    assert not torch.equal(first.losses, second.losses)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12))
def test_a_partner_is_another_image_if_there_is_one(rows):
    images = Images(np.int32(rows), torch.zeros(1), None)
    partners = images.rows[draw_partners(images.rows, images, 60, np.random.default_rng(0))]
    for row, drawn in zip(rows, partners.T, strict=True):
        assert set(drawn) == (set(rows) - {row} or {row})


@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_equal_losses_or_vanishing_weights_give_finite_gradients(weight):
    losses = torch.ones(4, requires_grad=True)
    compute_counterfactual_risk(losses, torch.full((4,), weight), 5.0, 100).backward()
    assert losses.grad.isfinite().all()
