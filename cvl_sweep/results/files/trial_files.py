"""Finds stored sweeps, and the trial whose model a sweep delivers."""

from collections.abc import Sequence
from pathlib import Path

from cvl_sweep.results.directory import MODEL, SweepDirectory
from cvl_sweep.results.record import Row
from cvl_sweep.results.selection import find_refit

USER_CODE = "user_code"  # In an MLflow model: the source of its custom class.


def list_sweep_directories(directory: Path) -> list[Path]:
    """Returns `directory` if it is a sweep's, or else the sweeps in it, with the latest last."""
    if SweepDirectory(directory).table.is_file():
        return [directory]
    tables = directory.glob(f"*/{SweepDirectory(directory).table.name}")
    return [table.parent for table in sorted(tables, key=lambda table: table.stat().st_mtime)]


def find_final_trial(directory: SweepDirectory, selected: Row, rows: Sequence[Row]) -> int:
    """Returns the number of the selected trial's refit if it has one, and otherwise its own."""
    refit = find_refit(selected, rows)
    if refit and (directory.get_trial_directory(refit["trial"]) / MODEL).exists():
        return refit["trial"]
    return selected["trial"]
