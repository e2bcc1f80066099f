"""A finished trial's `predictions.parquet`: its best epoch's answer to each test question."""

from pathlib import Path

import pyarrow as pa

from cvl_sweep.results.directory import PREDICTIONS
from cvl_sweep.results.files.parquet import read_versioned_table, write_versioned_table

FORMAT = 1


def write_predictions(trial_directory: Path, predictions: pa.Table) -> None:
    write_versioned_table(trial_directory / PREDICTIONS, predictions, FORMAT, {})


def read_predictions(trial_directory: Path) -> pa.Table | None:
    """Returns `question_id`, `answer`, `confidence` and `score`, in the store's order."""
    path = trial_directory / PREDICTIONS
    return read_versioned_table(path, FORMAT)[0] if path.exists() else None
