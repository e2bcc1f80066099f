"""Asks a cluster's autoscaler for nodes, by means of pending placement groups.

`ray.autoscaler.sdk.request_resources` would not serve. The autoscaler ignores the whole of a
request that exceeds its node limit, and a request outlives a driver that is killed.
"""

import time
from collections.abc import Collection
from typing import Any

from ray.util import placement_group, remove_placement_group

from cvl_sweep.sweep.cluster.placement import Placement
from cvl_sweep.sweep.cluster.ray_internals import read_autoscaler_status

MAX_REQUESTED_SLOTS = 256  # At one time. More are requested as nodes join.
_DECISION_TIMEOUT_SECONDS = 30  # By default, the autoscaler decides every 5 seconds.
_POLL_SECONDS = 0.2


class SlotRequests:
    """Requests for trial slots on nodes that the cluster does not have yet."""

    def __init__(self) -> None:
        self._groups: list[Any] = []
        self._parameters: tuple[Placement, frozenset[str]] | None = None

    def update(self, placement: Placement, slot_count: int, node_ids: Collection[str]) -> None:
        """Keeps `slot_count` requests pending. None reserves resources on one of `node_ids`."""
        slot_count = max(0, min(slot_count, MAX_REQUESTED_SLOTS))
        parameters = placement, frozenset(node_ids)
        retained_count = slot_count if parameters == self._parameters else 0
        self._parameters = parameters
        while len(self._groups) > retained_count:
            remove_placement_group(self._groups.pop())
        selector = {"ray.io/node-id": f"!in({','.join(node_ids)})"}
        while len(self._groups) < slot_count:
            self._groups.append(
                placement_group([placement.bundle], bundle_label_selector=[selector])
            )

    def check_feasibility(self, placement: Placement, node_ids: Collection[str]) -> bool | None:
        """Requests one slot, and returns whether the autoscaler can start a node for it.

        Returns None if it does not answer, as version 1 of the autoscaler never does.
        """
        self.update(placement, 1, node_ids)
        [group] = self._groups
        group_id, pending_version = group.id.hex(), None
        deadline = time.monotonic() + _DECISION_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            if group.wait(_POLL_SECONDS):
                return True
            status = read_autoscaler_status()
            if pending_version is None and group_id in status.pending_group_ids:
                pending_version = status.version
            if pending_version is not None and status.processed_version >= pending_version:
                return group_id not in status.infeasible_group_ids
        return None
