"""A batch as a model receives it: every image once, with its questions in a row of slots."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from cvl_sweep.models.questions.packing import Packing
from cvl_sweep.models.questions.prefixes import Prefixes
from cvl_sweep.models.questions.texts import QuestionTexts


@dataclass(frozen=True)
class Images:
    """The images of a batch.

    Attributes:
        rows: (images,): each image's row in the store. Equal rows are the same image.
        regions: (images, regions, dim): the features, padded with zeros.
        counts: (images,): the number of real regions, or None if no image has padding.
    """

    rows: NDArray[np.int32]
    regions: Tensor
    counts: Tensor | None

    def padding(self) -> Tensor:
        """Returns a boolean (images, regions) mask that is true for padding."""
        if self.counts is None:
            return self.regions.new_zeros(self.regions.shape[:2], dtype=torch.bool)
        slots = torch.arange(self.regions.shape[1], device=self.regions.device)
        return slots >= self.counts[:, None]


@dataclass(frozen=True)
class Batch:
    """Questions, grouped by image. Tensors are on the model's device.

    Attributes:
        images: Every image once.
        width: The number of question slots for each image.
        slots: (questions,): ascending indices into a grid of images × `width`.
        offsets: (images + 1,): each image's first question, then the number of questions.
        image_rows: (questions,): the row in the store of each question's image.
        rows: (questions,): each question's index in its split.
        words: (questions, words): indices into `Sizes.vocabulary`, padded with -1.
        prefixes: The questions as a prefix tree. None where shapes must not vary, as on a GPU.
        packing: The questions packed for the fused kernels, if those are in use.
        labels: (questions, labels): the answers that score, padded with answer 0.
        scores: (questions, labels): their soft scores, padded with 0.
        text_column: The source of `texts`.
        encodings: (questions, `Sizes.encoder.width`): the output of the pretrained text encoder,
            if `model.backbone` names one.
    """

    images: Images
    width: int
    slots: Tensor
    offsets: Tensor
    image_rows: NDArray[np.int32]
    rows: Tensor
    words: Tensor
    prefixes: Prefixes | None
    packing: Packing | None
    labels: Tensor
    scores: Tensor
    text_column: QuestionTexts
    encodings: Tensor | None = None

    @property
    def texts(self) -> list[str]:
        """The questions as they were written."""
        return self.text_column.to_list()

    @property
    def word_mask(self) -> Tensor:
        """A boolean (questions, words) mask that is true for the real words of `words`."""
        return self.words >= 0

    @property
    def image_indices(self) -> Tensor:
        """(questions,): the index in `images` of each question's image."""
        return self.slots // self.width

    @property
    def has_answer(self) -> Tensor:
        """(questions,): false where no answer of the question is in the vocabulary."""
        return self.scores.sum(1) > 0

    def normalize_scores(self) -> Tensor:
        """Returns `scores` with rows that sum to 1, or to 0 where `has_answer` is false."""
        return functional.normalize(self.scores, p=1)

    def compute_accuracy(self, logits: Tensor) -> Tensor:
        """Returns the VQA score of each top answer: (questions,). NaN if the model diverged."""
        top_logits, answers = logits.max(1, keepdim=True)
        return ((self.labels == answers) * self.scores).sum(1) + 0 * top_logits[:, 0]

    def find_partner_questions(self, pool: "Batch", partners: Tensor) -> Tensor:
        """Returns, for each question, the index in `pool` of a question about its partner image.

        `partners` is (..., images), with indices into `pool.images`. The result is
        (..., questions).
        """
        first_slots = partners[..., self.image_indices] * pool.width
        first = torch.searchsorted(pool.slots, first_slots)
        question_counts = torch.searchsorted(pool.slots, first_slots + pool.width) - first
        return first + self.slots % self.width % question_counts
