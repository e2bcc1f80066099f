"""Features written as each program writes them. Each writer returns the paths to import."""

import base64
import csv
import json
import pickle
import struct
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import torch

from tests.samples import write_regions


def _encode(values):
    return base64.b64encode(np.ascontiguousarray(values, "<f4")).decode()


def _format_coco_name(image):
    return f"COCO_val2014_{int(image):012}"


def format_tsv_line(image, regions, lxmert=False):
    count = len(regions)
    start = (
        [_format_coco_name(image), 480, 640, *[_encode(np.ones(count))] * 4]
        if lxmert
        else [image, 640, 480]
    )
    return (
        "\t".join(map(str, [*start, count, _encode(np.ones((count, 4))), _encode(regions)]))
        + "\r\n"
    )


def write_bottom_up(by_id, directory):
    lines = [format_tsv_line(*item) for item in by_id.items()]
    for shard in (0, 1):
        (directory / f"train.tsv.{shard}").write_bytes("".join(lines[shard::2]).encode())
    return sorted(directory.iterdir())


def write_lxmert(by_id, directory):
    text = "".join(format_tsv_line(*item, lxmert=True) for item in by_id.items())
    (directory / "no-suffix").write_bytes(text.replace("\r", "").rstrip().encode())
    return [directory / "no-suffix"]


def write_hengyuan(by_id, directory, as_json=False):
    with h5py.File(directory / "train36.hdf5", "w") as file:
        file["image_features"] = np.stack(list(by_id.values()))
    rows = {int(image): row for row, image in enumerate(by_id)}
    if as_json:
        (directory / "train36_imgid2idx.json").write_text(json.dumps(rows))
    else:
        (directory / "train36_imgid2idx.pkl").write_bytes(pickle.dumps(rows, protocol=0))
    return [directory / "train36.hdf5"]


def write_ban(by_id, directory):
    ends = np.cumsum([0, *map(len, by_id.values())])
    with h5py.File(directory / "train.hdf5", "w") as file:
        file["image_features"] = np.concatenate(list(by_id.values()))
        file["pos_boxes"] = np.stack([ends[:-1], ends[1:]], 1).astype(np.int32)
    rows = {np.int64(image): row for row, image in enumerate(by_id)}
    (directory / "train_imgid2idx.pkl").write_bytes(pickle.dumps(rows))
    return [directory]


def write_counting(by_id, directory, with_boxes=True):
    max_count, dim = max(map(len, by_id.values())), next(iter(by_id.values())).shape[1]
    with h5py.File(directory / "genome.h5", "w", libver="latest") as file:
        features = file.create_dataset("features", (len(by_id), dim, max_count), "float32")
        boxes = file.create_dataset("boxes", (len(by_id), 4, max_count), "float32")
        file["ids"] = np.int32(list(map(int, by_id)))
        for row, regions in enumerate(by_id.values()):
            features[row, :, : len(regions)], boxes[row, :, : len(regions)] = regions.T, with_boxes
    return [directory / "genome.h5"]


def _create_per_image_writer(write):
    def write_all(by_id, directory):
        for image, regions in by_id.items():
            write(directory, image, regions)
        return [directory]

    return write_all


def _write_mmf(directory, image, regions):
    np.save(directory / f"{_format_coco_name(image)}.npy", regions)
    np.save(directory / f"{_format_coco_name(image)}_info.npy", {"num_boxes": len(regions)})


def _write_rubi(directory, image, regions):
    content = {"pooled_feat": torch.tensor(regions), "rois": torch.ones(len(regions), 4)}
    torch.save(
        content,
        directory / f"{_format_coco_name(image)}.jpg.pth",
        _use_new_zipfile_serialization=False,
    )


def write_quoted(by_id, directory):
    """csv.writer with QUOTE_ALL under Python 3, given float ids and base64 as bytes."""
    with (directory / "quoted.tsv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t", quoting=csv.QUOTE_ALL)
        for image, regions in by_id.items():
            *fields, boxes, features = format_tsv_line(float(image), regions).split()
            writer.writerow([*fields, boxes.encode(), features.encode()])
    return [directory / "quoted.tsv"]


def _write_python2_pth(directory, image, regions):
    """Python 2 pickled an array's content as `str`, whose opcodes differ from Python 3's."""

    class Pickler(pickle._Pickler):
        def save_bytes(self, content):
            self.write(pickle.BINSTRING + struct.pack("<i", len(content)) + content)

        dispatch = pickle._Pickler.dispatch | {bytes: save_bytes}

    module = SimpleNamespace(__name__="pickle", Pickler=Pickler, dump=pickle.dump)
    path = directory / f"{image}.pth"
    torch.save({"image_feature": regions}, path, module, _use_new_zipfile_serialization=False)


WRITERS = {
    "quoted": write_quoted,
    "css-python2": _create_per_image_writer(_write_python2_pth),
    "native": lambda by_id, directory: [write_regions(directory / "f.h5", by_id)],
    "bottom-up": write_bottom_up,
    "lxmert": write_lxmert,
    "hengyuan": write_hengyuan,
    "hengyuan-json": lambda by_id, directory: write_hengyuan(by_id, directory, as_json=True),
    "ban": write_ban,
    "counting": write_counting,
    "counting-no-boxes": lambda by_id, directory: write_counting(
        by_id, directory, with_boxes=False
    ),
    "openvqa": _create_per_image_writer(
        lambda directory, i, x: np.savez_compressed(
            directory / f"{_format_coco_name(i)}.jpg.npz", x=x.T
        )
    ),
    "captioning": _create_per_image_writer(
        lambda directory, i, x: np.savez_compressed(directory / i, feat=x)
    ),
    "mmf": _create_per_image_writer(_write_mmf),
    "rubi": _create_per_image_writer(_write_rubi),
    "css": _create_per_image_writer(
        lambda directory, i, x: torch.save(
            {"image_feature": torch.tensor(x)}, directory / f"{i}.pth"
        )
    ),
    "css-numpy": _create_per_image_writer(
        lambda directory, i, x: torch.save({"image_feature": x}, directory / f"{i}.pth")
    ),
}


def write_layout(name, by_id, directory=None):
    directory = Path(directory or name)
    directory.mkdir()
    return WRITERS[name](by_id, directory)
