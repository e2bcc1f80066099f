"""The interface of a method: its inputs, and its result for one batch."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from cvl_sweep.models import Batch, Model, View
from cvl_sweep.spec.config import MethodConfig


@dataclass(frozen=True)
class Task:
    """What a method knows before training starts.

    Attributes:
        types: (training questions,): each question's type. `Batch.rows` indexes it.
        prior: (types, answers): each answer's mean score within a type.
        asked_width: The size of the last axis of `View.asked`.
        combined_width: The width of `Model.combine`'s result.
        initial_logit: The mean of the classifier's bias before training.
    """

    types: NDArray[np.int32]
    prior: NDArray[np.float32]
    asked_width: int
    combined_width: int
    initial_logit: float = 0.0


@dataclass(frozen=True)
class Context:
    """The state of one training step.

    Attributes:
        epoch: Counted from 1.
        rng: Follows from the seed. Only the method uses it, so its draws change no batch.
        drawn: The result of `Method.draw` for this batch.
    """

    epoch: int
    rng: np.random.Generator
    drawn: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """The result of `Method.forward`.

    Attributes:
        objective: The scalar to minimise.
        losses: (questions,): the unweighted losses, for `train/loss` and its variance.
        weights: (questions,): the weights of the losses, if any, for the `weights/` metrics.
        terms: Scalars by metric name. Each is logged as its mean over the epoch.
    """

    objective: Tensor
    losses: Tensor
    weights: Tensor | None = None
    terms: dict[str, Tensor] = field(default_factory=dict)

    def detach(self) -> "Outcome":
        weights = None if self.weights is None else self.weights.detach()
        terms = {name: value.detach() for name, value in self.terms.items()}
        return Outcome(self.objective.detach(), self.losses.detach(), weights, terms)


class Method(nn.Module):
    """Base class of training objectives. A subclass implements `forward`.

    Its parameters are trained with the model's, and its buffers are restored on a resume.

    Args:
        config: The `method` section of the trial's settings. `config.warmup` is a number.
        task: The question types, the answer prior and the model's widths.

    Attributes:
        cap: If set, the bounds weigh each loss by `ratios`, clipped to this value.
    """

    cap: float | None = None

    def __init__(self, config: MethodConfig, task: Task) -> None:
        super().__init__()
        self.config, self.task = config, task

    def draw(self, batch: Batch, context: Context) -> dict[str, Tensor]:
        """Returns a step's random draws on the host, so that a CUDA graph can replay `forward`."""
        return {}

    def forward(self, model: Model, batch: Batch, context: Context) -> Outcome:
        """Computes the objective of `model` on one training batch."""
        raise NotImplementedError

    def compute_ratios(
        self, model: Model, view: View, pool: View, rng: np.random.Generator
    ) -> Tensor:
        """Returns p / p^do for the held-out `view`, with partners from `pool`: (questions,)."""
        raise NotImplementedError
