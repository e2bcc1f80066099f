"""The full-size training pass beside plain PyTorch, in one run.

    python -m benchmarks.step [--store data/vqacp] [--backbone gru] [--sides erm cvl ...]

Each side is timed from its batching to its optimiser, after one pass that compiles and warms up.
The sides alternate, each in a process of its own, so that neither side's settings affect the
other. On a GPU, each pass is an epoch of VQA-CP's size.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.plain import ReferenceQuestions, ReferenceTrainer, to_compute_dtype
from benchmarks.workload import FIT_COUNT, build_fit_dataset, count_images
from cvl_sweep.spec.components import COMPONENTS
from cvl_sweep.spec.config import Settings, TrialConfig
from cvl_sweep.training.inputs.generated import generate_regions
from cvl_sweep.training.process import prepare_process
from cvl_sweep.training.trainer import Trainer
from cvl_sweep.utils.hardware import get_default_device, select_fastest_dtype

BATCH_SIZE = 512
# The plain model's sides, with the mode of torch.compile. The last replays CUDA graphs.
COMPILE_MODES = {"autocast": None, "compile": "default", "compile-graphs": "reduce-overhead"}
# ERM with one of the GPU fast paths disabled.
ABLATIONS = {"no-graphs": {"use_graphs": False}, "no-kernels": {"use_kernels": False}}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# The settings of the other sides. The encoder's output is computed before the timed passes.
SIDE_SETTINGS: dict[str, Settings] = {
    **{name: {"method.name": name} for name in COMPONENTS["method"]},
    "cvl-generate": {"method.name": "cvl", "method.generate_steps": 2},
    "pretrained": {"model.backbone": ENCODER},
}
EVALUATION, MULTIPLY_LIMIT = "evaluation", "multiply-limit"
SIDES = [*COMPILE_MODES, *SIDE_SETTINGS, *ABLATIONS, EVALUATION, MULTIPLY_LIMIT]

_run_pass: Callable[[], object]


def count_questions(side: str, device: torch.device) -> int:
    if device.type == "cuda":
        return FIT_COUNT
    return BATCH_SIZE * (4 if side in COMPILE_MODES else 12)


def build_multiply_limit(trainer: Trainer) -> Callable[[], object]:
    """As many multiplications as a tuned ERM pass has, in the shape that a CPU does best."""
    with FlopCounterMode(display=False) as counter:
        trainer.train_epoch(1)
    width = 2048
    square = torch.rand(width, width).to(trainer.dtype)

    def multiply() -> None:
        for _ in range(round(counter.get_total_flops() / (2 * width**3))):
            square @ square.T

    return multiply


def build_pass(
    side: str, regions: Tensor, backbone: str, store: Path | None
) -> Callable[[], object]:
    dataset = build_fit_dataset(count_questions(side, regions.device), regions, store)
    settings = {"model.backbone": backbone, "method.name": "erm", "method.warmup": 0}
    config, epochs = TrialConfig.from_settings(settings | SIDE_SETTINGS.get(side, {})), count(1)
    if side in COMPILE_MODES:
        questions = ReferenceQuestions(
            dataset.fit, to_compute_dtype(regions), dataset.sizes.answers
        )
        reference = ReferenceTrainer(config, dataset.sizes, questions, COMPILE_MODES[side])
        return lambda: reference.train_epoch(next(epochs))
    prepare_process(use_gpu=regions.is_cuda)
    trainer = Trainer(config, dataset, **ABLATIONS.get(side, {}))
    if side == EVALUATION:
        return lambda: trainer.measure_questions(
            dataset.fit, lambda batch: [batch.compute_accuracy(trainer.model(batch))]
        )
    if side == MULTIPLY_LIMIT:
        return build_multiply_limit(trainer)
    return lambda: trainer.train_epoch(next(epochs))


def _prepare_side(side: str, regions: Tensor, backbone: str, store: Path | None) -> None:
    global _run_pass
    _run_pass = build_pass(side, regions, backbone, store)
    _run_pass()


def _time_pass() -> float:
    started = time.perf_counter()
    _run_pass()  # Every side ends by reading a result, which waits for a GPU.
    return time.perf_counter() - started


def start_processes(stack: ExitStack, process_count: int) -> list[ProcessPoolExecutor]:
    """A tensor that is passed to one of these processes is shared with it, and not copied."""
    spawn = torch.multiprocessing.get_context("spawn")
    return [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(process_count)]


def measure_rates(
    sides: Sequence[str],
    regions: Tensor,
    round_count: int,
    backbone: str = "gru",
    store: Path | None = None,
) -> dict[str, list[float]]:
    """Returns each side's questions per second in each round."""
    rates: dict[str, list[float]] = {side: [] for side in sides}
    # A GPU lacks the memory for a converted copy in each plain side.
    is_converted = regions.is_cuda and any(side in COMPILE_MODES for side in sides)
    reference_regions = to_compute_dtype(regions) if is_converted else regions
    with ExitStack() as stack:
        processes = dict(zip(sides, start_processes(stack, len(sides)), strict=True))
        preparations = []
        for side, process in processes.items():
            features = reference_regions if side in COMPILE_MODES else regions
            preparations.append(process.submit(_prepare_side, side, features, backbone, store))
            if not regions.is_cuda:  # On a CPU they would only compete.
                preparations[-1].result()
        for preparation in preparations:
            preparation.result()
        for _ in range(round_count):
            for side, process in processes.items():
                seconds = process.submit(_time_pass).result()
                rates[side].append(count_questions(side, regions.device) / seconds)
    return rates


def describe_machine(device: torch.device) -> str:
    name = torch.cpu.get_capabilities()["cpu_name"]
    if device.type == "cuda":
        name = f"{torch.cuda.get_device_name()}, {name}"
    threads = torch.get_num_threads()
    return f"{name}, {threads} threads, {select_fastest_dtype(device)}, torch {torch.__version__}"


def print_rates(rates: dict[str, list[float]]) -> None:
    medians = {side: median(side_rates) for side, side_rates in rates.items()}
    print(f"{'':16}{'questions/s':>12} {'(range)':24}{'s/epoch':>8}{'time over ERM':>15}")
    for side, rate in medians.items():
        spread = f"({min(rates[side]):,.0f} to {max(rates[side]):,.0f})"
        ratio = f"{medians['erm'] / rate:14.2f}×" if "erm" in medians else ""
        print(f"{side:16}{rate:12,.0f} {spread:24}{FIT_COUNT / rate:8.2f}{ratio}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", type=Path, help="take the questions' wording from this store")
    parser.add_argument("--backbone", choices=["gru", "lstm"], default="gru")
    parser.add_argument("--rounds", type=int, choices=range(1, 19), default=5, metavar="1..18")
    default_sides = ["autocast", "compile", "erm", "cvl", EVALUATION]
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=default_sides)
    options = parser.parse_args()
    device = get_default_device()
    if device.type == "cuda" and MULTIPLY_LIMIT in options.sides:
        parser.error(f"{MULTIPLY_LIMIT} cannot count the multiplications of the GPU kernels")
    regions = generate_regions(count_images(count_questions("erm", device)), device)
    rates = measure_rates(options.sides, regions, options.rounds, options.backbone, options.store)
    print(describe_machine(device))
    wording = f"wording from {options.store}" if options.store else "random words"
    print(f"Synthetic features, {wording}, {options.backbone}; medians of {options.rounds} rounds")
    print_rates(rates)


if __name__ == "__main__":
    main()
