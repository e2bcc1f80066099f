"""A-OKVQA's direct-answer task, from its JSON files or from its Parquet copy on Hugging Face."""

from cvl_sweep.data.readers.datasets.layout import (
    DatasetLayout,
    QuestionFile,
    build_rows,
    find_flagged_subset,
)
from cvl_sweep.data.readers.embedded_images import read_image_names
from cvl_sweep.data.readers.tables.base import TableFile

_DIFFICULT = "difficult_direct_answer"


def read_aokvqa(file: TableFile) -> QuestionFile:
    cells = file.read(["question_id", "question"], ["direct_answers", _DIFFICULT])
    rows = build_rows(
        file.locate,
        question_id=cells["question_id"],
        image=read_image_names(file, file.find_column("image_id", "image") or "image_id"),
        question=cells["question"],
        answers=cells.get("direct_answers"),
    )
    subsets, notices = find_flagged_subset(file, cells.get(_DIFFICULT), False, "not-difficult")
    return QuestionFile(rows, "A-OKVQA", "votes", subsets=subsets, notices=notices)


def _is_aokvqa(file: TableFile) -> bool:
    return file.has_columns("question_id") and bool(file.find_column("direct_answers", _DIFFICULT))


LAYOUT = DatasetLayout(_is_aokvqa, read_aokvqa)
