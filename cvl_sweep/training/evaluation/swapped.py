"""Scores held-out questions as if each one's answer had been missing from its type's training."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cvl_sweep.models import Batch
from cvl_sweep.training.evaluation.prior_removal import PriorRemover
from cvl_sweep.training.inputs.dataset import Split
from cvl_sweep.training.inputs.swap_model import SwapModel
from cvl_sweep.training.trainer import Trainer

_RIVAL_COUNT = 2  # The best other answers. One of them may be the swap answer.


@dataclass(frozen=True)
class Candidates:
    """The answers that can rank first after a swap: the modal one, two rivals, then the swaps.

    Attributes:
        labels: (questions, candidates).
        scores: The model's score of each, after prior removal.
        accuracies: The accuracy that each would earn.
        answers: (questions,), the model's answer without a swap.
        unswapped_accuracies: (questions,), that answer's accuracy.
        biases: (types, answers), the mean score over each type's questions in this split.
    """

    labels: NDArray[np.int64]
    scores: NDArray[np.float64]
    accuracies: NDArray[np.float64]
    answers: NDArray[np.int64]
    unswapped_accuracies: NDArray[np.float64]
    biases: NDArray[np.float64]


def measure_candidates(
    trainer: Trainer, split: Split, modal_labels: NDArray[np.int32], swap_model: SwapModel
) -> Candidates:
    """Runs the model once over `split`, without keeping a (questions, answers) matrix."""
    prior, device = trainer.dataset.prior, trainer.device
    remover = PriorRemover(prior, split.types, device)
    modal = torch.tensor(np.maximum(modal_labels, 0), dtype=torch.int64, device=device)[:, None]
    swap_answers = torch.tensor(swap_model.answers, device=device)
    score_sums = torch.zeros(prior.shape, device=device)

    def measure_batch(batch: Batch) -> list[Tensor]:
        scores = remover.compute_scores(
            trainer.model(batch), batch.rows, trainer.config.model.prior_removal
        )
        types, batch_modal = remover.get_types(batch.rows), modal[batch.rows]
        score_sums.index_add_(0, types, scores)
        rivals = scores.scatter(1, batch_modal, -torch.inf).topk(_RIVAL_COUNT).indices
        labels = torch.cat([batch_modal, rivals, swap_answers[types]], 1)
        accuracies = ((labels[..., None] == batch.labels[:, None]) * batch.scores[:, None]).sum(2)
        per_candidate = torch.cat([labels.float(), scores.gather(1, labels), accuracies], 1)
        return [scores.argmax(1).float(), batch.compute_accuracy(scores), *per_candidate.T]

    measured = trainer.measure_questions(split, measure_batch)
    labels, scores, accuracies = np.split(measured[2:].T, 3, axis=1)
    sums = score_sums.cpu().numpy().astype(np.float64)
    counts = np.bincount(split.types, minlength=len(prior))[:, None]
    biases = np.where(counts > 0, sums / np.maximum(counts, 1), sums.sum(0) / len(split))
    answers = measured[0].astype(np.int64)
    return Candidates(labels.astype(np.int64), scores, accuracies, answers, measured[1], biases)


def compute_swapped_accuracies(
    candidates: Candidates,
    types: NDArray[np.int32],
    modal_labels: NDArray[np.int32],
    biases: NDArray[np.float64],
    swap_model: SwapModel,
) -> NDArray[np.float64]:
    """Returns each question's accuracy, as a mean over its type's swap answers.

    In each swap, the modal answer and the swap answer exchange their `biases`. The modal answer's
    evidence, which is its score above its bias, shrinks with its lost training questions.
    """
    labels, rows = candidates.labels, np.arange(len(types))
    is_modal, modal_biases = labels == labels[:, :1], biases[types, labels[:, 0]]
    retained_fractions = swap_model.retained_fractions[types, labels[:, 0]]
    evidence = retained_fractions * (candidates.scores[:, 0] - modal_biases)
    scores = np.where(is_modal, (modal_biases + evidence)[:, None], candidates.scores)
    expected = np.zeros(len(types))
    for swaps, probabilities in zip(
        swap_model.answers[types].T, swap_model.probabilities[types].T, strict=True
    ):
        difference = modal_biases - biases[types, swaps]
        signs = (labels == swaps[:, None]).astype(float) - is_modal
        best = (scores + signs * difference[:, None]).argmax(1)
        expected += probabilities * candidates.accuracies[rows, best]
    expected *= retained_fractions > 0
    # Without its modal answer in the vocabulary, a question has no bias to exchange.
    return np.where(modal_labels >= 0, expected, candidates.unswapped_accuracies)
