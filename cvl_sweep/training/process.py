"""Settings of the whole process, for training that is fast and repeatable."""

import os

import torch

from cvl_sweep.errors import UserError
from cvl_sweep.utils.gpu_support import describe_gpu_problem, require_gpu_support
from cvl_sweep.utils.gpus import list_visible_gpus
from cvl_sweep.utils.hardware import get_default_device
from cvl_sweep.utils.machine import keep_freed_memory

_CACHED_KERNELS = "512"  # oneDNN would keep 1,024, one for each shape of batch: 2 GB.


def prepare_process(*, use_gpu: bool, threads: int | None = None) -> tuple[torch.device, int]:
    """Returns the device to train on, and the number of threads."""
    device = _select_device() if use_gpu else torch.device("cpu")
    if threads:
        torch.set_num_threads(threads)
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.set_deterministic_debug_mode("warn")  # Repeatable kernels, wherever there are any.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, _CACHED_KERNELS)
    keep_freed_memory()
    return device, torch.get_num_threads()


def is_device_usable(device: torch.device) -> bool:
    """After a sticky CUDA error, every later CUDA call in the process fails."""
    if device.type == "cuda":
        try:
            torch.cuda.synchronize(device)
        except RuntimeError:
            return False
    return True


def _select_device() -> torch.device:
    """Raises UserError if a GPU is visible that torch cannot use."""
    require_gpu_support(first_only=True, arch_list=torch.cuda.get_arch_list())
    device = get_default_device()
    if device.type == "cpu" and (gpus := list_visible_gpus()):
        raise UserError(describe_gpu_problem("CUDA failed to initialise", gpus[:1]))
    return device
