"""Ranks forms of CVL by how far their trade-off curve lies above ERM's, on validation alone.

python -m benchmarks.forms STORE
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.forecast import SETTINGS
from cvl_sweep.data.store.store import Store
from cvl_sweep.metrics import VAL_ACCURACY, VAL_SWAPPED
from cvl_sweep.spec.config import Settings, TrialConfig
from cvl_sweep.training.evaluation.validation import evaluate_validation
from cvl_sweep.training.inputs.dataset import Dataset
from cvl_sweep.training.process import prepare_process
from cvl_sweep.training.trainer import Trainer

FORMS: list[Settings] = [
    {},
    {"M": 2.0},
    {"power": 1.0},
    {"power": 4.0, "M": 100.0},
    {"intervene": "question"},
    {"intervene": "both"},
    {"weight": "inverse", "power": 1.0},
    {"weight": "doubt"},
    {"exogenous": "swap"},
    {"estimator": "jensen"},
    {"generate_steps": 2, "mix_rate": 0.3},
    {"generate_steps": 2, "M": 3.0},
]
PRIOR_REMOVALS = np.linspace(0, 1.5, 7)
ACCURACY_COST = 0.08  # The curves are compared this far below ERM's accuracy in distribution.


def measure_curve(dataset: Dataset, method_settings: Settings) -> np.ndarray:
    """Returns rows of prior removals, accuracies and forecasts, by ascending accuracy."""
    settings = {f"method.{key}": value for key, value in method_settings.items()}
    config = TrialConfig.from_settings(SETTINGS | settings)
    trainer, points = Trainer(config, dataset), []
    for epoch in range(1, config.train.epochs + 1):
        trainer.train_epoch(epoch)
    for removal in PRIOR_REMOVALS:
        trainer.config = replace(config, model=replace(config.model, prior_removal=removal))
        metrics = evaluate_validation(trainer)
        points.append((removal, metrics[VAL_ACCURACY], metrics[VAL_SWAPPED]))
    return np.array(sorted(points, key=lambda point: point[1])).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    store = Store.open(parser.parse_args().store)
    dataset = Dataset.load(store, prepare_process(use_gpu=True, threads=1)[0])
    _, accuracies, forecasts = measure_curve(dataset, {"name": "erm"})
    target = accuracies[-1] - ACCURACY_COST
    baseline = np.interp(target, accuracies, forecasts)
    print(f"At a {VAL_ACCURACY} of {target:.1%}, ERM's forecast is {baseline:.1%}.", flush=True)
    for form in FORMS:
        removals, accuracies, forecasts = measure_curve(dataset, form)
        if accuracies[-1] < target:
            print(f"{form}: reaches only {accuracies[-1]:.1%}", flush=True)
            continue
        removal, forecast = (np.interp(target, accuracies, row) for row in (removals, forecasts))
        print(f"{form}: {100 * (forecast - baseline):+.1f} at τ = {removal:.2f}", flush=True)


if __name__ == "__main__":
    main()
