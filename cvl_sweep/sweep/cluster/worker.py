"""A Ray worker that runs trial after trial, keeping the dataset loaded between them."""

import gc
import os
import socket
import sys
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import ray
from ray import tune

from cvl_sweep.data.store.staging import StoreSource
from cvl_sweep.data.store.store import Store
from cvl_sweep.errors import RunError, UserError
from cvl_sweep.results.directory import HANG, SPEC, SweepDirectory
from cvl_sweep.results.epoch import Epoch
from cvl_sweep.spec.loading.load import format_spec
from cvl_sweep.spec.space import Spec
from cvl_sweep.sweep.cluster.feature_cache import get_node_cache, get_result
from cvl_sweep.sweep.cluster.feature_holder import FeatureHolderClient
from cvl_sweep.sweep.cluster.placement import Placement
from cvl_sweep.sweep.cluster.recovery.trial_error import TrialError
from cvl_sweep.sweep.cluster.recovery.watchdog import start_watchdog
from cvl_sweep.utils.files import write_text
from cvl_sweep.utils.machine import (
    get_private_memory_bytes,
    pause_garbage_collection,
    release_freed_memory,
)

if TYPE_CHECKING:  # The driver imports this module, and has no use for torch.
    from cvl_sweep.training.inputs.dataset import Dataset
    from cvl_sweep.training.trial import Trial

TASK, REPORT = "task", "report"
PEAK_MEMORY, PEAK_GPU_MEMORY = "peak_memory_bytes", "peak_gpu_memory_bytes"


@dataclass(frozen=True)
class TrialTask:
    """All that a worker needs to start or resume one trial."""

    trial_number: int
    spec: Spec  # Of this trial alone.
    recorded_epochs: tuple[Epoch, ...]
    recorded_worker: dict[str, Any]  # `Report.worker` of the last recorded epoch.
    shared_epoch_count: int
    sweep: SweepDirectory
    source: StoreSource
    placement: Placement
    hang_timeout_seconds: float
    use_graphs: bool
    shares_features: bool
    decision_epochs: tuple[int, ...]

    @property
    def directory(self) -> Path:
        return self.sweep.get_trial_directory(self.trial_number)

    def __deepcopy__(self, memo: object) -> Self:
        """Tune copies each trial's config several times, which an immutable task does not need."""
        return self


@dataclass(frozen=True)
class Report:
    """The result of one step, with a description of the worker and its resource usage."""

    outcome: Epoch | TrialError
    worker: dict[str, Any]


