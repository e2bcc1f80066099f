"""Finds a trial's directory, its model file and its dataset store. Imports no torch."""

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cvl_sweep.data.store.locate import locate_store
from cvl_sweep.data.store.staging import stage_store
from cvl_sweep.data.store.store import Store
from cvl_sweep.errors import UserError
from cvl_sweep.results.directory import MODEL, SPEC, SweepDirectory
from cvl_sweep.results.files.trial_files import find_final_trial
from cvl_sweep.results.record import Row
from cvl_sweep.results.selection import select_best_trial
from cvl_sweep.results.table import Results, read_results
from cvl_sweep.spec.loading.document import read_document
from cvl_sweep.spec.space import Spec


def find_trial_row(directory: Path, results: Results, trial_number: int | None) -> Row:
    """Returns the row of that trial of the sweep in `directory`; by default, the selected one's."""
    if trial_number is None:
        selected = select_best_trial(results.rows, results.objective)
        if selected is None:
            raise UserError(
                f"{directory}: has no selected trial, as none finished within its constraints. "
                "Name one with --trial."
            )
        return selected
    if trial_number not in range(len(results.rows)):
        raise UserError(
            f"{directory}: has trials 0 to {len(results.rows) - 1}, and no trial {trial_number}."
        )
    return results.rows[trial_number]


def find_model_path(source: Path, trial_number: int | None) -> Path:
    """`source` is a sweep, a trial or a model file. A sweep's default is the selected refit."""
    if source.is_file() or (source / MODEL).exists():
        if trial_number is not None:
            raise UserError(f"{source}: is one model, not a sweep. Leave out --trial.")
        return source if source.is_file() else source / MODEL
    results, directory = read_results(source), SweepDirectory(source)
    row = find_trial_row(source, results, trial_number)
    if trial_number is None:
        trial_number = find_final_trial(directory, row, results.rows)
    trial_directory = directory.get_trial_directory(trial_number)
    if not (trial_directory / MODEL).exists():
        raise UserError(
            f"{trial_directory}: has no weights, as a sweep keeps only those of its best trials "
            "(see sweep.keep) at the best epoch by its objective. "
            f"Train it again: cvl-sweep train {shlex.quote(str(trial_directory / SPEC))}"
        )
    return trial_directory / MODEL


def find_trial_directory(model_path: Path) -> Path | None:
    """Returns None for a model file that was taken out of its trial's directory."""
    is_in_trial = model_path.name == MODEL and model_path.with_name(SPEC).exists()
    return model_path.parent if is_in_trial else None


def read_thread_count(trial_directory: Path) -> int:
    """Reads the raw document, as loading the spec would import the classes that it names."""
    return int(read_document(trial_directory / SPEC).value["resources"]["cpus_per_trial"])


@contextmanager
def open_store(location: str) -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as temp_directory:
        source, _ = locate_store(Spec("", location), Path(temp_directory), in_place=True)
        yield Store.open(stage_store(source))
