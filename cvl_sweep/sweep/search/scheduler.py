"""Decides which trials compete with each other, and when one of them stops."""

from collections.abc import Sequence

from cvl_sweep.results.record import Record
from cvl_sweep.spec.space import Constraints
from cvl_sweep.spec.sweep_config import SweepConfig
from cvl_sweep.sweep.search.controls import TwinIndex
from cvl_sweep.sweep.search.plan import SearchPlan
from cvl_sweep.sweep.search.pruning import Pruner, compute_rungs, list_variant_rungs


class Scheduler:
    """Keeps a pruner for each variant, and one for the twins. Repeats are never pruned."""

    def __init__(
        self,
        config: SweepConfig,
        constraints: Constraints,
        plan: SearchPlan,
        twins: TwinIndex,
        records: Sequence[Record],
    ) -> None:
        self._twins = twins
        self._pruners = {
            name: Pruner(config, constraints, list_variant_rungs(config, item), item.max_epochs)
            for name, item in plan.variants.items()
        }
        max_epochs = max(variant.max_epochs for variant in plan.variants.values())
        rungs = compute_rungs(config, 0, max_epochs)
        self._twin_pruner = (
            Pruner(config, constraints, rungs, max_epochs) if plan.has_twins else None
        )
        for record in records:
            self.add_trial(record)

    def _get_pruner(self, record: Record) -> Pruner | None:
        if not record.is_primary or record.is_outdated:
            return None
        return self._twin_pruner if record.role == "control" else self._pruners[record.variant]

    def list_rungs(self, record: Record) -> list[int]:
        pruner = self._get_pruner(record)
        return pruner.rungs if pruner else []

    def add_trial(self, record: Record) -> None:
        if pruner := self._get_pruner(record):
            pruner.add_trial(record)

    def close_trial(self, record: Record) -> None:
        if pruner := self._get_pruner(record):
            pruner.close_trial(record)

    def report_epoch(self, record: Record) -> str | None:
        """Reports the trial's newest epoch, and returns why it must stop, if it must."""
        pruner = self._get_pruner(record)
        if pruner is None or len(record.history) not in pruner.rungs:
            return None
        reason = pruner.report_epoch(record)
        if record.is_retraining:
            return None
        if record.role == "search":
            return reason
        if self._twins.is_protected(record):
            return None
        if identical := self._twins.find_identical_trial(record):
            return f"It scored exactly as trial {identical.number} did, which was stopped there."
        return reason
