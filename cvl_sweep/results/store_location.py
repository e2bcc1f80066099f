"""Finds the dataset store that a sweep or a trial was trained on."""

from pathlib import Path

from cvl_sweep.results.directory import SPEC, SweepDirectory
from cvl_sweep.results.table import read_results
from cvl_sweep.spec.loading.document import read_document
from cvl_sweep.utils.relocation import find_moved_store, normalize_path


def find_sweep_directory(directory: Path) -> Path | None:
    """Returns the sweep that `directory` is, or is a trial of; None for the output of `train`."""
    directory = normalize_path(directory)
    candidates = [directory]
    if directory.parent.name == "trials":
        candidates.append(directory.parent.parent)
    return next((path for path in candidates if SweepDirectory(path).table.is_file()), None)


def find_store_location(directory: Path, fingerprint: str | None = None) -> str:
    """Returns a path, a URI or `synthetic`, for the directory of a sweep or of a trial.

    The result follows a project that was moved or copied. `fingerprint` identifies the store of
    a trial that belongs to no sweep.
    """
    sweep_directory = find_sweep_directory(directory)
    if sweep_directory is None:
        return find_moved_store(_read_location(directory), directory, fingerprint)
    results = read_results(sweep_directory)
    runs = results.runs
    if runs:
        location, recorded_directory = runs[-1]["store"]["location"], runs[-1]["sweep_directory"]
    else:
        location, recorded_directory = _read_location(sweep_directory), None
    return find_moved_store(
        location, sweep_directory, results.fingerprint, recorded_directory=recorded_directory
    )


def _read_location(directory: Path) -> str:
    return str(read_document(directory / SPEC).value["data"])
