"""The `test/` metrics of each test set."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cvl_sweep.data.vqa import splits
from cvl_sweep.models import Batch
from cvl_sweep.models.intervention import Interventions
from cvl_sweep.training.evaluation.prior_removal import PriorRemover
from cvl_sweep.training.inputs.dataset import Split, TestSet
from cvl_sweep.training.trainer import Trainer

# A test set of more questions than the first is sampled, to about the second.
MAX_UNSAMPLED_COUNT, SAMPLE_COUNT = 20_000, 10_000


def sample_test_set(test: TestSet) -> TestSet:
    """Returns `test` itself if it is small, else the questions of a fixed sample of its images."""
    if len(test.split) <= MAX_UNSAMPLED_COUNT:
        return test
    images, codes = np.unique(test.split.images, return_inverse=True)
    ranks = np.random.default_rng(0).permutation(len(images))[codes]
    mask = ranks < len(images) * SAMPLE_COUNT / len(test.split)
    return replace(
        test,
        question_ids=None,
        split=Split(**{name: column[mask] for name, column in vars(test.split).items()}),
        answer_types={name: is_type[mask] for name, is_type in test.answer_types.items()},
    )


class Evaluator:
    """Scores a trainer's model on every test set that has answers."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._tests = trainer, trainer.dataset.tests
        self._samples = {name: sample_test_set(test) for name, test in self._tests.items()}
        self._is_image_seen = np.zeros(trainer.features.shape[0], bool)
        self._is_image_seen[trainer.questions.images] = True

    @property
    def is_sampling(self) -> bool:
        return any(self._samples[name] is not test for name, test in self._tests.items())

    def evaluate_tests(self, *, sampled: bool) -> dict[str, float]:
        """The `test/` metrics. With `sampled`, a large test set is scored on its sample."""
        metrics: dict[str, float] = {}
        for name, test in self._tests.items():
            scored = self._samples[name] if sampled else test
            values = self._evaluate_test(scored)
            if self._samples[name] is not test:
                values["scored_fraction"] = len(scored.split) / len(test.split)
            prefix = "test/" if name == splits.TEST else f"test/{name}/"
            metrics |= {prefix + key: float(value) for key, value in values.items()}
        return metrics

    def _evaluate_test(self, test: TestSet) -> dict[str, float]:
        """A test set's accuracy, beside what shows whether the model looked at the images."""
        model, device = self._trainer.model, self._trainer.device
        remover = PriorRemover(self._trainer.dataset.prior, test.split.types, device)
        removal = self._trainer.config.model.prior_removal

        def score_original_and_shuffled_images(batch: Batch) -> list[Tensor]:
            view, image_count = model.view(batch), len(batch.images.rows)
            # A batch is sorted by image, so the one half a batch away is another.
            partners = torch.arange(image_count, device=device).roll(image_count // 2)[None]
            u = torch.zeros(partners.shape, dtype=torch.float64, device=device)
            passes = model.combine_interventions(
                view, Interventions(view, partners, u, "image", True)
            )
            return [
                batch.compute_accuracy(
                    remover.compute_scores(model.classify(combined), batch.rows, removal)
                )
                for combined in passes
            ]

        scores, shuffled = self._trainer.measure_questions(
            test.split, score_original_and_shuffled_images
        )
        is_seen = self._is_image_seen[test.split.images]
        masks = {**test.answer_types, "seen_images": is_seen, "unseen_images": ~is_seen}
        return {
            "accuracy": scores.mean(),
            "risk": 1 - scores.mean(),
            **{f"accuracy_{key}": scores[mask].mean() for key, mask in masks.items() if mask.any()},
            "accuracy_shuffled_images": shuffled.mean(),
            **test.blind,
        }
