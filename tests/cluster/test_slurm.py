"""`deploy/sweep.sbatch` under a real Slurm that has two nodes on this machine."""

import os
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.cluster.blocking import (
    DIRECTORY,
    list_blocked_rows,
    prepare_blocking_sweep,
    unblock_trials,
)
from tests.cluster.ray_cluster import LOOPBACK_VARIABLES
from tests.cluster.servers import (
    SEARCH_PATH,
    create_short_directory,
    find_program,
    start_daemon,
    start_server,
)
from tests.processes import (
    assert_mlflow_matches,
    find_free_port,
    have_ended,
    needs_isolation,
    read_rows,
    run_command,
    wait_until,
)
from tests.samples import ROOT

pytestmark = [
    pytest.mark.cluster,
    needs_isolation,
    pytest.mark.skipif(os.geteuid() != 0, reason="slurmd needs root"),
]
CONFIGURATION = """
ClusterName=test
SlurmctldHost={hostname}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmUser=root
AuthInfo=socket={directory}/munge.socket,cred_expire=10
StateSaveLocation={directory}/state
SlurmctldPidFile={directory}/controller.pid
SlurmdSpoolDir={directory}/%n
SlurmdPidFile={directory}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1
GresTypes=gpu
NodeName=DEFAULT CPUs=8 RealMemory=64000 Gres=gpu:1
NodeName=node1 NodeHostname={hostname} NodeAddr=127.0.0.1 Port={node_ports[0]}
NodeName=node2 NodeHostname={hostname} NodeAddr=127.0.0.1 Port={node_ports[1]}
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(autouse=True)
def _start_slurm(monkeypatch):
    # Slurm's resolver refuses IPv4 while 127.0.0.1 is the namespace's only address.
    subprocess.run(["ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)
    controller_port, *node_ports = (find_free_port() for _ in range(3))
    with ExitStack() as stack:
        directory = Path(stack.enter_context(create_short_directory()))
        directory.chmod(0o755)
        hostname = socket.gethostname().partition(".")[0]
        (directory / "slurm.conf").write_text(CONFIGURATION.format_map(locals()))
        (directory / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
        monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
        monkeypatch.setenv("PATH", SEARCH_PATH)
        subprocess.run([find_program("mungekey"), f"--keyfile={directory}/munge.key"], check=True)
        munge = [find_program("munged"), "--foreground", f"--socket={directory}/munge.socket"]
        munge += [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
        stack.enter_context(start_daemon(munge, lambda text: (directory / "munge.pid").exists()))
        stack.enter_context(start_server([find_program("slurmctld"), "-D"], controller_port))
        for node_number, port in enumerate(node_ports, 1):
            stack.enter_context(
                start_server([find_program("slurmd"), f"-DNnode{node_number}"], port)
            )
        # Job steps are not children of slurmd, so only Slurm can end them.
        stack.callback(wait_until, lambda: not run_slurm_command("squeue", "--noheader"))
        stack.callback(run_slurm_command, "scancel", "--partition=all")
        yield


def run_slurm_command(*command, **options):
    return subprocess.check_output(command, text=True, **options).strip()


def submit_job(node_count, arguments):
    options = "--parsable", f"--nodes={node_count}", "--cpus-per-task=1", "--output=job.out"
    script = ROOT / "deploy/sweep.sbatch"
    return run_slurm_command(
        "sbatch", *options, script, *arguments, env=os.environ | LOOPBACK_VARIABLES
    )


def get_job_field(job_id, field):
    return run_slurm_command("squeue", "-h", "--states=all", f"--job={job_id}", f"--Format={field}")


def wait_for_job(job_id, condition):
    wait_until(lambda: condition() or get_job_field(job_id, "State") in ("FAILED", "TIMEOUT"))
    assert condition(), Path("job.out").read_text()


def get_worker_process(row):
    return psutil.Process(int(row["worker"].rpartition(":")[2]))


@pytest.mark.parametrize("node_count", [1, 2])
def test_job_requeues_at_its_time_limit_and_resumes(small_store, node_count):
    job_id = submit_job(node_count, prepare_blocking_sweep(small_store, 2))
    wait_for_job(job_id, lambda: len(list_blocked_rows()) == node_count)
    workers = list(map(get_worker_process, list_blocked_rows()))
    assert len({worker.environ()["SLURMD_NODENAME"] for worker in workers}) == node_count
    if node_count > 1:
        address = workers[0].environ()["RAY_ADDRESS"]
        environment = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "b" * 64}
        arguments = "run", "spec.yaml", "--out=other", f"--address={address}"
        assert "requires its token" in run_command(*arguments, env=environment, expect=2).stderr

    # The script asks for its signal two minutes before the limit, which is now.
    run_slurm_command("scontrol", "update", f"JobId={job_id}", "TimeLimit=2")
    wait_for_job(job_id, lambda: get_job_field(job_id, "State") == "PENDING")
    run_slurm_command("scontrol", "update", f"JobId={job_id}", "TimeLimit=30")
    wait_until(lambda: have_ended(workers))
    unblock_trials(range(2))
    wait_for_job(job_id, lambda: get_job_field(job_id, "State") == "COMPLETED")

    output = Path("job.out").read_text()
    assert output.index("Interrupted") < output.index("Resuming")
    assert get_job_field(job_id, "RestartCnt") == "1"
    assert [(row["state"], row["epochs"]) for row in read_rows(DIRECTORY)] == [("complete", 3)] * 3
    assert_mlflow_matches(DIRECTORY)
