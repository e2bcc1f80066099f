"""Questions and annotations in separate JSON files: VQA, VQA-CP, OK-VQA and VQA-VS."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvl_sweep.data import columns
from cvl_sweep.data.readers.datasets import read_question_file
from cvl_sweep.data.readers.datasets.layout import QuestionFile, build_rows
from cvl_sweep.data.readers.questions import SCHEMA, Rows
from cvl_sweep.data.readers.tables.base import TableFile
from cvl_sweep.data.readers.tables.cells import convert_to_ids, format_value
from cvl_sweep.data.readers.tables.json_file import JsonFile, decode_json
from cvl_sweep.data.vqa.accuracy import find_modal_answers
from cvl_sweep.data.vqa.vocabulary import MAX_WORD_COUNT
from cvl_sweep.errors import UserError

_MODAL_ANSWER = "multiple_choice_answer"
_ANSWER_FIELDS = ("answers", "answer_count", _MODAL_ANSWER, "answer")
_SUBSET_SUFFIX = "_qid"  # Ends the name of each list of ids in VQA-VS's annotations.


class _Answer(msgspec.Struct, gc=False):
    answer: str | int | float | None


class _Annotation(msgspec.Struct, gc=False):
    question_id: int | str | float
    question_type: str | None = None
    answer_type: str | None = None
    multiple_choice_answer: str | int | float | None = None
    answer: str | int | float | None = None
    answers: tuple[_Answer | str | int | float | None, ...] | None = None
    answer_count: dict[str, int] | None = None  # VQA-VS: the votes for each answer.

    def list_answers(self) -> list[Any]:
        if self.answer_count:
            return [
                text for text, count in self.answer_count.items() for _ in range(min(count, 101))
            ]
        answers = (
            (self.answer, self.multiple_choice_answer) if self.answers is None else self.answers
        )
        values = [item.answer if isinstance(item, _Answer) else item for item in answers]
        return [value for value in values if value is not None] if None in values else values


def is_annotation_file(file: TableFile) -> bool:
    return (
        isinstance(file, JsonFile)
        and file.has_columns("question_id")
        and not file.find_column("question", "text")
        and file.find_column(*_ANSWER_FIELDS) is not None
    )


def _convert_to_array(values: list[Any]) -> pa.Array:
    """Keeps outer spaces, as the official evaluator is given them."""
    try:
        return pa.array(values, pa.string()).fill_null("")
    except pa.ArrowException:
        return pa.array(list(map(format_value, values)), pa.string())


def parse_annotations(file: JsonFile) -> QuestionFile:
    """Returns rows whose `image_id` and `question` are empty."""
    if not file.has_columns("question_id") or not file.find_column(*_ANSWER_FIELDS):
        raise UserError(
            f"{file.path}: is not a file of VQA annotations, whose records have `question_id` and "
            "`answers`. Check that questions come before annotations."
        )
    records = file.decode(_Annotation)
    answers: list[Any] = []
    ends = [0]
    for record in records:
        answers += record.list_answers()
        ends.append(len(answers))
    blank = pa.repeat("", len(records))
    fields = [
        convert_to_ids([record.question_id for record in records], file.locate),
        blank,
        blank,
        _convert_to_array([record.question_type for record in records]),
        _convert_to_array([record.answer_type for record in records]),
        _convert_to_array([record.multiple_choice_answer for record in records]),
        columns.build_list_array(_convert_to_array(answers), np.diff(ends)),
    ]
    rows = Rows(pa.table(fields, schema=SCHEMA), file.locate)
    rows.refuse_repeated_ids()
    rows.refuse_excess_answers()
    # A lone `answer` is not VQA's layout, so VQA's normalisation does not apply to it.
    metric = "vqa" if file.find_column("answers", _MODAL_ANSWER) else None
    annotations = QuestionFile(rows, "VQA", metric, overlap_policy="keep")
    if file.has_columns("answer_count"):
        subsets = _read_subsets(file, rows)
        annotations = replace(annotations, layout_name="VQA-VS", metric="votes", subsets=subsets)
    if file.find_column(_MODAL_ANSWER, "answer_count"):  # OK-VQA has neither, and longer questions.
        annotations = replace(annotations, max_word_count=MAX_WORD_COUNT)
    return annotations


def _read_subsets(file: JsonFile, rows: Rows) -> dict[str, NDArray[np.bool_]]:
    subsets = {}
    for key, raw in file.wrapper.items():
        if key.endswith(_SUBSET_SUFFIX):
            ids = convert_to_ids(decode_json(file.path, bytes(raw), list), file.locate)
            mask = columns.find_indices(rows.table["question_id"], ids) >= 0
            subsets[key.removesuffix(_SUBSET_SUFFIX)] = mask
    return subsets


def read_questions(path: Path) -> Rows:
    """Reads the questions of a file in any layout. `image_id` is as the file writes it."""
    file = read_question_file(path)
    modal_answers = find_modal_answers(file.rows.table["answers"], file.metric or "match")
    return file.rows.replace_column("modal_answer", modal_answers)


def read_annotated(questions_path: Path, annotations_path: Path) -> QuestionFile:
    """Joins each question with its annotation, in the order of the questions."""
    file = JsonFile(questions_path, "questions")
    if not file.has_columns("question"):
        raise UserError(
            f"{questions_path}: is not a file of VQA questions, whose records have `question_id`, "
            "`image_id` and `question`. Check that questions come before annotations."
        )
    cells = file.read(["question_id", "image_id", "question"])
    questions = build_rows(
        file.locate,
        question_id=cells["question_id"],
        image=cells["image_id"],
        question=cells["question"],
    )
    annotations = parse_annotations(JsonFile(annotations_path, "annotations"))
    question_ids, annotated_ids = (
        columns.combine_chunks(rows.table["question_id"]) for rows in (questions, annotations.rows)
    )
    hint = f"Check that {questions_path} and {annotations_path} are of the same split."
    is_orphan = columns.find_indices(annotated_ids, question_ids) < 0
    annotations.rows.refuse(is_orphan, "there is no question {question_id}", hint)
    order = columns.find_indices(question_ids, annotated_ids)
    questions.refuse(order < 0, "question {question_id} has no annotation", hint)
    rows = Rows(annotations.rows.table.take(order), questions.locate)
    for name in ("image_id", "question"):
        rows = rows.replace_column(name, questions.table[name])
    subsets = {name: mask[order] for name, mask in annotations.subsets.items()}
    return replace(annotations, rows=rows, subsets=subsets)


def read_pair(questions_path: Path, annotations_path: Path) -> Rows:
    return read_annotated(questions_path, annotations_path).rows
