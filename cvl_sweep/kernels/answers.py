"""Losses and likelihoods of the few answers that score, with no dense target."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 1024


@triton.jit
def _softplus(values):
    """Kahan's form of log1p keeps the small losses of the many wrong answers exact."""
    small = tl.exp(-tl.abs(values))
    rounded = (1 + small) - 1
    log1p = tl.log(1 + small) * small / tl.where(rounded == 0, 1, rounded)
    return tl.where(values < 0, 0, values) + tl.where(rounded == 0, small, log1p)


@triton.jit
def _run_loss_forward(
    logits, labels, scores, losses, answer_count, label_count,
    LABELS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    question = tl.program_id(0).to(tl.int64)
    logits += question * answer_count
    totals = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, answer_count, BLOCK):
        answers = start + tl.arange(0, BLOCK)
        totals += _softplus(tl.load(logits + answers, answers < answer_count, -float("inf")))
    indices = tl.arange(0, LABELS)
    slots, is_label = question * label_count + indices, indices < label_count
    label_terms = tl.load(logits + tl.load(labels + slots, is_label, 0))
    label_terms *= tl.load(scores + slots, is_label, 0)
    tl.store(losses + question, tl.sum(totals) - tl.sum(label_terms))


@triton.jit
def _run_loss_backward(
    logits, labels, scores, d_losses, d_logits, answer_count, label_count, BLOCK: tl.constexpr
):
    question = tl.program_id(0).to(tl.int64)
    answers = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    cells, mask = question * answer_count + answers, answers < answer_count
    gradient = tl.sigmoid(tl.load(logits + cells, mask, 0))
    for index in range(label_count):
        slot = question * label_count + index
        gradient -= tl.where(answers == tl.load(labels + slot), tl.load(scores + slot), 0)
    tl.store(d_logits + cells, gradient * tl.load(d_losses + question), mask)


@triton.jit
def _compute_label_log_likelihoods(
    combined, weight, bias, labels, scores, likelihoods, width, label_count, BLOCK: tl.constexpr
):
    question = tl.program_id(0).to(tl.int64)
    row = tl.program_id(1).to(tl.int64) * tl.num_programs(0) + question
    for index in range(label_count):
        logit = 0.0
        if tl.load(scores + question * label_count + index) > 0:
            label = tl.load(labels + question * label_count + index)
            totals = tl.zeros((BLOCK,), tl.float32)
            for start in range(0, width, BLOCK):
                columns = start + tl.arange(0, BLOCK)
                inputs = tl.load(combined + row * width + columns, columns < width, 0)
                totals += inputs * tl.load(weight + label * width + columns, columns < width, 0)
            logit = tl.sum(totals) + tl.load(bias + label)
        tl.store(likelihoods + row * label_count + index, -_softplus(-logit))


class SoftScoreLoss(torch.autograd.Function):
    """Binary cross-entropy of float32 `logits`, summed over answers: (questions,)."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, scores: Tensor) -> Tensor:
        inputs = [tensor.contiguous() for tensor in (logits, labels, scores)]
        ctx.save_for_backward(*inputs)
        losses, label_count = logits.new_empty(len(logits)), labels.shape[1]
        _run_loss_forward[len(logits),](
            *inputs, losses, logits.shape[1], label_count,
            triton.next_power_of_2(label_count), _BLOCK,
        )  # fmt: skip
        return losses

    @staticmethod
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor, None, None]:
        logits, labels, scores = ctx.saved_tensors
        d_logits, (question_count, answer_count) = torch.empty_like(logits), logits.shape
        _run_loss_backward[question_count, triton.cdiv(answer_count, _BLOCK)](
            logits, labels, scores, d_losses.contiguous(), d_logits,
            answer_count, labels.shape[1], _BLOCK,
        )  # fmt: skip
        return d_logits, None, None


def compute_log_likelihoods(
    combined: Tensor, classifier: torch.nn.Linear, labels: Tensor, scores: Tensor
) -> Tensor:
    """log σ of each label's logit, without gradients: (passes, questions, labels).

    `combined` is (passes, questions, width). A label whose score is 0 gets a finite placeholder.
    """
    pass_count, question_count, width = combined.shape
    likelihoods = scores.new_empty((pass_count, *labels.shape))
    _compute_label_log_likelihoods[question_count, pass_count](
        combined.contiguous(), classifier.weight, classifier.bias,
        labels.contiguous(), scores.contiguous(), likelihoods, width, labels.shape[1], _BLOCK,
    )  # fmt: skip
    return likelihoods
