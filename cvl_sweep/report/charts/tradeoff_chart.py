"""Test accuracy against accuracy in distribution, as the answer prior is removed."""

from collections.abc import Sequence

import numpy as np

from cvl_sweep import metrics
from cvl_sweep.report.analysis.entries import Entry
from cvl_sweep.report.charts import vega
from cvl_sweep.report.text.sentences import format_metric_name
from cvl_sweep.results.files.tradeoff import PRIOR_REMOVALS
from cvl_sweep.results.record import Row

_BLIND_REFERENCES = {
    "blind prior": (metrics.BLIND_PRIOR_VAL, metrics.TEST_BLIND_PRIOR),
    "blind, inverted": (metrics.BLIND_INVERTED_VAL, metrics.TEST_BLIND_INVERTED),
}


def build_tradeoff_chart(entries: Sequence[Entry], metric: str) -> vega.Chart:
    """Draws each entry as a point, and its curve if it has one. `metric` is the vertical axis."""
    entries = [e for e in entries if e.list_values(metrics.VAL_ACCURACY) and e.list_values(metric)]
    points = [
        {
            "model": e.label,
            "val": e.compute_mean(metrics.VAL_ACCURACY),
            "test": e.compute_mean(metric),
        }
        for e in entries
    ]
    axes = {
        "x": vega.encode_percent("val", "accuracy in distribution"),
        "y": vega.encode_percent("test", format_metric_name(metric)),
    }
    labels = [entry.label for entry in entries]
    baseline_label = next((entry.baseline.label for entry in entries if entry.baseline), None)
    is_test = metric == metrics.TEST_ACCURACY
    curves = [point for entry in entries for point in _average_curves(entry)] if is_test else []
    line_encoding = vega.encode_models(labels, baseline_label, "strokeDash")
    # The legend is merged with that of the points, whose outlines would be dashed.
    line_encoding["strokeDash"] |= {"legend": {"symbolStrokeWidth": 0}}
    line_encoding["order"] = {"field": "prior_removal", "type": "quantitative"}
    layers = [
        *(_build_blind_layers(entries[0], axes) if is_test and entries else []),
        vega.build_layer("line", curves, axes | line_encoding, strokeWidth=1.5),
        vega.build_layer(
            "point", points, axes | vega.encode_models(labels, baseline_label, "shape"), size=90
        ),
    ]
    subtitle = "Points: means over seeds."
    if curves:
        subtitle += " Lines: each model as its answer prior is removed."
    return vega.Chart("trade-off", "The trade-off between the two accuracies", subtitle, layers)


def _average_curves(entry: Entry) -> list[Row]:
    curves = [run.curve for run in entry.runs if run.curve]
    if not curves:
        return []
    val, test = np.mean(
        [
            [
                np.interp(PRIOR_REMOVALS, curve.prior_removals, split.accuracies)
                for split in (curve.validation, curve.test)
            ]
            for curve in curves
        ],
        axis=0,
    ).round(5)
    points = [
        {"model": entry.label, "prior_removal": prior_removal, "val": x, "test": y}
        for prior_removal, x, y in zip(PRIOR_REMOVALS, val.tolist(), test.tolist(), strict=True)
    ]
    # Past its highest test accuracy a curve only loses on both axes, and would squeeze the rest.
    prior_removal = entry.runs[0].row.get("model.prior_removal") or 0
    end = max(int(test.argmax()), int(np.searchsorted(PRIOR_REMOVALS, prior_removal)), 1)
    return points[: end + 1]


def _build_blind_layers(entry: Entry, axes: vega.Spec) -> list[vega.Spec]:
    """A reference without a validation score, as in format 1, is drawn as a horizontal line."""
    references = [
        {"reference": label, "val": entry.compute_mean(val), "test": entry.compute_mean(test)}
        for label, (val, test) in _BLIND_REFERENCES.items()
        if entry.list_values(test)
    ]
    points = [reference for reference in references if reference["val"] is not None]
    levels = [reference for reference in references if reference["val"] is None]
    text, style = (
        {"text": {"field": "reference"}},
        {"color": "#555", "fontSize": 10},
    )
    return [
        vega.build_layer("point", points, axes, color=vega.GUIDE_COLOR, shape="cross"),
        vega.build_layer("text", points, axes | text, dx=-7, dy=5, align="right", **style),
        vega.build_guide("rule", levels, y=axes["y"]),
        vega.build_layer(
            "text", levels, {"y": axes["y"]} | text, x=4, dy=-7, align="left", **style
        ),
    ]
