"""The `bound/` metrics of one model, from its calibration examples."""

from collections.abc import Mapping
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cvl_sweep.bounds.examples import Examples
from cvl_sweep.bounds.sample import Bounds, Sample
from cvl_sweep.bounds.simultaneous import find_tightest_certificate
from cvl_sweep.metrics import (
    BOUND_IN_DISTRIBUTION,
    BOUND_N,
    BOUND_PLAIN_RISK,
    BOUND_SHIFTED,
    BOUND_SHIFTED_RISK,
    BOUND_TIGHTEST,
    BOUND_TIGHTEST_CAP,
    BOUND_WEIGHTED_RISK,
    COMMON,
    GAP,
    REFERENCE,
)

BOUNDS = ("theorem4", "bernstein", "certificate")
COMMON_GAMMA = 0.05  # Every output leads with it, whatever a trial trained with.
REFERENCE_CAP = 10.0  # Models are compared at this M, so that their bounds cover one quantity.


def compute_bound_metrics(examples: Examples, gamma: float, log_cover: float) -> dict[str, float]:
    """Returns every `bound/` metric that does not depend on the test risk."""

    @cache
    def get_sample(M: float | None) -> Sample:
        return Sample.from_examples(examples, M)

    @cache
    def get_bounds(M: float | None, gamma: float) -> Bounds:
        return get_sample(M).compute_bounds(gamma, log_cover)

    cap = examples.training_cap
    tightest, tightest_cap = find_tightest_certificate(examples, COMMON_GAMMA, log_cover)
    metrics = {
        BOUND_N: float(len(examples.group_sizes)),
        BOUND_PLAIN_RISK: get_sample(None).risk,
        BOUND_WEIGHTED_RISK: get_sample(cap).risk,
        BOUND_WEIGHTED_RISK + REFERENCE: get_sample(REFERENCE_CAP).risk,
        BOUND_IN_DISTRIBUTION: get_bounds(None, gamma).certificate,
        BOUND_IN_DISTRIBUTION + COMMON: get_bounds(None, COMMON_GAMMA).certificate,
        BOUND_TIGHTEST: tightest,
        BOUND_TIGHTEST_CAP: tightest_cap,
    }
    for suffix, bounds in (
        ("", get_bounds(cap, gamma)),
        (COMMON, get_bounds(cap, COMMON_GAMMA)),
        (REFERENCE, get_bounds(REFERENCE_CAP, COMMON_GAMMA)),
    ):
        metrics |= {f"bound/{name}{suffix}": getattr(bounds, name) for name in BOUNDS}
    return metrics


def compute_shifted_metrics(
    examples: Examples, weights: NDArray[np.float64], gamma: float, log_cover: float
) -> dict[str, float]:
    """Returns the certificate of losses under swapped priors. `weights` are from 0 to 1."""
    sample = Sample.from_examples(examples, None, weights)
    return {
        BOUND_SHIFTED_RISK: sample.risk,
        BOUND_SHIFTED: sample.compute_certificate(gamma, log_cover),
        BOUND_SHIFTED + COMMON: sample.compute_certificate(COMMON_GAMMA, log_cover),
    }


def compute_gap_metrics(metrics: Mapping[str, float], test_risk: float | None) -> dict[str, float]:
    """Returns `_gap`, `_holds` and `_ratio` for each bound in `metrics`. A refit has no bounds."""
    gaps: dict[str, float] = {}
    for key in (f"bound/{name}" for name in (*BOUNDS, "shifted")):
        if test_risk is not None and key in metrics:
            gaps[key + GAP] = metrics[key] - test_risk
            gaps[f"{key}_holds"] = float(metrics[key] >= test_risk)
            if test_risk:
                gaps[f"{key}_ratio"] = metrics[key] / test_risk
    return gaps
