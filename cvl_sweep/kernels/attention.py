"""UpDn's attention and pooling. One program handles one image with all of its questions.

A mixed image, u·v + (1 − u)·v′, exists only in registers.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE_BYTES = 16 << 10  # Small enough for the 99 KB of shared memory of a consumer GPU.
_MIN_TILE_SIDE = 16  # Of a tensor-core product.
_LAUNCH = {"num_warps": 4, "num_stages": 3}


class ImageTensors(NamedTuple):
    keys: Tensor  # (images, regions, hidden), before the ReLU.
    regions: Tensor  # (images, regions, dim)
    counts: Tensor | None  # (images,): the number of real regions, unless all are real.


@triton.jit
def _multiply(left, right, accumulator):
    return tl.dot(left, right, accumulator, input_precision="ieee")


@triton.jit
def _load_tile(rows, row_mask, columns, width):
    return tl.load(rows[:, None] + columns, row_mask[:, None] & (columns < width)[None, :], 0)


@triton.jit
def _store_tile(rows, row_mask, columns, width, values):
    tl.store(rows[:, None] + columns, values, row_mask[:, None] & (columns < width)[None, :])


@triton.jit
def _find_questions(offsets, image, SLOTS: tl.constexpr):
    questions = tl.load(offsets + image) + tl.arange(0, SLOTS)
    return questions, questions < tl.load(offsets + image + 1)


@triton.jit(do_not_specialize=["question_count", "first_mixed_pass"])
def _run_attention_forward(
    queries, offsets, keys, regions, counts, pooled, weights,
    pool_keys, pool_regions, pool_counts, partners, coefficients, first_mixed_pass,
    question_count, query_pass_stride, region_count, hidden, dim,
    SLOTS: tl.constexpr, REGIONS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    image, pass_index = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    questions, is_question = _find_questions(offsets, image, SLOTS)
    slots = tl.arange(0, REGIONS)
    is_real = slots < (region_count if counts is None else tl.load(counts + image))
    observed = image * region_count + slots
    if partners is not None:
        is_mixed = pass_index >= first_mixed_pass
        draw = (pass_index - first_mixed_pass) * tl.num_programs(0) + image
        partner = tl.load(partners + draw, is_mixed, 0)
        u = tl.load(coefficients + draw, is_mixed, 1).to(tl.float32)
        partner_rows = partner * region_count + (
            slots if pool_counts is None else slots % tl.load(pool_counts + partner)
        )
        has_partner = is_real & is_mixed

    query_rows = queries + pass_index * query_pass_stride + questions * hidden
    logits = tl.zeros((SLOTS, REGIONS), tl.float32)
    for start in range(0, hidden, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        query = _load_tile(query_rows, is_question, columns, hidden)
        key = _load_tile(keys + observed * hidden, is_real, columns, hidden)
        if partners is not None:
            key = u * key + (1 - u) * _load_tile(
                pool_keys + partner_rows * hidden, has_partner, columns, hidden
            )
        logits = _multiply(query, tl.trans(tl.where(key < 0, 0, key).to(query.dtype)), logits)
    logits = tl.where(is_real[None, :], logits, -float("inf"))
    attention = tl.exp(logits - tl.max(logits, 1)[:, None])
    attention /= tl.sum(attention, 1)[:, None]
    if weights is not None:
        _store_tile(weights + questions * REGIONS, is_question, slots, REGIONS, attention)

    dtype = regions.dtype.element_ty
    if partners is not None:
        partner_attention = ((1 - u) * attention).to(dtype)
        attention *= u
    observed_attention = attention.to(dtype)
    pooled_rows = pooled + (pass_index * question_count + questions) * dim
    for start in range(0, dim, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = _load_tile(regions + observed * dim, is_real, columns, dim)
        total = _multiply(observed_attention, values, None)
        if partners is not None:
            values = _load_tile(pool_regions + partner_rows * dim, has_partner, columns, dim)
            total = _multiply(partner_attention, values, total)
        _store_tile(pooled_rows, is_question, columns, dim, total)


@triton.jit
def _run_attention_backward(
    queries, offsets, keys, regions, counts, weights, d_pooled, d_queries, d_keys,
    region_count, hidden, dim,
    SLOTS: tl.constexpr, REGIONS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    image = tl.program_id(0).to(tl.int64)
    questions, is_question = _find_questions(offsets, image, SLOTS)
    slots = tl.arange(0, REGIONS)
    is_real = slots < (region_count if counts is None else tl.load(counts + image))
    observed = image * region_count + slots

    d_attention = tl.zeros((SLOTS, REGIONS), tl.float32)
    for start in range(0, dim, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        gradient = _load_tile(d_pooled + questions * dim, is_question, columns, dim)
        values = _load_tile(regions + observed * dim, is_real, columns, dim)
        d_attention = _multiply(gradient, tl.trans(values), d_attention)
    attention = _load_tile(weights + questions * REGIONS, is_question, slots, REGIONS)
    d_logits = attention * (d_attention - tl.sum(attention * d_attention, 1)[:, None])
    d_logits = d_logits.to(keys.dtype.element_ty)

    for start in range(0, hidden, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        query = _load_tile(queries + questions * hidden, is_question, columns, hidden)
        key = _load_tile(keys + observed * hidden, is_real, columns, hidden)
        d_query = _multiply(d_logits, tl.where(key < 0, 0, key).to(query.dtype), None)
        _store_tile(d_queries + questions * hidden, is_question, columns, hidden, d_query)
        d_key = tl.where(key > 0, _multiply(tl.trans(d_logits), query, None), 0)
        _store_tile(d_keys + observed * hidden, slots < region_count, columns, hidden, d_key)


def _compute_sizes(images: ImageTensors, slot_count: int, source_count: int = 1) -> tuple[int, ...]:
    """The kernels' trailing arguments: three tensor sizes, then three tile sizes."""
    _, region_count, hidden = images.keys.shape
    slots, regions = (
        max(_MIN_TILE_SIDE, triton.next_power_of_2(size)) for size in (slot_count, region_count)
    )
    block = _TILE_BYTES // (source_count * max(slots, regions, 64) * images.keys.element_size())
    return region_count, hidden, images.regions.shape[2], slots, regions, block


