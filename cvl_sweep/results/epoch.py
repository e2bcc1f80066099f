"""One epoch's results."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cvl_sweep.metrics import SWAPPED_OBJECTIVES


@dataclass(frozen=True)
class Epoch:
    number: int  # From 1.
    metrics: dict[str, float]
    seconds: float
    ended_at: float
    # Where `metrics` are from a sample of the test set: those of the best epoch so far on all of
    # it. Filled in once for each best epoch, at an epoch after which the trial may end.
    best_metrics: dict[str, float] = field(default_factory=dict)
    is_warmup: bool = False  # It trained plain ERM, so any later epoch is preferred to it.
    is_early: bool = False  # It is in the first half of the planned epochs.


def find_best_epoch(history: Sequence[Epoch], objective: str) -> Epoch:
    """The earliest epoch with the highest objective; the last, for a refit, which has none.

    A warm-up epoch counts only until there is a later one. So does an early epoch under a
    swapped-prior objective, which a model that has yet to learn the prior would win: it would be
    a weak control, and inflate every gain over prior removal.

    Its metrics are those on the whole test set, once these are known.
    """
    candidates = [epoch for epoch in history if not epoch.is_warmup] or history
    if objective in SWAPPED_OBJECTIVES:
        candidates = [epoch for epoch in candidates if not epoch.is_early] or candidates
    best = max(candidates, key=lambda epoch: epoch.metrics.get(objective, epoch.number))
    for later in history[best.number - 1 :]:
        if later.best_metrics:
            return replace(best, metrics=best.metrics | later.best_metrics)
    return best


def format_type_name(answer_type: str) -> str:
    """Returns the TYPE of `test/accuracy_TYPE`: `yes/no` becomes `yes_no`."""
    return re.sub(r"\W+", "_", answer_type.strip().lower())[:40]
