"""Confidence intervals, all at one level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, correlation, fmean, stdev, variance

import pyarrow as pa
import pyarrow.compute as pc

CONFIDENCE = 0.95
NORMAL_QUANTILE = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
MIN_CORRELATION_COUNT = 5


def _compute_t_quantile(degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2))


def compute_margin(values: Sequence[float]) -> float | None:
    """Returns the half-width of Student's interval for the mean; None for a single value."""
    if len(values) < 2:
        return None
    return _compute_t_quantile(len(values) - 1) * stdev(values) / math.sqrt(len(values))


def compute_unpaired_margin(first: Sequence[float], second: Sequence[float]) -> float:
    """Returns the half-width of Welch's interval for the difference of two means."""
    terms = [(variance(values) / len(values), len(values) - 1) for values in (first, second)]
    total = sum(term for term, _ in terms)
    if not total:
        return 0.0
    degrees_of_freedom = 1 / sum((term / total) ** 2 / degrees for term, degrees in terms)
    return _compute_t_quantile(degrees_of_freedom) * math.sqrt(total)


def format_mean_and_sd(fractions: Sequence[float]) -> str:
    """Returns the mean and standard deviation in percent, such as `41.3 ± 0.4`."""
    if not fractions:
        return ""
    spread = f" ± {100 * stdev(fractions):.1f}" if len(fractions) > 1 else ""
    return f"{100 * fmean(fractions):.1f}{spread}"


@dataclass(frozen=True)
class Correlation:
    value: float
    low: float
    high: float
    trial_count: int

    def __str__(self) -> str:
        return f"{self.value:+.2f} ({self.low:+.2f} to {self.high:+.2f})"


def compute_rank_correlation(xs: Sequence[float], ys: Sequence[float]) -> Correlation | None:
    """Returns Spearman's ρ, with Fisher's interval under Bonett and Wright's (2000) variance."""
    if len(xs) < MIN_CORRELATION_COUNT or min(len(set(xs)), len(set(ys))) < 2:
        return None
    # Not scipy.stats, whose import would add half a second to `status`.
    value = correlation(*(pc.rank_quantile(pa.array(values)).to_pylist() for values in (xs, ys)))
    # A perfect order has no interval, so the centre is at most that of one transposition.
    max_value = 1 - 12 / (len(xs) ** 3 - len(xs))
    centre = math.atanh(max(-max_value, min(max_value, value)))
    margin = NORMAL_QUANTILE * math.sqrt((1 + value**2 / 2) / (len(xs) - 3))
    low, high = math.tanh(centre - margin), math.tanh(centre + margin)
    return Correlation(value, min(low, value), max(high, value), len(xs))
