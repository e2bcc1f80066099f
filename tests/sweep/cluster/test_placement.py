"""The resources of each trial, and the concurrency, for given nodes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvl_sweep.errors import UserError
from cvl_sweep.spec.sweep_config import ResourcesConfig
from cvl_sweep.sweep.cluster.placement import Placement, PlacementPolicy
from cvl_sweep.utils.machine import count_usable_cpus


def build_policy(trial_count=8, **resources):
    return PlacementPolicy(ResourcesConfig(**resources), trial_count)


@pytest.mark.parametrize(
    ("nodes", "settings", "expected"),
    [
        ([{"CPU": 4}], {}, (1, 0, 4)),
        ([{"CPU": 16}], {"trial_count": 4}, (4, 0, 4)),
        ([{"CPU": 4}], {"max_concurrent": 1}, (4, 0, 1)),
        ([{"CPU": 32, "GPU": 2}, {}], {}, (4, 1, 2)),
        ([{"CPU": 8, "GPU": 2}], {"gpus_per_trial": 0.4}, (2, 0.4, 4)),
        ([{"CPU": 4, "GPU": 1}], {"gpus_per_trial": 0}, (1, 0, 4)),
        ([{"CPU": 32, "GPU": 8}], {"max_gpus": 3}, (4, 1, 3)),
        ([{"CPU": 4, "GPU": 8}], {"max_gpus": 0}, (1, 0, 4)),
        ([{"CPU": 3}, {"CPU": 3}], {"cpus_per_trial": 2}, (2, 0, 2)),
    ],
)
def test_placement_maximises_slots_within_limits(nodes, settings, expected):
    policy = build_policy(**settings)
    placement = policy.compute_placement(nodes)
    assert (placement.cpus, placement.gpus, policy.count_slots(placement, nodes)) == expected


@pytest.mark.parametrize(("key", "value"), [("gpus_per_trial", 1), ("cpus_per_trial", 4)])
def test_infeasible_request_is_refused(key, value):
    with pytest.raises(UserError, match=f"resources.{key} is {value}"):
        build_policy(**{key: value}).compute_placement([{"CPU": 2}, {"CPU": 2}])


@pytest.mark.parametrize(("free_gb", "fraction"), [(16, 1), (24, 1), (32, 0.5), (141, 0.5)])
def test_gpu_fraction_depends_on_free_memory(free_gb, fraction):
    nodes = [{"CPU": 16, "GPU": 1}]
    assert build_policy().compute_placement(nodes, int(18.2e9), free_gb * 10**9).gpus == fraction


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [Placement(1, 0.5), Placement(1, 0)]),
        ({"max_gpus": 0}, [Placement(1, 0)]),
        ({"gpus_per_trial": 1, "cpus_per_trial": 3}, [Placement(3, 1)]),
    ],
)
def test_autoscaler_is_asked_for_gpus_first(settings, expected):
    assert build_policy(**settings).list_minimal_placements() == expected


@given(cpu_count=st.integers(1, 64), fraction=st.sampled_from([0, 0.1, 0.25, 0.4, 1]))
def test_enlarging_reduces_concurrency_until_one_trial_per_node(cpu_count, fraction):
    policy, nodes = build_policy(trial_count=100), [{"CPU": cpu_count, "GPU": 1}]
    placement, slot_counts = Placement(1, fraction), []
    while placement:
        slot_counts.append(policy.count_slots(placement, nodes))
        placement = policy.enlarge_placement(placement, nodes)
    assert slot_counts == sorted(set(slot_counts), reverse=True)
    assert slot_counts[-1] == 1


def test_slurm_allocation_limits_cpu_count(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert count_usable_cpus() == 1
