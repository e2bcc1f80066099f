"""What a finished trial keeps of its best epoch: test predictions and a trade-off curve."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from cvl_sweep.data.vqa.splits import TEST
from cvl_sweep.models import Batch
from cvl_sweep.results.files.predictions import write_predictions
from cvl_sweep.results.files.tradeoff import PRIOR_REMOVALS, BlockScores, Curve, write_curve
from cvl_sweep.training.evaluation.prior_removal import PriorRemover
from cvl_sweep.training.inputs.dataset import Split
from cvl_sweep.training.trainer import Trainer


def write_final_results(trainer: Trainer, directory: Path) -> None:
    """Writes nothing without a test set. A refit has no validation, and so no curve."""
    dataset, configured_removal = trainer.dataset, trainer.config.model.prior_removal
    if (test := dataset.tests.get(TEST)) is None:
        return
    removals = sorted({*PRIOR_REMOVALS, configured_removal})
    labels, confidences, *test_scores = _measure_curve(trainer, test.split, removals)
    curve = None
    if not trainer.config.train.refit_epochs:
        validation_scores = _measure_curve(trainer, dataset.validation, removals)[2:]
        curve = Curve(
            np.array(removals),
            BlockScores.from_questions(validation_scores, dataset.validation.images),
            BlockScores.from_questions(np.stack(test_scores), test.split.images),
        )
    trainer.features.verify_source()
    if curve is not None:
        write_curve(directory, curve)
    if test.question_ids is not None:
        predictions = {
            "question_id": test.question_ids,
            "answer": pa.array(dataset.answers).take(labels.astype(np.int64)),
            "confidence": confidences.astype(np.float32),
            "score": test_scores[removals.index(configured_removal)].astype(np.float32),
        }
        write_predictions(directory, pa.table(predictions))


def _measure_curve(trainer: Trainer, split: Split, removals: list[float]) -> NDArray[np.float64]:
    """Returns rows of the model's own answers, their confidences, and each removal's accuracies."""
    model, remover = trainer.model, PriorRemover(trainer.dataset.prior, split.types, trainer.device)

    def measure_batch(batch: Batch) -> list[Tensor]:
        combined = model.combine(model.view(batch))
        logits = model.classify(combined)
        scores, log_prior = (
            remover.compute_scores(logits, batch.rows, 0),
            remover.get_log_prior(batch.rows),
        )
        labels = scores.sub(log_prior, alpha=trainer.config.model.prior_removal).argmax(1)
        confidences = (
            model.log_likelihoods(combined, replace(batch, labels=labels[:, None]))
            .exp()[:, 0]
            .float()
        )
        buffer = torch.empty_like(scores)
        accuracies = [
            batch.compute_accuracy(torch.sub(scores, log_prior, alpha=removal, out=buffer))
            for removal in removals
        ]
        return [labels.float(), confidences, *accuracies]

    return trainer.measure_questions(split, measure_batch)
