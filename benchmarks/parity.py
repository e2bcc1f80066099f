"""Compares one trial's accuracy by the optimised trainer and by the plain model, over seeds.

    python -m benchmarks.parity [--store STORE] [--seeds 3] [--set KEY=VALUE]...

The trial is the bundled `vqacp` spec's, with those overrides. Both sides have the same optimiser,
schedule and first output bias. They differ only in what was done for speed: batches by image,
counterfactuals that an image's questions share, dropout on the query, and any fused kernels.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.plain import ReferenceTrainer, load_reference_questions
from cvl_sweep.api import load_spec
from cvl_sweep.data.store.store import Store
from cvl_sweep.data.store.synthetic import build_synthetic
from cvl_sweep.report.analysis.intervals import format_mean_and_sd
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training.inputs.dataset import Dataset
from cvl_sweep.training.process import prepare_process
from cvl_sweep.training.trainer import Trainer


def measure_accuracies(side: str, store_path: Path, config: TrialConfig) -> dict[str, float]:
    """Returns the accuracies after the last epoch."""
    device, store = prepare_process(use_gpu=True, threads=1)[0], Store.open(store_path)
    if side == "plain":
        dataset, (fit, *held_out) = load_reference_questions(store, device)
        reference = ReferenceTrainer(config, dataset.sizes, fit, None)
        for epoch in range(config.train.epochs):
            reference.train_epoch(epoch + 1)
        validation, test = map(reference.evaluate_accuracy, held_out)
    else:
        dataset = Dataset.load(store, device)
        trainer = Trainer(config, dataset)
        for epoch in range(config.train.epochs):
            trainer.train_epoch(epoch + 1)
        [validation], [test] = (
            trainer.measure_questions(
                split, lambda batch: [batch.compute_accuracy(trainer.model(batch))]
            )
            for split in (dataset.validation, dataset.tests["test"].split)
        )
    return {
        "validation": float(validation.mean()),
        "shifted validation": float(validation @ dataset.shift_weights),
        "test": float(test.mean()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", type=Path, help="default: the demo's synthetic data")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    trial = load_spec("vqacp", overrides=options.set).trial
    configs = [
        replace(trial, train=replace(trial.train, seed=seed)) for seed in range(options.seeds)
    ]
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool,
    ):
        store = options.store or Path(directory, "store")
        if not options.store:
            build_synthetic(store)
            print("Synthetic data")
        for side in ("plain", "optimised"):
            runs = list(pool.map(partial(measure_accuracies, side, store), configs))
            summaries = (
                f"{name} {format_mean_and_sd([run[name] for run in runs])}" for name in runs[0]
            )
            print(f"{side}:", ", ".join(summaries), flush=True)


if __name__ == "__main__":
    main()
