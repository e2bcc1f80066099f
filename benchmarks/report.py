"""The time and size of `cvl-sweep report`, on generated results for a large test set.

python -m benchmarks.report [--questions 220000] [--variants 3] [--seeds 3]
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.timing import build_command, time_command
from cvl_sweep import metrics
from cvl_sweep.bounds import Design, Examples, Sampling, compute_bound_metrics
from cvl_sweep.data.store.calibration_file import write_calibration
from cvl_sweep.data.store.store import QUESTIONS, Manifest, Store, compute_checksum
from cvl_sweep.results.directory import CALIBRATION, MODEL, SweepDirectory
from cvl_sweep.results.files.parquet import write_versioned_table
from cvl_sweep.results.files.predictions import write_predictions
from cvl_sweep.results.files.tradeoff import PRIOR_REMOVALS, BlockScores, Curve, write_curve
from cvl_sweep.results.table import Results, build_arrow_table
from cvl_sweep.spec.config import TrialConfig

TYPE_COUNT, ANSWER_COUNT, QUESTIONS_PER_IMAGE, EPOCH_COUNT = 65, 3000, 4, 4
BASE_ACCURACY, VARIANT_STEP = 0.3, 0.05  # Each variant is this much better than the one before.


def format_ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def write_question_store(directory: Path, test_count: int, seed: int = 0) -> Store:
    """Writes a store without features, whose fit split is twice as large as its test set."""
    rng, total = np.random.default_rng(seed), 3 * test_count
    answers = format_ids("answer ", rng.zipf(1.5, total) % ANSWER_COUNT)
    table = {
        "split": np.where(np.arange(total) < test_count, "test", "fit"),
        "question_id": format_ids("", np.arange(total)),
        "image_id": format_ids("", np.arange(total) // QUESTIONS_PER_IMAGE),
        "question": format_ids("What is shown in the corner of image ", np.arange(total)),
        "question_type": format_ids("type ", rng.zipf(1.3, total) % TYPE_COUNT),
        "answer_type": rng.choice(["yes/no", "number", "other"], total),
        "modal_answer": answers,
        "answers": pa.ListArray.from_arrays(np.arange(total + 1, dtype=np.int32), answers),
    }
    directory.mkdir(parents=True)
    pq.write_table(pa.table(table), path := directory / QUESTIONS)
    counts = {"fit": 2 * test_count, "validation": test_count, "test": test_count}
    checksum = compute_checksum(path)
    files = {QUESTIONS: path.stat().st_size}, {QUESTIONS: checksum}
    Manifest(checksum, True, [0, 0, 0], counts, [], "", *files, {}, [], []).write(directory)
    return Store.open(directory)


@dataclass(frozen=True)
class TrialGenerator:
    questions: pa.Table  # The test set.
    rng: np.random.Generator

    def write_trial(self, directory: Path, accuracy: float) -> dict[str, float]:
        """Writes the files of a model that answers correctly at that rate. Returns its metrics."""
        directory.mkdir(parents=True)
        (directory / MODEL).touch()
        count = len(self.questions)
        images = (np.arange(count) // QUESTIONS_PER_IMAGE).astype(np.int32)
        test, val = (1.0 * (self.rng.random(count) < rate) for rate in (accuracy, 0.8 - accuracy))
        answers = pc.if_else(pa.array(test > 0), self.questions["modal_answer"], "wrong")
        columns = {"answer": answers, "confidence": self.rng.random(count), "score": test}
        write_predictions(
            directory, pa.table({"question_id": self.questions["question_id"], **columns})
        )
        prior_removals, curves = np.array(PRIOR_REMOVALS), []
        for scores, slope in ((val, -0.1), (test, 0.05)):
            blocks = BlockScores.from_questions(scores[None], images)
            sums = blocks.sums + slope * prior_removals[:, None] * blocks.counts
            curves.append(BlockScores(sums, blocks.counts))
        write_curve(directory, Curve(prior_removals, *curves))
        size = min(count, 20_000)
        ratios, design = self.rng.lognormal(size=size), Design(Sampling(QUESTIONS_PER_IMAGE))
        examples = Examples(1 - val[:size], ratios, images[:size], design, 10.0)
        write_calibration(directory / CALIBRATION, examples)
        return compute_bound_metrics(examples, 0.05, 0) | {
            metrics.VAL_ACCURACY: val.mean(),
            metrics.VAL_HARMONIC: metrics.compute_harmonic_mean(val.mean(), accuracy),
            metrics.TEST_ACCURACY: test.mean(),
            metrics.TEST_RISK: 1 - test.mean(),
            metrics.TRAIN_LOSS: 1 - accuracy,
        }


def write_sweep(path: Path, store: Store, variant_count: int, seed_count: int) -> Results:
    """Writes a finished sweep: ERM and the variants, each confirmed on `seed_count` seeds."""
    directory, rng = SweepDirectory(path), np.random.default_rng(list(path.name.encode()))
    generator = TrialGenerator(store.read_questions().filter(pc.field("split") == "test"), rng)
    variants = ["erm", *(f"variant {index + 1}" for index in range(variant_count))]
    rows: list[dict[str, Any]] = []
    for seed in range(seed_count + 1):
        for index, variant in enumerate(variants):
            scores = generator.write_trial(
                directory.get_trial_directory(len(rows)), BASE_ACCURACY + VARIANT_STEP * index
            )
            rows.append(
                TrialConfig().to_settings()
                | {"method.warmup": 1, "train.seed": seed, "train.epochs": EPOCH_COUNT}
                | {"trial": len(rows), "variant": variant, "baseline": index == 0}
                | {"role": "confirm" if seed else "search" if index else "control"}
                | {"repeats": index if seed else None, "excluded": None, "feasible": True}
                | {"state": "complete", "reason": "", "paused": False, "seconds": 60.0}
                | {"epochs": EPOCH_COUNT, "best_epoch": EPOCH_COUNT - 1, **scores}
            )
    epochs = [
        {"trial": row["trial"], "epoch": epoch, "warmup": epoch == 1}
        | {key: row[key] - abs(epoch - row["best_epoch"]) / 100 for key in row if "/" in key}
        for row in rows
        for epoch in range(1, EPOCH_COUNT + 1)
    ]
    write_versioned_table(directory.epochs, build_arrow_table(epochs), 1, {})
    directory.spec.write_text(
        f"data: {store.directory.absolute()}\nsweep: {{confirm: {seed_count}}}\n"
    )
    identity = "id", "generated", True, store.manifest.fingerprint, store.manifest.questions
    results = Results(
        *identity,
        metrics.VAL_HARMONIC,
        [],
        len(rows),
        None,
        rows,
        variants=variants[1:],
        confirm=seed_count,
    )
    results.write(directory)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--questions", type=int, default=220_000)
    parser.add_argument("--variants", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        store = write_question_store(Path(temp_directory, "store"), options.questions)
        path = Path(temp_directory, "sweep")
        write_sweep(path, store, options.variants, options.seeds)
        cost = time_command(build_command("report", path))
        print(
            f"{options.questions:,} synthetic test questions: {cost.seconds:.1f} s, "
            f"{cost.peak_megabytes:.0f} MB of memory, "
            f"a page of {SweepDirectory(path).report.stat().st_size / 1e6:.1f} MB"
        )


if __name__ == "__main__":
    main()
