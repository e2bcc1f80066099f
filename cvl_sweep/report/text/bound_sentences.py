"""What a trial's bounds say, with the informative ones first."""

from cvl_sweep import metrics
from cvl_sweep.bounds import BOUNDS, COMMON_GAMMA, REFERENCE_CAP
from cvl_sweep.report.analysis.entries import select_finished
from cvl_sweep.report.analysis.tightness import correlate_metrics
from cvl_sweep.report.text.sentences import Finding
from cvl_sweep.results.record import Row
from cvl_sweep.results.table import Results

SHIFT_CAVEAT = (
    f"{metrics.BOUND_SHIFTED} holds for a modelled shift, in which each question type's answer "
    "prior is swapped. The real test set can differ from that model."
)
NO_BOUNDS = (
    "The selected trial has no valid bounds: the recorded ones predate the bounds over independent "
    "images, and its calibration.parquet is missing."
)
COVERED_RISKS = {
    metrics.BOUND_SHIFTED: "risk under swapped priors",
    metrics.BOUND_IN_DISTRIBUTION: "risk in distribution",
    **{f"bound/{name}": "weighted risk" for name in reversed(BOUNDS)},
}


def is_vacuous(bound: float) -> bool:
    """A risk cannot exceed 1, so a bound of 1 or more says nothing."""
    return bound >= 1


def list_bounds(row: Row) -> dict[str, float]:
    """Returns the trial's bounds at the common γ by metric name, with the vacuous ones last."""
    bounds = ((name, row.get(name + metrics.COMMON)) for name in COVERED_RISKS)
    measured = [(name, value) for name, value in bounds if value is not None]
    return dict(sorted(measured, key=lambda pair: is_vacuous(pair[1])))


def describe_bounds(row: Row) -> Finding:
    if not (bounds := list_bounds(row)):
        return Finding("Bounds.", NO_BOUNDS)
    informative, vacuous = (
        ", ".join(
            f"{name} {value:.3f}" for name, value in bounds.items() if is_vacuous(value) == expected
        )
        for expected in (False, True)
    )
    risk = row.get(metrics.TEST_RISK)
    sentences = [
        f"Below 1 at γ = {COMMON_GAMMA}: {informative}." if informative else "",
        f"Vacuous, since no risk exceeds 1: {vacuous}." if vacuous else "",
        "" if risk is None else f"Trial {row['trial']}'s test risk is {risk:.3f}.",
        describe_bound_scope(row),
    ]
    return Finding("Bounds.", " ".join(filter(None, sentences)))


def describe_bound_scope(row: Row) -> str:
    if metrics.BOUND_SHIFTED in list_bounds(row):
        return SHIFT_CAVEAT
    return "These bounds promise nothing under a shift, so test risk can exceed them."


def describe_bound_ranking(results: Results) -> str:
    """Says whether Theorem 4 orders the finished trials as their test risks do."""
    metric = metrics.BOUND_THEOREM4 + metrics.REFERENCE
    correlation = correlate_metrics(select_finished(results), metric, metrics.TEST_RISK)
    if correlation is None:
        return "Too few trials finished to say whether Theorem 4 ranks them by test risk."
    verdict = "is not shown to rank"
    if correlation.low > 0 or correlation.high < 0:
        verdict = "ranks" if correlation.value > 0 else "misranks"
    return (
        f"At M = {REFERENCE_CAP:g}, Theorem 4 {verdict} the finished trials by test risk: "
        f"correlation {correlation}."
    )
