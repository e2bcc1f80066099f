"""Widens a searched key's domain when its best value lies at one end."""

import math
from typing import Any

from cvl_sweep.spec.loading.keys import RULES

EDGE_FRACTION = 0.05  # Of the range's width, on its own scale.
MIN_LIST_LENGTH = 3  # Of two values, either one is at an end.


def widen_domain(key: str, domain: Any, value: Any) -> Any | None:
    """Returns `domain`, a list or a range's mapping, extended past the end that `value` is at.

    Returns None if `value` is not at an end, or if the key permits nothing beyond that end.
    """
    is_list = isinstance(domain, list)
    values = domain if is_list else [domain["low"], domain["high"]]
    if any(type(item) not in (int, float) for item in (value, *values)):
        return None
    low, high = min(values), max(values)
    if low == high or (is_list and len(values) < MIN_LIST_LENGTH):
        return None
    is_log = low > 0 and (high >= 4 * low if is_list else domain.get("log", False))
    position = math.log(value / low, high / low) if is_log else (value - low) / (high - low)
    if EDGE_FRACTION < position < 1 - EDGE_FRACTION or (is_list and low < value < high):
        return None
    side, end, sign = ("high", high, 1) if position > 0.5 else ("low", low, -1)
    extended = end * (high / low) ** (sign / 2) if is_log else end + sign * (high - low) / 2
    step = None if is_list else domain.get("step")
    extended = _clip_to_limits(key, extended, end)
    if step:
        extended = round(end + step * math.trunc((extended - end) / step + sign * 1e-9), 12)
    else:
        extended = float(f"{extended:.3g}")
    if all(isinstance(item, int) for item in values):
        extended = round(extended)
    if sign * (extended - end) <= 0:
        return None
    return sorted([*values, extended]) if is_list else {**domain, side: extended}


def _clip_to_limits(key: str, value: float, end: float) -> float:
    """An exclusive limit is approached halfway from `end`."""
    # A user's own argument states no limits, so it keeps its sign.
    limits = dict(RULES[key].limits or {}) if key in RULES else ({"gt": 0.0} if end >= 0 else {})
    value = min(max(value, limits.get("ge", -math.inf)), limits.get("le", math.inf))
    if value <= limits.get("gt", -math.inf):
        return (end + limits["gt"]) / 2
    return (end + limits["lt"]) / 2 if value >= limits.get("lt", math.inf) else value
