"""A GRU or an LSTM over packed questions: one product and one kernel for each word position.

Questions are sorted by descending length, and position t has `sizes[t]` consecutive rows in every
buffer. Rows past a question's end compute finite values that nothing reads, and get no gradient.
"""

from itertools import accumulate
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 512
_PER_POSITION = ["position", "offset", "next_size"]


@triton.jit
def _tanh(values):
    return 2 * tl.sigmoid(2 * values) - 1


@triton.jit
def _load_gate(word_gates, past_gates, bias, columns, mask, has_past):
    """One gate's two summands, from the word and from the previous state."""
    past = tl.load(past_gates + columns, mask & has_past, 0).to(tl.float32)
    word = tl.load(word_gates + columns, mask, 0).to(tl.float32)
    return word, past + tl.load(bias + columns, mask, 0).to(tl.float32)


@triton.jit
def _compute_gates(word_gates, past_gates, bias, columns, hidden, has_past, IS_LSTM: tl.constexpr):
    """Input, forget, cell and output gates; or reset, update, new and the new gate's past term."""
    mask = columns < hidden
    word, past = _load_gate(word_gates, past_gates, bias, columns, mask, has_past)
    first = tl.sigmoid(word + past)
    word, past = _load_gate(word_gates, past_gates, bias, hidden + columns, mask, has_past)
    second = tl.sigmoid(word + past)
    word, past = _load_gate(word_gates, past_gates, bias, 2 * hidden + columns, mask, has_past)
    if IS_LSTM:
        third = _tanh(word + past)
        word, past = _load_gate(word_gates, past_gates, bias, 3 * hidden + columns, mask, has_past)
        fourth = tl.sigmoid(word + past)
    else:
        third, fourth = _tanh(word + first * past), past
    return first, second, third, fourth


