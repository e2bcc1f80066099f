"""Formats and compares the provenance records of a sweep's runs."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

UNKNOWN = "unknown"
Provenance = Mapping[str, Any]
"""What `tracking.provenance.collect_provenance` returned for one run of a sweep."""

_MAIN_PACKAGES = ("torch", "triton", "numpy", "transformers", "ray", "optuna", "mlflow", "pyarrow")
_COMPARED_KEYS = ("cvl_sweep", "git", "python", "packages", "hardware", "store")
# These change when a project is moved, which changes no result.
_IGNORED_KEYS = ("store.location", "store.build.commands")


def _format_commit(run: Provenance) -> str:
    if not run["git"]:
        return "not in a git repository"
    return f"{run['git']['commit']} ({'modified' if run['git']['modified'] else 'unmodified'})"


def _format_packages(run: Provenance) -> str:
    versions = run["packages"]
    return ", ".join(f"{name} {versions[name]}" for name in _MAIN_PACKAGES if name in versions)


def _format_hardware(run: Provenance) -> str:
    hardware = run["hardware"]
    gpus = hardware["gpus"]
    descriptions = [
        f"{hardware['processor']} ({hardware['cpu_count']} CPUs)",
        f"{hardware['memory_gib']} GiB",
        *(f"{gpus.count(name)} × {name}" for name in dict.fromkeys(gpus)),
        f"driver {hardware['gpu_driver']}" if gpus else "no GPU",
        hardware["system"],
    ]
    return ", ".join(descriptions)


def _format_store_options(run: Provenance) -> str:
    options = {key: value for key, value in run["store"]["build"].items() if key != "commands"}
    return ", ".join(f"{key}={value}" for key, value in _flatten(options)) or UNKNOWN


_FORMATTERS: dict[str, Callable[[Provenance], str]] = {
    "Started": lambda run: f"{datetime.fromtimestamp(run['started_at'], UTC):%Y-%m-%d %H:%M} UTC",
    "Command": lambda run: run["command"],
    "cvl-sweep": lambda run: run["cvl_sweep"],
    "Commit": _format_commit,
    "Python": lambda run: run["python"],
    "Packages": _format_packages,
    "Hardware": _format_hardware,
    "Store": lambda run: f"{run['store']['location']} ({run['store']['fingerprint'][:12]})",
    "Store commands": lambda run: "\n".join(run["store"]["build"].get("commands") or [UNKNOWN]),
    "Store options": _format_store_options,
}


def describe_provenance(runs: Sequence[Provenance]) -> list[dict[str, str]]:
    """Returns labelled text for each run; one entry of `unknown` values if none was recorded."""
    if not runs:
        return [dict.fromkeys(_FORMATTERS, UNKNOWN)]
    return [{label: formatter(run) for label, formatter in _FORMATTERS.items()} for run in runs]


def find_run(runs: Sequence[Provenance], timestamp: float) -> Provenance | None:
    """Returns the run that was in progress at `timestamp`; None if it predates every record."""
    return next((run for run in reversed(runs) if run["started_at"] <= timestamp), None)


def list_differences(recorded: Provenance, current: Provenance) -> dict[str, tuple[str, str]]:
    """Returns the recorded and the current value by dotted key, for the sections that both have."""
    sections = [key for key in _COMPARED_KEYS if key in recorded and key in current]
    before, after = (
        dict(_flatten({key: run[key] for key in sections})) for run in (recorded, current)
    )
    return {
        key: (before.get(key, "absent"), after.get(key, "absent"))
        for key in before | after
        if before.get(key) != after.get(key) and key not in _IGNORED_KEYS
    }


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value)
