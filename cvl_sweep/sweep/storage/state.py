"""The single owner of a sweep's trial records. Every change goes to the journal first."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from cvl_sweep.results.record import Record, Role, Row
from cvl_sweep.results.selection import compute_violations
from cvl_sweep.spec.config import Settings
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.variants import complete_settings
from cvl_sweep.sweep.search.distributions import select_params
from cvl_sweep.sweep.search.plan import SearchPlan
from cvl_sweep.sweep.storage.eligibility import classify_records, describe_exclusions
from cvl_sweep.sweep.storage.journal import Journal
from cvl_sweep.sweep.storage.user_code import CodeVersions
from cvl_sweep.tracking.version import get_code_version


class SweepView(Protocol):
    """Read-only access to the trials. Both sequences are indexed by trial number, and are live."""

    @property
    def records(self) -> Sequence[Record]: ...

    @property
    def rows(self) -> Sequence[Row]: ...


class SweepState:
    def __init__(self, spec: Spec, journal: Journal, code: CodeVersions) -> None:
        self.plan = SearchPlan.from_spec(spec)
        self._objective, self._constraints = spec.sweep.objective, spec.constraints
        self._baseline, self._search = spec.baseline, spec.search
        # `stop --finish` and the time budget hold until the user asks for more trials or time.
        self._search_size = [spec.sweep.trials, spec.sweep.time_budget, len(spec.include)]
        self._searched_keys = spec.searched_keys
        self._journal, self._code = journal, code
        self._records = classify_records(spec, self.plan, code, journal)
        self._rows = list(map(self._build_row, self._records))
        self._runs = _close_killed_runs(journal.list_runs(), self._records)
        self._listeners: list[Callable[[Record], None]] = []

    @property
    def records(self) -> Sequence[Record]:
        return self._records

    @property
    def rows(self) -> Sequence[Row]:
        return self._rows

    @property
    def sweep_id(self) -> str:
        return self._journal.metadata["id"]

    def subscribe(self, listener: Callable[[Record], None]) -> None:
        """Calls `listener` with each record that begins or changes."""
        self._listeners.append(listener)

    def begin(self, role: Role, settings: Settings, **fields: Any) -> Record:
        """Adds a trial. `fields` are further fields of its record."""
        return self._begin_attempt(Record(len(self._records), role, settings, "", 0, **fields))

    def restart(self, number: int, *, is_retraining: bool = False) -> Record:
        """Discards the trial's epochs, so that it trains again under its number."""
        record = self._records[number]
        if record.state == "running":
            self.update(replace(record, state="stopped", reason="It was restarted.", paused=False))
        return self._begin_attempt(
            replace(
                record,
                state="running",
                reason="",
                history=(),
                worker={},
                paused=False,
                retry_count=record.retry_count + 1,
                is_retraining=is_retraining,
                excluded=None,
                is_outdated=False,
            )
        )

    def _begin_attempt(self, record: Record) -> Record:
        variant = self.plan.variants.get(record.variant)
        domains = {**self._search, **(variant.domains if variant else {})}
        record = replace(
            record,
            code=get_code_version(),
            started_at=time.time(),
            objective=self._objective,
            versions=self._code.get_versions(record.settings),
            code_copy=self._code.copy_name,
            in_range_keys=tuple(sorted(select_params(domains, record.settings))),
        )
        self._journal.begin(record, domains)
        self._store_record(record)
        return record

    def update(self, record: Record) -> None:
        self._journal.update(record, len(self._records[record.number].history))
        self._store_record(record)

    def _store_record(self, record: Record) -> None:
        position = slice(record.number, record.number + 1)  # Appends or replaces.
        self._records[position], self._rows[position] = [record], [self._build_row(record)]
        for listener in self._listeners:
            listener(record)

    def _build_row(self, record: Record) -> Row:
        row = record.to_row(self._objective)
        violations = compute_violations(row, self._constraints).values()
        # An older trial used the default of a key or an argument that is searched only now.
        implied = {} if record.is_outdated else complete_settings(record.settings)
        row |= {key: implied[key] for key in self._searched_keys if key in implied}
        return row | {
            "baseline": record.variant == self._baseline,
            "feasible": all(violation <= 0 for violation in violations),
        }

    def pause_running_trials(self, reason: str) -> None:
        for record in [record for record in self._records if record.state == "running"]:
            # An interrupt can come between a write to the journal and the update of the record.
            written = self._journal.read_record(record.number)
            self._store_record(
                replace(record, history=written.history, state=written.state, reason=written.reason)
            )
            if written.state == "running":
                self.update(replace(self._records[record.number], reason=reason, paused=True))

    def has_applied(self, command_name: str) -> bool:
        return any(record.command == command_name for record in self._records)

    @property
    def search_end_reason(self) -> str:
        closure = self._journal.metadata.get("search_closure")
        return closure["reason"] if closure and closure["size"] == self._search_size else ""

    def close_search(self, reason: str) -> None:
        closure = {"reason": reason, "size": self._search_size}
        self._journal.set_metadata({**self._journal.metadata, "search_closure": closure})

    def list_changes(self) -> list[str]:
        return [*self._journal.metadata["changes"], *describe_exclusions(self._records)]

    def begin_run(self, provenance: dict[str, Any]) -> None:
        self._runs.append({**provenance, "ended_at": None})
        self._journal.set_run(len(self._runs) - 1, self._runs[-1])

    def end_run(self) -> None:
        self._runs[-1] = {**self._runs[-1], "ended_at": time.time()}
        self._journal.set_run(len(self._runs) - 1, self._runs[-1])

    def list_runs(self) -> list[dict[str, Any]]:
        return list(self._runs)

    @property
    def elapsed_seconds(self) -> float:
        """The wall time of all the runs so far, without the pauses between them."""
        return sum((run["ended_at"] or time.time()) - run["started_at"] for run in self._runs)


def _close_killed_runs(
    runs: list[dict[str, Any]], records: Sequence[Record]
) -> list[dict[str, Any]]:
    """A run that was killed ended, as far as is known, with its last epoch."""
    end_times = [epoch.ended_at for record in records for epoch in record.history]
    for index, run in enumerate(runs):
        if run["ended_at"] is None:
            limit = runs[index + 1]["started_at"] if index + 1 < len(runs) else time.time()
            run["ended_at"] = max([run["started_at"], *(end for end in end_times if end < limit)])
    return runs
