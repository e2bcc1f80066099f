import base64
import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cvl_sweep.data import limits
from cvl_sweep.data.readers.features.layouts import open_features
from cvl_sweep.data.store.regions_file import Layout, open_writer
from cvl_sweep.data.store.store import Store
from tests.layouts import WRITERS, format_tsv_line, write_layout
from tests.samples import generate_regions, generate_vqa_records, write_regions, write_vqa

MEANS = {"132417": 0.541846, "573195": 0.835797, "578174": 0.494501, "494628": 0.559214}
MEANS |= {"207647": 0.545051, "84002": 0.650667, "306661": 0.590305, "387267": 0.541848}
MEANS |= {"131486": 0.556578, "201446": 0.796017}


@pytest.mark.parametrize("name", ["bottom_up_36.tsv", "lxmert.tsv"])
def test_real_files_give_their_published_means(cli, shared, name):
    features = open_features([shared / "features" / name])
    means = {i: features.read(row).mean(dtype=float) for row, i in enumerate(features.layout.ids)}
    assert means == pytest.approx(MEANS, abs=1e-5)
    described = cli("data", "inspect", shared / "features" / name, "--json").json
    mean = pytest.approx(np.mean(list(MEANS.values())), abs=1e-5)
    assert described == {"images": 10, "regions": 36, "dim": 2048, "mean": mean}


def test_real_features_give_one_store_from_every_layout(cli, shared):
    source = shared / "features/bottom_up_36.tsv"
    rows = [line.split("\t") for line in source.read_text().splitlines()]
    by_id = {
        row[0]: np.frombuffer(base64.b64decode(row[5]), "<f4").reshape(36, -1).copy()
        for row in rows
    }
    train = write_vqa("train", *generate_vqa_records([*map(int, by_id)], per_image=10))
    # Ten images are too few to calibrate, so more are made from them.
    more = {str(n): regions + n for n, regions in enumerate(list(by_id.values()) * 2, start=1)}
    extra = write_vqa("extra", *generate_vqa_records(map(int, more), per_image=10))
    [others] = write_layout("native", more, "more")
    path_lists = [
        [source],
        [shared / "features/lxmert.tsv"],
        *(write_layout(name, by_id) for name in WRITERS),
    ]
    stores = set()
    for index, paths in enumerate(path_lists):
        arguments = ["--train", *train, "--train", *extra, "--features", *paths, others]
        assert cli("data", "import", *arguments, "--out", f"store{index}").code == 0
        store = Store.open(Path(f"store{index}"))
        stores.add((store.manifest.fingerprint, store.open_regions().map().tobytes()))
    assert len(stores) == 1


@pytest.mark.parametrize("name", [name for name in WRITERS if "hengyuan" not in name])
@settings(max_examples=4)
@given(counts=st.lists(st.integers(1, 9), min_size=2, max_size=6), dim=st.integers(1, 9))
def test_varying_region_counts(tmp_path_factory, name, counts, dim):
    rng = np.random.default_rng(0)
    by_id = {str(n): 1 + rng.random((count, dim), np.float32) for n, count in enumerate(counts)}
    features = open_features(write_layout(name, by_id, tmp_path_factory.mktemp("f") / "f"))
    assert features.layout.counts.tolist() == counts
    for row, regions in enumerate(by_id.values()):
        assert np.array_equal(features.read(row), regions.astype(np.float16))


def test_a_tsv_as_people_save_it(cli):
    lines = [format_tsv_line(*item) for item in generate_regions(range(5)).items()]
    Path("clean.tsv").write_text("".join(lines))
    header = "image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n"
    for text in ("\ufeff" + "\n".join(lines) + "\n\n", header + "".join(lines), "".join(lines * 2)):
        Path("saved.tsv").write_text(text)
        assert cli("data", "inspect", "saved.tsv").out == cli("data", "inspect", "clean.tsv").out


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_named(cli, name):
    paths = write_layout(name, generate_regions(range(6)))
    truncated = max(
        (path for path in Path(name).iterdir() if "_info" not in path.name), key=os.path.getsize
    )
    os.truncate(truncated, truncated.stat().st_size - 30)
    assert cli("data", "inspect", *paths[:1] if len(paths) == 1 else [name]).assert_refused(
        str(truncated)
    )


