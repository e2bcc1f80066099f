"""A sweep's conclusion: the selected trial, its gains, and the reasons to doubt them."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from cvl_sweep.metrics import TEST_ACCURACY, TEST_SCORED_FRACTION, VAL_ACCURACY
from cvl_sweep.report.analysis.entries import (
    find_entry,
    find_main_metric,
    is_confirmed,
    list_entries,
    select_finished,
)
from cvl_sweep.report.analysis.gains import Gain, compute_gain, compute_gain_over_prior_removal
from cvl_sweep.report.analysis.history import iter_trained_epochs
from cvl_sweep.report.analysis.warnings import SweepWarning, list_warnings
from cvl_sweep.results.record import Row
from cvl_sweep.results.selection import find_control, select_best_trial
from cvl_sweep.results.table import Results, read_epochs


@dataclass(frozen=True)
class Conclusion:
    """What a sweep found. The fields are keys of `cvl-sweep status --json`.

    Attributes:
        selected: The row of the trial that the objective selected.
        control: The row of its ERM baseline.
        confirmation: `gain_over_erm`, if it comes from confirmation seeds.
        by_plain_validation: The trial and epoch with the highest `val/accuracy`.
        oracle: The trial and epoch with the highest test accuracy. It never selects anything.
        gain_over_erm: The selected settings' gain over the baseline.
        gain_over_prior_removal: Their gain over the baseline's trade-off curve.
        warnings: The reasons to doubt the result, each with a command to run next.
    """

    selected: Row | None
    control: Row | None = None
    confirmation: Gain | None = None
    by_plain_validation: Row | None = None
    oracle: Row | None = None
    gain_over_erm: Gain | None = None
    gain_over_prior_removal: Gain | None = None
    warnings: list[SweepWarning] = field(default_factory=list)

    def gain(self, metric: str) -> float | None:
        """Returns the selected trial's `metric` less its control's, on the search's seed."""
        rows = (self.selected, self.control)
        values = [row[metric] for row in rows if row and row.get(metric) is not None]
        return values[0] - values[1] if len(values) == 2 else None


def draw_conclusion(results: Results, directory: Path | None = None) -> Conclusion:
    """Returns the conclusion. Without `directory`, it omits what needs the sweep's other files."""
    selected = select_best_trial(results.rows, results.objective)
    entry = find_entry(list_entries(results, directory), selected)
    epochs = read_epochs(directory) if directory else None
    warnings = list_warnings(results, directory, entry, epochs) if directory else []
    if selected is None or entry is None:
        return Conclusion(None, warnings=warnings)
    metric = find_main_metric([entry], results.objective)
    gain = compute_gain(entry, metric)
    return Conclusion(
        selected=selected,
        control=find_control(selected, results.rows, results.objective),
        confirmation=gain if is_confirmed(entry) else None,
        by_plain_validation=_select_best_epoch(results, epochs, VAL_ACCURACY),
        oracle=_select_best_epoch(results, epochs, metric) if metric.startswith("test/") else None,
        gain_over_erm=gain,
        gain_over_prior_removal=(
            compute_gain_over_prior_removal(entry) if metric == TEST_ACCURACY else None
        ),
        warnings=warnings,
    )


def is_test_sampled(row: Row) -> bool:
    """True if the row's test metrics come from a sample of a large test set."""
    suffix = TEST_SCORED_FRACTION.removeprefix("test")
    return any(key.endswith(suffix) and (value or 1) < 1 for key, value in row.items())


def _select_best_epoch(results: Results, epochs: pa.Table | None, metric: str) -> Row | None:
    """Returns the finished trial with the highest `metric` at any epoch, as of that epoch."""
    rows = {row["trial"]: row for row in select_finished(results)}
    if epochs is None:
        candidates = list(rows.values())
    else:
        candidates = []
        for epoch in iter_trained_epochs(epochs, rows.values()):
            row = rows[epoch["trial"]]
            # The row itself has its best epoch's scores on the whole test set.
            if epoch["epoch"] != row["best_epoch"]:
                row = {key: value for key, value in row.items() if "/" not in key}
                row |= {
                    key: value for key, value in epoch.items() if key.startswith(("val/", "test/"))
                }
                row["best_epoch"] = epoch["epoch"]
            candidates.append(row)
    scored = (row for row in candidates if row.get(metric) is not None)
    return max(scored, key=lambda row: row[metric], default=None)
