"""Checks whether this machine can run a sweep, and how large a one."""

import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import psutil

from cvl_sweep import __version__
from cvl_sweep.data.store.store import REGIONS, Store
from cvl_sweep.errors import UserError, redact_credentials
from cvl_sweep.results.check import Check
from cvl_sweep.spec.sweep_config import ResourcesConfig, SweepConfig
from cvl_sweep.sweep.cluster.environment import configure_ray
from cvl_sweep.sweep.cluster.logs import redirect_logs
from cvl_sweep.sweep.cluster.placement import PlacementPolicy, count_fitting_trials
from cvl_sweep.tracking.client import connect
from cvl_sweep.tracking.location import get_directory_uri
from cvl_sweep.utils.gpu_support import find_gpu_problem, read_torch_build
from cvl_sweep.utils.gpus import get_driver, list_visible_gpus
from cvl_sweep.utils.machine import count_usable_cpus

VQACP_FEATURE_BYTES = 123_287 * 36 * 2048 * 2  # COCO's training and validation images.


def run_checks(store_directory: Path | None) -> Iterator[Check]:
    """Yields each check as it ends. The trial count is for that store, or else for VQA-CP."""
    feature_bytes = VQACP_FEATURE_BYTES
    if store_directory:
        feature_bytes = Store.open(store_directory).manifest.sizes[REGIONS]
    yield from _check_hardware()
    yield _check_capacity(feature_bytes, str(store_directory or "VQA-CP"))
    with tempfile.TemporaryDirectory() as temp_directory:
        for name, probe in (("Ray", _probe_ray), ("MLflow", _probe_mlflow)):
            yield _run_probe(name, probe, Path(temp_directory))
    try:
        from cvl_sweep.training.diagnostics import check_training
        from cvl_sweep.training.process import prepare_process

        use_gpu = find_gpu_problem(first_only=True) is None
        yield from check_training(prepare_process(use_gpu=use_gpu)[0])
    except Exception as error:
        yield Check("training", False, _describe_error(error))


def _format_bytes(byte_count: int) -> str:
    return f"{byte_count / 2**30:,.1f} GiB"


def _describe_error(error: Exception) -> str:
    text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return redact_credentials(text)


def _check_hardware() -> Iterator[Check]:
    versions = f"Python {platform.python_version()}, torch {read_torch_build().version}"
    yield Check("software", True, f"cvl-sweep {__version__}, {versions}")
    memory, disk = psutil.virtual_memory(), shutil.disk_usage(".")
    yield Check("CPUs", True, f"{count_usable_cpus()} usable")
    for name, free, total in (
        ("memory", memory.available, memory.total),
        ("disk", disk.free, disk.total),
    ):
        yield Check(name, True, f"{_format_bytes(free)} free of {_format_bytes(total)}")
    if driver := get_driver():
        yield Check(
            "driver", True, "{}, for CUDA {}.{}".format(driver.version, *driver.cuda_version)
        )
    gpus = list_visible_gpus()
    for index, gpu in enumerate(gpus):
        sizes = f"{_format_bytes(gpu.free_bytes)} free of {_format_bytes(gpu.total_bytes)}"
        yield Check(f"GPU {index}", True, f"{gpu.name}, {sizes}")
    if not gpus:
        yield Check("GPUs", True, "none is visible, so trials train on the CPU")
    if problem := find_gpu_problem():
        yield Check("GPU support", False, problem)


def _check_capacity(feature_bytes: int, data_name: str) -> Check:
    gpus, policy = list_visible_gpus(), PlacementPolicy(ResourcesConfig(), SweepConfig().trials)
    free_bytes = min((gpu.free_bytes for gpu in gpus), default=0)
    nodes = [{"CPU": count_usable_cpus(), "GPU": len(gpus)}]
    placement = policy.compute_placement(nodes, feature_bytes, free_bytes)
    detail = f"{policy.count_slots(placement, nodes)} at a time, each on {placement}"
    features = f"{data_name}'s {_format_bytes(feature_bytes)} of features"
    if gpus and (trial_count := count_fitting_trials(feature_bytes, free_bytes)):
        detail += f"; a GPU's memory holds {trial_count} beside {features}"
    elif gpus:
        detail += f"; {features} do not fit on a GPU, and will stream to it"
    else:
        verb = "fit" if feature_bytes <= psutil.virtual_memory().available else "do not fit"
        detail += f"; {features} {verb} in free memory"
    return Check("trials", True, detail)


def _run_probe(name: str, probe: Callable[[Path], str], temp_directory: Path) -> Check:
    try:
        with redirect_logs(temp_directory / "log"):
            return Check(name, True, probe(temp_directory))
    except Exception as error:
        return Check(name, False, _describe_error(error))


def _probe_ray(temp_directory: Path) -> str:
    configure_ray(local=True)
    import ray

    from cvl_sweep.sweep.cluster.session import connect_ray

    with connect_ray(None, "Ray ended abruptly."):
        ray.get(ray.remote(lambda: os.getpid()).remote(), timeout=60)
        counts = {name: ray.cluster_resources().get(name, 0) for name in ("CPU", "GPU")}
    return "{}, ran a task; it counts {CPU:g} CPUs and {GPU:g} GPUs".format(
        ray.__version__, **counts
    )


def _probe_mlflow(temp_directory: Path) -> str:
    """Reads the store that MLFLOW_TRACKING_URI names, or else a new local one."""
    uri = get_directory_uri(temp_directory)
    connect(uri).search_experiments(max_results=1)
    location = "a new local store" if temp_directory.name in uri else redact_credentials(uri)
    return f"{version('mlflow')}, read {location}"
