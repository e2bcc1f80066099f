"""The charts that MLflow's UI opens on, in the format of its shared views."""

import json
import statistics
from collections.abc import Sequence
from typing import Any

from cvl_sweep import metrics
from cvl_sweep.bounds import COMMON_GAMMA
from cvl_sweep.results.record import Row

LATEST = "cvl-sweep"  # Each sweep's view is stored under its id, and the latest one's here too.
BEST, TRADEOFF = "best/", "tradeoff/"  # Prefixes of metrics that only finished trials have.
_MAX_POINT_COUNT, _MAX_CURVE_COUNT = 1000, 10
_CHART_HEIGHT_PIXELS = 420  # A lower chart truncates the label of its y axis.
# Each bound, with the suffix of the variant at settings that all trials share.
_BOUNDS = {
    metrics.BOUND_SHIFTED: metrics.COMMON,
    metrics.BOUND_IN_DISTRIBUTION: metrics.COMMON,
    metrics.BOUND_TIGHTEST: "",
    metrics.BOUND_CERTIFICATE: metrics.REFERENCE,
    metrics.BOUND_BERNSTEIN: metrics.REFERENCE,
    metrics.BOUND_THEOREM4: metrics.REFERENCE,
}
Chart = dict[str, Any]


def _build_scatter(x_metric: str, y_metric: str) -> Chart:
    """MLflow titles it with the two keys, whatever its `displayName`."""
    return {
        "type": "SCATTER",
        "runsCountToCompare": _MAX_POINT_COUNT,
        "xaxis": {"key": BEST + x_metric, "type": "METRIC"},
        "yaxis": {"key": BEST + y_metric, "type": "METRIC"},
    }


def _build_line(metric: str, **options: str) -> Chart:
    return {
        "type": "LINE",
        "metricKey": metric,
        "selectedMetricKeys": [metric],
        "runsCountToCompare": _MAX_CURVE_COUNT,
        "xAxisKey": "step",
        "yAxisKey": "metric",
        "scaleType": "linear",
        "xAxisScaleType": "linear",
        "lineSmoothness": 0,
        "range": {},
        **options,
    }


def _build_parallel_coordinates(searched: Sequence[str], scores: Sequence[str]) -> Chart:
    if "method.name" in searched:  # The chart omits any run that lacks one of its keys.
        searched = ["method.name", *(key for key in searched if not key.startswith("method."))]
    return {
        "type": "PARALLEL",
        "selectedParams": list(searched),
        "selectedMetrics": [BEST + name for name in scores],
        "showAllRuns": False,
    }


def _build_bound_charts(rows: Sequence[Row], risk: str) -> tuple[list[Chart], list[Chart]]:
    """Returns the charts of the bounds whose median is below 1, and those of the vacuous ones."""
    informative: list[Chart] = []
    vacuous: list[Chart] = []
    for name, suffix in _BOUNDS.items():
        if values := [row[name + suffix] for row in rows if row.get(name + suffix) is not None]:
            charts = informative if statistics.median(values) < 1 else vacuous
            charts.append(_build_scatter(risk, name + suffix))
        elif not rows and suffix == metrics.COMMON:  # No trial has finished. These never exceed 1.
            informative.append(_build_scatter(risk, name + suffix))
    return informative, vacuous


def _build_tradeoff_charts(rows: Sequence[Row]) -> list[Chart]:
    charts = [_build_scatter(metrics.VAL_ACCURACY, metrics.TEST_ACCURACY)]
    if not rows or any(row.get(metrics.TEST_HARMONIC) is not None for row in rows):
        curve = _build_line(
            TRADEOFF + metrics.TEST_ACCURACY,
            xAxisKey="metric",
            selectedXAxisMetricKey=TRADEOFF + metrics.VAL_ACCURACY,
        )
        charts.append({**curve, "useGlobalLineChartSettings": False, "useGlobalXaxisKey": False})
    return charts


def build_shared_view(
    run_query: str,
    searched: Sequence[str],
    objective: str,
    rows: Sequence[Row],
    *,
    show_run_list: bool = False,
) -> str:
    """Returns the view of the runs that match `run_query`. `rows` decide which charts apply."""
    rows = [row for row in rows if row["state"] == "complete"]
    has_test = not rows or any(row.get(metrics.TEST_ACCURACY) is not None for row in rows)
    scores = [objective, metrics.TEST_ACCURACY] if has_test else [objective]
    informative, vacuous = _build_bound_charts(
        rows, metrics.TEST_RISK if has_test else metrics.BOUND_PLAIN_RISK
    )
    curves = [*scores, metrics.VAL_ACCURACY, metrics.TRAIN_LOSS, metrics.TRAIN_LOSS_VARIANCE]
    sections = {
        f"Bounds below 1, at γ = {COMMON_GAMMA}": informative,
        "Trade-off": (_build_tradeoff_charts(rows) if has_test else []),
        "Searched settings": [_build_parallel_coordinates(searched, scores)] if searched else [],
        "Learning curves": [_build_line(name) for name in dict.fromkeys(curves)],
        "Vacuous bounds: 1 or above": vacuous,
    }
    return json.dumps(
        {
            "searchFilter": run_query,
            "orderByKey": f"metrics.`{BEST}{objective}`",
            "orderByAsc": False,
            "runListHidden": not show_run_list,
            "runsHiddenMode": "SHOW_ALL",
            "isAccordionReordered": True,
            "compareRunSections": [
                {
                    "uuid": name,
                    "name": name,
                    "display": True,
                    "isReordered": True,
                    "columns": 1,  # With more, a laptop's screen truncates the titles.
                    "cardHeight": _CHART_HEIGHT_PIXELS,
                }
                for name, charts in sections.items()
                if charts
            ],
            "compareRunCharts": [
                {"uuid": f"{name} {index}", "metricSectionId": name, "deleted": False, **chart}
                for name, charts in sections.items()
                for index, chart in enumerate(charts)
            ],
        }
    )
