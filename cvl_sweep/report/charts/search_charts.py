"""Charts of what each searched setting does."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, median, stdev

from cvl_sweep.metrics import VAL_ACCURACY
from cvl_sweep.report.analysis.entries import Entry, select_searched
from cvl_sweep.report.charts import vega
from cvl_sweep.report.text.sentences import format_metric_name
from cvl_sweep.results import formatting
from cvl_sweep.results.record import Row
from cvl_sweep.results.table import Results

_PANEL_HEIGHT, _BAR_HEIGHT = 120, 26
_SIGNIFICANCE_LABELS = {True: "exceeds the noise", False: "within the noise"}


def build_importance_charts(results: Results) -> Iterator[vega.Chart]:
    for index, (variant, importance) in enumerate(results.importances.get("variants", {}).items()):
        values = [
            {
                "key": formatting.format_key(key),
                "fraction": effect["fraction"],
                "effect": _SIGNIFICANCE_LABELS[effect["significant"]],
            }
            for key, effect in importance["keys"].items()
        ]
        scale = {"domain": list(_SIGNIFICANCE_LABELS.values()), "range": [vega.COLORS[0], "#ccc"]}
        x = vega.encode_percent("fraction", f"variance of {results.objective} explained")
        encoding = {
            "x": {**x, "scale": {"domain": [0, 1]}},
            "y": vega.encode_category("key"),
            "color": {"field": "effect", "type": "nominal", "scale": scale},
        }
        subtitle = f"Over {importance['trial_count']} trials, after epoch {importance['epoch']}."
        if not any(effect["significant"] for effect in importance["keys"].values()):
            subtitle += " No setting's effect exceeds the noise."
        yield vega.Chart(
            f"importance-{index + 1}",
            f"Importance for {formatting.format_name(variant)}",
            subtitle,
            [vega.build_layer("bar", values, encoding)],
            height=_BAR_HEIGHT * len(values),
        )


def build_variant_chart(entries: Sequence[Entry], metric: str) -> vega.Chart:
    """Draws each entry's mean and standard deviation over seeds."""
    x = vega.encode_category("setting", labelLimit=vega.WIDTH // max(1, len(entries)))
    baseline = next((entry.baseline for entry in entries if entry.baseline), None)
    upper, lower = (
        [
            *_build_baseline_layers(baseline, name),
            *_build_seed_layers([(entry.label, entry) for entry in entries], name, axis),
        ]
        for name, axis in _list_panels(metric, x)
    )
    subtitle = "Mean ± SD over seeds. Dashed: the baseline."
    return vega.Chart("variants", "Accuracy by model", subtitle, upper, lower, _PANEL_HEIGHT)


def build_effect_charts(
    results: Results, entries: Sequence[Entry], baseline: Entry | None, metric: str
) -> Iterator[vega.Chart]:
    """Yields `metric` and accuracy in distribution against each searched key.

    Every value is at its trial's best epoch, as in the tables.
    """
    rows = [
        row
        for row in select_searched(results)
        if row["role"] == "search" and row["state"] in ("complete", "stopped") and row["epochs"]
    ]
    repeated = [entry for entry in entries if entry.baseline and len(entry.runs) > 1]
    for key in results.searched:
        key_rows = [row for row in rows if row.get(key) is not None]
        if len(settings := {row[key] for row in key_rows}) < 2:
            continue
        x = vega.encode_category("setting", key)
        if all(type(setting) in (int, float) for setting in settings):
            x = vega.encode_number("setting", key, log=_is_logarithmic(sorted(settings)))
        seeded = [(e.trial[key], e) for e in repeated if e.trial and e.trial.get(key) is not None]
        upper, lower = (
            [
                *_build_baseline_layers(baseline, name),
                *_build_trial_layers(key_rows, key, name, axis),
                *_build_seed_layers(seeded, name, axis),
            ]
            for name, axis in _list_panels(metric, x)
        )
        legend = ["Trials at their best epoch."]
        if any(row["state"] == "stopped" for row in key_rows):
            legend.append("Hollow: stopped early.")
        if baseline:
            legend.append(f"Dashed: {baseline.label}.")
        if seeded:
            legend.append("Diamond: mean ± SD over seeds.")
        title = f"The effect of {formatting.format_key(key)}"
        yield vega.Chart(f"effect-{key}", title, " ".join(legend), upper, lower, _PANEL_HEIGHT)


def _list_panels(metric: str, x: vega.Spec) -> list[tuple[str, vega.Spec]]:
    """Returns each panel's metric and horizontal axis. Only the lower one labels that axis."""
    return [
        (metric, {**x, "title": None, "axis": {**x["axis"], "labels": False}}),
        (VAL_ACCURACY, x),
    ]


def _encode_score(metric: str, field: str = "score") -> vega.Spec:
    title = "in distribution" if metric == VAL_ACCURACY else format_metric_name(metric)
    return vega.encode_percent(field, title)


def _summarize_seeds(entry: Entry, metric: str) -> Row:
    scores = entry.list_values(metric)
    mean, spread = fmean(scores), stdev(scores) if len(scores) > 1 else 0
    return {"model": entry.label, "score": mean, "low": mean - spread, "high": mean + spread}


def _build_baseline_layers(baseline: Entry | None, metric: str) -> list[vega.Spec]:
    if baseline is None or not baseline.list_values(metric):
        return []
    values = [_summarize_seeds(baseline, metric)]
    band = {"y": _encode_score(metric, "low"), "y2": {"field": "high"}}
    return [
        vega.build_layer("rect", values, band, color="#000", opacity=0.07, tooltip=None),
        vega.build_guide("rule", values, y=_encode_score(metric)),
    ]


def _build_trial_layers(
    rows: Sequence[Row], key: str, metric: str, x: vega.Spec
) -> list[vega.Spec]:
    return [
        vega.build_layer(
            "point",
            [
                {"trial": row["trial"], "setting": row[key], "score": row[metric]}
                for row in rows
                if row["state"] == state and row.get(metric) is not None
            ],
            {"x": x, "y": _encode_score(metric)},
            color=vega.COLORS[0],
            filled=state == "complete",
            size=size,
            strokeWidth=1,
        )
        for state, size in (("stopped", 25), ("complete", 45))
    ]


def _build_seed_layers(
    entries: Sequence[tuple[object, Entry]], metric: str, x: vega.Spec
) -> list[vega.Spec]:
    """`entries` pairs each entry with its position on the horizontal axis."""
    values = [
        {"setting": setting, **_summarize_seeds(entry, metric)}
        for setting, entry in entries
        if entry.list_values(metric)
    ]
    spread = {"x": x, "y": _encode_score(metric, "low"), "y2": {"field": "high"}}
    mean = {"x": x, "y": _encode_score(metric)}
    return [
        vega.build_layer("rule", values, spread, color="black", strokeWidth=1.5),
        vega.build_layer("point", values, mean, color="black", shape="diamond", opacity=1),
    ]


def _is_logarithmic(values: Sequence[float]) -> bool:
    """True if the sorted `values` span a decade, with a median near their geometric middle."""
    low, middle, high = values[0], median(values), values[-1]
    return (
        0 < 10 * low < high
        and abs(middle - math.sqrt(low * high)) < abs(middle - (low + high) / 2) / 2
    )
