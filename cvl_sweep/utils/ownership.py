"""Decides what a command may replace: only what cvl-sweep wrote."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import (
    PARTIAL_SUFFIX,
    make_directory,
    replace_atomically,
    require_local_path,
)

# In each directory with output files, a line for each: its checksum and its name. Most outputs,
# such as VQA's results format, have no room for a marker of their own.
OUTPUT_RECORD = ".cvl-sweep-outputs"
JOURNAL, LOCK = "journal.jsonl", ".lock"


def require_managed_directory(directory: Path, *, has_marker: bool, expected: str) -> None:
    """Raises UserError unless `directory` is new, is empty, or has the marker of `expected`."""
    require_local_path(directory)
    if has_marker or not directory.is_dir():
        return
    for path in sorted(directory.iterdir()):
        # A command that was killed before it wrote its marker can leave these.
        is_leftover = path.name.startswith(LOCK) or path.name.endswith(PARTIAL_SUFFIX)
        if not is_leftover and not (path.name == JOURNAL and path.stat().st_size == 0):
            raise UserError(
                f"{directory}: holds {path.name}, and is not {expected}. "
                "Choose another --out: a new or empty directory."
            )


@dataclass(frozen=True)
class OutputWriter:
    """Writes a command's output files.

    Args:
        inputs: The files and directories that the command reads. Nothing in them is replaced,
            unless it is an earlier output.
        overwrite: Permits replacing other files that cvl-sweep did not write, or that were edited.
    """

    inputs: Sequence[Path] = ()
    overwrite: bool = False

    def is_replaceable(self, path: Path) -> bool:
        return self._find_obstacle(path) is None

    def require_replaceable(self, paths: Iterable[Path]) -> None:
        """Raises UserError for the first path that must not be written."""
        for path in paths:
            require_local_path(path)
            if obstacle := self._find_obstacle(path):
                raise UserError(f"{path}: {obstacle}")

    def _find_obstacle(self, path: Path) -> str | None:
        if not path.exists():
            return None
        if not path.is_file():  # Renaming onto a device such as /dev/null would replace it.
            return "is not a regular file. Choose another output path."
        is_input = any(source.is_file() and source.samefile(path) for source in self.inputs)
        if not is_input and _is_recorded(path):
            return None
        is_inside = any(path.resolve().is_relative_to(source.resolve()) for source in self.inputs)
        if is_input or is_inside or path.name == JOURNAL:
            return "is an input or a journal. Choose another output path."
        if self.overwrite:
            return None
        return (
            "already exists, and is not as cvl-sweep wrote it. "
            "Choose another output path, or pass --overwrite."
        )

    def write_files(self, contents: Mapping[Path, str | bytes]) -> None:
        """Writes nothing if any path is refused."""
        self.require_replaceable(contents)
        for path, content in contents.items():
            encoded = content.encode() if isinstance(content, str) else content
            make_directory(path.parent)
            with replace_atomically(path) as temp_path:
                temp_path.write_bytes(encoded)
                # Appended, so that commands can run side by side, and before the file appears.
                with path.with_name(OUTPUT_RECORD).open("ab") as record:
                    record.write(_format_entry(temp_path, path.name) + b"\n")


def _format_entry(content_path: Path, name: str) -> bytes:
    with content_path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()} {name!a}".encode()


def _is_recorded(path: Path) -> bool:
    record = path.with_name(OUTPUT_RECORD)
    return record.exists() and _format_entry(path, path.name) in record.read_bytes().splitlines()
