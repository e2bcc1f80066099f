"""Real Ray clusters whose nodes are local processes.

`ray.cluster_utils.AutoscalingCluster` is not used, because it ends every Ray on the machine.
"""

import json
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.cluster.servers import (
    SEARCH_PATH,
    create_short_directory,
    find_program,
    is_listening,
    start_daemon,
)
from tests.processes import find_free_port, wait_until

NODE_OPTIONS = (
    *("--block", "--node-ip-address=127.0.0.1", "--disable-usage-stats"),
    *("--object-store-memory=100000000", "--dashboard-agent-listen-port=0"),
    *("--min-worker-port=0", "--max-worker-port=0"),
)
TOKEN_VARIABLES = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64}
LOOPBACK_VARIABLES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def has_ray_started(log_text):
    return "Ray runtime started" in log_text


class RayCluster:
    """`environment` holds the token, which a driver needs."""

    def __init__(self, stack, port, head_options, variables, head_variables):
        self._stack = stack
        self.address = f"127.0.0.1:{port}"
        self.environment = os.environ | TOKEN_VARIABLES | LOOPBACK_VARIABLES | variables
        self.environment["PATH"] = SEARCH_PATH
        self._temp_directory = stack.enter_context(create_short_directory())
        options = "--head", f"--port={port}", f"--temp-dir={self._temp_directory}", *head_options
        self.head = self._start_node(options, head_variables)
        wait_until(Path(self._temp_directory, "ray_current_cluster").exists)

    def add_node(self, cpu_count=1, **variables):
        """Returns the node's process and its TMPDIR, which stands for its local disk."""
        local_directory = self._stack.enter_context(create_short_directory())
        options = f"--address={self.address}", f"--num-cpus={cpu_count}"
        variables |= {"TMPDIR": local_directory}
        return self._start_node(options, variables), Path(local_directory)

    def _start_node(self, options, variables):
        command = [find_program("ray"), "start", *NODE_OPTIONS, *options]
        environment = self.environment | variables
        return self._stack.enter_context(
            start_daemon(command, has_ray_started, env=environment, cwd=self._temp_directory)
        )


@contextmanager
def start_ray_cluster(
    *head_options, port=None, dashboard_port=None, head_variables=None, **variables
):
    """The head has no CPUs, unless `head_options` gives it some."""
    dashboard_option = (
        f"--dashboard-port={dashboard_port}" if dashboard_port else "--include-dashboard=false"
    )
    with ExitStack() as stack:
        options = "--num-cpus=0", dashboard_option, *head_options
        cluster = RayCluster(
            stack, port or find_free_port(), options, variables, head_variables or {}
        )
        wait_until(lambda: not dashboard_port or is_listening(dashboard_port))
        yield cluster


def start_autoscaling_cluster(node_resources, max_node_count, **variables):
    """Runs version 2 of Ray's autoscaler, as KubeRay does, with no worker nodes at first."""
    from ray.autoscaler._private.fake_multi_node import node_provider

    port = find_free_port()
    node_resources = node_resources | {"object_store_memory": 100_000_000}
    configuration = {
        "cluster_name": "test",
        "max_workers": max_node_count,
        "idle_timeout_minutes": 0.1,
        "upscaling_speed": 1.0,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "initialization_commands": [],
        "head_start_ray_commands": [],
        "worker_start_ray_commands": [],
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "provider": {
            # Its own type, fake_multinode, needs a file of defaults that Ray's wheel omits.
            "type": "external",
            "module": f"{node_provider.__name__}.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            "head_node_id": node_provider.FAKE_HEAD_NODE_ID,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "trials": {
                "resources": node_resources,
                "node_config": {},
                "min_workers": 0,
                "max_workers": max_node_count,
            },
        },
    }
    path = Path("autoscaler.json").absolute()
    path.write_text(json.dumps(configuration))
    head_variables = {
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": node_provider.FAKE_HEAD_NODE_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": node_provider.FAKE_HEAD_NODE_ID,
    }
    return start_ray_cluster(
        f"--autoscaling-config={path}", port=port, head_variables=head_variables, **variables
    )
