"""A sweep's MLflow experiment, and the id that separates its runs from those of its copies."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.provenance import Provenance
from cvl_sweep.tracking.location import get_artifact_root, parse_sqlite_path
from cvl_sweep.utils.relocation import normalize_path

_OWNER_TAG_PREFIX = "cvl_sweep.directory."  # Followed by a tracking id.
_JOURNAL_HEADER_BYTES = 1 << 16


@dataclass(frozen=True)
class TrackedSweep:
    """What MLflow is told about a sweep, besides its trials."""

    id: str
    name: str
    directory: Path
    objective: str
    searched: Sequence[str]
    store_location: str
    fingerprint: str
    question_counts: dict[str, int]
    is_synthetic: bool
    runs: Sequence[Provenance] = ()


def open_experiment(client: Any, uri: str, name: str) -> Any:
    """Returns the active experiment of that name, creating or restoring it if necessary."""
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        database = parse_sqlite_path(uri)
        experiment_id = client.create_experiment(
            name,
            artifact_location=database and (get_artifact_root(database) / name).as_uri(),
            tags={"mlflow.experimentKind": "custom_model_development"},
        )
        return client.get_experiment(experiment_id)
    if experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    return experiment


def find_tracking_id(experiment: Any, uri: str, sweep: TrackedSweep) -> str:
    """Returns the `sweep_id` tag of the runs that belong to the sweep's directory.

    Copying a directory copies the journal's id, so the experiment records which directory owns
    each tracking id. A renamed sweep keeps its tracking id, and a copy gets a new one.
    """
    owners = {
        key.removeprefix(_OWNER_TAG_PREFIX): owner
        for key, owner in experiment.tags.items()
        if key.startswith(_OWNER_TAG_PREFIX + sweep.id)
    }
    database = parse_sqlite_path(uri)
    if database:  # Version 0.1.0 recorded no owner. Its default directory has the sweep's name.
        owners.setdefault(sweep.id, sweep.name)
    directory = _format_owner(uri, sweep)
    candidates = [key for key, owner in owners.items() if owner == directory]
    if database:  # A server's directories may be on other machines, so they are never reclaimed.
        candidates += [
            key
            for key, owner in owners.items()
            if not _holds_other_copy(database.parent / owner, sweep)
        ]
    if candidates:
        return candidates[0]
    return f"{sweep.id}-{uuid.uuid4().hex[:8]}" if owners else sweep.id


def claim_tracking_id(client: Any, experiment: Any, uri: str, sweep: TrackedSweep) -> str:
    tracking_id = find_tracking_id(experiment, uri, sweep)
    client.set_experiment_tag(
        experiment.experiment_id, _OWNER_TAG_PREFIX + tracking_id, _format_owner(uri, sweep)
    )
    return tracking_id


def _format_owner(uri: str, sweep: TrackedSweep) -> str:
    """A path relative to a local database stays true when the whole project moves."""
    database, directory = parse_sqlite_path(uri), normalize_path(sweep.directory)
    return os.path.relpath(directory, database.parent) if database else str(directory)


def _holds_other_copy(directory: Path, sweep: TrackedSweep) -> bool:
    journal = SweepDirectory(directory).journal
    if not journal.is_file() or directory.resolve() == sweep.directory.resolve():
        return False
    with journal.open("rb") as file:
        return sweep.id.encode() in file.read(_JOURNAL_HEADER_BYTES)
