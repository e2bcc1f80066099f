"""The training metrics of one epoch, gathered on the device without waiting for it."""

import math

import torch
from torch import Tensor

from cvl_sweep import metrics
from cvl_sweep.methods import Outcome


class MetricAccumulator:
    """Filled in place: small tensors kept from each step would fragment the heap."""

    def __init__(self, question_count: int, device: torch.device) -> None:
        self._losses, self._weights = torch.ones(2, question_count, device=device)
        self._terms: dict[str, Tensor] = {}
        self._filled_count, self._is_weighted = 0, False

    def add(self, outcome: Outcome) -> None:
        batch_size = len(outcome.losses)
        rows = slice(self._filled_count, self._filled_count + batch_size)
        self._losses[rows] = outcome.losses
        if outcome.weights is not None:
            self._weights[rows] = outcome.weights
            self._is_weighted = True
        for name, value in outcome.terms.items():
            if name not in self._terms:
                self._terms[name] = self._losses.new_zeros(())
            self._terms[name].add_(value, alpha=batch_size / len(self._losses))
        self._filled_count += batch_size

    def compute_metrics(self, max_weight: float | None) -> dict[str, Tensor]:
        is_clipped = self._weights >= (max_weight if max_weight and self._is_weighted else math.inf)
        losses, weights = self._losses.double(), self._weights.double()
        return {
            metrics.TRAIN_LOSS: losses.mean(),
            metrics.TRAIN_LOSS_VARIANCE: losses.var(),
            metrics.WEIGHTS_MEAN: weights.mean(),
            metrics.WEIGHTS_CLIPPED: is_clipped.double().mean(),
            metrics.WEIGHTS_EFFECTIVE_N: weights.sum().square() / weights.square().sum(),
            **self._terms,
        }
