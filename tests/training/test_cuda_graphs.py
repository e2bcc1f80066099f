"""Replayed steps repeatedst eager ones: under CUDA graphs on a GPU, and under a tape on a CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cvl_sweep.training.fast_paths.cuda_graphs import CudaGraphBackend, CudaGraphCache
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from tests.training.trials import TrialRun

_HOST_OPERATIONS = ("_local_scalar_dense", "nonzero", "lift_fresh", "unique", "masked_select")


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it repeats the same operations on the same memory, and runs no Python."""

    def __init__(self, trainer):
        super().__init__()
        self._state, self._calls = [*trainer.state.parameters(), *trainer.state.buffers()], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert not any(name in str(operation) for name in _HOST_OPERATIONS), operation
        result = operation(*args, **(kwargs or {}))
        if operation.namespace != "profiler":
            self._calls.append((operation, args, kwargs or {}, result))
        return result

    def run_warmup_step(self, step):
        return step(), True

    def reset(self):
        pass

    def capture(self, step):
        self._calls = calls = []
        before = [tensor.detach().clone() for tensor in self._state]
        with torch.random.fork_rng(), self:
            outcome = step()
        for tensor, value in zip(self._state, before, strict=True):
            tensor.data.copy_(value)

        @torch.no_grad()
        def replay():
            for operation, args, kwargs, result in calls:
                repeated = tree_leaves(operation(*args, **kwargs))
                for recorded, fresh in zip(tree_leaves(result), repeated, strict=True):
                    if (
                        isinstance(recorded, torch.Tensor)
                        and recorded.data_ptr() != fresh.data_ptr()
                    ):
                        recorded.copy_(fresh)

        return outcome, replay


def build_cache(trainer):
    backend = Tape(trainer) if trainer.device.type == "cpu" else CudaGraphBackend()
    return CudaGraphCache(backend, list(trainer.state.state_dict().values()))


def replace_features(dataset, regions, counts):
    features = FeatureBank(regions, counts, dataset.features.device)
    features.keeps_padding = True
    return replace(dataset, features=features)


def assert_replays_equal_eager_steps(dataset, settings):
    eager, replayed = TrialRun(dataset, "eager", settings), TrialRun(dataset, "replayed", settings)
    eager.trainer.graphs = None
    if dataset.features.device.type == "cpu":
        replayed.trainer.graphs = build_cache(replayed.trainer)

    assert replayed.train_to(3).get_result() == eager.train_to(3).get_result()
    assert 1 <= len(replayed.trainer.graphs.captured_steps) <= 10
    assert replayed.trainer.graphs.obstacle is None
    assert replayed.trainer.describe_execution()["steps"] == "graphs"


@pytest.mark.parametrize(
    "settings",
    [
        {"model.backbone": "lstm", "train.precision": "float32"},
        {"method.exogenous": "posterior", "method.intervene": "both"},
        {"method.exogenous": "variational", "train.precision": "float16"},
        {"method.exogenous": "swap", "method.weight": "doubt"},
        {"method.generate_steps": 1, "model.weight_norm": True, "train.optimizer": "sgd"},
        *({"method.name": name} for name in ("cvl", "rubi", "lmh", "ssl", "mixup")),
    ],
    ids=str,
)
def test_replayed_steps_train_as_eager_ones_do(dataset, settings, monkeypatch):
    # oneDNN's LSTM keeps its workspace where the tape cannot see it.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", "model.backbone" not in settings)
    rng, (images, region_count, _) = np.random.default_rng(0), dataset.features.shape
    regions = rng.standard_normal(dataset.features.shape).astype(np.float16)
    counts = rng.integers(1, region_count + 1, images, dtype=np.int32)
    assert_replays_equal_eager_steps(replace_features(dataset, regions, counts), settings)


def test_preresnet_replays_with_fresh_augmentation(dataset):
    images = dataset.features.shape[0]
    pixels = np.random.default_rng(0).integers(256, size=(images, 8, 24)).astype(np.float16)
    settings = {"model.name": "preresnet18", "model.width": 2, "method.partners": 1}
    settings |= {"train.batch_size": 400, "train.precision": "float32"}
    assert_replays_equal_eager_steps(
        replace_features(dataset, pixels, np.full(images, 8, np.int32)), settings
    )


def test_wrong_replay_falls_back_to_eager_steps(dataset, monkeypatch):
    for backend in (Tape, CudaGraphBackend):
        monkeypatch.setattr(backend, "capture", lambda self, step: (None, lambda: None))
    eager, checked = TrialRun(dataset, "eager", use_graphs=False), TrialRun(dataset, "checked")
    checked.trainer.graphs = build_cache(checked.trainer)
    monkeypatch.setattr(dataset.features, "keeps_padding", True)
    assert checked.train_to(2).get_result() == eager.train_to(2).get_result()
    assert "disagreed" in checked.trainer.graphs.obstacle


@pytest.mark.parametrize(
    ("settings", "options", "reason"),
    [
        ({}, {}, None),
        ({"method.name": "examples.my_parts:Focal"}, {}, "a class of your own"),
        ({}, {"use_graphs": False}, "capturing a graph failed"),
    ],
)
def test_execution_record_names_the_reason_for_eager_steps(dataset, settings, options, reason):
    if dataset.features.device.type != "cuda":
        pytest.skip("only a GPU has graphs to fall back from")
    execution = (
        TrialRun(dataset, "trial", settings, **options).train_to(1).trainer.describe_execution()
    )
    assert execution["steps"] == ("eager" if reason else "graphs")
    assert reason in execution["fallback"] if reason else execution["fallback"] == ""
