"""One trial, an epoch at a time, able to continue wherever it was interrupted."""

import math
import time
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from cvl_sweep.bounds import compute_gap_metrics
from cvl_sweep.data.store.calibration_file import write_calibration
from cvl_sweep.errors import RunError
from cvl_sweep.metrics import (
    TEST_ACCURACY,
    TEST_HARMONIC,
    TEST_RISK,
    VAL_ACCURACY,
    compute_harmonic_mean,
)
from cvl_sweep.results.directory import CALIBRATION, CHECKPOINT, MODEL
from cvl_sweep.results.epoch import Epoch, find_best_epoch
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training import checkpoint
from cvl_sweep.training.evaluation.bound_metrics import evaluate_bounds
from cvl_sweep.training.evaluation.evaluator import Evaluator
from cvl_sweep.training.evaluation.final import write_final_results
from cvl_sweep.training.evaluation.validation import evaluate_validation
from cvl_sweep.training.inputs.dataset import Dataset
from cvl_sweep.training.trainer import Trainer
from cvl_sweep.training.warmup_cache import NO_WARMUP_CACHE, WarmupCache
from cvl_sweep.utils.files import replace_atomically

# A checkpoint above this size is written only once this many seconds of work would be lost.
MAX_CHEAP_CHECKPOINT_BYTES, CHECKPOINT_INTERVAL_SECONDS = 32 << 20, 30.0


