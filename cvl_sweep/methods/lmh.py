"""LMH (Clark et al. 2019): trains in an ensemble with the answer prior, which testing omits."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from cvl_sweep.methods.interface import Context, Method, Outcome, Task
from cvl_sweep.models import Batch, Model
from cvl_sweep.spec.config import MethodConfig
from cvl_sweep.spec.fields import define_setting


@dataclass(frozen=True)
class LmhSettings:
    entropy_weight: float = define_setting(0.36, ge=0)


class Lmh(Method):
    types: Tensor
    prior: Tensor

    def __init__(self, config: MethodConfig, task: Task) -> None:
        super().__init__(config, task)
        self.gate = nn.Linear(task.combined_width, 1)
        self.smoothing = nn.Parameter(torch.tensor([-1.0]))  # Before a sigmoid.
        self.register_buffer("types", torch.tensor(task.types), persistent=False)
        self.register_buffer("prior", torch.tensor(task.prior), persistent=False)

    def forward(self, model: Model, batch: Batch, context: Context) -> Outcome:
        combined = model.combine(model.view(batch))
        prior, smoothing = self.prior[self.types[batch.rows]], self.smoothing.sigmoid()
        log_odds = ((prior + smoothing) / (1 - prior + smoothing)).log()
        bias = functional.softplus(self.gate(combined).float()) * log_odds
        losses = model.losses(model.classify(combined) + bias, batch)
        entropy = (functional.softplus(bias) - bias * bias.sigmoid()).mean()
        objective = losses.mean() + self.config.entropy_weight * entropy
        return Outcome(objective, losses, terms={"lmh/entropy": entropy})
