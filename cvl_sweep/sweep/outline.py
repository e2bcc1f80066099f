"""Describes what a sweep would do, for `--dry-run`. It does not start Ray."""

from statistics import fmean

from cvl_sweep.data.store.store import REGIONS, Manifest
from cvl_sweep.spec.space import Spec
from cvl_sweep.sweep.cluster.placement import PlacementPolicy
from cvl_sweep.sweep.eta import estimate_epoch_count
from cvl_sweep.sweep.resource_estimate import estimate_model_bytes, estimate_trial_memory_bytes
from cvl_sweep.sweep.search.plan import SearchPlan
from cvl_sweep.sweep.search.pruning import list_rungs
from cvl_sweep.sweep.warmup_cache import count_max_shared_files
from cvl_sweep.utils.gpu_support import require_gpu_support
from cvl_sweep.utils.gpus import list_visible_gpus
from cvl_sweep.utils.machine import count_usable_cpus

_CALIBRATION_ROW_BYTES = 16
_EPOCH_BYTES = 8000  # In the journal, the tables and MLflow.


def _format_size(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.0f} MB"


def _describe_concurrency(spec: Spec, feature_bytes: int) -> str:
    if spec.allows_gpus:
        require_gpu_support()
    free_bytes = [gpu.free_bytes for gpu in list_visible_gpus()]
    nodes = [{"CPU": count_usable_cpus(), "GPU": len(free_bytes)}]
    policy = PlacementPolicy.from_spec(spec)
    placement = policy.compute_placement(nodes, feature_bytes, min(free_bytes, default=0))
    return f"{policy.count_slots(placement, nodes)}, each on {placement}"


def describe_plan(spec: Spec, manifest: Manifest, address: str | None) -> dict[str, str]:
    plan, config = SearchPlan.from_spec(spec), spec.sweep
    variants = plan.variants.values()
    search_count = int(sum(min(plan.budget, size) for size in plan.sizes.values()))
    control_count = min(plan.control_count, search_count) if plan.has_twins else plan.control_count
    follow_up_count = plan.finalist_count * (config.confirm + config.refit)
    trial_count = (search_count + control_count) * len(spec.seeds) + follow_up_count
    max_epochs = max(variant.max_epochs for variant in variants)
    search_epochs = search_count * fmean(estimate_epoch_count(config, item) for item in variants)
    control_epochs = control_count * max_epochs
    if plan.has_twins:
        control_epochs = min(control_epochs, round(search_epochs))
    expected_epochs = (search_epochs + control_epochs) * len(spec.seeds)
    expected_epochs += follow_up_count * max_epochs

    feature_bytes, model_bytes = manifest.sizes[REGIONS], estimate_model_bytes(spec, manifest)
    kept_count = min(search_count, config.keep + len(variants) - 1) + min(
        control_count, config.keep
    )
    stored_bytes = (
        model_bytes * (kept_count * len(spec.seeds) + follow_up_count)
        + trial_count * manifest.questions["calibration"] * _CALIBRATION_ROW_BYTES
        + expected_epochs * _EPOCH_BYTES
    )
    warmup_bytes = 3 * model_bytes * count_max_shared_files(spec)
    return {
        **{key: str(domain) for key, domain in spec.search.items()},
        **{
            f"variant {name}": "; ".join(
                [f"{key} = {value}" for key, value in variant.settings.items()]
                + [f"{key} in {domain}" for key, domain in variant.search.items()]
            )
            for name, variant in spec.variants.items()
        },
        "trials": f"{search_count} by {config.sampler}",
        "controls": str(control_count),
        "confirmations and refits": str(follow_up_count),
        "objective": config.objective,
        "trials compete after epochs": ", ".join(map(str, list_rungs(spec))) or "never",
        "epochs at most": f"{trial_count * max_epochs:,}",
        "epochs expected": f"{expected_epochs:,.0f}",
        "trials at a time": "as many as the cluster holds"
        if address
        else _describe_concurrency(spec, feature_bytes),
        "memory": f"{_format_size(feature_bytes)} of features per node, and about "
        f"{_format_size(estimate_trial_memory_bytes(spec, manifest))} per trial",
        "disk": f"about {_format_size(stored_bytes)}; while it runs, {_format_size(warmup_bytes)} "
        f"of shared warm-ups and {_format_size(7 * model_bytes)} more per running trial",
    }
