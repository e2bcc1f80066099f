"""What the reader of a dataset layout is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvl_sweep.data import columns
from cvl_sweep.data.dataset import OverlapPolicy
from cvl_sweep.data.readers.questions import SCHEMA, Rows
from cvl_sweep.data.readers.tables.base import Cells, TableFile
from cvl_sweep.data.readers.tables.cells import convert_to_answers, convert_to_ids, convert_to_text
from cvl_sweep.data.vqa.accuracy import ANSWER_SCORES
from cvl_sweep.data.vqa.vocabulary import MAX_LONG_WORD_COUNT


@dataclass(frozen=True)
class QuestionFile:
    """The content of one file of questions.

    Attributes:
        rows: The questions. `image_id` is as the file writes it, and unknown types are empty.
        layout_name: The layout's name, for messages.
        metric: The publisher's metric, as a key of `ANSWER_METRICS`, or None to infer one.
        has_ids: False if `question_id` is only the row number.
        subsets: A mask of the rows of each named part that the publisher scores separately.
        set_names: Each row's evaluation set, or "" for training, if the file has a split column.
    """

    rows: Rows
    layout_name: str
    metric: str | None
    has_ids: bool = True
    subsets: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    set_names: NDArray[np.str_] | None = None
    notices: Sequence[str] = ()
    max_word_count: int = MAX_LONG_WORD_COUNT
    overlap_policy: OverlapPolicy = "drop"


@dataclass(frozen=True)
class DatasetLayout:
    matches: Callable[[TableFile], bool]
    read: Callable[[TableFile], QuestionFile]


def generate_row_ids(count: int, start: int = 1) -> pa.Array:
    return pa.array(np.arange(start, start + count)).cast(pa.string())


def build_rows(
    locate: Callable[[int], str],
    *,
    image: Cells,
    question: Cells,
    question_id: Cells | None = None,
    answers: Cells | None = None,
    question_type: Cells | None = None,
    answer_type: Cells | None = None,
) -> Rows:
    """Converts and validates a file's cells. Rows are numbered if there is no `question_id`."""
    count = len(question)
    blank = pa.repeat("", count)
    if isinstance(answers, pa.ListArray):
        answer_lists, scores = answers, None
    else:
        answer_lists, scores = convert_to_answers(blank if answers is None else answers, locate)
    fields = [
        generate_row_ids(count) if question_id is None else convert_to_ids(question_id, locate),
        convert_to_ids(image, locate),
        convert_to_text(question, locate),
        blank if question_type is None else convert_to_text(question_type, locate),
        blank if answer_type is None else convert_to_text(answer_type, locate),
        blank,
        answer_lists,
    ]
    table = pa.table(fields, schema=SCHEMA)
    rows = Rows(table if scores is None else table.append_column(ANSWER_SCORES, [scores]), locate)
    rows.refuse_blank("question_id", "id")
    rows.refuse_repeated_ids()
    rows.refuse_blank("question", "text")
    rows.refuse_blank("image_id", "image")
    rows.refuse_excess_answers()
    return rows


def find_flagged_subset(
    file: TableFile, flags: Cells | None, value: bool, name: str
) -> tuple[dict[str, NDArray[np.bool_]], list[str]]:
    """Returns `subsets` and `notices` for a dataset whose evaluator counts only flagged rows."""
    if flags is None:
        return {}, []
    codes, texts = columns.encode(convert_to_text(flags, file.locate))
    mask = np.array([text.lower() != str(not value).lower() for text in texts])[codes]
    if mask.all() or not mask.any():
        return {}, []
    notice = (
        f"{file.path}: the publisher's evaluator counts only {mask.sum():,} of its {len(mask):,} "
        f"questions. In an evaluation set, they are also scored separately, as {name}."
    )
    return {name: mask}, [notice]
