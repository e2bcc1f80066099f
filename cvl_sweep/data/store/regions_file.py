"""The project's own feature file: float16 regions, laid out so that they can be memory-mapped."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from cvl_sweep.data.limits import require_image_count
from cvl_sweep.data.vqa.image_ids import ImageIndex
from cvl_sweep.errors import UserError, require_format
from cvl_sweep.utils.files import PARTIAL_SUFFIX, make_directory
from cvl_sweep.utils.locks import acquire_lock, get_lock_path

FORMAT = 1
FORMAT_KEY = "cvl_sweep_format"
DIGEST_BYTES = 32
_HALF = np.dtype("<f2")
_ROWS_PER_TASK = 256


@dataclass(frozen=True)
class Layout:
    """Which images a file holds, in which order, and how many regions each has."""

    ids: Sequence[str]
    counts: NDArray[np.int32]
    dim: int
    names: Sequence[str] | None = None  # As the source wrote them. The fingerprint omits them.

    @property
    def source_names(self) -> Sequence[str]:
        return self.names or self.ids

    def find_row(self, name: str) -> int | None:
        """Returns the row of the one image that `name` matches, if there is exactly one."""
        [rows] = ImageIndex(self.source_names).find_candidates([name])
        return rows[0] if len(rows) == 1 else None

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.ids), int(self.counts.max()), self.dim

    def compute_fingerprint(self, *content: bytes) -> str:
        digest = hashlib.sha256(
            json.dumps([list(self.ids), self.counts.tolist(), self.dim]).encode()
        )
        for chunk in content:
            digest.update(chunk)
        return digest.hexdigest()


@dataclass(frozen=True)
class RegionsFile:
    path: Path
    layout: Layout
    offset: int
    fingerprint: str
    extractor: dict[str, Any]
    commands: Sequence[str] = ()  # The `data extract` commands that computed the features.

    @classmethod
    def open(cls, path: Path) -> "RegionsFile":
        try:
            with h5py.File(path, "r", locking=False) as file:
                require_format(path, file.attrs[FORMAT_KEY], FORMAT)
                regions = file["regions"]
                require_image_count(path, len(regions))
                ids = file["ids"].asstr()[:].tolist()
                names = file["names"].asstr()[:].tolist() if "names" in file else None
                return cls(
                    path,
                    Layout(ids, file["counts"][:], regions.shape[2], names),
                    regions.id.get_offset(),
                    file.attrs["fingerprint"],
                    json.loads(file.attrs["extractor"]),
                    json.loads(file.attrs.get("commands", "[]")),
                )
        except (OSError, KeyError) as error:
            raise UserError(
                f"{path}: is damaged or unfinished ({error}). Copy or build it again."
            ) from error

    def map(self) -> NDArray[np.float16]:
        """Maps the regions copy-on-write, so that processes share pages but not changes."""
        return np.memmap(self.path, _HALF, "c", self.offset, self.layout.shape)

    def find_zero_rows(self) -> list[int]:
        """Returns the rows whose features are all zero, as their digests show."""
        with h5py.File(self.path, "r", locking=False) as file:
            digests = file["digests"][:]
        is_zero = np.zeros(len(digests), bool)
        for count in np.unique(self.layout.counts).tolist():
            zeros = bytes(count * self.layout.dim * _HALF.itemsize)
            is_zero |= (digests == np.frombuffer(hashlib.sha256(zeros).digest(), np.uint8)).all(1)
        return is_zero.nonzero()[0].tolist()

    def verify(self) -> None:
        digests = _compute_digests(self.path, self.offset, self.layout, range(len(self.layout.ids)))
        if self.layout.compute_fingerprint(*digests) != self.fingerprint:
            raise UserError(
                f"{self.path}: its features have changed since it was written. "
                "Copy or build it again."
            )


def is_native(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r", locking=False) as file:
        return FORMAT_KEY in file.attrs


def _compute_digests(path: Path, offset: int, layout: Layout, rows: Sequence[int]) -> list[bytes]:
    """Returns the SHA-256 of each row without its padding, reading on all cores."""
    region_bytes = layout.dim * _HALF.itemsize
    stride = layout.shape[1] * region_bytes

    def hash_rows_from(start: int) -> list[bytes]:
        return [
            hashlib.sha256(
                os.pread(
                    file.fileno(), int(layout.counts[row]) * region_bytes, offset + row * stride
                )
            ).digest()
            for row in rows[start : start + _ROWS_PER_TASK]
        ]

    with path.open("rb") as file, ThreadPoolExecutor(os.cpu_count()) as pool:
        tasks = pool.map(hash_rows_from, range(0, len(rows), _ROWS_PER_TASK))
        return [digest for task in tasks for digest in task]


def convert_to_float16(
    regions: NDArray[Any], location: str, *, refuses_underflow: bool = False
) -> NDArray[np.float16]:
    with np.errstate(over="ignore", under="ignore"):
        half = np.ascontiguousarray(regions, _HALF)
    # An exponent of all ones marks NaN and infinity; float16's own isfinite is far slower.
    max_bits = (half.view(np.uint16) & 0x7FFF).max()
    if refuses_underflow and max_bits < 0x0400 and regions.dtype != _HALF and np.any(regions):
        raise UserError(
            f"{location}: its largest value is {np.abs(regions).max():g}, which underflows float16 "
            "(its smallest normal value is 6.1e-05). Scale the features up."
        )
    if max_bits >= 0x7C00:
        value = np.asarray(regions)[~np.isfinite(half)][0]
        if np.isfinite(value):
            raise UserError(
                f"{location}: has the value {value:g}, too large for float16 (at most 65,504). "
                "Scale the features down."
            )
        raise UserError(f"{location}: has the value {value}. Extract that image's features again.")
    return half


class RegionsWriter:
    """Fills a file's rows in any order, from any thread.

    Each row's digest is written after the row, and so marks it as done for a later attempt.

    Attributes:
        pending: The rows that are still to be written.
        omitted_rows: Add rows to leave them out of the finished file.
    """

    def __init__(self, temp_path: Path, layout: Layout, descriptor: int) -> None:
        self._descriptor = descriptor
        self._stride = layout.shape[1] * layout.dim * _HALF.itemsize
        with h5py.File(temp_path, "r", locking=False) as file:
            self._regions_offset = file["regions"].id.get_offset()
            self._digests_offset = file["digests"].id.get_offset()
            recorded = file["digests"][:]
        written = recorded.any(axis=1).nonzero()[0].tolist()
        digests = _compute_digests(temp_path, self._regions_offset, layout, written)
        done = {
            row
            for row, digest in zip(written, digests, strict=True)
            if digest == bytes(recorded[row])
        }
        self.omitted_rows: set[int] = set()
        self.pending = [row for row in range(len(layout.ids)) if row not in done]

    def write(self, row: int, regions: NDArray[np.float16]) -> None:
        self._write_at(regions.data.cast("B"), self._regions_offset + row * self._stride)
        self._write_at(
            memoryview(hashlib.sha256(regions.data).digest()),
            self._digests_offset + row * DIGEST_BYTES,
        )

    def _write_at(self, content: memoryview, offset: int) -> None:
        while content:
            written = os.pwrite(self._descriptor, content, offset)
            content, offset = content[written:], offset + written


@contextmanager
def open_writer(
    path: Path,
    layout: Layout,
    sources: object,
    extractor: dict[str, Any] | None = None,
    commands: Sequence[str] = (),
) -> Iterator[RegionsWriter]:
    """Writes `path`, which appears only when it is complete.

    An interrupted attempt is continued if it had the same `layout`, `sources` and `extractor`.
    """
    make_directory(path.parent)
    temp_path = path.with_name(path.name + PARTIAL_SUFFIX)
    job = layout.compute_fingerprint(json.dumps([sources, extractor, layout.names]).encode())
    busy = f"{path}: another command is writing it. Wait for that command to end."
    with acquire_lock(get_lock_path(temp_path), busy=busy):
        if _read_job(temp_path) != job:
            _create_file(temp_path, layout, job, extractor or {})
        with temp_path.open("r+b") as raw:
            writer = RegionsWriter(temp_path, layout, raw.fileno())
            yield writer
            with h5py.File(temp_path, "r+", locking=False) as file:
                file.attrs["fingerprint"] = layout.compute_fingerprint(file["digests"][:].tobytes())
                file.attrs["commands"] = json.dumps(list(commands))
            os.fsync(raw.fileno())
        if writer.omitted_rows:
            _remove_rows(RegionsFile.open(temp_path), writer.omitted_rows)
        temp_path.replace(path)


def _remove_rows(file: RegionsFile, omitted_rows: set[int]) -> None:
    """Replaces a file by a copy without `omitted_rows`, since a contiguous array cannot shrink."""
    rows = [row for row in range(len(file.layout.ids)) if row not in omitted_rows]
    layout = replace(
        file.layout,
        ids=[file.layout.ids[row] for row in rows],
        counts=file.layout.counts[rows],
        names=[file.layout.source_names[row] for row in rows],
    )
    regions = file.map()
    with open_writer(file.path, layout, file.fingerprint, file.extractor, file.commands) as writer:
        for row in writer.pending:
            writer.write(row, regions[rows[row], : layout.counts[row]])


def _read_job(temp_path: Path) -> str | None:
    """Returns the job of an interrupted attempt. Refuses a file that is not such an attempt."""
    if not temp_path.exists():
        return None
    try:
        with h5py.File(temp_path, "r", locking=False) as file:
            return file.attrs.get("job")
    except OSError as error:
        with temp_path.open("rb") as raw:
            if raw.read(4) in (b"", bytes(4), b"\x89HDF"):
                return None
        raise UserError(
            f"{temp_path}: was not written by cvl-sweep, which needs that name. "
            "Move it, or choose another --out."
        ) from error


def require_space(directory: Path, byte_count: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if byte_count > free_bytes:
        raise UserError(
            f"{directory}: needs {byte_count / 1e9:.1f} GB, and its disk has "
            f"{free_bytes / 1e9:.1f} GB free. Free some space or choose another disk."
        )


def _create_file(temp_path: Path, layout: Layout, job: str, extractor: dict[str, Any]) -> None:
    temp_path.unlink(missing_ok=True)
    require_space(temp_path.parent, int(np.prod(layout.shape)) * _HALF.itemsize)
    with h5py.File(
        temp_path, "w", locking=False, alignment_threshold=1, alignment_interval=64
    ) as file:
        file["ids"] = np.array(layout.ids, h5py.string_dtype())
        if layout.names and layout.names != layout.ids:
            file["names"] = np.array(layout.names, h5py.string_dtype())
        file["counts"] = layout.counts.astype(np.int32)
        file["digests"] = np.zeros((len(layout.ids), DIGEST_BYTES), np.uint8)
        creation_properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        creation_properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        file.create_dataset(
            "regions", layout.shape, _HALF, dcpl=creation_properties, fill_time="never"
        )
        file.attrs.update({FORMAT_KEY: FORMAT, "extractor": json.dumps(extractor), "job": job})
