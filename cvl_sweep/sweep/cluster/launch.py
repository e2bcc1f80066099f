"""Starts Ray, stages the features, and runs the remaining trials."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from cvl_sweep.data.store.staging import StoreSource
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.record import Record
from cvl_sweep.results.watcher import Watcher
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.stored_settings import load_stored_config
from cvl_sweep.spec.sweep_config import parse_duration
from cvl_sweep.sweep.cluster import session
from cvl_sweep.sweep.cluster.node_pool import NodePool
from cvl_sweep.sweep.cluster.placement import PlacementPolicy
from cvl_sweep.sweep.cluster.recovery.retry_policy import RetryPolicy
from cvl_sweep.sweep.controller import SweepController
from cvl_sweep.sweep.warmup_cache import count_cached_epochs, count_shared_epochs, open_warmup_cache
from cvl_sweep.utils.files import make_directory

_NODE_WAIT_SECONDS = 0.2
_SWITCH_INTERVAL_SECONDS = 0.0002


@contextmanager
def _shorten_switch_interval() -> Iterator[None]:
    """Otherwise each system call of the event loop waits 5 ms for MLflow's thread to yield."""
    original_interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(original_interval)


def launch_trials(
    spec: Spec,
    source: StoreSource,
    feature_bytes: int,
    directory: SweepDirectory,
    address: str | None,
    controller: SweepController,
    watcher: Watcher,
) -> None:
    absolute_directory = SweepDirectory(directory.path.absolute())
    cached_epoch_count = count_cached_epochs(spec)

    def create_task(record: Record) -> "TrialTask":
        make_directory(directory.get_trial_directory(record.number))
        settings = load_stored_config(record.settings).to_settings()
        trial_spec = spec.narrow_to_trial(settings, node_pool.placement.cpus)
        return TrialTask(
            trial_number=record.number,
            spec=replace(trial_spec, data=spec.location),  # A relative path is resolved here.
            recorded_epochs=record.history,
            recorded_worker=record.worker,
            shared_epoch_count=count_shared_epochs(record, cached_epoch_count),
            sweep=absolute_directory,
            source=source,
            placement=node_pool.placement,
            hang_timeout_seconds=parse_duration(spec.resources.hang_limit),
            use_graphs=retry_policy.allows_graphs(record.number),
            shares_features=shares_features,
            decision_epochs=controller.list_decision_epochs(record),
        )

    def poll(running_count: int) -> None:
        node_pool.poll(running_count, controller.count_remaining_trials)
        controller.slots = max(1, node_pool.slot_count)
        controller.tick()

    def poll_and_announce(running_count: int) -> None:
        poll(running_count)
        node_pool.announce_concurrency()

    def wait_for_slot() -> bool:
        """Returns False if the sweep ends first."""
        while controller.has_work():
            poll(0)
            if node_pool.slot_count:
                return True
            node_pool.announce_concurrency()
            time.sleep(_NODE_WAIT_SECONDS)
        return False

    crash_message = (
        f"The sweep ended abruptly; {directory.log} may say why. The same command resumes it."
    )
    with (
        open_warmup_cache(directory),
        session.connect_ray(address, crash_message),
        _shorten_switch_interval(),
    ):
        node_pool = NodePool(PlacementPolicy.from_spec(spec), source, feature_bytes, watcher.note)
        # Tune takes a second to import, during which the nodes stage the features.
        from cvl_sweep.sweep.cluster.tune_round import Round
        from cvl_sweep.sweep.cluster.worker import TrialTask

        if not wait_for_slot():
            return
        node_pool.wait_until_ready()
        # Fixed for the run: if trials later get a whole GPU, its holder still has the features.
        shares_features = 0 < node_pool.placement.gpus < 1
        retry_policy = RetryPolicy(
            spec.resources.hang_limit, directory, controller, node_pool, watcher.note
        )
        while wait_for_slot():
            tune_round = Round(controller, node_pool, retry_policy, create_task, poll_and_announce)
            tune_round.run(directory.tune_state)
