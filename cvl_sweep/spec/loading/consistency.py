"""Checks that involve several keys of a spec."""

from cvl_sweep.errors import UserError
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.sweep_config import GRID
from cvl_sweep.spec.variants import ERM, METHOD, compute_identity

MAX_GRID_SIZE = 100_000


def require_consistent(spec: Spec) -> None:
    _require_distinct_variants(spec)
    point_count = sum(variant.grid_size for variant in spec.list_variants())
    if spec.sweep.sampler == GRID and point_count > MAX_GRID_SIZE:
        raise UserError(
            f"{spec.describe_key('sweep.sampler')} is grid, with {point_count:,} points, over the "
            f"limit of {MAX_GRID_SIZE:,}. Use fewer values, or the random sampler."
        )


def _require_distinct_variants(spec: Spec) -> None:
    names: dict[object, str] = {}
    for variant in spec.list_variants() if spec.variants else ():
        location = spec.describe_key(f"variants.{variant.name}")
        if METHOD in spec.search and METHOD not in spec.variants[variant.name].settings:
            raise UserError(
                f"{location} must set {METHOD}, as the spec searches it. Or drop that search."
            )
        if variant.name == ERM == spec.baseline and variant.method != ERM:
            raise UserError(f"{location} has the baseline's name. Set {METHOD}: erm, or rename it.")
        defaults = TrialConfig().to_settings()
        fixed = {
            **variant.fixed,
            **{key: defaults[key] for key in variant.domains if key in defaults},
        }
        key = (compute_identity(fixed), frozenset(variant.domains.items()))
        if key in names:
            raise UserError(
                f"{location} trains exactly as the variant {names[key]} does. "
                "Change a setting that its method uses, or remove it."
            )
        names[key] = variant.name


def require_epochs_after_warmup(spec: Spec) -> None:
    """Refuses a spec in which some trial would train only its warm-up, which is plain ERM."""
    configs = [config for variant in spec.list_variants() for config in variant.iter_schedules()]
    configs += [
        TrialConfig.from_settings(variant.resolve_settings(point))
        for point in spec.include
        for variant in spec.find_variants(point)
    ]
    for config in configs:
        if config.warmup_epochs >= config.train.epochs:
            key = "method.warmup" if "method.warmup" in spec.key_locations else "train.epochs"
            raise UserError(
                f"{spec.describe_key(key)} leaves {config.method.name} no epoch to train: its "
                f"warm-up takes {config.warmup_epochs} of {config.train.epochs} epochs. "
                "Lower method.warmup, or raise train.epochs."
            )
