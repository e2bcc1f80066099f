"""Synthetic inputs with VQA-CP's shapes. Their values carry no signal; only their sizes matter."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from cvl_sweep.data import columns
from cvl_sweep.data.store.store import Store
from cvl_sweep.data.vqa import vocabulary
from cvl_sweep.models.questions.texts import QuestionTexts
from cvl_sweep.training.inputs import generated
from cvl_sweep.training.inputs.dataset import Dataset

# VQA-CP v2, once validation and calibration are held out of its training set.
FIT_COUNT, HELD_OUT_COUNT, TEST_COUNT = 404_810, 20_000, 225_204
TEST_IMAGE_COUNT = 98_000
_DISTINCT_TEXT_COUNT = 150_000


def count_images(question_count: int) -> int:
    return round(question_count / generated.QUESTIONS_PER_IMAGE)


VQACP_IMAGE_COUNT = count_images(FIT_COUNT) + 2 * count_images(HELD_OUT_COUNT)


def sample_words(store: Path, question_count: int, rng: np.random.Generator) -> np.ndarray:
    """Questions drawn at random from a store, so that they share prefixes as real ones do."""
    texts = Store.open(store).read_questions(["question"])["question"]
    rows = rng.choice(len(texts), question_count, question_count > len(texts))
    split = vocabulary.split_words(texts.take(rows))
    codes, _ = columns.encode(split.flatten())
    return columns.pad_rows(codes % generated.WORD_COUNT, columns.get_list_lengths(split), -1)


def build_fit_dataset(question_count: int, regions: Tensor, store: Path | None = None) -> Dataset:
    """A dataset of fit questions alone, worded as those of `store`, or at random."""
    rng = np.random.default_rng(0)
    if store:
        words = sample_words(store, question_count, rng)
    else:
        words = generated.generate_words(question_count, rng)
    fit = generated.generate_split(words, range(count_images(question_count)), rng)
    # A pretrained encoder reads these. The cost of a step does not depend on their content.
    texts = pa.array([f"question {index % _DISTINCT_TEXT_COUNT}" for index in range(len(fit))])
    fit = replace(fit, texts=QuestionTexts.from_column(texts))
    return generated.build_dataset(generated.wrap_regions(regions), fit)


def build_vqacp_dataset(regions: Tensor) -> Dataset:
    """All four splits at VQA-CP's size. `regions` has VQACP_IMAGE_COUNT images."""
    rng, splits, start = np.random.default_rng(0), [], 0
    for question_count in (FIT_COUNT, HELD_OUT_COUNT, HELD_OUT_COUNT):
        images = range(start, start := start + count_images(question_count))
        splits.append(
            generated.generate_split(generated.generate_words(question_count, rng), images, rng)
        )
    test_words = generated.generate_words(TEST_COUNT, rng)
    test = generated.generate_split(test_words, range(TEST_IMAGE_COUNT), rng)
    return generated.build_dataset(generated.wrap_regions(regions), *splits, test)


def write_questions(directory: Path, question_count: int, image_count: int) -> tuple[Path, Path]:
    """VQA's two files, with ten answers to a question, drawn from 30,000 with a long tail."""
    rng, paths = (
        np.random.default_rng(0),
        (directory / "questions.json", directory / "annotations.json"),
    )
    wording = generated.generate_words(question_count, rng).tolist()
    modal_answers, other_answers = (
        rng.zipf(1.3, (question_count, 1)) % 30_000,
        rng.zipf(1.3, (question_count, 10)) % 30_000,
    )
    answer_lists = np.where(
        rng.random((question_count, 10)) < 0.7, modal_answers, other_answers
    ).tolist()
    format_answer = '{{"answer": "a{}", "answer_confidence": "yes", "answer_id": {}}}'.format
    questions, annotations = [], []
    for index, (words, answers) in enumerate(zip(wording, answer_lists, strict=True)):
        ids = f'"image_id": {index % image_count}, "question_id": {index}'
        text = " ".join(f"w{word}" for word in words if word >= 0)
        questions.append(f'{{{ids}, "question": "{text}?"}}')
        annotations.append(
            f'{{{ids}, "question_type": "t{index % generated.TYPE_COUNT}", '
            f'"answer_type": "other", "multiple_choice_answer": "a{answers[0]}", '
            f'"answers": [{", ".join(map(format_answer, answers, range(1, 11)))}]}}'
        )
    for path, records in zip(paths, (questions, annotations), strict=True):
        path.write_text(f'{{"{path.stem}": [{", ".join(records)}]}}')
    return paths


def write_images(directory: Path, image_count: int) -> Path:
    """JPEG files of COCO's usual size: noise, smoothed so that it compresses as photographs do."""
    from PIL import Image

    directory.mkdir()
    rng = np.random.default_rng(0)
    for index in range(image_count):
        if index < 200:
            noise = Image.fromarray(rng.integers(256, size=(120, 160, 3), dtype=np.uint8))
            noise.resize((640, 480)).save(directory / f"{index}.jpg", quality=90)
        else:
            (directory / f"{index}.jpg").hardlink_to(directory / f"{index % 200}.jpg")
    return directory


def generate_store(directory: Path, question_count: int) -> Path:
    from cvl_sweep.data.readers.features.entry import Entry
    from cvl_sweep.data.readers.features.gather import Features
    from cvl_sweep.data.readers.vqa_json import read_pair
    from cvl_sweep.data.store.build import BuildOptions, build_store

    regions = generated.generate_regions(count_images(question_count), torch.device("cpu")).numpy()
    entries = [Entry(str(row), *image.shape, "", image.copy) for row, image in enumerate(regions)]
    rows = read_pair(*write_questions(directory.parent, question_count, len(regions)))
    build_store(
        directory,
        rows,
        {},
        Features.from_entries(entries, []),
        BuildOptions("random", min_answer_count=1, synthetic=True),
        {},
    )
    return directory