class TrialWorker(tune.Trainable):
    """Each step trains one epoch. Errors are reported, not raised, so that Tune reuses the worker.

    After reporting an error that is fatal to it, the worker exits on its next step.
    """

    def setup(self, config: dict[str, Any]) -> None:
        self._dataset: Dataset | None = None
        self._fatal_exception: Exception | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._task: TrialTask = new_config[TASK]
        self._epoch_number = len(self._task.recorded_epochs)
        self._trial: Trial | None = None
        self._peaks = {
            name: self._task.recorded_worker.get(name, 0) for name in (PEAK_MEMORY, PEAK_GPU_MEMORY)
        }
        return True

    def get_auto_filled_metrics(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        """Omits the config, which Tune would send back to the driver with every result."""
        metrics = super().get_auto_filled_metrics(*arguments, **options)
        metrics.pop("config", None)
        return metrics

    def step(self) -> dict[str, Report]:
        if self._fatal_exception is not None:
            os._exit(1)  # A normal exit runs destructors, which can hang on a broken CUDA context.
        try:
            dataset = self._load_dataset()
        except UserError as exception:
            return {REPORT: Report(TrialError("node", str(exception)), {})}
        except Exception as exception:
            error = self._handle_exception(exception)
            if not error.is_fatal_to_worker:
                raise  # Tune discards a worker that raises.
            return {REPORT: Report(error, {})}
        outcome: Epoch | TrialError
        try:
            outcome = self._train_next_epoch(dataset)
        except Exception as exception:
            outcome = self._handle_exception(exception)
        if isinstance(outcome, TrialError) and not outcome.is_fatal_to_worker:
            self._trial = None
            gc.collect()  # The traceback held the trial's tensors.
        return {REPORT: Report(outcome, self._describe_worker(dataset))}

    def _describe_worker(self, dataset: "Dataset") -> dict[str, Any]:
        if self._fatal_exception is None:
            for name, byte_count in _measure_memory_usage(dataset).items():
                self._peaks[name] = max(self._peaks[name], byte_count)
        return {
            "worker": f"{socket.gethostname()}:{os.getpid()}",
            "node": ray.get_runtime_context().get_node_id()[:8],
            "device": dataset.features.device.type,
            "gpu": ",".join(map(str, ray.get_gpu_ids())),
            "cpus": self._task.placement.cpus,
            "gpus": float(self._task.placement.gpus),
            **self._peaks,
            **(self._trial.trainer.describe_execution() if self._trial else {}),
        }

    def _handle_exception(self, exception: Exception) -> TrialError:
        from cvl_sweep.training.process import is_device_usable

        error = TrialError.from_exception(exception)
        if not error.is_fatal_to_worker and self._dataset is not None:
            # Kernels run asynchronously, so the exception may not mention their failure.
            is_usable = is_device_usable(self._dataset.features.device)
            error = error if is_usable else replace(error, error_type="device")
        if error.is_fatal_to_worker:
            self._fatal_exception = exception  # Keeps its tensors: freeing them could abort.
        if error.is_fatal_to_worker or not isinstance(exception, RunError | UserError):
            traceback.print_exception(exception)
        return error

    def _train_next_epoch(self, dataset: "Dataset") -> Epoch:
        from cvl_sweep.training.trial import Trial
        from cvl_sweep.training.warmup_cache import WarmupCache

        task = self._task
        self._epoch_number += 1
        if self._trial is None:
            _reset_memory_usage(dataset)
            # Not written by the driver, where YAML would take a third of its CPU time.
            write_text(task.directory / SPEC, format_spec(task.spec))
            self._trial = Trial(
                task.spec.trial,
                dataset,
                task.directory,
                task.spec.sweep.objective,
                task.recorded_epochs,
                WarmupCache(task.sweep.warmup_cache, task.shared_epoch_count),
                decision_epochs=task.decision_epochs,
                use_graphs=task.use_graphs,
            )
        trial = self._trial
        with start_watchdog(
            task.hang_timeout_seconds, task.directory / HANG
        ) as trial.trainer.on_batch:
            return trial.train_to_epoch(self._epoch_number)

    def _load_dataset(self) -> "Dataset":
        if self._dataset is None:
            task, placement = self._task, self._task.placement
            if not task.directory.is_dir():
                raise UserError(
                    f"{task.sweep.path}: cannot be seen from the node {socket.gethostname()}. "
                    "Give --out a directory on a volume that every node mounts at the same path."
                )
            self._cache = get_node_cache(ray.get_runtime_context().get_node_id(), task.source)
            store = Store.open(get_result(self._cache.get_directory.remote()))
            if store.manifest.fingerprint != task.source.fingerprint:
                raise UserError(
                    f"{store.directory}: was replaced while the sweep ran. Put it back."
                )
            # Before torch is imported, so that the holder imports it at the same time.
            holder = FeatureHolderClient(self._cache) if task.shares_features else None
            with pause_garbage_collection():  # Collections take a quarter of torch's import.
                from cvl_sweep.training.inputs.dataset import Dataset
                from cvl_sweep.training.process import prepare_process

            sys.path.insert(0, str(task.sweep.code))
            device, _ = prepare_process(use_gpu=placement.gpus > 0, threads=placement.cpus)
            if placement.gpus and device.type != "cuda":
                _report_missing_gpu()
            shared = holder.open_features(store) if holder else None
            self._dataset = Dataset.load(
                store, device, placement.gpus, shared, task.source.cache_dir
            )
            if holder and shared is not None:
                self._dataset.features.verify_source = holder.verify_alive
            elif holder:
                self._dataset.features.sharing_obstacle = holder.error_message
            gc.freeze()  # Later collections then skip the libraries' objects.
        return self._dataset


def _reset_memory_usage(dataset: "Dataset") -> None:
    """Releases the previous trial's memory, so that the next trial's peaks do not include it."""
    import torch

    gc.collect()
    release_freed_memory()
    if dataset.features.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(dataset.features.device)


def _measure_memory_usage(dataset: "Dataset") -> dict[str, int]:
    """After `keep_freed_memory`, host memory never shrinks, so its current size is its peak."""
    import torch

    device = dataset.features.device
    gpu_bytes = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else 0
    return {PEAK_MEMORY: get_private_memory_bytes(), PEAK_GPU_MEMORY: gpu_bytes}


def _report_missing_gpu() -> None:
    """Raises UserError in a pod. Elsewhere, `ray start --num-gpus` may declare logical GPUs."""
    message = f"Ray assigned a GPU on {socket.gethostname()}, but NVIDIA's driver reports none."
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        raise UserError(
            f"{message} Check that the node has the driver, and that the pod's LD_LIBRARY_PATH "
            "includes it. To train on the CPU instead, set resources.gpus_per_trial to 0."
        )
    print(f"{message} This worker trains on the CPU.", flush=True)
