"""UpDn's attention logits when every question mixes its image by its own u.

Autograd would keep and revisit several (questions, regions, hidden) tensors. This computes them
in chunks that stay in a CPU's cache, and again in the backward pass.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_VALUES_PER_CPU_CHUNK = 300_000


def _iter_chunks(
    partner_keys: Tensor, differences: Tensor, image_indices: Tensor, u: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yields ranges of questions, with their mixed keys after the ReLU and their differences."""
    size = max(1, _VALUES_PER_CPU_CHUNK // partner_keys[0].numel()) if u.is_cpu else len(u)
    for start in range(0, len(u), size):
        rows = slice(start, start + size)
        chunk = differences.index_select(0, image_indices[rows])
        mixed = partner_keys.index_select(0, image_indices[rows])
        yield rows, mixed.addcmul_(chunk, u[rows, None, None]).relu_(), chunk


def _mask_inactive(values: Tensor, activations: Tensor) -> Tensor:
    """Returns `values` where `activations` is positive and else 0, in one pass."""
    return torch.ops.aten.threshold_backward(values, activations, 0)


class MixedAttentionLogits(torch.autograd.Function):
    """Returns query · relu(partner_keys + u · differences): (questions, regions).

    `query` is (questions, hidden). `partner_keys` and `differences` are (images, regions, hidden).
    `image_indices` and `u` are (questions,). All floating-point inputs have one dtype.
    """

    @staticmethod
    def forward(
        ctx: Any,
        query: Tensor,
        partner_keys: Tensor,
        differences: Tensor,
        image_indices: Tensor,
        u: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(query, partner_keys, differences, image_indices, u)
        logits, slopes = [], []
        for rows, mixed, chunk in _iter_chunks(partner_keys, differences, image_indices, u):
            logits.append(query[rows, None] @ mixed.mT)
            if ctx.needs_input_grad[4]:
                slopes.append(query[rows, None] @ _mask_inactive(chunk, mixed).mT)
        ctx.slopes = torch.cat(slopes)[:, 0] if slopes else None
        return torch.cat(logits)[:, 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        d_u = None if ctx.slopes is None else (gradient * ctx.slopes).sum(1)
        if not any(ctx.needs_input_grad[:3]):
            return None, None, None, None, d_u
        query, partner_keys, differences, image_indices, u = ctx.saved_tensors
        d_query = []
        d_keys = differences.new_zeros(2, *differences.shape) if ctx.needs_input_grad[1] else None
        for rows, mixed, _ in _iter_chunks(partner_keys, differences, image_indices, u):
            d_query.append(gradient[rows, None] @ mixed)
            if d_keys is not None:
                d_mixed = _mask_inactive(gradient[rows, :, None] * query[rows, None], mixed)
                d_keys[0].index_add_(0, image_indices[rows], d_mixed)
                d_keys[1].index_add_(0, image_indices[rows], d_mixed.mul_(u[rows, None, None]))
        d_partner_keys, d_differences = (None, None) if d_keys is None else d_keys
        return torch.cat(d_query)[:, 0], d_partner_keys, d_differences, None, d_u
