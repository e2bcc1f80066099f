"""The test questions on which a model and its baseline score differently."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvl_sweep.metrics import TEST_ACCURACY
from cvl_sweep.report.analysis.entries import Entry, Run
from cvl_sweep.report.analysis.gains import Gain, compute_bootstrap_margin, pair_runs
from cvl_sweep.report.errors.questions import Questions
from cvl_sweep.results.files.tradeoff import BlockScores

_TOLERANCE = 1e-6  # A trial stores its scores as float32.


@dataclass(frozen=True)
class Difference:
    """One run against its baseline's run.

    Attributes:
        labels: The model's label, then the baseline's.
        runs: The model's run, then the baseline's.
        fixed: The indices of the test questions on which the model scores higher.
        broken: The indices of those on which it scores lower.
        gain: The difference in accuracy, with a paired bootstrap interval over images.
    """

    labels: tuple[str, str]
    runs: tuple[Run, Run]
    fixed: NDArray[np.intp]
    broken: NDArray[np.intp]
    gain: Gain


def list_scores(runs: Iterable[Run]) -> list[NDArray[np.float64]]:
    """Returns the per-question scores of those runs that have predictions."""
    return [run.predictions["score"].to_numpy().astype(float) for run in runs if run.predictions]


def compute_difference(entry: Entry, questions: Questions) -> Difference | None:
    """Compares the first run of `entry` with its baseline's run of the same seed, if it has one."""
    if entry.baseline is None:
        return None
    run, baseline_run = (runs[0] for runs in pair_runs(entry))
    if len(scores := list_scores([run, baseline_run])) < 2:
        return None
    change = scores[0] - scores[1]
    margin = compute_bootstrap_margin(BlockScores.from_questions(change[None], questions.images))
    return Difference(
        (entry.label, entry.baseline.label),
        (run, baseline_run),
        np.flatnonzero(change > _TOLERANCE),
        np.flatnonzero(change < -_TOLERANCE),
        Gain(TEST_ACCURACY, float(scores[0].mean()), float(scores[1].mean()), 1, margin, "images"),
    )
