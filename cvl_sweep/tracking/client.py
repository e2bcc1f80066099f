"""An MLflow client that contacts only its tracking store, with a short timeout."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from cvl_sweep.tracking.database import create_database, guard_migration, relocate_artifacts
from cvl_sweep.tracking.location import parse_sqlite_path
from cvl_sweep.utils.files import make_directory
from cvl_sweep.utils.locks import acquire_lock


def configure_mlflow() -> None:
    """Call this before importing MLflow, which reads some of these variables on import."""
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # It would print the password.
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # For MLFLOW_TRACKING_URI=file://…
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")  # `Recorder` retries.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")


def lock_store(uri: str) -> AbstractContextManager[None]:
    """Serialises access to a database file. SQLite's own locks fail on network file systems."""
    database = parse_sqlite_path(uri)
    if database is None:
        return nullcontext()
    # Such a file system guarantees fresh contents only to a process that reopens the file.
    os.environ["MLFLOW_SQLALCHEMYSTORE_POOLCLASS"] = "NullPool"
    make_directory(database.parent)
    return acquire_lock(database.with_name(f".{database.name}.lock"))


def connect(uri: str) -> Any:
    """Returns an `MlflowClient`. A local database is created, or repaired after a move."""
    configure_mlflow()
    from mlflow import MlflowClient

    database = parse_sqlite_path(uri)
    if database and not database.exists():
        create_database(database)
    elif database:
        guard_migration(database)
    client = MlflowClient(uri)
    if database:
        relocate_artifacts(database)
    return client
