"""Reads a sweep's results, replacing the invalid bounds recorded with calibration format 1."""

from dataclasses import replace
from pathlib import Path

from cvl_sweep.bounds import Examples, compute_bound_metrics, compute_gap_metrics
from cvl_sweep.data.store.calibration_file import read_calibration
from cvl_sweep.metrics import BOUND_CERTIFICATE, BOUND_N, REFERENCE, TEST_RISK
from cvl_sweep.results.directory import CALIBRATION, SweepDirectory
from cvl_sweep.results.record import Row
from cvl_sweep.results.table import Results, read_results


def read_trial_examples(directory: Path, row: Row) -> Examples | None:
    path = SweepDirectory(directory).get_trial_directory(row["trial"]) / CALIBRATION
    return read_calibration(path, row.get("method.M") or 1.0) if path.exists() else None


def has_ratios(examples: Examples) -> bool:
    """False for a format 1 file of a method without weights, which holds 1 for every ratio."""
    return bool(examples.design.sampling or examples.training_cap)


def read_valid_results(directory: Path) -> Results:
    return recompute_bounds(directory, read_results(directory))


def recompute_bounds(directory: Path, results: Results) -> Results:
    """A row whose bounds cannot be recomputed, for lack of its calibration file, has none."""
    return replace(results, rows=[_recompute_row(directory, row) for row in results.rows])


def _recompute_row(directory: Path, row: Row) -> Row:
    if row.get(BOUND_N) is not None or row.get(BOUND_CERTIFICATE) is None:
        return row  # Only the bounds over independent images record their `bound/n`.
    row = {key: None if key.startswith("bound/") else value for key, value in row.items()}
    if (examples := read_trial_examples(directory, row)) is None:
        return row
    metrics = compute_bound_metrics(examples, row["method.gamma"], row["method.log_cover"])
    if not has_ratios(examples):
        metrics = {
            key: value
            for key, value in metrics.items()
            if not key.endswith((REFERENCE, "tightest", "tightest_cap"))
        }
    return row | metrics | compute_gap_metrics(metrics, row.get(TEST_RISK))
