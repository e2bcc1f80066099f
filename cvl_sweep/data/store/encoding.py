"""Splits a dataset's questions and encodes them as word ids and labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvl_sweep.bounds import MIN_SAMPLE_SIZE
from cvl_sweep.data import columns
from cvl_sweep.data.dataset import EXCLUDED, Dataset, OverlapPolicy
from cvl_sweep.data.readers.features.gather import Features
from cvl_sweep.data.readers.questions import Rows, concatenate
from cvl_sweep.data.vqa import splits, vocabulary
from cvl_sweep.data.vqa.accuracy import GroundTruth
from cvl_sweep.data.vqa.derived_fields import fill_derived_fields
from cvl_sweep.data.vqa.image_ids import assign_image_ids
from cvl_sweep.data.vqa.prior_shift import SplitKind, infer_split_kind
from cvl_sweep.errors import UserError

_MAX_OVERLAP_FRACTION = 0.01  # Published datasets have a few repeats. More show a mistake.


@dataclass(frozen=True)
class BuildOptions:
    """The options of an import, which the store's provenance records under these names."""

    split: str | None = None  # How to take a test set out of the training questions.
    seed: int = 0
    glove: Path | None = None
    min_answer_count: int = vocabulary.MIN_ANSWER_COUNT
    synthetic: bool = False
    calibration_size: int | None = None  # In questions. The default is validation's size.
    split_kind: SplitKind | None = None  # The default is inferred from the fit split.


@dataclass(frozen=True)
class EncodedDataset:
    """`questions` is the content of `questions.parquet`. See `Manifest` for the other fields."""

    questions: pa.Table
    counts: dict[str, int]
    words: list[str]
    answers: list[str]
    unanswered: list[str]
    proportional_size: float
    split_kind: SplitKind
    metric: str
    text_rules: dict[str, Any]
    notices: list[str]


def encode_dataset(
    dataset: Dataset, features: Features | None, options: BuildOptions
) -> EncodedDataset:
    """Without `features`, every image is assumed to exist, as a dry run needs."""
    if options.split and splits.TEST in dataset.evaluation:
        raise UserError("There is a test set already, and --split would give another. Choose one.")
    if not len(dataset.train.table):
        raise UserError("No questions are left to train on. List fewer in --eval-ids.")
    notices = list(dataset.notices)
    train, evaluation, image_ids = _complete_rows(dataset, features)
    is_excluded = np.zeros(len(train.table), bool)
    for name, rows in evaluation.items():
        is_repeat = _find_overlap(train, rows, dataset.overlap_policy) & ~is_excluded
        is_excluded |= is_repeat
        if is_repeat.any():
            notices.append(
                f"{train.locate(int(is_repeat.argmax()))}: training questions that are also in "
                f"{name} are left out of training, as {EXCLUDED}: {is_repeat.sum():,}."
            )
    held_out = {**evaluation, EXCLUDED: train.filter(is_excluded)}
    questions, proportional_size = _assign_splits(
        train.filter(~is_excluded).table, held_out, options
    )
    counts = _count_splits(questions, train, options)

    # Vocabularies come from the fit split alone.
    is_fit = columns.combine_chunks(pc.equal(questions["split"], splits.FIT))
    text_rules: dict[str, Any] = {"tokenizer": "unicode", "max_word_count": dataset.max_word_count}
    tokens = vocabulary.split_words(questions["question"], "unicode", dataset.max_word_count + 1)
    if cut_count := int((columns.get_list_lengths(tokens) > dataset.max_word_count).sum()):
        tokens = pc.list_slice(tokens, 0, dataset.max_word_count)
        notices.append(f"Questions cut to {dataset.max_word_count} words: {cut_count:,}.")
    words = vocabulary.build_word_vocabulary(tokens.filter(is_fit))
    modal_answers = questions["modal_answer"].filter(is_fit)
    answers = vocabulary.build_answer_vocabulary(
        modal_answers.filter(pc.not_equal(modal_answers, "")),
        options.min_answer_count,
        dataset.metric,
    )
    if len(answers) < 2:
        raise UserError(
            f"Fewer than two answers occur {options.min_answer_count} times among the fit "
            "questions, so there is nothing to learn. Lower --min-answer-count."
        )
    labels, scores = GroundTruth(questions, dataset.metric).compute_targets(answers)
    for name, column in {
        "image_row": columns.find_indices(questions["image_id"], image_ids),
        "words": vocabulary.encode_words(tokens, words),
        "labels": labels,
        "scores": scores,
    }.items():
        questions = questions.append_column(name, [column])
    split_kind = options.split_kind or infer_split_kind(
        questions.select(["question_type", "modal_answer"]).filter(is_fit),
        options.split,
        is_synthetic=options.synthetic,
    )
    unanswered = [name for name, rows in evaluation.items() if not rows.is_answered.any()]
    if EXCLUDED in counts:
        unanswered.append(EXCLUDED)
    return EncodedDataset(
        *(questions, counts, words, answers, unanswered),
        *(proportional_size, split_kind, dataset.metric, text_rules, notices),
    )


