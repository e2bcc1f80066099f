"""Evaluation sets that are given as lists of question ids, as VQA-CE and VQA-CP's test set are."""

import codecs
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec import Raw

from cvl_sweep.data import columns
from cvl_sweep.data.limits import MAX_ID_LIST_BYTES, require_row_count
from cvl_sweep.data.readers.questions import Rows, concatenate
from cvl_sweep.data.readers.tables.cells import convert_to_ids
from cvl_sweep.data.readers.tables.json_file import decode_json
from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import open_unzipped

_ID = "question_id"


def read_ids(path: Path) -> Rows:
    """Reads a JSON list, the keys of a JSON object, or one id on each line."""
    with open_unzipped(path, ".json", MAX_ID_LIST_BYTES) as file:
        content = file.read().removeprefix(codecs.BOM_UTF8)
        if content[:1000].lstrip().startswith((b"[", b"{")):
            is_flat = content.count(b"{") <= 1
            require_row_count(path, content.count(b"," if is_flat else b"}") + is_flat, "ids")
            unit, document = "item", decode_json(path, content, list | dict[str, Raw])
            items = [item.get(_ID) if isinstance(item, dict) else item for item in document]
        else:
            require_row_count(path, content.count(b"\n") + (content[-1:] != b"\n"), "ids")
            unit, lines = "line", (line.strip(' \t",;') for line in content.decode().splitlines())
            items = ["" if line.lower() == _ID else line for line in lines]

    def locate(row: int) -> str:
        return f"{path}, {unit} {row + 1}"

    ids = convert_to_ids(items, locate)
    rows = Rows(pa.table({_ID: ids}), locate).filter(ids.to_numpy(zero_copy_only=False) != "")
    if not len(rows.table):
        raise UserError(f"{path}: holds no question ids. Check that it is the right file.")
    rows.refuse_repeated_ids()
    return rows


def take_listed(ids: Rows, train: Rows, evaluation: Mapping[str, Rows]) -> tuple[Rows, Rows]:
    """Returns the listed questions, and the training questions that are not listed.

    An id is looked up in the evaluation sets first, which keep their copy of the question.
    """
    questions = concatenate([*evaluation.values(), train])
    indices = columns.find_indices(ids.table[_ID], columns.combine_chunks(questions.table[_ID]))
    ids.refuse(indices < 0, "there is no question {question_id}", "Add the files that hold it.")
    is_listed = np.zeros(len(questions.table), bool)
    is_listed[indices] = True
    listed = questions.filter(is_listed)
    if listed.is_answered.any():
        problem = "question {question_id} has no answer, and other listed questions do"
        listed.refuse(~listed.is_answered, problem, "Remove it from the list.")
    return listed, train.filter(~is_listed[len(is_listed) - len(train.table) :])
