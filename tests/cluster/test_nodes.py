"""Sweeps on several real Ray nodes, with real servers around them."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from mlflow import MlflowClient
from pyarrow import fs

from tests.cluster.ray_cluster import start_ray_cluster
from tests.cluster.servers import (
    PASSWORD,
    find_program,
    start_mlflow_server,
    start_postgres,
    start_s3_server,
)
from tests.processes import (
    TIMEOUT_SECONDS,
    assert_mlflow_matches,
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

pytestmark = [pytest.mark.cluster, needs_isolation]
DIRECTORY = "sweeps/tiny"
LONG_TRIALS = build_set_options("train.epochs=25", "sweep.trials=8", "sweep.scheduler=none")


def count_log_lines(directory, phrase):
    """Counts distinct lines, because nodes on one machine forward one another's output."""
    return len(
        {line for line in Path(directory, "sweep.log").read_text().splitlines() if phrase in line}
    )


def upload_store(store, uri):
    file_system, root = fs.FileSystem.from_uri(uri)

    def try_upload():
        try:
            file_system.create_dir(root)
            fs.copy_files(str(store), root, destination_filesystem=file_system)
        except OSError:
            return False
        return True

    wait_until(try_upload)


def test_submitted_job_survives_node_loss_and_uses_new_node(small_store):
    port, dashboard_port = find_free_port(), find_free_port()
    tracking_uri = f"http://me:{PASSWORD}@127.0.0.1:{port}"
    with (
        start_postgres() as database,
        start_mlflow_server(database, port),
        start_s3_server() as bucket,
        start_ray_cluster(
            dashboard_port=dashboard_port, MLFLOW_TRACKING_URI=tracking_uri
        ) as cluster,
    ):
        upload_store(small_store, bucket)
        (lost_node, first_disk), (_, second_disk) = cluster.add_node(), cluster.add_node()
        sweep = [
            "cvl-sweep",
            "run",
            write_spec(bucket).absolute(),
            *LONG_TRIALS,
            "--out",
            Path(DIRECTORY).absolute(),
        ]
        submit = [
            find_program("ray"),
            "job",
            "submit",
            f"--address=http://127.0.0.1:{dashboard_port}",
            "--",
        ]
        with (
            Path("job.log").open("w") as log,
            start_process(
                [*submit, *map(str, sweep)], env=cluster.environment, stdout=log, stderr=log
            ) as job,
        ):
            wait_until(
                lambda: (
                    job.poll() is not None
                    or sum(0 < row["epochs"] < 18 for row in read_rows(DIRECTORY)) == 2
                )
            )
            for process in [*lost_node.children(recursive=True), lost_node]:
                process.kill()
            _, third_disk = cluster.add_node()
            assert job.wait(2 * TIMEOUT_SECONDS) == 0, Path("job.log").read_text()[-3000:]

        assert [row["state"] for row in read_rows(DIRECTORY)] == ["complete"] * 8
        assert len({row["node"] for row in read_rows(DIRECTORY)}) >= 2
        for disk in (first_disk, second_disk, third_disk):
            assert count_log_lines(DIRECTORY, f"staged the features in {disk}") == 1
        client = MlflowClient(tracking_uri)
        runs = assert_mlflow_matches(DIRECTORY, client=client)
        [selected] = [run for run in runs if "selected" in run.data.tags]
        assert {file.path for file in client.list_artifacts(selected.info.run_id)} == {
            "model",
            "provenance.json",
            "report.html",
        }
        stored_bytes = b"".join(
            path.read_bytes() for path in Path(DIRECTORY).rglob("*") if path.is_file()
        )
        assert PASSWORD.encode() not in stored_bytes + str(runs).encode()

        run_command(
            "run",
            "spec.yaml",
            "--address",
            cluster.address,
            *build_set_options("sweep.trials=2"),
            "--out",
            "later",
            env=cluster.environment,
        )
        assert (count_log_lines("later", "staged the"), count_log_lines("later", "reused the")) == (
            0,
            2,
        )

        shutil.copytree(ROOT / "cvl_sweep", "old/cvl_sweep")
        Path("old/cvl_sweep/__init__.py").write_text('__version__ = "0.0.1"')
        cluster.add_node(PYTHONPATH=str(Path("old").absolute()))
        command = [
            find_program("cvl-sweep"),
            "run",
            "spec.yaml",
            "--address",
            cluster.address,
            "--out",
            "mixed",
        ]
        result = subprocess.run(command, env=cluster.environment, capture_output=True, text=True)
        assert result.returncode == 2
        assert "has cvl-sweep 0.0.1" in result.stderr


def test_training_continues_while_mlflow_is_down(small_store, monkeypatch):
    port, backend = find_free_port(), f"sqlite:///{Path.cwd()}/server.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    arguments = build_command(
        "run",
        write_spec(small_store),
        *LONG_TRIALS,
        *build_set_options("train.epochs=15", "sweep.trials=10"),
    )

    def count_complete_trials():
        return sum(row["state"] == "complete" for row in read_rows(DIRECTORY))

    with start_process(arguments, stdout=subprocess.DEVNULL) as sweep:
        wait_until(lambda: find_running_row(DIRECTORY))  # While it is down.
        with start_mlflow_server(backend, port) as server:
            client = MlflowClient()
            wait_until(lambda: client.get_experiment_by_name("tiny"))
            for process in [server, *server.children(recursive=True)]:
                process.send_signal(signal.SIGSTOP)  # It accepts connections only.
            earlier_count = count_complete_trials()
            wait_until(lambda: count_complete_trials() >= min(earlier_count + 2, 10))
        with start_mlflow_server(backend, port):
            assert sweep.wait(TIMEOUT_SECONDS) == 0
            run_command(*arguments[3:])  # In case the sweep ended before the server was back.
            assert len(assert_mlflow_matches(DIRECTORY, client=client)) == 10
