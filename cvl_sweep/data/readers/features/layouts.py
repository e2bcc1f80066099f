"""Finds the feature files that a user names, and selects each one's reader by its first bytes."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from cvl_sweep.data.limits import require_image_count
from cvl_sweep.data.readers.features import hdf5, per_image, tsv
from cvl_sweep.data.readers.features.entry import Entry
from cvl_sweep.data.readers.features.gather import Features, get_file_version
from cvl_sweep.data.store.regions_file import RegionsFile, is_native
from cvl_sweep.data.store.store import MANIFEST, REGIONS
from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import translate_read_errors
from cvl_sweep.utils.progress import Progress, ignore_progress

READERS: dict[bytes, Callable[[Path], Iterable[Entry]]] = {
    b"\x89HDF": hdf5.list_entries,
    b"\x93NUMPY": per_image.list_npy_entries,
    b"PK": per_image.list_zip_entries,
    b"\x80": per_image.list_pth_entries,
    b"": tsv.iter_entries,
}
_FEATURE_FILE = re.compile(
    r"(?!\.).*(?<!_info)\.(tsv(\.\d+)?|h5|hdf5?|npy|npz|pth?)", re.IGNORECASE
)


def _list_files(path: Path) -> list[tuple[Path, str]]:
    """Returns each file with its directory, written from the directory that the user named."""
    if not path.is_dir():
        return [(path, path.absolute().parent.name)]
    if (path / MANIFEST).exists():
        return [(path / REGIONS, "")]
    files: list[tuple[Path, str]] = []
    for directory, _, names in os.walk(path, followlinks=True):
        relative = Path(path.absolute().name, Path(directory).relative_to(path)).as_posix()
        names = list(filter(_FEATURE_FILE.fullmatch, names))
        require_image_count(path, len(files) + len(names))
        files += [(Path(directory, name), relative) for name in names]
    if not files:
        raise UserError(
            f"{path}: holds no feature files (.tsv, .h5, .hdf5, .npy, .npz or .pth). "
            "For images, run `cvl-sweep data extract` first."
        )
    return sorted(files)


def open_features(paths: Sequence[Path], progress: Progress = ignore_progress) -> Features:
    files = [item for path in paths for item in _list_files(path)]
    entries: list[Entry] = []
    native_files = []
    for done_count, (path, directory) in enumerate(files, start=1):
        with translate_read_errors(path), path.open("rb") as file:
            magic_bytes = file.read(8)
        read = next(reader for magic, reader in READERS.items() if magic_bytes.startswith(magic))
        if not (file_entries := list(read(path))):
            raise UserError(f"{path}: holds no features. Copy it again, or leave it out.")
        if read is hdf5.list_entries:
            native_files += [RegionsFile.open(path)] if is_native(path) else []
        elif read is not tsv.iter_entries:  # The file's path names its one image.
            [entry] = file_entries
            file_entries = [replace(entry, image_name=f"{directory}/{entry.image_name}")]
        entries += file_entries
        require_image_count(path, len(entries))
        if len(files) > 1:
            progress("Finding features", done_count, len(files))
    return Features.from_entries(
        entries, [get_file_version(path) for path, _ in files], native_files
    )
