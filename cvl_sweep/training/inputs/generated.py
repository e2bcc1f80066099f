"""A synthetic dataset with VQA-CP's shapes, for measuring speed. Its values carry no signal."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cvl_sweep.data import columns
from cvl_sweep.training.inputs.dataset import Dataset, Split, TestSet
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from cvl_sweep.training.inputs.priors import compute_answer_prior

REGION_COUNT, REGION_WIDTH = 36, 2048
ANSWER_COUNT, WORD_COUNT, TYPE_COUNT, LABEL_COUNT = 2274, 8000, 65, 10
QUESTIONS_PER_IMAGE = 438_183 / 121_000  # Of VQA-CP v2's training set.
# How many of some 48,000 VQA v2 questions have 1, 2, ... 14 words.
_LENGTH_COUNTS = np.array(
    [0, 5, 1275, 7083, 13417, 9181, 7567, 4767, 2097, 1197, 675, 344, 192, 226]
)
_DISTINCT_IMAGE_COUNT = 256


def generate_words(question_count: int, rng: np.random.Generator) -> NDArray[np.int32]:
    """Questions with VQA's lengths and random words, padded with -1."""
    probabilities = _LENGTH_COUNTS / _LENGTH_COUNTS.sum()
    lengths = 1 + rng.choice(len(probabilities), question_count, p=probabilities)
    return columns.pad_rows(
        rng.integers(WORD_COUNT, size=lengths.sum(), dtype=np.int32), lengths, -1
    )


def generate_regions(image_count: int, device: torch.device) -> Tensor:
    """float16 features on `device`. A few hundred images repeat, each time in its own memory."""
    shape = (min(image_count, _DISTINCT_IMAGE_COUNT), REGION_COUNT, REGION_WIDTH)
    distinct = (3 * torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 1).relu_()
    indices = torch.arange(image_count, device=device) % len(distinct)
    return distinct.half().to(device).index_select(0, indices)


def generate_split(words: NDArray[np.int32], images: range, rng: np.random.Generator) -> Split:
    """Every image has a question, and the rest fall unevenly: most get few, and some get dozens."""
    question_count, image_count = len(words), len(images)
    popularity = rng.dirichlet(np.ones(image_count))
    extra = rng.choice(image_count, question_count - image_count, p=popularity)
    scores = np.zeros((question_count, LABEL_COUNT), np.float32)
    scores[:, :2] = 1, 0.3
    labels = rng.integers(ANSWER_COUNT - 1, size=(question_count, 1)) + np.arange(LABEL_COUNT)
    return Split(
        images=images.start + np.concatenate([np.arange(image_count), extra]).astype(np.int32),
        words=words,
        labels=labels * (scores > 0),
        scores=scores,
        types=rng.integers(TYPE_COUNT, size=question_count, dtype=np.int32),
    )


def wrap_regions(regions: Tensor) -> FeatureBank:
    """A bank that reads `regions` where they are, on the CPU or on a GPU."""
    counts = np.full(len(regions), REGION_COUNT, np.int32)
    if regions.is_cuda:  # The host array only gives the shape, so its pages are never allocated.
        return FeatureBank(np.empty(regions.shape, np.float16), counts, regions.device, 1, regions)
    return FeatureBank(regions.numpy(), counts, regions.device)


def build_dataset(
    features: FeatureBank,
    fit: Split,
    validation: Split | None = None,
    calibration: Split | None = None,
    test: Split | None = None,
) -> Dataset:
    """`fit` stands in for a missing validation or calibration split."""
    validation = validation or fit
    return Dataset(
        fingerprint="generated",
        features=features,
        extractor={},
        words=[""] * WORD_COUNT,
        answers=[""] * ANSWER_COUNT,
        prior=compute_answer_prior(fit.types, fit.labels, fit.scores, (TYPE_COUNT, ANSWER_COUNT)),
        glove=None,
        fit=fit,
        load_all_training=lambda: fit,
        validation=validation,
        shift_weights=np.full(len(validation), 1 / len(validation)),
        calibration=calibration or fit,
        tests={"test": TestSet(test, {}, {})} if test else {},
    )
