"""Divides `sweep.trials` among the variants and their ERM controls."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cvl_sweep.spec.config import Settings, Value
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.sweep_config import GRID
from cvl_sweep.spec.variants import (
    ARCHITECTURE,
    ERM,
    METHOD,
    Variant,
    compute_identity,
    select_used_settings,
)

# What a control records: no counterfactual term, and every weight 1.
_CONTROL_SETTINGS: Settings = {"method.mix_rate": 0.0, "method.M": 1.0}


@dataclass(frozen=True)
class SearchPlan:
    """The trials that a spec asks for.

    Attributes:
        variants: By name.
        control_defaults: The settings from which a control takes its `method` keys.
        initial_controls: One control for each architecture, if no other `model` or `train` key
            varies. They train first, and are never pruned.
        has_twins: Whether such a key varies. Each setting that is tried then gets its own control.
        control_count: The most controls that the search can need.
        budget: The number of search trials that each variant gets.
        sizes: The number of points that the sampler can propose for each variant.
        included: The variant and the settings of each point of `sweep.include`.
    """

    variants: dict[str, Variant]
    control_defaults: Settings
    initial_controls: list[Settings]
    has_twins: bool
    control_count: int
    budget: int
    sizes: dict[str, float]
    included: list[tuple[str, Settings]]

    @classmethod
    def from_spec(cls, spec: Spec) -> "SearchPlan":
        variants, total = spec.list_variants(), spec.sweep.trials
        is_grid, defaults = spec.sweep.sampler == GRID, spec.trial.to_settings()
        needs_controls = all(variant.method != ERM for variant in variants)
        has_twins = needs_controls and _varies_beyond_architecture(variants)
        control_count: float = 0
        controls: list[Settings] = []
        if needs_controls:
            sizes = [_count_points(item, _list_shared_keys(item), is_grid) for item in variants]
            if has_twins and max(sizes) > total:
                control_count = math.inf
            else:
                points = (
                    point for item in variants for point in _iter_shared_points(item, is_grid)
                )
                candidates = (_build_control(defaults, point) for point in points)
                controls = list({compute_identity(item): item for item in candidates}.values())
                control_count = len(controls)
        # A search trial needs at most one twin, so the variants always get half of the trials.
        search_count = max(total - control_count, total // 2 if has_twins else 0)
        budget = max(1, int(search_count) // len(variants))
        included: list[tuple[str, Settings]] = [
            (variant.name, variant.resolve_settings(point))
            for point in spec.include
            for variant in spec.find_variants(point)
        ]
        return cls(
            variants={variant.name: variant for variant in variants},
            control_defaults=defaults,
            initial_controls=[] if has_twins else controls,
            has_twins=has_twins,
            control_count=int(min(control_count, budget * len(variants) if has_twins else total)),
            budget=budget,
            sizes={
                item.name: _count_points(item, list(item.domains), is_grid) for item in variants
            },
            included=included,
        )

    @property
    def finalist_count(self) -> int:
        return len(self.variants) + bool(self.control_count)

    def build_control(self, settings: Settings) -> Settings:
        """Returns the ERM control with the `model` and `train` settings of `settings`."""
        return _build_control(self.control_defaults, settings)


def _build_control(defaults: Settings, settings: Settings) -> Settings:
    shared = {key: value for key, value in settings.items() if not key.startswith("method.")}
    return {**select_used_settings({**defaults, **shared, METHOD: ERM}), **_CONTROL_SETTINGS}


def _list_shared_keys(variant: Variant) -> list[str]:
    """Returns the searched keys that apply to ERM too."""
    return [key for key in variant.domains if not key.startswith("method.")]


def _varies_beyond_architecture(variants: Sequence[Variant]) -> bool:
    values: defaultdict[str, set[Value]] = defaultdict(set)
    for variant in variants:
        for key in {*variant.fixed, *variant.domains} - set(ARCHITECTURE):
            values[key].update(variant.list_values(key))
    return any(len(items) > 1 for key, items in values.items() if not key.startswith("method."))


def _count_points(variant: Variant, keys: Sequence[str], is_grid: bool) -> float:
    domains = [variant.domains[key] for key in keys]
    return math.prod(len(item.list_grid_values()) if is_grid else item.size for item in domains)


def _iter_shared_points(variant: Variant, is_grid: bool) -> Iterator[Settings]:
    keys = _list_shared_keys(variant)
    domains = [variant.domains[key] for key in keys]
    values = [item.list_grid_values() if is_grid else item.list_values() for item in domains]
    for combination in itertools.product(*values):
        yield {**variant.fixed, **dict(zip(keys, combination, strict=True))}
