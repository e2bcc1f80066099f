"""Dropout that draws 16 bits for each value. On a CPU, torch's takes eight times as long."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped_levels = round(rate * _LEVELS)

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.dropped_levels:
            return values
        if values.is_cuda:  # On a GPU, torch's dropout is a single kernel.
            return nn.functional.dropout(values, self.dropped_levels / _LEVELS)
        words = torch.empty((values.numel() + 3) // 4, dtype=torch.int64, device=values.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[: values.numel()]
        keep_mask = draws.view(values.shape) >= self.dropped_levels - _LEVELS // 2
        return values * keep_mask.to(values.dtype).mul_(_LEVELS / (_LEVELS - self.dropped_levels))
