"""Trade-off curves: each finished trial's two accuracies as more of the answer prior is removed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cvl_sweep.metrics import TEST_ACCURACY, TEST_GAIN, VAL_ACCURACY
from cvl_sweep.results.directory import TRADEOFF, SweepDirectory
from cvl_sweep.results.files.parquet import read_versioned_table, write_versioned_table
from cvl_sweep.results.record import Row
from cvl_sweep.results.selection import find_control

FORMAT = 1
PRIOR_REMOVALS = tuple(step / 20 for step in range(51))
MAX_BLOCK_COUNT = 500
_ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class BlockScores:
    """A split's scores, summed over blocks of whole images, which a bootstrap can resample.

    The blocks depend only on the split, so every trial of a store has the same ones.
    """

    sums: NDArray[np.float64]  # (points, blocks)
    counts: NDArray[np.int64]  # (blocks,): the number of questions.

    @classmethod
    def from_questions(cls, scores: NDArray[np.float64], images: NDArray[np.int32]) -> Self:
        """`scores` is (points, questions), and `images` has each question's image."""
        blocks = np.unique(images, return_inverse=True)[1] % MAX_BLOCK_COUNT
        return cls(np.stack([np.bincount(blocks, row) for row in scores]), np.bincount(blocks))

    @property
    def accuracies(self) -> NDArray[np.float64]:
        return self.sums.sum(1) / self.counts.sum()


@dataclass(frozen=True)
class Curve:
    prior_removals: NDArray[np.float64]  # Ascending. It includes the trial's own value.
    validation: BlockScores
    test: BlockScores


def find_best_test_accuracy(
    val_accuracies: NDArray[np.float64], test_accuracies: NDArray[np.float64], min_val: float
) -> float:
    """Returns a curve's best test accuracy at `min_val` or above, or else at its own highest."""
    threshold = min(min_val, val_accuracies.max()) - _ROUNDING_TOLERANCE
    return float(test_accuracies[val_accuracies >= threshold].max())


def write_curve(trial_directory: Path, curve: Curve) -> None:
    table = pa.table(
        {
            "prior_removal": curve.prior_removals,
            VAL_ACCURACY: curve.validation.accuracies,
            TEST_ACCURACY: curve.test.accuracies,
            "val/block_sums": curve.validation.sums.tolist(),
            "test/block_sums": curve.test.sums.tolist(),
        }
    )
    counts = {"val": curve.validation.counts.tolist(), "test": curve.test.counts.tolist()}
    write_versioned_table(trial_directory / TRADEOFF, table, FORMAT, {"block_counts": counts})


def read_curve(directory: Path, row: Row) -> Curve | None:
    """Returns the curve of the sweep's trial `row`; None unless it finished with a test set."""
    path = _find_curve_file(directory, row)
    return read_trial_curve(path.parent) if path else None


def read_trial_curve(trial_directory: Path) -> Curve | None:
    if not (path := trial_directory / TRADEOFF).exists():
        return None
    table, metadata = read_versioned_table(path, FORMAT)
    validation, test = (
        BlockScores(np.stack(table[f"{split}/block_sums"].to_numpy()), np.array(counts))
        for split, counts in metadata["block_counts"].items()
    )
    return Curve(table["prior_removal"].to_numpy(), validation, test)


def _find_curve_file(directory: Path, row: Row) -> Path | None:
    path = SweepDirectory(directory).get_trial_directory(row["trial"]) / TRADEOFF
    return path if row["state"] == "complete" and path.exists() else None


@lru_cache(maxsize=4096)
def _read_points(path: Path, modified_at: int) -> pa.Table:
    return pq.ParquetFile(path).read(["prior_removal", VAL_ACCURACY, TEST_ACCURACY])


def read_points(directory: Path, rows: Sequence[Row]) -> dict[int, pa.Table]:
    """Returns the curves without their blocks, by trial number."""
    return {
        row["trial"]: _read_points(path.absolute(), path.stat().st_mtime_ns)
        for row in rows
        if (path := _find_curve_file(directory, row))
    }


def publish_tradeoff(directory: Path, rows: Sequence[Row], objective: str) -> list[Row]:
    """Writes the sweep's `tradeoff.parquet`, and returns `rows` with their gains over it."""
    points = read_points(directory, rows)
    if not points:
        return list(rows)
    tables = [
        table.add_column(0, "trial", pa.repeat(trial_number, len(table)))
        for trial_number, table in points.items()
    ]
    write_versioned_table(directory / TRADEOFF, pa.concat_tables(tables), FORMAT, {})

    def compute_gain(row: Row) -> float | None:
        control = find_control(row, rows, objective) if row["trial"] in points else None
        if control is None or (curve := points.get(control["trial"])) is None:
            return None
        accuracies = curve[VAL_ACCURACY].to_numpy(), curve[TEST_ACCURACY].to_numpy()
        return row[TEST_ACCURACY] - find_best_test_accuracy(*accuracies, row[VAL_ACCURACY])

    return [{**row, TEST_GAIN: compute_gain(row)} for row in rows]
