"""The `sweep` and `resources` sections of a spec, which no trial reads."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from cvl_sweep.metrics import OBJECTIVES, VAL_SHIFTED
from cvl_sweep.spec.config import TRIAL_SECTIONS, define_setting

SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
NONE, GRID = "none", "grid"
STARTUP_TRIAL_COUNT = 6  # TPE samples at random until this many trials have ended.

# Each entry is a class of Optuna's, with its fixed arguments. The class also receives those of
# `seed`, `search_space`, `min_resource`, `max_resource` and `reduction_factor` that it accepts.
OptunaClass = tuple[str, dict[str, Any]]
SAMPLERS: dict[str, OptunaClass] = {
    "tpe": ("samplers.TPESampler", {"n_startup_trials": STARTUP_TRIAL_COUNT}),
    "random": ("samplers.RandomSampler", {}),
    GRID: ("samplers.GridSampler", {}),
}
PRUNERS: dict[str, OptunaClass] = {
    "asha": ("pruners.SuccessiveHalvingPruner", {}),
    "hyperband": ("pruners.HyperbandPruner", {}),
    "median": ("pruners.MedianPruner", {"n_startup_trials": 3}),
    NONE: ("pruners.NopPruner", {}),
}


def parse_duration(duration: str) -> float:
    """Returns seconds: 5,400 for `90m`, and infinity for `none`."""
    return math.inf if duration == NONE else float(duration[:-1]) * SECONDS_PER_UNIT[duration[-1]]


@dataclass(frozen=True)
class SweepConfig:
    trials: int = define_setting(64, ge=1, le=100_000)
    sampler: Literal[tuple(SAMPLERS)] = "tpe"  # type: ignore[valid-type]
    scheduler: Literal[tuple(PRUNERS)] = "asha"  # type: ignore[valid-type]
    first_rung: int | Literal["auto"] = define_setting("auto", ge=1)
    reduction: int = define_setting(3, ge=2)
    # `api.running.resolve_spec` replaces this default with the one that suits the store.
    objective: Literal[OBJECTIVES] = VAL_SHIFTED  # type: ignore[valid-type]
    confirm: int = define_setting(0, ge=0, le=100)
    refit: bool = False
    keep: int = define_setting(5, ge=1)
    time_limit: str = NONE
    time_budget: str = NONE
    seed: int = define_setting(0, ge=0, lt=2**31)
    start_from: str = ""


@dataclass(frozen=True)
class ResourcesConfig:
    gpus_per_trial: float | Literal["auto"] = define_setting("auto", ge=0, le=1)
    cpus_per_trial: int | Literal["auto"] = define_setting("auto", ge=1)
    max_concurrent: int | Literal["auto"] = define_setting("auto", ge=1)
    max_gpus: int | Literal["auto"] = define_setting("auto", ge=0)
    cache_dir: str = ""
    cache_gb: float = define_setting(100.0, ge=0)
    hang_limit: str = "15m"


SECTIONS: dict[str, Any] = {**TRIAL_SECTIONS, "sweep": SweepConfig, "resources": ResourcesConfig}
