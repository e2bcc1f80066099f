"""Scores a file of predictions against a store, or against a file of ground-truth answers."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvl_sweep.data import columns
from cvl_sweep.data.readers.datasets import open_question_file, parse_question_file
from cvl_sweep.data.readers.predictions import Predictions, read_predictions
from cvl_sweep.data.readers.questions import Rows
from cvl_sweep.data.readers.tables.cells import replace_decimal_commas
from cvl_sweep.data.readers.tables.json_file import JsonFile
from cvl_sweep.data.readers.vqa_json import is_annotation_file, parse_annotations
from cvl_sweep.data.store.store import Store
from cvl_sweep.data.vqa.accuracy import GroundTruth
from cvl_sweep.data.vqa.derived_fields import fill_derived_fields, infer_metric
from cvl_sweep.data.vqa.image_ids import ImageIndex
from cvl_sweep.errors import UserError


def score_answers(store: Store, questions: pa.Table, answers: pa.Array) -> NDArray[np.float64]:
    """Returns the score of `answers[i]` for row i of `questions`, by the store's metric."""
    return GroundTruth(questions, store.manifest.metric).score(np.arange(len(questions)), answers)


def score_predictions(
    store: Store, predictions_path: Path, split: str = "test", *, subset: bool = False
) -> pa.Table:
    """Returns `question_id`, `answer` and `score` for one split, in the store's order.

    Raises:
        UserError: If a prediction is repeated or is for another split, or if a question has no
            prediction and `subset` is false.
    """
    scored = _score_split(store, predictions_path, split, subset)
    return scored.select(["question_id", "answer", "score"])


def score_store(store: Store, predictions_path: Path, split: str, subset: bool) -> dict[str, Any]:
    """Returns accuracy in percent: `overall`, and by `answer_type` and `question_type`."""
    return _summarize(_score_split(store, predictions_path, split, subset), store.manifest.metric)


def score_files(
    annotations_path: Path, predictions_path: Path, subset: bool = False, metric: str | None = None
) -> dict[str, Any]:
    """As `score_store`, for answers in any dataset layout. Adds `subsets` where it has them."""
    predictions, file = read_predictions(predictions_path), open_question_file(annotations_path)
    if isinstance(file, JsonFile) and is_annotation_file(file):
        dataset = parse_annotations(file)
    else:
        dataset = parse_question_file(file)
    rows = dataset.rows
    if not rows.is_answered.any():
        raise UserError(f"{annotations_path}: has no answers. Pass a file that has them.")
    metric = metric or dataset.metric or infer_metric(rows.table)
    rows = Rows(fill_derived_fields(rows.table, metric, rows.is_answered), rows.locate)
    predicted = _key_by_question(predictions, rows)
    predicted.refuse(
        ~_is_in(predicted.table, rows.table),
        "question {question_id} has no annotation",
        f"Check that {annotations_path} is of the same split.",
    )
    scored = _join_and_score(rows.filter(rows.is_answered), predicted, predictions, metric, subset)
    subsets = {
        name: _is_in(scored, rows.table.filter(mask)) for name, mask in dataset.subsets.items()
    }
    return _summarize(scored, metric, subsets)


def _is_in(table: pa.Table, other: pa.Table) -> NDArray[np.bool_]:
    ids = columns.combine_chunks(other["question_id"])
    return columns.find_indices(table["question_id"], ids) >= 0


def _score_split(store: Store, predictions_path: Path, split: str, subset: bool) -> pa.Table:
    manifest = store.manifest
    if split not in manifest.questions or split in manifest.unanswered:
        answered = [name for name in manifest.questions if name not in manifest.unanswered]
        raise UserError(
            f"{store.directory}: has no split {split} with answers. "
            f"Pass --split with one of {', '.join(answered)}."
        )
    predictions, table = read_predictions(predictions_path), store.read_questions()
    by_split = {name: table.filter(pc.field("split") == name) for name in manifest.questions}
    questions = Rows(by_split[split], lambda row: f"{store.directory}, split {split}")
    predicted = _key_by_question(predictions, questions)
    # Predictions for a whole set also serve each of its subsets, such as VQA-CE's.
    supersets = [name for name in manifest.test_sets if _contains(by_split[name], questions.table)]
    omitted = manifest.provenance.get("omitted_ids", {})
    accepted: list[str] = []
    for name in {split, *supersets}:
        accepted += [*by_split[name]["question_id"].to_pylist(), *omitted.get(name, [])]
    _refuse_other_splits(predicted, accepted, by_split, split)
    return _join_and_score(questions, predicted, predictions, manifest.metric, subset)


