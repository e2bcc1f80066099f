"""LXMERT's question files, in which `label` maps each answer to its score."""

from cvl_sweep.data.readers.datasets.layout import DatasetLayout, QuestionFile, build_rows
from cvl_sweep.data.readers.tables.base import TableFile


def read_lxmert(file: TableFile) -> QuestionFile:
    cells = file.read(["question_id", "img_id", "sent"], ["label", "question_type", "answer_type"])
    rows = build_rows(
        file.locate,
        question_id=cells["question_id"],
        image=cells["img_id"],
        question=cells["sent"],
        answers=cells.get("label"),
        question_type=cells.get("question_type"),
        answer_type=cells.get("answer_type"),
    )
    return QuestionFile(rows, "LXMERT", None, overlap_policy="keep")


LAYOUT = DatasetLayout(lambda file: file.has_columns("question_id", "img_id", "sent"), read_lxmert)
