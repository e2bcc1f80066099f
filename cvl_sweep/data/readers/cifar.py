"""CIFAR-10 and CIFAR-100, as stores: an image's rows are its regions, and its class the answer."""

import io
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvl_sweep.data import columns
from cvl_sweep.data.dataset import Dataset
from cvl_sweep.data.readers.features.entry import Entry
from cvl_sweep.data.readers.features.gather import Features, get_file_version
from cvl_sweep.data.readers.pickles import read_pickle
from cvl_sweep.data.readers.questions import SCHEMA, Rows
from cvl_sweep.data.vqa.splits import TEST
from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import translate_read_errors

SIDE, CHANNELS = 32, 3
_QUESTION = "what is this"


@dataclass(frozen=True)
class _ImageSet:
    images: NDArray[np.uint8]  # (count, side, side, channels)
    labels: NDArray[Any]


def _read_npz(path: Path) -> tuple[_ImageSet, _ImageSet, list[str]]:
    with np.load(path, allow_pickle=False) as arrays:
        train, test = (
            _ImageSet(arrays[f"x_{name}"], arrays[f"y_{name}"].ravel())
            for name in ("train", "test")
        )
        names = arrays["classes"] if "classes" in arrays else range(train.labels.max() + 1)
        return train, test, list(map(str, names))


def _read_archive(path: Path) -> tuple[_ImageSet, _ImageSet, list[str]]:
    """Reads the Python or the binary version. CIFAR-100's labels are the fine ones."""
    files = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                files[Path(member.name).name] = file.read()

    def unpickle(name: str) -> dict[str, Any]:
        content = read_pickle(io.BytesIO(files[name]), f"{path}/{name}")
        return {key.decode() if isinstance(key, bytes) else key: content[key] for key in content}

    def read_batch(name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        if name.endswith(".bin"):
            label_bytes = 1 if "batch" in name else 2
            records = np.frombuffer(files[name], np.uint8).reshape(
                -1, label_bytes + CHANNELS * SIDE**2
            )
            return records[:, label_bytes:], records[:, label_bytes - 1]
        content = unpickle(name)
        return np.asarray(content["data"]), np.asarray(
            content.get("fine_labels", content.get("labels"))
        )

    def read_image_set(*prefixes: str) -> _ImageSet:
        content = [read_batch(name) for name in sorted(files) if name.startswith(prefixes)]
        planes, labels = map(np.concatenate, zip(*content, strict=True))
        return _ImageSet(planes.reshape(-1, CHANNELS, SIDE, SIDE).transpose(0, 2, 3, 1), labels)

    if name_list := files.get("fine_label_names.txt") or files.get("batches.meta.txt"):
        names = name_list.split()
    else:
        metadata = unpickle("meta" if "meta" in files else "batches.meta")
        names = metadata.get("fine_label_names") or metadata["label_names"]
    classes = [name.decode() if isinstance(name, bytes) else name for name in names]
    return read_image_set("data_batch", "train"), read_image_set("test"), classes


def _read_image_sets(path: Path) -> tuple[_ImageSet, _ImageSet, list[str]]:
    hint = "Give an official archive, or an .npz with x_train, y_train, x_test and y_test."
    with translate_read_errors(path), path.open("rb") as file:
        try:
            train, test, classes = (_read_npz if zipfile.is_zipfile(file) else _read_archive)(path)
        except (KeyError, ValueError, tarfile.TarError) as error:
            reason = str(error).partition("\n")[0]
            raise UserError(
                f"{path}: is not a complete CIFAR dataset ({reason}). {hint}"
            ) from error
    for image_set in (train, test):
        shape, labels = image_set.images.shape, image_set.labels
        if (
            len(shape) != 4
            or shape != (len(labels), shape[1], shape[1], CHANNELS)
            or image_set.images.dtype != np.uint8
        ):
            raise UserError(
                f"{path}: has {image_set.images.dtype} images of shape {shape} with "
                f"{len(labels):,} labels. They must be uint8 of (labels, side, side, 3)."
            )
        if labels.dtype.kind not in "iu" or not np.isin(labels, np.arange(len(classes))).all():
            raise UserError(
                f"{path}: has labels that are not among its {len(classes)} classes. {hint}"
            )
    return train, test, classes


def _build_rows(
    path: Path, name: str, image_set: _ImageSet, classes: list[str]
) -> tuple[Rows, list[Entry]]:
    count, side = image_set.images.shape[:2]
    ids, questions = [f"{name}-{row}" for row in range(count)], pa.repeat(_QUESTION, count)
    answers = pa.array(classes).take(image_set.labels)
    fields = [
        ids,
        ids,
        questions,
        questions,
        pa.repeat("", count),
        answers,
        columns.build_list_array(answers, np.ones(count)),
    ]
    rows = Rows(pa.table(fields, schema=SCHEMA), lambda row: f"{path}, {name} image {row + 1}")
    flat = image_set.images.reshape(count, side, -1)
    return rows, [
        Entry(ids[row], side, side * CHANNELS, rows.locate(row), flat[row].copy)
        for row in range(count)
    ]


def read_cifar(path: Path) -> tuple[Dataset, Features]:
    train_set, test_set, classes = _read_image_sets(path)
    train, train_entries = _build_rows(path, "train", train_set, classes)
    test, test_entries = _build_rows(path, TEST, test_set, classes)
    features = Features.from_entries(train_entries + test_entries, [get_file_version(path)])
    return Dataset(
        train, {TEST: test}, "match", layout_names=["CIFAR"], derives_fields=False
    ), features
