"""Creates a local SQLite store, protects it from migration, and repairs it after a move."""

import shlex
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from cvl_sweep.errors import UserError
from cvl_sweep.tracking import internals, view
from cvl_sweep.tracking.location import ARTIFACTS, build_sqlite_uri, get_artifact_root
from cvl_sweep.utils.files import make_directory, replace_atomically

_MARKER_TAG = internals.get_view_tag(view.LATEST)  # Every experiment of a sweep has it.


def create_database(database: Path) -> None:
    """Creates it atomically: MLflow cannot open a database whose creation was interrupted."""
    make_directory(database.parent)
    with tempfile.TemporaryDirectory(prefix=".mlflow-", dir=database.parent) as temp_directory:
        temp_path = Path(temp_directory) / database.name
        internals.initialize_database(build_sqlite_uri(temp_path), str(get_artifact_root(database)))
        # A link never replaces a database that another sweep made meanwhile.
        # On a file system without links, MLflow creates the database in place.
        with suppress(OSError):
            database.hardlink_to(temp_path)


def guard_migration(database: Path) -> None:
    """If opening `database` would migrate it, backs it up, or refuses it if it has foreign runs."""
    with closing(sqlite3.connect(database)) as connection:
        tables = _list_tables(connection)
        if not tables or tables >= internals.list_required_tables():
            return
        if not _holds_only_sweeps(connection, tables):
            raise UserError(
                f"{database}: was made by an older MLflow, which could not open it after a "
                "migration. Set MLFLOW_TRACKING_URI to another store, or copy this one and run: "
                f"mlflow db upgrade {shlex.quote(build_sqlite_uri(database))}"
            )
        [revision] = connection.execute(internals.READ_SCHEMA_REVISION).fetchone()
        backup_path = database.with_name(f"{database.name}.{revision}.backup")
        if not backup_path.exists():
            with (
                replace_atomically(backup_path) as temp_path,
                closing(sqlite3.connect(temp_path)) as backup,
            ):
                connection.backup(backup)


def relocate_artifacts(database: Path) -> None:
    """Points the sweeps' artifact locations, which are absolute, beside `database` again."""
    new_root = f"{get_artifact_root(database).as_uri()}/"
    with closing(sqlite3.connect(database)) as connection, connection:
        if "experiment_tags" not in _list_tables(connection):
            return
        locations = connection.execute(internals.LIST_TAGGED_LOCATIONS, [_MARKER_TAG]).fetchall()
        for [location] in locations:
            old_root, _, name = location.rpartition("/")
            is_local = location.startswith("file:") and old_root.endswith(f"/{ARTIFACTS}")
            if not is_local or location == new_root + name:
                continue
            for table, column in internals.LOCATION_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column} || '/', :old || '/') = 1",
                    {"old": location, "new": new_root + name},
                )


def _list_tables(connection: sqlite3.Connection) -> set[str]:
    return {name for [name] in connection.execute("SELECT name FROM sqlite_master")}


def _holds_only_sweeps(connection: sqlite3.Connection, tables: set[str]) -> bool:
    if not tables >= {"runs", "experiment_tags"}:
        return False
    has_sweep = connection.execute(internals.LIST_TAGGED_LOCATIONS, [_MARKER_TAG]).fetchone()
    [foreign_count] = connection.execute(internals.COUNT_UNTAGGED_RUNS, [_MARKER_TAG]).fetchone()
    return bool(has_sweep) and foreign_count == 0
