"""Which GPUs are visible, and whether the installed torch supports them."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from cvl_sweep.utils import gpu_support
from cvl_sweep.utils.gpu_support import CUDA_BUILDS, TorchBuild, find_gpu_problem, read_torch_build
from cvl_sweep.utils.gpus import Driver, Gpu, get_driver, list_visible_gpus
from tests.nvml import GIB, FakeGpu, install_fake_nvml
from tests.processes import build_set_options
from tests.samples import ROOT, write_spec

V100 = FakeGpu("GPU-70", name="Tesla V100", capability=(7, 0))
B200 = FakeGpu("GPU-100", name="NVIDIA B200", capability=(10, 0))
without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this GPU")


@pytest.fixture(autouse=True)
def _unset_visible_devices(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_gpu_and_driver_fields(monkeypatch):
    gpus = FakeGpu(), FakeGpu("GPU-lost", is_lost=True), FakeGpu("GPU-unified", free_gib=None)
    install_fake_nvml(monkeypatch.setattr, *gpus, driver_version="570.86", cuda_version=12080)
    assert get_driver() == Driver("570.86", (12, 8))
    assert list_visible_gpus() == [
        Gpu("NVIDIA H100", "GPU-aa11", 80 * GIB, 70 * GIB, (9, 0)),
        Gpu("NVIDIA H100", "GPU-unified", 0, 0, (9, 0)),
    ]


def test_no_gpus_without_driver_or_pynvml(monkeypatch):
    install_fake_nvml(monkeypatch.setattr, FakeGpu(), driver_version=None)
    assert (list_visible_gpus(), get_driver(), find_gpu_problem()) == ([], None, None)
    install_fake_nvml(monkeypatch.setattr, FakeGpu())
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert (list_visible_gpus(), get_driver(), find_gpu_problem()) == ([], None, None)


@pytest.mark.parametrize(
    ("selection", "expected_free_gib"),
    [
        (None, [10, 20, 3]),
        *((hidden, []) for hidden in ("", "-1", "NoDevFiles", "3", "0,0", "GPU-aa", "GPU-cc")),
        ("1, 0", [20, 10]),
        ("1,-1,0", [20]),
        ("0,7,1", [10]),
        ("1gpu", [20]),
        ("GPU-aa22,GPU-aa1", [20, 10]),
        ("GPU-aa22,GPU-aa,GPU-aa11", [20]),
        ("2", [3]),
        ("MIG-dd44", [4]),
        ("MIG-cc", [3]),
        ("MIG-GPU-bb33/2/0", [4]),
    ],
)
def test_cuda_visible_devices_selects_gpus(monkeypatch, selection, expected_free_gib):
    instances = FakeGpu("MIG-cc33", 3), FakeGpu("MIG-dd44", 4)
    gpus = (
        FakeGpu("GPU-aa11", 10),
        FakeGpu("GPU-aa22", 20),
        FakeGpu("GPU-bb33", instances=instances),
    )
    install_fake_nvml(monkeypatch.setattr, *gpus)
    if selection is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", selection)
    assert [gpu.free_bytes / GIB for gpu in list_visible_gpus()] == expected_free_gib


def test_build_metadata_matches_torch():
    assert read_torch_build().version == torch.__version__
    assert (read_torch_build().cuda_version is None) == (torch.version.cuda is None)
    if torch.__version__.startswith(gpu_support.TORCH_RELEASE):
        builds = {f"{major}.{minor}": hosts for (major, minor), hosts in CUDA_BUILDS.items()}
        assert builds == torch.cuda.PYTORCH_RELEASES_CODE_CC


@pytest.fixture
def set_torch_build(monkeypatch):
    def set_build(cuda_version, *, can_run_kernels=False):
        build = TorchBuild("2.13.0" if cuda_version else "2.13.0+cpu", cuda_version)
        monkeypatch.setattr(gpu_support, "read_torch_build", lambda: build)
        monkeypatch.setattr(gpu_support, "_can_run_kernels", lambda gpu_count: can_run_kernels)
        monkeypatch.setattr("platform.machine", lambda: "x86_64")

    return set_build


@pytest.mark.parametrize(
    ("gpu", "driver_cuda", "torch_cuda", "expected_phrases"),
    [
        (FakeGpu(), 13000, (13, 0), None),
        (FakeGpu(), 12020, (12, 9), None),
        (FakeGpu(capability=(8, 9)), 13000, (13, 0), None),
        (FakeGpu(), 13010, None, ["not a CUDA build", "+cu130 "]),
        (FakeGpu(), 12080, (13, 0), ["built for CUDA 13.0", "only CUDA 12.8", "+cu126 "]),
        (FakeGpu(), 12020, (13, 0), ["Install a CUDA build", "+cu126 "]),
        (FakeGpu(), 11080, (13, 0), ["Upgrade the driver to 525", "+cu126 "]),
        (V100, 13000, (13, 0), ["Tesla V100", "compute capability 7.0", "+cu126 "]),
        (B200, 12080, (12, 6), ["compute capability 10.0", "+cu129 "]),
        (FakeGpu(capability=(3, 7)), 11040, (13, 0), ["No CUDA build"]),
    ],
)
def test_problem_names_cause_and_install_command(
    monkeypatch, set_torch_build, gpu, driver_cuda, torch_cuda, expected_phrases
):
    install_fake_nvml(monkeypatch.setattr, gpu, cuda_version=driver_cuda)
    set_torch_build(torch_cuda)
    problem = find_gpu_problem()
    assert (problem is None) == (expected_phrases is None)
    for phrase in expected_phrases or ():
        assert phrase in problem


def test_torch_overrules_metadata(monkeypatch, set_torch_build):
    install_fake_nvml(monkeypatch.setattr, B200, V100)
    set_torch_build((13, 0))
    assert "CUDA_VISIBLE_DEVICES" in find_gpu_problem()
    assert find_gpu_problem(first_only=True) is None
    assert find_gpu_problem(arch_list=["sm_70", "compute_90"]) is None
    assert "capability 10.0" in find_gpu_problem(arch_list=["sm_70", "sm_90a"])
    set_torch_build((13, 0), can_run_kernels=True)
    assert find_gpu_problem() is None


@without_cuda
def test_check_does_not_import_torch():
    script = (
        "import sys; from tests.nvml import *; from cvl_sweep.utils import gpu_support\n"
        "install_fake_nvml(setattr, FakeGpu(capability=(3, 7)))\n"
        "assert gpu_support.find_gpu_problem() and not gpu_support._can_run_kernels(1)\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT) == b"False\n"


@without_cuda
def test_commands_refuse_unsupported_gpu(cli, small_store, monkeypatch):
    install_fake_nvml(monkeypatch.setattr, V100)
    spec = [write_spec(small_store), *build_set_options("train.epochs=2")]
    install = "pip install torch==2.13.0+cu126 --index-url https://download.pytorch.org/whl/cu126"
    for command in (["run"], ["run", "--dry-run"], ["train"]):
        assert cli(*command, *spec).assert_refused("cannot use", install, "gpus_per_trial")
    assert not Path("sweeps").exists()
    assert (
        cli("run", *spec, "--dry-run", *build_set_options("resources.gpus_per_trial=0")).code == 0
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert cli("train", *spec).code == 0
