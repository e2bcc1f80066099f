"""Estimates how much each searched key mattered, and whether that exceeds the noise.

The objective is regressed on all the keys at once, so a key gets no credit for the values that an
adaptive sampler paired it with. Each key's term is tested by permuting the residuals of the model
without it (Freedman and Lane, 1983).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvl_sweep.results.record import Record
from cvl_sweep.spec.domains import Domain, Range
from cvl_sweep.spec.sweep_config import SweepConfig
from cvl_sweep.spec.variants import Variant, complete_settings
from cvl_sweep.sweep.search.pruning import compute_recent_mean, list_variant_rungs

MIN_TRIAL_COUNT, MAX_TRIAL_COUNT = 8, 500
SIGNIFICANCE_LEVEL = 0.01  # For all of a variant's keys together.
_MIN_RESIDUAL_DEGREES = 3
_PERMUTATION_COUNT = 3999
_TOLERANCE = 1e-9

Matrix = NDArray[np.float64]


def compute_importances(
    config: SweepConfig, variants: Sequence[Variant], records: Sequence[Record]
) -> dict[str, Any]:
    """Returns `{"variants": {name: {"epoch", "trial_count", "keys"}}}`.

    `epoch` is the last one that every trial of the variant reaches. `keys` maps each key, most
    important first, to the `fraction` of the variance that only it explains, its `p_value`
    (adjusted for the number of keys) and `significant`. A variant with too few trials is absent.
    """
    results = {}
    for variant in variants:
        epoch = min([*list_variant_rungs(config, variant), *variant.list_values("train.epochs")])
        trials = [
            record
            for record in records
            if (record.role, record.variant) == ("search", variant.name)
            and record.is_primary
            and not record.excluded
            and len(record.history) >= int(epoch)
        ][:MAX_TRIAL_COUNT]
        if len(trials) < MIN_TRIAL_COUNT:
            continue
        scores = [
            compute_recent_mean(item.history[: int(epoch)], config.objective) for item in trials
        ]
        points = [complete_settings(record.settings) for record in trials]
        has_curvature = len(trials) >= 4 * len(variant.domains) + _MIN_RESIDUAL_DEGREES
        features = {
            key: _encode_values(domain, [point.get(key) for point in points], has_curvature)
            for key, domain in variant.domains.items()
        }
        if keys := _test_terms(features, np.array(scores)):
            results[variant.name] = {"epoch": epoch, "trial_count": len(trials), "keys": keys}
    return {"variants": results}


def _encode_values(domain: Domain, values: list[Any], has_curvature: bool) -> Matrix:
    """Returns centred columns, which are zero for the trials that do not use the key."""
    is_active = np.array([value is not None for value in values])
    active_values = [value for value in values if value is not None]
    if not active_values:
        return np.zeros((len(values), 1))
    if isinstance(domain, Range):
        numbers = np.array(active_values, dtype=float)
        numbers = np.log(np.maximum(numbers, domain.low)) if domain.log else numbers
        scaled = (numbers - numbers.mean()) / (np.ptp(numbers) or 1)
        columns = np.column_stack([scaled, scaled**2] if has_curvature else [scaled])
    else:
        levels = list(dict.fromkeys(active_values))
        columns = np.eye(len(levels))[[levels.index(value) for value in active_values]]
    matrix = np.zeros((len(values), columns.shape[1]))
    matrix[is_active] = columns - columns.mean(0)
    return matrix


def _compute_basis(blocks: Sequence[Matrix], row_count: int) -> Matrix:
    """Returns an orthonormal basis for the columns of `blocks` and an intercept."""
    design = np.hstack([np.ones((row_count, 1)), *blocks])
    vectors, singular_values, _ = np.linalg.svd(design, full_matrices=False)
    return vectors[:, singular_values > _TOLERANCE * singular_values[0]]


def _test_terms(features: dict[str, Matrix], scores: Matrix) -> dict[str, dict[str, Any]]:
    trial_count = len(scores)
    full_basis = _compute_basis(list(features.values()), trial_count)
    if trial_count - full_basis.shape[1] < _MIN_RESIDUAL_DEGREES:
        return {}
    total = max(float(scores.var()) * trial_count, _TOLERANCE)
    orders = np.tile(np.arange(trial_count), (1 + _PERMUTATION_COUNT, 1))
    orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)
    terms = {}
    for key in features:
        basis = _compute_basis([features[other] for other in features if other != key], trial_count)
        residuals = scores - basis @ (basis.T @ scores)
        permuted = residuals[orders]
        reduced_error = residuals @ residuals - np.square(permuted @ basis).sum(1)
        full_error = residuals @ residuals - np.square(permuted @ full_basis).sum(1)
        explained = reduced_error - full_error
        statistics = explained / np.maximum(reduced_error, _TOLERANCE * total)
        fraction = max(float(explained[0]) / total, 0.0)
        p_value = float(np.mean(statistics >= statistics[0] - _TOLERANCE)) * len(features)
        p_value = min(p_value, 1.0) if fraction > _TOLERANCE else 1.0
        terms[key] = {
            "fraction": fraction,
            "p_value": p_value,
            "significant": p_value <= SIGNIFICANCE_LEVEL,
        }
    return dict(sorted(terms.items(), key=lambda term: -term[1]["fraction"]))
