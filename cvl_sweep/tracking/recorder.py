"""Logs to MLflow from a background thread, so that a slow or absent store never delays a trial."""

import threading
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self

from cvl_sweep.data.store.store import Manifest
from cvl_sweep.errors import UserError, redact_credentials
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.provenance import Provenance
from cvl_sweep.results.record import Record
from cvl_sweep.results.table import Results
from cvl_sweep.spec.space import Spec
from cvl_sweep.tracking.client import configure_mlflow, lock_store
from cvl_sweep.tracking.experiment import TrackedSweep

if TYPE_CHECKING:
    from cvl_sweep.tracking.runs import RunSynchronizer

# Opening MLflow takes seconds of CPU time, so the first epoch precedes it.
_MAX_START_DELAY_SECONDS = 10.0
_FLUSH_INTERVAL_SECONDS, _MAX_BACKOFF_SECONDS = 1.0, 30.0
_FINAL_ATTEMPT_COUNT = 2
# The driver's event loop shares the GIL, so a backlog is logged in slices, with a pause after each.
_MAX_SLICE_SIZE, _MAX_CPU_FRACTION = 64, 0.1
_INTERRUPTED_TIMEOUT_SECONDS = 5.0


class Recorder:
    """Mirrors a running sweep to MLflow, as a context manager.

    On exit it flushes what is pending, and closes the run of every trial that has not ended.

    Args:
        uri: The tracking store.
        spec: The sweep's spec.
        sweep_id: The id in its journal.
        manifest: That of its dataset store.
        notify: Shows a message to the user.
        directory: The sweep's directory. By default, `sweeps/NAME`.
        runs: The provenance of each time that the sweep has run, oldest first.
    """

    def __init__(
        self,
        uri: str,
        spec: Spec,
        sweep_id: str,
        manifest: Manifest,
        notify: Callable[[str], None],
        *,
        directory: SweepDirectory | None = None,
        runs: Sequence[Provenance] = (),
    ) -> None:
        configure_mlflow()
        self._uri, self._notify = uri, notify
        self._sweep = TrackedSweep(
            id=sweep_id,
            name=spec.name,
            directory=directory.path if directory else Path("sweeps", spec.name),
            objective=spec.sweep.objective,
            searched=list(spec.search),
            store_location=spec.location,
            fingerprint=manifest.fingerprint,
            question_counts=manifest.questions,
            is_synthetic=manifest.synthetic,
            runs=runs,
        )
        self._synchronizer: RunSynchronizer | None = None
        self._pending_results: Results | None = None
        self._pending_records: dict[int, Record] = {}
        self._latest_records: dict[int, Record] = {}
        self._lock = threading.Lock()
        self._start_event, self._close_event = threading.Event(), threading.Event()
        self._failure_count = 0
        self._thread = threading.Thread(target=self._run_flush_loop, name="mlflow", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._close_event.set()
        self._start_event.set()
        self._thread.join(_INTERRUPTED_TIMEOUT_SECONDS if error_type is KeyboardInterrupt else None)
        if self._pending_records or self._pending_results:
            self._warn("is behind. Run the same command again to catch it up.")

    def track(self, record: Record) -> None:
        with self._lock:
            self._pending_records[record.number] = self._latest_records[record.number] = record
        if record.history:
            self._start_event.set()

    def attach(self, results: Results) -> None:
        """Schedules tagging the selected trial, and uploading the report and the model."""
        self._pending_results = results

    def _warn(self, problem: str) -> None:
        self._notify(redact_credentials(f"MLflow at {self._uri} {problem}"))

    def _run_flush_loop(self) -> None:
        self._start_event.wait(_MAX_START_DELAY_SECONDS)
        delay = 0.0
        while not self._close_event.wait(delay):
            started_at = time.thread_time()
            self._flush()
            delay = min(_FLUSH_INTERVAL_SECONDS * max(self._failure_count, 1), _MAX_BACKOFF_SECONDS)
            if len(self._pending_records) > _MAX_SLICE_SIZE:
                delay = max(delay, (time.thread_time() - started_at) / _MAX_CPU_FRACTION)
        with self._lock:
            for trial_number, record in self._latest_records.items():
                if record.shown_state == "running":
                    self._pending_records[trial_number] = record
        for _ in range(_FINAL_ATTEMPT_COUNT):
            self._flush(is_final=True)

    def _flush(self, *, is_final: bool = False) -> None:
        results = self._pending_results  # Read first: the records that it rests on preceded it.
        with self._lock:
            records = list(self._pending_records.values())
        if not is_final and len(records) > _MAX_SLICE_SIZE:
            records, results = records[:_MAX_SLICE_SIZE], None
        if self._synchronizer and not records and not results:
            return
        try:
            from cvl_sweep.tracking.runs import RunSynchronizer

            with lock_store(self._uri):
                self._synchronizer = self._synchronizer or RunSynchronizer(self._uri, self._sweep)
                for record in records:
                    self._synchronizer.sync_record(record, is_interrupted=is_final)
                    with self._lock:
                        latest = self._pending_records.pop(record.number)
                        if latest is not record:  # Updated meanwhile, so it goes to the back.
                            self._pending_records[record.number] = latest
                if results:
                    self._synchronizer.sync_results(results)
                    self._pending_results = None
        except Exception as error:
            # A call that failed here may have succeeded on the server, so read its state again.
            self._synchronizer = None
            self._failure_count += 1
            print(redact_credentials(traceback.format_exc()))
            if self._failure_count == _FINAL_ATTEMPT_COUNT:
                cause = error if isinstance(error, UserError) else "see the log"
                self._warn(f"is failing ({cause}). The sweep goes on.")
        else:
            self._failure_count = 0
