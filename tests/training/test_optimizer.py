import copy
from functools import partial

import pytest
import torch
from torch import nn

from cvl_sweep.spec.config import TrainConfig
from cvl_sweep.training.optimizer import Optimizer, compute_lr_factor
from tests.samples import DEVICES

REFERENCES = {
    "adamw": torch.optim.AdamW,
    "adamax": torch.optim.Adamax,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


def run_step(optimizer, objective):
    optimizer.compute_gradients(objective)
    optimizer.apply_gradients()


def build_layers(device):
    """The first layer stands for a model, and the second for a method."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 4), nn.Linear(4, 1)).to(device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("clip_norm", [0.25, 1e6])
def test_steps_equal_torch_optimizer_with_clipping(device, name, dtype, clip_norm):
    actual = build_layers(device)
    expected = copy.deepcopy(actual)
    config = TrainConfig(optimizer=name, lr=0.005, clip_norm=clip_norm)
    optimizer = Optimizer(*actual, config, dtype)
    reference = REFERENCES[name](expected.parameters(), config.lr, weight_decay=config.weight_decay)
    for step in range(1, 9):
        inputs = step * torch.randn(16, 5, device=device)
        run_step(optimizer, actual(inputs).square().mean())
        expected(inputs).square().mean().backward()
        nn.utils.clip_grad_norm_(expected[0].parameters(), clip_norm)
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", REFERENCES)
def test_overflow_skips_step_and_halves_scale(device, name):
    layers = build_layers(device)
    optimizer = Optimizer(*layers, TrainConfig(optimizer=name), torch.float16)
    state = nn.ModuleList([layers, optimizer.model, optimizer.method])
    initial_state, scale = copy.deepcopy(state.state_dict()), optimizer.scale.item()
    run_step(optimizer, layers(torch.full((1, 5), 1e3, device=device)).half().float().sum())
    torch.testing.assert_close(state.state_dict(), initial_state, rtol=0, atol=0)
    assert optimizer.scale == scale / 2
    run_step(optimizer, layers(torch.ones(1, 5, device=device)).sum())
    assert not torch.equal(layers[0].weight, initial_state["0.0.weight"])
    assert optimizer.scale > scale / 2


@pytest.mark.parametrize("device", DEVICES)
def test_sgd_without_momentum_equals_torch(device):
    actual = build_layers(device)
    expected, inputs = copy.deepcopy(actual), torch.randn(16, 5, device=device)
    config = TrainConfig(optimizer="sgd", momentum=0, clip_norm=1e6)
    run_step(Optimizer(*actual, config, torch.float32), actual(inputs).sum())
    expected(inputs).sum().backward()
    torch.optim.SGD(expected.parameters(), config.lr, weight_decay=config.weight_decay).step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


@pytest.mark.parametrize("step_count", [1, 2, 200])
def test_decay_schedule_peaks_at_one_and_stays_positive(step_count):
    config = TrainConfig(epochs=1)
    factors = [compute_lr_factor(config, step, step_count) for step in range(step_count)]
    assert max(factors) == 1
    assert 0 < factors[-1] <= 2 / step_count


def test_step_schedule_ramps_then_decays():
    config = TrainConfig(schedule="step", ramp_epochs=2, step_start=3, step_every=2)
    factors = [compute_lr_factor(config, step, 2) for step in range(12)]
    assert factors == [0.25, 0.5, 0.75, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25]
