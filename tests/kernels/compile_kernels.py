"""Compiles the fused kernels to a GPU's machine code, on a machine that needs no GPU.

    python -m tests.kernels.compile_kernels CAPABILITY DTYPE REGION_COUNT SLOT_COUNT

Triton's interpreter accepts code that its compiler rejects. This calls the kernels' launchers with
the real compiler, and launches nothing. It prints each kernel's most shared memory, as JSON.
"""

import json
import sys
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from cvl_sweep.kernels import answers, attention, gather, recurrent

HIDDEN, DIM, ANSWER_COUNT, LABEL_COUNT, IMAGE_COUNT, QUESTION_COUNT = 1024, 2048, 1363, 10, 2, 8


def create_indices(*shape):
    return torch.zeros(shape, dtype=torch.int64)


def launch_attention(dtype, region_count, slot_count):
    queries = torch.zeros(QUESTION_COUNT, HIDDEN, dtype=dtype, requires_grad=True)
    keys, regions = (torch.zeros(IMAGE_COUNT, region_count, n, dtype=dtype) for n in (HIDDEN, DIM))
    offsets, partners = create_indices(IMAGE_COUNT + 1), create_indices(4, IMAGE_COUNT)
    counts = None if region_count == 36 else create_indices(IMAGE_COUNT)
    images = keys, regions, counts
    attention.Attention.apply(queries, *images, offsets, slot_count).sum().backward()
    attention.attend_mixtures(
        queries, images, offsets, slot_count, images, partners, partners.double(), True
    )
    gather.gather_rows(regions.half(), create_indices(IMAGE_COUNT), dtype)


def launch_recurrence(dtype, gate_count):
    gates = torch.zeros(2 * QUESTION_COUNT, gate_count * HIDDEN, dtype=dtype, requires_grad=True)
    states, weight = gates.new_zeros(len(gates), HIDDEN), gates.new_zeros(gates.shape[1], HIDDEN)
    indices, sizes = create_indices(QUESTION_COUNT), (QUESTION_COUNT, QUESTION_COUNT)
    recurrent.PackedRecurrence.apply(
        gates, gates, states, weight, HIDDEN, indices, indices, sizes
    ).sum().backward()


def launch_answers(dtype):
    logits = torch.zeros(QUESTION_COUNT, ANSWER_COUNT, requires_grad=True)
    labels = create_indices(QUESTION_COUNT, LABEL_COUNT)
    answers.SoftScoreLoss.apply(logits, labels, labels.float()).sum().backward()
    combined = torch.zeros(5, QUESTION_COUNT, 2 * HIDDEN, dtype=dtype)
    classifier = torch.nn.Linear(2 * HIDDEN, ANSWER_COUNT)
    answers.compute_log_likelihoods(combined, classifier, labels, labels.float())


def compile_kernels(capability, dtype, region_count, slot_count):
    shared_bytes = {}

    def get_compiler(kernel, grid):
        def compile_kernel(*args, **kwargs):
            compiled = kernel.run(*args, grid=grid, warmup=True, **kwargs)
            assert compiled.asm["cubin"]
            previous = shared_bytes.get(compiled.name, 0)
            shared_bytes[compiled.name] = max(previous, compiled.metadata.shared)

        return compile_kernel

    # All that `JITFunction.run` asks of a driver when it only compiles.
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, warp_size=32),
        )
    )
    with patch.object(triton.JITFunction, "__getitem__", get_compiler):
        launch_attention(dtype, region_count, slot_count)
        launch_recurrence(dtype, gate_count=3)
        launch_recurrence(dtype, gate_count=4)
        launch_answers(dtype)
    return shared_bytes


if __name__ == "__main__":
    capability, dtype_name, region_count, slot_count = sys.argv[1:]
    dtype = getattr(torch, dtype_name)
    print(json.dumps(compile_kernels(int(capability), dtype, int(region_count), int(slot_count))))
