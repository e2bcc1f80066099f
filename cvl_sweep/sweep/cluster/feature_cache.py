"""One actor per node stages the store on that node, and gives trials its directory."""

import socket
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cvl_sweep.data.store.staging import StoreSource, stage_store
from cvl_sweep.errors import UserError
from cvl_sweep.sweep.cluster.feature_holder import FeatureHolder
from cvl_sweep.utils.gpus import list_visible_gpus


class FeatureCache:
    def __init__(self, source: StoreSource) -> None:
        self._source = source
        self._directory: Path | None = None
        self._holders: dict[str, Any] = {}

    def get_directory(self) -> Path:
        self._directory = self._directory or stage_store(
            self._source, lambda message: print(f"{socket.gethostname()}: {message}", flush=True)
        )
        return self._directory

    def get_holder(self, visible_devices: str, dead_holder: Any = None) -> Any:
        """Returns that GPU's `FeatureHolder`. Starts one if it has none, or only `dead_holder`."""
        holder = self._holders.get(visible_devices)
        if holder is None or holder == dead_holder:
            options = build_node_options(ray.get_runtime_context().get_node_id())
            holder = (
                ray.remote(FeatureHolder)
                .options(**options)
                .remote(self.get_directory(), visible_devices)
            )
            self._holders[visible_devices] = holder
        return holder

    def prepare_node(self) -> int:
        """Stages the store, and returns the minimum free memory of the node's GPUs, in bytes."""
        self.get_directory()
        # For an actor that reserves no GPU, Ray does not change CUDA_VISIBLE_DEVICES.
        return min((gpu.free_bytes for gpu in list_visible_gpus()), default=0)


def build_node_options(node_id: str) -> dict[str, Any]:
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return {"num_cpus": 0, "scheduling_strategy": strategy}


def get_node_cache(node_id: str, source: StoreSource) -> Any:
    """Returns that node's cache actor. A new one lives as long as the returned handle does."""
    lifetime_options = {"max_restarts": -1, "max_task_retries": -1, "get_if_exists": True}
    actor = ray.remote(FeatureCache).options(
        name=f"features-{node_id}", **lifetime_options, **build_node_options(node_id)
    )
    return actor.remote(source)


def get_result(call: Any) -> Any:
    try:
        return ray.get(call)
    except UserError as error:  # Ray's wrapper would add a traceback to the message.
        raise getattr(error, "cause", error) from None
