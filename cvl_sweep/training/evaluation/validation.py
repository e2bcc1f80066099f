"""The `val/` metrics, and the certificate under swapped priors, whose biases validation gives."""

import numpy as np
from numpy.typing import NDArray

from cvl_sweep import metrics as names
from cvl_sweep.bounds import Examples, compute_shifted_metrics
from cvl_sweep.training.evaluation.swapped import compute_swapped_accuracies, measure_candidates
from cvl_sweep.training.inputs.dataset import Dataset
from cvl_sweep.training.inputs.priors import find_blind_answers
from cvl_sweep.training.inputs.swap_model import SwapModel
from cvl_sweep.training.trainer import Trainer


def evaluate_validation(trainer: Trainer) -> dict[str, float]:
    """A refit has trained on validation, so it has no such metrics."""
    if trainer.config.train.refit_epochs:
        return {}
    dataset = trainer.dataset
    split, swap_model = dataset.validation, dataset.swap_model or _build_empty_swap_model(dataset)
    labels = swap_model.validation_labels
    candidates = measure_candidates(trainer, split, labels, swap_model)
    accuracy = swapped_accuracy = float(candidates.unswapped_accuracies.mean())
    if (weights := swap_model.type_weights[split.types]).any():
        accuracies = compute_swapped_accuracies(
            candidates, split.types, labels, candidates.biases, swap_model
        )
        swapped_accuracy = float(np.average(accuracies, weights=weights))
    blind_answers = find_blind_answers(dataset.prior)
    return {
        names.VAL_ACCURACY: accuracy,
        # Not `@`: BLAS would start a thread for each core, and leave them spinning.
        names.VAL_SHIFTED: float((candidates.unswapped_accuracies * dataset.shift_weights).sum()),
        names.VAL_SWAPPED: swapped_accuracy,
        names.VAL_HARMONIC: names.compute_harmonic_mean(accuracy, swapped_accuracy),
        names.TOP_ANSWERS_FRACTION: _compute_top_two_fraction(candidates.answers),
        names.TOP_LABELS_FRACTION: _compute_top_two_fraction(labels),
        names.BLIND_PRIOR_VAL: split.compute_accuracy(blind_answers["prior"][split.types]),
        names.BLIND_INVERTED_VAL: split.compute_accuracy(
            blind_answers["inverted_prior"][split.types]
        ),
        **_certify_swapped_risk(trainer, swap_model, candidates.biases),
    }


def _build_empty_swap_model(dataset: Dataset) -> SwapModel:
    """For a dataset that was generated in memory, without modal answers."""
    zeros = np.zeros((len(dataset.prior), 1))
    labels = (
        split.labels[:, 0].astype(np.int32) for split in (dataset.validation, dataset.calibration)
    )
    return SwapModel(
        zeros.astype(np.int64), zeros, zeros[:, 0], np.zeros(dataset.prior.shape), *labels
    )


def _compute_top_two_fraction(labels: NDArray[np.integer]) -> float:
    return float(np.sort(np.bincount(labels[labels >= 0]))[-2:].sum() / len(labels))


def _certify_swapped_risk(
    trainer: Trainer, swap_model: SwapModel, biases: NDArray[np.float64]
) -> dict[str, float]:
    """The swaps come from fit and `biases` from validation, so calibration is independent."""
    dataset, config = trainer.dataset, trainer.config.method
    split, labels = dataset.calibration, swap_model.calibration_labels
    if not (weights := swap_model.type_weights[split.types]).any():
        return {}
    candidates = measure_candidates(trainer, split, labels, swap_model)
    accuracies = compute_swapped_accuracies(candidates, split.types, labels, biases, swap_model)
    losses = np.clip(1 - accuracies, 0, 1)
    examples = Examples(losses, np.ones(len(split)), split.images, dataset.calibration_design)
    return compute_shifted_metrics(examples, weights, config.gamma, config.log_cover)
