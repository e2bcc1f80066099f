"""A GRU or an LSTM that skips padding, and computes a repeated word or a shared prefix once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cvl_sweep import kernels
from cvl_sweep.models.batch import Batch
from cvl_sweep.models.questions.prefixes import Prefixes

Cell = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Maps the input's gates, the hidden state's gates and the memory to the output and new memory."""


def apply_gru_cell(word: Tensor, past: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    sizes = [2 * memory.shape[1], memory.shape[1]]
    (word_gates, word_new), (past_gates, past_new) = word.split(sizes, 1), past.split(sizes, 1)
    reset, update = (word_gates + past_gates).sigmoid().chunk(2, 1)
    output = torch.lerp(torch.addcmul(word_new, reset, past_new).tanh(), memory, update)
    return output, output


def apply_lstm_cell(word: Tensor, past: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    input_gate, forget_gate, candidate, output_gate = (word + past).chunk(4, 1)
    memory = torch.addcmul(forget_gate.sigmoid() * memory, input_gate.sigmoid(), candidate.tanh())
    return output_gate.sigmoid() * memory.tanh(), memory


CELLS: dict[str, tuple[Cell, int]] = {"gru": (apply_gru_cell, 3), "lstm": (apply_lstm_cell, 4)}


class _BiasRows(torch.autograd.Function):
    """Expands a layer's bias to `row_count` rows. Their gradient also yields the weight's.

    The caller appends the layer's input rows to `inputs`, level by level. One product of them all
    then gives the weight's gradient, where autograd would sum a whole matrix for each level.
    """

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor, row_count: int, inputs: list[Tensor]
    ) -> Tensor:
        ctx.inputs = inputs
        return bias.expand(row_count, -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        return gradient.T @ torch.cat(ctx.inputs), gradient.sum(0), None, None


class QuestionEncoder(nn.Module):
    """Encodes a batch as (questions, hidden). Its weights follow `nn.GRU` and `nn.LSTM`."""

    def __init__(self, backbone: str, word_count: int, embedding: int, hidden: int) -> None:
        super().__init__()
        self.cell, gates = CELLS[backbone]
        self.embedding = nn.Embedding(word_count, embedding)
        self.from_word = nn.Linear(embedding, gates * hidden)
        self.from_past = nn.Linear(hidden, gates * hidden)
        for parameter in self.from_word.parameters():
            nn.init.uniform_(parameter, -(hidden**-0.5), hidden**-0.5)

    def forward(self, batch: Batch) -> Tensor:
        if (ops := kernels.get_active_ops()) and (packing := batch.packing):
            word_gates = ops.apply_linear(self.embedding(packing.words), self.from_word)
            return ops.run_recurrence(
                word_gates, self.from_past, packing.order, packing.lengths, packing.sizes
            )
        if batch.prefixes is None:
            return self._encode_padded(batch.words, batch.images.regions.dtype)
        return self._encode_tree(batch.prefixes)

    def _encode_tree(self, prefixes: Prefixes) -> Tensor:
        word_gates = self.from_word(self.embedding(prefixes.words))
        sizes = [level.size for level in prefixes.levels]
        first, *later = functional.embedding(prefixes.last_words, word_gates).split(sizes)
        weight, bias = (tensor.to(first.dtype) for tensor in self.from_past.parameters())
        output, memory = self.cell(first, bias[None], first.new_zeros(len(first), weight.shape[1]))
        outputs, inputs = [output], list[Tensor]()
        counts = [len(level.continued) for level in prefixes.levels[1:]]
        biases = _BiasRows.apply(weight, bias, sum(counts), inputs).split(counts)
        for level, word, rows in zip(prefixes.levels[1:], later, biases, strict=True):
            previous = functional.embedding(level.continued, output)
            inputs.append(previous.detach())
            past = torch.addmm(rows, previous, weight.detach().T)
            output, memory = self.cell(
                word,
                functional.embedding(level.parents, past),
                functional.embedding(level.continued[level.parents], memory),
            )
            outputs.append(output)
        return functional.embedding(prefixes.ends, torch.cat(outputs))

    def _encode_padded(self, words: Tensor, dtype: torch.dtype) -> Tensor:
        """Uses torch's recurrent kernel, whose shapes are the same for every batch."""
        layers = self.from_word, self.from_past
        parameters = [*(layer.weight for layer in layers), *(layer.bias for layer in layers)]
        # cuDNN requires the weights to be views of one buffer.
        flat = torch.cat([tensor.flatten() for tensor in parameters]).to(dtype)
        chunks = flat.split([tensor.numel() for tensor in parameters])
        weights = [chunk.view_as(tensor) for chunk, tensor in zip(chunks, parameters, strict=True)]
        vectors = self.embedding(words.T.clamp_min(0)).to(dtype)
        initial_state = vectors.new_zeros(1, len(words), self.from_past.in_features)
        # Biases, one layer, no dropout, whether a gradient follows, one direction, time first.
        options = (True, 1, 0.0, torch.is_grad_enabled(), False, False)
        with torch.autocast(words.device.type, enabled=False):  # It would choose float16.
            if self.cell is apply_lstm_cell:
                states = torch.lstm(vectors, [initial_state, initial_state], weights, *options)[0]
            else:
                states = torch.gru(vectors, initial_state, weights, *options)[0]
        last = ((words >= 0).sum(1) - 1) * len(words)
        columns = torch.arange(len(words), device=words.device)
        return functional.embedding(last + columns, states.flatten(0, 1))
