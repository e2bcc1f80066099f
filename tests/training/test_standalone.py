"""The `train` command, and which directories it resumes."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from cvl_sweep import api
from cvl_sweep.spec.components import COMPONENTS
from cvl_sweep.spec.config import TRIAL_SECTIONS, TrainConfig
from cvl_sweep.spec.space import Spec
from tests.processes import run_command
from tests.samples import ROOT, write_spec


def test_train_reports_bounds_that_bound_can_recompute(cli, small_store):
    spec = write_spec(small_store)
    options = ["--set", "train.epochs=1", "--set", "method.warmup=0", "--out", "trial", "--json"]
    metrics = cli("train", spec, *options).json
    recomputed = cli(
        "bound", "trial/calibration.parquet", "--clip", 10, "--gamma", 0.05, "--json"
    ).json
    for name in ("theorem4", "bernstein", "certificate"):
        bound = metrics[f"bound/{name}"]
        assert bound == pytest.approx(recomputed[name])
        assert metrics[f"bound/{name}_gap"] == pytest.approx(bound - metrics["test/risk"])
        assert metrics[f"bound/{name}_ratio"] == pytest.approx(bound / metrics["test/risk"])
        assert metrics[f"bound/{name}_holds"] == (bound >= metrics["test/risk"])
    assert cli("train", spec, "--out", "trial").assert_refused("another trial")


def test_divergence_is_reported(cli, small_store):
    outcome = cli("train", write_spec(small_store), "--set", "train.lr=1e30")
    assert outcome.code == 1
    assert "NaN in epoch 1" in outcome.err


SPEC = """\
name: old
data: synthetic
model: {hidden: 8, embedding: 4}
train: {epochs: 3}
resources: {cpus_per_trial: 1}
"""
RELEASED_IDENTITY = "0ef992ff"  # What release 0.1.0 computes for SPEC.


def train_until(epoch_number, spec, directory=None):
    def interrupt(epoch, is_synthetic):
        if epoch.number == epoch_number:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        api.train(spec, directory, interrupt)


def read_record(directory):
    return json.loads(Path(directory, "epochs.json").read_text())


def test_released_directory_resumes_with_its_own_defaults(cli, monkeypatch):
    Path("spec.yaml").write_text(SPEC)
    directory = Path("runs", f"old-{RELEASED_IDENTITY}")
    train_until(2, "spec.yaml", directory)
    epochs = read_record(directory)["epochs"]
    header = {"format": 1, "identity": RELEASED_IDENTITY, "synthetic": True, "epochs": epochs}
    Path(directory, "epochs.json").write_text(json.dumps(header))
    for setting in ("method.generate_steps=1", "train.lr=0.1", "sweep.objective=val/accuracy"):
        outcome = cli("train", "spec.yaml", "--out", directory, "--set", setting)
        assert outcome.assert_refused("another trial")

    # A later release has other defaults, for an old key and for a new one.
    train_config = partial(TrainConfig, lr=0.5, optimizer="sgd")
    monkeypatch.setitem(TRIAL_SECTIONS, "train", train_config)
    monkeypatch.setattr(Spec, "is_set", lambda spec, key: key in spec.key_locations)
    assert api.load_spec("spec.yaml").trial.train.lr == 0.5
    assert cli("train", "spec.yaml").code == 0
    assert list(Path("runs").iterdir()) == [directory]
    assert read_record(directory)["epochs"][:2] == epochs
    recorded = api.load_spec(directory / "spec.yaml").trial.train
    assert (recorded.lr, recorded.optimizer) == (2e-3, "adamw")
    assert read_record(directory)["identity"] == RELEASED_IDENTITY


def test_other_version_of_builtin_method_is_not_resumed(cli, small_store, monkeypatch):
    spec, methods = write_spec(small_store), COMPONENTS["method"]
    train_until(1, spec)
    [directory] = Path("runs").iterdir()
    monkeypatch.setitem(methods, "cvl", methods["cvl"]._replace(version=2))
    assert cli("train", spec, "--out", directory).assert_refused("another version of cvl", "--out")
    train_until(1, spec)
    assert len(list(Path("runs").iterdir())) == 2


def test_edited_custom_method_is_not_resumed(small_store):
    source = (ROOT / "examples/my_parts.py").read_text()
    Path("edited.py").write_text(source)
    options = ["--set", "method.name=edited:Focal", "--set", "train.epochs=1", "--out", "trial"]
    run_command("train", write_spec(small_store), *options)
    Path("edited.py").write_text(source.replace("** self.focus", "** (2 * self.focus)"))
    command = [sys.executable, "-m", "cvl_sweep", "train", "spec.yaml", *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "another version of edited:Focal" in result.stderr


def test_finished_trial_recreates_its_damaged_model(small_store):
    spec = api.load_spec(write_spec(small_store), overrides=["train.epochs=2"])
    path = api.train(spec)[0] / "model.safetensors"
    expected = path.read_bytes()
    path.write_bytes(expected[:-100])
    api.train(spec)
    assert path.read_bytes() == expected


@pytest.mark.parametrize("name", ["paper", "published", "cifar10", "cifar100", "weights"])
def test_bundled_recipe_loads(name):
    variants = api.load_spec(name).list_variants()
    assert all(variant.max_warmup_epochs < variant.max_epochs for variant in variants)
    if name == "published":
        assert {item.name: item.max_warmup_epochs for item in variants}["ssl"] == 12
