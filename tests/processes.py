"""Runs commands in subprocesses, and reads what they store."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import typer
from mlflow import MlflowClient
from typer.core import TyperOption

from cvl_sweep.cli import app
from cvl_sweep.results.table import read_results

TIMEOUT_SECONDS = 240
needs_isolation = pytest.mark.skipif(
    any(name.startswith(("e", "w")) for _, name in socket.if_nameindex()),
    reason="needs a network namespace that has only loopback",
)


def build_command(*arguments):
    return [sys.executable, "-m", "cvl_sweep", *map(str, arguments)]


def list_options(command=None, prefix=""):
    """Returns (command name, option) for every option of every command."""
    command = command or typer.main.get_command(app)
    options = [(prefix.strip(), item) for item in command.params if isinstance(item, TyperOption)]
    for name, subcommand in getattr(command, "commands", {}).items():
        options += list_options(subcommand, f"{prefix}{name} ")
    return options


def build_set_options(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


def run_command(*arguments, expect=0, **options):
    completed = subprocess.run(
        build_command(*arguments),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        **options,
    )
    assert completed.returncode == expect, completed.stdout + completed.stderr
    return completed


@contextmanager
def start_process(arguments, **options):
    """Yields the process. On exit, kills it and its descendants."""
    with psutil.Popen(arguments, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} s"
        time.sleep(0.05)
    return result


def have_ended(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(is_alive, processes))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def read_rows(directory):
    return read_results(Path(directory)).rows if Path(directory, "trials.parquet").exists() else []


def find_running_row(directory, trial=0):
    """Returns the row of a running trial, numbered `trial` or higher, with over 5 epochs left."""
    running = (row for row in read_rows(directory)[trial:] if row["state"] == "running")
    return next((row for row in running if 0 < row["epochs"] < row["train.epochs"] - 5), None)


def drop_volatile_columns(table, excluded_prefixes=()):
    """Returns the rows without the columns that differ from one run to the next."""
    skipped = (
        "seconds",
        "worker",
        "node",
        "peak_",
        "train/questions_per_second",
        *excluded_prefixes,
    )
    return [
        {key: value for key, value in row.items() if not key.startswith(skipped)} for row in table
    ]


def get_mlflow_runs(directory, name="tiny", client=None):
    """Returns the client, and the experiment's runs in the order of their trials."""
    client = client or MlflowClient(f"sqlite:///{Path(directory).absolute()}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return client, sorted(runs, key=lambda run: int(run.data.tags["trial"]))


def assert_mlflow_matches(directory, name="tiny", client=None):
    """Asserts that each trial has one closed run, with each epoch logged once."""
    client, runs = get_mlflow_runs(Path(directory).parent, name, client)
    statuses = {"complete": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
    for number, (row, run) in enumerate(zip(read_rows(directory), runs, strict=True)):
        assert int(run.data.tags["trial"]) == row["trial"] == number
        assert run.info.status == statuses[row["state"]]
        history = client.get_metric_history(run.info.run_id, "train/loss")
        assert sorted(metric.step for metric in history) == list(range(1, row["epochs"] + 1))
    return runs
