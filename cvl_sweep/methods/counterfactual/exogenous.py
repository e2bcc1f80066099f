"""q(u): how much of an observation survives an intervention."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Beta, kl_divergence

from cvl_sweep.models import Batch
from cvl_sweep.utils.hardware import to_device

PRIOR = (0.1, 1.0)  # α and β of p(u).


def build_beta(shapes: Tensor) -> Beta:
    """α and β are along the last axis. Draws with α = 0.1 can underflow float32."""
    return Beta(shapes[..., 0].double(), shapes[..., 1].double(), validate_args=False)


class Prior(nn.Module):
    """q(u) = p(u)."""

    prior: Tensor
    is_per_question = False

    def __init__(self, example_count: int) -> None:
        super().__init__()
        self.register_buffer("prior", torch.tensor(PRIOR), persistent=False)

    def draw(self, batch: Batch, partner_count: int, rng: np.random.Generator) -> Tensor:
        """Returns u: (partner_count, images)."""
        return to_device(
            rng.beta(*PRIOR, (partner_count, len(batch.images.rows))), self.prior.device
        )

    def compute_kl(self, batch: Batch) -> Tensor | None:
        """Returns KL(q‖p) as a mean over the batch, or None where it is infinite."""
        return self.prior.new_zeros(())

    def update(self, batch: Batch, logits: Tensor, u: Tensor, evidence: Tensor) -> Tensor:
        """Learns from one batch. Returns a zero that carries any gradient, for the objective.

        `evidence` is Eq. 8's likelihood terms, for each draw of `u` and each question.
        """
        return self.prior.new_zeros(())


class Swap(Prior):
    """u = 0: the partner replaces the observation."""

    def draw(self, batch: Batch, partner_count: int, rng: np.random.Generator) -> Tensor:
        return self.prior.new_zeros(partner_count, len(batch.images.rows))

    def compute_kl(self, batch: Batch) -> None:
        return None


class Posterior(Prior):
    """Each example's α grows when it is answered correctly, and its β otherwise."""

    shapes: Tensor
    is_per_question = True

    def __init__(self, example_count: int) -> None:
        super().__init__(example_count)
        self.register_buffer("shapes", self.prior.repeat(example_count, 1))

    def draw(self, batch: Batch, partner_count: int, rng: np.random.Generator) -> Tensor:
        if not self.training:  # A held-out example has no posterior.
            return super().draw(batch, partner_count, rng)
        return build_beta(self.shapes[batch.rows]).sample((partner_count,))

    def compute_kl(self, batch: Batch) -> Tensor:
        return kl_divergence(build_beta(self.shapes[batch.rows]), build_beta(self.prior)).mean()

    def update(self, batch: Batch, logits: Tensor, u: Tensor, evidence: Tensor) -> Tensor:
        accuracy = batch.compute_accuracy(logits.detach())
        self.shapes[batch.rows] += torch.stack([accuracy, 1 - accuracy], 1)
        return super().update(batch, logits, u, evidence)


class Variational(Prior):
    """One Beta distribution, fitted by ascending Eq. 8."""

    def __init__(self, example_count: int) -> None:
        super().__init__(example_count)
        self.log_shapes = nn.Parameter(self.prior.log())

    def draw(self, batch: Batch, partner_count: int, rng: np.random.Generator) -> Tensor:
        return build_beta(self.log_shapes.exp()).sample((partner_count, len(batch.images.rows)))

    def compute_kl(self, batch: Batch) -> Tensor:
        return kl_divergence(build_beta(self.log_shapes.exp()), build_beta(self.prior))

    def update(self, batch: Batch, logits: Tensor, u: Tensor, evidence: Tensor) -> Tensor:
        """Uses the score function, which needs no gradient through the counterfactual passes."""
        log_q = build_beta(self.log_shapes.exp()).log_prob(u)[:, batch.image_indices]
        surrogate = self.compute_kl(batch) - ((evidence - evidence.mean()) * log_q).mean()
        return (surrogate - surrogate.detach()).float()


EXOGENOUS = {"prior": Prior, "swap": Swap, "posterior": Posterior, "variational": Variational}
