"""Bounds against test risk across a sweep's trials, from stored results alone."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from cvl_sweep.bounds import Sample, simultaneous
from cvl_sweep.metrics import BOUND_PLAIN_RISK, BOUND_WEIGHTED_RISK, COMMON, TEST_RISK
from cvl_sweep.report.analysis.intervals import Correlation, compute_rank_correlation
from cvl_sweep.report.analysis.recomputed import read_trial_examples
from cvl_sweep.results.record import Row

CAPS = simultaneous.CAPS
GAMMAS = (0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5)
SLACK, WEIGHTS, SHIFT = "sampling slack", "the weights", "distribution shift"


def compute_bound_grid(
    directory: Path,
    rows: Iterable[Row],
    caps: Sequence[float] = CAPS,
    gammas: Sequence[float] = GAMMAS,
) -> list[Row]:
    """Returns a row of bounds for each trial in `rows`, each M in `caps` and each γ."""
    grid = []
    for row in rows:
        if examples := read_trial_examples(directory, row):
            grid += [
                {"trial": row["trial"], "M": sample.M, "gamma": gamma}
                | asdict(sample.compute_bounds(gamma, row["method.log_cover"]))
                | {"test_risk": row.get(TEST_RISK)}
                for sample in (Sample.from_examples(examples, M) for M in caps)
                for gamma in gammas
            ]
    return grid


def split_gap(
    bound: float, weighted_risk: float, plain_risk: float, test_risk: float | None
) -> dict[str, float]:
    """Returns terms that sum to `bound` − `test_risk`, or else to `bound` − `plain_risk`."""
    terms = {SLACK: bound - weighted_risk, WEIGHTS: weighted_risk - plain_risk}
    return terms if test_risk is None else terms | {SHIFT: plain_risk - test_risk}


def compute_gap_terms(row: Row, bound: str) -> dict[str, float]:
    """Returns `split_gap` for a trial's bound at its own M and the common γ."""
    risks = row[BOUND_WEIGHTED_RISK], row[BOUND_PLAIN_RISK], row.get(TEST_RISK)
    return split_gap(row[f"bound/{bound}{COMMON}"], *risks)


def select_measured(rows: Iterable[Row], *metrics: str) -> list[Row]:
    return [row for row in rows if all(row.get(name) is not None for name in metrics)]


def correlate_metrics(rows: Sequence[Row], metric: str, against: str) -> Correlation | None:
    measured = select_measured(rows, metric, against)
    return compute_rank_correlation(
        *([row[name] for row in measured] for name in (metric, against))
    )
