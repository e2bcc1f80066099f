"""CLEVR: `CLEVR_train_questions.json` and its siblings."""

import msgspec

from cvl_sweep.data.readers.datasets.layout import DatasetLayout, QuestionFile, build_rows
from cvl_sweep.data.readers.tables.base import TableFile
from cvl_sweep.data.readers.tables.json_file import JsonFile


class _Step(msgspec.Struct, gc=False):
    function: str = ""


class _Record(msgspec.Struct, gc=False):
    program: tuple[_Step, ...] = ()


def read_clevr(file: TableFile) -> QuestionFile:
    """A question's type is the last function of its program, such as `count` or `query_color`."""
    cells = file.read(["question_index", "image_filename", "question"], ["answer"])
    types = None
    if isinstance(file, JsonFile):
        programs = (record.program for record in file.decode(_Record))
        types = [program[-1].function if program else "" for program in programs]
    rows = build_rows(
        file.locate,
        question_id=cells["question_index"],
        image=cells["image_filename"],
        question=cells["question"],
        answers=cells.get("answer"),
        question_type=types,
    )
    return QuestionFile(rows, "CLEVR", "exact")


LAYOUT = DatasetLayout(
    lambda file: file.has_columns("question_index", "image_filename"), read_clevr
)
