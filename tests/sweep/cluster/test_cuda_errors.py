"""CUDA's errors: how they are classified, and that real Ray workers are replaced after them."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import torch

from cvl_sweep.errors import GraphCaptureError, RunError
from cvl_sweep.sweep.cluster.recovery.trial_error import TrialError
from tests.processes import assert_mlflow_matches, build_set_options, read_rows, run_command
from tests.samples import ROOT, write_spec

DIRECTORY = "sweeps/tiny"
# Python runs this in every process. Only a worker imports that module, just before it loads data.
SITECUSTOMIZE = """
import sys

def patch_on_import(event, arguments):
    if event == "import" and arguments[0] == "cvl_sweep.training.process":
        import faulty
        faulty.patch_worker()

sys.addaudithook(patch_on_import)
"""


@pytest.mark.parametrize(
    ("message", "expected_type"),
    [
        ("CUDA error: device-side assert triggered", "device"),
        ("CUDA error: an illegal memory access was encountered", "device"),
        ("CUDA error: unspecified launch failure", "device"),
        ("CUDA error: uncorrectable ECC error encountered", "device"),
        (
            "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm()`",
            "device",
        ),
        ("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", "device"),
        ("CUDA driver error: misaligned address", "device"),
        ("Triton Error [CUDA]: an illegal memory access was encountered", "device"),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", "memory"),
        ("CUDA error: out of memory", "memory"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "memory"),
        ("cuDNN error: CUDNN_STATUS_ALLOC_FAILED", "memory"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "memory"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED", "memory"),
        ("Triton Error [CUDA]: out of memory", "memory"),
        ("CUDA driver error: out of memory", "memory"),
        ("Expected all tensors to be on the same device, but found cuda:0 and cpu", "failure"),
        ("out of resource: shared memory, Required: 131072, Hardware limit: 101376", "failure"),
    ],
)
def test_error_is_classified_by_message_even_when_wrapped(message, expected_type):
    error, wrapper = RuntimeError(message), ValueError("The step failed.")
    wrapper.__cause__ = error
    assert TrialError.from_exception(error) == TrialError(expected_type, f"RuntimeError: {message}")
    assert TrialError.from_exception(wrapper).error_type == expected_type


def test_error_is_classified_by_class():
    capture_error = GraphCaptureError("Capture failed.")
    capture_error.__cause__ = torch.OutOfMemoryError("CUDA out of memory.")
    disk_error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    errors = capture_error, torch.AcceleratorError("unknown"), disk_error, RunError("NaN")
    error_types = [TrialError.from_exception(error).error_type for error in errors]
    assert error_types == ["capture", "device", "disk", "failure"]


def read_integers(path):
    return list(map(int, Path(path).read_text().split()))


@pytest.mark.cluster
def test_broken_workers_are_replaced_and_lose_no_trial(small_store):
    shutil.copy(ROOT / "tests/faulty.py", ".")
    Path("sitecustomize.py").write_text(SITECUSTOMIZE)
    import_path = os.pathsep.join([str(Path.cwd()), str(ROOT)])
    environment = {"PYTHONPATH": import_path, "LOAD_FAULT_MARKER": f"{Path.cwd()}/load.pids"}
    faults = ("once", "always", "capture", "none")
    include = ", ".join(f"{{method.args.fault: {fault}}}" for fault in faults)
    output = run_command(
        *("run", write_spec(small_store)),
        *build_set_options(
            "method.name=faulty:StickyFault", f"method.args.marker_directory={Path.cwd()}"
        ),
        *build_set_options("search.method.args.fault=[none]", f"sweep.include=[{include}]"),
        *build_set_options("model.backbone=gru", "sweep.trials=5", "sweep.scheduler=none"),
        *build_set_options("resources.max_concurrent=1", "resources.cpus_per_trial=1"),
        env=os.environ | environment,
    ).stdout
    once, control, always, capture, healthy = read_rows(DIRECTORY)
    assert {row["state"] for row in (once, control, capture, healthy)} == {"complete"}
    assert (always["state"], always["epochs"]) == ("failed", 2)
    assert "3 times: AcceleratorError: CUDA error: an illegal memory access" in always["reason"]

    assert read_integers("once.epochs") == read_integers("capture.epochs") == [1, 2, 3, 3, 4]
    assert read_integers("always.epochs") == [1, 2, 3, 3, 3]
    assert once["test/accuracy"] == capture["test/accuracy"] == healthy["test/accuracy"]
    broken_pids = [pid for path in Path().glob("*.pids") for pid in set(read_integers(path))]
    assert len(set(broken_pids)) == len(broken_pids) == 6
    assert not Path("survivors").exists()
    assert output.count("Trial 0 is retried on a new worker after AcceleratorError") == 2
    assert "Trial 3 is retried on a new worker, without CUDA graphs" in output
    assert "--retry-failed" in output
    assert_mlflow_matches(DIRECTORY)
