"""Keeps the trials' files in line with the selection."""

from collections.abc import Sequence
from contextlib import suppress

from cvl_sweep.results.directory import (
    CALIBRATION,
    MODEL,
    PREDICTIONS,
    TRADEOFF,
    SweepDirectory,
    delete_checkpoint,
)
from cvl_sweep.results.record import FOLLOW_UPS, Record, Row
from cvl_sweep.results.selection import compute_scores, select_finalists
from cvl_sweep.results.table import Results
from cvl_sweep.spec.sweep_config import SweepConfig
from cvl_sweep.spec.variants import ARCHITECTURE
from cvl_sweep.sweep.storage.state import SweepView

_BEST_EPOCH_FILES = (MODEL, CALIBRATION, TRADEOFF, PREDICTIONS)


class TrialFiles:
    """Deletes checkpoints, and the weights of the trials that rank below `sweep.keep`.

    Confirmations, refits and trials that are left out always keep their weights.
    """

    def __init__(
        self, config: SweepConfig, seed_count: int, directory: SweepDirectory, view: SweepView
    ) -> None:
        self._config, self._seed_count = config, seed_count
        self._directory, self._view = directory, view
        self._groups: dict[int, set[int]] = {}  # Trials with weights: each one's runs, by seed.
        for record in view.records:
            if record.state != "running":
                delete_checkpoint(
                    directory.get_trial_directory(record.number)
                )  # A kill may have left it.
                self._add_to_group(record)

    def _add_to_group(self, record: Record) -> None:
        if record.role in FOLLOW_UPS or record.excluded:
            return
        primary = record.number if record.repeats is None else record.repeats
        if (
            primary in self._groups
            or (self._directory.get_trial_directory(primary) / MODEL).exists()
        ):
            self._groups.setdefault(primary, {primary}).add(record.number)

    def on_trial_end(self, record: Record) -> None:
        delete_checkpoint(self._directory.get_trial_directory(record.number))
        self._add_to_group(record)
        rows = self._view.rows
        # A trial's rank is unknown until all of its seeds have run. After that it can only fall.
        settled = [
            primary
            for primary, numbers in self._groups.items()
            if all(self._view.records[number].state != "running" for number in numbers)
            and (rows[primary]["state"] != "complete" or len(numbers) >= self._seed_count)
        ]
        settled_rows = [rows[number] for primary in settled for number in self._groups[primary]]
        for primary in set(settled) - self._select_kept(settled_rows):
            for number in self._groups.pop(primary):
                with suppress(OSError):  # A failed cleanup must not stop the sweep.
                    (self._directory.get_trial_directory(number) / MODEL).unlink()

    def _select_kept(self, rows: list[Row]) -> set[int]:
        objective = self._config.objective
        rows.sort(key=lambda row: row["trial"])
        scores = compute_scores(rows, objective)
        ranked = sorted(
            (row for row in rows if row["repeats"] is None and row["epochs"]),
            key=lambda row: (
                row["state"] != "complete",
                not row["feasible"],
                -scores.get(row["trial"], float(row[objective])),
            ),
        )
        searches = [row for row in ranked if row["role"] == "search"]
        controls = [row for row in ranked if row["role"] == "control"]
        best_controls = {tuple(map(row.get, ARCHITECTURE)): row for row in reversed(controls)}
        kept_rows = (
            *searches[: self._config.keep],
            *controls[: self._config.keep],
            *best_controls.values(),
            *select_finalists(rows, objective),
        )
        return {row["trial"] for row in kept_rows}


def align_files_with_objective(
    records: Sequence[Record], directory: SweepDirectory, objective: str
) -> None:
    """Prefixes a trial's files with `epoch-N.` while the objective selects another epoch."""
    for record in records:
        if record.state == "running" or not record.history:
            continue
        stored_epoch = record.find_best_epoch(record.objective).number
        is_selected = stored_epoch == record.find_best_epoch(objective).number
        for name in _BEST_EPOCH_FILES:
            path = directory.get_trial_directory(record.number) / name
            prefixed_path = path.with_name(f"epoch-{stored_epoch}.{name}")
            source, target = (prefixed_path, path) if is_selected else (path, prefixed_path)
            if source.exists():
                source.replace(target)


def list_finalists_without_weights(results: Results, directory: SweepDirectory) -> list[int]:
    numbers = (row["trial"] for row in select_finalists(results.rows, results.objective))
    return [
        number for number in numbers if not (directory.get_trial_directory(number) / MODEL).exists()
    ]
