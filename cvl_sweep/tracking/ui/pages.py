"""Brings MLflow up to date with stored sweeps, and returns the page that shows them."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from mlflow.exceptions import MlflowException

from cvl_sweep.errors import UserError
from cvl_sweep.results.record import Record
from cvl_sweep.results.store_location import find_store_location
from cvl_sweep.results.table import Results
from cvl_sweep.tracking import view
from cvl_sweep.tracking.client import connect, lock_store
from cvl_sweep.tracking.experiment import TrackedSweep
from cvl_sweep.tracking.internals import build_view_query, get_view_tag
from cvl_sweep.tracking.location import parse_sqlite_path
from cvl_sweep.tracking.runs import RunSynchronizer
from cvl_sweep.utils.relocation import normalize_path

_HOME_PAGE = "#/experiments?workflowType=machine_learning"


@dataclass(frozen=True)
class StoredSweep:
    directory: Path
    results: Results
    records: Sequence[Record]
    is_running: bool


def _synchronize_sweep(uri: str, sweep: StoredSweep, *, is_shared: bool) -> RunSynchronizer:
    """Logs whatever the store lacks, as after a copy or a kill.

    A running sweep logs to its own store by itself. `is_shared` says that `uri` is that store.
    """
    results, directory = sweep.results, normalize_path(sweep.directory)
    if results.runs and not parse_sqlite_path(uri):
        # A server has the runs under the path at which they ran, which may be on another machine.
        directory = Path(results.runs[-1]["sweep_directory"])
    is_logged_elsewhere = directory != normalize_path(sweep.directory)
    tracked = TrackedSweep(
        id=results.id,
        name=results.name,
        directory=directory,
        objective=results.objective,
        searched=results.searched,
        store_location=find_store_location(sweep.directory),
        fingerprint=results.fingerprint,
        question_counts=results.questions,
        is_synthetic=results.synthetic,
        runs=results.runs,
    )
    with lock_store(uri):
        synchronizer = RunSynchronizer(uri, tracked)
        if not is_logged_elsewhere and not (sweep.is_running and is_shared):
            for record in sweep.records:
                synchronizer.sync_record(record, is_interrupted=not sweep.is_running)
            synchronizer.sync_results(results)
    return synchronizer


def prepare_store(
    uri: str, sweeps: Sequence[StoredSweep], displayed_count: int, *, is_shared: bool
) -> str:
    """Updates the store for every sweep, and returns the page of the last `displayed_count`."""
    try:
        if not sweeps:
            connect(uri)
            return _HOME_PAGE
        for sweep in sweeps[:-displayed_count]:
            _synchronize_sweep(uri, sweep, is_shared=is_shared)
        return _prepare_page(uri, sweeps[-displayed_count:], is_shared=is_shared)
    except MlflowException as error:
        raise UserError(f"{uri}: MLflow failed ({error}). Check MLFLOW_TRACKING_URI.") from error


def _prepare_page(uri: str, sweeps: Sequence[StoredSweep], *, is_shared: bool) -> str:
    """Returns the URL fragment of one sweep's charts, or of the comparison of several."""
    synchronizers = [_synchronize_sweep(uri, sweep, is_shared=is_shared) for sweep in sweeps]
    experiment_ids = list(dict.fromkeys(item.experiment_id for item in synchronizers))
    key = synchronizers[0].tracking_id
    if len(sweeps) > 1:
        key = hashlib.sha256(
            "".join(item.tracking_id for item in synchronizers).encode()
        ).hexdigest()[:16]
        _write_comparison_view(uri, key, sweeps, synchronizers)
    if len(experiment_ids) == 1:
        return f"#/experiments/{experiment_ids[0]}/runs?{build_view_query(key)}"
    experiments = quote(json.dumps(experiment_ids, separators=(",", ":")))
    return f"#/compare-experiments/s?experiments={experiments}&{build_view_query(key)}"


def _write_comparison_view(
    uri: str, key: str, sweeps: Sequence[StoredSweep], synchronizers: Sequence[RunSynchronizer]
) -> None:
    """MLflow's filters have no OR, so the runs are marked with a tag of the comparison."""
    first, tag = sweeps[0].results, f"comparison.{key}"
    state = view.build_shared_view(
        f"tags.`{tag}` != ''",
        [name for name in first.searched if all(name in item.results.searched for item in sweeps)],
        first.objective,
        [row for sweep in sweeps for row in sweep.results.rows],
        show_run_list=True,
    )
    with lock_store(uri):
        client = connect(uri)
        for sweep, synchronizer in zip(sweeps, synchronizers, strict=True):
            client.set_experiment_tag(synchronizer.experiment_id, get_view_tag(key), state)
            for run_id in synchronizer.list_run_ids():
                client.set_tag(run_id, tag, str(sweep.directory))
