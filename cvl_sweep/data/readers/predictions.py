"""Prediction files: VQA's results format, `predict`'s tables, and other datasets' submissions."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from cvl_sweep.data.readers.datasets import vqa_med
from cvl_sweep.data.readers.questions import Rows
from cvl_sweep.data.readers.tables import open_table
from cvl_sweep.data.readers.tables.cells import convert_to_ids, convert_to_text
from cvl_sweep.errors import UserError

_ID_COLUMNS = ("question_id", "questionId", "qid", "question_index")
_IMAGE_COLUMNS = ("image", "image_id")
_LLAVA_ANSWER = "text"
_ANSWER_COLUMNS = ("answer", "prediction", "direct_answer", _LLAVA_ANSWER)


@dataclass(frozen=True)
class Predictions:
    """`rows` has `question_id` and `answer`, and `question` if the file repeats the questions."""

    rows: Rows
    is_keyed_by_image: bool = False  # `question_id` then holds image names, as in VizWiz.
    may_have_decimal_commas: bool = False


def read_predictions(path: Path) -> Predictions:
    file = open_table(path, [*_ID_COLUMNS, *_IMAGE_COLUMNS, *_ANSWER_COLUMNS])
    if vqa_med.find_separator(file):
        (images, *_, answers), locations = vqa_med.split_lines(file)
        table = pa.table({"question_id": images, "answer": answers})
        return Predictions(Rows(table, locations.__getitem__), is_keyed_by_image=True)
    id_column = file.find_column(*_ID_COLUMNS)
    key_column = id_column or file.find_column(*_IMAGE_COLUMNS) or _ID_COLUMNS[0]
    answer_column = file.find_column(*_ANSWER_COLUMNS) or _ANSWER_COLUMNS[0]
    cells = file.read([key_column, answer_column], ["question"])
    fields = {
        "question_id": convert_to_ids(cells[key_column], file.locate),
        "answer": convert_to_text(cells[answer_column], file.locate),
    }
    if "question" in cells:
        fields["question"] = convert_to_text(cells["question"], file.locate)
    if answer_column == _LLAVA_ANSWER:
        if not file.find_column("prompt", "answer_id") and file.has_columns("image"):
            raise UserError(f"{path}: holds LLaVA's questions. Pass its answers file.")
        # LLaVA's own conversion for GQA's evaluator.
        fields["answer"] = pc.utf8_lower(pc.utf8_rtrim(fields["answer"], "."))
    rows = Rows(pa.table(fields), file.locate)
    return Predictions(rows, id_column is None, file.may_have_decimal_commas)
