"""Compares a spec with the metadata that a sweep recorded."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from cvl_sweep.errors import UserError
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.spec.config import Settings, TrialConfig, Value
from cvl_sweep.spec.domains import Domain
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.variants import STORED_DEFAULTS, get_argument_defaults

Metadata = dict[str, Any]
# The other keys of `sweep` say how much to run, so each run takes them from its own spec.
_PERSISTENT_KEYS = ("sampler", "scheduler", "first_rung", "reduction", "keep", "seed", "start_from")
_UNSET = "not set"


def apply_recorded_defaults(spec: Spec, recorded: Metadata) -> Spec:
    """Gives each key that the user did not set the value that the sweep recorded."""
    settings = spec.trial.to_settings()
    settings |= {
        key: value
        for key, value in {**STORED_DEFAULTS, **recorded["fixed"]}.items()
        if key in settings and key not in recorded["searched"] and not spec.is_set(key)
    }
    sweep_values = {"objective": recorded["objective"], **recorded.get("sweep", {})}
    changes = {
        name: value for name, value in sweep_values.items() if not spec.is_set(f"sweep.{name}")
    }
    spec = replace(
        spec, trial=TrialConfig.from_settings(settings), sweep=replace(spec.sweep, **changes)
    )
    if not spec.constraints and "sweep.constraints" not in spec.key_locations:
        spec = replace(spec, constraints=recorded.get("constraints", {}))
    if not spec.exclude and "sweep.exclude" not in spec.key_locations:
        spec = replace(spec, exclude=tuple(recorded.get("exclude", ())))
    return spec


def build_sweep_metadata(spec: Spec, recorded: Metadata) -> Metadata:
    """Returns what makes trials comparable. The store is named by fingerprint, so it can move."""
    settings = spec.trial.to_settings()
    return {
        **recorded,
        "id": recorded.get("id", uuid.uuid4().hex),
        "data": spec.data_fingerprint,
        "objective": spec.sweep.objective,
        "searched": list(spec.search),
        "fixed": {key: value for key, value in settings.items() if key not in spec.search},
        "variants": {
            name: {"fixed": dict(variant.settings), "searched": list(variant.search)}
            for name, variant in spec.variants.items()
        },
        "sweep": {name: getattr(spec.sweep, name) for name in _PERSISTENT_KEYS},
        "constraints": {name: dict(limits) for name, limits in spec.constraints.items()},
        "exclude": list(spec.exclude),
        "changes": list(recorded.get("changes", [])),
    }


def list_permitted_changes(spec: Spec, recorded: Metadata, ended_count: int) -> list[str]:
    """Returns a sentence for each change to how the sweep searches or selects."""
    changes = []
    if recorded["objective"] != spec.sweep.objective:
        changes.append(
            f"the objective was changed from {recorded['objective']} to {spec.sweep.objective}"
        )
    if recorded.get("constraints", {}) != spec.constraints:
        limits = [
            f"{name} {'≥' if end == 'min' else '≤'} {limit:g}"
            for name, ends in spec.constraints.items()
            for end, limit in ends.items()
        ]
        changes.append(f"the constraints were changed to {', '.join(limits) or 'none'}")
    changes += [
        f"{key} was added to the search" for key in spec.search if key not in recorded["searched"]
    ]
    return [f"After {ended_count} trials had ended, {change}." for change in changes]


def require_comparable(spec: Spec, recorded: Metadata, directory: SweepDirectory) -> None:
    differences = {}
    if recorded["data"] != spec.data_fingerprint:
        differences[spec.describe_key("data")] = (
            f"has fingerprint {spec.data_fingerprint[:12]}, and had {recorded['data'][:12]}"
        )
    defaults = dict(STORED_DEFAULTS)
    for component in spec.list_custom_components():
        defaults |= get_argument_defaults(*component)
    old_fixed, new_fixed = defaults | recorded["fixed"], defaults | spec.trial.to_settings()
    shared = _compare_settings(old_fixed, recorded["searched"], new_fixed, spec.search)
    differences |= {spec.describe_key(key): difference for key, difference in shared.items()}
    for name, old in recorded.get("variants", {}).items():
        if new := spec.variants.get(name):
            old_searched = {*recorded["searched"], *old["searched"]} - old["fixed"].keys()
            search = {**spec.search, **new.search}
            changed = _compare_settings(
                old_fixed | old["fixed"],
                old_searched,
                new_fixed | dict(new.settings),
                {key: domain for key, domain in search.items() if key not in new.settings},
            )
            label = spec.describe_key(f"variants.{name}")
            differences |= {f"{label}: {key}": changed[key] for key in changed if key not in shared}
    if differences:
        raise UserError(
            f"{directory.path}: holds trials that could not be compared with this spec's.\n"
            + "".join(f"  {key} {difference}\n" for key, difference in differences.items())
            + f"Restore these (see {directory.spec}), or start a new sweep with another --out. "
            "Its sweep.start_from can name this one, to begin with the best settings so far."
        )


def _compare_settings(
    old_fixed: Settings,
    old_searched: Collection[str],
    new_fixed: Settings,
    new_search: Mapping[str, Domain],
) -> dict[str, str]:
    differences = {}
    for key in dict.fromkeys([*new_fixed, *new_search, *old_fixed, *old_searched]):
        old_value: Value = old_fixed.get(key, _UNSET)
        if key in old_searched:
            if key not in new_search:
                differences[key] = (
                    f"is fixed at {new_fixed.get(key, 'its default')}, and was searched"
                )
        elif key in new_search:
            if old_value not in new_search[key]:
                differences[key] = f"is searched over {new_search[key]}, and was {old_value}"
        elif old_value != new_fixed.get(key, _UNSET):
            differences[key] = f"is {new_fixed.get(key, _UNSET)}, and was {old_value}"
    return differences
