"""The choice of device and precision, and transfers to that device."""

from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_BYTE_ALIGNMENT = 16


def get_default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def disable_tf32() -> None:
    """By default, cuDNN rounds float32 operands to the 10 bits of TF32."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False


def select_fastest_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the processor has instructions for it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    capabilities = torch.cpu.get_capabilities()
    native = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native else torch.float32


def to_device(values: NDArray[Any], device: torch.device) -> Tensor:
    """Copies `values` through pinned memory, so that the host never waits for a GPU."""
    tensor = torch.from_numpy(values)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def to_device_together(arrays: list[NDArray[Any]], device: torch.device) -> list[Tensor]:
    """`to_device` for several arrays, with one transfer. The results are views of one storage."""
    tensors = [torch.from_numpy(array) for array in arrays]
    if device.type == "cpu":
        return tensors
    sizes = [-(-array.nbytes // _BYTE_ALIGNMENT) * _BYTE_ALIGNMENT for array in arrays]
    starts = list(accumulate(sizes, initial=0))
    staging = torch.empty(starts[-1], dtype=torch.uint8, pin_memory=device.type == "cuda")
    buffer = staging.numpy()
    for array, start in zip(arrays, starts, strict=False):
        np.ndarray(array.shape, array.dtype, buffer, start)[...] = array
    uploaded = staging.to(device, non_blocking=True)
    return [
        uploaded[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        for tensor, start in zip(tensors, starts, strict=False)
    ]
