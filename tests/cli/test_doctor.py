import json
import os

import pytest
import torch

from cvl_sweep.sweep import doctor
from tests.nvml import FakeGpu, install_fake_nvml
from tests.processes import find_free_port, run_command


@pytest.mark.cluster
def test_doctor_runs_every_check_and_fails_on_unreachable_mlflow(small_store):
    uri = f"http://user:secret@127.0.0.1:{find_free_port()}"
    arguments = "doctor", "--data", small_store, "--json"
    result = run_command(*arguments, env=os.environ | {"MLFLOW_TRACKING_URI": uri}, expect=1)
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert [name for name, check in checks.items() if not check["passed"]] == ["MLflow"]
    assert {"memory", "disk", "trials", "Ray", "training"} <= checks.keys()
    assert ("GPU against CPU, float32" in checks) == torch.cuda.is_available()
    assert "questions per second" in checks["training"]["detail"]
    assert "secret" not in result.stdout + result.stderr


def test_doctor_counts_trials_beside_one_copy_of_features(monkeypatch):
    monkeypatch.setenv("CVL_SWEEP_CPUS", "16")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    install_fake_nvml(monkeypatch.setattr, FakeGpu("GPU-0", 79))
    check = next(check for check in doctor.run_checks(None) if check.name == "trials")
    assert "2 at a time" in check.detail
    assert "holds 12 beside VQA-CP's 16.9 GiB" in check.detail


def test_doctor_refuses_missing_store(cli):
    assert cli("doctor", "--data", "absent").assert_refused("absent")
