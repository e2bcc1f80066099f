"""The manifests in `deploy/`, and a real Kubernetes control plane that has no nodes."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from ruamel.yaml import YAML

from tests.cluster.servers import find_program, start_daemon, start_server
from tests.processes import find_free_port, wait_until
from tests.samples import ROOT

OVERLAYS = ROOT / "deploy/overlays"
NAMESPACE = "cvl-sweep"


def render_overlay(name):
    text = subprocess.check_output([find_program("kubectl"), "kustomize", OVERLAYS / name])
    return list(YAML(typ="safe").load_all(text))


def find_mappings(key, tree):
    """Yields every mapping, at any depth, that has `key`."""
    if isinstance(tree, dict) and key in tree:
        yield tree
    elif isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from find_mappings(key, child)


def find_container(resources, name):
    [container] = [item for item in find_mappings("image", resources) if item["name"] == name]
    return container


class ControlPlane:
    def __init__(self, port):
        self.variables = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(port),
        }
        self.kubeconfig = Path("kubeconfig").absolute()
        self._certificate = Path("apiserver.crt").absolute()
        server = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": str(self._certificate),
        }
        context = {"cluster": "test", "user": "admin", "namespace": NAMESPACE}
        configuration = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": context}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": "token"}}],
        }
        self.kubeconfig.write_text(json.dumps(configuration))

    def run_kubectl(self, *arguments, check=True, **options):
        command = [find_program("kubectl"), f"--kubeconfig={self.kubeconfig}", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert not check or result.returncode == 0, result.stderr
        return result

    def write_service_account(self, name, directory):
        """Writes the files that the kubelet mounts in a pod."""
        directory.mkdir()
        (directory / "token").write_text(self.run_kubectl("create", "token", name).stdout)
        (directory / "namespace").write_text(NAMESPACE)
        (directory / "ca.crt").write_bytes(self._certificate.read_bytes())

    def create_import_job(self, resources):
        """Replaces the job with one that has a single attempt, and applies the access rules."""
        self.run_kubectl("delete", "job/import-data", "--ignore-not-found")
        self.run_kubectl("delete", "pods", "--all", "--force")
        kinds = "ServiceAccount", "Role", "RoleBinding", "Job"
        items = [resource for resource in resources if resource["kind"] in kinds]
        next(item for item in items if item["kind"] == "Job")["spec"]["backoffLimit"] = 0
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.run_kubectl("apply", "--filename=-", input=manifest)

    def finish_import_pod(self, exit_code, message=""):
        """Reports the result of the job's pod, as a kubelet does."""
        pod = wait_until(lambda: self.run_kubectl("get", "pods", "--output=name").stdout.strip())
        state = {"terminated": {"exitCode": exit_code, "message": message}}
        status = {
            "phase": "Failed" if exit_code else "Succeeded",
            "containerStatuses": [{"name": "import-data", "state": state}],
        }
        patch = json.dumps({"status": status})
        self.run_kubectl("patch", pod, "--subresource=status", "--type=merge", "--patch", patch)


@contextmanager
def start_control_plane():
    """Starts etcd, the API server with role-based access control, and the job controller."""
    etcd_port, peer_port, api_port = (find_free_port() for _ in range(3))
    subprocess.run(["openssl", "genrsa", "-out", "key.pem"], check=True, capture_output=True)
    Path("tokens.csv").write_text("token,admin,1,system:masters\n")
    etcd_url = f"http://127.0.0.1:{etcd_port}"
    etcd = [
        *(find_program("etcd"), f"--listen-peer-urls=http://127.0.0.1:{peer_port}"),
        *(f"--listen-client-urls={etcd_url}", f"--advertise-client-urls={etcd_url}"),
    ]
    api_server = [
        *(find_program("kube-apiserver"), f"--etcd-servers={etcd_url}", "--cert-dir=."),
        *(f"--secure-port={api_port}", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
        *("--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"),
        *("--service-account-issuer=test", "--token-auth-file=tokens.csv"),
        "--authorization-mode=RBAC",
    ]
    with start_server(etcd, etcd_port), start_server(api_server, api_port):
        plane, namespace_path = ControlPlane(api_port), ROOT / "deploy/base/namespace.yaml"
        wait_until(
            lambda: not plane.run_kubectl("apply", "-f", namespace_path, check=False).returncode
        )
        controller = [
            *(find_program("kube-controller-manager"), f"--kubeconfig={plane.kubeconfig}"),
            *("--controllers=job,serviceaccount", "--leader-elect=false", "--secure-port=0"),
        ]
        with start_daemon(controller, lambda log_text: True):
            plane.run_kubectl("wait", "--for=create", "serviceaccount/default", "--timeout=2m")
            yield plane
