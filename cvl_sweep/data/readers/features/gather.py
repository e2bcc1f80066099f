"""Any number of feature files as one collection, which can be copied into a store."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cvl_sweep.data.limits import MAX_DIM, MAX_REGION_COUNT, require_within_limit
from cvl_sweep.data.readers.features.entry import Entry
from cvl_sweep.data.store.regions_file import Layout, RegionsFile, convert_to_float16, open_writer
from cvl_sweep.data.store.store import MANIFEST, REGIONS
from cvl_sweep.data.vqa.image_ids import CONTENT_ID_PREFIX, assign_image_ids
from cvl_sweep.errors import UserError
from cvl_sweep.utils.progress import Progress, ignore_progress

_ROWS_PER_TASK = 16

FileVersion = tuple[str, int, int]  # Path, size and modification time.


def get_file_version(path: Path) -> FileVersion:
    status = path.stat()
    return str(path.absolute()), status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Features:
    """Region features that are read on demand.

    Attributes:
        entries: For each row of `layout`, every entry that holds that image.
        versions: Tells whether an interrupted copy can be continued.
        native_files: The source files that are in the project's own format.
    """

    layout: Layout
    entries: list[list[Entry]]
    versions: list[FileVersion]
    native_files: Sequence[RegionsFile] = ()

    @classmethod
    def from_entries(
        cls,
        entries: Sequence[Entry],
        versions: list[FileVersion],
        native_files: Sequence[RegionsFile] = (),
    ) -> "Features":
        """Rows are sorted by id, so that the same features always give the same store."""
        _require_one_extractor(native_files)
        first = entries[0]
        require_within_limit(
            first.location, first.dim, MAX_DIM, "values in a region", "Project them."
        )
        by_id: dict[str, list[Entry]] = {}
        image_ids = assign_image_ids([entry.image_name for entry in entries])
        for image_id, entry in zip(image_ids, entries, strict=True):
            if entry.dim != first.dim or not entry.region_count * entry.dim:
                raise UserError(
                    f"{entry.location}: its features are {entry.region_count} × {entry.dim}, and "
                    f"those at {first.location} are {first.region_count} × {first.dim}. All must "
                    "have one width, and at least one region."
                )
            require_within_limit(
                entry.location, entry.region_count, MAX_REGION_COUNT, "regions", "Keep fewer."
            )
            by_id.setdefault(image_id, []).append(entry)
        ids = sorted(by_id)
        rows = [by_id[image_id] for image_id in ids]
        counts = np.array([row[0].region_count for row in rows], np.int32)
        names = [max((entry.image_name for entry in row), key=len) for row in rows]
        return cls(Layout(ids, counts, first.dim, names), rows, versions, native_files)

    @property
    def commands(self) -> list[str]:
        """The commands that wrote the source files, where those record them."""
        return [command for file in self.native_files for command in file.commands]

    def read(self, row: int) -> NDArray[np.float16]:
        first, *repeats = self.entries[row]
        regions = convert_to_float16(first.read(), first.location, refuses_underflow=True)
        if first.image_name.startswith(CONTENT_ID_PREFIX):  # Repeats differ only by rounding.
            return regions
        for repeat in repeats:
            if not np.array_equal(convert_to_float16(repeat.read(), repeat.location), regions):
                raise UserError(
                    f"{repeat.location}: image {repeat.image_name} has other features at "
                    f"{first.location}. Keep one of the two, or give the images different names."
                )
        return regions

    def are_equal(self, row: int, other_row: int) -> bool:
        return np.array_equal(self.read(row), self.read(other_row))

    def save(self, path: Path, progress: Progress = ignore_progress) -> None:
        files = self.native_files if len(self.native_files) == len(self.versions) else ()
        for file in self.native_files:
            file.verify()
        if len(files) == 1 and files[0].layout.ids == self.layout.ids and _link(files[0], path):
            return
        extractor = files[0].extractor if files and all(file.extractor for file in files) else None
        with open_writer(path, self.layout, self.versions, extractor, self.commands) as writer:
            pending, total = writer.pending, len(self.entries)

            def copy_from(start: int) -> int:
                rows = pending[start : start + _ROWS_PER_TASK]
                for row in rows:
                    writer.write(row, self.read(row))
                return total - len(pending) + start + len(rows)

            with ThreadPoolExecutor(os.cpu_count()) as pool:
                for done_count in pool.map(copy_from, range(0, len(pending), _ROWS_PER_TASK)):
                    progress("Copying features", done_count, total)


def _require_one_extractor(files: Sequence[RegionsFile]) -> None:
    for first, file in pairwise(file for file in files if file.extractor):
        if file.extractor != first.extractor:
            raise UserError(
                f"{file.path}: was extracted with {json.dumps(file.extractor)}, and {first.path} "
                f"with {json.dumps(first.extractor)}. Extract both with the same options."
            )


def _link(file: RegionsFile, path: Path) -> bool:
    """Hard-links another store's file. A user's own file is not linked, as they may rewrite it."""
    source = file.path.resolve()
    if source.name != REGIONS or not source.with_name(MANIFEST).exists():
        return False
    path.unlink(missing_ok=True)
    try:
        path.hardlink_to(source)
    except OSError:
        return False
    return True
