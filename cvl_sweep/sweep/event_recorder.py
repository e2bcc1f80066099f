"""Propagates each change of state to MLflow, the trials' files, the tables and the watcher."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cvl_sweep.data.store.store import Manifest
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.files.tradeoff import publish_tradeoff
from cvl_sweep.results.record import Record
from cvl_sweep.results.table import Results, write_epochs
from cvl_sweep.results.watcher import Watcher
from cvl_sweep.spec.space import Spec
from cvl_sweep.sweep.storage.state import SweepState
from cvl_sweep.sweep.storage.trial_files import TrialFiles

_MIN_INTERVAL_SECONDS = 0.5  # Between two writes of the tables.
_MAX_TIME_FRACTION = 0.03  # Of the driver's time that writing them may take.


class EventRecorder:
    def __init__(
        self,
        spec: Spec,
        manifest: Manifest,
        directory: SweepDirectory,
        state: SweepState,
        track: Callable[[Record], None],
        watcher: Watcher,
    ) -> None:
        self.directory, self.watcher = directory, watcher
        self._view, self._track = state, track
        self._files = TrialFiles(spec.sweep, len(spec.seeds), directory, state)
        self._is_stale, self._due_at = True, 0.0
        self._results = Results(
            id=state.sweep_id,
            name=spec.name,
            synthetic=manifest.synthetic,
            fingerprint=manifest.fingerprint,
            questions=manifest.questions,
            objective=spec.sweep.objective,
            searched=spec.searched_keys,
            planned=0,
            seconds_left=None,
            rows=[],
            variants=list(state.plan.variants),
            baseline=spec.baseline,
            seeds=list(spec.seeds),
            search_space={
                name: {key: domain.to_yaml() for key, domain in variant.domains.items()}
                for name, variant in state.plan.variants.items()
            },
            constraints={name: dict(limits) for name, limits in spec.constraints.items()},
            confirm=spec.sweep.confirm,
            changes=state.list_changes(),
        )
        for record in state.records:
            track(record)
        state.subscribe(self._on_change)

    def _on_change(self, record: Record) -> None:
        self._track(record)
        self._is_stale = True
        if record.state != "running":
            self._files.on_trial_end(record)

    def is_due(self) -> bool:
        return self._is_stale and time.monotonic() >= self._due_at

    def publish(self, **changes: Any) -> Results:
        """Applies `changes` to the results, writes the tables and notifies the watcher."""
        started_at, view = time.thread_time(), self._view
        rows = publish_tradeoff(self.directory.path, view.rows, self._results.objective)
        self._results = replace(self._results, rows=rows, runs=view.list_runs(), **changes)
        if rows:
            write_epochs(view.records, self.directory)
            self._results.write(self.directory)
        self.watcher.update(self._results)
        interval = max(
            _MIN_INTERVAL_SECONDS, (time.thread_time() - started_at) / _MAX_TIME_FRACTION
        )
        self._is_stale, self._due_at = False, time.monotonic() + interval
        return self._results
