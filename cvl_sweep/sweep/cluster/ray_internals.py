"""Every use of Ray's private interfaces. Each one states why no public interface serves.

tests/sweep/cluster/test_ray_internals.py fails if Ray changes one of them.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray._private import node, ray_constants, utils, worker
from ray.exceptions import RayActorError, RayTaskError


@contextmanager
def _replace_attribute(owner: object, name: str, replacement: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*arguments: object, **options: object) -> None:
    pass


def init_ray(address: str, **options: Any) -> None:
    """Calls `ray.init`, but keeps this process's SIGTERM handler.

    Ray would install one handler in Python and one in C++, and both end the process at once.
    """
    with (
        _replace_attribute(utils, "set_sigterm_handler", _do_nothing),
        _replace_attribute(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        ray.init(address, **options)


def init_local_ray(temp_directory: str, **options: Any) -> None:
    """Starts a one-node Ray that listens on loopback only, and contacts no other address."""
    with ExitStack() as stack:
        # Even with include_dashboard=False, this process queries cloud metadata addresses.
        stack.enter_context(_replace_attribute(node.Node, "start_api_server", _do_nothing))
        # The autoscaler would only delay the start.
        stack.enter_context(_replace_attribute(node.Node, "start_monitor", _do_nothing))
        # With ray[default] installed, the node's agent would load metrics that nothing reads.
        stack.enter_context(
            _replace_attribute(utils, "get_dashboard_dependency_error", ImportError)
        )
        # Its environment variable has no effect if the caller has already imported Ray.
        stack.enter_context(_replace_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
        init_ray("local", include_dashboard=False, _temp_dir=temp_directory, **options)


@contextmanager
def report_evictions_as_actor_errors() -> Iterator[None]:
    """Tune handles two exception types. Any other, such as OutOfMemoryError, would end its run."""
    from ray.air.execution._internal.actor_manager import RayActorManager

    original = RayActorManager._actor_task_failed

    def handle_failure(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            exception = RayActorError(error_msg=str(exception))
        original(manager, tracked_actor_task, exception)

    with _replace_attribute(RayActorManager, "_actor_task_failed", handle_failure):
        yield


@dataclass(frozen=True)
class AutoscalerStatus:
    """The autoscaler's view of the cluster. Ray publishes it only as the text of `ray status`.

    Attributes:
        is_managed: Whether a node provider, such as KubeRay, started the nodes.
        version: Increases with every reading of the cluster's state.
        processed_version: The `version` on which the autoscaler based its latest decision.
        pending_group_ids: The placement groups that wait for resources.
        infeasible_group_ids: Those of them for which the autoscaler can start no node.
        idle_node_ids: The nodes on which no CPU is reserved.
    """

    is_managed: bool
    version: int
    processed_version: int
    pending_group_ids: frozenset[str]
    infeasible_group_ids: frozenset[str]
    idle_node_ids: frozenset[str]


def read_autoscaler_status() -> AutoscalerStatus:
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

    reply = GetClusterStatusReply.FromString(worker.global_worker.gcs_client.get_cluster_status())
    cluster, decision = reply.cluster_resource_state, reply.autoscaling_state

    def collect_group_ids(requests: Any) -> frozenset[str]:
        return frozenset(request.details.partition(":")[0] for request in requests)

    return AutoscalerStatus(
        is_managed=any(state.instance_id for state in cluster.node_states),
        version=cluster.cluster_resource_state_version,
        processed_version=decision.last_seen_cluster_resource_state_version,
        pending_group_ids=collect_group_ids(cluster.pending_gang_resource_requests),
        infeasible_group_ids=collect_group_ids(decision.infeasible_gang_resource_requests),
        idle_node_ids=frozenset(
            state.node_id.hex()
            for state in cluster.node_states
            if state.available_resources.get("CPU") == state.total_resources.get("CPU")
        ),
    )
