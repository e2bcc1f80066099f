"""Queries on `epochs.parquet`."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from cvl_sweep.metrics import METRICS
from cvl_sweep.results.record import Row

_INDEX_COLUMNS = ("trial", "epoch", "seconds", "warmup", "early")
_EVALUATION_PREFIXES = ("val/", "test/", "bound/", "reference/")


def list_history(epochs: pa.Table, metric: str, trial_numbers: Iterable[int]) -> list[Row]:
    """Returns `trial`, `epoch` and `value` for each epoch in which those trials logged `metric`."""
    if metric not in epochs.column_names:
        return []
    is_requested = pc.field("trial").isin(pa.array(list(trial_numbers), pa.int64()))
    table = epochs.select(["trial", "epoch", metric]).filter(is_requested).drop_null()
    return table.rename_columns(["trial", "epoch", "value"]).to_pylist()


def iter_trained_epochs(epochs: pa.Table, rows: Iterable[Row]) -> Iterator[Row]:
    """Yields the validation and test metrics of each epoch of `rows` that is not a warm-up."""
    # Format 1 has no `warmup` column, so the setting is consulted too.
    warmup_counts = {
        row["trial"]: min(row.get("method.warmup") or 0, row["epochs"] - 1) for row in rows
    }
    columns = [
        name for name in epochs.column_names if name.startswith((*_INDEX_COLUMNS, "val/", "test/"))
    ]
    is_requested = pc.field("trial").isin(pa.array(list(warmup_counts), pa.int64()))
    for epoch in epochs.select(columns).filter(is_requested).to_pylist():
        if not epoch.get("warmup") and epoch["epoch"] > warmup_counts[epoch["trial"]]:
            yield epoch


def list_logged_terms(epochs: pa.Table) -> list[str]:
    """Returns the columns that methods logged through `Outcome.terms`."""
    return [
        name
        for name in epochs.column_names
        if name not in (*METRICS, *_INDEX_COLUMNS) and not name.startswith(_EVALUATION_PREFIXES)
    ]
