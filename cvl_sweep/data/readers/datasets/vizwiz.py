"""VizWiz: one question for each image, whose file name is also the question's id."""

from dataclasses import replace

import pyarrow.compute as pc

from cvl_sweep.data.readers.datasets.layout import DatasetLayout, QuestionFile, build_rows
from cvl_sweep.data.readers.tables.base import TableFile


def read_vizwiz(file: TableFile) -> QuestionFile:
    cells = file.read(["image", "question"], ["answers", "answer_type"])
    rows = build_rows(
        file.locate,
        image=cells["image"],
        question=cells["question"],
        answers=cells.get("answers"),
        answer_type=cells.get("answer_type"),
    )
    questions, images = QuestionFile(rows, "VizWiz", "vqa", has_ids=False), rows.table["image_id"]
    if len(pc.unique(images)) < len(images):
        return questions
    return replace(questions, rows=rows.replace_column("question_id", images), has_ids=True)


def _is_vizwiz(file: TableFile) -> bool:
    if not file.has_columns("image", "question") or file.find_column("question_id", "split"):
        return False
    if file.has_columns("answers", "answerable"):
        return True
    # The test file has no other fields.
    return len(file.header) == 2 and str(file.read(["image"])["image"][0]).startswith("VizWiz_")


LAYOUT = DatasetLayout(_is_vizwiz, read_vizwiz)
