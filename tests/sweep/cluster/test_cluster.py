"""Where a sweep runs, and what it contacts."""

import ipaddress
import os
import re
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

from tests.cluster.ray_cluster import start_ray_cluster
from tests.processes import (
    TIMEOUT_SECONDS,
    build_command,
    build_set_options,
    find_free_port,
    find_running_row,
    needs_isolation,
    read_rows,
    run_command,
    start_process,
    wait_until,
)
from tests.samples import ROOT, write_spec


@needs_isolation
@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_local_sweep_uses_only_loopback_without_configuration(small_store, tmp_path):
    home, long_directory = tmp_path / "home", tmp_path / ("deep" * 30)
    home.mkdir()
    long_directory.mkdir()
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "TMPDIR": str(long_directory),
        "PYTHONPATH": str(ROOT),
    }
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-o",
        "trace",
        "-e",
        "trace=connect,bind,listen,sendto,sendmmsg",
        "-yy",
    ]
    sweep = build_command("run", write_spec(small_store), *build_set_options("sweep.trials=3"))
    subprocess.run(
        [*trace, *sweep],
        env=environment,
        check=True,
        timeout=TIMEOUT_SECONDS,
        stdout=subprocess.DEVNULL,
    )
    calls = Path("trace").read_text().splitlines()

    def is_loopback(text):
        address = ipaddress.ip_address(text)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    def collect_addresses(pattern, names):
        lines = (line for line in calls if re.search(rf" ({names})\(", line))
        return {address for line in lines for address in re.findall(pattern, line)}

    contacted = collect_addresses(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', "connect|sendto|sendmmsg")
    listening = collect_addresses(r"<TCP(?:v6)?:\[\[?([0-9a-f.:]+?)\]?:\d+\]>", "listen")
    assert contacted and all(map(is_loopback, contacted)), contacted
    assert listening and all(map(is_loopback, listening)), listening
    assert not [line for line in calls if "htons(53)" in line]
    assert not list(home.iterdir())
    assert [row["state"] for row in read_rows("sweeps/tiny")] == ["complete"] * 3


@pytest.fixture
def cluster(request, tmp_path, monkeypatch):
    """A real head with two logical GPUs.

    Its parameter, if any, is the arguments of `install_fake_nvml` in each of its processes.
    """
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    variables = {}
    if gpus := getattr(request, "param", None):
        script = f"from tests.nvml import *\ninstall_fake_nvml(setattr, {gpus})"
        (tmp_path / "sitecustomize.py").write_text(script)
        variables = {"PYTHONPATH": f"{tmp_path}:{ROOT}", "CUDA_VISIBLE_DEVICES": "1,2"}
    with start_ray_cluster("--num-cpus=4", "--num-gpus=2", **variables) as ray_cluster:
        yield ray_cluster.address, ray_cluster.environment


@needs_isolation
@pytest.mark.cluster
def test_trials_reserve_whole_gpus_on_cluster(cluster, small_store):
    address, environment = cluster
    shutil.copytree(small_store, "relative")
    result = run_command(
        "run", write_spec("relative"), "--address", address, "--out", "whole", env=environment
    )
    assert "2 at a time, each on 2 CPUs and 1 GPU" in result.stdout
    assert {row["gpu"] for row in read_rows("whole")} == {"0", "1"}
    assert {(row["cpus"], row["gpus"]) for row in read_rows("whole")} == {(2, 1)}
    assert {row["features"] for row in read_rows("whole")} == {"mapped"}
    assert not any(row["state"] == "failed" for row in read_rows("whole"))


def list_shared_blocks(process):
    """The blocks of shared memory that torch has mapped."""
    return [
        block.path for block in process.memory_maps() if block.path.startswith("/dev/shm/torch")
    ]


def find_holders():
    """The holders of this test's cluster, whose head is a child of this process."""
    holders = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith("ray::FeatureHolder"):
                holders.append(process)
    return holders


@needs_isolation
@pytest.mark.cluster
def test_trials_of_one_gpu_share_features_and_survive_their_holder(cluster, small_store):
    address, environment = cluster
    overrides = build_set_options(
        "resources.gpus_per_trial=0.5", "resources.cache_dir=cache", "train.epochs=20"
    )
    overrides += build_set_options("sweep.trials=4", "sweep.scheduler=none")
    sweep = build_command("run", write_spec(small_store.as_uri()), *overrides, "--out", "halves")
    environment["RAY_ADDRESS"] = address
    with start_process(sweep, env=environment, stdout=subprocess.PIPE, text=True) as process:
        row = wait_until(lambda: find_running_row("halves"))
        worker = psutil.Process(int(row["worker"].rpartition(":")[2]))
        [holder] = [
            holder
            for holder in find_holders()
            if list_shared_blocks(holder) == list_shared_blocks(worker)
        ]
        holder.kill()
        output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
    assert process.returncode == 0
    assert "4 at a time" in output
    assert f"Trial {row['trial']} is retried on a new worker after FeatureHolderError" in output
    assert {(row["state"], row["features"]) for row in read_rows("halves")} == {
        ("complete", "shared")
    }
    assert len(list(Path("cache").glob("*/regions.h5"))) == 1


@needs_isolation
@pytest.mark.cluster
def test_trials_load_separate_features_if_sharing_fails(cluster, small_store):
    address, environment = cluster
    overrides = build_set_options(
        "resources.gpus_per_trial=0.5", "sweep.trials=2", "train.epochs=2"
    )
    sweep = build_command("run", write_spec(small_store), *overrides, "--address", address)
    with start_process(sweep, env=environment, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(row["epochs"] for row in read_rows("sweeps/tiny")):
            for holder in find_holders():
                with suppress(psutil.NoSuchProcess):
                    holder.kill()
            time.sleep(0.1)
        output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
    assert {row["state"] for row in read_rows("sweeps/tiny")} == {"complete"}
    assert "mapped" in {row["features"] for row in read_rows("sweeps/tiny")}
    assert "trials ran with unshared features (ActorDiedError" in output


@needs_isolation
@pytest.mark.cluster
@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
@pytest.mark.parametrize(
    "cluster", ["FakeGpu('GPU-0', 1), FakeGpu('GPU-1', 70), FakeGpu('GPU-2', 12)"], indirect=True
)
def test_worker_refuses_unsupported_gpu_without_failing_trials(cluster, small_store):
    address, environment = cluster
    result = run_command(
        "run", write_spec(small_store), "--address", address, env=environment, expect=2
    )
    assert "0.5 GPU" in result.stdout  # By the 12 GiB that are free, as GPU 0 is not visible.
    assert "pip install torch==2.13.0+cu130 --index-url" in result.stderr
    assert {row["paused"] for row in read_rows("sweeps/tiny")} == {True}


def test_unreachable_address_is_refused(small_store):
    address = f"127.0.0.1:{find_free_port()}"
    result = run_command("run", write_spec(small_store), "--address", address, expect=2)
    assert f"{address}: no Ray cluster answers" in result.stderr
