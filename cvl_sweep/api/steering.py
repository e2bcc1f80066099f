"""Steers a sweep from another process, through its directory."""

from collections.abc import Sequence
from pathlib import Path

from cvl_sweep.errors import UserError
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.record import Row, has_ended
from cvl_sweep.results.table import read_results
from cvl_sweep.spec.config import Settings
from cvl_sweep.spec.loading.load import load_spec, parse_point
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.variants import METHOD, Variant
from cvl_sweep.sweep.storage.commands import Command, CommandQueue
from cvl_sweep.utils.locks import is_locked


def stop(directory: Path | str, trial: int | None = None, *, finish: bool = False) -> str:
    """Asks a sweep to pause at the end of the epoch, and returns a message for the user.

    Args:
        directory: The sweep's directory.
        trial: Stops only this trial, for good.
        finish: Ends the search instead, so that the sweep goes on to its confirmations.

    Raises:
        UserError: If the trial or the sweep has ended, or the same request is pending.
    """
    sweep = _open_directory(Path(directory))
    if trial is not None and finish:
        raise UserError("--trial and --finish cannot be combined. Give them as two commands.")
    if trial is not None:
        _require_unfinished_trial(sweep, trial)
        return _submit(sweep, Command.stop_trial(trial), f"Trial {trial} stops after its epoch")
    if sweep.table.exists() and not is_locked(sweep.lock):
        results = read_results(sweep.path)
        if results.ended >= results.planned and not CommandQueue(sweep).list_pending():
            raise UserError(f"{sweep.path}: has finished already, so there is nothing to stop.")
    if finish:
        return _submit(sweep, Command.finish(), "The sweep skips to its confirmations")
    return _submit(sweep, Command.stop(), "The sweep pauses when its trials finish their epochs")


def enqueue(directory: Path | str, settings: Sequence[str], variant: str | None = None) -> str:
    """Adds a trial to try next, on top of `sweep.trials`, and returns a message for the user.

    Args:
        directory: The sweep's directory.
        settings: `KEY=VALUE` for one or more searched keys. The sampler chooses the others.
        variant: The variant that the trial belongs to, if the settings do not determine it.

    Raises:
        UserError: If a setting is outside the search space, or the trial exists already.
    """
    sweep = _open_directory(Path(directory))
    if not settings:
        raise UserError("Give the settings to try, as --set KEY=VALUE.")
    spec = load_spec(sweep.spec)
    point = parse_point(spec, settings)
    target = _select_variant(spec, point, variant)
    _require_in_search_space(target, point)
    if target.domains.keys() <= point.keys():
        _require_untried(sweep, target, point)
    return _submit(sweep, Command.enqueue(target.name, point), "The trial starts next")


def _open_directory(path: Path) -> SweepDirectory:
    sweep = SweepDirectory(path)
    if not (sweep.journal.is_file() and sweep.spec.is_file()):
        read_results(path)  # Its error suggests the sweeps that are inside `path`.
        raise UserError(f"{path}: has no {sweep.journal.name}, so it cannot be resumed.")
    return sweep


def _submit(sweep: SweepDirectory, command: Command, effect: str) -> str:
    if not CommandQueue(sweep).submit(command):
        raise UserError(f"{sweep.path}: has this request already, and it takes effect only once.")
    if is_locked(sweep.lock):
        return f"{effect}."
    return f"{sweep.path} is not running, so this takes effect at the next resume. {effect}."


def _read_rows(sweep: SweepDirectory) -> list[Row]:
    return read_results(sweep.path).rows if sweep.table.exists() else []


def _require_unfinished_trial(sweep: SweepDirectory, number: int) -> None:
    rows = _read_rows(sweep)
    unfinished = ", ".join(str(row["trial"]) for row in rows if not has_ended(row))
    hint = f"The unfinished trials are {unfinished}." if unfinished else "No trial is unfinished."
    if number in range(len(rows)):
        if has_ended(rows[number]):
            raise UserError(
                f"{sweep.path}: trial {number} has ended already ({rows[number]['state']}). {hint} "
                "To leave an ended trial out of the selection, set sweep.exclude."
            )
    elif not sweep.get_trial_directory(
        number
    ).is_dir():  # The table lags a moment behind a new trial.
        raise UserError(f"{sweep.path}: has no trial {number}. {hint}")


def _select_variant(spec: Spec, point: Settings, name: str | None) -> Variant:
    variants = spec.list_variants()
    names = ", ".join(variant.name for variant in variants)
    if name is not None:
        if matches := [variant for variant in variants if variant.name == name]:
            return matches[0]
        raise UserError(f"--variant {name}: the sweep has no such variant. Choose among {names}.")
    matches = [item for item in variants if point.get(METHOD, item.method) == item.method]
    if not matches:
        raise UserError(f"--set {METHOD}: {point[METHOD]} is outside the search space ({names}).")
    searching = [item for item in matches if point.keys() - {METHOD} <= item.domains.keys()]
    if len(searching or matches) > 1:
        raise UserError(f"Name the trial's variant with --variant. Choose among {names}.")
    return (searching or matches)[0]


def _require_in_search_space(variant: Variant, point: Settings) -> None:
    for key, value in point.items():
        if key in variant.domains:
            if value not in variant.domains[key]:
                raise UserError(
                    f"--set {key}: {value} is outside the search space ({variant.domains[key]}). "
                    "Widen the range in the spec, and run it again first."
                )
        elif value != variant.fixed.get(key):
            raise UserError(
                f"--set {key}: is outside the search space, as {variant.name} does not search it. "
                f"Its searched keys are: {', '.join(variant.domains) or 'none'}."
            )


def _require_untried(sweep: SweepDirectory, variant: Variant, point: Settings) -> None:
    settings = variant.resolve_settings(point)
    for row in _read_rows(sweep):
        is_comparable = row["variant"] == variant.name and not row["excluded"]
        if is_comparable and all(row.get(key, value) == value for key, value in settings.items()):
            raise UserError(f"{sweep.path}: trial {row['trial']} has these settings already.")
