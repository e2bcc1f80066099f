"""The manifests' own commands, as their users, in the image that `make image` builds."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests.cluster.kubernetes import (
    find_container,
    find_mappings,
    render_overlay,
    start_control_plane,
)
from tests.cluster.ray_cluster import (
    LOOPBACK_VARIABLES,
    NODE_OPTIONS,
    TOKEN_VARIABLES,
    has_ray_started,
)
from tests.cluster.servers import (
    PASSWORD,
    RAY_WRAPPER,
    create_short_directory,
    find_program,
    start_daemon,
    start_postgres,
    start_server,
)
from tests.processes import (
    TIMEOUT_SECONDS,
    assert_mlflow_matches,
    find_free_port,
    needs_isolation,
    read_rows,
)
from tests.samples import write_spec

pytestmark = [pytest.mark.cluster, needs_isolation]
IMAGE = "localhost/cvl-sweep:test"
ACCOUNT_PATH = "/run/secrets/kubernetes.io/serviceaccount"  # /var/run is a link to /run.
POD_USER, MLFLOW_PORT, POSTGRES_PORT = 1000, 5000, 5432


class Container:
    """One root file system for all pods. Its volumes belong to root, as a provisioner's do."""

    def __init__(self, name, directory):
        self._name, self.directory = name, directory
        directory.chmod(0o755)
        for volume in ("shared", "spec", "cache", "nvidia"):
            (directory / volume).mkdir()
        (directory / "cache").chmod(0o777)  # The mode of an emptyDir.
        (directory / "bootstrap").write_text("{}")  # Stops Ray from querying cloud metadata.
        shutil.copy(RAY_WRAPPER, directory)
        self.mounts = {
            **{volume: f"/{volume}" for volume in ("shared", "spec", "cache")},
            "nvidia": "/usr/local/nvidia",
            "ray": "/ray",
            "bootstrap": "/home/sweeper/ray_bootstrap_config.yaml",
        }

    def build_command(self, definition, **variables):
        """Returns the host command that runs `definition`, a container in a pod's spec."""
        for entry in definition.get("env", []):
            variables[entry["name"]] = entry.get("value", PASSWORD)
        user = definition.get("securityContext", {}).get("runAsUser", POD_USER)
        return [
            *("buildah", "run", "--isolation=chroot", f"--user={user}"),
            f"--workingdir={definition.get('workingDir', '/home/sweeper')}",
            *(f"--volume={self.directory / name}:{path}" for name, path in self.mounts.items()),
            *(f"--env={name}={value}" for name, value in variables.items()),
            # Without env, buildah would look for the program on the PATH of the host.
            *(self._name, "--", "/usr/bin/env", *definition["command"]),
        ]

    def run_command(self, definition, expect=0, **variables):
        command = self.build_command(definition, **variables)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        result = subprocess.run(command, timeout=2 * TIMEOUT_SECONDS, **options)
        assert result.returncode == expect, result.stdout[-3000:]
        return result.stdout


def use_login_shell(script, definition=None):
    """KubeRay starts every Ray process in a login shell."""
    return (definition or {}) | {"command": ["bash", "-lc", script]}


@pytest.fixture
def container():
    hosts = [f"--add-host={service}:127.0.0.1" for service in ("mlflow", "postgres")]
    command = [find_program("buildah"), "from", "--pull-never", *hosts, IMAGE]
    creation = subprocess.run(command, capture_output=True, text=True)
    if creation.returncode:
        pytest.skip(f"{IMAGE} has not been built: run make image")
    with ExitStack() as stack:
        name = creation.stdout.strip()
        stack.callback(subprocess.run, ["buildah", "rm", name], check=True, capture_output=True)
        yield Container(name, Path(stack.enter_context(create_short_directory())))


def test_image_finds_gke_driver_and_compiles_python_extensions(container):
    """Triton compiles its launchers against Python's headers, and loads the driver by name."""
    script = """
        mkdir /usr/local/nvidia/{bin,lib64} && install /bin/true /usr/local/nvidia/bin/nvidia-smi &&
        include=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))') &&
        echo '#include <Python.h>' |
            gcc -xc - -shared -fPIC -I"$include" -o /usr/local/nvidia/lib64/libnvidia-ml.so.1 &&
        nvidia-smi && python -c 'import ctypes; print(ctypes.CDLL("libnvidia-ml.so.1"))'
    """
    os.chown(container.directory / "nvidia", POD_USER, POD_USER)
    assert "CDLL 'libnvidia-ml.so.1'" in container.run_command(use_login_shell(script))
    container.run_command({"command": ["nvidia-smi"]})


