"""Synchronises a sweep's MLflow runs with its records. Every operation is idempotent."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mlflow.entities import Param, RunTag, ViewType

from cvl_sweep.metrics import TEST_ACCURACY, TEST_GAIN, VAL_ACCURACY
from cvl_sweep.results.files.tradeoff import read_points
from cvl_sweep.results.formatting import format_run_name
from cvl_sweep.results.record import Record
from cvl_sweep.results.selection import select_best_trial
from cvl_sweep.results.table import Results
from cvl_sweep.tracking import artifacts, entities, view
from cvl_sweep.tracking.client import connect
from cvl_sweep.tracking.entities import build_metrics, to_milliseconds
from cvl_sweep.tracking.experiment import TrackedSweep, claim_tracking_id, open_experiment
from cvl_sweep.tracking.internals import get_view_tag

_STATUSES = {"complete": "FINISHED", "failed": "FAILED"}  # Any other closed run is KILLED.
_PEAK_MEMORY_KEYS = ("peak_memory_bytes", "peak_gpu_memory_bytes")


@dataclass
class _RunState:
    """What MLflow holds for one trial."""

    run_id: str
    started_at_ms: int
    tags: dict[str, str]
    is_deleted: bool = False
    is_final: bool = False
    param_keys: set[str] = field(default_factory=set)
    metrics: dict[str, float] = field(default_factory=dict)
    logged_epoch_count: int | None = None  # None until this process has written to the run.

    @classmethod
    def from_run(cls, run: Any) -> "_RunState":
        return cls(
            run.info.run_id,
            run.info.start_time,
            dict(run.data.tags),
            is_deleted=run.info.lifecycle_stage != "active",
            is_final=run.info.status != "RUNNING" and run.data.tags.get("paused") != "true",
            param_keys=set(run.data.params),
            metrics=dict(run.data.metrics),
        )

    def is_outdated(self, record: Record, objective: str) -> bool:
        """Whether the run is of another attempt, or has `best/` metrics of another objective."""
        logged = self.started_at_ms, int(self.tags.get("retry_count", 0)), self.tags["objective"]
        return logged != (to_milliseconds(record.started_at), record.retry_count, objective)


class RunSynchronizer:
    """Keeps one MLflow run for each trial of a sweep. A run that a user deletes stays deleted."""

    def __init__(self, uri: str, sweep: TrackedSweep) -> None:
        self._client, self._sweep = connect(uri), sweep
        experiment = open_experiment(self._client, uri, sweep.name)
        self.experiment_id: str = experiment.experiment_id
        self.tracking_id = claim_tracking_id(self._client, experiment, uri, sweep)
        if get_view_tag(self.tracking_id) not in experiment.tags:
            self._write_view(None)
        runs = sorted(  # The last run of each trial is its current one.
            self._iter_existing_runs(),
            key=lambda run: (run.info.lifecycle_stage == "active", run.info.start_time),
        )
        self._states = {int(run.data.tags["trial"]): _RunState.from_run(run) for run in runs}

    def list_run_ids(self) -> list[str]:
        return [state.run_id for state in self._states.values() if not state.is_deleted]

    def _iter_existing_runs(self) -> Iterator[Any]:
        query, page_token = f"tags.sweep_id = '{self.tracking_id}'", None
        while True:
            page = self._client.search_runs(
                [self.experiment_id], query, ViewType.ALL, page_token=page_token
            )
            yield from page
            if not (page_token := page.token):
                return

    def sync_record(self, record: Record, *, is_interrupted: bool = False) -> None:
        """Logs what the trial's run lacks. `is_interrupted` closes it even if it has not ended."""
        run = self._get_or_create_run(record)
        if run.is_final or run.is_deleted:
            return
        state: str = record.shown_state
        if state == "running" and is_interrupted:
            state = "interrupted"
        if run.logged_epoch_count is None:
            self._client.log_inputs(run.run_id, [entities.build_dataset_input(self._sweep)])
        if state == "running" and run.tags["state"] != "running":
            self._client.update_run(run.run_id, "RUNNING")
        metrics = [
            metric
            for epoch in record.history[run.logged_epoch_count :]
            for metric in build_metrics(epoch.metrics, epoch.ended_at, epoch.number)
        ]
        tags = entities.build_state_tags(record, state)
        if record.state == "complete":
            best = record.find_best_epoch(self._sweep.objective)
            metrics += build_metrics(best.metrics, best.ended_at, best.number, view.BEST)
            tags["best_epoch"] = str(best.number)
        if state != "running":
            peaks = {key: float(tags[key]) for key in _PEAK_MEMORY_KEYS if tags.get(key)}
            metrics += build_metrics(peaks, record.started_at, len(record.history))
        params = entities.build_params(record, self._sweep)
        self._client.log_batch(
            run.run_id,
            metrics,
            [Param(key, value) for key, value in params.items() if key not in run.param_keys],
            [RunTag(key, value) for key, value in tags.items() if run.tags.get(key) != value],
            synchronous=True,
        )
        run.tags |= tags
        run.param_keys |= params.keys()
        run.logged_epoch_count = len(record.history)
        if state != "running":  # Last, so that a closed run is known to be complete.
            # MLflow shows the end less the start as the duration, which must omit every pause.
            ended_at = record.started_at + sum(epoch.seconds for epoch in record.history)
            status = _STATUSES.get(state, "KILLED")
            self._client.set_terminated(run.run_id, status, to_milliseconds(ended_at))
        run.is_final = record.state != "running"

    def _get_or_create_run(self, record: Record) -> _RunState:
        run = self._states.get(record.number)
        if run and not run.is_outdated(record, self._sweep.objective):
            return run
        if run and not run.is_deleted:  # MLflow cannot remove metrics from a run.
            self._client.delete_run(run.run_id)
        tags = entities.build_initial_tags(record, self._sweep) | {"sweep_id": self.tracking_id}
        name = format_run_name(record, self._sweep.searched)
        if self._sweep.is_synthetic:
            name += " (synthetic)"
        started_at_ms = to_milliseconds(record.started_at)
        run_id = self._client.create_run(self.experiment_id, started_at_ms, tags, name).info.run_id
        self._states[record.number] = _RunState(run_id, started_at_ms, tags)
        return self._states[record.number]

    def sync_results(self, results: Results) -> None:
        """Logs what depends on all trials: the trade-off, the view, the selection and its model."""
        runs = {number: run for number, run in self._states.items() if not run.is_deleted}
        self._log_tradeoff(results, runs)
        self._write_view(results)
        selected = select_best_trial(results.rows, results.objective)
        selected_run = runs.get(selected["trial"]) if selected else None
        for run in runs.values():
            if run is not selected_run and "selected" in run.tags:
                del run.tags["selected"]
                self._client.delete_tag(run.run_id, "selected")
        if selected and selected_run:
            self._client.set_tag(selected_run.run_id, "selected", "true")
            selected_run.tags["selected"] = "true"
            artifacts.upload_artifacts(
                self._client, selected_run.run_id, self._sweep, selected, results.rows
            )

    def _log_tradeoff(self, results: Results, runs: dict[int, _RunState]) -> None:
        curves = read_points(self._sweep.directory, results.rows)
        for row in results.rows:
            if row["trial"] not in curves or not (run := runs.get(row["trial"])):
                continue
            metrics, timestamp = [], run.started_at_ms / 1000
            if view.TRADEOFF + TEST_ACCURACY not in run.metrics:
                for step, point in enumerate(curves[row["trial"]].to_pylist()):
                    values = {
                        key: point[key] for key in ("prior_removal", VAL_ACCURACY, TEST_ACCURACY)
                    }
                    metrics += build_metrics(values, timestamp, step, view.TRADEOFF)
            if (gain := row.get(TEST_GAIN)) not in (None, run.metrics.get(view.BEST + TEST_GAIN)):
                # It changes with the control. The highest step is the value that MLflow shows.
                metrics += build_metrics({TEST_GAIN: gain}, timestamp, len(results.rows), view.BEST)
            if metrics:
                self._client.log_batch(run.run_id, metrics, synchronous=True)

    def _write_view(self, results: Results | None) -> None:
        query = f"tags.sweep_id = '{self.tracking_id}'"  # Other sweeps may share the experiment.
        rows = results.rows if results else []
        state = view.build_shared_view(query, self._sweep.searched, self._sweep.objective, rows)
        for key in (self.tracking_id, view.LATEST):
            self._client.set_experiment_tag(self.experiment_id, get_view_tag(key), state)
