"""The models that a report compares: a sweep's finalists, each with its runs and its baseline."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

import pyarrow as pa

from cvl_sweep.metrics import TEST_ACCURACY, VAL_ACCURACY
from cvl_sweep.results import formatting
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.files.predictions import read_predictions
from cvl_sweep.results.files.tradeoff import Curve, read_trial_curve
from cvl_sweep.results.record import FOLLOW_UPS, Row
from cvl_sweep.results.selection import find_control, find_refit, list_seed_runs, select_finalists
from cvl_sweep.results.table import Results


@dataclass(frozen=True)
class Run:
    """One trained model.

    Attributes:
        row: Its settings, and its metrics at its best epoch.
        directory: Its trial directory, if it has one.
        external_predictions: For a model that was trained elsewhere, its scored answers.
    """

    row: Row
    directory: Path | None = None
    external_predictions: pa.Table | None = None

    @property
    def seed(self) -> int | None:
        return self.row.get("train.seed")

    @cached_property
    def curve(self) -> Curve | None:
        return read_trial_curve(self.directory) if self.directory else None

    @cached_property
    def predictions(self) -> pa.Table | None:
        """`question_id`, `answer` and `score` for each test question, in the store's order."""
        return read_predictions(self.directory) if self.directory else self.external_predictions


@dataclass(frozen=True)
class Entry:
    """A row of a results table.

    Attributes:
        label: The row's name.
        runs: The confirmation runs if any finished, or else the search's runs of those settings.
        trial: The search trial whose settings the runs have, for an entry of a sweep.
        baseline: The entry that it is compared with.
    """

    label: str
    runs: Sequence[Run]
    trial: Row | None = None
    baseline: "Entry | None" = None

    def list_values(self, metric: str) -> list[float]:
        return [run.row[metric] for run in self.runs if run.row.get(metric) is not None]

    def compute_mean(self, metric: str) -> float | None:
        values = self.list_values(metric)
        return fmean(values) if values else None


def select_searched(results: Results) -> list[Row]:
    """Returns the search trials and controls that count as evidence, without seed repeats."""
    return [
        row
        for row in results.rows
        if row["role"] not in FOLLOW_UPS and row["repeats"] is None and not row.get("excluded")
    ]


def select_finished(results: Results) -> list[Row]:
    """Returns those of `select_searched` that ran to their last epoch."""
    return [row for row in select_searched(results) if row["state"] == "complete"]


def list_entries(results: Results, directory: Path | None, *, refit: bool = False) -> list[Entry]:
    """Returns the sweep's finalists, baselines first. With `refit`, returns their refits."""
    finalists = select_finalists(results.rows, results.objective)
    controls = {
        row["trial"]: find_control(row, results.rows, results.objective) for row in finalists
    }
    entries = {}
    for row, label in zip(finalists, _format_labels(finalists, results.searched), strict=True):
        repeats = list_seed_runs(row, results.rows)
        if refit:
            label, repeats = f"{label}, refit", list(filter(None, [find_refit(row, results.rows)]))
        runs = [
            Run(
                repeat,
                SweepDirectory(directory).get_trial_directory(repeat["trial"])
                if directory
                else None,
            )
            for repeat in repeats
        ]
        if runs:
            entries[row["trial"]] = Entry(label, runs, row)
    linked = [
        replace(entry, baseline=entries.get(control["trial"]))
        if (control := controls[trial_number])
        else entry
        for trial_number, entry in entries.items()
    ]
    order = {variant: index for index, variant in enumerate(results.variants)}
    return sorted(
        linked,
        key=lambda entry: (entry.baseline is not None, order.get(entry.runs[0].row["variant"], 0)),
    )


def find_entry(entries: Iterable[Entry], row: Row | None) -> Entry | None:
    matches = (e for e in entries if row and e.trial and e.trial["trial"] == row["trial"])
    return next(matches, None)


def is_confirmed(entry: Entry) -> bool:
    """True if the entry and its baseline both have runs on confirmation seeds."""
    groups = (entry.runs, entry.baseline.runs if entry.baseline else [])
    return all(runs and runs[0].row.get("role") == "confirm" for runs in groups)


def find_main_metric(entries: Iterable[Entry], fallback: str = VAL_ACCURACY) -> str:
    """Returns the accuracy on `test`, or on the first other evaluation set, or else `fallback`."""
    names = list_measured_metrics(entries)
    if TEST_ACCURACY in names:
        return TEST_ACCURACY
    return next(filter(is_evaluation_set_accuracy, names), fallback)


def is_evaluation_set_accuracy(metric: str) -> bool:
    """True for `test/NAME/accuracy`."""
    return metric.startswith("test/") and metric.endswith("/accuracy") and metric.count("/") == 2


def list_measured_metrics(entries: Iterable[Entry]) -> list[str]:
    rows = (run.row for entry in entries for run in entry.runs)
    return list(dict.fromkeys(key for row in rows for key in row if row[key] is not None))


def _format_labels(rows: Sequence[Row], searched_keys: Sequence[str]) -> list[str]:
    """Rows of one name, such as each backbone's control, get the settings that tell them apart."""
    names = list(map(formatting.format_variant, rows))
    counts, labels = Counter(names), []
    for row, name in zip(rows, names, strict=True):
        namesakes = [other for other in rows if formatting.format_variant(other) == name]
        keys = [
            key
            for key in dict.fromkeys([*searched_keys, *row])
            if key.startswith(("model.", "train."))
            and len({other.get(key) for other in namesakes}) > 1
        ]
        detail = formatting.format_settings(row, keys) or f"trial {row['trial']}"
        labels.append(name if counts[name] == 1 else f"{name} ({detail})")
    return labels
