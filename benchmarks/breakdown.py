"""Where a tuned training step's time goes.

    python -m benchmarks.breakdown [--store data/vqacp] [--backbone gru] [--method erm]

On a GPU, the rows are kernel times. Kernels on side streams overlap, so they sum to more than the
step takes.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

from torch.profiler import ProfilerActivity, profile

from benchmarks.step import BATCH_SIZE, describe_machine
from benchmarks.workload import build_fit_dataset, count_images
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training.inputs.generated import generate_regions
from cvl_sweep.training.process import prepare_process
from cvl_sweep.training.trainer import Trainer

STEP_COUNTS = {"cpu": 24, "cuda": 200}
# The first category with a substring of an operator's or a kernel's name takes its time.
CATEGORIES = {
    "cpu": {
        "dense multiplications": ("aten::mm", "aten::addmm"),
        "attention and pooling": ("aten::bmm", "aten::_embedding_bag"),
        "casts of features, weights and gradients": ("aten::copy_",),
        "gathers and their gradients": ("aten::index", "aten::embedding", "aten::cat"),
        "the optimiser": ("aten::_fused_adamw", "aten::linalg_vector_norm", "aten::_foreach"),
        "other arithmetic": ("aten::",),
        "Python and autograd": ("",),
    },
    "cuda": {
        "dense multiplications": ("nvjet", "gemm", "cublas", "cutlass"),
        "recurrent cells": ("_cell_",),
        "attention and pooling": ("_attention_",),
        "the optimiser": ("multi_tensor", "lpnorm"),
        "casts, copies and gathers": ("copy", "Copy", "Memcpy", "gather", "index"),
        "other arithmetic": ("",),
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", type=Path, help="take the questions' wording from this store")
    parser.add_argument("--backbone", choices=["gru", "lstm"], default="gru")
    parser.add_argument("--method", default="erm")
    options = parser.parse_args()
    device, _ = prepare_process(use_gpu=True)
    step_count, on_gpu = STEP_COUNTS[device.type], device.type == "cuda"
    regions = generate_regions(count_images(step_count * BATCH_SIZE), device)
    dataset = build_fit_dataset(step_count * BATCH_SIZE, regions, options.store)
    settings = {"model.backbone": options.backbone, "method.name": options.method}
    trainer = Trainer(TrialConfig.from_settings({**settings, "method.warmup": 0}), dataset)
    for epoch in (1, 2, 3) if on_gpu else (1, 2):
        started = time.perf_counter()
        trainer.train_epoch(epoch)
        elapsed = time.perf_counter() - started
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as trace:
        trainer.train_epoch(epoch + 1)

    microseconds, calls = Counter[str](), Counter[str]()
    for event in trace.key_averages():
        duration = event.self_device_time_total if on_gpu else event.self_cpu_time_total
        category = next(
            category
            for category, substrings in CATEGORIES[device.type].items()
            if any(substring in event.key for substring in substrings)
        )
        microseconds[category] += duration
        calls[category] += event.count if duration else 0
    print(describe_machine(device))
    for category, duration in microseconds.most_common():
        print(
            f"{category:44}{duration / step_count / 1000:8.3f} ms"
            f"{duration / microseconds.total():5.0%}{calls[category] / step_count:6.0f} calls"
        )
    print(f"{'a step, without the profiler':44}{1000 * elapsed / step_count:8.3f} ms")


if __name__ == "__main__":
    main()
