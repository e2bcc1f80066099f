"""Copies a store to this machine's cache directory, once, and verifies it."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock
from pyarrow import fs

from cvl_sweep.data.store.regions_file import require_space
from cvl_sweep.data.store.store import MANIFEST, Manifest, Store, open_file_system, read_manifest
from cvl_sweep.errors import UserError, redact_credentials
from cvl_sweep.utils.files import PARTIAL_SUFFIX, is_uri, make_directory
from cvl_sweep.utils.locks import acquire_lock, try_local_lock

_USED_SUFFIX = ".used"  # The marker file's modification time is the copy's last use.
_usage_locks: dict[Path, BaseFileLock | None] = {}  # They prevent eviction.


@dataclass(frozen=True)
class StoreSource:
    location: str  # An absolute path, or a URI.
    fingerprint: str
    cache_dir: str
    cache_bytes: int
    in_place: bool  # Everything runs on this machine, so a path needs no copy.


def stage_store(source: StoreSource, log: Callable[[str], None] = lambda text: None) -> Path:
    """Returns the store's local directory. A store on the cache's disk is never copied."""
    location = source.location
    manifest = read_manifest(location)
    if manifest.fingerprint != source.fingerprint:
        raise UserError(
            f"{redact_credentials(location)}: is no longer the store that this run began with. "
            "Put that first back, or start again with another --out."
        )
    if not is_uri(location) and (
        source.in_place or _is_same_disk(Path(location), get_cache_directory(source.cache_dir))
    ):
        Store(Path(location), manifest).verify()
        return Path(location)
    copy = get_cache_directory(source.cache_dir) / f"store-{source.fingerprint[:16]}"
    with acquire_lock(copy.with_name("staging.lock")):
        copy.with_suffix(_USED_SUFFIX).touch()
        if copy not in _usage_locks:
            _usage_locks[copy] = try_local_lock(copy.with_suffix(f".{uuid.uuid4().hex}.lock"))
        if _is_valid(Store(copy, manifest)):
            log(f"reused the features in {copy}")
        else:
            _evict_copies(copy, source.cache_bytes - sum(manifest.sizes.values()))
            _copy_store(location, manifest, copy)
            log(f"staged the features in {copy}")
    return copy


def _is_in_use(copy: Path) -> bool:
    """Whether a live process holds a usage lock. Removes the lock files of the others."""
    is_held = False
    for path in copy.parent.glob(f"{copy.name}.*.lock"):
        if lock := try_local_lock(path):
            lock.release()
            path.unlink(missing_ok=True)
        else:
            is_held = True
    return is_held


def _evict_copies(new_copy: Path, free_bytes: int) -> None:
    """Removes the least recently used copies that are idle, until the rest fit in `free_bytes`."""
    markers = set(new_copy.parent.glob(f"store-*{_USED_SUFFIX}"))
    markers.discard(new_copy.with_suffix(_USED_SUFFIX))
    for marker in sorted(markers, key=lambda marker: -marker.stat().st_mtime_ns):
        directories = marker.with_suffix(""), marker.with_suffix(PARTIAL_SUFFIX)
        free_bytes -= sum(file.stat().st_size for path in directories for file in path.glob("*"))
        if not _is_in_use(directories[0]) and free_bytes < 0:
            for directory in directories:
                shutil.rmtree(directory, ignore_errors=True)
            marker.unlink()


def get_cache_directory(configured: str) -> Path:
    if configured:
        make_directory(Path(configured))
        return Path(configured)
    directory = Path(tempfile.gettempdir()) / f"cvl-sweep-cache-{os.getuid()}"
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():
        raise UserError(f"{directory}: belongs to another user. Set resources.cache_dir.")
    return directory


def _is_same_disk(first: Path, second: Path) -> bool:
    return first.stat().st_dev == second.stat().st_dev


def _is_valid(store: Store) -> bool:
    try:
        store.verify()
    except UserError:
        return False
    return True


def _copy_store(location: str, manifest: Manifest, copy: Path) -> None:
    temp_path = copy.with_name(copy.name + PARTIAL_SUFFIX)
    for stale_path in (copy, temp_path):
        shutil.rmtree(stale_path, ignore_errors=True)
    temp_path.mkdir()
    require_space(temp_path, sum(manifest.sizes.values()))
    file_system, root = open_file_system(location)
    for name in (*manifest.sizes, MANIFEST):
        fs.copy_files(
            f"{root}/{name}", str(temp_path / Path(name).name), source_filesystem=file_system
        )
    if not _is_valid(Store(temp_path, manifest)):
        shutil.rmtree(temp_path)
        raise UserError(
            f"{redact_credentials(location)}: its files do not match its fingerprint. "
            "Copy or build it again."
        )
    temp_path.rename(copy)
