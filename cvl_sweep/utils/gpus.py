"""NVIDIA's GPUs and driver, as NVML reports them. Imports no torch and creates no CUDA context."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

GPU_WORKING_BYTES = 5 << 30  # Per trial: the CUDA context, the model, its optimiser and a batch.


@dataclass(frozen=True)
class Gpu:
    """A GPU or a MIG instance. Both byte counts are 0 if NVML does not report its memory."""

    name: str
    uuid: str
    total_bytes: int
    free_bytes: int
    compute_capability: tuple[int, int]


@dataclass(frozen=True)
class Driver:
    version: str
    cuda_version: tuple[int, int]  # The newest that it supports.


@dataclass(frozen=True)
class _Device:
    """What one entry of CUDA_VISIBLE_DEVICES can select."""

    identifiers: tuple[str, ...]
    index: int | None
    gpu: Gpu


def get_driver() -> Driver | None:
    """Returns None if no NVIDIA driver is loaded."""
    with _open_nvml() as nvml:
        if nvml is not None:
            with suppress(nvml.NVMLError):
                encoded = nvml.nvmlSystemGetCudaDriverVersion()
                cuda_version = encoded // 1000, encoded % 1000 // 10
                return Driver(nvml.nvmlSystemGetDriverVersion(), cuda_version)
    return None


def list_visible_gpus() -> list[Gpu]:
    """Returns the GPUs that CUDA_VISIBLE_DEVICES selects, in its order; all if it is unset.

    An index counts in PCI bus order. So does CUDA's if the GPUs are all of one model, or if
    CUDA_DEVICE_ORDER is PCI_BUS_ID.
    """
    with _open_nvml() as nvml:
        devices = [] if nvml is None else _read_devices(nvml)
    selection = os.environ.get("CUDA_VISIBLE_DEVICES")
    if selection is None:
        return [device.gpu for device in devices if device.index is not None]
    visible: list[Gpu] = []
    for entry in selection.split(","):
        matches = _match_devices(entry.strip(), devices)
        if len(matches) != 1:  # CUDA ignores an invalid or ambiguous entry and all that follow.
            break
        if matches[0].gpu in visible:  # CUDA rejects a list that repeats a device.
            return []
        visible.append(matches[0].gpu)
    return visible


def _match_devices(entry: str, devices: Sequence[_Device]) -> list[_Device]:
    if entry.startswith(("GPU-", "MIG-")):
        return [
            device
            for device in devices
            if any(identifier.startswith(entry) for identifier in device.identifiers)
        ]
    digits = re.match(r"\+?\d+", entry)  # CUDA ignores what follows the digits.
    return [device for device in devices if digits and device.index == int(digits[0])]


@contextmanager
def _open_nvml() -> Iterator[Any]:
    """Yields the initialised `pynvml` module, or None without the module or a driver."""
    try:
        import pynvml
    except ImportError:  # `cvl_sweep.training` runs without it.
        yield None
        return
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield None
        return
    try:
        yield pynvml
    finally:
        pynvml.nvmlShutdown()


def _read_devices(nvml: Any) -> list[_Device]:
    devices = []
    for index in range(nvml.nvmlDeviceGetCount()):
        with suppress(nvml.NVMLError):  # A GPU that is lost or forbidden must not hide the others.
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            capability = nvml.nvmlDeviceGetCudaComputeCapability(handle)
            gpu = _read_gpu(nvml, handle, capability)
            instances = list(_read_mig_instances(nvml, handle, gpu))
            # Given a partitioned GPU, CUDA uses its first instance.
            devices.append(_Device((gpu.uuid,), index, instances[0].gpu if instances else gpu))
            devices += instances
    return devices


def _read_mig_instances(nvml: Any, parent_handle: Any, parent: Gpu) -> Iterator[_Device]:
    try:
        max_instance_count = nvml.nvmlDeviceGetMaxMigDeviceCount(parent_handle)
    except nvml.NVMLError:
        return
    for index in range(max_instance_count):
        with suppress(nvml.NVMLError):  # No instance has this index.
            handle = nvml.nvmlDeviceGetMigDeviceHandleByIndex(parent_handle, index)
            gpu = _read_gpu(nvml, handle, parent.compute_capability)
            gpu_instance = nvml.nvmlDeviceGetGpuInstanceId(handle)
            compute_instance = nvml.nvmlDeviceGetComputeInstanceId(handle)
            legacy_name = f"MIG-{parent.uuid}/{gpu_instance}/{compute_instance}"
            yield _Device((gpu.uuid, legacy_name), None, gpu)


def _read_gpu(nvml: Any, handle: Any, compute_capability: tuple[int, int]) -> Gpu:
    total_bytes = free_bytes = 0
    with suppress(nvml.NVMLError):
        memory = nvml.nvmlDeviceGetMemoryInfo(handle)
        total_bytes, free_bytes = memory.total, memory.free
    name, uuid = nvml.nvmlDeviceGetName(handle), nvml.nvmlDeviceGetUUID(handle)
    return Gpu(name, uuid, total_bytes, free_bytes, compute_capability)
