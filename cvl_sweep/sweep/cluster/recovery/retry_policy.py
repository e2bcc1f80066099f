"""Whether and how a trial is retried after it ran out of memory or lost its worker."""

from collections import Counter
from collections.abc import Callable

from cvl_sweep.results.directory import HANG, SweepDirectory
from cvl_sweep.sweep.cluster.node_pool import NodePool
from cvl_sweep.sweep.cluster.placement import Placement
from cvl_sweep.sweep.controller import SweepController

MAX_ATTEMPTS = 3  # Per epoch, so a trial that makes progress may lose any number of workers.


class RetryPolicy:
    """Requeues a trial, which then resumes from its checkpoint, or marks it as failed."""

    def __init__(
        self,
        hang_limit: str,
        directory: SweepDirectory,
        controller: SweepController,
        node_pool: NodePool,
        notify: Callable[[str], None],
    ) -> None:
        self._hang_limit, self._directory, self._notify = hang_limit, directory, notify
        self._controller, self._node_pool = controller, node_pool
        self._failure_counts: Counter[tuple[int, int]] = Counter()  # By trial and epoch count.
        self._original_placements: dict[int, Placement] = {}
        self._eager_trials: set[int] = set()

    def allows_graphs(self, trial_number: int) -> bool:
        return trial_number not in self._eager_trials

    def on_memory_error(self, trial_number: int, placement: Placement, cause: str) -> None:
        if self._reduce_concurrency(trial_number, placement):
            self._notify(
                f"Trial {trial_number} ran out of memory, and is retried at lower concurrency."
            )
            self._controller.requeue_trial(trial_number)
        else:
            self._fail_trial(
                trial_number, f"It ran out of memory even with a node to itself: {cause}"
            )

    def on_capture_error(self, trial_number: int, placement: Placement, cause: str) -> None:
        """The first one costs no attempt, as the retry does not capture."""
        if not self.allows_graphs(trial_number):
            self.on_device_error(trial_number, placement, cause)
            return
        self._eager_trials.add(trial_number)
        self._notify(
            f"Trial {trial_number} is retried on a new worker, without CUDA graphs, after {cause}"
        )
        self._controller.requeue_trial(trial_number)

    def on_device_error(self, trial_number: int, placement: Placement, cause: str) -> None:
        if self._retry_or_fail(trial_number, placement, cause, may_lack_memory=True):
            self._notify(f"Trial {trial_number} is retried on a new worker after {cause}")

    def on_worker_lost(self, trial_number: int, placement: Placement, cause: str) -> None:
        trace_path = self._directory.get_trial_directory(trial_number) / HANG
        trace = trace_path.read_text(encoding="utf-8") if trace_path.exists() else ""
        if trace:
            print(f"Trial {trial_number} hung.\n{trace}")
            trace_path.unlink()
            cause = f"it hung for {self._hang_limit} (the log shows where)."
        self._retry_or_fail(trial_number, placement, cause, may_lack_memory=not trace)

    def _retry_or_fail(
        self, trial_number: int, placement: Placement, cause: str, *, may_lack_memory: bool
    ) -> bool:
        """Counts one failed attempt, and returns whether the trial was requeued."""
        key = (trial_number, len(self._controller.records[trial_number].history))
        self._failure_counts[key] += 1
        if self._failure_counts[key] == MAX_ATTEMPTS:
            self._fail_trial(trial_number, f"Its worker failed {MAX_ATTEMPTS} times: {cause}")
            return False
        # The kernel's OOM killer gives no reason, and cuDNN may report only an internal error.
        if self._failure_counts[key] > 1 and may_lack_memory:
            self._reduce_concurrency(trial_number, placement)
        self._controller.requeue_trial(trial_number)
        return True

    def _reduce_concurrency(self, trial_number: int, placement: Placement) -> bool:
        """Returns whether the next attempt has a different placement from `placement`."""
        if self._node_pool.placement != placement:
            return True
        larger_placement = self._node_pool.find_larger_placement()
        if larger_placement:
            self._original_placements.setdefault(trial_number, placement)
            self._node_pool.set_placement(larger_placement)
        return larger_placement is not None

    def _fail_trial(self, trial_number: int, reason: str) -> None:
        """Concurrency was not the cause, so the other trials get the original placement back."""
        if placement := self._original_placements.pop(trial_number, None):
            self._node_pool.set_placement(placement)
        self._controller.on_failure(trial_number, reason)
