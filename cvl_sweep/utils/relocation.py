"""Follows a recorded absolute path after its project was moved or copied."""

import json
import os
from pathlib import Path

_MANIFEST = "dataset.json"


def find_moved_store(
    location: str,
    directory: Path,
    fingerprint: str | None = None,
    *,
    recorded_directory: str | None = None,
) -> str:
    """Returns where the store that was recorded at `location` is now.

    The candidates are each trailing part of `location` under each ancestor of `directory`, nearest
    first, so a copied project uses its own copy of the store.

    Args:
        location: The recorded `data`. Anything but an absolute path is returned unchanged, as is
            a path for which no store is found.
        directory: The directory of the sweep or trial that recorded `location`.
        fingerprint: The store's recorded fingerprint. A store that has it is preferred. Without
            it, a store that is still at `location` is preferred.
        recorded_directory: Where `directory` was at the time, if known. A store at the same
            position relative to `directory` is then taken, whatever its fingerprint.
    """
    recorded = Path(location)
    if not recorded.is_absolute():
        return location
    directory = normalize_path(directory)
    if recorded_directory:
        relative = normalize_path(directory / os.path.relpath(recorded, recorded_directory))
        if _read_fingerprint(relative):
            return str(relative)
    moved = _list_moved_paths(recorded, directory)
    stores = {path: actual for path in (*moved, recorded) if (actual := _read_fingerprint(path))}
    matching = (path for path, actual in stores.items() if actual == fingerprint)
    fallback = recorded if recorded in stores else next(iter(stores), recorded)
    return str(next(matching, fallback))


def find_moved_path(location: str, anchor: Path) -> str:
    """Returns `location`, unless it is a missing absolute path that has moved with `anchor`."""
    recorded = Path(location)
    if not recorded.is_absolute() or recorded.exists():
        return location
    return str(
        next(filter(os.path.exists, _list_moved_paths(recorded, normalize_path(anchor))), recorded)
    )


def _list_moved_paths(recorded: Path, anchor: Path) -> list[Path]:
    return [
        ancestor.joinpath(*recorded.parts[start:])
        for ancestor in anchor.parents
        for start in range(1, len(recorded.parts))
    ]


def normalize_path(path: Path) -> Path:
    """Returns an absolute path without `..`. Unlike `Path.resolve`, it keeps symbolic links."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _read_fingerprint(directory: Path) -> str | None:
    try:
        return json.loads((directory / _MANIFEST).read_bytes())["fingerprint"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
