"""Charts of the bounds against test risk. Only finished trials are drawn."""

from collections.abc import Iterator

from cvl_sweep.bounds import BOUNDS, COMMON_GAMMA
from cvl_sweep.metrics import (
    BOUND_CERTIFICATE,
    BOUND_N,
    BOUND_SHIFTED,
    COMMON,
    GAP,
    REFERENCE,
    TEST_RISK,
)
from cvl_sweep.report.analysis.entries import select_finished
from cvl_sweep.report.analysis.explanation import Explanation
from cvl_sweep.report.analysis.tightness import compute_gap_terms, select_measured
from cvl_sweep.report.charts.vega import (
    Chart,
    build_guide,
    build_layer,
    encode_category,
    encode_number,
    encode_series,
)
from cvl_sweep.report.tables.bound_tables import REFERENCE_SETTINGS, format_cap
from cvl_sweep.results.record import Row
from cvl_sweep.results.table import Results

MAX_BAR_COUNT = 12


def build_sweep_charts(results: Results) -> Iterator[Chart]:
    rows = select_measured(select_finished(results), TEST_RISK, BOUND_N)
    if shifted_rows := select_measured(rows, BOUND_SHIFTED + COMMON):
        yield _build_risk_chart(
            "bound-shifted",
            "The shifted bound against test risk",
            f"γ = {COMMON_GAMMA}",
            {"shifted": BOUND_SHIFTED + COMMON},
            shifted_rows,
        )
    if comparable_rows := select_measured(rows, BOUND_CERTIFICATE + REFERENCE):
        names = {name: f"bound/{name}{REFERENCE}" for name in BOUNDS}
        yield _build_risk_chart(
            "bounds", "Bounds against test risk", REFERENCE_SETTINGS, names, comparable_rows
        )
    if rows:
        yield _build_gap_terms_chart(
            sorted(rows, key=lambda row: -row[results.objective])[:MAX_BAR_COUNT]
        )
        for key, symbol in (("method.M", "M"), ("method.gamma", "γ")):
            if key in results.searched:
                yield _build_gap_chart(
                    key,
                    symbol,
                    [row for row in rows if row["role"] != "control" and row.get(key) is not None],
                )


def build_explanation_charts(explanation: Explanation) -> Iterator[Chart]:
    cap, gamma = format_cap(explanation.M), f"γ = {explanation.gamma:g}"
    for key, symbol, axis_title, subtitle, rows in (
        ("M", "M", "M", f"At {gamma}", explanation.by_M),
        ("gamma", "γ", "γ", f"At {cap}", explanation.by_gamma),
        ("n", "n", "n, calibration images", f"At {cap}, {gamma}", explanation.by_n),
    ):
        values = [
            {"bound": name, "setting": row[key], "value": row[name]}
            for row in rows
            for name in BOUNDS
        ]
        axes = {
            "x": encode_number("setting", axis_title, log=True),
            "y": encode_number("value", "bound", log=True, format="~g"),
        }
        layers = [build_layer("line", values, axes | encode_series("bound", "strokeDash"))]
        if explanation.test_risk:
            layers.append(build_guide("rule", [{"value": explanation.test_risk}], y=axes["y"]))
            subtitle += ". Grey: test risk"
        if key == "n":
            measured = [value for value in values if value["setting"] == explanation.bounds["n"]]
            layers.append(build_layer("point", measured, axes, color="black"))
        title = f"Trial {explanation.trial}'s bounds, {'projected' if key == 'n' else 'recomputed'}"
        yield Chart(f"bounds-by-{key}", f"{title} by {symbol}", subtitle, layers)


def _build_risk_chart(
    name: str, title: str, settings: str, bounds: dict[str, str], rows: list[Row]
) -> Chart:
    """`bounds` maps each legend entry to its metric."""
    values = [
        {
            "trial": row["trial"],
            "bound": label,
            "risk": row[TEST_RISK],
            "value": row[metric],
        }
        for row in rows
        for label, metric in bounds.items()
    ]
    risks = [row[TEST_RISK] for row in rows]
    axes = {"x": encode_number("risk", "test risk"), "y": encode_number("value", "bound")}
    diagonal = [{"risk": end, "value": end} for end in (min(risks) - 0.005, max(risks) + 0.005)]
    return Chart(
        name,
        title,
        f"At {settings}. Dashed: bound = test risk",
        [
            build_guide("line", diagonal, **axes),
            build_layer("point", values, axes | encode_series("bound")),
        ],
    )


def _build_gap_terms_chart(rows: list[Row]) -> Chart:
    terms = {row["trial"]: compute_gap_terms(row, "certificate") for row in rows}
    values = [
        {"trial": trial, "term": term, "value": value}
        for trial, trial_terms in terms.items()
        for term, value in trial_terms.items()
    ]
    totals = [
        {"trial": trial, "value": sum(trial_terms.values())} for trial, trial_terms in terms.items()
    ]
    height = {"field": "value", "type": "quantitative", "title": "bound − test risk"}
    axes = {"x": encode_category("trial", "trial, best first"), "y": height}
    return Chart(
        "gap-parts",
        "The terms of the certificate's gap",
        f"At each trial's M, γ = {COMMON_GAMMA}. Black: their sum",
        [
            build_layer("bar", values, {**axes, "color": encode_series("term")["color"]}),
            build_layer("point", totals, axes, color="black", shape="diamond", opacity=1),
        ],
    )


def _build_gap_chart(key: str, symbol: str, rows: list[Row]) -> Chart:
    values = [
        {
            "trial": row["trial"],
            "bound": name,
            "setting": row[key],
            "gap": row[f"bound/{name}{GAP}"],
        }
        for row in rows
        for name in BOUNDS
    ]
    axes = {
        "x": encode_number("setting", symbol, log=True),
        "y": encode_number("gap", "bound − test risk"),
    }
    return Chart(
        f"gap-by-{key.partition('.')[2]}",
        f"Tightness by {symbol}, across trials",
        "Each at its own M and γ",
        [
            build_guide("rule", [{"gap": 0}] if values else [], y=axes["y"]),
            build_layer("point", values, axes | encode_series("bound")),
        ],
    )
