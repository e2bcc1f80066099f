"""Builds UpDn and its plain PyTorch reference, with the same weights."""

from dataclasses import replace

import numpy as np
import torch

from benchmarks.plain import ReferenceQuestions, ReferenceUpDn
from cvl_sweep.methods import Context, Task
from cvl_sweep.models import Sizes
from cvl_sweep.models.updn import UpDn
from cvl_sweep.spec.components import build_component
from cvl_sweep.spec.config import ModelConfig, TrialConfig
from cvl_sweep.training.inputs import batches
from tests.samples import generate_split

SIZES = Sizes(words=4, answers=11, regions=5, dim=7)
_REFERENCE_NAMES = {
    "encoder.embedding.weight": "embedding.weight",
    "encoder.from_word.weight": "recurrent.weight_ih_l0",
    "encoder.from_word.bias": "recurrent.bias_ih_l0",
    "encoder.from_past.weight": "recurrent.weight_hh_l0",
    "encoder.from_past.bias": "recurrent.bias_hh_l0",
}


def build_twin_models(backbone, device="cpu", dropout=0.0):
    torch.manual_seed(0)
    config = ModelConfig("updn", backbone, 12, 6, dropout, dropout)
    model, reference = UpDn(config, SIZES), ReferenceUpDn(config, SIZES)
    for parameter in model.parameters():  # Large enough for the image to matter.
        parameter.data.normal_(std=0.5)
    reference.load_state_dict(
        {_REFERENCE_NAMES.get(name, name): value for name, value in model.state_dict().items()}
    )
    return model.to(device), reference.double()


def build_reference_batch(split, rows, regions, counts):
    questions = ReferenceQuestions(split, torch.from_numpy(regions), 11)
    features, words, targets = questions[torch.from_numpy(rows)]
    padding = torch.arange(5) >= torch.from_numpy(counts[split.images[rows]])[:, None]
    return features.double(), words, targets.double(), padding


def assert_close(model, reference):
    torch.testing.assert_close(model.cpu().double(), reference, rtol=2e-3, atol=2e-4)


def assert_same_gradients(model, reference):
    for name, parameter in model.named_parameters():
        assert_close(parameter.grad, reference.get_parameter(_REFERENCE_NAMES.get(name, name)).grad)


def generate_batch(seed, device="cpu", varying=False):
    """Returns a batch, the reference model's inputs, and the features with their region counts."""
    split, bank, regions, counts = generate_split(seed, device, varying=varying)
    [rows] = batches.list_ordered_batches(split, 64)
    batch = batches.assemble_batch(split, rows, 4, bank, torch.float32)
    return batch, build_reference_batch(split, rows, regions, counts), regions, counts


def build_method(config, device="cpu", initial_logit=0.0):
    rng = np.random.default_rng(0)
    types, prior = rng.integers(3, size=500, dtype=np.int32), rng.random((3, 11), np.float32)
    task = Task(types, prior, 24, 24, initial_logit)
    config = TrialConfig(method=config).resolve_warmup().method
    return build_component("method", config, task).to(device)


def build_context(method, batch, seed=0, epoch=20):
    """Returns a context with the method's draws for `batch`."""
    undrawn = Context(epoch, np.random.default_rng(seed))
    return replace(undrawn, drawn=method.draw(batch, undrawn))


def run_forward(method, model, batch, **options):
    return method(model, batch, build_context(method, batch, **options))
