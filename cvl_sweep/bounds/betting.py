"""The certificate: a betting bound at the best constant stake, so row order cannot change it."""

from math import expm1, log, log1p, sqrt

import numpy as np
from numpy.typing import NDArray

_MAX_STEP_COUNT, _TOLERANCE = 50, 1e-8
_MAX_LOG_SCALE = 50.0  # Here the candidate mean rounds to 1.
_MAX_STAKE = 1 - 1e-12


def compute_certificate(
    losses: NDArray[np.float64], weights: NDArray[np.float64], log_threshold: float
) -> float:
    """Returns an upper bound on E[weight · loss] / E[weight].

    For a candidate mean m, each unit has the e-value E = 1 + weight · (m − loss) / (1 − m). The
    bound is the smallest m at which Π(1 − stake + stake · E) reaches the threshold for some stake
    in [0, 1]. docs/bounds.md proves that maximising over the stake needs no correction.

    Args:
        losses: One value in [0, 1] for each independent, identically distributed unit.
        weights: Each unit's weight, in [0, 1].
        log_threshold: The bound fails with probability exp(−log_threshold) at most.
    """
    gains = weights * (1 - losses)
    total_weight, total_gain = float(weights.sum()), float(gains.sum())
    if total_gain <= 1e-15 * total_weight:
        return 1.0
    # Start from the normal approximation. The scale is 1 / (1 − m).
    residuals = gains * (total_weight / total_gain) - weights
    margin = sqrt(2 * log_threshold * _sum_squares(residuals)) + log_threshold
    log_scale = min(log(total_weight / total_gain) + log1p(margin / total_weight), _MAX_LOG_SCALE)
    stake = min(0.9, margin / (_sum_squares(residuals) + margin))
    best_log_scale = _MAX_LOG_SCALE
    for _ in range(_MAX_STEP_COUNT):
        scaled_gains = gains * np.exp(log_scale)
        payoffs = scaled_gains - weights
        stake = _improve_stake(stake, payoffs)
        factors = 1 + stake * payoffs
        # Log wealth is convex in `log_scale`, so every Newton step ends at a valid bound.
        slope = stake * float((scaled_gains / factors).sum())
        step = (log_threshold - float(np.log(factors).sum())) / slope
        log_scale = min(log_scale + step, _MAX_LOG_SCALE)
        best_log_scale = min(best_log_scale, log_scale)
        if abs(step) < _TOLERANCE * log_scale:
            break
    return -expm1(-best_log_scale)


def _improve_stake(stake: float, payoffs: NDArray[np.float64]) -> float:
    """One Newton step on the log wealth, limited so that the stake stays inside (0, 1)."""
    slopes = payoffs / (1 + stake * payoffs)
    step = float(slopes.sum()) / max(_sum_squares(slopes), 1e-300)
    return min(max(stake + step, stake / 4), 1 - (1 - stake) / 64, _MAX_STAKE)


def _sum_squares(values: NDArray[np.float64]) -> float:
    return float(np.einsum("i,i", values, values))  # BLAS would start threads for this.