class Trial:
    """Trains, evaluates and saves one trial.

    Args:
        config: The trial's settings.
        dataset: The store, with its features on the device to train on.
        directory: Where its checkpoint, its best model and that model's calibration go.
        objective: The metric that chooses the best epoch.
        recorded: The epochs that an earlier attempt reported.
        warmup_cache: The first epochs, which other trials share.
        decision_epochs: The epochs after which the trial may be stopped, besides its last.
        use_graphs: False runs every step eagerly.
    """

    def __init__(
        self,
        config: TrialConfig,
        dataset: Dataset,
        directory: Path,
        objective: str,
        recorded: Sequence[Epoch] = (),
        warmup_cache: WarmupCache = NO_WARMUP_CACHE,
        *,
        decision_epochs: Collection[int] = (),
        use_graphs: bool = True,
    ) -> None:
        self.trainer = Trainer(config, dataset, use_graphs=use_graphs)
        self._evaluator = Evaluator(self.trainer)
        self._directory, self._objective, self._warmup_cache = directory, objective, warmup_cache
        self._decision_epochs = {*decision_epochs, config.train.last_epoch}
        self._history = list(recorded)
        self._lost_best_epoch = self._find_lost_best_epoch()
        # One epoch may have been trained and saved, but not reported.
        max_epoch = self._lost_best_epoch - 1 if self._lost_best_epoch else len(recorded) + 1
        self._trained_count, self._restored_metrics = checkpoint.restore_checkpoint(
            directory / CHECKPOINT, self.trainer, max_epoch
        )
        self._checkpointed_at = time.monotonic()

    def train_to_epoch(self, number: int) -> Epoch:
        """Returns the result of that epoch, counted from 1. Trains as far as it, if necessary."""
        while len(self._history) < number:
            self._retrain_recorded_epochs()
            self._history.append(self._run_epoch(len(self._history) + 1))
        return self._history[number - 1]

    def _find_lost_best_epoch(self) -> int | None:
        """Returns the best recorded epoch if its weights are not on disk."""
        if not self._history:
            return None
        best_number = find_best_epoch(self._history, self._objective).number
        saved_number = checkpoint.read_epoch(self._directory / MODEL)
        return None if saved_number in (best_number, len(self._history) + 1) else best_number

    def _retrain_recorded_epochs(self) -> None:
        """Repeats the training since the checkpoint. The recorded metrics stand."""
        for number in range(self._trained_count + 1, len(self._history) + 1):
            if not self._warmup_cache.load_epoch(self.trainer, number):
                self.trainer.train_epoch(number)
            self._trained_count = number
            if number == self._lost_best_epoch:
                _, examples = evaluate_bounds(self.trainer)
                self.trainer.features.verify_source()
                checkpoint.save_model(self._directory / MODEL, self.trainer, number)
                if examples is not None:
                    write_calibration(self._directory / CALIBRATION, examples)

    def _run_epoch(self, number: int) -> Epoch:
        started, trainer = time.perf_counter(), self.trainer
        shared_metrics = None
        if number == self._trained_count:
            metrics = self._restored_metrics
        else:
            shared_metrics = self._warmup_cache.load_epoch(trainer, number)
            metrics = shared_metrics or trainer.train_epoch(number)
            self._trained_count = number
        trainer.features.verify_source()
        _require_finite(metrics, number)

        # Evaluation changes no weight, so the weights are written meanwhile, and need no copy.
        with ExitStack() as temp_files, ThreadPoolExecutor(1) as writer:
            writes: list[Future[None]] = []
            if self._is_checkpoint_due(number):
                path = self._directory / CHECKPOINT
                writes.append(
                    writer.submit(checkpoint.save_checkpoint, path, trainer, number, metrics)
                )
                self._checkpointed_at = time.monotonic()
            metrics = metrics | evaluate_validation(trainer)  # Not shared: it depends on γ.
            epoch = Epoch(
                number,
                metrics,
                0,
                0,
                is_warmup=number <= trainer.config.warmup_epochs,
                is_early=number <= trainer.config.train.last_epoch // 2,
            )
            candidates = [*self._history, epoch]
            is_best = find_best_epoch(candidates, self._objective).number == number
            if is_best:  # The file takes its name only if the whole epoch succeeds.
                temp_path = temp_files.enter_context(replace_atomically(self._directory / MODEL))
                writes.append(writer.submit(checkpoint.save_model, temp_path, trainer, number))
            if not shared_metrics:
                metrics |= self._evaluator.evaluate_tests(sampled=True)
            bound_metrics, examples = evaluate_bounds(trainer)
            trainer.features.verify_source()
            _require_finite(metrics | bound_metrics, number)
            if not shared_metrics:
                writes.append(
                    writer.submit(self._warmup_cache.save_epoch, trainer, number, metrics)
                )
            for write in writes:
                write.result()
            if is_best and examples is not None:
                write_calibration(self._directory / CALIBRATION, examples)

        metrics = metrics | bound_metrics
        epoch = replace(epoch, metrics=metrics | _derive_test_metrics(metrics))
        best_metrics = self._evaluate_best_epoch([*self._history, epoch])
        seconds = time.perf_counter() - started
        return replace(epoch, seconds=seconds, ended_at=time.time(), best_metrics=best_metrics)

    def _is_checkpoint_due(self, number: int) -> bool:
        if number == self.trainer.config.train.last_epoch:
            return False
        size = sum(tensor.nbytes for tensor in self.trainer.state.state_dict().values())
        elapsed = time.monotonic() - self._checkpointed_at
        return size <= MAX_CHEAP_CHECKPOINT_BYTES or elapsed >= CHECKPOINT_INTERVAL_SECONDS

    def _evaluate_best_epoch(self, history: Sequence[Epoch]) -> dict[str, float]:
        """Returns `Epoch.best_metrics`. After the last epoch, it also writes the final results.

        Wherever the trial may end, its best epoch is scored on the whole of a sampled test set.
        """
        best, latest = find_best_epoch(history, self._objective), history[-1]
        is_last = latest.number == self.trainer.config.train.last_epoch
        needs_scoring = (
            self._evaluator.is_sampling
            and latest.number in self._decision_epochs
            and not any(epoch.best_metrics for epoch in history[best.number - 1 :])
        )
        with ExitStack() as stack:
            if best.number != latest.number and (needs_scoring or is_last):
                stack.enter_context(checkpoint.swap_weights(self._directory / MODEL, self.trainer))
            if is_last:
                write_final_results(self.trainer, self._directory)
            if not needs_scoring:
                return {}
            metrics = self._evaluator.evaluate_tests(sampled=False)
        self.trainer.features.verify_source()
        _require_finite(metrics, best.number)
        return metrics | _derive_test_metrics(best.metrics | metrics)


def _derive_test_metrics(metrics: dict[str, float]) -> dict[str, float]:
    """Returns the metrics that combine the test set's with those of another split."""
    derived = compute_gap_metrics(metrics, metrics.get(TEST_RISK))
    if TEST_ACCURACY in metrics and VAL_ACCURACY in metrics:
        derived[TEST_HARMONIC] = compute_harmonic_mean(
            metrics[TEST_ACCURACY], metrics[VAL_ACCURACY]
        )
    return derived


def _require_finite(metrics: dict[str, float], epoch: int) -> None:
    for name, value in metrics.items():
        if not math.isfinite(value):
            description = "NaN" if math.isnan(value) else "infinity"
            raise RunError(f"{name} went to {description} in epoch {epoch}. Try a lower train.lr.")
