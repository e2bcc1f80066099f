import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from cvl_sweep.methods import Context
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training.trainer import Trainer
from tests.samples import ROOT
from tests.training.trials import SMALL, TrialRun, train_trial


@pytest.mark.parametrize("backbone", ["gru", "lstm"])
def test_mix_rate_0_is_erm_bit_for_bit(dataset, backbone):
    shared = {"model.backbone": backbone}
    erm = train_trial(dataset, "erm", **shared, **{"method.name": "erm"})
    assert (
        train_trial(dataset, "zero", **shared, **{"method.mix_rate": 0.0, "method.M": 7.0}) == erm
    )
    assert train_trial(dataset, "cvl", **shared)[1] != erm[1]
    assert erm[0][-1]["weights/mean"] == 1
    assert erm[0][-1]["bound/certificate"] == erm[0][-1]["bound/in_distribution"]


def test_seed_determines_result(dataset):
    first = train_trial(dataset, "first")
    assert train_trial(dataset, "second") == first
    assert train_trial(dataset, "other", **{"train.seed": 1})[0] != first[0]


@pytest.mark.parametrize(
    "settings",
    [
        {"method.exogenous": "posterior", "method.intervene": "both"},
        {"method.exogenous": "variational"},
        {"train.precision": "float16"},
        {"train.optimizer": "adamax", "model.weight_norm": True},
        {"method.generate_steps": 1, "method.mix_rate": 0.3},
        {"train.optimizer": "sgd", "train.schedule": "step", "train.step_start": 1},
        *({"method.name": name} for name in ("cvl", "rubi", "lmh", "ssl", "mixup")),
    ],
    ids=str,
)
def test_resumed_trial_equals_uninterrupted_trial(dataset, settings):
    first = TrialRun(dataset, "resumed", settings).train_to(2)
    metrics, weights = train_trial(dataset, "uninterrupted", **settings)
    resumed = TrialRun(dataset, "resumed", settings, recorded=first.history).train_to(3)
    assert resumed.get_result() == (metrics, weights)
    assert resumed.trained_epochs == [3]
    assert metrics[-1]["train/loss"] < metrics[0]["train/loss"]


@pytest.mark.parametrize(("recorded", "trained"), [(1, [3]), (0, [1, 2, 3])])
def test_checkpoint_may_be_ahead_of_recorded_epochs(dataset, recorded, trained):
    first = TrialRun(dataset, "resumed").train_to(2)
    resumed = TrialRun(dataset, "resumed", recorded=first.history[:recorded]).train_to(3)
    assert resumed.get_result() == train_trial(dataset, "uninterrupted")
    assert resumed.trained_epochs == trained


def test_unwritable_checkpoint_fails_epoch(dataset):
    run = TrialRun(dataset, "trial")
    Path("trial/checkpoint.safetensors").mkdir()
    with pytest.raises(IsADirectoryError):
        run.train_to(1)


def test_refit_uses_all_training_data_and_has_no_bounds(dataset):
    [_, last], _ = train_trial(dataset, "refit", epochs=2, **{"train.refit_epochs": 2})
    assert last["weights/effective_n"] <= 1600 == len(dataset.load_all_training())
    assert last["weights/effective_n"] > len(dataset.fit) * 0.5
    assert not [name for name in last if name.startswith(("val/", "bound/"))]
    assert sorted(path.name for path in Path("refit").iterdir()) == [
        "checkpoint.safetensors",
        "model.safetensors",
        "predictions.parquet",
    ]


def test_finished_trials_leave_no_tensors(dataset):
    def count_live_tensors():
        gc.collect()
        return sum(type(item) is torch.Tensor for item in gc.get_objects())

    config, counts = TrialConfig.from_settings(SMALL | {"method.warmup": 0}), []
    for trial_number in range(60):
        trainer = Trainer(config, dataset)
        trainer.step(
            trainer.build_batch(dataset.fit, np.arange(8), 4), Context(1, np.random.default_rng(0))
        )
        if trial_number in (10, 59):
            counts.append(count_live_tensors())
    assert counts[1] <= counts[0]


def test_trial_imports_neither_compiler_nor_sympy(small_store, tmp_path):
    """They would add two seconds to the start of every worker."""
    script = f"""
import sys, torch
from pathlib import Path
from cvl_sweep.data.store.store import Store
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training.inputs.dataset import Dataset
from cvl_sweep.training.trial import Trial
dataset = Dataset.load(Store.open(Path({str(small_store)!r})), torch.device("cpu"))
config = TrialConfig.from_settings({{"model.hidden": 8, "train.epochs": 2}})
Trial(config, dataset, Path({str(tmp_path)!r}), "val/accuracy").train_to_epoch(2)
assert not {{"torch._dynamo", "sympy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_training_and_its_benchmark_import_without_the_sweeps_libraries():
    absent = ["ray", "mlflow", "optuna", "pydantic", "msgspec", "ruamel", "typer"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}));"
        "import cvl_sweep.training.trial, benchmarks.step"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
