"""Gathers region features by row, from a memory map or from the memory of a GPU."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cvl_sweep.models.batch import Images
from cvl_sweep.utils.gpus import GPU_WORKING_BYTES
from cvl_sweep.utils.hardware import to_device

_VALUES_PER_CHUNK = 600_000
_UPLOAD_CHUNK_BYTES, _UPLOAD_THREAD_COUNT = 32 << 20, 4

Location = Literal["mapped", "resident", "shared", "streamed"]


def fits_on_gpu(feature_bytes: int, free_bytes: int, total_bytes: int, fraction: float) -> bool:
    return feature_bytes + GPU_WORKING_BYTES <= min(free_bytes, fraction * total_bytes)


def upload_features(regions: Tensor, device: torch.device) -> Tensor:
    """Copies memory-mapped features to `device`. Page faults limit one thread, so several read."""
    resident = torch.empty_like(regions, device=device)
    row_count = max(1, _UPLOAD_CHUNK_BYTES // regions[0].nbytes)

    def copy_chunk(target: Tensor, source: Tensor) -> None:
        target.copy_(source.pin_memory() if target.is_cuda else source)

    with ThreadPoolExecutor(_UPLOAD_THREAD_COUNT) as pool:
        list(pool.map(copy_chunk, resident.split(row_count), regions.split(row_count)))
    return resident


class FeatureBank:
    """On a GPU the features are resident if they fit, and stream through pinned memory if not.

    Args:
        regions: (images, regions, dim), usually memory-mapped.
        counts: The number of real regions of each image.
        device: Where batches are delivered.
        gpu_fraction: The fraction of the GPU's memory that this process may use.
        shared: A copy of `regions` on `device` that another process holds, if there is one.

    Attributes:
        verify_source: Raises if what has been gathered so far cannot be trusted.
        sharing_obstacle: Why an attempt to get `shared` failed.
    """

    def __init__(
        self,
        regions: NDArray[np.float16],
        counts: NDArray[np.int32],
        device: torch.device,
        gpu_fraction: float = 1.0,
        shared: Tensor | None = None,
    ) -> None:
        self.device = device
        self.shape = regions.shape
        self.verify_source: Callable[[], None] = lambda: None
        self.sharing_obstacle: str | None = None
        # On a GPU, work on padding costs less than batches whose shapes keep changing.
        self.keeps_padding = device.type != "cpu"
        self._counts = None if counts.min() == regions.shape[1] else counts.astype(np.int64)
        self._regions = torch.from_numpy(regions)
        self.location: Location = "streamed" if device.type == "cuda" else "mapped"
        if shared is not None:
            self._regions, self.location = shared, "shared"
        elif device.type == "cuda" and fits_on_gpu(
            regions.nbytes, *torch.cuda.mem_get_info(device), gpu_fraction
        ):
            self._regions, self.location = upload_features(self._regions, device), "resident"

    def gather(
        self, rows: NDArray[np.int32], dtype: torch.dtype, *, use_kernel: bool = False
    ) -> Images:
        source, counts = self._regions, None
        if self._counts is not None:
            source = source if self.keeps_padding else source[:, : self._counts[rows].max()]
            counts = to_device(self._counts[rows], self.device)
        indices = to_device(rows.astype(np.int64), source.device)
        if self.device.type == "cpu":
            return Images(rows, _gather_on_cpu(source, indices, dtype), counts)
        if use_kernel and source.is_cuda:
            from cvl_sweep.kernels.gather import gather_rows

            return Images(rows, gather_rows(source, indices, dtype), counts)
        gathered = torch.empty(
            (len(rows), *source.shape[1:]),
            dtype=source.dtype,
            device=source.device,
            pin_memory=self.location == "streamed",
        )
        torch.index_select(source, 0, indices, out=gathered)
        return Images(rows, gathered.to(self.device, non_blocking=True).to(dtype), counts)


def _gather_on_cpu(source: Tensor, indices: Tensor, dtype: torch.dtype) -> Tensor:
    """Casts in cache-sized chunks through float32, the only vectorised cast from float16."""
    converted = torch.empty((len(indices), *source.shape[1:]), dtype=dtype)
    step = max(1, _VALUES_PER_CHUNK // source[0].numel())
    for chunk, chunk_indices in zip(converted.split(step), indices.split(step), strict=True):
        chunk.copy_(source.index_select(0, chunk_indices).float())
    return converted
