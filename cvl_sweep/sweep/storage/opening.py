"""Opens a sweep's directory for a run: checks the spec against it, then records the spec."""

from collections.abc import Callable, Sequence

from cvl_sweep.errors import UserError
from cvl_sweep.metrics import OBJECTIVES
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.record import INITIAL_VERSION, Record
from cvl_sweep.spec.components import COMPONENTS, is_custom
from cvl_sweep.spec.loading.consistency import require_epochs_after_warmup
from cvl_sweep.spec.space import Spec
from cvl_sweep.sweep.storage.journal import Journal, is_journal
from cvl_sweep.sweep.storage.restarting import (
    has_failed,
    restart_trial,
    retrain_finalists,
    settle_running_trials,
)
from cvl_sweep.sweep.storage.resuming import (
    Metadata,
    apply_recorded_defaults,
    build_sweep_metadata,
    list_permitted_changes,
    require_comparable,
)
from cvl_sweep.sweep.storage.state import SweepState
from cvl_sweep.sweep.storage.trial_files import align_files_with_objective
from cvl_sweep.sweep.storage.user_code import CodeVersions, archive_unversioned_copy
from cvl_sweep.sweep.storage.warm_start import apply_warm_start, read_warm_start
from cvl_sweep.utils.ownership import require_managed_directory


def require_unclaimed(directory: SweepDirectory) -> None:
    """A sweep writes only to a directory that is new, is empty, or holds its journal."""
    has_journal = is_journal(directory.journal)
    require_managed_directory(
        directory.path, has_marker=has_journal, expected="a sweep with a journal"
    )


def open_sweep(
    spec: Spec,
    directory: SweepDirectory,
    notify: Callable[[str], None],
    *,
    retry_failed: bool = False,
    retrain: bool = False,
) -> tuple[Spec, SweepState]:
    """Returns `spec` with the sweep's recorded defaults, and the state. The caller holds the lock.

    Raises:
        UserError: If `spec` cannot continue the sweep. Nothing has been changed then.
    """
    journal = Journal(directory.journal)
    _require_all_trials_recorded(directory, len(journal.records))
    recorded = dict(journal.metadata) if journal.records else {}
    if recorded:
        spec = apply_recorded_defaults(spec, recorded)
    changes = []
    if spec.sweep.start_from:
        if recorded.get("warm_start", {}).get("directory") != spec.sweep.start_from:
            recorded["warm_start"] = read_warm_start(spec)
            changes.append(f"The sweep started from the best settings of {spec.sweep.start_from}.")
        spec = apply_warm_start(spec, recorded["warm_start"])
    code = CodeVersions.from_spec(spec)
    _require_known_trials(spec, len(journal.records))
    if recorded.get("format") != 1 and "format_1" not in recorded:  # Format 1 allowed such specs.
        require_epochs_after_warmup(spec)
    if journal.records:
        require_comparable(spec, recorded, directory)
        _require_logged_metrics(spec, journal.records)
        if recorded["format"] == 1:
            recorded |= _describe_format_1(journal, directory)
        edited_names = _list_edited_components(code, recorded, journal.records)
        if edited_names and not retrain:
            raise _create_version_error(edited_names, directory)
        ended_count = sum(record.state != "running" for record in journal.records)
        changes += list_permitted_changes(spec, recorded, ended_count)
        changes += [f"The code of {name} was changed, and searched anew." for name in edited_names]
        notify(f"Resuming {directory.path}, where {ended_count} of its trials have ended.")
        if recorded["format"] == 1:
            recorded["format_1"]["code_copy"] = archive_unversioned_copy(directory.code)

    metadata = build_sweep_metadata(spec, recorded)
    metadata["changes"] += changes
    journal.set_metadata(
        {**metadata, "versions": {**recorded.get("versions", {}), **code.versions}}
    )
    code.copy_sources(directory.code)
    state, objective = SweepState(spec, journal, code), spec.sweep.objective
    if retry_failed:
        numbers = [item.number for item in state.records if _can_retry(item, state, code)]
        for number in numbers:
            restart_trial(state, directory, number)
        notify(f"Retrying {len(numbers)} of {len(state.records)} trials.")
    settle_running_trials(state, directory, objective)
    if metadata["changes"]:
        align_files_with_objective(state.records, directory, objective)
    if retrain and (count := retrain_finalists(state, directory, objective)):
        notify(f"Training {count} of {len(state.records)} trials again, for their weights.")
    for change in state.list_changes():
        notify(change)
    return spec, state


