"""Stops unpromising trials with one of Optuna's pruners, and states why."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import optuna

from cvl_sweep.results.epoch import Epoch
from cvl_sweep.results.record import Record
from cvl_sweep.results.selection import compute_violations
from cvl_sweep.spec.space import Constraints, Spec
from cvl_sweep.spec.sweep_config import NONE, PRUNERS, SweepConfig
from cvl_sweep.spec.variants import Variant
from cvl_sweep.sweep.search.distributions import OPTUNA_STATES, create_optuna_object

SMOOTHING_EPOCH_COUNT = 3
_MIN_AUTO_RUNG = 2  # One epoch says little, and a method with a warm-up gets two.


def compute_rungs(config: SweepConfig, warmup_epochs: int, max_epochs: int) -> list[int]:
    """Returns the epochs after which trials compete. During the warm-up they would all tie."""
    if config.scheduler == NONE:
        return []
    first_rung = _MIN_AUTO_RUNG if config.first_rung == "auto" else config.first_rung
    rungs, epoch = [], max(first_rung, warmup_epochs + 1)
    while epoch < max_epochs:
        rungs.append(epoch)
        epoch *= config.reduction
    return rungs


def list_variant_rungs(config: SweepConfig, variant: Variant) -> list[int]:
    return compute_rungs(config, variant.max_warmup_epochs, variant.max_epochs)


def list_rungs(spec: Spec) -> list[int]:
    """Returns the rungs of all the variants."""
    variants = spec.list_variants()
    return sorted({rung for item in variants for rung in list_variant_rungs(spec.sweep, item)})


def compute_recent_mean(history: Sequence[Epoch], metric: str) -> float:
    """Averages the last epochs after the warm-up, so that one lucky epoch decides nothing."""
    epochs = [epoch for epoch in history if not epoch.is_warmup] or history
    return fmean(epoch.metrics[metric] for epoch in epochs[-SMOOTHING_EPOCH_COUNT:])


class Pruner:
    """Compares one pool of trials: a variant's search trials, or the controls.

    Its study is in memory. Replaying the records restores it, and recorded decisions stand.
    """

    def __init__(
        self, config: SweepConfig, constraints: Constraints, rungs: list[int], max_epochs: int
    ) -> None:
        self.rungs = rungs
        self._config, self._constraints = config, constraints
        pruner = create_optuna_object(
            PRUNERS[config.scheduler],
            min_resource=min(rungs, default=1),
            max_resource=max(max_epochs - 1, 1),
            reduction_factor=config.reduction,
        )
        # Hyperband derives a trial's bracket from the study's name and the trial's number.
        self._study = optuna.create_study(study_name="pruning", direction="maximize", pruner=pruner)
        self._trials: dict[int, optuna.Trial] = {}
        self._scores: defaultdict[int, list[float]] = defaultdict(list)  # Ascending, by rung.

    def add_trial(self, record: Record) -> None:
        """Registers a trial, with the epochs that it has. Call it in the order of the numbers."""
        self._trials[record.number] = self._study.ask()
        if record.excluded:
            return
        for rung in self.rungs:
            if rung <= len(record.history):
                self._report_score(record.number, record.history[:rung])
        if record.state != "running":
            self.close_trial(record)

    def close_trial(self, record: Record) -> None:
        value = None
        if record.state == "complete":
            value = self._compute_score(record.history)
        self._study.tell(self._trials.pop(record.number), value, OPTUNA_STATES[record.state])

    def report_epoch(self, record: Record) -> str | None:
        """Reports the trial's newest epoch, and returns why it must stop, if it must."""
        history = record.history
        if len(history) not in self.rungs or not self._report_score(record.number, history):
            return None
        score, scores = self._compute_score(history), self._scores[len(history)]
        rank = 1 + len(scores) - bisect_right(scores, score)
        objective = self._config.objective
        summary = f"its recent mean {objective} of {compute_recent_mean(history, objective):.4f}"
        if score < 0:
            summary = "it missed sweep.constraints by a margin that"
        return (
            f"After epoch {len(history)}, {summary} ranked {rank} of {len(scores)}, "
            f"so the {self._config.scheduler} scheduler stopped it."
        )

    def _report_score(self, trial_number: int, history: Sequence[Epoch]) -> bool:
        """Returns Optuna's decision to prune. Asking for it also enters the trial in the rung."""
        if history[-1].is_warmup:
            return False
        trial, score = self._trials[trial_number], self._compute_score(history)
        insort(self._scores[len(history)], score)
        trial.report(score, len(history))
        return trial.should_prune()

    def _compute_score(self, history: Sequence[Epoch]) -> float:
        """A trial that misses a constraint scores below every trial that meets them all."""
        metrics = {name: compute_recent_mean(history, name) for name in self._constraints}
        violations = compute_violations(metrics, self._constraints).values()
        excess = sum(violation for violation in violations if violation > 0)
        return -excess if excess else compute_recent_mean(history, self._config.objective)
