"""Writes the archive of the files that a released version stores.

Run it once per release, with that release's source first on the import path:

    PYTHONPATH=RELEASED_SOURCE python tests/released/make_archive.py tests/released/VERSION.tar.xz

It calls the interface of release 0.1.0, and needs permission to run `unshare --uts`, which keeps
the host name out of the files. The archive holds:

    data/tiny           a synthetic store
    finished.yaml       with sweeps/finished: trials 0 to 3, of which trial 2 failed
    interrupted.yaml    with sweeps/interrupted: killed during trial 2, whose checkpoint is one
                        epoch ahead of the journal
    sweeps/mlflow.db    with `/PROJECT` in place of the directory that held all of these
"""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil
from cvl_sweep.data.synthetic import build_synthetic
from safetensors import safe_open

PROJECT_PLACEHOLDER = "/PROJECT"
SPEC = """\
name: {name}
data: data/tiny
model: {{hidden: 8, embedding: 4, backbone: gru}}
train: {{epochs: {epoch_count}, batch_size: 32, lr: 1e-2}}
search:
  method.M: {{low: 1, high: 100, log: true}}
  method.mix_rate: {{low: 0.1, high: 1}}
sweep: {{trials: 4, scheduler: none}}
resources: {{max_concurrent: 1, cpus_per_trial: 1, gpus_per_trial: 0}}
"""


def start_sweep(name, epoch_count):
    Path(f"{name}.yaml").write_text(SPEC.format(name=name, epoch_count=epoch_count))
    anonymous = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]
    return psutil.Popen([*anonymous, sys.executable, "-m", "cvl_sweep", "run", f"{name}.yaml"])


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(0.005)
    return result


def make_finished_sweep():
    obstacle = Path("sweeps/finished/trials/2/model.safetensors")
    obstacle.mkdir(parents=True)  # Trial 2 fails when it saves its model.
    Path("sweeps/finished/journal.jsonl").touch()
    if start_sweep("finished", epoch_count=3).wait():
        raise subprocess.SubprocessError("The sweep failed.")
    obstacle.rmdir()


def read_events(journal, trial_number):
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    entries = (entry for entry in map(json.loads, lines) if entry.get("trial_id") == trial_number)
    return [event for entry in entries for event in entry.get("user_attr", {}).values()]


def read_checkpoint_epoch(path):
    with safe_open(path, "np") as file:
        return json.loads(file.metadata()["cvl_sweep"])["epoch"]


def make_interrupted_sweep():
    journal = Path("sweeps/interrupted/journal.jsonl")
    checkpoint = Path("sweeps/interrupted/trials/2/checkpoint.safetensors")
    driver = start_sweep("interrupted", epoch_count=8)
    try:
        event = wait_until(lambda: read_events(journal, 2)[2:])[0]
        worker = psutil.Process(int(event["worker"]["worker"].rpartition(":")[2]))
        worker.suspend()
        time.sleep(20)  # MLflow and the tables catch up with the journal.
        driver.suspend()
        worker.resume()
        wait_until(lambda: read_checkpoint_epoch(checkpoint) == len(read_events(journal, 2)) + 1)
        time.sleep(2)  # The worker finishes the epoch's other files.
    finally:
        descendants = driver.children(recursive=True)
        driver.send_signal(signal.SIGKILL)
        driver.wait()
        psutil.wait_procs(descendants, timeout=30)


def remove_machine_details(project):
    for name in ("sweep.log", "report.html", ".lock", ".mlflow.db.lock"):
        for path in project.rglob(name):
            path.unlink()
    for name in (".tune", ".warm-ups"):
        shutil.rmtree(project / "sweeps/interrupted" / name)
    for path in project.rglob("*.yaml"):
        path.write_text(path.read_text().replace(str(project), PROJECT_PLACEHOLDER))
    database = project / "sweeps/mlflow.db"
    with closing(sqlite3.connect(database)) as connection:
        dump = "\n".join(connection.iterdump()).replace(str(project), PROJECT_PLACEHOLDER)
    database.unlink()
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(dump)


def clear_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main(archive_path):
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        build_synthetic(Path("data/tiny"), images=120)
        make_finished_sweep()
        make_interrupted_sweep()
        remove_machine_details(Path.cwd())
        with tarfile.open(archive_path, "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=clear_owner)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
