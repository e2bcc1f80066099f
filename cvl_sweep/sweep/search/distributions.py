"""Translates a spec's domains, samplers and pruners to Optuna's objects."""

import inspect
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from cvl_sweep.spec.config import Settings
from cvl_sweep.spec.domains import Choice, Domain
from cvl_sweep.spec.sweep_config import OptunaClass

OPTUNA_STATES = {
    "complete": TrialState.COMPLETE,
    "stopped": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def _build_distribution(domain: Domain) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(domain.values)
    if domain.is_integer:
        return IntDistribution(int(domain.low), int(domain.high), domain.log, int(domain.step or 1))
    return FloatDistribution(domain.low, domain.high, domain.log, domain.step)


def build_distributions(domains: Mapping[str, Domain]) -> dict[str, BaseDistribution]:
    """`method` keys come last, so that one seed gives every variant the same other values."""
    keys = sorted(domains, key=lambda key: (key.startswith("method."), key))
    return {key: _build_distribution(domains[key]) for key in keys}


def select_params(domains: Mapping[str, Domain], settings: Settings) -> dict[str, Any]:
    """Returns the searched values of `settings` that lie in their domains."""
    return {
        key: settings[key] for key in domains if key in settings and settings[key] in domains[key]
    }


def create_optuna_object(entry: OptunaClass, **available_arguments: Any) -> Any:
    """Instantiates an entry of `SAMPLERS` or `PRUNERS`, with the arguments that it accepts."""
    name, fixed_arguments = entry
    optuna_class = attrgetter(name)(optuna)
    accepted = inspect.signature(optuna_class).parameters
    arguments = {key: value for key, value in available_arguments.items() if key in accepted}
    return optuna_class(**arguments, **fixed_arguments)
