"""Upper bounds on the weighted risk, from held-out examples."""

from cvl_sweep.bounds.coverage import describe_coverage
from cvl_sweep.bounds.examples import Design, Examples, Sampling
from cvl_sweep.bounds.metrics import (
    BOUNDS,
    COMMON_GAMMA,
    REFERENCE_CAP,
    compute_bound_metrics,
    compute_gap_metrics,
    compute_shifted_metrics,
)
from cvl_sweep.bounds.paper import MIN_SAMPLE_SIZE
from cvl_sweep.bounds.sample import Bounds, Sample, compute_bounds, compute_in_distribution_bound

__all__ = [
    "BOUNDS",
    "COMMON_GAMMA",
    "MIN_SAMPLE_SIZE",
    "REFERENCE_CAP",
    "Bounds",
    "Design",
    "Examples",
    "Sample",
    "Sampling",
    "compute_bound_metrics",
    "compute_bounds",
    "compute_gap_metrics",
    "compute_in_distribution_bound",
    "compute_shifted_metrics",
    "describe_coverage",
]
