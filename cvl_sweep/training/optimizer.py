"""torch's optimisers with gradient clipping and loss scaling, and the learning rate's schedule."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamax import adamax
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from cvl_sweep.spec.config import TrainConfig

LR_WARMUP_FRACTION = 0.05  # Of all steps, during which the `decay` schedule rises.
_INITIAL_LOSS_SCALE, _STEPS_TO_DOUBLE_SCALE = 2.0**16, 2000  # As in torch's GradScaler.
_BETA2, _EPSILON = 0.999, 1e-8
_MOMENT_NAMES = {
    "adamw": ("exp_avg", "exp_avg_sq"),
    "adamax": ("exp_avg", "exp_inf"),
    "sgd": ("momentum_buffer",),
}


def compute_lr_factor(config: TrainConfig, step: int, steps_per_epoch: int) -> float:
    """Returns the multiplier of `config.lr` at `step`, which counts from 0 across epochs."""
    if config.schedule == "constant":
        return 1.0
    if config.schedule == "step":
        decay_count = max(0, (step // steps_per_epoch - config.step_start) // config.step_every + 1)
        ramp = min(1.0, (step + 1) / max(1, config.ramp_epochs * steps_per_epoch))
        return ramp * config.step_factor**decay_count
    step_count = config.epochs * steps_per_epoch
    warmup_steps = math.ceil(LR_WARMUP_FRACTION * step_count)
    return min((step + 1) / warmup_steps, (step_count - step) / (step_count - warmup_steps + 1))


class _ParameterGroup(nn.Module):
    """The optimiser's state for one module, allocated in advance as buffers.

    A checkpoint then loads in place, which keeps a captured CUDA graph valid. The steps are taken
    by torch's functions, because its optimiser classes import `torch._dynamo`, which takes seconds.
    """

    def __init__(self, module: nn.Module, config: TrainConfig, learning_rate: Tensor) -> None:
        super().__init__()
        self._trained, self._config = list(module.parameters()), config
        self._learning_rate = learning_rate
        self.moments = nn.ModuleList(nn.Module() for _ in self._trained)
        for parameter, state in zip(self._trained, self.moments, strict=True):
            for name in _MOMENT_NAMES[config.optimizer]:
                state.register_buffer(name, torch.zeros_like(parameter))
            state.register_buffer("step", torch.zeros((), device=parameter.device))

    def list_gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self._trained if parameter.grad is not None]

    @torch.no_grad()
    def apply_gradients(self, divisor: Tensor, overflowed: Tensor | None) -> None:
        """Takes a step with the gradients divided by `divisor`, unless `overflowed` is 1."""
        rows = [
            (parameter, parameter.grad, *state.buffers())
            for parameter, state in zip(self._trained, self.moments, strict=True)
            if parameter.grad is not None
        ]
        if not rows:
            return
        parameters, gradients, *moments, steps = map(list, zip(*rows, strict=True))
        config = self._config
        common: dict[str, Any] = {
            "lr": self._learning_rate,
            "weight_decay": config.weight_decay,
            "maximize": False,
        }
        # A fused kernel unscales the gradients and skips an overflowed step by itself.
        fused: dict[str, Any] = {"fused": True, "grad_scale": divisor, "found_inf": overflowed}
        adam: dict[str, Any] = {
            "beta1": config.momentum,
            "beta2": _BETA2,
            "eps": _EPSILON,
            "capturable": not divisor.is_cpu,
        }
        if config.optimizer == "sgd":
            sgd(
                parameters, gradients, moments[0],
                momentum=config.momentum, dampening=0, nesterov=False, **common, **fused,
            )  # fmt: skip
        elif config.optimizer == "adamw":
            adamw(
                parameters, gradients, moments[0], moments[1], [], steps,
                amsgrad=False, **common, **fused, **adam,
            )  # fmt: skip
        else:
            for gradient in gradients:
                gradient.div_(divisor)
            with _restore_on_overflow([*parameters, *self.buffers()], overflowed):
                adamax(parameters, gradients, moments[0], moments[1], steps, **common, **adam)
        for parameter in parameters:
            parameter.grad = None


@contextmanager
def _restore_on_overflow(tensors: list[Tensor], overflowed: Tensor | None) -> Iterator[None]:
    """Undoes the block's updates afterwards, as testing `overflowed` would wait for the GPU."""
    if overflowed is None:
        yield
        return
    backups = [tensor.clone() for tensor in tensors]
    yield
    for tensor, backup in zip(tensors, backups, strict=True):
        torch.where(overflowed > 0, backup, tensor, out=tensor)


class Optimizer(nn.Module):
    """Updates a model and a method. Only the model's gradient is clipped.

    In float16 the loss is scaled, so that small gradients do not underflow.

    Attributes:
        learning_rate: A scalar on the device, which a replayed CUDA graph reads.
        scale: The loss scale.
    """

    def __init__(
        self, model: nn.Module, method: nn.Module, config: TrainConfig, dtype: torch.dtype
    ) -> None:
        super().__init__()
        device = next(model.parameters()).device
        self.learning_rate = torch.full((), config.lr, device=device)
        self.model = _ParameterGroup(model, config, self.learning_rate)
        self.method = _ParameterGroup(method, config, self.learning_rate)
        self._clip_norm, self._is_scaled = config.clip_norm, dtype == torch.float16
        scale = _INITIAL_LOSS_SCALE if self._is_scaled else 1.0
        self.scale = nn.Buffer(torch.full((), scale, device=device))

    def compute_gradients(self, objective: Tensor) -> None:
        # Not `backward(scale)`, for which torch imports sympy.
        (objective * self.scale).backward()

    def apply_gradients(self) -> None:
        norm, overflowed = nn.utils.get_total_norm(self.model.list_gradients()), None
        if self._is_scaled:
            total_norm = nn.utils.get_total_norm([norm, *self.method.list_gradients()])
            overflowed = (~total_norm.isfinite()).float()
        self.model.apply_gradients(self.scale.maximum(norm / self._clip_norm), overflowed)
        self.method.apply_gradients(self.scale, overflowed)
        if overflowed is not None:
            self.scale.mul_(torch.where(overflowed > 0, 0.5, 2 ** (1 / _STEPS_TO_DOUBLE_SCALE)))
