"""One resident copy of the features, which one process holds and others on its GPU read."""

from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import torch
from torch import Tensor

from cvl_sweep.data.store.store import Store
from cvl_sweep.training.inputs.feature_bank import fits_on_gpu, upload_features

_CHECKED_IMAGE_COUNT = 64


class ResidentFeatures:
    """The features of the store in `store_directory`, on `device`.

    On a GPU they are shared by CUDA IPC, and on a CPU through shared memory. A reader's tensor is
    valid only while this object lives.
    """

    def __init__(self, store_directory: Path, device: torch.device) -> None:
        regions = torch.from_numpy(Store.open(store_directory).open_regions().map())
        if device.type == "cuda" and not fits_on_gpu(
            regions.nbytes, *torch.cuda.mem_get_info(device), 1
        ):
            raise MemoryError(f"{regions.nbytes / 2**30:.1f} GiB of features do not fit on the GPU")
        # The default strategy passes descriptors, and only to this process's own children.
        torch.multiprocessing.set_sharing_strategy("file_system")
        self._regions = upload_features(regions, device)

    def export_handle(self) -> bytes:
        """Returns what one other process passes to `open_handle`."""
        return bytes(ForkingPickler.dumps(self._regions))


def open_handle(handle: bytes, store: Store) -> Tensor:
    """Returns the shared features. Raises RuntimeError if a sample differs from the store's."""
    shared: Tensor = ForkingPickler.loads(handle)
    expected = torch.from_numpy(store.open_regions().map())
    rows = slice(None, None, -(-len(expected) // _CHECKED_IMAGE_COUNT))
    if not torch.equal(shared[rows].cpu(), expected[rows]):
        raise RuntimeError("the shared features differ from the store's")
    return shared
