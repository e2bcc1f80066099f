"""The sweep's source of truth: an Optuna journal, from which everything else can be rebuilt.

Each event is a single line, so a kill at any moment leaves it either recorded or absent.

Optuna cannot reopen a finished trial, so a restart is a new Optuna trial that names the trial
number which it takes over. Format 1 has no restarts, and uses Optuna's trial numbers.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from cvl_sweep.errors import UserError, require_format
from cvl_sweep.results.epoch import Epoch
from cvl_sweep.results.record import Record
from cvl_sweep.spec.domains import Domain
from cvl_sweep.sweep.search.distributions import OPTUNA_STATES, build_distributions
from cvl_sweep.utils.files import replace_atomically

FORMAT = 2
_SWEEP, _RUN, _BEGUN, _EVENT = "sweep", "run ", "begun", "event "
_BEGUN_FIELDS = (
    *("number", "role", "settings", "code", "started_at", "repeats", "retry_count"),
    *("is_retraining", "variant", "origin", "command", "objective", "versions", "code_copy"),
)


class _NoLock(JournalFileOpenLock):
    """The directory's lock admits one writer. Optuna's lock would outlive a kill by 30 s."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def is_journal(path: Path) -> bool:
    """Whether `path` begins as a sweep's journal does: with the creation of its study."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.search(rb'"study_name": ?"%b"' % _SWEEP.encode(), file.read(1024)) is not None


def _drop_unreadable_lines(path: Path) -> None:
    """Drops a last line that a kill cut short, and blank lines, which Optuna cannot read."""
    content = path.read_bytes()
    readable = b"".join(line + b"\n" for line in content.split(b"\n")[:-1] if line.strip())
    if readable == content:
        return
    if content.startswith(readable):
        os.truncate(path, len(readable))  # This works on a full disk too.
    else:
        with replace_atomically(path) as temp_path:
            temp_path.write_bytes(readable)


class Journal:
    """Appends to a journal.

    Attributes:
        records: The trials as the file held them when it was opened.
    """

    def __init__(self, path: Path) -> None:
        if path.exists():
            _drop_unreadable_lines(path)
        try:
            self._storage = JournalStorage(JournalFileBackend(str(path), _NoLock(str(path))))
        except (ValueError, KeyError) as error:
            raise UserError(
                f"{path}: is damaged ({error}). Restore it from a copy, or choose another --out."
            ) from error
        if not self._storage.get_all_studies():
            self._storage.create_new_study([StudyDirection.MAXIMIZE], _SWEEP)
        self._study_id = self._storage.get_study_id_from_name(_SWEEP)
        if self.metadata:
            require_format(path, self.metadata["format"], FORMAT)
        records: dict[int, Record] = {}
        self._trial_ids: dict[int, int] = {}  # Optuna's, for each trial's latest attempt.
        for trial in self._storage.get_all_trials(self._study_id, deepcopy=False):
            record = _replay_trial(trial)
            records[record.number] = record
            self._trial_ids[record.number] = self._storage.get_trial_id_from_study_id_trial_number(
                self._study_id, trial.number
            )
            if trial.state == TrialState.RUNNING:
                self._close_if_ended(record)
        self.records = tuple(records.values())

    @property
    def metadata(self) -> dict[str, Any]:
        """What the sweep was last run with; empty if it is new."""
        return self._storage.get_study_user_attrs(self._study_id).get(_SWEEP, {})

    def set_metadata(self, metadata: dict[str, Any]) -> None:
        if self.metadata != (versioned := {**metadata, "format": FORMAT}):
            self._storage.set_study_user_attr(self._study_id, _SWEEP, versioned)

    def list_runs(self) -> list[dict[str, Any]]:
        """Returns the entry of each run of the command, oldest first."""
        attributes = self._storage.get_study_user_attrs(self._study_id)
        return [dict(run) for key, run in attributes.items() if key.startswith(_RUN)]

    def set_run(self, index: int, run: dict[str, Any]) -> None:
        self._storage.set_study_user_attr(self._study_id, f"{_RUN}{index}", run)

    def begin(self, record: Record, domains: Mapping[str, Domain]) -> None:
        """Records a new trial, or a restart that replaces the trial of the same number."""
        keys = record.in_range_keys
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params={key: record.settings[key] for key in keys},
            distributions=build_distributions({key: domains[key] for key in keys}),
            user_attrs={_BEGUN: {name: getattr(record, name) for name in _BEGUN_FIELDS}},
        )
        self._trial_ids[record.number] = self._storage.create_new_trial(self._study_id, trial)

    def update(self, record: Record, recorded_epoch_count: int) -> None:
        """Records the trial's new epoch, its new state, or both at once."""
        event = {
            "epochs": [vars(epoch) for epoch in record.history[recorded_epoch_count:]],
            "state": record.state,
            "reason": record.reason,
            "paused": record.paused,
            "worker": record.worker,
        }
        trial_id = self._trial_ids[record.number]
        self._storage.set_trial_user_attr(trial_id, f"{_EVENT}{recorded_epoch_count}", event)
        self._close_if_ended(record)

    def read_record(self, number: int) -> Record:
        return _replay_trial(self._storage.get_trial(self._trial_ids[number]))

    def _close_if_ended(self, record: Record) -> None:
        if record.state == "running":
            return
        objective, values = self.metadata["objective"], None
        if record.state == "complete":  # A refit has no validation metrics.
            values = [record.find_best_epoch(objective).metrics.get(objective, 0.0)]
        trial_id = self._trial_ids[record.number]
        self._storage.set_trial_state_values(trial_id, OPTUNA_STATES[record.state], values)


def _replay_trial(trial: FrozenTrial) -> Record:
    fields = {"number": trial.number, **trial.user_attrs[_BEGUN]}
    record = Record(**fields, in_range_keys=tuple(sorted(trial.params)))
    events = [dict(event) for key, event in trial.user_attrs.items() if key.startswith(_EVENT)]
    history = tuple(Epoch(**epoch) for event in events for epoch in event.pop("epochs"))
    return replace(record, history=history, **events[-1]) if events else record
