"""The HDF5 layouts of bottom-up-attention-vqa, ban-vqa and vqa-counting."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from cvl_sweep.data.limits import require_image_count
from cvl_sweep.data.readers.features import native
from cvl_sweep.data.readers.features.entry import Entry
from cvl_sweep.data.readers.pickles import read_pickle
from cvl_sweep.data.readers.tables.cells import format_id
from cvl_sweep.data.readers.tables.json_file import decode_json
from cvl_sweep.data.store.regions_file import FORMAT_KEY, RegionsFile
from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import read_text

_INDEX_SUFFIXES = (".pkl", ".pickle", ".json")
_USUAL_REGION_COUNTS, _MIN_WIDTH = (36, 100), 16


def list_entries(path: Path) -> list[Entry]:
    try:
        file = h5py.File(path, "r", locking=False)  # Open for as long as its entries live.
        if FORMAT_KEY in file.attrs:
            return native.list_entries(RegionsFile.open(path))
        if "image_features" in file:
            return list(_iter_indexed_entries(path, file))
        if "features" in file and "ids" in file and file["features"].ndim >= 3:
            return list(_iter_entries_with_ids(path, file))
    except (OSError, KeyError) as error:
        raise UserError(f"{path}: is damaged or truncated ({error}). Copy it again.") from error
    raise UserError(
        f"{path}: holds {', '.join(list(file)[:10]) or 'nothing'}, which is no known layout. "
        "It needs image_features, or features with ids."
    )


def _read_rows(features: h5py.Dataset, selection: int | slice, location: str) -> NDArray[Any]:
    try:
        return features[selection]
    except OSError as error:
        raise UserError(f"{location}: is damaged ({error}). Copy the file again.") from error


def _iter_indexed_entries(path: Path, file: h5py.File) -> Iterator[Entry]:
    features = file["image_features"]
    require_image_count(path, len(file.get("pos_boxes", features)))
    ranges = file["pos_boxes"][:].tolist() if "pos_boxes" in file else None
    if features.ndim != (3 if ranges is None else 2):
        raise UserError(
            f"{path}: image_features has shape {features.shape}. It must be (images, regions, "
            "width), or (regions, width) with pos_boxes."
        )
    row_count = len(features if ranges is None else ranges)
    index_file = _find_index_file(path)
    for name, row in _read_index(index_file).items():
        if type(row) is not int or not 0 <= row < row_count:
            raise UserError(
                f"{index_file}: puts image {name} at row {row!r}, and {path} has "
                f"{row_count:,} rows. Use the index that was written with that file."
            )
        location, selection = (
            f"{path}, row {row + 1}",
            row if ranges is None else slice(*ranges[row]),
        )
        if ranges is not None and not 0 <= ranges[row][0] < ranges[row][1] <= len(features):
            raise UserError(
                f"{location}: pos_boxes is {ranges[row]}, which is no range. Convert it again."
            )
        count = features.shape[1] if ranges is None else ranges[row][1] - ranges[row][0]
        read = partial(_read_rows, features, selection, location)
        yield Entry(format_id(name), count, features.shape[-1], location, read)


def _find_index_file(path: Path) -> Path:
    candidates = [
        f"{path.stem}{ending}{suffix}"
        for ending in ("_imgid2idx", "_imgid2img", "")
        for suffix in _INDEX_SUFFIXES
    ]
    for name in candidates:
        if path.with_name(name).is_file():
            return path.with_name(name)
    raise UserError(
        f"{path}: does not say which image each row is. Put its index from image id to row "
        f"beside it, as {candidates[0]} or {path.stem}_imgid2idx.json."
    )


def _read_index(path: Path) -> dict[Any, Any]:
    if path.suffix == ".json":
        index = decode_json(path, read_text(path).encode())
    else:
        with path.open("rb") as file:
            index = read_pickle(file, path)
    if not isinstance(index, dict):
        raise UserError(
            f"{path}: is not a mapping from image id to row. Check that it is the index."
        )
    return index


def _is_width_last(file: h5py.File) -> bool:
    """Whether `features` is (images, regions, width), and not (images, width, regions)."""
    image_count, *axes = file["features"].shape
    box_shape = file["boxes"].shape if "boxes" in file else None
    is_last = box_shape == (image_count, int(np.prod(axes[:-1])), 4)
    if is_last != (box_shape == (image_count, 4, int(np.prod(axes[1:])))):
        return is_last
    return axes[-1] > max(axes[0], _MIN_WIDTH - 1) and axes[-1] not in _USUAL_REGION_COUNTS


def _iter_entries_with_ids(path: Path, file: h5py.File) -> Iterator[Entry]:
    """Images with fewer regions are padded with zeros, which their boxes show cheaply."""
    features = file["features"]
    require_image_count(path, len(features))
    ids, is_width_last = file["ids"][:].tolist(), _is_width_last(file)
    if len(ids) != len(features):
        raise UserError(
            f"{path}: has {len(ids):,} ids for {len(features):,} rows. Convert it again."
        )
    dim = features.shape[-1 if is_width_last else 1]
    max_count = int(np.prod(features.shape[1:])) // max(dim, 1)
    box_shape = (len(ids), max_count, 4) if is_width_last else (len(ids), 4, max_count)
    boxes = file["boxes"] if "boxes" in file and file["boxes"].shape == box_shape else None

    def read_padded(row: int, location: str) -> NDArray[Any]:
        values = _read_rows(features, row, location)
        return values.reshape(max_count, dim) if is_width_last else values.reshape(dim, max_count).T

    def read(row: int, count: int, location: str) -> NDArray[Any]:
        regions = read_padded(row, location)
        if regions[count:].any():
            raise UserError(
                f"{location}: has features for regions that have no box. Convert it again."
            )
        return regions[:count]

    for row, name in enumerate(ids):
        location = f"{path}, row {row + 1}"
        is_real = np.zeros(0) if boxes is None else boxes[row].any(axis=int(is_width_last))
        if not is_real.any():
            is_real = read_padded(row, location).any(axis=1)
        if not is_real.any():
            raise UserError(f"{location}: is all zeros, so it was never written. Convert it again.")
        count = int(np.flatnonzero(is_real)[-1]) + 1
        yield Entry(format_id(name), count, dim, location, partial(read, row, count, location))
