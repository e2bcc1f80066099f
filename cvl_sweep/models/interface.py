"""The interface through which any method can train any model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from cvl_sweep import kernels
from cvl_sweep.models.batch import Batch
from cvl_sweep.models.intervention import Interventions, Target, mix_images, mix_questions
from cvl_sweep.models.questions.pretrained import EncoderInfo
from cvl_sweep.models.view import View
from cvl_sweep.spec.config import ModelConfig


@dataclass(frozen=True)
class Sizes:
    """What a model needs to know about its dataset.

    Attributes:
        words: The size of the question vocabulary.
        answers: The number of answers, which is the number of logits.
        regions: The maximum number of regions in an image.
        dim: The width of a region's features.
        vocabulary: The word of each id in `Batch.words`. Word 0 is `<unk>`.
        answer_vocabulary: The answer of each logit.
        encoder: The pretrained text encoder that `model.backbone` names, if it names one.
    """

    words: int
    answers: int
    regions: int
    dim: int
    vocabulary: Sequence[str] = field(default=(), repr=False)
    answer_vocabulary: Sequence[str] = field(default=(), repr=False)
    encoder: EncoderInfo | None = None


class Model(nn.Module):
    """Base class of models. The logits are `classify(combine(view(batch)))`.

    A subclass sets `classifier` and implements `combine`. If it reads the questions, it also sets
    `asked_width` and implements `ask`.

    Args:
        config: The `model` section of the trial's settings.
        sizes: The dataset's sizes and vocabularies.

    Attributes:
        classifier: The last layer, from the width of `combine`'s result to `sizes.answers`.
        asked_width: The size of the last axis of `ask`'s result.
        dataset_sizes: The argument `sizes`.
    """

    classifier: nn.Linear
    asked_width = 1

    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__()
        self.dataset_sizes = sizes

    def word_vectors(self) -> Tensor | None:
        """Returns the (`sizes.words`, `config.embedding`) table for GloVe to fill, if any."""
        return None

    def augment(self, batch: Batch) -> Batch:
        """Returns `batch` with random augmentation. Called in training only."""
        return batch

    def see(self, regions: Tensor) -> Tensor | None:
        """Maps (images, regions, dim) to (images, regions, width), which becomes `view.keys`.

        The map must be affine, because an intervention mixes its results in place of its inputs.
        """
        return None

    def ask(self, batch: Batch) -> Tensor:
        """Encodes the questions, as `view.asked`.

        Returns:
            (questions, `asked_width`), or a token sequence: (questions, tokens, `asked_width`).
        """
        return batch.scores.new_zeros(len(batch.scores), self.asked_width)

    def get_token_mask(self, batch: Batch) -> Tensor:
        """Returns a boolean (questions, tokens) mask of the real tokens, as `view.asked_mask`.

        Called only if `ask` returns tokens. Override it unless they are those of `batch.words`.
        """
        return batch.word_mask

    def combine(self, view: View) -> Tensor:
        """Returns the classifier's input: (questions, `classifier.in_features`).

        Read the inputs through `view`, and not `view.batch`, which interventions do not change.
        """
        raise NotImplementedError

    def classify(self, combined: Tensor) -> Tensor:
        """Maps the result of `combine` to float32 logits: (questions, answers)."""
        return self.classifier(combined).float()

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns (questions,): binary cross-entropy on soft scores, summed over answers."""
        label_terms = (logits.gather(1, batch.labels) * batch.scores).sum(1)
        return functional.softplus(logits).sum(1) - label_terms

    def log_likelihoods(self, combined: Tensor, batch: Batch) -> Tensor:
        """Returns (questions, labels): the log-probability of every answer in `batch.labels`."""
        rows = functional.embedding(batch.labels, self.classifier.weight)
        logits = (rows * combined.unsqueeze(-2)).sum(-1)
        if self.classifier.bias is not None:
            logits = logits + self.classifier.bias[batch.labels]
        return functional.logsigmoid(logits)

    def combine_interventions(self, view: View, interventions: Interventions) -> Tensor:
        """Returns `combine` under every intervention: (passes, questions, width). No gradient."""
        return torch.stack([self.combine(mixed) for mixed in interventions.iter_views(view)])

    def stack_log_likelihoods(self, combined: Tensor, batch: Batch) -> Tensor:
        """Returns `log_likelihoods` of interventions's result: (passes, questions, labels)."""
        return torch.stack([self.log_likelihoods(one_pass, batch) for one_pass in combined])

    def build_mixer(
        self, view: View, partner: Tensor, target: Target
    ) -> Callable[[Tensor], Tensor]:
        """Returns `combine` as a differentiable function of u, which is (questions,).

        While u requires a gradient, the function need not give one to the model's parameters.

        Args:
            view: The observations.
            partner: (images,): the index in `view` of the image that each one is mixed with.
            target: Which inputs are mixed.
        """
        base = view if target == "question" else view.ungroup()

        def combine_mixed(u: Tensor) -> Tensor:
            mixed = base
            if target != "question":
                mixed = mix_images(mixed, view, partner[view.batch.image_indices], u)
            if target != "image":
                mixed = mixed.copy_questions(mix_questions(view, view, partner, u))
            return self.combine(mixed)

        return combine_mixed

    def view(self, batch: Batch) -> View:
        """Runs `ask` and `see`, whose results every intervention on `batch` reuses."""
        region_branch = kernels.fork("regions")
        asked = self.ask(batch)
        mask = self.get_token_mask(batch) if asked.ndim == 3 else None
        with region_branch:
            return View(batch, self.see(batch.images.regions), asked, asked_mask=mask)

    def forward(self, batch: Batch) -> Tensor:
        """Returns the logits: (questions, answers)."""
        return self.classify(self.combine(self.view(batch)))


def compute_softmax_losses(logits: Tensor, batch: Batch) -> Tensor:
    """Returns (questions,): cross-entropy against the normalised scores; 0 without an answer."""
    return -(logits.log_softmax(1).gather(1, batch.labels) * batch.normalize_scores()).sum(1)
