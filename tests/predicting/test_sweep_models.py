"""Which weights, code and store a sweep predicts with."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from cvl_sweep import api
from cvl_sweep.cli.ui import _prepare_page
from cvl_sweep.results.directory import MODEL, SweepDirectory
from cvl_sweep.results.store_location import find_store_location
from cvl_sweep.results.table import read_results
from cvl_sweep.tracking.location import get_tracking_uri
from tests.processes import build_set_options
from tests.released.archive import extract_project

SWEEP = SweepDirectory(Path("sweeps/finished"))
CUSTOM_MODEL = """\
from cvl_sweep.models.updn import UpDn

class Custom(UpDn):
    version = {}
"""


@pytest.fixture(autouse=True)
def _extract_project(tmp_path, monkeypatch):
    extract_project(tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")


def test_store_is_found_after_copy_and_after_move(cli, tmp_path):
    copy = shutil.copytree(tmp_path / "project", tmp_path / "copy")
    assert find_store_location(copy / SWEEP.path) == str(copy / "data/tiny")
    lone_sweep = shutil.copytree(SWEEP.path, tmp_path / "lone")
    assert find_store_location(lone_sweep) == str(tmp_path / "project/data/tiny")
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    assert find_store_location(SWEEP.get_trial_directory(1)) == str(moved / "data/tiny")
    assert cli("predict", SWEEP.path).code == 0


def test_predict_and_mlflow_use_refit(cli):
    results = read_results(SWEEP.path)
    selected = api.load(SWEEP.path).conclusion.selected
    _prepare_page(get_tracking_uri(SWEEP.path), [SWEEP.path], 1)
    shutil.copytree(SWEEP.get_trial_directory(0), SWEEP.get_trial_directory(4))
    refit = {**selected, "trial": 4, "role": "refit", "repeats": selected["trial"]}
    replace(results, rows=[*results.rows, refit]).write(SWEEP)
    assert cli("predict", SWEEP.path, "--json").json["trial"] == str(SWEEP.get_trial_directory(4))
    _prepare_page(get_tracking_uri(SWEEP.path), [SWEEP.path], 1)
    uploaded = [path.read_bytes() for path in Path("sweeps/mlflow-artifacts").rglob(MODEL)]
    assert uploaded == [(SWEEP.get_trial_directory(4) / MODEL).read_bytes()] * 2


def test_custom_class_comes_from_copy_in_sweep(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    name, source = "edited_model:Custom", Path("edited_model.py")
    source.write_text(CUSTOM_MODEL.format(2))
    options = build_set_options(f"model.name={name}", "train.epochs=2")
    assert cli("train", "finished.yaml", *options, "--out", "custom").code == 0
    for trial_number in (1, 3):
        shutil.copyfile(Path("custom", MODEL), SWEEP.get_trial_directory(trial_number) / MODEL)
    SWEEP.code.mkdir()
    (SWEEP.code / source).write_text(CUSTOM_MODEL.format(1))

    assert cli("predict", SWEEP.path).assert_refused(f"--own-model {name}")
    assert cli("predict", SWEEP.path, "--own-model", name).code == 0
    assert api.load_model(SWEEP.path, own_model=name).version == 1
    assert sys.modules.pop("edited_model").Custom.version == 2

    from cvl_sweep.predicting.mlflow_model import MlflowModel

    copy = shutil.copytree(SWEEP.path, Path("sweeps/copy"))
    _prepare_page(get_tracking_uri(copy), [copy], 1)
    [path] = Path("sweeps/mlflow-artifacts").glob(f"*/models/*/artifacts/data/{MODEL}")
    monkeypatch.setenv("CVL_SWEEP_OWN_MODEL", name)
    assert MlflowModel(str(path))._model.model.version == 1
