"""Short training runs of the default model, which show whether a machine trains it correctly."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cvl_sweep.methods import Context
from cvl_sweep.metrics import TRAIN_LOSS, TRAIN_SPEED
from cvl_sweep.results.check import Check
from cvl_sweep.spec.config import Settings, TrialConfig
from cvl_sweep.training.inputs import batches, generated
from cvl_sweep.training.inputs.dataset import Dataset
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from cvl_sweep.training.trainer import Trainer

_QUESTION_COUNTS = {"cpu": 1024, "cuda": 32_768}
_EPOCH_COUNTS = {"cpu": 2, "cuda": 3}  # The last is timed. Earlier ones compile and capture.
_COMPARED_QUESTION_COUNT = 128
# Of the whole gradient's relative error. In half precision, rounding flips some ReLUs.
_TOLERANCES = {"float32": 1e-3, "float16": 0.05, "bfloat16": 0.15}
_NO_DROPOUT = {"model.attention_dropout": 0.0, "model.classifier_dropout": 0.0}


def check_training(device: torch.device) -> Iterator[Check]:
    """Trains CVL on synthetic data in each mode that `device` has, and compares the results."""
    question_count, rng = _QUESTION_COUNTS[device.type], np.random.default_rng(0)
    image_count = round(question_count / generated.QUESTIONS_PER_IMAGE)
    words = generated.generate_words(question_count, rng)
    fit = generated.generate_split(words, range(image_count), rng)
    regions = generated.generate_regions(image_count, torch.device("cpu"))
    cpu_dataset = generated.build_dataset(generated.wrap_regions(regions), fit)
    if device.type == "cpu":
        yield _run_training("training", _build_trainer(cpu_dataset))[0]
        return

    counts = np.full(image_count, generated.REGION_COUNT, np.int32)
    resident, streamed = (
        replace(cpu_dataset, features=FeatureBank(regions.numpy(), counts, device, gpu_fraction))
        for gpu_fraction in (1, 0)
    )
    check, expected_weights = _run_training("training", _build_trainer(resident))
    yield check
    for name, dataset, use_graphs in (("eager", resident, False), ("streamed", streamed, True)):
        check, weights = _run_training(
            f"training, {name}", _build_trainer(dataset, use_graphs=use_graphs)
        )
        is_equal = torch.equal(weights, expected_weights)
        verdict = "the same weights" if is_equal else "DIFFERENT weights"
        yield Check(check.name, check.passed and is_equal, f"{check.detail}, {verdict}")
    yield _run_training("training, no Triton", _build_trainer(resident, use_kernels=False))[0]

    expected_gradient = _compute_gradient(_build_trainer(cpu_dataset, "float32", _NO_DROPOUT))
    for precision in ("float32", "auto"):
        trainer = _build_trainer(resident, precision, _NO_DROPOUT)
        error = (_compute_gradient(trainer) - expected_gradient).norm() / expected_gradient.norm()
        tolerance = _TOLERANCES[trainer.precision]
        yield Check(
            f"GPU against CPU, {trainer.precision}",
            bool(error <= tolerance),
            f"the gradient's relative error is {error:.1e}, and may be {tolerance:g}",
        )


def _build_trainer(
    dataset: Dataset, precision: str = "auto", settings: Settings | None = None, **options: bool
) -> Trainer:
    settings = {"method.warmup": 0, "train.precision": precision, **(settings or {})}
    return Trainer(TrialConfig.from_settings(settings), dataset, **options)


def _run_training(name: str, trainer: Trainer) -> tuple[Check, Tensor]:
    """Returns whether the loss fell, and the final weights."""
    history = [
        trainer.train_epoch(1 + index) for index in range(_EPOCH_COUNTS[trainer.device.type])
    ]
    detail = f"{history[-1][TRAIN_SPEED]:,.0f} synthetic questions per second"
    if name == "training":
        execution = trainer.describe_execution()
        detail += " ({precision}, {steps} steps, {kernels} kernels)".format_map(execution)
        if execution["fallback"]:
            detail += f"; {execution['fallback']}"
    has_learnt = history[-1][TRAIN_LOSS] < history[0][TRAIN_LOSS]
    if not has_learnt:
        detail += ", and the loss did NOT fall"
    weights = torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach()
    return Check(name, has_learnt, detail), weights


def _compute_gradient(trainer: Trainer) -> Tensor:
    """The gradient of one small batch, on the CPU. Its partners are drawn on the host."""
    rows = batches.list_ordered_batches(trainer.questions, _COMPARED_QUESTION_COUNT)[0]
    batch = trainer.build_batch(trainer.questions, rows, trainer.config.train.questions_per_image)
    context = Context(1, np.random.default_rng(0))
    trainer.optimizer.scale.clamp_(max=1024)  # float16's first scale is meant to overflow.
    trainer.compute_gradients(batch, replace(context, drawn=trainer.method.draw(batch, context)))
    gradients = [gradient.flatten() for gradient in trainer.optimizer.model.list_gradients()]
    return (torch.cat(gradients) / trainer.optimizer.scale).cpu().double()
