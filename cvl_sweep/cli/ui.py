"""`ui`: serves MLflow's UI."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cvl_sweep.errors import UserError, redact_credentials

if TYPE_CHECKING:
    from cvl_sweep.tracking.ui.pages import StoredSweep


def ui(
    directories: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DIR]...", help="Sweeps, or their parent. [default: sweeps]"),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="[default: 5000, or any free one]")
    ] = None,
) -> None:
    """Open one sweep's charts in MLflow, or compare several. Only this machine can connect.

    \b
    cvl-sweep ui sweeps/vqacp
    cvl-sweep ui sweeps/vqacp sweeps/baselines
    """
    from cvl_sweep.results.files.trial_files import list_sweep_directories
    from cvl_sweep.tracking import location
    from cvl_sweep.tracking.client import configure_mlflow

    directories = directories or [Path("sweeps")]
    groups = [list_sweep_directories(directory) for directory in directories]
    for directory, group in zip(directories, groups, strict=True):
        database = location.parse_sqlite_path(location.get_directory_uri(directory))
        if not group and (len(groups) > 1 or (database and not database.exists())):
            raise UserError(
                f"{directory}: holds no sweep and no MLflow store. Name a sweep's directory."
            )
    paths = [path for group in groups for path in group]
    uris = {location.get_tracking_uri(path) for path in paths}
    uri = min(uris, default=location.get_directory_uri(directories[0]))
    # A parent directory alone opens on its latest sweep.
    displayed_count = len(paths) if len(directories) > 1 else 1
    configure_mlflow()
    if location.is_remote(uri):
        page = _prepare_page(uri, paths[-displayed_count:], displayed_count)
        print(f"Open {redact_credentials(uri).rstrip('/')}/{page}")
        return
    from cvl_sweep.tracking.ui.server import open_listener, serve_ui

    with ExitStack() as stack:
        listener = stack.enter_context(open_listener(port))
        database = location.parse_sqlite_path(uri)
        is_shared = len(uris) <= 1 and not (database and not os.access(database.parent, os.W_OK))
        if not is_shared:  # No writable store holds them all, so the journals fill a temporary one.
            temp_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            uri = location.build_sqlite_uri(temp_directory / location.DATABASE)
        page = _prepare_page(uri, paths, displayed_count, is_shared=is_shared)
        serve_ui(
            uri,
            listener,
            lambda url: print(f"Open {url}{page}\nCtrl-C stops the server.", flush=True),
        )


def _prepare_page(
    uri: str, paths: list[Path], displayed_count: int, *, is_shared: bool = True
) -> str:
    from cvl_sweep.tracking.ui.pages import prepare_store

    sweeps = [_read_stored_sweep(path) for path in paths]
    return prepare_store(uri, sweeps, displayed_count, is_shared=is_shared)


def _read_stored_sweep(path: Path) -> "StoredSweep":
    from cvl_sweep.results.directory import SweepDirectory
    from cvl_sweep.results.table import read_results
    from cvl_sweep.sweep.storage.snapshot import read_records
    from cvl_sweep.tracking.ui.pages import StoredSweep
    from cvl_sweep.utils.locks import is_locked

    directory = SweepDirectory(path)
    return StoredSweep(path, read_results(path), read_records(directory), is_locked(directory.lock))
