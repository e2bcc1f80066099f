"""Retrains a sweep's trial, and compares the result with the recorded one."""

import json
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cvl_sweep.api.running import train
from cvl_sweep.data.store.store import MANIFEST, read_manifest
from cvl_sweep.errors import UserError, redact_credentials
from cvl_sweep.metrics import BOUND_N, TEST_SCORED_FRACTION, TRAIN_SPEED
from cvl_sweep.predicting.trial_lookup import find_trial_row
from cvl_sweep.predicting.user_code import import_from
from cvl_sweep.results.directory import SPEC, SweepDirectory
from cvl_sweep.results.epoch import Epoch
from cvl_sweep.results.provenance import Provenance, find_run, list_differences
from cvl_sweep.results.record import Row
from cvl_sweep.results.store_location import find_store_location
from cvl_sweep.results.table import find_code_directory, read_epochs, read_results
from cvl_sweep.spec.components import get_component_version, is_custom
from cvl_sweep.spec.config import SYNTHETIC
from cvl_sweep.spec.loading.load import load_spec
from cvl_sweep.tracking.provenance import collect_environment, describe_store
from cvl_sweep.utils.files import is_uri


@dataclass(frozen=True)
class ReproductionPlan:
    """What is about to be retrained.

    Attributes:
        trial: The trial's number.
        epoch_count: The number of epochs that it recorded.
        store: The store to train on.
        synthetic: Whether the sweep's data is synthetic.
        is_environment_known: False if no provenance was recorded for the trial.
        differences: The recorded and the current value of whatever has changed, by dotted key.
    """

    trial: int
    epoch_count: int
    store: str
    synthetic: bool
    is_environment_known: bool
    differences: dict[str, tuple[str, str]]


@dataclass(frozen=True)
class MetricDifference:
    """A metric's values at the epoch at which they differ most."""

    epoch: int
    recorded: float
    retrained: float


@dataclass(frozen=True)
class Reproduction:
    plan: ReproductionPlan
    metric_differences: dict[str, MetricDifference]

    @property
    def is_identical(self) -> bool:
        return not self.metric_differences


class _RecordedEpochsEnded(Exception):
    """Ends the retraining of a trial that the sweep stopped early."""


def reproduce(
    directory: Path | str,
    trial: int | None = None,
    *,
    data: str | None = None,
    on_plan: Callable[[ReproductionPlan], None] = lambda plan: None,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> Reproduction:
    """Retrains a trial in a temporary directory, and compares every epoch's metrics.

    Args:
        directory: A sweep's directory. Nothing in it is changed.
        trial: The trial's number. By default, the selected trial.
        data: A store to use in place of the recorded one.
        on_plan: Called before training, with what differs from the recorded environment.
        on_epoch: Called after each epoch.

    Raises:
        UserError: The trial is unknown or has no epoch, or the store is missing. The message then
            has the commands that built the store.
    """
    directory = Path(directory)
    results = read_results(directory)
    row = find_trial_row(directory, results, trial)
    recorded = [
        item for item in read_epochs(directory).to_pylist() if item["trial"] == row["trial"]
    ]
    if not recorded:
        raise UserError(f"{directory}: trial {row['trial']} recorded no epoch. Name another.")
    runs = results.runs
    run = _find_trial_run(directory, runs, row["trial"])
    location = data or find_store_location(directory)
    current = collect_environment()
    if location != SYNTHETIC:
        _require_store(location, runs)
        current["store"] = describe_store(location, read_manifest(location))
    if run is None and "store" in current:  # The fingerprint is recorded by every version.
        current["store"] = {"fingerprint": current["store"]["fingerprint"]}
    differences = list_differences(run or {"store": {"fingerprint": results.fingerprint}}, current)
    differences |= _list_version_differences(row)
    plan = ReproductionPlan(
        row["trial"],
        len(recorded),
        redact_credentials(location),
        results.synthetic,
        run is not None,
        differences,
    )
    on_plan(plan)

    overrides = [f"data={json.dumps(location, ensure_ascii=False)}"]
    if row.get("device") == "cpu":
        overrides.append("resources.gpus_per_trial=0")
    trial_directory = SweepDirectory(directory).get_trial_directory(row["trial"])
    history = _retrain(trial_directory, overrides, len(recorded), on_epoch)
    return Reproduction(plan, _compare_epochs(recorded, history))


def _list_version_differences(row: Row) -> dict[str, tuple[str, str]]:
    """A built-in method or model gets a new version when a release changes what it computes."""
    versions = {
        f"{section}_version": str(get_component_version(section, row[f"{section}.name"]))
        for section in ("method", "model")
        if not is_custom(row[f"{section}.name"])
    }
    return {key: (row[key], version) for key, version in versions.items() if row[key] != version}


def _find_trial_run(
    directory: Path, runs: Sequence[Provenance], trial_number: int
) -> Provenance | None:
    from cvl_sweep.sweep.storage.snapshot import read_records

    records = read_records(SweepDirectory(directory)) if runs else ()
    if trial_number >= len(records):
        return runs[-1] if runs else None
    return find_run(runs, records[trial_number].started_at)


def _require_store(location: str, runs: Sequence[Provenance]) -> None:
    if is_uri(location) or Path(location, MANIFEST).expanduser().exists():
        return
    commands = runs[-1]["store"]["build"].get("commands") if runs else None
    origin = (
        "These commands built it:\n" + "".join(f"  {command}\n" for command in commands)
        if commands
        else "The commands that built it are unknown.\n"
    )
    raise UserError(
        f"{location}: the sweep's store is missing. {origin}Build it again, or name it with --data."
    )


def _retrain(
    trial_directory: Path, overrides: list[str], epoch_count: int, on_epoch: Callable[[Epoch], None]
) -> list[Epoch]:
    history: list[Epoch] = []

    def record_epoch(epoch: Epoch, is_synthetic: bool) -> None:
        history.append(epoch)
        on_epoch(epoch)
        if len(history) == epoch_count:
            raise _RecordedEpochsEnded

    with (
        import_from(find_code_directory(trial_directory)),
        tempfile.TemporaryDirectory() as output_directory,
        suppress(_RecordedEpochsEnded),
    ):
        train(
            load_spec(trial_directory / SPEC, overrides=overrides), output_directory, record_epoch
        )
    return history


def _compare_epochs(
    recorded: list[dict[str, Any]], history: list[Epoch]
) -> dict[str, MetricDifference]:
    differences: dict[str, MetricDifference] = {}
    for expected, epoch in zip(recorded, history, strict=True):
        skipped = [TRAIN_SPEED]
        # Version 0.1.0 computed other bounds, and never sampled a test set.
        if expected.get(BOUND_N) is None:
            skipped.append("bound/")
        if TEST_SCORED_FRACTION in epoch.metrics and expected.get(TEST_SCORED_FRACTION) is None:
            skipped.append("test/")
        for name, actual in epoch.metrics.items():
            if expected.get(name) in (None, actual) or name.startswith(tuple(skipped)):
                continue
            largest = differences.get(name)
            if not largest or abs(actual - expected[name]) > abs(
                largest.retrained - largest.recorded
            ):
                differences[name] = MetricDifference(epoch.number, expected[name], actual)
    return differences
