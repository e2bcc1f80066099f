"""The counterfactual densities of the paper, one function for each equation."""

import math

import torch
from torch import Tensor

from cvl_sweep.models import Batch

_MIN_VARIANCE = 1e-12
_MAX_DIMENSION_COUNT = 2048  # Approximate. Wider inputs are subsampled at an odd stride.


def compute_log_p(log_likelihoods: Tensor, batch: Batch) -> Tensor:
    """Returns log p(a | q, v), where p = Σ s·σ(z) / Σ s for soft scores s and logits z.

    `log_likelihoods` is (..., questions, labels), and the result is (..., questions). It is 0 for
    a question with no answer in the vocabulary.
    """
    # Such a question's row would be all −∞, whose gradient is NaN.
    log_scores = torch.where(batch.has_answer[:, None], batch.normalize_scores().log(), 0.0)
    return torch.where(batch.has_answer, (log_scores + log_likelihoods).logsumexp(-1), 0.0)


def compute_log_mean(intervened: Tensor) -> Tensor:
    """Eq. 5: returns log p^do(a), given log p for each partner along the first axis."""
    return intervened.logsumexp(0) - math.log(len(intervened))


def compute_mean_log(intervened: Tensor) -> Tensor:
    """Lemma 5: returns Jensen's lower bound on `compute_log_mean`."""
    return intervened.mean(0)


ESTIMATORS = {"mean": compute_log_mean, "jensen": compute_mean_log}


def compute_log_observation(values: Tensor, partners: Tensor, u: Tensor) -> Tensor:
    """Returns log p^do(ṽ | u) for each of `partners`, as a mean over dimensions.

    The density is a Gaussian around v, with the variance of `values`. Their Gram matrix gives
    every distance.
    """
    flat = values.flatten(1)
    flat = flat[:, :: flat.shape[1] // _MAX_DIMENSION_COUNT | 1].float()
    with torch.autocast(flat.device.type, enabled=False):
        products = flat @ flat.T / flat.shape[1]
    squares, rows = products.diagonal(), torch.arange(len(flat), device=flat.device)
    variance = (squares.mean() - products.mean()).clamp_min(_MIN_VARIANCE)
    distances = (squares + squares[partners] - 2 * products[rows, partners]).clamp_min(0)
    return -((1 - u) ** 2 * distances / variance + (2 * math.pi * variance).log()) / 2


def compute_elbo_terms(answer: Tensor, observation: Tensor, kl: Tensor | None) -> dict[str, Tensor]:
    """Eq. 8: returns the lower bound on log p^do(a, q̃, ṽ) and its terms, by metric name."""
    terms = {"elbo/answer": answer.mean(), "elbo/observation": observation.mean()}
    total = terms["elbo/answer"] + terms["elbo/observation"]
    if kl is None:
        return {**terms, "elbo/total": total}
    return {**terms, "elbo/kl": kl, "elbo/total": total - kl}
