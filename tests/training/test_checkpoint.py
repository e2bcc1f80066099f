"""Which stored files are loaded: intact ones of the same trial, from any release."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from cvl_sweep.errors import UserError
from cvl_sweep.spec import components
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.spec.stored_settings import RELEASED_DEFAULTS
from cvl_sweep.training import checkpoint
from tests.training.trials import TrialRun, train_trial


def zero_block(path):
    content = path.read_bytes()
    path.write_bytes(content[:-9000] + bytes(4096) + content[-9000 + 4096 :])


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize("damage", [zero_block, truncate])
def test_damaged_files_are_reported_and_retrained(dataset, damage, caplog):
    first = TrialRun(dataset, "resumed").train_to(2)
    for name in ("checkpoint", "model"):
        damage(path := Path(f"resumed/{name}.safetensors"))
        with pytest.raises(UserError, match=f"{name}.safetensors: is damaged"):
            checkpoint.read_checkpoint(path)
    resumed = TrialRun(dataset, "resumed", recorded=first.history).train_to(3)
    assert resumed.trained_epochs == [1, 2, 3]
    assert "checkpoint.safetensors: is damaged" in caplog.text
    assert resumed.get_result() == train_trial(dataset, "uninterrupted")
    assert checkpoint.read_epoch(Path("resumed/model.safetensors"))


def test_foreign_file_is_reported():
    save_file({"weight": torch.ones(1)}, "model.safetensors")
    with pytest.raises(UserError, match="cvl-sweep did not write it"):
        checkpoint.read_checkpoint(Path("model.safetensors"))


@pytest.mark.parametrize(
    ("change", "expected_epochs"),
    [
        ({}, [2]),
        ({"model.prior_removal": 1.0, "method.ssl_weight": 9.0, "method.warmup": "auto"}, [2]),
        ({"method.generate_steps": 1}, [1, 2]),
        ({"method.M": 2.0}, [1, 2]),
    ],
    ids=str,
)
def test_checkpoint_with_released_keys_resumes_if_training_is_unchanged(
    dataset, monkeypatch, change, expected_epochs
):
    to_settings = TrialConfig.to_settings
    with monkeypatch.context() as patch:
        patch.setattr(
            TrialConfig,
            "to_settings",
            lambda config: {key: to_settings(config)[key] for key in RELEASED_DEFAULTS},
        )
        first = TrialRun(dataset, "trial", {"method.warmup": 1}).train_to(1)
    assert (
        TrialRun(dataset, "trial", change, recorded=first.history).train_to(2).trained_epochs
        == expected_epochs
    )


def test_checkpoint_of_other_method_version_is_retrained(dataset, monkeypatch):
    first, methods = TrialRun(dataset, "trial").train_to(1), components.COMPONENTS["method"]
    monkeypatch.setitem(methods, "cvl", methods["cvl"]._replace(version=2))
    assert TrialRun(dataset, "trial", recorded=first.history).train_to(2).trained_epochs == [1, 2]


def test_checkpoint_of_other_store_is_retrained(dataset):
    first = TrialRun(dataset, "trial").train_to(1)
    other = replace(dataset, fingerprint="other")
    assert TrialRun(other, "trial", recorded=first.history).train_to(2).trained_epochs == [1, 2]
