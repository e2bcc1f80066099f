"""Charts of metrics against the epoch."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from cvl_sweep.metrics import TRAIN_LOSS, TRAIN_LOSS_VARIANCE, get_metric
from cvl_sweep.report.analysis.entries import Entry, select_searched
from cvl_sweep.report.analysis.history import list_history, list_logged_terms
from cvl_sweep.report.charts import vega
from cvl_sweep.results.table import Results

MAX_CURVES_PER_BACKBONE, MAX_TERM_COUNT = 10, 24
_BACKBONE = "model.backbone"


def _build_curves(
    epochs: pa.Table, metric: str, labels: Mapping[int, str], baseline_label: str | None = None
) -> list[vega.Spec]:
    """`labels` maps each trial's number to its legend entry."""
    values = [{**p, "model": labels[p["trial"]]} for p in list_history(epochs, metric, labels)]
    encode_value = vega.encode_percent if metric.startswith("val/") else vega.encode_number
    axes = {
        "x": vega.encode_number(
            "epoch", "epoch", tickMinStep=1, labelExpr="datum.value % 1 ? '' : datum.value"
        ),
        "y": encode_value("value", metric),
    }
    # A model keeps its colour in every chart, while the legend lists only those that are drawn.
    series = vega.encode_models(list(labels.values()), baseline_label, "strokeDash")
    legend = {"values": list(dict.fromkeys(value["model"] for value in values))}
    series = {channel: encoding | {"legend": legend} for channel, encoding in series.items()}
    point_counts = Counter(value["trial"] for value in values)
    # A line needs two points.
    isolated = [value for value in values if point_counts[value["trial"]] == 1]
    return [
        vega.build_layer("line", values, axes | series | {"detail": {"field": "trial"}}),
        vega.build_layer("point", isolated, axes | {"color": series["color"]}, size=30),
    ]


def build_learning_charts(
    results: Results, entries: Sequence[Entry], epochs: pa.Table
) -> Iterator[vega.Chart]:
    """Yields the finalists' objective, their loss, and each term that their methods log."""
    labels = {run.row["trial"]: e.label for e in entries if e.trial for run in e.runs}
    baseline_label = next((entry.baseline.label for entry in entries if entry.baseline), None)
    charts = [
        (
            results.objective.removeprefix("val/").replace("_", "-"),
            "The objective",
            results.objective,
        ),
        ("loss", get_metric(TRAIN_LOSS).label, TRAIN_LOSS),
        ("loss-variance", get_metric(TRAIN_LOSS_VARIANCE).label, TRAIN_LOSS_VARIANCE),
        *((f"term-{term}", term, term) for term in list_logged_terms(epochs)[:MAX_TERM_COUNT]),
    ]
    for name, title, metric in charts:
        layers = _build_curves(epochs, metric, labels, baseline_label)
        yield vega.Chart(name, title, "One line for each seed", layers, height=170)


def build_backbone_charts(results: Results, epochs: pa.Table) -> Iterator[vega.Chart]:
    """Stopped trials are drawn too, or a backbone that was always stopped would be missing."""
    rows = [
        r for r in select_searched(results) if r["role"] == "search" and r.get(results.objective)
    ]
    rows.sort(key=lambda row: (-row["epochs"], -row[results.objective]))
    backbones = sorted({row[_BACKBONE] for row in rows if row.get(_BACKBONE)})
    if _BACKBONE not in results.searched or len(backbones) < 2:
        return
    names = {name: name.upper() if name in ("gru", "lstm") else name for name in backbones}
    labels = {
        row["trial"]: label
        for name, label in names.items()
        for row in [row for row in rows if row.get(_BACKBONE) == name][:MAX_CURVES_PER_BACKBONE]
    }
    yield vega.Chart(
        "backbones",
        " against ".join(names.values()),
        "The best trials of each. A short line is a trial that was stopped early.",
        _build_curves(epochs, results.objective, labels),
    )