@triton.jit(do_not_specialize=_PER_POSITION)
def _run_cell_forward(
    word_gates, past_gates, bias, states, memories, encodings, order, lengths,
    position, offset, next_size, hidden, gate_stride, state_stride,
    IS_LSTM: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    question = tl.program_id(0)
    row = question.to(tl.int64) + offset
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask, has_past = columns < hidden, position > 0
    gates = row * gate_stride
    first, second, third, fourth = _compute_gates(
        word_gates + gates, past_gates + gates, bias, columns, hidden, has_past, IS_LSTM
    )
    current = row * state_stride + columns
    following = current + tl.num_programs(0) * state_stride
    memory = tl.load(memories + current, mask & has_past, 0).to(tl.float32)
    if IS_LSTM:
        memory = second * memory + first * third
        state = fourth * _tanh(memory)
        tl.store(memories + following, memory, mask & (question < next_size))
    else:
        state = third + second * (memory - third)
    tl.store(states + following, state, mask & (question < next_size))
    tl.store(states + current, 0.0, mask & (position == 0))  # The weight's gradient reads it.
    is_last = tl.load(lengths + question) == position + 1
    tl.store(encodings + tl.load(order + question) * hidden + columns, state, mask & is_last)


@triton.jit(do_not_specialize=_PER_POSITION)
def _run_cell_backward(
    word_gates, past_gates, bias, memories, order, lengths,
    d_encodings, d_states, d_memories, d_word_gates, d_past_gates,
    position, offset, next_size, hidden, gate_stride, state_stride,
    IS_LSTM: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    question = tl.program_id(0)
    row = question.to(tl.int64) + offset
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    mask, has_past = columns < hidden, position > 0
    gates = row * gate_stride
    first, second, third, fourth = _compute_gates(
        word_gates + gates, past_gates + gates, bias, columns, hidden, has_past, IS_LSTM
    )
    memory = tl.load(memories + row * state_stride + columns, mask & has_past, 0).to(tl.float32)
    carried, continues = question * state_stride + columns, mask & (question < next_size)
    is_last = tl.load(lengths + question) == position + 1
    encoding = tl.load(order + question) * hidden + columns
    d_state = tl.load(d_encodings + encoding, mask & is_last, 0).to(tl.float32)
    d_state += tl.load(d_states + carried, continues, 0).to(tl.float32)
    d_memory = tl.load(d_memories + carried, continues, 0)
    d_word, d_past = d_word_gates + gates + columns, d_past_gates + gates + columns
    if IS_LSTM:  # Both summands of each gate have one gradient, and share one buffer.
        activated = _tanh(second * memory + first * third)
        d_memory += d_state * fourth * (1 - activated * activated)
        tl.store(d_word, d_memory * third * first * (1 - first), mask)
        tl.store(d_word + hidden, d_memory * memory * second * (1 - second), mask)
        tl.store(d_word + 2 * hidden, d_memory * first * (1 - third * third), mask)
        tl.store(d_word + 3 * hidden, d_state * activated * fourth * (1 - fourth), mask)
    else:
        d_memory += d_state
        d_new = d_memory * (1 - second) * (1 - third * third)
        d_reset = d_new * fourth * first * (1 - first)
        d_update = d_memory * (memory - third) * second * (1 - second)
        tl.store(d_word, d_reset, mask)
        tl.store(d_past, d_reset, mask)
        tl.store(d_word + hidden, d_update, mask)
        tl.store(d_past + hidden, d_update, mask)
        tl.store(d_word + 2 * hidden, d_new, mask)
        tl.store(d_past + 2 * hidden, d_new * first, mask)
    tl.store(d_memories + carried, d_memory * second, mask)


def allocate_buffer(like: Tensor, width: int, aligned_width: int) -> Tensor:
    """Returns `len(like)` rows. Kernels write `width` columns, and products read all of them."""
    allocate = like.new_empty if width == aligned_width else like.new_zeros
    return allocate((len(like), aligned_width))


def _list_positions(sizes: tuple[int, ...]) -> list[tuple[int, int, int, int]]:
    """Each position's size, index, first row, and the size of the next position."""
    return list(
        zip(sizes, range(len(sizes)), accumulate((0, *sizes)), (*sizes[1:], 0), strict=False)
    )


class PackedRecurrence(torch.autograd.Function):
    """Returns each question's last state: (questions, hidden).

    `word_gates` has the row stride of `placeholder`'s width. `states` receives the state that each
    row starts from. `order` and `lengths` give each sorted question's index and word count.
    """

    @staticmethod
    def forward(
        ctx: Any,
        word_gates: Tensor,
        placeholder: Tensor,
        states: Tensor,
        aligned_weight: Tensor,
        hidden: int,
        order: Tensor,
        lengths: Tensor,
        sizes: tuple[int, ...],
    ) -> Tensor:
        is_lstm, bias = word_gates.shape[1] == 4 * hidden, placeholder[0]
        past_gates = states.new_empty(placeholder.shape)
        memories = torch.empty_like(states, dtype=torch.float32) if is_lstm else states
        encodings = states.new_empty((len(order), hidden))
        constants = hidden, past_gates.shape[1], states.shape[1], is_lstm, _BLOCK
        transposed = aligned_weight.T
        for size, position, offset, next_size in _list_positions(sizes):
            if position:
                rows = slice(offset, offset + size)
                torch.mm(states[rows], transposed, out=past_gates[rows])
            _run_cell_forward[size, triton.cdiv(hidden, _BLOCK)](
                word_gates, past_gates, bias, states, memories, encodings, order, lengths,
                position, offset, next_size, *constants,
            )  # fmt: skip
        ctx.save_for_backward(word_gates, past_gates, bias, memories, order, lengths)
        ctx.weight, ctx.sizes, ctx.constants = aligned_weight, sizes, constants
        return encodings

    @staticmethod
    def backward(ctx: Any, d_encodings: Tensor) -> tuple[Tensor | None, ...]:
        saved, d_encodings = ctx.saved_tensors, d_encodings.contiguous()
        hidden, gate_stride, state_stride, is_lstm, _ = ctx.constants
        word_gates, gate_width = saved[0], saved[0].shape[1]
        d_word_gates = allocate_buffer(word_gates, gate_width, gate_stride)
        d_past_gates = (
            d_word_gates if is_lstm else allocate_buffer(word_gates, gate_width, gate_stride)
        )
        d_states = word_gates.new_empty((len(d_encodings), state_stride))
        d_memories = torch.empty_like(d_states, dtype=torch.float32)
        for size, position, offset, next_size in reversed(_list_positions(ctx.sizes)):
            _run_cell_backward[size, triton.cdiv(hidden, _BLOCK)](
                *saved, d_encodings, d_states, d_memories, d_word_gates, d_past_gates,
                position, offset, next_size, *ctx.constants,
            )  # fmt: skip
            if position:
                torch.mm(d_past_gates[offset : offset + size], ctx.weight, out=d_states[:size])
        return d_word_gates[:, :gate_width], d_past_gates, *[None] * 6
