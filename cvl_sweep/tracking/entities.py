"""Converts a trial's record into MLflow's metrics, parameters, tags and dataset."""

import hashlib
import json
import re
from collections.abc import Mapping

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric

from cvl_sweep.errors import redact_credentials
from cvl_sweep.results.provenance import describe_provenance, find_run
from cvl_sweep.results.record import Record
from cvl_sweep.tracking.experiment import TrackedSweep

_MAX_KEY_LENGTH, _MAX_TAG_LENGTH = 240, 8000


def to_milliseconds(seconds: float) -> int:
    return int(seconds * 1000)


def sanitize_key(name: str) -> str:
    """Returns a key that MLflow accepts. A changed one gets a checksum, to keep keys distinct."""
    segments = (re.sub(r"[^\w.\- :]|^\.+|^$", "_", segment) for segment in name.split("/"))
    key = "/".join(segments)[:_MAX_KEY_LENGTH]
    return name if key == name else f"{key}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def build_metrics(
    values: Mapping[str, float], timestamp: float, step: int, prefix: str = ""
) -> list[Metric]:
    """MLflow ignores a repeated metric only if `timestamp` matches too, so never pass the clock."""
    return [
        Metric(sanitize_key(prefix + name), value, to_milliseconds(timestamp), step)
        for name, value in values.items()
    ]


def build_params(record: Record, sweep: TrackedSweep) -> dict[str, str]:
    values = {**record.settings, "data.fingerprint": sweep.fingerprint}
    return {sanitize_key(key): redact_credentials(str(value)) for key, value in values.items()}


def build_initial_tags(record: Record, sweep: TrackedSweep) -> dict[str, str]:
    run = find_run(sweep.runs, record.started_at)
    [provenance] = describe_provenance([run] if run else [])
    tags = {
        "trial": str(record.number),
        "role": record.role,
        "variant": record.variant,
        "state": "running",
        "objective": sweep.objective,
        "data": redact_credentials(sweep.store_location),
        "data.fingerprint": sweep.fingerprint,
        "data.synthetic": str(sweep.is_synthetic).lower(),
        "code.version": record.code,
    }
    for label, text in provenance.items():
        tags[f"provenance.{re.sub(r'[ -]', '_', label.lower())}"] = text[:_MAX_TAG_LENGTH]
    if record.retry_count:
        tags["retry_count"] = str(record.retry_count)
    return tags


def build_state_tags(record: Record, state: str) -> dict[str, str]:
    """`paused` marks a closed run that a resume will reopen."""
    return {
        **{key: str(value) for key, value in record.worker.items()},
        "state": state,
        "reason": redact_credentials(record.reason)[:_MAX_TAG_LENGTH],
        "paused": str(record.state == "running" and state != "running").lower(),
    }


def build_dataset_input(sweep: TrackedSweep) -> DatasetInput:
    location = redact_credentials(sweep.store_location)
    dataset = Dataset(
        name=location.partition("?")[0].rstrip("/").rpartition("/")[2],
        digest=sweep.fingerprint[:32],
        source_type="local",
        source=json.dumps({"uri": location}),
        profile=json.dumps(sweep.question_counts),
    )
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])
