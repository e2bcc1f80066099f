"""Tracks the cluster's nodes: checks and prepares new ones, and requests or releases others."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import ray

from cvl_sweep.data.store.staging import StoreSource
from cvl_sweep.errors import RunError
from cvl_sweep.sweep.cluster.autoscaling import SlotRequests
from cvl_sweep.sweep.cluster.feature_cache import build_node_options, get_node_cache, get_result
from cvl_sweep.sweep.cluster.placement import Node, Placement, PlacementPolicy
from cvl_sweep.sweep.cluster.ray_internals import read_autoscaler_status
from cvl_sweep.sweep.cluster.versions import create_version_probe, require_same_version

_POLL_INTERVAL_SECONDS = 1.0
_IDLE_TIMEOUT_SECONDS = 10.0  # Longer than the gap between two trials, or two rounds of Tune.


def _read_live_nodes() -> dict[str, Node]:
    nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    if not nodes:  # Not even the head is alive, so no node can join.
        raise RunError(
            "Ray has stopped, perhaps for lack of memory. The same command resumes the sweep."
        )
    return nodes


class NodePool:
    """The live nodes, and the placement of trials on them.

    The placement is provisional until `wait_until_ready` has measured the first usable nodes.
    """

    def __init__(
        self,
        policy: PlacementPolicy,
        source: StoreSource,
        feature_bytes: int,
        notify: Callable[[str], None],
    ) -> None:
        self._policy, self._source, self._feature_bytes = policy, source, feature_bytes
        self._notify, self._last_message = notify, ""
        self._nodes, self._next_poll_time = _read_live_nodes(), 0.0
        self._known_node_ids: set[str] = set()
        self._caches: dict[str, Any] = {}
        self._pending_calls: dict[Any, str] = {}  # Version probes and stagings, with their nodes.
        self._free_gpu_bytes: dict[str, int] = {}
        self._last_busy_times: dict[str, float] = {}
        is_managed = not source.in_place and read_autoscaler_status().is_managed
        self._requests = SlotRequests() if is_managed else None
        self.set_placement(
            self._find_awaited_placement() or policy.compute_placement(self._nodes.values())
        )
        self._prepare_nodes(timeout=0)

    def set_placement(self, placement: Placement) -> None:
        self.placement = placement
        self.slot_count = self._policy.count_slots(placement, self._nodes.values())

    def find_larger_placement(self) -> Placement | None:
        return self._policy.enlarge_placement(self.placement, self._nodes.values())

    def wait_until_ready(self) -> None:
        """Stages the store on the present nodes, and fixes the placement by their GPU memory.

        A damaged store thus stops the sweep before it can fail a trial.
        """
        self._prepare_nodes(timeout=None)
        free_bytes = min(self._free_gpu_bytes.values(), default=0)
        self.set_placement(
            self._policy.compute_placement(self._nodes.values(), self._feature_bytes, free_bytes)
        )

    def poll(self, running_count: int, count_remaining_trials: Callable[[], int]) -> None:
        """Refreshes the nodes and the autoscaler's demand, at most once per poll interval."""
        if time.monotonic() < self._next_poll_time:
            return
        self._nodes = _read_live_nodes()
        self.set_placement(self.placement)
        self._prepare_nodes(timeout=0)
        if self._requests:
            demand = min(count_remaining_trials(), self._policy.get_max_concurrency(self.placement))
            # With a slot to spare, the remaining trials are waiting for results, not for nodes.
            shortfall = demand - running_count if running_count >= self.slot_count else 0
            self._requests.update(self.placement, shortfall, self._nodes)
            self._release_idle_nodes()
        self._next_poll_time = time.monotonic() + _POLL_INTERVAL_SECONDS

    def announce_concurrency(self) -> None:
        message = f"Running trials {self.slot_count} at a time, each on {self.placement}."
        if not self.slot_count:
            message = f"Waiting for a node with {self.placement}."
        if message != self._last_message:
            self._last_message = message
            self._notify(message)

    def _find_awaited_placement(self) -> Placement | None:
        """Returns the preferred placement if only a node that is yet to start can provide it."""
        candidates = self._policy.list_minimal_placements()
        for candidate in candidates:
            if not self._requests or self._policy.count_slots(candidate, self._nodes.values()):
                break
            is_feasible = self._requests.check_feasibility(candidate, self._nodes)
            if is_feasible or (is_feasible is None and candidate == candidates[-1]):
                return candidate
        return None

    @cached_property
    def _driver_version(self) -> str:
        return create_version_probe()()[1]

    def _prepare_nodes(self, timeout: float | None) -> None:
        """Checks the code version of each new usable node, and then stages the store on it."""
        for node_id, resources in self._nodes.items():
            if node_id not in self._known_node_ids and self.placement.count_node_slots(resources):
                self._known_node_ids.add(node_id)
                if self._source.in_place:  # A local Ray runs the driver's own code.
                    self._stage_store(node_id)
                else:
                    probe = ray.remote(create_version_probe())
                    call = probe.options(**build_node_options(node_id)).remote()
                    self._pending_calls[call] = node_id
        while self._pending_calls:
            ready_calls, _ = ray.wait(list(self._pending_calls), timeout=timeout)
            if not ready_calls:
                break
            node_id = self._pending_calls.pop(ready_calls[0])
            # The node is gone, or its first worker will report the same error.
            with suppress(ray.exceptions.RayError):
                result = get_result(ready_calls[0])
                if node_id in self._caches:
                    self._free_gpu_bytes[node_id] = result
                else:
                    require_same_version(self._driver_version, *result)
                    self._stage_store(node_id)

    def _stage_store(self, node_id: str) -> None:
        self._caches[node_id] = get_node_cache(node_id, self._source)
        self._pending_calls[self._caches[node_id].prepare_node.remote()] = node_id

    def _release_idle_nodes(self) -> None:
        """Ends their cache actors, as the autoscaler never removes a node that hosts an actor."""
        now = time.monotonic()
        idle_ids = read_autoscaler_status().idle_node_ids - set(self._pending_calls.values())
        for node_id in list(self._caches):
            if node_id not in idle_ids:
                self._last_busy_times[node_id] = now
            elif now - self._last_busy_times.setdefault(node_id, now) > _IDLE_TIMEOUT_SECONDS:
                del self._caches[node_id]
