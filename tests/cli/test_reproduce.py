"""`reproduce`, on a sweep that real Ray ran and on one of the released version."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from tests.processes import build_set_options, run_command
from tests.released.archive import extract_project
from tests.samples import (
    generate_regions,
    generate_vqa_records,
    write_regions,
    write_spec,
    write_vqa,
)

SWEEP = "sweeps/tiny"
IMPORT = "data import --train train_q.json train_a.json --features f.h5 --out data/store"


@pytest.mark.cluster
def test_copied_project_reproduces_until_store_or_package_changes(cli, monkeypatch):
    Path("original").mkdir()
    with chdir("original"):
        write_vqa("train", *generate_vqa_records(range(80)))
        write_regions("f.h5", generate_regions(range(80)))
        assert cli(*IMPORT.split()).code == 0
        options = build_set_options("sweep.trials=3", "train.epochs=2", "sweep.scheduler=none")
        run_command("run", write_spec("data/store"), *options)
    monkeypatch.chdir(shutil.copytree("original", "copy"))
    outcome = cli("reproduce", SWEEP)
    assert outcome.code == 0, outcome.out + outcome.err
    for phrase in ("as recorded", "copy/data/store", "identical"):
        assert phrase in outcome.out

    metadata = Path("upgraded/optuna-99.0.dist-info/METADATA")
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Metadata-Version: 2.1\nName: optuna\nVersion: 99.0\n")
    monkeypatch.syspath_prepend(Path("upgraded").absolute())
    shutil.rmtree("data/store")
    assert cli(*IMPORT.split(), "--seed", 1).code == 0
    outcome = cli("reproduce", SWEEP, "--trial", 0, "--json")
    result = json.loads(outcome.out)
    assert (outcome.code, result["identical"]) == (1, False)
    assert result["differences"]["store.build.seed"] == ["0", "1"]
    assert result["differences"]["packages.optuna"][1] == "99.0"
    assert "train/loss" in result["metric_differences"]

    for store in ("data/store", "../original/data/store"):
        shutil.rmtree(store)
    assert cli("reproduce", SWEEP).assert_refused(
        "is missing", "cvl-sweep data import", "train_q.json"
    )


def test_released_sweep_has_unknown_provenance(cli, tmp_path):
    extract_project(tmp_path)
    outcome = cli("reproduce", "sweeps/finished", "--trial", 0)
    assert "environment is unknown" in outcome.out
    assert "Retrained epoch 3" in outcome.out
    # Whether the rounding is the same depends on the processor.
    assert outcome.code == (0 if "is identical" in outcome.out else 1)
    assert cli("reproduce", "sweeps/finished", "--trial", 2).assert_refused("no epoch")
    assert cli("reproduce", "sweeps/finished", "--trial", 9).assert_refused("trials 0 to 3")
