"""The paper's identities, on models small enough to enumerate."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from cvl_sweep.methods.counterfactual.densities import (
    compute_elbo_terms,
    compute_log_mean,
    compute_log_observation,
    compute_mean_log,
)
from cvl_sweep.methods.counterfactual.exogenous import PRIOR, Variational

seeds = st.integers(0, 999)


def sample_simplex(rng, *shape):
    return rng.dirichlet(np.ones(shape[-1]), shape[:-1])


@given(seeds)
def test_eq_5_is_the_counterfactual_density_and_lemma_5_lies_below_it(seed):
    """Six equally likely observations each lead, by way of u, to one of four images."""
    rng = np.random.default_rng(seed)
    image_of, answer_given_image = rng.integers(4, size=6), sample_simplex(rng, 4, 3)
    joint = np.zeros((4, 3))
    for image in image_of:
        joint[image] += answer_given_image[image] / 6
    intervened = torch.tensor(answer_given_image[image_of]).log()
    assert compute_log_mean(intervened).exp().numpy() == pytest.approx(joint.sum(0))
    assert (compute_mean_log(intervened) <= compute_log_mean(intervened) + 1e-12).all()
    assert compute_mean_log(intervened[:1]).numpy() == pytest.approx(
        compute_log_mean(intervened[:1]).numpy()
    )


@given(seeds)
def test_eq_8_is_a_lower_bound_and_is_tight_at_the_posterior(seed):
    """With p(u | q, v) = p(u), for u of five values. q(u) is sampled by 2,000 draws."""
    rng = np.random.default_rng(seed)
    prior, observation, answer = (
        sample_simplex(rng, 5),
        rng.uniform(0.05, 1, 5),
        rng.uniform(0.05, 1),
    )
    evidence = np.log(answer * prior @ observation)

    def compute_bound(q):
        draws = np.repeat(np.arange(5), np.round(2000 * q).astype(int))
        kl = special.rel_entr(np.bincount(draws, minlength=5) / len(draws), prior).sum()
        terms = (np.log([answer]), np.log(observation[draws]), kl)
        return compute_elbo_terms(*map(torch.tensor, terms))["elbo/total"].item()

    assert compute_bound(sample_simplex(rng, 5)) <= evidence + 1e-9
    assert compute_bound(prior * observation / (prior @ observation)) == pytest.approx(
        evidence, abs=5e-3
    )


@given(st.floats(0.5, 8), st.floats(0.8, 8))
def test_the_kl_term_matches_numerical_integration(alpha, beta):
    q, p = stats.beta(alpha, beta), stats.beta(*PRIOR)
    expected, _ = integrate.quad(lambda u: q.pdf(u) * (q.logpdf(u) - p.logpdf(u)), 0, 1)
    exogenous = Variational(1)
    exogenous.log_shapes.data = torch.tensor([alpha, beta]).log()
    assert exogenous.compute_kl(None).item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("dim", "tolerance"), [(7, 1e-4), (4096, 0.05)])
def test_the_observation_term_is_a_gaussian_density(dim, tolerance):
    rng = np.random.default_rng(0)
    values, partners, u = (
        rng.normal(3, 2, (9, 5, dim)),
        rng.integers(9, size=(2, 9)),
        rng.random((2, 9)),
    )
    mixed = u[..., None, None] * values + (1 - u[..., None, None]) * values[partners]
    expected = stats.norm(values, values.var(0).mean() ** 0.5).logpdf(mixed).mean((2, 3))
    actual = compute_log_observation(*map(torch.tensor, (values, partners, u)))
    assert actual.numpy() == pytest.approx(expected, rel=tolerance)
