"""`trials.parquet`: a row for each trial, and the sweep's own metadata in the file's metadata."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from cvl_sweep.errors import UserError
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.files.parquet import read_versioned_table, write_versioned_table
from cvl_sweep.results.record import INITIAL_VERSION, Record, Row, has_ended
from cvl_sweep.spec.variants import ERM, METHOD, SEED

FORMAT = 2  # Format 1 lacks the columns that `_upgrade_row` adds, and the optional fields.
_NULLABLE_TYPES = {
    "best_epoch": pa.int64(),
    "repeats": pa.int64(),
    "excluded": pa.string(),
    "code_copy": pa.string(),
}


@dataclass(frozen=True)
class Results:
    """A snapshot of a sweep.

    Attributes:
        fingerprint: The store's fingerprint.
        questions: The number of questions in each split of the store.
        searched: The searched keys, except for the seed.
        planned: The total number of trials, with confirmations and refits.
        importances: The result of `sweep.search.importance.compute_importances`.
        variants: The variants' names, in the spec's order. The controls are not among them.
        baseline: The `variant` of the ERM runs that the others are compared with.
        seeds: The seeds of the search.
        search_space: Each variant's domains, as a spec writes them.
        constraints: `sweep.constraints`.
        confirm: `sweep.confirm`.
        changes: Sentences on what the user changed after the sweep began.
        search_end_reason: Why the search ended before `sweep.trials`, if it did.
        pause_reason: Why the last run ended with trials left, if it did.
        runs: The provenance of each run of the command, with `started_at` and `ended_at`.
    """

    id: str
    name: str
    synthetic: bool
    fingerprint: str
    questions: dict[str, int]
    objective: str
    searched: list[str]
    planned: int
    seconds_left: float | None
    rows: list[Row] = field(repr=False)
    importances: dict[str, Any] = field(default_factory=dict)
    variants: list[str] = field(default_factory=list)
    baseline: str = ERM
    seeds: list[int] = field(default_factory=list)
    search_space: dict[str, dict[str, Any]] = field(default_factory=dict)
    constraints: dict[str, dict[str, float]] = field(default_factory=dict)
    confirm: int = 0
    changes: list[str] = field(default_factory=list)
    search_end_reason: str = ""
    pause_reason: str = ""
    runs: list[dict[str, Any]] = field(default_factory=list, repr=False)

    def count(self, *states: str) -> int:
        """Counts the trials in these states. A paused trial counts only as `paused`."""
        return sum(("paused" if row["paused"] else row["state"]) in states for row in self.rows)

    @property
    def ended(self) -> int:
        return sum(map(has_ended, self.rows))

    def table(self) -> pa.Table:
        return build_arrow_table(self.rows)

    def write(self, directory: SweepDirectory) -> None:
        metadata = {name: value for name, value in vars(self).items() if name != "rows"}
        write_versioned_table(directory.table, self.table(), FORMAT, metadata)


def build_arrow_table(rows: Sequence[Row]) -> pa.Table:
    def build_column(name: str) -> pa.Array:
        values = [row.get(name) for row in rows]
        types = {type(value) for value in values} - {type(None)}
        if len(types) > 1 and types & {str, bool}:  # A searched list may mix types.
            values = [None if value is None else str(value) for value in values]
        return pa.array(values, _NULLABLE_TYPES.get(name))

    names: dict[str, Any] = {}
    for row in rows:
        names |= row
    return pa.table({name: build_column(name) for name in names})


def _read_table(path: Path) -> tuple[pa.Table, dict[str, Any]]:
    return read_versioned_table(path, FORMAT, "Run the sweep's command again, which rebuilds it.")


def write_epochs(records: Sequence[Record], directory: SweepDirectory) -> None:
    """Writes `epochs.parquet`, with every metric of every epoch."""
    rows = [
        {
            "trial": record.number,
            "epoch": epoch.number,
            "seconds": epoch.seconds,
            "warmup": epoch.is_warmup,
            "early": epoch.is_early,
            **epoch.metrics,
        }
        for record in records
        for epoch in record.history
    ]
    table = build_arrow_table(rows or [dict.fromkeys(["trial", "epoch"], 0)])[: len(rows)]
    write_versioned_table(directory.epochs, table, FORMAT, {})


def read_epochs(path: Path) -> pa.Table:
    return _read_table(SweepDirectory(path).epochs)[0]


def read_results(path: Path) -> Results:
    table_path = SweepDirectory(path).table
    if not table_path.is_file():
        children = sorted(str(table.parent) for table in path.glob(f"*/{table_path.name}"))
        hint = f"Try {', '.join(children[:5])}." if children else "Name one that `run` made."
        raise UserError(f"{path}: is not a sweep directory, as it has no {table_path.name}. {hint}")
    table, metadata = _read_table(table_path)
    rows = table.to_pylist()
    if "variants" not in metadata:  # Format 1, whose importances came from a biased estimator.
        rows = list(map(_upgrade_row, rows))
        searches = [row for row in rows if row["role"] == "search"]
        metadata |= {
            "importances": {},
            "variants": list(dict.fromkeys(row["variant"] for row in searches)),
            "seeds": sorted({row[SEED] for row in searches}),
            "confirm": len({row[SEED] for row in rows if row["role"] == "confirm"}),
        }
    return Results(**metadata, rows=rows)


def _upgrade_row(row: Row) -> Row:
    return {
        **row,
        "variant": row[METHOD],
        "baseline": row[METHOD] == ERM,
        "excluded": None,
        "feasible": True,
        "method_version": INITIAL_VERSION,
        "model_version": INITIAL_VERSION,
        "code_copy": None,
    }


def find_code_directory(trial_directory: Path) -> Path | None:
    """Returns the import path of the custom classes that a sweep's trial ran, if it has a copy."""
    trial_directory = trial_directory.resolve()
    sweep = SweepDirectory(trial_directory.parent.parent)
    if not (sweep.table.is_file() and sweep.code.is_dir()):
        return None
    rows = read_results(sweep.path).rows
    name = next(
        (row["code_copy"] for row in rows if str(row["trial"]) == trial_directory.name), None
    )
    return sweep.code / name if name else sweep.code
