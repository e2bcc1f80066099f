"""A validated spec: the fixed settings, the search space and the sweep's own settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cvl_sweep.spec.components import COMPONENTS, is_custom
from cvl_sweep.spec.config import SYNTHETIC, Settings, TrialConfig, Value
from cvl_sweep.spec.domains import Domain
from cvl_sweep.spec.sweep_config import ResourcesConfig, SweepConfig
from cvl_sweep.spec.variants import (
    ERM,
    METHOD,
    SEED,
    VARIANT,
    Variant,
    VariantSpec,
    select_used_settings,
)
from cvl_sweep.utils.files import make_absolute

OBJECTIVE = "sweep.objective"

Constraints = Mapping[str, Mapping[str, float]]
"""For each validation metric, its `min`, its `max` or both."""


@dataclass(frozen=True)
class Spec:
    """A sweep's description, as `load_spec` returns it.

    Attributes:
        name: Names the sweep's directory and its MLflow experiment.
        data: The store's path or URI, or `synthetic`.
        trial: The settings of every trial. Searched keys have their defaults here.
        search: The domain of each searched key.
        include: Points to try first.
        variants: The entries of `variants`, by name.
        constraints: Limits that a trial must meet to be selected.
        exclude: The numbers of the trials that are left out of the selection.
        data_fingerprint: If set, the store must have this fingerprint.
        default_objective: What `sweep.objective` is if the user did not set it.
        key_locations: The file and line, or the option, that set each key.
    """

    name: str
    data: str
    trial: TrialConfig = field(default_factory=TrialConfig)
    search: Mapping[str, Domain] = field(default_factory=dict)
    include: tuple[Settings, ...] = ()
    sweep: SweepConfig = field(default_factory=SweepConfig)
    resources: ResourcesConfig = field(default_factory=ResourcesConfig)
    key_locations: Mapping[str, str] = field(default_factory=dict, compare=False)
    variants: Mapping[str, VariantSpec] = field(default_factory=dict)
    constraints: Constraints = field(default_factory=dict)
    exclude: tuple[int, ...] = ()
    data_fingerprint: str = ""
    default_objective: str = field(default=SweepConfig.objective, compare=False)

    @property
    def location(self) -> str:
        """`data`, in a form that is independent of the working directory."""
        return self.data if self.data == SYNTHETIC else make_absolute(self.data)

    @property
    def allows_gpus(self) -> bool:
        return 0 not in (self.resources.gpus_per_trial, self.resources.max_gpus)

    @property
    def seeds(self) -> tuple[int, ...]:
        """The search runs on the first seed, and repeats each complete trial on the others."""
        domain = self.search.get(SEED)
        return tuple(map(int, domain.list_grid_values())) if domain else (self.trial.train.seed,)

    @property
    def searched_keys(self) -> list[str]:
        """The keys under `search`, the spec's or a variant's, except for the seed."""
        searches = (self.search, *(variant.search for variant in self.variants.values()))
        return list(dict.fromkeys(key for search in searches for key in search if key != SEED))

    @property
    def baseline(self) -> str:
        """The name of the first variant that trains ERM, or else that of the ERM controls."""
        return next((item.name for item in self.list_variants() if item.method == ERM), ERM)

    def list_variants(self) -> list[Variant]:
        """Returns the entries of `variants`; without any, one variant for each method."""
        entries = self.variants or {
            method: VariantSpec({METHOD: method}) for method in self._list_methods()
        }
        fixed = {**self.trial.to_settings(), SEED: self.seeds[0]}
        return [
            Variant.create(
                name,
                {**fixed, **entry.settings},
                {key: self.search[key] for key in self.search if key not in entry.settings}
                | dict(entry.search),
            )
            for name, entry in entries.items()
        ]

    def _list_methods(self) -> list[str]:
        domain = self.search.get(METHOD)
        return list(map(str, domain.list_grid_values())) if domain else [self.trial.method.name]

    def list_values(self, key: str) -> tuple[Any, ...]:
        """Returns the values that `key` takes in any variant; for a range, those of its grid."""
        if key in self.search and not self.variants:
            return self.search[key].list_grid_values()
        values = (value for variant in self.list_variants() for value in variant.list_values(key))
        return tuple(dict.fromkeys(values))

    def list_custom_components(self) -> list[tuple[str, str]]:
        """Returns the section and the name of each custom class."""
        return [
            (section, name)
            for section in COMPONENTS
            for name in self.list_values(f"{section}.name")
            if is_custom(name)
        ]

    def find_variants(self, point: Settings) -> list[Variant]:
        """Returns the variants that an included or an enqueued point is for."""
        variants = self.list_variants()
        if VARIANT in point:
            return [variant for variant in variants if variant.name == point[VARIANT]]
        if self.variants:
            return [item for item in variants if point.keys() - {SEED} <= item.domains.keys()]
        method = point.get(METHOD, self.trial.method.name)
        matches = [variant for variant in variants if variant.method == method]
        return matches if METHOD in point else matches or variants[:1]

    def is_set(self, key: str) -> bool:
        """Whether the user set `key`, either in a spec or by replacing its default in code."""
        section, _, name = key.partition(".")
        config = self.sweep if section == "sweep" else getattr(self.trial, section)
        default = getattr(type(config)(), name, None)
        if key == OBJECTIVE:
            default = self.default_objective
        return key in self.key_locations or getattr(config, name, None) != default

    def with_default_objective(self, objective: str) -> "Spec":
        """Returns the spec with that objective, unless the user has set one."""
        sweep = self.sweep if self.is_set(OBJECTIVE) else replace(self.sweep, objective=objective)
        return replace(self, sweep=sweep, default_objective=objective)

    def describe_key(self, key: str) -> str:
        return f"{self.key_locations[key]}: {key}" if key in self.key_locations else key

    def resolve_settings(self, point: Settings) -> dict[str, Value]:
        """Returns the settings that a trial uses, with `point` in place of the spec's values."""
        return select_used_settings({**self.trial.to_settings(), **point})

    def narrow_to_trial(self, settings: Settings, cpus: int) -> "Spec":
        """Returns the spec with which `train` repeats a trial. `cpus` affects float rounding."""
        return Spec(
            self.name,
            self.data,
            TrialConfig.from_settings(settings),
            sweep=replace(self.sweep, start_from=""),
            resources=ResourcesConfig(cpus_per_trial=cpus),
            data_fingerprint=self.data_fingerprint,
            key_locations={OBJECTIVE: self.name},
        )
