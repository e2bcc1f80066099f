"""The fused kernels against torch's operations, which other tests compare with the plain model.

Without a GPU, Triton's interpreter runs the same kernels on the CPU, in float32.
"""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cvl_sweep import kernels
from cvl_sweep.models import Sizes
from cvl_sweep.models.questions.packing import QuestionPacker
from cvl_sweep.models.questions.pretrained import EncoderInfo
from cvl_sweep.models.updn import UpDn
from cvl_sweep.spec.config import MethodConfig, ModelConfig
from cvl_sweep.training.fast_paths import kernel_check
from cvl_sweep.training.inputs import batches
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from tests.oracle import build_method, run_forward
from tests.samples import generate_split

pytest.importorskip("triton", reason="the fused kernels need Triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
needs_gpu = pytest.mark.skipif(DEVICE.type != "cuda", reason="no GPU")


def run_step(config, model_config, split, bank, dtype, *, fused, per_image=4, encoder=None):
    """Returns one step's losses, weights and gradients, by name."""
    torch.manual_seed(0)
    model = UpDn(model_config, Sizes(4, 11, *bank.shape[1:], encoder=encoder))
    for parameter in model.parameters():  # Large enough for the image to matter.
        parameter.data.normal_(std=1.5 * (1, *parameter.shape)[-1] ** -0.5)
    model.to(DEVICE)
    [rows] = batches.list_ordered_batches(split, len(split))
    packer = QuestionPacker(split.words) if fused else None
    encodings = encoder and torch.randn(len(rows), encoder.width).half().numpy()
    batch = batches.assemble_batch(split, rows, per_image, bank, dtype, packer, encodings)
    with kernels.activate(DEVICE, dtype) if fused else nullcontext():
        with torch.autocast(DEVICE.type, dtype) if dtype != torch.float32 else nullcontext():
            outcome = run_forward(build_method(config, DEVICE), model, batch)
        outcome.objective.backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return {"losses": outcome.losses, "weights": outcome.weights, **outcome.terms, **gradients}


def build_model_config(backbone, hidden, embedding):
    return ModelConfig("updn", backbone, hidden, embedding, 0.0, 0.0)


@pytest.mark.parametrize(
    ("config", "backbone", "hidden", "varying"),
    [
        (MethodConfig("erm"), "gru", 12, True),
        (MethodConfig("erm"), "lstm", 13, False),
        (MethodConfig(partners=2), "gru", 16, True),
        (MethodConfig(partners=2, intervene="both", weight="doubt"), "lstm", 16, False),
        (MethodConfig(partners=1, intervene="question", exogenous="posterior"), "gru", 7, True),
        (MethodConfig(partners=1, exogenous="swap"), "gru", 8, False),
        (MethodConfig(partners=1, generate_steps=1, intervene="both"), "gru", 8, True),
        *((MethodConfig(name), "gru", 12, True) for name in ("ssl", "mixup", "lmh", "rubi")),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_fused_step_equals_torch_step(config, backbone, hidden, varying):
    split, bank, *_ = generate_split(1, DEVICE, varying=varying, questions=8, images=3)
    split.words[:, 5:] = -1
    arguments = config, build_model_config(backbone, hidden, 6), split, bank, torch.float32
    torch.testing.assert_close(
        run_step(*arguments, fused=True), run_step(*arguments, fused=False), rtol=2e-3, atol=2e-5
    )


def test_fused_step_supports_weight_norm_and_pretrained_encodings():
    split, bank, *_ = generate_split(1, DEVICE, questions=8, images=3)
    model_config = replace(build_model_config("a/b", 8, 6), weight_norm=True)
    arguments = MethodConfig(partners=1), model_config, split, bank, torch.float32
    actual, expected = (
        run_step(*arguments, fused=fused, encoder=EncoderInfo("a/b", 5, ""))
        for fused in (True, False)
    )
    torch.testing.assert_close(actual, expected, rtol=2e-3, atol=2e-5)


@needs_gpu
@pytest.mark.parametrize(
    ("dtype", "tolerance", "backbone", "region_count", "per_image"),
    [
        (torch.float32, 1e-3, "gru", 36, 8),
        (torch.bfloat16, 0.15, "gru", 36, 8),
        (torch.bfloat16, 0.15, "lstm", 100, 64),
        (torch.float16, 0.05, "lstm", 36, 8),
    ],
    ids=str,
)
def test_fused_step_spans_several_tiles(dtype, tolerance, backbone, region_count, per_image):
    rng = np.random.default_rng(0)
    split, *_ = generate_split(0, questions=500, images=9)
    regions = rng.standard_normal((9, region_count, 600)).astype(np.float16)
    bank = FeatureBank(regions, rng.integers(10, region_count + 1, 9, dtype=np.int32), DEVICE)
    arguments = MethodConfig(M=3.0), build_model_config(backbone, 640, 300), split, bank
    actual = run_step(*arguments, dtype, fused=True, per_image=per_image)
    expected = run_step(*arguments, torch.float32, fused=False, per_image=per_image)
    for name, reference in expected.items():
        assert (actual[name] - reference).norm() <= tolerance * reference.norm(), name


@pytest.mark.parametrize(
    ("fault", "expected"),
    [(None, None), ("wrong", "disagree with torch on the losses"), ("raises", "C compiler")],
)
def test_startup_check_finds_faulty_kernels(monkeypatch, fault, expected):
    from cvl_sweep.kernels.ops import FusedOps

    def compute_faulty_losses(ops, logits, labels, scores):
        if fault == "raises":
            raise RuntimeError("Failed to find C compiler.")
        return logits.sum(1)

    if fault:
        monkeypatch.setattr(FusedOps, "compute_losses", compute_faulty_losses)
    monkeypatch.setattr(kernel_check, "_verdicts", {})
    monkeypatch.setattr(kernel_check, "_QUESTION_COUNT", 4)  # The interpreter is slow.
    model = UpDn(build_model_config("gru", 8, 8), Sizes(4, 11, 5, 7)).to(DEVICE)
    verdict = kernel_check.check_kernels(model, generate_split(0, DEVICE)[1], torch.float32)
    assert expected in verdict if expected else verdict is None
    assert all(parameter.grad is None for parameter in model.parameters())


def test_nan_weights_give_nan_losses():
    split, bank, *_ = generate_split(0, DEVICE, questions=4, images=2)
    split.words[:, 2:] = -1
    model = UpDn(build_model_config("gru", 8, 8), Sizes(4, 11, 5, 7)).to(DEVICE)
    model.key.bias.data[0] = torch.nan
    [rows] = batches.list_ordered_batches(split, 4)
    batch = batches.assemble_batch(split, rows, 4, bank, torch.float32, QuestionPacker())
    with torch.no_grad(), kernels.activate(DEVICE, torch.float32):
        assert model.losses(model(batch), batch).isnan().all()


def test_gather_kernel_selects_and_casts_rows():
    from cvl_sweep.kernels.gather import gather_rows

    source = torch.randn(5, 3, 700, device=DEVICE).half()
    indices = torch.tensor([4, 0, 4], device=DEVICE)
    assert torch.equal(gather_rows(source, indices, torch.float32), source[indices].float())


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 300), st.booleans())
def test_packing_holds_every_word(seed, batch_size, is_unusual):
    split, *_ = generate_split(seed, questions=300)
    words = split.words[:batch_size]
    if is_unusual:  # Far longer than the population, so that the capacities overflow.
        split = replace(split, words=split.words.copy())
        split.words[1:, 2:] = -1
        split.words[0] = 1
    (order, lengths, packed), sizes = QuestionPacker(split.words).pack(words)
    offsets = np.cumsum([0, *sizes])
    assert list(sizes) == sorted(sizes, reverse=True)
    for rank, (index, length) in enumerate(zip(order, lengths, strict=True)):
        assert rank < sizes[length - 1]
        assert packed[offsets[:length] + rank].tolist() == words[index][words[index] >= 0].tolist()


def test_random_batches_of_one_size_have_one_shape():
    split, *_ = generate_split(0, questions=20_000)
    packer, rng = QuestionPacker(split.words), np.random.default_rng(0)
    [sizes] = {packer.pack(rng.choice(split.words, 512))[1] for _ in range(200)}
    assert sum(sizes) < 0.7 * 512 * 14
