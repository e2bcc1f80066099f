"""Reads a journal without the sweep's lock."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.record import Record
from cvl_sweep.sweep.storage.journal import Journal


def read_records(directory: SweepDirectory) -> Sequence[Record]:
    """Reads a copy, as opening a journal can write to it. Without a journal, returns no record."""
    if not directory.journal.exists():
        return ()
    with tempfile.TemporaryDirectory() as temp_directory:
        copy_path = Path(temp_directory, directory.journal.name)
        return Journal(shutil.copyfile(directory.journal, copy_path)).records
