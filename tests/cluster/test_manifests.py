"""`deploy/`, against a real Kubernetes control plane that has KubeRay's definitions."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from cvl_sweep.spec.loading.load import load_spec
from tests.cluster.kubernetes import (
    OVERLAYS,
    find_container,
    find_mappings,
    render_overlay,
    start_control_plane,
)
from tests.cluster.servers import start_mlflow_server
from tests.processes import (
    TIMEOUT_SECONDS,
    find_free_port,
    needs_isolation,
    start_process,
    wait_until,
)
from tests.samples import ROOT, SHARED

pytestmark = [pytest.mark.cluster, needs_isolation]
OVERLAY_NAMES = sorted(path.name for path in OVERLAYS.iterdir())


def test_every_overlay_passes_server_side_dry_run():
    definitions = SHARED.parent / "kuberay"
    if not definitions.is_dir():
        pytest.skip("KubeRay's definitions, ../shared/kuberay, are absent")
    with start_control_plane() as plane:
        plane.run_kubectl("apply", "--server-side", "-f", definitions)
        wait_command = "wait", "--for=condition=established", "crd", "--all"
        wait_until(lambda: plane.run_kubectl(*wait_command, check=False).returncode == 0)
        for name in OVERLAY_NAMES:
            options = "--dry-run=server", "--validate=strict", "-k", OVERLAYS / name
            result = plane.run_kubectl("apply", *options)
            assert result.stderr == ""
            assert ("raycluster" in result.stdout) == ("standing" in name)
            assert ("rayjob" in result.stdout) != ("standing" in name)


def test_ray_job_waits_for_import_and_ends_with_its_error():
    resources, account_directory = render_overlay("cpu"), Path("account")
    [ray_job] = [resource for resource in resources if resource["kind"] == "RayJob"]
    [head] = find_mappings("serviceAccountName", ray_job)
    [config_map] = [resource for resource in resources if resource["kind"] == "ConfigMap"]
    assert config_map["data"].keys() == {"spec.yaml", "wait_for_import.py"}
    command = [sys.executable, "-c", config_map["data"]["wait_for_import.py"], account_directory]
    with start_control_plane() as plane:
        plane.create_import_job(resources)
        plane.write_service_account(head["serviceAccountName"], account_directory)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        for exit_code in (1, 0):
            with start_process(command, env=os.environ | plane.variables, **options) as waiter:
                assert "Waiting" in waiter.stdout.readline()
                plane.finish_import_pod(exit_code, "Error: the disk is full.")
                error_text = waiter.communicate(timeout=TIMEOUT_SECONDS)[1]
            assert waiter.returncode == exit_code
            assert ("Error: the disk is full." in error_text) == bool(exit_code), error_text
            plane.create_import_job(resources)


@pytest.mark.parametrize("name", OVERLAY_NAMES)
def test_constraints_that_api_server_does_not_check(name):
    resources = render_overlay(name)
    assert not {"Secret", "Ingress"} & {resource["kind"] for resource in resources}
    for resource in resources:
        assert len(resource["metadata"]["name"]) <= 47
        assert resource["kind"] != "Service" or "type" not in resource["spec"]
        templates = resource.get("spec", {}).get("volumeClaimTemplates", [])
        claims = [template["metadata"] for template in templates]
        for pod in find_mappings("containers", resource):
            assert pod["securityContext"]["runAsNonRoot"]
            volumes = {volume["name"] for volume in pod.get("volumes", []) + claims}
            for container in pod["containers"] + pod.get("initContainers", []):
                assert {mount["name"] for mount in container["volumeMounts"]} <= volumes
                assert {"cpu", "memory"} <= set(container["resources"]["requests"])
                assert ":" in container["image"]
                is_root = container["securityContext"].get("runAsUser") == 0
                assert is_root == (container["name"] == "prepare-volume")
    [cluster] = find_mappings("workerGroupSpecs", resources)
    [workers] = cluster["workerGroupSpecs"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text()
    assert workers["minReplicas"] <= workers["replicas"] <= workers["maxReplicas"]
    assert any(find_mappings("nvidia.com/gpu", workers)) == ("gpu" in name)
    assert load_spec(ROOT / "deploy/base/spec.yaml").data.startswith("/shared/")


def test_demo_overlay_needs_no_download_or_shared_storage_class():
    resources = render_overlay("demo")
    assert {item["image"] for item in find_mappings("image", resources)} == {"cvl-sweep:cpu"}
    for text in ("ReadWriteMany", "data fetch", "secretKeyRef"):
        assert text not in str(resources)


def test_mlflow_accepts_only_its_in_cluster_host_names():
    command = find_container(render_overlay("cpu"), "mlflow")["command"]
    [hosts_option] = [word for word in command if word.startswith("--allowed-hosts")]
    port = find_free_port()

    def get_status_code(host, path="api/2.0/mlflow/experiments/get?experiment_id=0"):
        return requests.get(f"http://127.0.0.1:{port}/{path}", headers={"Host": host}).status_code

    with start_mlflow_server(f"sqlite:///{Path.cwd()}/mlflow.db", port, hosts_option):
        assert get_status_code("mlflow:5000") == get_status_code("localhost:8080") == 200
        assert get_status_code("other.example") == 403
        assert get_status_code("10.1.2.3:5000", "health") == 200
