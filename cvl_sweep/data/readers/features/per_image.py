"""A file for each image: `.npz` (OpenVQA, ImageCaptioning), `.npy` (MMF) and `.pth` (RUBi, CSS)."""

import pickle
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from cvl_sweep.data.readers.features.entry import Entry
from cvl_sweep.data.readers.pickles import NUMPY_SUBSTITUTES, read_pickle
from cvl_sweep.errors import UserError

_NPZ_KEYS, _TRANSPOSED = ("feat", "x"), "x"
_PTH_KEYS = ("pooled_feat", "image_feature")
_READ_ERRORS = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
_torch_load_lock = threading.Lock()  # What torch.load allows is set for the whole process.


def _translate_errors(path: Path, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path}: is damaged, or holds more than arrays. Nothing in it was run. "
            "Copy it again from a source that you trust."
        ) from error
    except _READ_ERRORS as error:
        reason = str(error).partition("\n")[0][:150] or "it ends early"
        raise UserError(f"{path}: is damaged or truncated ({reason}). Copy it again.") from error


def _create_entry(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], read: Callable[[], Any]
) -> Entry:
    if len(shape) != 2 or dtype.kind not in "iuf":
        raise UserError(
            f"{path}: holds {dtype} of shape {shape}, not numbers of (regions, width). "
            "Name only the files of region features."
        )
    name = path.stem if path.suffix.lower() in (".npy", ".npz", ".pth", ".pt") else path.name
    return Entry(name, *shape, str(path), partial(_translate_errors, path, read))


def _select_key(path: Path, known: tuple[str, ...], present: Iterable[object]) -> str:
    names = list(map(str, present))
    for key in known:
        if key in names:
            return key
    raise UserError(
        f"{path}: holds {', '.join(names[:5]) or 'nothing'}, and no {' or '.join(known)}. "
        "If it is an archive of feature files, unzip it."
    )


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    read = (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )
    shape, _, dtype = read(file)
    return shape, dtype


def list_npy_entries(path: Path) -> list[Entry]:
    with path.open("rb") as file:
        shape, dtype = _translate_errors(path, partial(_read_header, file))
    return [_create_entry(path, shape, dtype, partial(np.load, path, allow_pickle=False))]


def list_zip_entries(path: Path) -> list[Entry]:
    """Both NumPy and torch write zips."""
    with _translate_errors(path, partial(zipfile.ZipFile, path)) as archive:
        if any(name.endswith("/data.pkl") for name in archive.namelist()):
            return list_pth_entries(path)
        key = _select_key(
            path, _NPZ_KEYS, (name.removesuffix(".npy") for name in archive.namelist())
        )
        shape, dtype = _translate_errors(path, lambda: _read_header(archive.open(f"{key}.npy")))

    def read() -> NDArray[Any]:
        with np.load(path, allow_pickle=False) as arrays:
            return arrays[key].T if key == _TRANSPOSED else arrays[key]

    return [_create_entry(path, shape[::-1] if key == _TRANSPOSED else shape, dtype, read)]


def _load_pth(path: Path) -> Any:
    import torch

    allowed = [(substitute, name) for name, substitute in NUMPY_SUBSTITUTES.items()]
    try:
        with _torch_load_lock, torch.serialization.safe_globals(list(allowed)):
            return torch.load(path, "cpu", weights_only=True, encoding="latin1")
    except pickle.UnpicklingError:
        if zipfile.is_zipfile(path):
            raise
    # torch's safe loader lacks the opcodes with which Python 2 pickled NumPy arrays, as in CSS-VQA.
    with path.open("rb") as file:
        _magic, _protocol, _system, content, _storage_keys = (
            read_pickle(file, path) for _ in range(5)
        )
    return content


def list_pth_entries(path: Path) -> list[Entry]:
    import torch

    def read() -> NDArray[Any]:
        content = _load_pth(path)
        if isinstance(content, dict):
            content = content[_select_key(path, _PTH_KEYS, content)]
        return content.detach().float().numpy() if torch.is_tensor(content) else np.asarray(content)

    regions = _translate_errors(path, read)
    return [_create_entry(path, regions.shape, regions.dtype, read)]
