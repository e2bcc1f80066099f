"""Variants: the named parts of a search space, each with its own trials, sampler and pruner."""

import inspect
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

from cvl_sweep.spec.components import (
    COMPONENTS,
    get_used_keys,
    list_custom_arguments,
    load_component_class,
)
from cvl_sweep.spec.config import ARGS, Settings, TrialConfig, Value
from cvl_sweep.spec.domains import Choice, Domain
from cvl_sweep.spec.stored_settings import load_stored_config

METHOD, SEED, ERM = "method.name", "train.seed", "erm"
VARIANT = "variant"  # In a point of `sweep.include`: the one variant that it is for.
ARCHITECTURE = ("model.name", "model.backbone")  # A trial is compared with ERM of the same one.
# Evaluation reads these, whatever the model and the method.
_EVALUATION_KEYS = ("method.gamma", "method.log_cover", "model.prior_removal")
STORED_DEFAULTS: Settings = load_stored_config({}).to_settings()

Identity = frozenset[tuple[str, Value]]
"""The settings that determine how a trial trains, in a hashable form."""


def select_used_settings(settings: Settings) -> dict[str, Value]:
    """Drops the keys that the trial's method and model ignore, and resolves `method.warmup`."""
    used_keys = {
        key for name in COMPONENTS for key in get_used_keys(name, str(settings[f"{name}.name"]))
    }
    used_settings = {
        key: value
        for key, value in settings.items()
        if key in used_keys or key in _EVALUATION_KEYS or key.partition(".")[0] not in COMPONENTS
    }
    if used_settings.get("method.warmup") == "auto":
        used_settings["method.warmup"] = TrialConfig.from_settings(settings).warmup_epochs
    return used_settings


@cache
def get_argument_defaults(section: str, name: str) -> Settings:
    """Returns the scalar defaults of a custom class's constructor, by spec key."""
    if not (arguments := list_custom_arguments(section, name)):
        return {}
    parameters = inspect.signature(load_component_class(section, name)).parameters
    defaults = {f"{section}.{ARGS}.{name}": parameters[name].default for name in arguments}
    return {key: value for key, value in defaults.items() if isinstance(value, Value)}


def complete_settings(settings: Settings) -> dict[str, Value]:
    """Adds the values that recorded settings imply: those of newer keys and of class arguments."""
    defaults = dict(STORED_DEFAULTS)
    for section in COMPONENTS:
        defaults |= get_argument_defaults(section, str(settings[f"{section}.name"]))
    return select_used_settings({**defaults, **settings})


def _get_training_keys(settings: Settings) -> frozenset[str]:
    """Returns the `method` keys that affect training. At a mixing rate of 0, CVL reads none."""
    if settings[METHOD] == "cvl" and settings.get("method.mix_rate") == 0:
        return frozenset([METHOD])
    return get_used_keys("method", str(settings[METHOD]))


def compute_identity(settings: Settings) -> Identity:
    """Two trials with equal identities train the same weights."""
    method_keys = _get_training_keys(settings)
    return frozenset(
        (key, value)
        for key, value in complete_settings(settings).items()
        if key in method_keys or not key.startswith("method.")
    )


@dataclass(frozen=True)
class VariantSpec:
    """An entry of a spec's `variants`, as written."""

    settings: Settings = field(default_factory=dict)
    search: Mapping[str, Domain] = field(default_factory=dict)


@dataclass(frozen=True)
class Variant:
    """One row of the comparison.

    Attributes:
        name: Its name under `variants`, or else its method's name.
        fixed: Every setting. A searched key has its default here.
        domains: The searched keys that change how its method trains. The seed is not one.
    """

    name: str
    fixed: Settings
    domains: Mapping[str, Domain]

    @classmethod
    def create(cls, name: str, fixed: Settings, search: Mapping[str, Domain]) -> "Variant":
        used_keys = _get_training_keys(
            {key: fixed[key] for key in fixed.keys() - search.keys() | {METHOD}}
        )
        domains = {
            key: domain
            for key, domain in search.items()
            if key not in (METHOD, SEED) and (key in used_keys or not key.startswith("method."))
        }
        return cls(name, fixed, domains)

    @property
    def method(self) -> str:
        return str(self.fixed[METHOD])

    @property
    def size(self) -> float:
        """The number of points; infinite if a range is continuous."""
        return math.prod(domain.size for domain in self.domains.values())

    @property
    def grid_size(self) -> int:
        return math.prod(len(domain.list_grid_values()) for domain in self.domains.values())

    @property
    def max_epochs(self) -> int:
        return int(max(self.list_values("train.epochs")))

    @cached_property
    def max_warmup_epochs(self) -> int:
        return max(config.warmup_epochs for config in self.iter_schedules())

    def iter_schedules(self) -> Iterator[TrialConfig]:
        """Yields a config for each extreme of the keys that determine the warm-up's length."""
        keys = ("train.epochs", "method.warmup", "method.mix_rate")
        for values in itertools.product(*map(self._list_extremes, keys)):
            yield TrialConfig.from_settings({**self.fixed, **dict(zip(keys, values, strict=True))})

    def _list_extremes(self, key: str) -> tuple[Value, ...]:
        values = self.list_values(key)
        return values if isinstance(self.domains.get(key), Choice) else (values[0], values[-1])

    def list_values(self, key: str) -> tuple[Value, ...]:
        """Returns the values that `key` takes; for a range, those of its grid."""
        return self.domains[key].list_grid_values() if key in self.domains else (self.fixed[key],)

    def resolve_settings(self, point: Settings) -> dict[str, Value]:
        """Returns a trial's settings, given its values for some of the searched keys."""
        searched = {key: value for key, value in point.items() if key in self.domains}
        return select_used_settings({**self.fixed, **searched})

    def list_keys_outside(self, settings: Settings) -> list[str]:
        """Returns the searched keys whose value in `settings` is outside their domain."""
        return [
            key
            for key, domain in self.domains.items()
            if key in settings and settings[key] not in domain and not self._is_auto(key)
        ]

    def _is_auto(self, key: str) -> bool:
        """Whether the domain has `auto`, which a trial records as the number that it stood for."""
        return key == "method.warmup" and "auto" in self.domains[key]

    def matches_fixed(self, settings: Settings) -> bool:
        """Whether `settings` are this variant's, apart from the searched keys and the seed."""
        if settings[METHOD] != self.method:
            return False
        expected = {**self.resolve_settings(settings), SEED: settings[SEED]}
        return compute_identity(expected) == compute_identity(settings)
