"""A bounded random sample of the questions that a model fixed or broke, with their images."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cvl_sweep.data import columns
from cvl_sweep.data.extract.images import ImageSource
from cvl_sweep.report.errors.differences import Difference
from cvl_sweep.report.errors.questions import Questions

MAX_EXAMPLE_COUNT, MAX_ILLUSTRATED_COUNT = 240, 60
MAX_TEXT_LENGTH = 300
_THUMBNAIL_SIZE, _JPEG_QUALITY = (220, 220), 75

AttentionRenderer = Callable[[Path, Mapping[str, Image.Image]], Mapping[str, Image.Image]]
"""Takes a trial directory and images by question id. Returns those it drew attention on."""


@dataclass(frozen=True)
class Illustrator:
    """The images by id, and a function that draws a trial's attention on them."""

    images: Mapping[str, ImageSource]
    render_attention: AttentionRenderer


@dataclass(frozen=True)
class Answer:
    label: str  # The model's.
    text: str
    score: float
    image_uri: str  # A data URI, or empty.
    has_attention: bool


@dataclass(frozen=True)
class Example:
    question_id: str
    question: str
    question_type: str
    ground_truth: str
    outcome: str  # `fixed` or `broke`.
    answers: list[Answer] = field(default_factory=list)  # The model's, then the baseline's.


def sample_examples(
    differences: Sequence[Difference], questions: Questions, illustrator: Illustrator | None
) -> list[Example]:
    """Returns an equal number of examples for each model. Questions with an image come first."""
    max_count = MAX_ILLUSTRATED_COUNT if illustrator else MAX_EXAMPLE_COUNT
    image_ids = list(illustrator.images) if illustrator else []
    has_image = columns.find_indices(questions.test["image_id"], image_ids) >= 0
    examples = []
    for difference in differences[:max_count]:
        indices = np.random.default_rng(0).permutation(
            np.concatenate([difference.fixed, difference.broken])
        )
        indices = indices[np.argsort(~has_image[indices], kind="stable")]
        sample = indices[: max(1, max_count // len(differences))]
        examples += _build_examples(difference, questions, sample, illustrator)
    return examples


def _build_examples(
    difference: Difference,
    questions: Questions,
    indices: NDArray[np.intp],
    illustrator: Illustrator | None,
) -> list[Example]:
    rows = questions.test.take(indices).to_pylist()
    examples = [
        Example(
            row["question_id"],
            row["question"][:MAX_TEXT_LENGTH],
            row["question_type"],
            row["modal_answer"][:MAX_TEXT_LENGTH],
            "fixed" if is_fixed else "broke",
        )
        for row, is_fixed in zip(rows, np.isin(indices, difference.fixed), strict=True)
    ]
    images = {
        row["question_id"]: illustrator.images[row["image_id"]].load()
        for row in rows
        if illustrator and row["image_id"] in illustrator.images
    }
    for label, run in zip(difference.labels, difference.runs, strict=True):
        assert run.predictions is not None
        overlays: Mapping[str, Image.Image] = {}
        if illustrator and images and run.directory:
            overlays = illustrator.render_attention(run.directory, images)
        predictions = run.predictions.take(indices).to_pylist()
        for example, prediction in zip(examples, predictions, strict=True):
            key = prediction["question_id"]
            image = overlays.get(key, images.get(key))
            text, image_uri = prediction["answer"][:MAX_TEXT_LENGTH], _encode_thumbnail(image)
            example.answers.append(
                Answer(label, text, prediction["score"], image_uri, key in overlays)
            )
    return examples


def _encode_thumbnail(image: Image.Image | None) -> str:
    if image is None:
        return ""
    thumbnail, encoded = image.copy(), io.BytesIO()
    thumbnail.thumbnail(_THUMBNAIL_SIZE)
    thumbnail.save(encoded, "JPEG", quality=_JPEG_QUALITY)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