@pytest.mark.parametrize(
    ("regions", "phrases"),
    [
        (np.full((3, 8), np.nan), ["value nan"]),
        (np.full((3, 8), 1e5), ["100000", "float16"]),
        (np.full((3, 8), 1e-9), ["1e-09", "underflows"]),
        (np.ones((3, 9)), ["9 wide", "are 8"]),
        (np.ones((3, 7)), ["7 wide", "are 8"]),
        (np.ones((1025, 8)), ["over the limit of 1,024"]),
    ],
)
def test_a_bad_row_is_named(cli, regions, phrases):
    by_id = generate_regions(range(5)) | {"2": regions}
    Path("f.tsv").write_text("".join(format_tsv_line(*item) for item in by_id.items()))
    assert cli("data", "inspect", "f.tsv").assert_refused("f.tsv, line 3", *phrases)


def test_files_that_disagree(cli):
    Path("both").mkdir()
    write_layout("ban", generate_regions(range(4)), "both/a")
    write_layout("captioning", generate_regions([3], seed=1), "both/b")
    assert cli("data", "inspect", "both").assert_refused(
        "3.npz", "other features at", "train.hdf5, row 4"
    )
    np.savez("both/b/3.npz", feat=np.ones((3, 5)))
    assert cli("data", "inspect", "both").assert_refused("3.npz", "3 × 5", "one width")
    Path("both/a/train_imgid2idx.pkl").unlink()
    assert cli("data", "inspect", "both/a").assert_refused("train_imgid2idx.pkl")
    assert cli("data", "inspect", shutil.make_archive("all", "zip", "both")).assert_refused("unzip")
    Path("text.tsv").write_text("a,b\n1,2\n")
    assert cli("data", "inspect", "text.tsv").assert_refused("text.tsv, line 1")


class CodePayload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_no_reader_runs_code(cli):
    [features] = write_layout("hengyuan", generate_regions(range(2)))
    features.with_name("train36_imgid2idx.pkl").write_bytes(pickle.dumps(CodePayload()))
    torch.save({"pooled_feat": CodePayload()}, "1.pth")
    torch.save({"pooled_feat": CodePayload()}, "2.pth", _use_new_zipfile_serialization=False)
    np.save("3.npy", np.array([[CodePayload()]]))
    np.savez("4.npz", feat=np.array([[CodePayload()]]))
    for path in (features, "1.pth", "2.pth", "3.npy", "4.npz"):
        assert cli("data", "inspect", path).assert_refused(Path(path).stem)
    assert not Path("executed").exists()


@pytest.mark.parametrize("shape", [(36, 768), (768, 36), (6, 6, 768), (768, 6, 6)])
def test_hdf5_axis_order_is_detected(cli, shape):
    with h5py.File("f.h5", "w") as file:
        file["features"], file["ids"] = np.ones((2, *shape), np.float32), [1, 2]
    description = cli("data", "inspect", "f.h5", "--json").json
    assert (description["regions"], description["dim"]) == (36, 768)


def test_zero_features_are_reported_or_refused(cli):
    train = write_vqa("train", *generate_vqa_records(range(80)))
    command = ["data", "import", "--train", *train, "--features"]
    write_regions("one.h5", generate_regions(range(80)) | {"5": np.zeros((3, 8))})
    assert "all zero: 1 of 80" in cli(*command, "one.h5", "--out", "one").out
    write_regions("all.h5", {str(image): np.zeros((3, 8)) for image in range(80)})
    assert cli(*command, "all.h5", "--out", "all").assert_refused("all.h5", "all zero: 80 of 80")


def test_files_from_different_extractors_are_not_joined(cli):
    for size in (192, 224):
        layout = Layout([str(size)], np.int32([1]), 4)
        with open_writer(Path(f"both/{size}.h5"), layout, None, {"size": size}) as writer:
            writer.write(0, np.ones((1, 4), np.float16))
    assert cli("data", "inspect", "both").assert_refused('{"size": 224}', '{"size": 192}')


@pytest.mark.parametrize("name", ["native", "hengyuan", "counting", "lxmert", "mmf"])
def test_image_limit(cli, monkeypatch, name):
    [path] = write_layout(name, generate_regions(range(6)))
    monkeypatch.setattr(limits, "MAX_IMAGE_COUNT", 5)
    assert cli("data", "inspect", path).assert_refused("6 images, over the limit of 5")
