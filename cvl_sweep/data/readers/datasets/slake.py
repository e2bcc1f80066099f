"""SLAKE: English and Chinese questions about images that are all named `source.jpg`."""

from cvl_sweep.data.readers.datasets.layout import DatasetLayout, QuestionFile, build_rows
from cvl_sweep.data.readers.tables.base import TableFile


def read_slake(file: TableFile) -> QuestionFile:
    cells = file.read(["qid", "img_name", "question"], ["answer", "content_type", "answer_type"])
    rows = build_rows(
        file.locate,
        question_id=cells["qid"],
        image=cells["img_name"],
        question=cells["question"],
        answers=cells.get("answer"),
        question_type=cells.get("content_type"),
        answer_type=cells.get("answer_type"),
    )
    return QuestionFile(rows, "SLAKE", "match")


LAYOUT = DatasetLayout(lambda file: file.has_columns("qid", "img_name", "q_lang"), read_slake)
