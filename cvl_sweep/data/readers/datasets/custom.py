"""A user's own dataset: a table with an image, a question and answers in each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from cvl_sweep.data import columns
from cvl_sweep.data.readers.datasets.layout import QuestionFile, build_rows
from cvl_sweep.data.readers.datasets.set_names import assign_set_names
from cvl_sweep.data.readers.embedded_images import read_image_names
from cvl_sweep.data.readers.questions import Rows
from cvl_sweep.data.readers.tables.base import Cells, TableFile
from cvl_sweep.data.readers.tables.cells import (
    DECIMAL_COMMA,
    convert_to_answers,
    convert_to_text,
    replace_decimal_commas,
)
from cvl_sweep.data.vqa.accuracy import ANSWER_SCORES
from cvl_sweep.errors import UserError

# Each key is a role, and `--ROLE-column` names its column.
DEFAULT_COLUMNS = {
    "image": ("image", "image_id", "image_name", "img", "img_name", "filename", "image_path"),
    "question": ("question",),
    "answer": ("answers", "answer"),
    "split": ("split",),
    "id": ("question_id", "qid"),
    "type": ("question_type",),
    "answer-type": ("answer_type",),
}


@dataclass(frozen=True)
class TableOptions:
    column_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By role.
    test_value: str | None = None  # A pattern for the split column. All other rows then train.
    answer_separator: str | None = None
    decimal_comma: bool = False


def _find_columns(file: TableFile, options: TableOptions) -> dict[str, Sequence[str]]:
    names = dict(options.column_names)
    required = ["image", "question", "split"] if options.test_value else ["image", "question"]
    for role, defaults in DEFAULT_COLUMNS.items():
        if role not in names and (name := file.find_column(*defaults)):
            names[role] = [name]
        if role not in names and role in required:
            raise UserError(
                f"{file.header_location}: has no column {' or '.join(defaults[:2])}, only "
                f"{', '.join(file.header)[:300] or 'nothing'}. "
                f"Name the one to use with --{role}-column."
            )
    return names


def _read_answers(
    file: TableFile, answer_columns: Sequence[Cells], separator: str | None
) -> tuple[pa.ListArray, pa.ListArray | None]:
    parsed = [convert_to_answers(cells, file.locate, separator) for cells in answer_columns]
    if len(parsed) == 1:
        return parsed[0]
    if any(scores is not None for _, scores in parsed):
        raise UserError(f"{file.path}: maps answers to scores. Pass only one --answer-column.")
    cells_by_row = zip(*(answers.to_pylist() for answers, _ in parsed), strict=True)
    joined = [[answer for cell in cells for answer in cell] for cells in cells_by_row]
    return pa.array(joined, pa.list_(pa.string())), None


def read_custom_table(file: TableFile, options: TableOptions) -> QuestionFile:
    names = _find_columns(file, options)
    images = read_image_names(file, names.pop("image")[0])
    cells = file.read([name for role_names in names.values() for name in role_names])
    by_role = {role: cells[role_names[0]] for role, role_names in names.items()}
    answers, scores, notices = None, None, []
    if "answer" in names:
        answer_columns = [cells[name] for name in names["answer"]]
        answers, scores = _read_answers(file, answer_columns, options.answer_separator)
        flat = answers.flatten()
        if options.decimal_comma:
            counts = columns.get_list_lengths(answers)
            answers = columns.build_list_array(replace_decimal_commas(flat), counts)
        elif file.may_have_decimal_commas and len(
            examples := flat.filter(pc.match_substring_regex(flat, DECIMAL_COMMA))
        ):
            notices.append(
                f"{file.path}: answers such as {examples[0]} are kept as written. If they are "
                "decimal numbers, add --decimal-comma; if they are lists, --answer-separator ,"
            )
    rows = build_rows(
        file.locate,
        question_id=by_role.get("id"),
        image=images,
        question=by_role["question"],
        answers=answers,
        question_type=by_role.get("type"),
        answer_type=by_role.get("answer-type"),
    )
    if scores is not None:
        rows = Rows(rows.table.append_column(ANSWER_SCORES, [scores]), rows.locate)
    set_names = None
    if "split" in by_role:
        split_cells = convert_to_text(by_role["split"], file.locate)
        set_names = assign_set_names(rows, split_cells, options.test_value)
    return QuestionFile(
        rows,
        "table",
        None,
        has_ids="id" in by_role,
        set_names=set_names,
        notices=notices,
        overlap_policy="drop" if "id" in by_role else "refuse",
    )
