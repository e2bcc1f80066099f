"""Generated counterfactuals: the smallest intervention that changes an example's answer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from cvl_sweep.methods.counterfactual.densities import compute_log_p
from cvl_sweep.models import Batch, Model
from cvl_sweep.spec.config import MethodConfig


@contextmanager
def use_evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Disables dropout and the updates of batch norm's statistics."""
    was_training = model.training
    try:
        model.eval()
        yield
    finally:
        model.train(was_training)


@dataclass(frozen=True)
class Counterfactuals:
    """One generated example for each question. The tensors are (questions,).

    Attributes:
        u: How much of the observation each one keeps.
        batch: The observed batch, labelled with the model's answers to the counterfactuals.
        log_ratio: The log-probability of that answer, less its log-probability as observed.
        is_flipped: Whether that answer differs from the model's answer to the observation.
    """

    u: Tensor
    batch: Batch
    log_ratio: Tensor
    is_flipped: Tensor


def ascend_u(
    model: Model, mixer: Callable[[Tensor], Tensor], batch: Batch, u: Tensor, config: MethodConfig
) -> Tensor:
    """Runs projected gradient ascent on u² − λ · log p^do(a | q̃, ṽ), within [0, 1]."""
    for _ in range(config.generate_steps):
        with torch.enable_grad():
            u = u.detach().requires_grad_()
            log_p_do = compute_log_p(model.log_likelihoods(mixer(u), batch), batch)
            objective = u.square() - config.generate_lambda * log_p_do
            [gradient] = torch.autograd.grad(objective.sum(), u)
        # In float16 a gradient can overflow, and no loss scale covers this backward pass.
        u = (u.detach() + config.generate_rate * gradient.nan_to_num()).clamp(0, 1)
    return u


def generate_counterfactuals(
    model: Model,
    mixer: Callable[[Tensor], Tensor],
    observed: Tensor,
    batch: Batch,
    initial_u: Tensor,
    config: MethodConfig,
) -> Counterfactuals:
    """Optimises u, and labels the results. `model` must be in evaluation mode.

    Args:
        model: The model being trained.
        mixer: From `Model.build_mixer`.
        observed: `Model.combine` of the observations.
        batch: The observations.
        initial_u: (questions,): where the ascent starts.
        config: Has the `generate_` settings.
    """
    u = ascend_u(model, mixer, batch, initial_u, config)
    with torch.no_grad():
        combined = mixer(u)
        answers = model.classify(combined).argmax(1)
        # An observation with no answer in the vocabulary has no answer to change.
        labelled = replace(batch, labels=answers[:, None], scores=batch.has_answer[:, None].float())
        log_p_do, log_p = model.stack_log_likelihoods(torch.stack([combined, observed]), labelled)
        is_flipped = answers != model.classify(observed).argmax(1)
    return Counterfactuals(u, labelled, (log_p_do - log_p)[:, 0], is_flipped)
