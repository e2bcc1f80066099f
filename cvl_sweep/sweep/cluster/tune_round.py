"""One call of `tune.run`, whose searcher and scheduler hooks delegate to the controller.

A sweep needs several rounds, because the trials of one run all reserve the same resources, and Tune
keeps every one of them in memory. Tune's own restore is not used: it loses trials after a kill.
"""

import logging
import shutil
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cvl_sweep.errors import RunError, UserError, format_disk_full_message, is_out_of_memory
from cvl_sweep.results.record import Record
from cvl_sweep.sweep.cluster.node_pool import NodePool
from cvl_sweep.sweep.cluster.ray_internals import report_evictions_as_actor_errors
from cvl_sweep.sweep.cluster.recovery.retry_policy import RetryPolicy
from cvl_sweep.sweep.cluster.recovery.trial_error import TrialError
from cvl_sweep.sweep.cluster.worker import REPORT, TASK, Report, TrialTask, TrialWorker
from cvl_sweep.sweep.controller import SweepController

# Every worker restarts between rounds, so a round's length grows with the cluster.
MIN_TRIALS_PER_ROUND, TRIALS_PER_SLOT = 250, 16
_MAX_CAUSE_LENGTH = 120  # The log has the full text.


class Round:
    """The state of one round. Once it is ending, running trials are requeued after their epoch.

    Args:
        create_task: Builds the task that a worker runs for a trial.
        poll: Called on each step of Tune's event loop, with the number of running trials.
    """

    def __init__(
        self,
        controller: SweepController,
        node_pool: NodePool,
        retry_policy: RetryPolicy,
        create_task: Callable[[Record], TrialTask],
        poll: Callable[[int], None],
    ) -> None:
        self._controller, self._node_pool, self._retry_policy = controller, node_pool, retry_policy
        self._create_task, self._poll = create_task, poll
        self._placement = node_pool.placement
        self._sweep_error: Exception | None = None
        self._started_count = 0
        self._running_trials: set[int] = set()
        self._fatal_errors: dict[int, TrialError] = {}  # Of trials whose worker is exiting.

    def run(self, state_directory: Path) -> None:
        """Runs trials until the round ends. Tune's own files go in `state_directory`."""
        # It would warn about each result file, although writing them is disabled.
        logging.getLogger("ray.tune.analysis.experiment_analysis").disabled = True
        try:
            with report_evictions_as_actor_errors():
                # A Tuner would pickle the hooks, and with them the open journal.
                tune.run(
                    TrialWorker,
                    name="sweep",
                    num_samples=-1,
                    search_alg=_RoundSearcher(self),
                    scheduler=_RoundScheduler(self),
                    resources_per_trial=tune.PlacementGroupFactory([self._placement.bundle]),
                    reuse_actors=True,
                    raise_on_failed_trial=False,
                    storage_path=str(state_directory.absolute()),
                    trial_dirname_creator=lambda trial: trial.trial_id,
                    verbose=0,
                )
        finally:
            shutil.rmtree(state_directory, ignore_errors=True)
        if self._sweep_error:
            raise self._sweep_error

    def _is_ending(self) -> bool:
        max_trial_count = max(MIN_TRIALS_PER_ROUND, TRIALS_PER_SLOT * self._node_pool.slot_count)
        return (
            self._started_count >= max_trial_count
            or self._node_pool.placement != self._placement
            or self._controller.is_pausing()
            or self._sweep_error is not None
        )

    def get_next_task(self) -> dict[str, TrialTask] | str | None:
        """Returns a trial's Tune config, None if there is none yet, or `Searcher.FINISHED`."""
        if self._is_ending():
            return Searcher.FINISHED
        has_free_slot = len(self._running_trials) < self._node_pool.slot_count
        record = self._controller.start_next_trial() if has_free_slot else None
        if record is None:
            return None if self._running_trials else Searcher.FINISHED
        self._started_count += 1
        self._running_trials.add(record.number)
        return {TASK: self._create_task(record)}

    def on_step(self) -> None:
        if self._sweep_error:
            raise self._sweep_error
        self._poll(len(self._running_trials))

    def on_report(self, task: TrialTask, report: Report) -> bool:
        """Returns whether the worker takes another step."""
        try:
            return self._handle_report(task, report)
        except OSError as error:  # Tune would wrap it in a TuneError.
            self._sweep_error = error
            return False

    def _handle_report(self, task: TrialTask, report: Report) -> bool:
        outcome, trial_number = report.outcome, task.trial_number
        if isinstance(outcome, TrialError):
            if outcome.is_fatal_to_worker:
                # Its next step exits, which frees the GPU's memory before the retry starts.
                self._fatal_errors[trial_number] = outcome
                return True
            self._on_trial_error(task, outcome)
        elif self._controller.on_epoch(trial_number, outcome, report.worker):
            if not self._is_ending():
                return True
            self._controller.requeue_trial(trial_number)
        self._running_trials.remove(trial_number)
        return False

    def _on_trial_error(self, task: TrialTask, error: TrialError) -> None:
        policy, trial_number = self._retry_policy, task.trial_number
        match error.error_type:
            case "failure":
                self._controller.on_failure(trial_number, error.message)
            case "memory":
                policy.on_memory_error(trial_number, task.placement, error.message)
            case "device":
                policy.on_device_error(trial_number, task.placement, error.message)
            case "capture":
                policy.on_capture_error(trial_number, task.placement, error.message)
            case "disk":
                self._sweep_error = RunError(format_disk_full_message(task.sweep.path))
            case "node":
                self._sweep_error = UserError(error.message)

    def on_worker_exit(self, task: TrialTask, error_text: str) -> None:
        trial_number = task.trial_number
        if trial_number not in self._running_trials:
            return
        self._running_trials.remove(trial_number)
        if error := self._fatal_errors.pop(trial_number, None):
            self._on_trial_error(task, error)
        elif is_out_of_memory(error_text):
            self._on_trial_error(task, TrialError("memory", "Ray evicted its worker."))
        else:
            cause = textwrap.shorten(error_text.strip().splitlines()[-1], _MAX_CAUSE_LENGTH)
            self._retry_policy.on_worker_lost(trial_number, task.placement, cause)


class _RoundSearcher(Searcher):
    def __init__(self, tune_round: Round) -> None:
        super().__init__()
        self._round = tune_round

    def suggest(self, trial_id: str) -> dict[str, TrialTask] | str | None:
        return self._round.get_next_task()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass


class _RoundScheduler(FIFOScheduler):
    """Also does the work of a `tune.Callback`, whose use would make Tune import MLflow."""

    def __init__(self, tune_round: Round) -> None:
        super().__init__()
        self._round = tune_round

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Called on every step. Tune starts all pending trials without being told to."""
        self._round.on_step()

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        should_continue = self._round.on_report(trial.config[TASK], result[REPORT])
        return self.CONTINUE if should_continue else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        # `trial.get_error` reads a copy that exists only after the run.
        self._round.on_worker_exit(trial.config[TASK], Path(trial.error_file).read_text())
