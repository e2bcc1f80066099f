"""Real servers on loopback, from `make install-cluster`."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.processes import find_free_port, start_process, wait_until
from tests.samples import ROOT

PASSWORD = "hunter2secret"
RAY_WRAPPER = ROOT / "tests/cluster/bin/ray"
PROGRAM_DIRECTORIES = RAY_WRAPPER.parent, Path(sys.executable).parent, ROOT / ".servers/bin"
SEARCH_PATH = os.pathsep.join([*map(str, PROGRAM_DIRECTORIES), os.environ["PATH"], "/usr/sbin"])


def find_program(name):
    path = shutil.which(name, path=SEARCH_PATH)
    if not path:
        pytest.skip(f"{name} is not installed: see Testing in docs/clusters.md")
    return path


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def create_short_directory():
    """For Unix sockets, whose paths have a length limit."""
    return tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)


@contextmanager
def start_daemon(command, is_ready, **options):
    """Yields the process once `is_ready(log_text)` is true. Its log is in the working directory."""
    log_path = Path(f"{Path(command[0]).name}-{len(list(Path().glob('*.log')))}.log").absolute()
    with (
        log_path.open("w") as log,
        start_process(list(map(str, command)), stdout=log, stderr=log, **options) as process,
    ):
        wait_until(lambda: process.poll() is not None or is_ready(log_path.read_text()))
        assert process.poll() is None, log_path.read_text()[-3000:]
        yield process


def start_server(command, port, **options):
    return start_daemon(command, lambda log_text: is_listening(port), **options)


@contextmanager
def start_postgres(port=None):
    """Yields the URI of an empty database named mlflow."""
    port = port or find_free_port()
    # PostgreSQL refuses to run as root, and another user may be unable to read the checkout.
    prefix = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
    with create_short_directory() as directory:
        data_directory, password_path = f"{directory}/data", Path(directory, "password")
        password_path.write_text(PASSWORD)
        initialize = [*prefix, find_program("initdb"), data_directory, "--no-sync"]
        initialize += ["--username=mlflow", "--auth=scram-sha-256", f"--pwfile={password_path}"]
        subprocess.run(initialize, check=True, capture_output=True)
        serve = [*prefix, find_program("postgres"), "-D", data_directory, "-p", port]
        with start_daemon([*serve, "-k", directory], lambda text: "ready to accept" in text):
            subprocess.run(
                [find_program("createdb"), "-h127.0.0.1", f"-p{port}", "-Umlflow", "mlflow"],
                env=os.environ | {"PGPASSWORD": PASSWORD},
                check=True,
            )
            yield f"postgresql+psycopg2://mlflow:{PASSWORD}@127.0.0.1:{port}/mlflow"


def start_mlflow_server(backend_uri, port, *options):
    environment = os.environ | {
        "MLFLOW_BACKEND_STORE_URI": backend_uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [find_program("mlflow"), "server", "--workers=1", f"--port={port}"]
    command += ["--artifacts-destination=artifacts", *options]
    return start_server(command, port, env=environment)


@contextmanager
def start_s3_server():
    """Yields the URI of a bucket, with its credentials."""
    ports = {name: find_free_port() for name in ("master", "volume", "filer", "s3")}
    flags = [f"-{name}.port={port}" for name, port in ports.items()]
    flags += [f"-{name}.port.grpc={find_free_port()}" for name in ports]
    environment = os.environ | {"AWS_ACCESS_KEY_ID": "sweeper", "AWS_SECRET_ACCESS_KEY": PASSWORD}
    with create_short_directory() as directory:
        command = [find_program("weed"), "server", "-s3", f"-dir={directory}", "-ip=127.0.0.1"]
        command += ["-master.volumeSizeLimitMB=64", *flags]
        with start_server(command, ports["s3"], env=environment):
            options = f"endpoint_override=127.0.0.1:{ports['s3']}&scheme=http&region=us-east-1"
            yield f"s3://sweeper:{PASSWORD}@bucket/store?{options}&allow_bucket_creation=true"
