"""Reads the plain data in a pickle. Nothing that the file names is imported or called."""

import pickle
from collections import OrderedDict
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cvl_sweep.errors import UserError


def _encode_latin1(text: str | bytes, encoding: str = "latin1") -> bytes:
    return text.encode("latin1") if isinstance(text, str) else text


class _Dtype:
    """Replaces `numpy.dtype`, whose unpickled state could make NumPy misread memory."""

    def __init__(self, code: str, *flags: bool) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of {code}, not of numbers")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class PickledArray:
    def __init__(self, *unused: Any) -> None:
        self.values: NDArray[Any] = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, content = state[-4:]
        self.values = _load_buffer(
            _encode_latin1(content), dtype, shape, "F" if is_fortran else "C"
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.values if dtype is None else self.values.astype(dtype)


def _load_buffer(content: bytes, dtype: _Dtype, shape: Any, order: Any) -> NDArray[Any]:
    return np.frombuffer(content, dtype.dtype).reshape(shape, order=order)


def _create_array(*unused: Any) -> PickledArray:
    return PickledArray()


def _load_scalar(dtype: _Dtype, content: str | bytes) -> Any:
    return np.frombuffer(_encode_latin1(content), dtype.dtype).item()


NUMPY_SUBSTITUTES: dict[str, Any] = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": PickledArray,
    **{
        f"numpy.{core}.{name}": substitute
        for core in ("core", "_core")
        for name, substitute in {
            "multiarray._reconstruct": _create_array,
            "multiarray.scalar": _load_scalar,
            "numeric._frombuffer": _load_buffer,
        }.items()
    },
}
_ALLOWED = {
    **NUMPY_SUBSTITUTES,
    "_codecs.encode": _encode_latin1,
    "collections.OrderedDict": OrderedDict,
}


class _DataOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return _ALLOWED[f"{module}.{name}"]


def read_pickle(file: IO[bytes], location: object) -> Any:
    try:
        return _DataOnlyUnpickler(file, encoding="latin1").load()
    except Exception as error:
        raise UserError(
            f"{location}: is not a complete pickle of plain data ({error}). Nothing in it was run. "
            "Copy it again from a source that you trust."
        ) from error
