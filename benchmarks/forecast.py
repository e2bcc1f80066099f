"""How well validation forecasts test accuracy, over varied trials on each store.

python -m benchmarks.forecast STORE...
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from cvl_sweep import metrics as names
from cvl_sweep.data.store.store import Store
from cvl_sweep.results.epoch import find_best_epoch
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training.inputs.dataset import Dataset
from cvl_sweep.training.process import prepare_process
from cvl_sweep.training.trial import Trial

SETTINGS = {
    "model.hidden": 96,
    "model.embedding": 100,
    "train.epochs": 6,
    "train.lr": 5e-3,
    "method.warmup": "auto",
}
PRIOR_REMOVALS = {
    "erm": (0, 0.5, 1, 1.5),
    "cvl": (0, 0.5, 1),
    "lmh": (0, 0.5),
    "ssl": (0, 0.5),
    "rubi": (0,),
}


def train_trial(dataset: Dataset, method: str, prior_removal: float, seed: int) -> dict[str, float]:
    settings = {"method.name": method, "model.prior_removal": prior_removal, "train.seed": seed}
    config = TrialConfig.from_settings(SETTINGS | settings)
    with tempfile.TemporaryDirectory() as directory:
        trial = Trial(config, dataset, Path(directory), names.VAL_HARMONIC)
        history = [trial.train_to_epoch(number) for number in range(1, config.train.epochs + 1)]
    return find_best_epoch(history, names.VAL_HARMONIC).metrics


def print_summary(trials: list[dict[str, float]]) -> None:
    columns = {
        name: np.array([trial[name] for trial in trials])
        for name in trials[0]
        if all(name in trial for trial in trials)
    }
    test, harmonic = columns[names.TEST_ACCURACY], columns[names.TEST_HARMONIC]
    errors = columns[names.VAL_SWAPPED] - test
    for name in (names.VAL_SWAPPED, names.VAL_SHIFTED):
        print(f"  rank correlation of {name}: {spearmanr(columns[name], test).statistic:+.2f}")
    print(f"  forecast error: {abs(errors).mean():.1%}, or {errors.mean():+.1%} with its sign")
    for name in (names.VAL_HARMONIC, names.VAL_ACCURACY, names.TEST_HARMONIC):
        print(f"  {names.TEST_HARMONIC} by {name}: {harmonic[columns[name].argmax()]:.1%}")
    beats_blind = test > columns[names.TEST_BLIND_PRIOR]
    bounds, gaps = columns[names.BOUND_SHIFTED], columns[names.BOUND_SHIFTED + names.GAP]
    print(
        f"  {names.BOUND_SHIFTED}: below 1 in {(bounds[beats_blind] < 1).sum()} of the "
        f"{beats_blind.sum()} trials that beat the blind prior; "
        f"mean distance {abs(gaps).mean():.3f}; "
        f"held in {(gaps >= 0).sum()} of {len(gaps)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stores", nargs="+", type=Path)
    stores = parser.parse_args().stores
    device, _ = prepare_process(use_gpu=True, threads=1)
    for store in stores:
        dataset, trials = Dataset.load(Store.open(store), device), []
        print(store)
        for method, removals in PRIOR_REMOVALS.items():
            for removal in removals:
                trials.append(train_trial(dataset, method, removal, seed=len(trials)))
                shown = (
                    names.VAL_ACCURACY,
                    names.VAL_SWAPPED,
                    names.TEST_ACCURACY,
                    names.BOUND_SHIFTED,
                )
                values = (f"{name} {trials[-1][name]:.3f}" for name in shown)
                print(f"  {method:5} τ = {removal:<4}", *values, flush=True)
        print_summary(trials)


if __name__ == "__main__":
    main()