class Attention(torch.autograd.Function):
    """Returns each question's attention-weighted sum of its image's regions: (questions, dim).

    `offsets` has each image's first question, then the question count. The regions get no gradient.
    """

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        regions: Tensor,
        counts: Tensor | None,
        offsets: Tensor,
        slot_count: int,
    ) -> Tensor:
        images = ImageTensors(keys.contiguous(), regions.contiguous(), counts)
        queries, ctx.sizes = queries.contiguous(), _compute_sizes(images, slot_count)
        pooled = regions.new_empty((len(queries), regions.shape[2]))
        weights = queries.new_empty((len(queries), ctx.sizes[-2]), dtype=torch.float32)
        _run_attention_forward[len(keys), 1](
            queries, offsets, *images, pooled, weights, *[None] * 5, 0,
            len(queries), 0, *ctx.sizes, **_LAUNCH,
        )  # fmt: skip
        ctx.save_for_backward(queries, offsets, *images, weights)
        return pooled

    @staticmethod
    def backward(ctx: Any, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        d_queries, d_keys = torch.empty_like(saved[0]), torch.empty_like(saved[2])
        _run_attention_backward[len(d_keys),](
            *saved, d_pooled.contiguous(), d_queries, d_keys, *ctx.sizes, **_LAUNCH
        )
        return d_queries, d_keys, None, None, None, None


def attend_mixtures(
    queries: Tensor,
    image_tensors: tuple[Tensor, Tensor, Tensor | None],
    offsets: Tensor,
    slot_count: int,
    pool_tensors: tuple[Tensor, Tensor, Tensor | None],
    partners: Tensor,
    coefficients: Tensor,
    include_observed: bool,
) -> Tensor:
    """`Attention` under every intervention at once, without gradients: (passes, questions, dim).

    Both tuples have the fields of `ImageTensors`. `partners` and `coefficients` are (interventions,
    images). With `include_observed`, one pass on the unmixed images comes first. `queries` is
    (passes, questions, hidden), or (questions, hidden) for every pass.
    """
    images, pool = (
        ImageTensors(keys.contiguous(), regions.contiguous(), counts)
        for keys, regions, counts in (image_tensors, pool_tensors)
    )
    queries, question_count = queries.contiguous(), queries.shape[-2]
    pass_count = len(partners) + include_observed
    pooled = images.regions.new_empty((pass_count, question_count, images.regions.shape[2]))
    _run_attention_forward[len(images.keys), pass_count](
        queries, offsets, *images, pooled, None,
        *pool, partners.contiguous(), coefficients.contiguous(), int(include_observed),
        question_count, queries.stride(0) if queries.ndim == 3 else 0,
        *_compute_sizes(images, slot_count, source_count=2), **_LAUNCH,
    )  # fmt: skip
    return pooled