def test_import_prepares_root_owned_volume_and_reports_failed_download(container):
    resources = render_overlay("cpu")
    check = find_container(resources, "check-volume")
    assert "not writable by user 1000" in container.run_command(check, expect=1)
    container.run_command(find_container(resources, "prepare-volume"))
    container.run_command(check)

    importer, port = find_container(resources, "import-data"), find_free_port()
    importer["command"][-1] += f" --mirror http://127.0.0.1:{port}"
    with start_server([sys.executable, "-m", "http.server", "--bind=127.0.0.1", port], port):
        output = container.run_command(importer, expect=2)
    assert "Error:" in output
    assert "Traceback" not in output


@pytest.mark.parametrize("overlay", ["cpu", "demo", "gpu"])
def test_overlay_runs_its_import_sweep_and_mlflow(container, small_store, overlay):
    resources, shared = render_overlay(overlay), container.directory / "shared"
    [config_map] = [resource for resource in resources if resource["kind"] == "ConfigMap"]
    for name, text in config_map["data"].items():
        (container.directory / "spec" / name).write_text(text)
    spec_path = write_spec("/shared/data/vqacp", container.directory / "spec/spec.yaml")
    with spec_path.open("a") as file:
        file.write("resources: {cache_dir: /cache}\n")
    for name in ("prepare-volume", "check-volume"):
        container.run_command(find_container(resources, name))
    shutil.copytree(small_store, shared / "data/vqacp")
    subprocess.run(["chown", "-R", str(POD_USER), shared / "data"], check=True)
    container.run_command(find_container(resources, "import-data"))

    with ExitStack() as stack:
        plane = stack.enter_context(start_control_plane())
        plane.create_import_job(resources)
        plane.finish_import_pod(0)
        plane.write_service_account("sweep", container.directory / "account")
        container.mounts["account"] = ACCOUNT_PATH
        if overlay == "cpu":
            stack.enter_context(start_postgres(POSTGRES_PORT))
        if overlay != "gpu":
            mlflow = container.build_command(find_container(resources, "mlflow"))
            stack.enter_context(start_server(mlflow, MLFLOW_PORT))

        # KubeRay's operator would add these variables and options.
        variables = plane.variables | TOKEN_VARIABLES | LOOPBACK_VARIABLES
        head, worker = (find_container(resources, name) for name in ("ray-head", "ray-worker"))
        gpu_count, port = worker["resources"]["limits"].get("nvidia.com/gpu", 0), find_free_port()
        for definition, options in (
            (head, f"--head --port={port} --num-cpus=0 --include-dashboard=false"),
            (worker, f"--address=127.0.0.1:{port} --num-cpus=2 --num-gpus={gpu_count}"),
        ):
            node = use_login_shell(f"/ray start {' '.join(NODE_OPTIONS)} {options}", definition)
            command = container.build_command(node, **variables)
            stack.enter_context(start_daemon(command, has_ray_started))
        [ray_job] = find_mappings("entrypoint", resources)
        driver = use_login_shell(ray_job["entrypoint"], head)
        variables |= {"RAY_ADDRESS": f"127.0.0.1:{port}"}
        output = container.run_command(driver, expect=2 if gpu_count else 0, **variables)

        [directory] = (shared / "sweeps").iterdir()
        if gpu_count:
            assert "NVIDIA's driver reports none" in output
            assert not any(row["epochs"] for row in read_rows(directory))
        else:
            client = MlflowClient(f"http://127.0.0.1:{MLFLOW_PORT}")
            [experiment] = client.search_experiments(filter_string="name != 'Default'")
            assert assert_mlflow_matches(directory, experiment.name, client)
            assert (directory / "report.html").exists()
            assert any((shared / "mlflow-artifacts").rglob("report.html"))