def _can_retry(record: Record, state: SweepState, code: CodeVersions) -> bool:
    """A failed trial may run a new version of its code, which is usually the fix."""
    if not has_failed(record) or not record.excluded:
        return has_failed(record)
    is_in_spec = record.role == "control" or record.variant in state.plan.variants
    is_edited = code.has_components(record) and code.describe_change(record) is not None
    return is_edited and is_in_spec and record.is_primary


def _describe_format_1(journal: Journal, directory: SweepDirectory) -> Metadata:
    """Returns the metadata that stands in for the fields that format 1's trials lack."""
    names = {
        str(record.settings[f"{section}.name"])
        for record in journal.records
        for section in COMPONENTS
    }
    versions = dict.fromkeys(names, INITIAL_VERSION)
    versions |= CodeVersions.from_unversioned_copy(names, directory.code).versions
    defaults = {"objective": journal.metadata["objective"], "versions": versions}
    return {"format_1": defaults, "versions": versions}


def _list_edited_components(
    code: CodeVersions, recorded: Metadata, records: Sequence[Record]
) -> list[str]:
    """Returns the methods and models that have results, and have changed since the last run."""
    names = {
        str(record.settings[f"{section}.name"])
        for record in records
        for section in COMPONENTS
        if record.history and not has_failed(record)
    }
    return [
        name
        for name, version in code.versions.items()
        if name in names and recorded["versions"][name] != version
    ]


def _create_version_error(names: Sequence[str], directory: SweepDirectory) -> UserError:
    restore_hint = "install the cvl-sweep that began the sweep"
    if any(map(is_custom, names)):
        restore_hint = f"restore the code (the sweep's copies are in {directory.code})"
    return UserError(
        f"{directory.path}: its trials ran another version of the code of {', '.join(names)}, so "
        "new trials could not be compared with them. Run the same command with --retrain, which "
        "leaves out only those trials and searches anew with the current code. Or else "
        f"{restore_hint}, or choose another --out."
    )


def _require_known_trials(spec: Spec, trial_count: int) -> None:
    if spec.exclude and max(spec.exclude) >= trial_count:
        raise UserError(
            f"{spec.describe_key('sweep.exclude')} lists trial {max(spec.exclude)}, but the sweep "
            f"has {trial_count} trials, numbered from 0. Remove that number."
        )


def _require_logged_metrics(spec: Spec, records: Sequence[Record]) -> None:
    epochs = [record.history[0] for record in records if record.history and record.role != "refit"]
    metrics = {spec.sweep.objective: "sweep.objective"}
    metrics |= dict.fromkeys(spec.constraints, "sweep.constraints")
    for name, key in metrics.items():
        if lacking := next((epoch for epoch in epochs if name not in epoch.metrics), None):
            logged = ", ".join(metric for metric in OBJECTIVES if metric in lacking.metrics)
            raise UserError(
                f"{spec.describe_key(key)} names {name}, which this sweep's trials did not log. "
                f"Choose among {logged}, or start a new sweep with another --out."
            )


def _require_all_trials_recorded(directory: SweepDirectory, recorded_count: int) -> None:
    """A trial is recorded before it gets a directory, so one beyond them means a lost journal."""
    if directory.get_trial_directory(recorded_count).exists():
        raise UserError(
            f"{directory.journal}: lacks trial {recorded_count}, whose files are in "
            f"{directory.get_trial_directory(recorded_count)}. Restore the journal from a copy, "
            "move that trial and the later ones elsewhere, or choose another --out."
        )
