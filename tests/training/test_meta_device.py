"""Training on the `meta` device, which finds tensors left on the host without a GPU."""

import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cvl_sweep.data.store.store import Store
from cvl_sweep.methods import Context
from cvl_sweep.models import Batch
from cvl_sweep.spec.components import COMPONENTS
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training.inputs.dataset import Dataset
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from cvl_sweep.training.trainer import Trainer

META = torch.device("meta")
WITHOUT_META_KERNEL = {
    torch.ops.aten._sample_dirichlet: torch.empty_like,
    torch.ops.aten._fused_adamw_: lambda *arguments: None,
    torch.ops.aten._fused_sgd_: lambda *arguments: None,
}
CASES = [
    *(
        {"model.name": model, "method.name": method}
        for model in COMPONENTS["model"]
        for method in COMPONENTS["method"]
    ),
    {"model.backbone": "lstm", "method.intervene": "both", "method.exogenous": "posterior"},
    {"method.intervene": "question", "method.exogenous": "variational"},
    {"method.exogenous": "swap", "method.weight": "doubt", "method.estimator": "jensen"},
    {"method.generate_steps": 1, "method.intervene": "both", "train.optimizer": "adamax"},
    {"method.generate_steps": 1, "model.name": "preresnet18", "train.optimizer": "sgd"},
    {"model.weight_norm": True},
]


class SingleDeviceMode(TorchDispatchMode):
    """Refuses what CUDA refuses, or waits for: one operation on tensors of two devices."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device for tensor in tensors if tensor.ndim}
        assert len(devices) <= 1, f"{operation} has operands on {devices}"
        if operation.overloadpacket in WITHOUT_META_KERNEL:
            return WITHOUT_META_KERNEL[operation.overloadpacket](*args)
        return operation(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def _skip_autocast(monkeypatch):
    """torch has no autocast for this device, not even to turn it off."""
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **options: nullcontext())


@pytest.fixture(autouse=True)
def _allow_meta_optimizers(monkeypatch):
    """torch.optim lists the devices that its capturable path accepts."""
    module = sys.modules["torch.optim.adamax"]
    monkeypatch.setattr(module, "_get_capturable_supported_devices", lambda **options: ["meta"])


@pytest.fixture(scope="module")
def meta_dataset(small_store):
    dataset = Dataset.load(Store.open(small_store), torch.device("cpu"))
    image_count = dataset.features.shape[0]
    regions = np.zeros((image_count, 8, 24), np.float16)  # Also an image of 8 × 8 pixels.
    counts = np.random.default_rng(0).integers(1, 9, image_count, dtype=np.int32)
    return replace(dataset, features=FeatureBank(regions, counts, META))


def run_step(dataset, settings):
    small = {
        "model.hidden": 8,
        "model.width": 2,
        "method.partners": 1,
        "train.precision": "float32",
    }
    trainer = Trainer(TrialConfig.from_settings(small | settings), dataset)
    with SingleDeviceMode():
        batch = trainer.build_batch(dataset.fit, np.arange(16), 4)
        return trainer.step(batch, Context(20, np.random.default_rng(0)))


@pytest.mark.parametrize(
    "settings", CASES, ids=lambda settings: "-".join(map(str, settings.values()))
)
def test_step_leaves_no_tensor_on_host(meta_dataset, settings):
    outcome = run_step(meta_dataset, settings)
    assert (outcome.losses.device, outcome.losses.shape) == (META, (16,))


def test_host_tensor_is_detected(meta_dataset, monkeypatch):
    monkeypatch.setattr(Batch, "image_indices", torch.zeros(16).long())
    with pytest.raises(AssertionError, match="has operands on"):
        run_step(meta_dataset, {})
