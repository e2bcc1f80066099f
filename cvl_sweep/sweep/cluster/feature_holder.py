"""One actor for each GPU holds the resident features, which all of that GPU's trials read."""

import os
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
import ray

from cvl_sweep.data.store.store import Store
from cvl_sweep.errors import FeatureHolderError, summarize_error

if TYPE_CHECKING:
    from torch import Tensor

    from cvl_sweep.training.inputs.shared_features import ResidentFeatures

IDLE_TIMEOUT_SECONDS = 20  # Longer than the replacement of a worker takes.
_ATTEMPT_COUNT = 2  # The first attempt detects whether an earlier holder is alive.


class FeatureHolder:
    """Exits once it has no readers, as Ray may then give its GPU to another job."""

    def __init__(self, store_directory: Path, visible_devices: str) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_devices
        self._store_directory = store_directory
        self._features: ResidentFeatures | None = None
        self._readers: list[psutil.Process] = []
        threading.Thread(target=self._exit_when_idle, daemon=True).start()

    def export_handle(self, reader_pid: int) -> bytes:
        self._readers.append(psutil.Process(reader_pid))
        from cvl_sweep.training.inputs.shared_features import ResidentFeatures
        from cvl_sweep.utils.hardware import get_default_device

        if self._features is None:
            self._features = ResidentFeatures(self._store_directory, get_default_device())
        return self._features.export_handle()

    def ping(self) -> None:
        pass

    def _exit_when_idle(self) -> None:
        idle_seconds = 0
        while idle_seconds < IDLE_TIMEOUT_SECONDS:
            time.sleep(1)
            is_in_use = any(reader.is_running() for reader in self._readers)
            idle_seconds = 0 if is_in_use else idle_seconds + 1
        os._exit(0)


class FeatureHolderClient:
    """A worker's connection to its GPU's holder, which starts loading when this is created."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache
        self.error_message: str | None = None
        self._request_handle(dead_holder=None)

    def _request_handle(self, dead_holder: Any) -> None:
        visible_devices = os.environ["CUDA_VISIBLE_DEVICES"]
        self._holder = ray.get(self._cache.get_holder.remote(visible_devices, dead_holder))
        self._handle = self._holder.export_handle.remote(os.getpid())

    def open_features(self, store: Store) -> "Tensor | None":
        """Returns the shared features, or sets `error_message` and returns None."""
        from cvl_sweep.training.inputs.shared_features import open_handle

        for _ in range(_ATTEMPT_COUNT):
            try:
                return open_handle(ray.get(self._handle), store)
            except (ray.exceptions.RayError, RuntimeError) as error:
                self.error_message = summarize_error(getattr(error, "cause", None) or error)
            try:
                self.verify_alive()
                break
            except FeatureHolderError:
                self._request_handle(dead_holder=self._holder)
        return None

    def verify_alive(self) -> None:
        """CUDA leaves shared memory undefined once its owner has exited."""
        try:
            ray.get(self._holder.ping.remote())
        except ray.exceptions.RayError:
            raise FeatureHolderError("the process that held the features has exited") from None
