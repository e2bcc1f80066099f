"""The wording of questions, kept in Arrow until a model reads it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvl_sweep.data import columns


@dataclass(frozen=True)
class QuestionTexts:
    """A dictionary-encoded column, which is indexed like a NumPy array.

    Attributes:
        dictionary: The distinct texts. All splits of a store have the same one.
        codes: Each question's index in `dictionary`.
    """

    dictionary: pa.Array
    codes: NDArray[np.int32]

    @classmethod
    def from_column(cls, column: columns.Column) -> "QuestionTexts":
        """A column that is already dictionary-encoded keeps its dictionary."""
        encoded = columns.combine_chunks(column).dictionary_encode()
        return cls(encoded.dictionary, encoded.indices.to_numpy())

    def __getitem__(self, rows: NDArray[Any]) -> "QuestionTexts":
        return QuestionTexts(self.dictionary, self.codes[rows])

    def to_list(self) -> list[str]:
        return self.dictionary.take(self.codes).to_pylist()
