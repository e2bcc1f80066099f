import fcntl
import json
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cvl_sweep.data.store import staging
from cvl_sweep.data.store.regions_file import Layout, RegionsFile, convert_to_float16, open_writer
from cvl_sweep.data.store.staging import StoreSource, stage_store
from cvl_sweep.data.store.store import Store
from cvl_sweep.data.store.synthetic import build_synthetic
from cvl_sweep.errors import UserError
from tests.released.archive import extract_project
from tests.samples import BUNDLED_SPEC, write_spec


@pytest.fixture
def store(small_store):
    return Path(shutil.copytree(small_store, "store")).absolute()


def corrupt_features(store):
    offset = RegionsFile.open(store / "regions.h5").offset
    with (store / "regions.h5").open("r+b") as file:
        os.pwrite(file.fileno(), b"\x01\x02\x03", offset + 100)


def test_a_missing_store_says_how_to_build_one(cli):
    outcome = cli("run", BUNDLED_SPEC)
    assert outcome.assert_refused(
        "vqacp.yaml, line 3", "data/vqacp", "data extract", "data import", "--demo"
    )
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("corrupt", "phrases"),
    [
        (lambda store: (store / "dataset.json").unlink(), ["no dataset.json"]),
        (lambda store: os.truncate(store / "dataset.json", 50), ["dataset.json: is damaged"]),
        (lambda store: (store / "questions.parquet").unlink(), ["questions.parquet: is missing"]),
        (lambda store: os.truncate(store / "regions.h5", 999), ["regions.h5: has 999 of"]),
        (lambda store: store.rename(f"{store}.partial"), ["did not finish"]),
        (lambda store: (store / "dataset.json").write_text(json.dumps({"format": 9})), ["Upgrade"]),
    ],
)
@pytest.mark.parametrize("command", ["run", "train"])
def test_an_incomplete_store_is_refused(cli, store, command, corrupt, phrases):
    corrupt(store)
    assert cli(command, write_spec(store)).assert_refused("spec.yaml, line 2", *phrases)


def build_source(store, location):
    fingerprint = Store.open(store).manifest.fingerprint
    return StoreSource(location, fingerprint, str(Path("cache").absolute()), 10**9, in_place=False)


def test_a_store_on_the_same_disk_is_mapped_where_it_is(store):
    assert stage_store(build_source(store, str(store))) == store


def test_a_uri_is_staged_once_and_again_if_the_copy_is_damaged(store):
    remote = build_source(store, store.as_uri())
    copy = stage_store(remote)
    assert copy.parent.name == "cache"
    written = (copy / "regions.h5").stat().st_mtime_ns
    assert stage_store(remote) == copy
    assert (copy / "regions.h5").stat().st_mtime_ns == written
    corrupt_features(copy)
    assert (stage_store(remote) / "regions.h5").read_bytes() == (store / "regions.h5").read_bytes()


@pytest.mark.parametrize("address", [str, Path.as_uri])
def test_changed_features_are_caught_by_the_fingerprint(store, address):
    corrupt_features(store)
    with pytest.raises(UserError, match="build it again"):
        stage_store(build_source(store, address(store)))


def test_a_write_to_the_map_stays_in_its_process(store):
    regions = Store.open(store).open_regions()
    regions.map()[:] = 0
    assert regions.map().any()


def test_an_interrupted_file_is_absent_and_then_continues():
    path, layout = Path("f.h5"), Layout(["a", "b", "c"], np.int32([2, 1, 2]), 4)
    rows = [
        convert_to_float16(np.full((count, 4), row + 1), "")
        for row, count in enumerate(layout.counts)
    ]

    def write_interrupted(sources):
        with pytest.raises(KeyboardInterrupt), open_writer(path, layout, sources) as writer:
            pending = writer.pending
            writer.write(1, rows[1])
            raise KeyboardInterrupt
        return pending

    write_interrupted("old sources")
    assert write_interrupted("sources") == [0, 1, 2]
    assert not path.exists()
    with open_writer(path, layout, "sources") as writer:
        assert writer.pending == [0, 2]
        for row in writer.pending:
            writer.write(row, rows[row])
    RegionsFile.open(path).verify()
    assert RegionsFile.open(path).map()[:, :, 0].tolist() == [[1, 1], [2, 0], [3, 3]]


def test_too_little_disk_is_refused_before_writing():
    layout = Layout([str(row) for row in range(1000)], np.full(1000, 10**6, np.int32), 10**6)
    with pytest.raises(UserError, match="GB free"), open_writer(Path("f.h5"), layout, None):
        pass


def test_the_cache_evicts_the_oldest_copies_that_are_not_in_use():
    def stage_copy(seed, releases_lock=True):
        directory = Path(f"store{seed}").absolute()
        if not directory.exists():
            build_synthetic(directory, images=100, seed=seed)
        size = sum(path.stat().st_size for path in directory.iterdir())
        copy = stage_store(
            replace(build_source(directory, directory.as_uri()), cache_bytes=2.5 * size)
        )
        if releases_lock:
            staging._usage_locks.pop(copy).release()
        time.sleep(0.02)
        return copy

    held, old, recent = stage_copy(0, releases_lock=False), stage_copy(1), stage_copy(2)
    assert (held.exists(), old.exists(), recent.exists()) == (True, True, True)
    stage_copy(3)
    assert (held.exists(), old.exists(), recent.exists()) == (True, False, True)


@pytest.mark.parametrize("field", ["words", "answers"])
@pytest.mark.parametrize("is_released", [False, True])
def test_a_reordered_vocabulary_is_detected(cli, store, field, is_released):
    if is_released:
        extract_project(Path("project").absolute())
        store = Path("project/data/tiny")
    Store.open(store).verify()
    manifest = json.loads((store / "dataset.json").read_text())
    manifest[field][1:] = manifest[field][:0:-1]
    (store / "dataset.json").write_text(json.dumps(manifest))
    assert cli("train", write_spec(store)).assert_refused("dataset.json", "have changed")
    assert cli("data", "inspect", store).assert_refused("dataset.json", "have changed")


def test_a_missing_uri_store_suggests_no_uri_output(cli):
    outcome = cli("train", write_spec(Path("absent").absolute().as_uri()))
    assert outcome.assert_refused("upload")
    assert "--out" not in outcome.err


def test_the_file_being_written_is_not_the_one_locked():
    layout = Layout(["a"], np.int32([1]), 4)
    with open_writer(Path("f.h5"), layout, None), Path("f.h5.partial").open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with (
            pytest.raises(UserError, match="another command"),
            open_writer(Path("f.h5"), layout, None),
        ):
            pass
    assert [path.name for path in Path().iterdir()] == ["f.h5"]


def test_a_user_file_with_the_temporary_name_is_kept():
    Path("f.h5.partial").write_text("mine")
    layout = Layout(["a"], np.int32([1]), 4)
    with pytest.raises(UserError, match="not written by"), open_writer(Path("f.h5"), layout, None):
        pass
    assert Path("f.h5.partial").read_text() == "mine"
