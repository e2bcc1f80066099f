"""Pairs each search trial with its ERM twin: the control with its `model` and `train` settings.

A twin runs to its end if one of its search trials does. So a method that changes nothing has
exactly the finished settings that ERM has, and its gain is exactly zero.
"""

from collections import defaultdict
from collections.abc import Iterator

from cvl_sweep.results.record import Record
from cvl_sweep.spec.config import Settings
from cvl_sweep.spec.variants import Identity, compute_identity
from cvl_sweep.sweep.search.plan import SearchPlan


class TwinIndex:
    def __init__(self, plan: SearchPlan, objective: str) -> None:
        self._plan, self._objective = plan, objective
        self._controls: dict[Identity, Record] = {}
        self._searches: defaultdict[Identity, dict[int, Record]] = defaultdict(dict)

    def _get_key(self, settings: Settings) -> Identity:
        return compute_identity(self._plan.build_control(settings))

    def observe(self, record: Record) -> None:
        """Registers a search trial or a control that has begun or ended."""
        key = self._get_key(record.settings)
        if record.role == "control":
            self._controls[key] = record
        elif not record.excluded:
            self._searches[key][record.number] = record

    @property
    def control_count(self) -> int:
        return len(self._controls)

    def count_missing_twins(self) -> int:
        return sum(
            any(record.state != "failed" for record in searches.values())
            for key, searches in self._searches.items()
            if key not in self._controls
        )

    def find_twin(self, record: Record) -> Record | None:
        return self._controls.get(self._get_key(record.settings))

    def iter_pruned_settings(self) -> Iterator[Settings]:
        """Yields the missing twins of the settings whose search trials were all stopped."""
        for key, searches in self._searches.items():
            states = {record.state for record in searches.values()}
            if key not in self._controls and states - {"failed"} == {"stopped"}:
                yield self._plan.build_control(next(iter(searches.values())).settings)

    def is_protected(self, control: Record) -> bool:
        """Whether one of the control's search trials has finished, or may yet finish."""
        searches = self._searches[self._get_key(control.settings)].values()
        return any(record.state in ("running", "complete") for record in searches)

    def find_identical_trial(self, control: Record) -> Record | None:
        """Returns a search trial that was stopped with exactly the control's scores so far."""
        scores = self._list_scores(control)
        searches = self._searches[self._get_key(control.settings)].values()
        return next((record for record in searches if self._list_scores(record) == scores), None)

    def _list_scores(self, record: Record) -> list[float]:
        return [epoch.metrics[self._objective] for epoch in record.history]
