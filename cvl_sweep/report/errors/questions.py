"""The test questions of a sweep's store, without its features."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import fs

from cvl_sweep.data import columns
from cvl_sweep.data.store.store import QUESTIONS, Store, open_file_system, read_manifest
from cvl_sweep.data.vqa.splits import FIT, TEST
from cvl_sweep.errors import UserError, redact_credentials
from cvl_sweep.spec.config import SYNTHETIC
from cvl_sweep.utils.files import is_uri

_COLUMNS = ["question_id", "image_id", "question", "question_type", "answer_type", "modal_answer"]


@contextmanager
def open_question_store(location: str, fingerprint: str | None) -> Iterator[Store]:
    """Yields a store whose questions are on local disk. A remote store's features stay remote.

    Raises:
        UserError: The store is missing or damaged, or its fingerprint is not `fingerprint`.
    """
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory, "store")
        if location == SYNTHETIC:
            from cvl_sweep.data.store.synthetic import build_synthetic

            manifest = build_synthetic(directory)
        else:
            manifest = read_manifest(location)
        if fingerprint not in (None, manifest.fingerprint):
            raise UserError(
                f"{redact_credentials(location)}: is not the store that this sweep was trained on."
            )
        if is_uri(location):
            directory.mkdir()
            file_system, root = open_file_system(location)
            fs.copy_files(
                f"{root}/{QUESTIONS}", str(directory / QUESTIONS), source_filesystem=file_system
            )
        elif location != SYNTHETIC:
            directory = Path(location)
        yield Store(directory, manifest)


@dataclass(frozen=True)
class Questions:
    """A store's questions.

    Attributes:
        test: The test split, in the store's order.
        fit: `question_type` and `modal_answer` of the fit split.
    """

    test: pa.Table
    fit: pa.Table

    @classmethod
    def from_store(cls, store: Store) -> Self:
        table = store.read_questions(["split", *_COLUMNS])
        fit = table.select(["split", "question_type", "modal_answer"])
        return cls(table.filter(pc.field("split") == TEST), fit.filter(pc.field("split") == FIT))

    @cached_property
    def images(self) -> NDArray[np.int32]:
        """A code for each test question's image."""
        return columns.encode(self.test["image_id"])[0]

    def compute_type_means(
        self, scores: NDArray[np.float64], column: str = "question_type"
    ) -> dict[str, float]:
        """Returns the mean of the test questions' `scores` for each value of `column`."""
        codes, names = columns.encode(self.test[column])
        means = np.bincount(codes, scores) / np.bincount(codes)
        return dict(zip(names, means.tolist(), strict=True))

    def count_types(self) -> dict[str, int]:
        """Returns the number of test questions of each question type, in descending order."""
        return count_values(self.test["question_type"])


def count_values(column: columns.Column) -> dict[str, int]:
    """Returns the count of each distinct value, in descending order."""
    counts = pc.value_counts(column)
    pairs = zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True)
    return dict(sorted(pairs, key=lambda pair: -pair[1]))
