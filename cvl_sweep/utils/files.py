"""Reads users' files, and writes files atomically."""

import math
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from cvl_sweep.errors import UserError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Converts the errors of reading `path` into UserError."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path}: is damaged or cut short ({error}). Copy it again.") from error
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from error


def _require_max_size(path: Path, size: int, max_bytes: float) -> None:
    if size > max_bytes:
        raise UserError(
            f"{path}: has {size / 1e6:,.0f} MB, over the limit of {max_bytes / 1e6:,.0f} MB. "
            "Check the path, or divide it into several files."
        )


def read_text(path: Path, max_bytes: float = math.inf) -> str:
    with translate_read_errors(path):
        _require_max_size(path, path.stat().st_size, max_bytes)
        return path.read_text(encoding="utf-8-sig")


def list_zip_members(archive: zipfile.ZipFile) -> list[str]:
    """Returns the names of an archive's files, without the hidden ones that desktops add."""
    return [
        member.filename
        for member in archive.infolist()
        if not member.is_dir() and not Path(member.filename).name.startswith(".")
    ]


@contextmanager
def open_unzipped(path: Path, suffix: str, max_bytes: float = math.inf) -> Iterator[IO[bytes]]:
    """Opens a file, a zip's only member that ends in `suffix`, or `ARCHIVE.zip/MEMBER`."""
    archives = (item for item in path.parents if item.suffix.lower() == ".zip" and item.is_file())
    archive_path = next(archives, None)
    with translate_read_errors(path):
        if path.suffix.lower() != ".zip" and archive_path is None:
            _require_max_size(path, path.stat().st_size, max_bytes)
            with path.open("rb") as file:
                yield file
            return
        with zipfile.ZipFile(archive_path or path) as archive:
            name_suffix = f"/{path.relative_to(archive_path)}" if archive_path else suffix
            names = [
                name
                for name in list_zip_members(archive)
                if f"/{name}".lower().endswith(name_suffix.lower())
            ]
            if archive_path and name_suffix[1:] in names:
                names = [name_suffix[1:]]
            if len(names) != 1:
                raise UserError(
                    f"{path}: holds {len(names)} {suffix} files ({', '.join(names[:5]) or 'none'})"
                    ", where one is expected. Name the one to use as ARCHIVE.zip/NAME."
                )
            _require_max_size(path, archive.getinfo(names[0]).file_size, max_bytes)
            with archive.open(names[0]) as member:
                yield member


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block succeeds."""
    temp_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield temp_path
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replace_atomically(path) as temp_path:
        temp_path.write_text(text, encoding="utf-8")


def make_directory(directory: Path) -> None:
    require_local_path(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"{directory}: the directory cannot be created ({error.strerror}). Choose another path."
        ) from error


def is_uri(location: str) -> bool:
    return "://" in location


def make_absolute(location: str) -> str:
    return location if is_uri(location) else str(Path(location).expanduser().absolute())


def require_local_path(path: Path | str) -> None:
    """Refuses a URI, which `pathlib` would take for a relative directory such as `s3:`."""
    if match := re.match(r"([A-Za-z][\w+.-]+):/+(.*)", str(path)):
        raise UserError(
            f"{match[1]}://{match[2]}: is a URI, where a local path is expected. "
            "Use a local path, and copy the files to or from there."
        )
