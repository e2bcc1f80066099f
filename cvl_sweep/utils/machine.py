"""The CPUs and memory of this process. It imports no torch, so that the driver can use it."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def count_usable_cpus() -> int:
    """Returns the CPU count that the affinity, the cgroup quota and Slurm's allocation allow."""
    if override := os.environ.get("CVL_SWEEP_CPUS"):
        return int(override)
    from joblib import cpu_count

    slurm_count = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(cpu_count(), int(slurm_count)) if slurm_count else cpu_count()


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def keep_freed_memory() -> None:
    """Stops glibc from unmapping each large tensor, which the next batch would fault in again."""
    if libc := _load_glibc():
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Returns to the system the memory that `keep_freed_memory` has retained."""
    if libc := _load_glibc():
        libc.malloc_trim(0)


def get_private_memory_bytes() -> int:
    """Returns the resident set size, less mapped files such as the features, where it is known."""
    import psutil

    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
