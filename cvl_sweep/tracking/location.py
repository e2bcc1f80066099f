"""Locates MLflow's tracking store and its artifacts."""

import os
from pathlib import Path
from urllib.parse import quote, unquote

from cvl_sweep.utils.relocation import normalize_path

DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"
_SQLITE_PREFIX = "sqlite:///"


def get_tracking_uri(sweep_directory: Path) -> str:
    """The default store is beside the sweep's directory, so that sibling sweeps share it."""
    return get_directory_uri(normalize_path(sweep_directory).parent)


def get_directory_uri(directory: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or build_sqlite_uri(directory / DATABASE)


def build_sqlite_uri(path: Path) -> str:
    return _SQLITE_PREFIX + quote(str(path.absolute()), safe="/ ")


def parse_sqlite_path(uri: str) -> Path | None:
    is_file = uri.startswith(_SQLITE_PREFIX) and "?" not in uri
    return Path(unquote(uri.removeprefix(_SQLITE_PREFIX))) if is_file else None


def is_remote(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def get_artifact_root(database: Path) -> Path:
    """Artifacts go beside a local database. MLflow's default is the working directory."""
    return normalize_path(database).with_name(ARTIFACTS)
