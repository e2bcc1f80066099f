"""The table of questions that every reader returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvl_sweep.data import columns
from cvl_sweep.data.limits import MAX_ANSWER_COUNT
from cvl_sweep.data.vqa.image_ids import ImageIndex, find_collision
from cvl_sweep.errors import UserError

SCHEMA = pa.schema(
    {
        "question_id": pa.string(),
        "image_id": pa.string(),
        "question": pa.string(),
        "question_type": pa.string(),
        "answer_type": pa.string(),
        "modal_answer": pa.string(),
        "answers": pa.list_(pa.string()),
    }
)


@dataclass(frozen=True)
class Rows:
    """A table, and a function from a row's index to its location in the user's file."""

    table: pa.Table
    locate: Callable[[int], str]

    @property
    def is_answered(self) -> NDArray[np.bool_]:
        return columns.get_list_lengths(self.table["answers"]) > 0

    def refuse(self, is_invalid: NDArray[np.bool_], problem: str, hint: str) -> None:
        """Raises `UserError` at the first invalid row. `problem` may name columns in braces."""
        if is_invalid.any():
            row, other_count = int(is_invalid.argmax()), int(is_invalid.sum()) - 1
            fields = self.table.slice(row, 1).to_pylist()[0]
            others = f" (and so for {other_count:,} more)" if other_count else ""
            raise UserError(f"{self.locate(row)}: {problem.format_map(fields)}{others}. {hint}")

    def refuse_repeated_ids(self, hint: str = "Give each question its own id.") -> None:
        codes = columns.combine_chunks(self.table["question_id"]).dictionary_encode().indices
        is_repeat = np.diff(np.maximum.accumulate(codes.to_numpy()), prepend=-1) == 0
        self.refuse(is_repeat, "question {question_id} is repeated", hint)

    def refuse_blank(self, column: str, description: str) -> None:
        is_blank = pc.equal(pc.utf8_trim_whitespace(self.table[column]), "").to_numpy()
        problem = f"question {{question_id}} has no {description}"
        self.refuse(is_blank, problem, "Fill it in or remove the question.")

    def refuse_excess_answers(self) -> None:
        self.refuse(
            columns.get_list_lengths(self.table["answers"]) > MAX_ANSWER_COUNT,
            f"question {{question_id}} has more than {MAX_ANSWER_COUNT} answers",
            f"Keep at most {MAX_ANSWER_COUNT}.",
        )

    def find_image_rows(
        self,
        image_names: Sequence[str],
        hint: str,
        are_equal: Callable[[int, int], bool] | None = None,
    ) -> NDArray[np.int32]:
        """Returns the index in `image_names` of each question's image. See `ImageIndex`."""
        codes, names = columns.encode(self.table["image_id"])
        candidates = ImageIndex(image_names, are_equal).find_candidates(names)
        counts = np.array(list(map(len, candidates)), np.int64)
        problem = "question {question_id} is about image {image_id}, which "
        self.refuse(counts[codes] == 0, problem + "has no features", hint)
        if (counts > 1).any():
            first, second, *_ = candidates[int((counts > 1).argmax())]
            self.refuse(
                counts[codes] > 1,
                problem + "is ambiguous",
                f"It can be {image_names[first]} or {image_names[second]}. Write its full name.",
            )
        rows = [row for [row] in candidates]
        if collision := find_collision(names, rows):
            self.refuse(
                codes == collision[1],
                problem + "has no features of its own",
                f"It and {names[collision[0]]} both match {image_names[rows[collision[0]]]}. "
                "Run `cvl-sweep data extract` on a directory that holds both images.",
            )
        return np.array(rows, np.int32)[codes]

    def filter(self, mask: NDArray[np.bool_]) -> "Rows":
        if mask.all():
            return self
        indices = mask.nonzero()[0]
        return Rows(self.table.take(indices), lambda row: self.locate(int(indices[row])))

    def replace_column(self, name: str, values: columns.Column) -> "Rows":
        index = self.table.column_names.index(name)
        return Rows(self.table.set_column(index, name, values), self.locate)


def concatenate(sources: Sequence[Rows]) -> Rows:
    starts = np.cumsum([0, *(len(rows.table) for rows in sources)])

    def locate(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        return sources[index].locate(row - int(starts[index]))

    tables = [rows.table for rows in sources]
    return Rows(pa.concat_tables(tables, promote_options="default"), locate)
