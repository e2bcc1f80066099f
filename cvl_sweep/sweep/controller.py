"""The decisions of a running sweep: which trial starts, stops or waits for a worker."""

import time
from dataclasses import replace
from typing import Any

from cvl_sweep.results.epoch import Epoch
from cvl_sweep.results.record import FOLLOW_UPS, Record
from cvl_sweep.results.selection import is_candidate
from cvl_sweep.results.table import Results
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.sweep_config import parse_duration
from cvl_sweep.sweep.eta import TimeEstimator
from cvl_sweep.sweep.event_recorder import EventRecorder
from cvl_sweep.sweep.search.controls import TwinIndex
from cvl_sweep.sweep.search.importance import compute_importances
from cvl_sweep.sweep.search.scheduler import Scheduler
from cvl_sweep.sweep.storage.commands import STOPPED_BY_USER, Command, CommandQueue
from cvl_sweep.sweep.storage.restarting import (
    ABORTED_REASON,
    MAX_INITIAL_FAILURES,
    MAX_INITIAL_FAILURES_WITH_TWINS,
    check_initial_trials,
)
from cvl_sweep.sweep.storage.state import SweepState
from cvl_sweep.sweep.trial_queue import TrialQueue, TrialSuggestion

_TIME_BUDGET_MARGIN = 1.1  # Starting trials takes time that no epoch records.
_FINISHED_EARLY = "`cvl-sweep stop --finish` ended the search."


