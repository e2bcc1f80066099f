"""The MLflow plugin that lets a project's models load straight after the project has moved."""

import sqlite3
from contextlib import suppress
from typing import Any


def open_sqlite_store(store_uri: str, artifact_uri: str | None) -> Any:
    """Returns MLflow's own store, after repairing the artifact locations of any sweeps in it.

    MLflow calls this for every `sqlite:` URI in an environment that has cvl-sweep. A database
    without sweeps is only read, and so is one that was copied without its artifacts.
    """
    from cvl_sweep.tracking.database import relocate_artifacts
    from cvl_sweep.tracking.internals import open_sql_store
    from cvl_sweep.tracking.location import get_artifact_root, parse_sqlite_path

    database = parse_sqlite_path(store_uri)
    store = open_sql_store(store_uri, artifact_uri)
    if database and get_artifact_root(database).is_dir():
        with suppress(sqlite3.OperationalError):  # A read-only database must still open.
            relocate_artifacts(database)
    return store
