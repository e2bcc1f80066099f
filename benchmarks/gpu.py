"""The whole table of GPU figures, on synthetic data of VQA-CP's size with the default model.

    python -m benchmarks.gpu [--only step trial packing extract]

It needs neither Ray nor MLflow, and about 60 GB of GPU memory.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import torch
from torch import Tensor

from benchmarks import step
from benchmarks.timing import build_command, time_command
from benchmarks.workload import FIT_COUNT, VQACP_IMAGE_COUNT, build_vqacp_dataset, write_images
from cvl_sweep.metrics import TRAIN_SPEED
from cvl_sweep.results.epoch import Epoch
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training.inputs.generated import generate_regions
from cvl_sweep.training.process import prepare_process
from cvl_sweep.training.trial import Trial

STEP_SIDES = [*step.COMPILE_MODES, "erm", "cvl", "cvl-generate", *step.ABLATIONS]
RUNGS = (2, 6, 18)  # Of the default sweep.
CPUS_PER_TRIAL = 2
TRIAL_COUNTS, PACKED_EPOCH_COUNT = (1, 2, 4, 8), 2
IMAGE_COUNTS = (2000, 20_000)

_trial: Trial
_history: list[Epoch] = []


def _start_trial(regions: Tensor, directory: Path) -> None:
    global _trial
    prepare_process(use_gpu=True, threads=CPUS_PER_TRIAL)
    directory.mkdir()
    # Without its objective, a trial keeps each latest epoch, which is the most that it can write.
    config, dataset = TrialConfig(), build_vqacp_dataset(regions)
    _trial = Trial(config, dataset, directory, "none", decision_epochs=RUNGS)


def _run_epochs(epoch_count: int) -> list[Epoch]:
    for _ in range(epoch_count):
        _history.append(_trial.train_to_epoch(len(_history) + 1))
    return _history[-epoch_count:]


def measure_step(regions: Tensor, scratch: Path) -> None:
    step.print_rates(step.measure_rates(STEP_SIDES, regions, round_count=3))


def measure_trial(regions: Tensor, scratch: Path) -> None:
    with ExitStack() as stack:
        [process] = step.start_processes(stack, 1)
        process.submit(_start_trial, regions, scratch / "trial").result()
        epochs = process.submit(_run_epochs, TrialConfig().train.epochs).result()
    total = sum(epoch.seconds for epoch in epochs)
    training = sum(FIT_COUNT / epoch.metrics[TRAIN_SPEED] for epoch in epochs)
    cvl_seconds = [epoch.seconds for epoch in epochs[1:]]
    print(
        f"A CVL trial of {len(epochs)} epochs: {total:.1f} s, "
        f"{1 - training / total:.1%} not training"
    )
    print(f"A whole CVL epoch: mean {sum(cvl_seconds) / len(cvl_seconds):.2f} s, ", end="")
    print(f"median {median(cvl_seconds):.2f} s")
    print("Each epoch:", *(f"{epoch.seconds:.2f}" for epoch in epochs), flush=True)


def measure_packing(regions: Tensor, scratch: Path) -> None:
    """Whole CVL epochs in several processes, which read one copy of the features."""
    torch.cuda.empty_cache()
    with ExitStack() as stack:
        processes, started_count = step.start_processes(stack, max(TRIAL_COUNTS)), 0
        for process in processes:
            process.submit(step.describe_machine, torch.device("cpu"))  # Imports, side by side.
        for trial_count in TRIAL_COUNTS:
            warmups = []
            for index in range(started_count, trial_count):
                warmups.append(processes[index].submit(_start_trial, regions, scratch / str(index)))
                warmups.append(processes[index].submit(_run_epochs, 2))
            for warmup in warmups:
                warmup.result()
            started_count, started = trial_count, time.perf_counter()
            runs = [
                process.submit(_run_epochs, PACKED_EPOCH_COUNT)
                for process in processes[:trial_count]
            ]
            epoch_count = sum(len(run.result()) for run in runs)
            rate = epoch_count * FIT_COUNT / (time.perf_counter() - started)
            free_bytes, total_bytes = torch.cuda.mem_get_info()
            used = (total_bytes - free_bytes) / 2**30
            print(
                f"{trial_count} trials: {rate:,.0f} questions/s in all, {used:.1f} GiB", flush=True
            )


def measure_extraction(regions: Tensor, scratch: Path) -> None:
    """The whole command, with an untrained ResNet-50: its speed does not depend on its weights."""
    import transformers

    model = scratch / "resnet-50"
    transformers.ResNetModel(transformers.ResNetConfig()).save_pretrained(model)
    transformers.ConvNextImageProcessor().save_pretrained(model)
    seconds = []
    for image_count in IMAGE_COUNTS:
        images = write_images(scratch / f"images{image_count}", image_count)
        command = build_command("data", "extract", images, f"--model={model}", f"--out={images}.h5")
        seconds.append(time_command(command).seconds)
        print(f"data extract, {image_count:,} images: {seconds[-1]:.1f} s", flush=True)
    rate = (IMAGE_COUNTS[1] - IMAGE_COUNTS[0]) / (seconds[1] - seconds[0])
    print(f"data extract, after its start-up: {rate:,.0f} images/s")


def main() -> None:
    sections = {
        "packing": measure_packing,  # First, as it reads how much of the GPU's memory is in use.
        "trial": measure_trial,
        "step": measure_step,
        "extract": measure_extraction,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no GPU; on a CPU, run benchmarks.step")
    device = torch.device("cuda")
    print(step.describe_machine(device), "; synthetic data", sep="", flush=True)
    regions = generate_regions(VQACP_IMAGE_COUNT, device)
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            sections[name](regions, Path(scratch))


if __name__ == "__main__":
    main()
