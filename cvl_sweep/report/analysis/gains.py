"""The difference between two models' accuracies, with its confidence interval."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cvl_sweep.metrics import TEST_ACCURACY, VAL_ACCURACY
from cvl_sweep.report.analysis.entries import Entry, Run
from cvl_sweep.report.analysis.intervals import (
    NORMAL_QUANTILE,
    compute_margin,
    compute_unpaired_margin,
)
from cvl_sweep.results.files.tradeoff import BlockScores, Curve, find_best_test_accuracy
from cvl_sweep.results.formatting import format_points

RESAMPLE_COUNT = 1000
IntervalMethod = Literal["paired seeds", "unpaired seeds", "images"]
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Gain:
    """A model's mean score, less its baseline's. All values are fractions.

    Attributes:
        metric: The metric that is compared.
        value: The model's mean.
        baseline: The baseline's mean.
        seeds: The number of runs in `value`.
        margin: The half-width of the 95% interval; None if there is no interval.
        interval: What the interval is over.
        gain: `value` − `baseline`.
        low: The lower end of the interval.
        high: The upper end of the interval.
    """

    metric: str
    value: float
    baseline: float
    seeds: int
    margin: float | None = None
    interval: IntervalMethod | None = None
    gain: float = field(init=False)
    low: float | None = field(init=False)
    high: float | None = field(init=False)

    def __post_init__(self) -> None:
        gain = self.value - self.baseline
        object.__setattr__(self, "gain", gain)
        object.__setattr__(self, "low", None if self.margin is None else gain - self.margin)
        object.__setattr__(self, "high", None if self.margin is None else gain + self.margin)

    @property
    def is_significant(self) -> bool:
        return self.margin is not None and abs(self.gain) > self.margin + _TOLERANCE

    def __str__(self) -> str:
        margin = "" if self.margin is None else f" ± {100 * self.margin:.1f}"
        return format_points(self.gain) + margin


def pair_runs(entry: Entry) -> tuple[Sequence[Run], Sequence[Run]]:
    """Returns the runs of `entry` and of its baseline, cut to their common seeds if any."""
    baseline_runs = entry.baseline.runs if entry.baseline else []
    by_seed = {run.seed: run for run in baseline_runs}
    runs = [run for run in entry.runs if run.seed is not None and run.seed in by_seed]
    if runs and (entry.trial or len(runs) > 1):
        return runs, [by_seed[run.seed] for run in runs]
    return entry.runs, baseline_runs


def compute_gain(
    entry: Entry,
    metric: str,
    *,
    images: NDArray[np.int32] | None = None,
    is_same_data: bool = True,
) -> Gain | None:
    """Returns the gain of `entry` over its baseline; None if either lacks `metric`.

    Args:
        entry: The model, with its baseline.
        metric: The metric to compare.
        images: Each test question's image code, for runs that have predictions but no curve.
        is_same_data: False rules out the intervals that pair seeds or images.
    """
    runs, baseline_runs = pair_runs(entry)
    if not baseline_runs or any(run.row.get(metric) is None for run in (*runs, *baseline_runs)):
        return None
    values, baselines = ([run.row[metric] for run in group] for group in (runs, baseline_runs))
    means = metric, fmean(values), fmean(baselines), len(runs)
    if min(len(runs), len(baseline_runs)) > 1:
        if is_same_data and [run.seed for run in runs] == [run.seed for run in baseline_runs]:
            return Gain(
                *means, compute_margin(np.subtract(values, baselines).tolist()), "paired seeds"
            )
        return Gain(*means, compute_unpaired_margin(values, baselines), "unpaired seeds")
    if metric == TEST_ACCURACY and is_same_data:
        differences = _compute_block_differences(runs, baseline_runs, images)
        if differences is not None:
            return Gain(*means, compute_bootstrap_margin(differences), "images")
    return Gain(*means)


def compute_gain_over_prior_removal(entry: Entry) -> Gain | None:
    """Returns the gain over the baseline's trade-off curve, at the entry's `val/accuracy`."""
    runs, baseline_runs = pair_runs(entry)
    curves = [run.curve for run in baseline_runs if run.curve]
    is_measured = entry.list_values(VAL_ACCURACY) and entry.list_values(TEST_ACCURACY)
    if len(curves) != len(runs) or not is_measured:
        return None
    values = [run.row[TEST_ACCURACY] for run in runs]
    baselines = [
        find_best_test_accuracy(
            curve.validation.accuracies, curve.test.accuracies, run.row[VAL_ACCURACY]
        )
        for run, curve in zip(runs, curves, strict=True)
    ]
    means = TEST_ACCURACY, fmean(values), fmean(baselines), len(runs)
    if len(runs) > 1:
        return Gain(*means, compute_margin(np.subtract(values, baselines).tolist()), "paired seeds")
    if (curve := runs[0].curve) is None:
        return Gain(*means)
    point = _find_operating_point(runs[0], curve)
    # The validation images are resampled too, since they decide where the curve is read.
    val, baseline_val = (_resample(item.validation, seed=1) for item in (curve, curves[0]))
    test, baseline_test = (_resample(item.test) for item in (curve, curves[0]))
    gains = test[:, point] - [
        find_best_test_accuracy(*sample)
        for sample in zip(baseline_val, baseline_test, val[:, point], strict=True)
    ]
    return Gain(*means, NORMAL_QUANTILE * float(gains.std(ddof=1)), "images")


def compute_bootstrap_margin(differences: BlockScores) -> float:
    """Returns the half-width of the interval for a mean difference, resampling whole images."""
    return NORMAL_QUANTILE * float(_resample(differences).std(ddof=1))


def _resample(blocks: BlockScores, seed: int = 0) -> NDArray[np.float64]:
    """Returns (resamples, points) accuracies. Calls with one `seed` draw the same blocks."""
    block_count = len(blocks.counts)
    weights = np.random.default_rng(seed).multinomial(
        block_count, np.full(block_count, 1 / block_count), RESAMPLE_COUNT
    )
    return (
        np.einsum("rb,pb->rp", weights.astype(float), blocks.sums)
        / ((weights @ blocks.counts)[:, None])
    )


def _find_operating_point(run: Run, curve: Curve) -> int:
    """Returns the index of the run's `model.prior_removal` on its curve."""
    return int(np.abs(curve.prior_removals - (run.row.get("model.prior_removal") or 0)).argmin())


def _compute_block_differences(
    runs: Sequence[Run], baseline_runs: Sequence[Run], images: NDArray[np.int32] | None
) -> BlockScores | None:
    all_runs = [*runs, *baseline_runs]
    curves = [(run, run.curve) for run in all_runs if run.curve]
    if len(curves) == len(all_runs):
        sums = np.stack(
            [curve.test.sums[_find_operating_point(run, curve)] for run, curve in curves]
        )
        counts = curves[0][1].test.counts
    else:
        scores = [run.predictions["score"].to_numpy() for run in all_runs if run.predictions]
        if images is None or len(scores) < len(all_runs):
            return None
        blocks = BlockScores.from_questions(np.stack(scores), images)
        sums, counts = blocks.sums, blocks.counts
    return BlockScores((sums[: len(runs)].mean(0) - sums[len(runs) :].mean(0))[None], counts)
