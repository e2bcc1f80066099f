"""The resources that each trial reserves, and the number of trials that run concurrently."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Self

from cvl_sweep.errors import UserError
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.sweep_config import ResourcesConfig
from cvl_sweep.utils.gpus import GPU_WORKING_BYTES

MAX_CPUS_PER_GPU_TRIAL = 4
# Processes are time-sliced on a GPU, so a second trial only fills the first one's idle time.
MAX_TRIALS_PER_GPU = 2

Node = Mapping[str, float]
"""A node's logical resources in Ray, such as {"CPU": 8, "GPU": 1}."""


@dataclass(frozen=True)
class Placement:
    """The CPU count and the fraction of a GPU that one trial reserves."""

    cpus: int
    gpus: float

    def __str__(self) -> str:
        cpu_text = "1 CPU" if self.cpus == 1 else f"{self.cpus} CPUs"
        return f"{cpu_text} and {self.gpus:g} GPU" if self.gpus else cpu_text

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    @property
    def trials_per_gpu(self) -> int:
        return math.floor(1 / self.gpus + 1e-9)  # Ray never splits a fraction over two GPUs.

    def count_node_slots(self, node: Node) -> int:
        cpu_slots = int(node.get("CPU", 0)) // self.cpus
        if not self.gpus:
            return cpu_slots
        return min(cpu_slots, int(node.get("GPU", 0)) * self.trials_per_gpu)


def count_fitting_trials(feature_bytes: int, free_gpu_bytes: int) -> int:
    """Returns how many trials fit in a GPU's memory beside one copy of the features."""
    return max(0, free_gpu_bytes - feature_bytes) // GPU_WORKING_BYTES


@dataclass(frozen=True)
class PlacementPolicy:
    """Resolves the spec's `resources` section against a set of nodes.

    Args:
        resources: That section.
        trial_count: `sweep.trials`, which also limits concurrency.
        describe_key: Returns a spec key with its location, for error messages.
    """

    resources: ResourcesConfig
    trial_count: int
    describe_key: Callable[[str], str] = str

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        return cls(spec.resources, spec.sweep.trials, spec.describe_key)

    def get_max_concurrency(self, placement: Placement) -> int:
        """Returns the spec's limit on concurrent trials, whatever the cluster's size."""
        limits = [self.trial_count]
        if self.resources.max_concurrent != "auto":
            limits.append(self.resources.max_concurrent)
        if placement.gpus and self.resources.max_gpus != "auto":
            limits.append(self.resources.max_gpus * placement.trials_per_gpu)
        return min(limits)

    def count_slots(self, placement: Placement, nodes: Collection[Node]) -> int:
        """Returns how many trials run concurrently on `nodes`."""
        capacity = sum(map(placement.count_node_slots, nodes))
        return min(capacity, self.get_max_concurrency(placement))

    def list_minimal_placements(self) -> list[Placement]:
        """Returns the smallest placements that the spec allows, with the preferred one first."""
        cpus, gpus = self.resources.cpus_per_trial, self.resources.gpus_per_trial
        fractions = [1 / MAX_TRIALS_PER_GPU, 0] if gpus == "auto" else [gpus]
        return [
            Placement(1 if cpus == "auto" else cpus, fraction)
            for fraction in fractions
            if not fraction or self.resources.max_gpus != 0
        ]

    def compute_placement(
        self, nodes: Collection[Node], feature_bytes: int = 0, free_gpu_bytes: int = 0
    ) -> Placement:
        """Maximises the slot count, and then the CPUs per trial, which gives the most throughput.

        Raises:
            UserError: No node has the resources that the spec requests for one trial.
        """
        gpus = self._compute_gpu_fraction(nodes, feature_bytes, free_gpu_bytes)
        cpus = self.resources.cpus_per_trial
        max_cpus = MAX_CPUS_PER_GPU_TRIAL if gpus else _get_max_cpus(nodes)
        cpu_counts = range(max(max_cpus, 1), 0, -1) if cpus == "auto" else [cpus]
        placement = max(
            (Placement(cpu_count, gpus) for cpu_count in cpu_counts),
            key=lambda candidate: self.count_slots(candidate, nodes),
        )
        if not self.count_slots(placement, nodes):
            subject = "no node with a GPU" if gpus else "no node"
            raise UserError(
                f"{self.describe_key('resources.cpus_per_trial')} is {cpus}, "
                f"but {subject} has that many CPUs. Lower it, or add a node."
            )
        return placement

    def enlarge_placement(self, placement: Placement, nodes: Collection[Node]) -> Placement | None:
        """Returns a placement with fewer concurrent trials; None if each node runs only one."""
        usable_nodes = [node for node in nodes if placement.count_node_slots(node)]
        max_cpus, slot_count = _get_max_cpus(usable_nodes), self.count_slots(placement, nodes)
        while True:
            doubled = Placement(min(2 * placement.cpus, max_cpus), min(2 * placement.gpus, 1))
            if doubled == placement or not doubled.cpus:
                return None
            if 0 < self.count_slots(doubled, usable_nodes) < slot_count:
                return doubled
            placement = doubled

    def _compute_gpu_fraction(
        self, nodes: Collection[Node], feature_bytes: int, free_gpu_bytes: int
    ) -> float:
        fraction, max_gpus = self.resources.gpus_per_trial, self.resources.max_gpus
        total_count = int(sum(node.get("GPU", 0) for node in nodes))
        gpu_count = total_count if max_gpus == "auto" else min(total_count, max_gpus)
        if fraction != "auto":
            if fraction and not gpu_count:
                cause = "resources.max_gpus is 0" if total_count else "no node has a GPU"
                raise UserError(
                    f"{self.describe_key('resources.gpus_per_trial')} is {fraction:g}, "
                    f"but {cause}. Set it to 0 or auto."
                )
            return fraction
        if not gpu_count:
            return 0
        max_concurrent = self.resources.max_concurrent
        concurrency = self.trial_count if max_concurrent == "auto" else max_concurrent
        trials_per_gpu = min(
            count_fitting_trials(feature_bytes, free_gpu_bytes),
            MAX_TRIALS_PER_GPU,
            math.ceil(concurrency / gpu_count),
        )
        return math.floor(100 / max(1, trials_per_gpu)) / 100


def _get_max_cpus(nodes: Collection[Node]) -> int:
    return int(max((node.get("CPU", 0) for node in nodes), default=0))
