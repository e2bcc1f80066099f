"""Methods that inject faults. Tests copy this file to the working directory, as user code."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from cvl_sweep.errors import GraphCaptureError
from cvl_sweep.methods.erm import Erm


def is_in_worker():
    """The driver also calls a custom method once, to check its shapes."""
    return "default_worker.py" in sys.argv[0]


def allocate_memory():
    """Allocates 5 GiB, slowly enough for Ray's memory monitor to react."""
    blocks = []
    for _ in range(40):
        blocks.append(torch.ones(2**27, dtype=torch.uint8))
        time.sleep(0.05)


class Faulty(Erm):
    def __init__(self, config, task, fault="none", marker_directory="."):
        super().__init__(config, task)
        self.fault, self.marker = fault, Path(marker_directory, fault)

    def forward(self, model, batch, context):
        if context.epoch == 2:
            is_first_time = not self.marker.exists()
            self.marker.touch()
            is_packed = torch.get_num_threads() == 1
            if self.fault == "uses_memory" and is_first_time:
                torch.ones(2**29, dtype=torch.uint8)
            if self.fault == "allocation_fails" or (
                self.fault == "allocation_fails_if_packed" and is_packed
            ):
                torch.empty(2**60, dtype=torch.uint8)
            if self.fault == "fills_memory" or (
                self.fault == "fills_memory_if_packed" and is_packed
            ):
                allocate_memory()
            if self.fault == "hangs_once" and is_first_time:
                time.sleep(3600)
            if self.fault == "crashes":
                os._exit(1)
        return super().forward(model, batch, context)


class EpochLogger(Erm):
    """Logs each epoch that it begins. While the file `throttle` exists, epochs are slow."""

    def __init__(self, config, task, label=0.0, marker_directory="."):
        super().__init__(config, task)
        self.label, self.directory, self.epoch = label, Path(marker_directory), 0

    def forward(self, model, batch, context):
        if context.epoch != self.epoch and is_in_worker():
            self.epoch = context.epoch
            with (self.directory / "started-epochs").open("a") as file:
                file.write(f"{self.label} {context.epoch}\n")
            if (self.directory / "throttle").exists():
                time.sleep(0.3)
        return super().forward(model, batch, context)


class Blocking(Erm):
    """Blocks in epoch 2, without using a CPU, for as long as the file `block-LABEL` exists."""

    def __init__(self, config, task, label=0, marker_directory="."):
        super().__init__(config, task)
        self.marker = Path(marker_directory, f"block-{label}")

    def forward(self, model, batch, context):
        while context.epoch == 2 and self.marker.exists():
            time.sleep(0.1)
        return super().forward(model, batch, context)


def raise_cuda_error(*arguments, **options):
    raise torch.AcceleratorError(
        "CUDA error: an illegal memory access was encountered\n"
        "CUDA kernel errors might be asynchronously reported at some other API call"
    )


def break_process(marker):
    """Like a sticky CUDA error: every later backward pass in this process fails."""
    torch.Tensor.backward = raise_cuda_error
    with marker.open("a") as file:
        file.write(f"{os.getpid()}\n")


class StickyFault(Erm):
    """Breaks its worker in epoch 3, and logs each epoch that it begins."""

    def __init__(self, config, task, fault="none", marker_directory="."):
        super().__init__(config, task)
        self.fault, self.directory, self.epoch = fault, Path(marker_directory), 0

    def forward(self, model, batch, context):
        if context.epoch != self.epoch and is_in_worker():
            self.epoch = context.epoch
            with (self.directory / f"{self.fault}.epochs").open("a") as file:
                file.write(f"{context.epoch}\n")
        marker = self.directory / f"{self.fault}.pids"
        if context.epoch == 3:
            if self.fault == "always" or (self.fault == "once" and not marker.exists()):
                break_process(marker)
            if self.fault == "capture" and os.environ["TRIAL_USES_GRAPHS"] == "True":
                break_process(marker)
                raise GraphCaptureError("operation not permitted when stream is capturing")
        return super().forward(model, batch, context)


def patch_worker():
    """Breaks the first worker that loads the dataset, and exposes each trial's `use_graphs`."""
    from cvl_sweep.training.inputs.dataset import Dataset
    from cvl_sweep.training.trial import Trial

    marker, initialize_trial = Path(os.environ["LOAD_FAULT_MARKER"]), Trial.__init__
    # A broken worker has exited before its replacement starts.
    for path in marker.parent.glob("*.pids"):
        for pid in filter(psutil.pid_exists, map(int, path.read_text().split())):
            with suppress(psutil.NoSuchProcess):
                if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    marker.with_name("survivors").touch()

    def initialize_and_record(self, *arguments, use_graphs, **options):
        os.environ["TRIAL_USES_GRAPHS"] = str(use_graphs)
        initialize_trial(self, *arguments, use_graphs=use_graphs, **options)

    Trial.__init__ = initialize_and_record
    if not marker.exists():
        break_process(marker)
        Dataset.load = raise_cuda_error