def _contains(table: pa.Table, other: pa.Table) -> bool:
    indices = columns.find_indices(
        other["question_id"], columns.combine_chunks(table["question_id"])
    )
    return bool((indices >= 0).all()) and table["question"].take(indices) == other["question"]


def _refuse_other_splits(
    predicted: Rows, accepted_ids: Collection[str], by_split: Mapping[str, pa.Table], split: str
) -> None:
    is_foreign = columns.find_indices(predicted.table["question_id"], list(accepted_ids)) < 0
    if not is_foreign.any():
        return
    for name, table in by_split.items():
        predicted.refuse(
            is_foreign & _is_in(predicted.table, table),
            f"question {{question_id}} belongs to the split {name}, and not to {split}",
            f"Pass --split {name}, or predictions for {split} only.",
        )
    problem = "question {question_id} is not in the store"
    predicted.refuse(is_foreign, problem, "Check that the predictions are for this dataset.")


def _key_by_question(predictions: Predictions, questions: Rows) -> Rows:
    """Returns the predictions with a unique `question_id` in each row."""
    rows = predictions.rows
    if predictions.is_keyed_by_image:
        names = rows.table["question_id"].to_pylist()
        matches = ImageIndex(questions.table["image_id"].to_pylist()).find_candidates(names)
        counts = np.array(list(map(len, matches)))
        rows.refuse(counts == 0, "no question is about image {question_id}", "Check the split.")
        rows.refuse(
            counts > 1, "several questions are about image {question_id}", "Add a question_id."
        )
        ids = questions.table["question_id"].take([row for [row] in matches])
        rows = rows.replace_column("question_id", ids)
    rows.refuse_repeated_ids("Keep one prediction for each question.")
    return rows


def _join_and_score(
    questions: Rows, predicted: Rows, predictions: Predictions, metric: str, subset: bool
) -> pa.Table:
    """Returns the questions that have a prediction, with `answer` and `score` columns."""
    predicted_ids = columns.combine_chunks(predicted.table["question_id"])
    order = columns.find_indices(questions.table["question_id"], predicted_ids)
    if not subset or (order < 0).all():
        hint = "Predict an answer for every question, or add --subset."
        questions.refuse(order < 0, "question {question_id} has no prediction", hint)
    table, order = questions.table.filter(order >= 0), order[order >= 0]
    if "question" in predicted.table.column_names:
        # Row numbers and CLEVR's ids restart in each split, so ids alone cannot tell splits apart.
        expected, actual = (
            pc.replace_substring_regex(pc.utf8_lower(text), r"[^\pL\pN]+", "")
            for text in (table["question"], predicted.table["question"].take(order))
        )
        differs = np.zeros(len(predicted_ids), bool)
        differs[order] = pc.invert(
            pc.or_(pc.equal(expected, actual), pc.equal(expected, ""))
        ).to_numpy()
        if differs.sum() > len(order) / 2:
            problem = "question {question_id} has a different text in the ground truth"
            predicted.refuse(differs, problem, "Check that the predictions are for this split.")
    answers = columns.combine_chunks(predicted.table["answer"].take(order))
    ground_truth, rows = GroundTruth(table, metric), np.arange(len(table))
    scores = ground_truth.score(rows, answers)
    if predictions.may_have_decimal_commas:  # A spreadsheet saves the answer 2.5 as 2,5.
        scores = np.maximum(scores, ground_truth.score(rows, replace_decimal_commas(answers)))
    return table.append_column("answer", [answers]).append_column("score", [scores])


def _summarize(
    scored: pa.Table, metric: str, subsets: Mapping[str, NDArray[np.bool_]] | None = None
) -> dict[str, Any]:
    percent = 100 * scored["score"].to_numpy()
    summary: dict[str, Any] = {"overall": round(float(percent.mean()), 2), "metric": metric}
    if subsets:
        summary["subsets"] = {
            name: round(float(percent[mask].mean()), 2)
            for name, mask in subsets.items()
            if mask.any()
        }
    for column in ("answer_type", "question_type"):
        codes, names = columns.encode(scored[column])
        means = (np.bincount(codes, percent) / np.bincount(codes)).tolist()
        summary[column] = {
            name: round(mean, 2) for name, mean in sorted(zip(names, means, strict=True))
        }
    return summary
