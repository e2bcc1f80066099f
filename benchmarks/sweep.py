"""Compares cvl-sweep with stock Ray Tune, on the bundled `vqacp` search.

    python -m benchmarks.sweep [--store STORE] [--seeds 0 1 2] [--set sweep.trials=24] [--set ...]

For each seed, both run the whole search, one after the other. Each is timed from its command until
an epoch first comes within half a point of the best objective that either finds. That threshold
can lie above one side's best by chance, so a second one is half a point below the lower best.
"""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import build_command, time_command
from cvl_sweep.data.store.synthetic import build_synthetic
from cvl_sweep.metrics import VAL_SHIFTED
from cvl_sweep.sweep.storage.journal import Journal

OBJECTIVE, MARGIN = VAL_SHIFTED, 0.005


@dataclass(frozen=True)
class Run:
    seconds: float
    epochs: list[tuple[float, float]]  # Each one's seconds from the command, and its objective.

    @property
    def best_score(self) -> float:
        return max(score for _, score in self.epochs)

    def find_seconds_to(self, threshold: float) -> float | None:
        return min((seconds for seconds, score in self.epochs if score >= threshold), default=None)

    def describe(self, thresholds: list[float]) -> str:
        parts = [f"{len(self.epochs)} epochs in {self.seconds:.0f} s, best {self.best_score:.4f}"]
        for threshold in thresholds:
            seconds = self.find_seconds_to(threshold)
            parts.append(f"{threshold:.4f} {'never' if seconds is None else f'at {seconds:.0f} s'}")
        return "; ".join(parts)


def run_cvl_sweep(directory: Path, overrides: list[str]) -> Run:
    started, options = time.time(), (f"--set={override}" for override in overrides)
    cost = time_command(build_command("run", "vqacp", "--out", directory, *options))
    records = Journal(directory / "journal.jsonl").records
    epochs = (epoch for record in records for epoch in record.history)
    return Run(
        cost.seconds, [(epoch.ended_at - started, epoch.metrics[OBJECTIVE]) for epoch in epochs]
    )


def run_stock(directory: Path, overrides: list[str]) -> Run:
    started = time.time()
    cost = time_command([sys.executable, "-m", "benchmarks.stock", str(directory), *overrides])
    scores = json.loads((directory / "scores.json").read_text())
    return Run(cost.seconds, [(reported_at - started, score) for reported_at, score in scores])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--store", type=Path, help="default: the demo's synthetic data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as directory:
            store = options.store or Path(directory, "store")
            if not options.store:
                build_synthetic(store)
            overrides = [f"data={store.absolute()}", "sweep.trials=24", "sweep.confirm=0"]
            overrides.append(f"sweep.objective={OBJECTIVE}")
            overrides += [f"train.seed={seed}", f"sweep.seed={seed}", *options.set]
            runs = {
                "cvl-sweep": run_cvl_sweep(Path(directory, "sweep"), overrides),
                "stock": run_stock(Path(directory, "stock"), overrides),
            }
        print(f"Seed {seed}{'' if options.store else ' (synthetic data)'}")
        best_scores = [run.best_score for run in runs.values()]
        thresholds = [max(best_scores) - MARGIN, min(best_scores) - MARGIN]
        for name, run in runs.items():
            print(f"  {name:10}{run.describe(thresholds)}", flush=True)


if __name__ == "__main__":
    main()
