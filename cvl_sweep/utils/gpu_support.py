"""Whether the installed torch can use this machine's GPUs, and how to install a build that can.

It never imports torch, which takes over a second.
"""

import importlib.util
import platform
import re
import runpy
import socket
import subprocess
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cvl_sweep.errors import UserError
from cvl_sweep.utils.gpus import Driver, Gpu, get_driver, list_visible_gpus

Version = tuple[int, int]

TORCH_RELEASE = "2.13.0"
# The compute capabilities that each CUDA build of TORCH_RELEASE is compiled for, by host.
CUDA_BUILDS: dict[Version, dict[str, set[int]]] = {
    (12, 6): {"x86_64": {50, 60, 70, 75, 80, 86, 90}, "aarch64": {80, 90}},
    (12, 9): {"x86_64": {75, 80, 86, 90, 100, 120}, "aarch64": {80, 90, 100, 120}},
    (13, 0): {"x86_64": {75, 80, 86, 90, 100, 120}, "aarch64": {80, 90, 100, 110, 120}},
    (13, 2): {"x86_64": {75, 80, 86, 90, 100, 120}, "aarch64": {80, 90, 100, 110, 120}},
}
_MIN_DRIVER_VERSIONS = {12: 525, 13: 580}  # By CUDA's major version.
_PROBE_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class TorchBuild:
    version: str
    cuda_version: Version | None


def read_torch_build() -> TorchBuild:
    """Reads `torch/version.py`, which holds only constants, without importing its package."""
    package = importlib.util.find_spec("torch")
    if package is None or package.origin is None:
        return TorchBuild("(not installed)", None)
    constants = runpy.run_path(str(Path(package.origin).with_name("version.py")))
    if not constants["cuda"]:
        return TorchBuild(constants["__version__"], None)
    major, minor = map(int, constants["cuda"].split(".")[:2])
    return TorchBuild(constants["__version__"], (major, minor))


def require_gpu_support(*, first_only: bool = False, arch_list: Sequence[str] = ()) -> None:
    """Raises UserError with the message of `find_gpu_problem`, if there is one."""
    if problem := find_gpu_problem(first_only=first_only, arch_list=arch_list):
        raise UserError(problem)


def find_gpu_problem(*, first_only: bool = False, arch_list: Sequence[str] = ()) -> str | None:
    """Returns why torch cannot use a visible GPU and how to fix that; None if it can or none is.

    Args:
        first_only: Check only the first visible GPU, on which a single process trains.
        arch_list: `torch.cuda.get_arch_list()`, from a caller that has imported torch. The
            default is that of the published build for torch's CUDA version.
    """
    gpus = list_visible_gpus()[: 1 if first_only else None]
    if not gpus:
        return None
    build, driver = read_torch_build(), get_driver()
    cause = _find_cause(build, driver, gpus, arch_list)
    # Metadata misses custom builds and NVIDIA's forward compatibility, so torch confirms a refusal.
    if cause is None or (not build.version.endswith("+cpu") and _can_run_kernels(len(gpus))):
        return None
    return describe_gpu_problem(cause, gpus)


def describe_gpu_problem(cause: str, gpus: Sequence[Gpu]) -> str:
    """Returns the error message for `gpus`. `cause` is a clause that follows "because"."""
    names = ", ".join(dict.fromkeys(gpu.name for gpu in gpus))
    return (
        f"torch {read_torch_build().version} cannot use the GPU of {socket.gethostname()} "
        f"({names}), because {cause}. {_describe_fix(get_driver(), gpus)}\n"
        "To train on the CPU instead, set resources.gpus_per_trial to 0."
    )


def _find_cause(
    build: TorchBuild, driver: Driver | None, gpus: Sequence[Gpu], arch_list: Sequence[str]
) -> str | None:
    if build.cuda_version is None:
        return "it is not a CUDA build"
    if driver and not _is_driver_compatible(driver, build.cuda_version):
        return (
            f"it is built for CUDA {_format_version(build.cuda_version)}, and driver "
            f"{driver.version} supports only CUDA {_format_version(driver.cuda_version)}"
        )
    architectures = arch_list or _get_published_arch_list(build.cuda_version)
    for gpu in gpus:
        if architectures and not _has_kernels(architectures, gpu):
            capability = _format_version(gpu.compute_capability)
            return f"it has no kernels for compute capability {capability}"
    return None


def _describe_fix(driver: Driver | None, gpus: Sequence[Gpu]) -> str:
    builds = [
        cuda_version
        for cuda_version in CUDA_BUILDS
        if all(_has_kernels(_get_published_arch_list(cuda_version), gpu) for gpu in gpus)
    ]
    if not builds:
        return (
            f"No CUDA build of torch {TORCH_RELEASE} supports all the visible GPUs. "
            "Select others with CUDA_VISIBLE_DEVICES."
        )
    # Prefer a build that is no newer than the driver, as a newer one cannot compile PTX with it.
    chosen = max(
        (build for build in builds if driver and build <= driver.cuda_version), default=min(builds)
    )
    action = "Install a CUDA build that supports it"
    if driver and not _is_driver_compatible(driver, chosen):
        action = f"Upgrade the driver to {_MIN_DRIVER_VERSIONS[chosen[0]]} or later, and then run"
    tag = f"cu{chosen[0]}{chosen[1]}"
    return (
        f"{action}:\n  pip install torch=={TORCH_RELEASE}+{tag} "
        f"--index-url https://download.pytorch.org/whl/{tag}"
    )


def _is_driver_compatible(driver: Driver, cuda_version: Version) -> bool:
    """A driver runs every minor version of the CUDA major versions that it supports."""
    return driver.cuda_version[0] >= cuda_version[0]


def _get_published_arch_list(cuda_version: Version) -> list[str]:
    host = "aarch64" if platform.machine() == "aarch64" else "x86_64"
    return [f"sm_{capability}" for capability in CUDA_BUILDS.get(cuda_version, {}).get(host, ())]


def _has_kernels(arch_list: Collection[str], gpu: Gpu) -> bool:
    """Machine code (`sm_`) runs on later minor versions, and PTX (`compute_`) on all later ones."""
    for code_type, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(arch_list)):
        is_same_major = int(major) == gpu.compute_capability[0]
        if (int(major), int(minor)) <= gpu.compute_capability and (
            code_type == "compute" or is_same_major
        ):
            return True
    return False


def _can_run_kernels(gpu_count: int) -> bool:
    script = (
        f"import torch\nfor index in range({gpu_count}): "
        "torch.ones(1, device=torch.device('cuda', index)).item()"
    )
    with suppress(subprocess.TimeoutExpired):
        command = [sys.executable, "-P", "-c", script]
        probe = subprocess.run(command, capture_output=True, timeout=_PROBE_TIMEOUT_SECONDS)
        return probe.returncode == 0
    return False


def _format_version(version: Version) -> str:
    return f"{version[0]}.{version[1]}"