def _complete_rows(
    dataset: Dataset, features: Features | None
) -> tuple[Rows, dict[str, Rows], list[str]]:
    """Resolves image names and derives missing fields. Also returns the id of each image row."""
    sources = [dataset.train, *dataset.evaluation.values()]
    rows = concatenate(sources)
    if features is None:
        indices, names = columns.encode(rows.table["image_id"])
        image_ids = assign_image_ids(names)
    else:
        hint = "Add the file that holds that image to --features."
        indices = rows.find_image_rows(features.layout.source_names, hint, features.are_equal)
        image_ids = list(features.layout.ids)
    rows = rows.replace_column("image_id", pa.array(image_ids, pa.string()).take(indices))
    is_training = np.arange(len(rows.table)) < len(dataset.train.table)
    table = rows.table
    if dataset.derives_fields:
        table = fill_derived_fields(table, dataset.metric, is_training)
    ends = np.cumsum([len(source.table) for source in sources]).tolist()
    train, *evaluation = (
        Rows(table[end - len(source.table) : end], source.locate)
        for source, end in zip(sources, ends, strict=True)
    )
    return train, dict(zip(dataset.evaluation, evaluation, strict=True)), image_ids


def _find_overlap(train: Rows, evaluation: Rows, policy: OverlapPolicy) -> NDArray[np.bool_]:
    """Returns a mask of the training questions that `evaluation` also asks about the same image."""
    evaluation_images = columns.combine_chunks(evaluation.table["image_id"])
    is_candidate = columns.find_indices(train.table["image_id"], evaluation_images) >= 0
    if not is_candidate.any():
        return is_candidate
    candidates = train.table.filter(is_candidate)

    def build_keys(table: pa.Table, *names: str) -> pa.Array:
        fields = [*(table[name] for name in names), pc.utf8_lower(table["question"])]
        return columns.combine_chunks(pc.binary_join_element_wise(*fields, "\n"))

    def refuse(is_leaked: NDArray[np.bool_]) -> None:
        evaluation.refuse(
            is_leaked,
            "question {question_id} is also a training question",
            "Remove it from one of the two sets, or use --split to set some questions aside.",
        )

    keys, train_keys = (
        build_keys(t, "question_id", "image_id") for t in (evaluation.table, candidates)
    )
    refuse(columns.find_indices(keys, train_keys) >= 0)
    # VQA-CP is defined with repeated texts under different ids, and so keeps them.
    if policy == "keep":
        return np.zeros_like(is_candidate)
    keys, train_keys = (build_keys(table, "image_id") for table in (evaluation.table, candidates))
    is_leaked = columns.find_indices(keys, train_keys) >= 0
    if policy == "refuse" and is_leaked.mean() > _MAX_OVERLAP_FRACTION:
        refuse(is_leaked)
    is_repeat = is_candidate.copy()
    is_repeat[is_candidate] = columns.find_indices(train_keys, keys) >= 0
    return is_repeat


def _assign_splits(
    train: pa.Table, evaluation: Mapping[str, Rows], options: BuildOptions
) -> tuple[pa.Table, float]:
    """Returns all questions with a `split` column, and `Manifest.proportional_size`."""
    test_rng, hold_out_rng = np.random.default_rng(options.seed).spawn(2)
    held_out = {name: rows.table for name, rows in evaluation.items() if len(rows.table)}
    if not len(train):
        raise UserError("Every training question is also in an evaluation set. Check the files.")
    if options.split:
        is_test = splits.TEST_SPLITS[options.split](train, test_rng)
        held_out[splits.TEST], train = train.filter(is_test), train.filter(~is_test)
    indices, proportional_size = splits.hold_out(
        train["image_id"], hold_out_rng, options.calibration_size
    )
    tables = [train.append_column("split", pa.array(splits.TRAINING_SPLITS).take(indices))]
    for name, table in held_out.items():
        tables.append(table.append_column("split", pa.repeat(name, len(table))))
    return pa.concat_tables(tables), proportional_size


def _count_splits(questions: pa.Table, train: Rows, options: BuildOptions) -> dict[str, int]:
    """Returns each split's size, in the order of display. Refuses splits that are too small."""
    counts = {
        str(entry["values"]): entry["counts"].as_py() for entry in questions["split"].value_counts()
    }
    if splits.FIT not in counts and options.calibration_size:
        raise UserError(
            f"--calibration-size {options.calibration_size} leaves no questions to fit: only "
            f"{counts.get(splits.CALIBRATION, 0):,} remain after validation. Pass a smaller size."
        )
    if splits.FIT not in counts or counts.get(splits.CALIBRATION, 0) < MIN_SAMPLE_SIZE:
        raise UserError(
            f"{train.locate(0)} onwards: {len(train.table)} questions are too few. The bounds need "
            f"{MIN_SAMPLE_SIZE} for calibration, a tenth of the training set. Add more questions."
        )
    order = [name for name in (*splits.TRAINING_SPLITS, splits.TEST) if name in counts]
    return {name: counts[name] for name in (*order, *counts)}
