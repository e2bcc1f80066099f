"""Waits for the Kubernetes job `import-data`, and exits with its error if it fails.

python wait_for_import.py [SERVICE_ACCOUNT_DIRECTORY]
"""

import os
import sys
import time
from pathlib import Path
from typing import Any

import requests

JOB_NAME = "import-data"
POLL_SECONDS = 5


def read_resource(account_directory: Path, api_path: str, resource_path: str) -> Any:
    """Returns a resource in this pod's namespace, or None if it does not exist."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    endpoint = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    namespace = (account_directory / "namespace").read_text().strip()
    token = (account_directory / "token").read_text().strip()  # The kubelet rotates it.
    response = requests.get(
        f"https://{endpoint}/{api_path}/namespaces/{namespace}/{resource_path}",
        headers={"Authorization": f"Bearer {token}"},
        verify=str(account_directory / "ca.crt"),
        timeout=60,
    )
    if response.status_code == requests.codes.not_found:
        return None
    response.raise_for_status()
    return response.json()


def read_last_error(account_directory: Path) -> str:
    """Returns the termination message of the job's last failed container."""
    pods = read_resource(account_directory, "api/v1", f"pods?labelSelector=job-name%3D{JOB_NAME}")
    message = ""
    for pod in sorted(pods["items"], key=lambda pod: pod["metadata"]["creationTimestamp"]):
        for key in ("initContainerStatuses", "containerStatuses"):
            for container in pod["status"].get(key, []):
                termination = container["state"].get("terminated", {})
                if termination.get("exitCode"):
                    message = termination.get("message") or termination.get("reason", "")
    return message


def wait_for_import(account_directory: Path) -> None:
    """Returns at once if the job has been deleted. The sweep then checks the store itself."""
    print(f"Waiting for job/{JOB_NAME}.", flush=True)
    while job := read_resource(account_directory, "apis/batch/v1", f"jobs/{JOB_NAME}"):
        conditions = {
            condition["type"]: condition.get("message", "")
            for condition in job["status"].get("conditions", [])
            if condition["status"] == "True"
        }
        if "Complete" in conditions:
            return
        if "Failed" in conditions:
            sys.exit(
                f"Error: job/{JOB_NAME} failed: {conditions['Failed']}\n"
                f"{read_last_error(account_directory)}\n"
                f"Fix the cause, delete job/{JOB_NAME} and rayjob/sweep, and apply again."
            )
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    default_directory = "/var/run/secrets/kubernetes.io/serviceaccount"
    wait_for_import(Path(sys.argv[1] if len(sys.argv) > 1 else default_directory))