class SweepController:
    """Receives the workers' events, and is the only writer of `state` while trials run.

    Attributes:
        records: A read-only view of the trials.
        slots: The number of trials that the cluster runs at a time.
    """

    def __init__(self, spec: Spec, state: SweepState, recorder: EventRecorder) -> None:
        self.records, self.slots = state.records, 1
        self._config, self._constraints = spec.sweep, spec.constraints
        self._state, self._recorder, self._plan = state, recorder, state.plan
        self._notify = recorder.watcher.note
        self._twins = TwinIndex(self._plan, spec.sweep.objective)
        self._queue = TrialQueue(spec, self._plan, state, self._twins)
        self._scheduler = self._create_scheduler()
        self._estimator = TimeEstimator(spec.sweep, list(self._plan.variants.values()))
        self._commands = CommandQueue(recorder.directory)
        self._running = {record.number for record in self.records if record.state == "running"}
        self._waiting = sorted(self._running)
        self._stopping: dict[int, str] = {}  # The reason to stop each at the end of its epoch.
        self._enqueued: list[Command] = []
        self._deadline = time.monotonic() + parse_duration(spec.sweep.time_limit)
        self._pause_reason = ""
        self._importance_trial_count = 0
        if state.search_end_reason:
            self._queue.close()
        self._apply_commands()
        self._queue.peek()  # Finds an exhausted search space before the first count is shown.

    def _create_scheduler(self) -> Scheduler:
        return Scheduler(self._config, self._constraints, self._plan, self._twins, self.records)

    def is_pausing(self) -> bool:
        """Whether no trial may start, and each running one waits after its epoch."""
        if not self._pause_reason and time.monotonic() >= self._deadline:
            self._pause_reason = f"The sweep reached its time limit of {self._config.time_limit}."
        return bool(self._pause_reason)

    def has_work(self) -> bool:
        return not self.is_pausing() and self._has_unfinished_trials()

    def _has_unfinished_trials(self) -> bool:
        return bool(self._running or self._enqueued or self._queue.peek())

    def count_remaining_trials(self) -> int:
        return sum(self._count_future_trials()) + len(self._running)

    def _count_future_trials(self) -> tuple[int, int]:
        prunable_count, full_count = self._queue.count_future_trials()
        return prunable_count + len(self._enqueued), full_count

    def list_decision_epochs(self, record: Record) -> tuple[int, ...]:
        """Returns the epochs after which the trial may be pruned."""
        return tuple(self._scheduler.list_rungs(record))

    def start_next_trial(self) -> Record | None:
        if self._waiting:
            record = self.records[self._waiting.pop(0)]
            if record.paused:
                self._state.update(replace(record, reason="", paused=False))
            return self.records[record.number]
        while self._enqueued:
            if enqueued_record := self._start_enqueued_trial(self._enqueued.pop(0)):
                return enqueued_record
        if (suggestion := self._queue.peek()) and self._is_over_time_budget(suggestion):
            self._close_search(
                f"The search ended early to fit sweep.time_budget ({self._config.time_budget})."
            )
            suggestion = self._queue.peek()
        return self._begin_trial(suggestion) if suggestion else None

    def _start_enqueued_trial(self, command: Command) -> Record | None:
        is_known = command.variant in self._plan.variants
        suggestion = self._queue.enqueue(command.variant, command.point) if is_known else None
        record = self._begin_trial(suggestion, command.name) if suggestion else None
        self._commands.delete(command)
        if record is None:
            cause = "it was tried already" if is_known else "its variant has left the spec"
            self._notify(f"Skipped the enqueued trial {dict(command.point)}: {cause}.")
        return record

    def _begin_trial(self, suggestion: TrialSuggestion, command: str | None = None) -> Record:
        if suggestion.restarts is None:
            record = self._state.begin(
                suggestion.role,
                suggestion.settings,
                variant=suggestion.variant,
                repeats=suggestion.repeats,
                origin=suggestion.origin,
                command=command,
            )
            self._scheduler.add_trial(record)
        else:
            record = self._state.restart(suggestion.restarts)
            self._scheduler = self._create_scheduler()
        self._queue.observe(record)
        self._running.add(record.number)
        return record

    def _is_over_time_budget(self, suggestion: TrialSuggestion) -> bool:
        """Whether the result would be late if the search went on with `suggestion`."""
        budget = parse_duration(self._config.time_budget)
        if self._queue.is_closed or suggestion.role in FOLLOW_UPS or budget == float("inf"):
            return False
        phase_sizes = self._queue.list_closing_phase_sizes(len(self._running) + 1)
        seconds = self._estimator.estimate_worst_case_seconds(self.records, phase_sizes, self.slots)
        return self._state.elapsed_seconds + _TIME_BUDGET_MARGIN * seconds > budget

    def _close_search(self, reason: str) -> None:
        self._state.close_search(reason)
        self._queue.close()
        self._notify(reason)

    def on_epoch(self, number: int, epoch: Epoch, worker: dict[str, Any]) -> bool:
        """Records an epoch, and returns whether the trial has more to run."""
        record = self.records[number]
        if epoch.number <= len(record.history):  # A restarted worker is catching up.
            return True
        record = replace(record, history=(*record.history, epoch), worker=worker, reason="")
        stop_reason = self._scheduler.report_epoch(record)
        if epoch.number == record.planned_epochs:
            record = replace(record, state="complete", reason="Ran every epoch.")
        elif stop_reason := self._stopping.get(number, stop_reason):
            record = replace(record, state="stopped", reason=stop_reason)
        self._commit(record)
        return record.state == "running"

    def on_failure(self, number: int, reason: str) -> None:
        self._commit(replace(self.records[number], state="failed", reason=reason))

    def requeue_trial(self, number: int) -> None:
        """Makes a trial that lost its worker continue from its checkpoint on the next free one."""
        self._waiting.append(number)
        if number in self._stopping:
            self._stop_trial(number, self._stopping[number])

    def _commit(self, record: Record) -> None:
        self._state.update(record)
        if record.state != "running":
            self._running.remove(record.number)
            self._stopping.pop(record.number, None)
            self._commands.delete(Command.stop_trial(record.number))
            self._scheduler.close_trial(record)
            self._queue.observe(record)

    def _stop_trial(self, number: int, reason: str) -> None:
        """Stops a waiting trial now, and one that has a worker at the end of its epoch."""
        self._stopping[number] = reason
        if number in self._waiting:
            self._waiting.remove(number)
            self._commit(
                replace(self.records[number], state="stopped", reason=reason, paused=False)
            )

    def _apply_commands(self) -> None:
        for command in self._commands.poll():
            if command.action == "stop":
                self._pause_reason = "`cvl-sweep stop` paused the sweep."
            elif command.action == "enqueue" and not self._state.has_applied(command.name):
                self._enqueued.append(command)
            elif command.action == "stop-trial" and command.trial in self._running:
                self._stop_trial(command.trial, STOPPED_BY_USER)
            else:
                if command.action == "finish":
                    self._finish_search()
                self._commands.delete(command)

    def _finish_search(self) -> None:
        """Closes the search, and stops the search trials of each variant that has a result."""
        self._close_search(_FINISHED_EARLY)
        decided_variants = {row["variant"] for row in self._state.rows if is_candidate(row)}
        for record in [self.records[number] for number in self._running]:
            is_optional = record.role == "search" and record.is_primary and not record.is_retraining
            if is_optional and record.variant in decided_variants:
                self._stop_trial(record.number, _FINISHED_EARLY)

    def tick(self) -> None:
        """Applies new commands, and publishes the results if that is due."""
        self._apply_commands()
        self._abort_if_all_failed()
        if self._recorder.is_due():
            self.publish()

    def finish(self) -> None:
        """Ends a run that was not interrupted."""
        if self.is_pausing() and self._has_unfinished_trials():
            self._pause(self._pause_reason)
            self._notify(f"{self._pause_reason} The same command continues the sweep.")
            return
        self._pause_reason = ""
        self._commands.delete(Command.stop())
        self._abort_if_all_failed(is_final=True)
        if reason := self._queue.describe_exhaustion():
            self._notify(reason)
        if failed_count := sum(record.state == "failed" for record in self.records):
            self._notify(
                f"{failed_count} of {len(self.records)} trials failed. "
                "To train them again, run the same command with --retry-failed."
            )

    def interrupt(self, cause: BaseException) -> None:
        """Ends a run that a signal or an error cut short."""
        if isinstance(cause, KeyboardInterrupt):
            self._pause("The run was interrupted.")
        elif self._running:
            self._pause("An error ended the run.")

    def _pause(self, reason: str) -> None:
        """Marks every running trial as paused. No worker may report after this."""
        self._pause_reason = reason
        trial_reason = f"{reason} The same command continues this trial."
        self._state.pause_running_trials(trial_reason)
        self._commands.delete(Command.stop())

    def _abort_if_all_failed(self, *, is_final: bool = False) -> None:
        limit = MAX_INITIAL_FAILURES_WITH_TWINS if self._plan.has_twins else MAX_INITIAL_FAILURES
        limit = min(limit, len(self.records) if is_final else self._config.trials)
        if error := check_initial_trials(self.records, limit, self._recorder.directory):
            for record in [self.records[number] for number in sorted(self._running)]:
                self._commit(replace(record, state="stopped", reason=ABORTED_REASON, paused=False))
            raise error

    def publish(self, *, final: bool = False) -> Results:
        counts = self._count_future_trials()
        changes: dict[str, Any] = {
            "planned": len(self.records) + sum(counts),
            "seconds_left": None,
            "search_end_reason": self._state.search_end_reason or self._queue.describe_exhaustion(),
            "pause_reason": self._pause_reason if final else "",
        }
        if not final:
            changes["seconds_left"] = self._estimator.estimate_seconds(
                self.records, *counts, self.slots
            )
        if final or len(self.records) >= 1.5 * self._importance_trial_count:
            self._importance_trial_count = len(self.records)
            variants = self._estimator.variants
            changes["importances"] = compute_importances(self._config, variants, self.records)
        return self._recorder.publish(**changes)
