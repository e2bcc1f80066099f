"""Runs a sweep. Every refusal comes before Ray starts."""

from collections.abc import Callable
from contextlib import suppress

import optuna

from cvl_sweep.data.store.locate import locate_store
from cvl_sweep.data.store.store import REGIONS
from cvl_sweep.errors import UserError
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.selection import compute_violations, select_best_trial
from cvl_sweep.results.table import Results
from cvl_sweep.results.watcher import Watcher
from cvl_sweep.spec.loading.load import format_spec
from cvl_sweep.spec.space import Spec
from cvl_sweep.sweep.cluster.environment import configure_ray
from cvl_sweep.sweep.cluster.logs import redirect_logs
from cvl_sweep.sweep.controller import SweepController
from cvl_sweep.sweep.event_recorder import EventRecorder
from cvl_sweep.sweep.storage.opening import open_sweep, require_unclaimed
from cvl_sweep.sweep.storage.trial_files import list_finalists_without_weights
from cvl_sweep.tracking.location import get_tracking_uri
from cvl_sweep.tracking.provenance import collect_provenance
from cvl_sweep.tracking.recorder import Recorder
from cvl_sweep.utils.files import make_directory, write_text
from cvl_sweep.utils.gpu_support import require_gpu_support
from cvl_sweep.utils.locks import acquire_lock
from cvl_sweep.utils.signals import defer_signals


def run_sweep(
    spec: Spec,
    directory: SweepDirectory,
    address: str | None,
    watcher: Watcher,
    write_report: Callable[[], object],
    *,
    retry_failed: bool = False,
    retrain: bool = False,
) -> Results:
    """Runs what is left of the sweep in `directory`. `spec` must have its `data_fingerprint`."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    require_unclaimed(directory)
    uses_local_gpus, is_new = address is None and spec.allows_gpus, not directory.journal.exists()
    if uses_local_gpus and is_new:
        require_gpu_support()
    uri = get_tracking_uri(directory.path)
    make_directory(directory.path)
    busy_message = (
        f"{directory.path}: another run is using this directory. "
        "Wait for it, or choose another --out."
    )
    with acquire_lock(directory.lock, busy=busy_message):
        spec, state = open_sweep(
            spec, directory, watcher.note, retry_failed=retry_failed, retrain=retrain
        )
        source, manifest = locate_store(spec, directory.path, in_place=address is None)
        write_text(directory.spec, format_spec(spec))
        state.begin_run(collect_provenance(directory.path, spec.location, manifest))
        configure_ray(local=address is None)
        with (
            redirect_logs(directory.log),
            Recorder(
                uri,
                spec,
                state.sweep_id,
                manifest,
                watcher.note,
                directory=directory,
                runs=state.list_runs(),
            ) as recorder,
        ):
            event_recorder = EventRecorder(
                spec, manifest, directory, state, recorder.track, watcher
            )
            controller = SweepController(spec, state, event_recorder)
            try:
                controller.tick()
                if controller.has_work():
                    if uses_local_gpus and not is_new:  # A finished sweep opens on any machine.
                        require_gpu_support()
                    from cvl_sweep.sweep.cluster.launch import launch_trials

                    feature_bytes = manifest.sizes[REGIONS]
                    launch_trials(
                        spec, source, feature_bytes, directory, address, controller, watcher
                    )
                controller.finish()
            except BaseException as error:
                with suppress(OSError):  # The disk may be full.
                    controller.interrupt(error)
                raise
            finally:
                with defer_signals():  # The tables and the report must be written.
                    with suppress(OSError):
                        state.end_run()
                    results = controller.publish(final=True)
                    if results.rows:
                        write_report()
                    recorder.attach(results)
    if results.changes and (numbers := list_finalists_without_weights(results, directory)):
        watcher.note(
            f"The finalists now include trial {', '.join(map(str, numbers))}, with no weights for "
            "the selected epoch. Run the same command with --retrain to train that again."
        )
    require_feasible_trial(spec, results)
    return results


def require_feasible_trial(spec: Spec, results: Results) -> None:
    rows = [
        row
        for row in results.rows
        if (row["role"], row["state"], row["excluded"]) == ("search", "complete", None)
    ]
    if results.pause_reason or not rows or select_best_trial(results.rows, results.objective):
        return
    closest = min(rows, key=lambda row: max(compute_violations(row, spec.constraints).values()))
    values = ", ".join(f"{name} {closest[name]:.4f}" for name in spec.constraints)
    raise UserError(
        f"{spec.describe_key('sweep.constraints')}: no trial meets them, so none is selected. The "
        f"closest is trial {closest['trial']}, with {values}. Every result is kept: relax the "
        "constraints or raise sweep.trials, and run the same command again."
    )
