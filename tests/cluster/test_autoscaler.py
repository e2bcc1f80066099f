"""Sweeps under Ray's real autoscaler, on local nodes that each have one logical GPU."""

import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.cluster.blocking import (
    DIRECTORY,
    list_blocked_rows,
    prepare_blocking_sweep,
    unblock_trials,
)
from tests.cluster.ray_cluster import start_autoscaling_cluster
from tests.processes import (
    TIMEOUT_SECONDS,
    assert_mlflow_matches,
    build_command,
    build_set_options,
    needs_isolation,
    read_rows,
    run_command,
    start_process,
    wait_until,
)
from tests.samples import ROOT

pytestmark = [pytest.mark.cluster, needs_isolation]
# Cache actors measure a GPU with 70 GiB free. Processes that train see none, and use the CPU.
SITECUSTOMIZE = """
import sys
from tests.nvml import FakeGpu, install_fake_nvml

def hide_gpu(event, arguments):
    if event == "import" and arguments[0] == "torch":
        install_fake_nvml(setattr, driver_version="")

if "default_worker.py" in sys.orig_argv[1]:
    install_fake_nvml(setattr, FakeGpu())
    sys.addaudithook(hide_gpu)
"""


def list_worker_raylets(cluster):
    raylets = []
    for process in cluster.head.children(recursive=True):
        with suppress(psutil.Error):
            is_raylet = process.name() == "raylet" and process.status() != psutil.STATUS_ZOMBIE
            if is_raylet and process.ppid() != cluster.head.pid:
                raylets.append(process)
    return raylets


def test_sweeps_scale_up_from_zero_survive_node_loss_and_scale_down(small_store):
    Path("sitecustomize.py").write_text(SITECUSTOMIZE)
    arguments = prepare_blocking_sweep(small_store, 6)
    variables = {"PYTHONPATH": f"{Path.cwd()}:{ROOT}", "RAY_health_check_period_ms": "1000"}
    with start_autoscaling_cluster({"CPU": 2, "GPU": 1}, 2, **variables) as cluster:
        environment = cluster.environment | {"RAY_ADDRESS": cluster.address}
        assert not list_worker_raylets(cluster)
        command = build_command("run", *arguments)
        with start_process(command, env=environment, stdout=subprocess.PIPE, text=True) as sweep:
            # The demand exceeds the node limit, so the cluster must grow to that limit.
            wait_until(lambda: sweep.poll() is not None or len(list_blocked_rows()) == 4)
            assert [row["gpus"] for row in list_blocked_rows()] == [0.5] * 4

            lost_raylet, _ = list_worker_raylets(cluster)
            for process in [lost_raylet, *lost_raylet.children(recursive=True)]:
                process.kill()
            wait_until(lambda: len(set(list_worker_raylets(cluster)) - {lost_raylet}) == 2)

            unblock_trials(range(5))
            wait_until(lambda: sum(row["state"] == "complete" for row in read_rows(DIRECTORY)) == 6)
            wait_until(lambda: len(list_worker_raylets(cluster)) == 1)
            unblock_trials([5])
            output = sweep.communicate(timeout=TIMEOUT_SECONDS)[0]
        assert sweep.returncode == 0
        assert output.index("Waiting for a node with") < output.index("4 at a time")
        assert [row["state"] for row in read_rows(DIRECTORY)] == ["complete"] * 7
        assert_mlflow_matches(DIRECTORY)
        wait_until(lambda: not list_worker_raylets(cluster))

        overrides = build_set_options("resources.cpus_per_trial=3")
        refusal = run_command("run", "spec.yaml", *overrides, "--out=a", env=environment, expect=2)
        assert "resources.cpus_per_trial is 3" in refusal.stderr

        run_command("run", "spec.yaml", "--set=sweep.trials=1", "--out=second", env=environment)
        assert [(row["state"], row["gpus"]) for row in read_rows("second")] == [("complete", 1)]
