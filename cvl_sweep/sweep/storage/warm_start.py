"""`sweep.start_from`: begins a sweep with the best settings of another."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from cvl_sweep.errors import UserError
from cvl_sweep.results.selection import select_best_per_variant, select_best_trial
from cvl_sweep.results.table import read_results
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.variants import METHOD, SEED, VARIANT

WarmStart = dict[str, Any]
"""The other sweep's `directory`, the `selected` settings, and each variant's best `points`."""


def read_warm_start(spec: Spec) -> WarmStart:
    location = spec.describe_key("sweep.start_from")
    try:
        results = read_results(Path(spec.sweep.start_from).expanduser())
    except UserError as error:
        raise UserError(f"{location}: {error}") from error
    if (selected := select_best_trial(results.rows, results.objective)) is None:
        raise UserError(f"{location} names a sweep with no selected trial. Finish that one first.")
    keys = [METHOD, *(key for key in results.searched if key != SEED)]
    points = {
        row["variant"]: {key: row[key] for key in keys if row.get(key) is not None}
        for row in select_best_per_variant(results.rows, results.objective)
    }
    return {"directory": spec.sweep.start_from, "selected": selected["variant"], "points": points}


def apply_warm_start(spec: Spec, start: WarmStart) -> Spec:
    """Tries each variant's best settings first, and fixes those that `spec` does not mention."""
    best, settings = start["points"][start["selected"]], spec.trial.to_settings()
    unset_keys = [key for key in best if key not in spec.searched_keys and not spec.is_set(key)]
    settings |= {key: best[key] for key in unset_keys if key in settings or ".args." in key}
    spec = replace(spec, trial=TrialConfig.from_settings(settings))
    points = []
    for variant in spec.list_variants():
        candidates = [start["points"].get(variant.name), *start["points"].values()]
        if point := next(
            (item for item in candidates if item and item[METHOD] == variant.method), None
        ):
            searched = {key: value for key, value in point.items() if key in variant.domains}
            points.append({VARIANT: variant.name, **searched})
    others = (point for point in spec.include if point not in points)
    return replace(spec, include=(*points, *others))
