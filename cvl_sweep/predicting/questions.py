"""Reads the questions to answer, and scores the answers where the ground truth is known."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvl_sweep.data import columns
from cvl_sweep.data.readers.questions import SCHEMA, Rows
from cvl_sweep.data.store.store import Store
from cvl_sweep.data.vqa.accuracy import GroundTruth
from cvl_sweep.errors import UserError


def read_split(store: Store, split: str) -> pa.Table:
    if split not in store.manifest.questions:
        raise UserError(
            f"{store.directory}: has no split {split}. Choose one of "
            f"{', '.join(store.manifest.questions)}."
        )
    return store.read_questions().filter(pc.field("split") == split)


def locate_images(rows: Rows, image_names: Sequence[str], hint: str) -> pa.Table:
    """Returns the questions with their `image_row` in `image_names`. An empty type becomes null."""
    table = rows.table.append_column("image_row", [rows.find_image_rows(image_names, hint)])
    for field in SCHEMA:
        if field.name not in table.column_names:
            values: list[Any] = [[] if field.name == "answers" else None] * len(table)
            table = table.append_column(field, pa.array(values, field.type))
    types = [name or None for name in table["question_type"].to_pylist()]
    return _set_types(table, pa.array(types, pa.string()))


def merge_stored_questions(questions: pa.Table, store: Store) -> pa.Table:
    """Gives the store's own questions their stored type, and their ground truth if they lack it."""
    stored = store.read_questions()
    keys = ["question_id", "question", "image_row"]
    stored_keys, question_keys = (
        zip(*(table[name].to_pylist() for name in keys), strict=True)
        for table in (stored, questions)
    )
    index_by_key = {key: index for index, key in enumerate(stored_keys)}
    indices = pa.array([index_by_key.get(key) for key in question_keys], pa.int64())
    if not indices.null_count and not columns.get_list_lengths(questions["answers"]).any():
        return stored.take(indices)
    return _set_types(
        questions, pc.coalesce(stored["question_type"].take(indices), questions["question_type"])
    )


def _set_types(questions: pa.Table, types: pa.Array) -> pa.Table:
    return questions.drop_columns("question_type").append_column("question_type", types)


def score_predictions(questions: pa.Table, predictions: pa.Table, metric: str) -> pa.Table:
    """Returns the table that `predict` writes. An unanswered question has no truth and no score."""
    has_answers = columns.get_list_lengths(questions["answers"]) > 0
    scores = np.zeros(len(questions))
    if has_answers.any():
        answers = columns.combine_chunks(predictions["answer"].filter(has_answers))
        ground_truth = GroundTruth(questions.filter(has_answers), metric)
        scores[has_answers] = ground_truth.score(np.arange(len(answers)), answers)
    return pa.table(
        {
            **{name: questions[name] for name in ("question_id", "image_id", "question")},
            **{name: predictions[name] for name in ("answer", "confidence")},
            "ground_truth": pc.if_else(has_answers, questions["modal_answer"], None),
            "score": pa.array(scores, mask=~has_answers),
        }
    )
