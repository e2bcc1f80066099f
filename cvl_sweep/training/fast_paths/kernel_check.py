"""Compares the fused kernels with torch's operations before a process relies on them."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from cvl_sweep import kernels
from cvl_sweep.errors import is_cuda_error, is_out_of_memory, summarize_error
from cvl_sweep.models.intervention import Interventions
from cvl_sweep.models.questions.packing import QuestionPacker
from cvl_sweep.models.updn import UpDn
from cvl_sweep.training.inputs import batches
from cvl_sweep.training.inputs.dataset import Split
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from cvl_sweep.utils.hardware import autocast

_QUESTION_COUNT, _IMAGE_COUNT, _WORD_COUNT, _LABEL_COUNT = 64, 16, 3, 10
# Of each tensor's relative error. In half precision, rounding flips some ReLUs.
_TOLERANCES = {torch.float32: 0.02, torch.float16: 0.3, torch.bfloat16: 0.3}

_verdicts: dict[object, str | None] = {}


def check_kernels(model: UpDn, features: FeatureBank, dtype: torch.dtype) -> str | None:
    """Returns why the kernels must not run this model, or None. Each shape is checked once."""
    key = (features.device, features.shape[1:], dtype, *(p.shape for p in model.parameters()))
    if key not in _verdicts:
        _verdicts[key] = _compare_with_torch(model, features, dtype)
    return _verdicts[key]


def _compare_with_torch(model: UpDn, features: FeatureBank, dtype: torch.dtype) -> str | None:
    try:
        actual = _compute_results(model, features, dtype, is_fused=True)
    except Exception as error:  # Triton has no common class for a missing compiler or header.
        description = f"{type(error).__name__}: {error}"
        if is_cuda_error(description) or is_out_of_memory(description):
            raise
        return summarize_error(error)
    expected = _compute_results(model, features, dtype, is_fused=False)
    for name, reference in expected.items():
        if not (actual[name] - reference).norm() <= _TOLERANCES[dtype] * reference.norm():
            return f"they disagree with torch on {name}"
    return None


def _compute_results(
    model: UpDn, features: FeatureBank, dtype: torch.dtype, *, is_fused: bool
) -> dict[str, Tensor]:
    """Runs every kernel on random questions, and changes no weight or random state."""
    rng, device, shape = np.random.default_rng(0), features.device, (_QUESTION_COUNT, _LABEL_COUNT)
    words = rng.integers(model.dataset_sizes.words, size=(_QUESTION_COUNT, _WORD_COUNT))
    words[::2, -1] = -1
    image_count = min(_IMAGE_COUNT, features.shape[0])
    images = (np.arange(_QUESTION_COUNT) * image_count // _QUESTION_COUNT).astype(np.int32)
    labels = rng.integers(model.classifier.out_features, size=shape)
    split = Split(
        images, words.astype(np.int32), labels, 0.1 + rng.random(shape, np.float32), images
    )
    packer = QuestionPacker() if is_fused else None
    encoder, rows = model.dataset_sizes.encoder, np.arange(_QUESTION_COUNT)
    encodings = rng.normal(size=(len(rows), encoder.width)).astype(np.float16) if encoder else None
    batch = batches.assemble_batch(split, rows, 8, features, dtype, packer, encodings)
    partners = torch.arange(len(batch.images.rows), device=device).roll(1)[None]
    u = torch.full(partners.shape, 0.25, dtype=torch.float64, device=device)
    names, parameters = zip(*model.eval().named_parameters(), strict=True)
    with kernels.activate(device, dtype) if is_fused else nullcontext():
        with autocast(device, dtype):
            view = model.view(batch)
            losses = model.losses(model.classify(model.combine(view)), batch)
            with torch.no_grad():
                passes = model.combine_interventions(
                    view, Interventions(view, partners, u, "image", True)
                )
                likelihoods = model.stack_log_likelihoods(passes, batch)
        # Summed and scaled, so that no float16 gradient underflows.
        gradients = torch.autograd.grad(16 * losses.sum(), parameters)
    results = {"the losses": losses.detach(), "mixed images": passes, "likelihoods": likelihoods}
    results |= {f"the gradient of {name}": x for name, x in zip(names, gradients, strict=True)}
    return {name: result.float() for name, result in results.items()}
