"""GQA and GQA-OOD: a JSON object from question id to record."""

from cvl_sweep.data.readers.datasets.layout import (
    DatasetLayout,
    QuestionFile,
    build_rows,
    find_flagged_subset,
)
from cvl_sweep.data.readers.tables.base import TableFile


def read_gqa(file: TableFile) -> QuestionFile:
    cells = file.read(["question_id", "imageId", "question"], ["answer", "types", "isBalanced"])
    types = cells.get("types")
    rows = build_rows(
        file.locate,
        question_id=cells["question_id"],
        image=cells["imageId"],
        question=cells["question"],
        answers=cells.get("answer"),
        question_type=[cell.get("detailed") if isinstance(cell, dict) else None for cell in types]
        if isinstance(types, list)
        else None,
    )
    subsets, notices = find_flagged_subset(file, cells.get("isBalanced"), True, "balanced")
    return QuestionFile(rows, "GQA", "exact", subsets=subsets, notices=notices)


LAYOUT = DatasetLayout(lambda file: file.has_columns("question_id", "imageId"), read_gqa)
