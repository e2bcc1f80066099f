"""Real Ray, with trials that run out of memory, hang, crash, or run out of time."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from cvl_sweep.errors import UserError
from cvl_sweep.sweep.cluster.versions import create_version_probe, require_same_version
from cvl_sweep.utils import locks
from cvl_sweep.utils.machine import count_usable_cpus
from tests.processes import (
    assert_mlflow_matches,
    build_set_options,
    drop_volatile_columns,
    read_rows,
    run_command,
    start_process,
    wait_until,
)
from tests.samples import ROOT, write_spec

DIRECTORY = "sweeps/tiny"


def prepare_faulty_sweep(store, *faults):
    shutil.copy(ROOT / "tests/faulty.py", ".")
    include = ", ".join(f"{{method.args.fault: {fault}}}" for fault in faults)
    return [
        *("run", write_spec(store)),
        *build_set_options(
            "method.name=faulty:Faulty",
            "model.backbone=gru",
            f"method.args.marker_directory={Path.cwd()}",
        ),
        *build_set_options("search.method.args.fault=[none]", f"sweep.include=[{include}]"),
        *build_set_options(f"sweep.trials={1 + len(faults)}", "sweep.scheduler=none"),
    ]


@pytest.mark.skipif(count_usable_cpus() < 2, reason="needs two CPUs")
@pytest.mark.cluster
def test_out_of_memory_trial_is_retried_at_lower_concurrency(small_store):
    overrides = build_set_options("resources.cpus_per_trial=1", "resources.max_concurrent=2")
    result = run_command(
        *prepare_faulty_sweep(
            small_store, "allocation_fails_if_packed", "allocation_fails", "none"
        ),
        *overrides,
    )
    assert [row["state"] for row in read_rows(DIRECTORY)] == [
        "complete",
        "complete",
        "failed",
        "complete",
    ]
    assert "even with a node to itself" in read_rows(DIRECTORY)[2]["reason"]
    assert result.stdout.index("2 at a time") < result.stdout.index("1 at a time")
    assert "Trial 0 ran out of memory" in result.stdout
    assert Path(DIRECTORY, "code/faulty.py").exists()
    assert_mlflow_matches(DIRECTORY)


@pytest.mark.cluster  # It depends on the whole machine's memory, so it must run alone.
@pytest.mark.skipif(count_usable_cpus() < 2, reason="needs two CPUs")
@pytest.mark.skipif(psutil.virtual_memory().available < 8 * 2**30, reason="needs 8 GiB free")
def test_evicted_worker_is_retried_at_lower_concurrency(small_store):
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_used_memory

    threshold = (get_used_memory() + 3 * 2**30) / get_system_memory()
    result = run_command(
        *prepare_faulty_sweep(small_store, "fills_memory_if_packed", "fills_memory", "none"),
        *build_set_options("resources.cpus_per_trial=1", "resources.max_concurrent=2"),
        env={**os.environ, "RAY_memory_usage_threshold": str(threshold)},
    )
    assert [row["state"] for row in read_rows(DIRECTORY)] == [
        "complete",
        "complete",
        "failed",
        "complete",
    ]
    assert "even with a node to itself" in read_rows(DIRECTORY)[2]["reason"]
    assert "Trial 0 ran out of memory" in result.stdout
    assert "running low on memory" in Path(DIRECTORY, "sweep.log").read_text()
    assert_mlflow_matches(DIRECTORY)


@pytest.mark.cluster
def test_hung_trial_restarts_and_repeatedly_crashing_trial_fails(small_store):
    run_command(
        *prepare_faulty_sweep(small_store, "hangs_once", "crashes"),
        *build_set_options("resources.hang_limit=4s"),
    )
    hung, control, crashed = read_rows(DIRECTORY)
    assert hung["test/accuracy"] == pytest.approx(control["test/accuracy"], abs=0.02)
    assert (hung["state"], crashed["state"], crashed["epochs"]) == ("complete", "failed", 1)
    assert "failed 3 times: The actor is dead" in crashed["reason"]
    assert 'faulty.py", line' in Path(DIRECTORY, "sweep.log").read_text()


@pytest.mark.cluster
def test_peak_memory_is_per_trial_on_reused_worker(small_store):
    arguments = prepare_faulty_sweep(small_store, "uses_memory", "none")
    run_command(*arguments, *build_set_options("resources.max_concurrent=1"))
    large, *others = read_rows(DIRECTORY)
    for row in others:
        assert row["worker"] == large["worker"]
        assert 2**26 < row["peak_memory_bytes"] < large["peak_memory_bytes"] - 2**28
        assert row["peak_gpu_memory_bytes"] == 0 or row["device"] == "cuda"


@pytest.mark.cluster
def test_time_limit_pauses_sweep(cli, small_store):
    arguments = [
        "run",
        write_spec(small_store),
        *build_set_options("train.epochs=9999", "sweep.time_limit=25s"),
    ]
    assert "reached its time limit" in run_command(*arguments).stdout
    assert {row["state"] for row in read_rows(DIRECTORY)} == {"stopped"}
    assert cli("status", DIRECTORY, "--json").json["state"] == "interrupted"
    assert Path(DIRECTORY, "trials/0/checkpoint.safetensors").exists()
    assert Path(DIRECTORY, "report.html").exists()
    assert_mlflow_matches(DIRECTORY)


def test_example_custom_method_and_model_run(cli, small_store):
    shutil.copytree(ROOT / "examples", "examples")
    result = run_command(
        "run",
        "examples/my_parts.yaml",
        *build_set_options(f"data={small_store}"),
        "--out",
        DIRECTORY,
    )
    rows = drop_volatile_columns(read_rows(DIRECTORY))
    assert [row["role"] for row in rows] == ["search"] * 6 + ["confirm"] * 3 + ["refit"] * 3
    assert not [row for row in rows if row["state"] == "failed"]
    for row in rows:
        assert (row["method.args.focus"] is not None) == ("Focal" in row["method.name"])
    assert ", refit" in result.stdout
    assert cli("predict", DIRECTORY).assert_refused("--own-model examples.my_parts:BagOfWords")
    run_command("predict", DIRECTORY, "--own-model", "examples.my_parts:BagOfWords")


def hold_lock_from_another_host(lock, seconds):
    script = (
        "import socket, time; socket.gethostname = lambda: 'elsewhere'\n"
        "from pathlib import Path; from cvl_sweep.utils import locks\n"
        f"locks.LEASE_SECONDS, locks.HEARTBEAT_SECONDS = {seconds}, 0.1\n"
        f"with locks.acquire_lock(Path({str(lock)!r})): time.sleep(600)"
    )
    return start_process([sys.executable, "-c", script])


def test_lock_is_held_by_live_host_and_recovered_from_dead_host(monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3.0)
    lock = Path("lock").absolute()
    with hold_lock_from_another_host(lock, 3.0):
        wait_until(lambda: locks.is_locked(lock))
        with pytest.raises(UserError, match="busy"), locks.acquire_lock(lock, busy="busy"):
            pass
    with locks.acquire_lock(lock, busy="busy"):
        assert socket.gethostname() in lock.read_text()
    assert not locks.is_locked(lock)


def test_node_with_different_source_is_refused():
    shutil.copytree(ROOT / "cvl_sweep", "cvl_sweep")
    with Path("cvl_sweep/methods/cvl.py").open("a") as file:
        file.write("# changed\n")
    script = "from cvl_sweep.sweep.cluster.versions import *; print(create_version_probe()()[1])"
    node_version = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    _, driver_version = create_version_probe()()
    require_same_version(driver_version, "node", driver_version)
    with pytest.raises(UserError, match="same version on every node"):
        require_same_version(driver_version, "node", node_version)
