"""Estimates the epochs and the time that a sweep has left."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from cvl_sweep.results.record import Record
from cvl_sweep.spec.sweep_config import SweepConfig
from cvl_sweep.spec.variants import Variant
from cvl_sweep.sweep.search.pruning import list_variant_rungs

_RECENT_TRIAL_COUNT = 100


def estimate_epoch_count(config: SweepConfig, variant: Variant, done_count: int = 0) -> float:
    """Returns a search trial's mean number of further epochs, if each rung keeps its fraction."""
    rungs = [rung for rung in list_variant_rungs(config, variant) if rung > done_count]
    last_epoch = round(fmean(map(float, variant.list_values("train.epochs"))))
    return sum(
        config.reduction ** -sum(rung < epoch for rung in rungs)
        for epoch in range(done_count + 1, last_epoch + 1)
    )


@dataclass(frozen=True)
class TimeEstimator:
    config: SweepConfig
    variants: Sequence[Variant]

    @property
    def max_epochs(self) -> int:
        return max(variant.max_epochs for variant in self.variants)

    def estimate_seconds(
        self, records: Sequence[Record], prunable_count: int, full_count: int, slot_count: int
    ) -> float | None:
        """Returns the time to finish the running trials and that many new ones, if it is known."""
        if (epoch_seconds := estimate_epoch_seconds(records)) is None:
            return None
        variants = {variant.name: variant for variant in self.variants}
        running = [
            estimate_epoch_count(self.config, variants[record.variant], len(record.history))
            if record.role == "search" and record.is_primary
            else record.planned_epochs - len(record.history)
            for record in records
            if record.state == "running"
        ]
        prunable_epochs = fmean(estimate_epoch_count(self.config, item) for item in self.variants)
        waiting = prunable_count * prunable_epochs + full_count * self.max_epochs
        return epoch_seconds * max([(sum(running) + waiting) / slot_count, *running])

    def estimate_worst_case_seconds(
        self, records: Sequence[Record], phase_sizes: Sequence[int], slot_count: int
    ) -> float:
        """Returns the time for successive phases of that many trials, if none is pruned."""
        batch_count = sum(-(-trial_count // slot_count) for trial_count in phase_sizes)
        return batch_count * self.max_epochs * (estimate_epoch_seconds(records) or 0)


def estimate_epoch_seconds(records: Sequence[Record]) -> float | None:
    durations = [record.history[-1].seconds for record in records if record.history]
    return fmean(durations[-_RECENT_TRIAL_COUNT:]) if durations else None
