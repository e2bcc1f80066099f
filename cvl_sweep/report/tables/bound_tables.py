"""The tables of bounds, for the report and for `cvl-sweep bound DIR`."""

from collections.abc import Mapping, Sequence

from cvl_sweep import metrics
from cvl_sweep.bounds import BOUNDS, COMMON_GAMMA, REFERENCE_CAP
from cvl_sweep.metrics import COMMON, REFERENCE, TEST_RISK
from cvl_sweep.report.analysis.entries import list_entries, select_finished
from cvl_sweep.report.analysis.explanation import Explanation
from cvl_sweep.report.analysis.intervals import CONFIDENCE
from cvl_sweep.report.analysis.tightness import (
    compute_gap_terms,
    correlate_metrics,
    select_measured,
)
from cvl_sweep.report.tables.formats import Table
from cvl_sweep.report.text.bound_sentences import (
    COVERED_RISKS,
    describe_bound_scope,
    is_vacuous,
    list_bounds,
)
from cvl_sweep.results.record import Row
from cvl_sweep.results.table import Results

REFERENCE_SETTINGS = f"M = {REFERENCE_CAP:g} and γ = {COMMON_GAMMA}"
_OVERVIEW_HEADER = ("Bound", "Covers", "Value", "Test risk", "Gap", "Remark")
_BOUND_COLUMNS = {name: name for name in BOUNDS}


def format_cap(M: float | None) -> str:
    return "weights of 1" if M is None else f"M = {M:.3g}"


def _format_cell(key: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if key in ("M", "gamma") else f"{value:.3f}"
    return "" if value is None else str(value)


def _build_table(
    name: str, title: str, caption: str, columns: Mapping[str, str], rows: Sequence[Row]
) -> Table:
    """`columns` maps each key to its heading. Columns without any value are omitted."""
    keys = [key for key in columns if select_measured(rows, key)]
    cells = [[_format_cell(key, row.get(key)) for key in keys] for row in rows]
    return Table(name, title, caption, [columns[key] for key in keys], cells)


def build_overview_table(row: Row) -> Table:
    """Returns one trial's bounds beside its test risk, with the vacuous ones last."""
    risk, rows = row.get(TEST_RISK), []
    for name, value in list_bounds(row).items():
        remark = "vacuous" if is_vacuous(value) else ""
        if risk is not None and value < risk:
            remark = "below test risk"
        gap = None if risk is None else f"{value - risk:+.3f}"
        cells = name, COVERED_RISKS[name], value, risk, gap, remark or None
        rows.append(dict(zip(_OVERVIEW_HEADER, cells, strict=True)))
    return _build_table(
        "bounds-overview",
        f"Bounds of trial {row['trial']} at γ = {COMMON_GAMMA}",
        describe_bound_scope(row),
        {heading: heading for heading in _OVERVIEW_HEADER},
        rows,
    )


def build_gap_table(results: Results, selected: Row | None) -> Table:
    rows = []
    for row in select_measured([selected] if selected else [], metrics.BOUND_N, TEST_RISK):
        for name in BOUNDS:
            metric = f"bound/{name}{REFERENCE}"
            trials = select_measured(select_finished(results), metric)
            above_count = sum(trial[metric] >= trial[TEST_RISK] for trial in trials)
            values = row[f"bound/{name}{COMMON}"], row[TEST_RISK]
            rows.append(
                [
                    name,
                    *(f"{value:.3f}" for value in values),
                    *(f"{term:+.3f}" for term in compute_gap_terms(row, name).values()),
                    f"{above_count} of {len(trials)}",
                    str(correlate_metrics(trials, metric, TEST_RISK) or ""),
                ]
            )
    header = [
        *("Bound", f"At γ = {COMMON_GAMMA}", "Test risk"),
        *("Sampling slack", "Weights", "Shift", "Above test risk", "Rank correlation"),
    ]
    caption = (
        "The values are the selected trial's, at its own M, and the three terms sum to its gap. "
        f"The last two columns are over finished trials, all at {REFERENCE_SETTINGS}, against test "
        f"risk, with a {CONFIDENCE:.0%} interval."
    )
    return Table(
        "bounds", "The gap between each weighted bound and test risk", caption, header, rows
    )


def build_method_table(results: Results) -> Table:
    finalists = [{**e.trial, "label": e.label} for e in list_entries(results, None) if e.trial]
    columns = {
        "trial": "Trial",
        "label": "Model",
        metrics.BOUND_SHIFTED + COMMON: "shifted",
        metrics.BOUND_PLAIN_RISK: "Plain risk",
        metrics.BOUND_IN_DISTRIBUTION + COMMON: "in_distribution",
        metrics.BOUND_WEIGHTED_RISK + REFERENCE: "Weighted risk",
        **{f"bound/{name}{REFERENCE}": name for name in BOUNDS},
        TEST_RISK: "Test risk",
    }
    caption = (
        f"Each model's losses are weighted by its own ratios at {REFERENCE_SETTINGS}, however it "
        "was trained, so every row bounds the same quantity."
    )
    rows = select_measured(finalists, metrics.BOUND_N)
    return _build_table("bounds-by-method", "Bounds by method", caption, columns, rows)


def build_explanation_tables(explanation: Explanation) -> list[Table]:
    trial, cap, gamma = explanation.trial, format_cap(explanation.M), explanation.gamma

    def build_table(
        name: str, subject: str, caption: str, columns: dict[str, str], rows: list[Row]
    ) -> Table:
        return _build_table(
            f"bounds-by-{name}",
            f"Bounds of trial {trial} by {subject}",
            caption,
            columns | {"test_risk": "Test risk"},
            [{"test_risk": explanation.test_risk, **row} for row in rows],
        )

    cap_columns = {"M": "M", "risk": "Weighted risk"}
    type_columns = {
        "type": "Type",
        "questions": "Questions",
        "plain_risk": "Plain risk",
        "in_distribution": "in_distribution",
        "weighted_risk": "Weighted risk",
        "certificate": "certificate",
    }
    return [
        build_table(
            "M",
            "M",
            f"At γ = {gamma:g}. Each row holds for an M that was fixed in advance.",
            cap_columns | _BOUND_COLUMNS,
            explanation.by_M,
        ),
        build_table(
            "gamma", "γ", f"At {cap}.", {"gamma": "γ"} | _BOUND_COLUMNS, explanation.by_gamma
        ),
        build_table(
            "n",
            "calibration size",
            f"At {cap} and γ = {gamma:g}. The row with n = {explanation.bounds['n']} is measured. "
            "The others are projections, which keep its distribution of losses. "
            "data import --calibration-size sets the number of questions.",
            {"n": "n (images)", "questions": "Questions"} | _BOUND_COLUMNS,
            explanation.by_n,
        ),
        build_table(
            "chosen-cap",
            "cap, for all caps at once",
            f"The caps share γ = {gamma:g} by a union bound, so any row may be chosen. A lower cap "
            "bounds a smaller quantity: Clipped is the weighted risk that it removes. "
            + describe_tightest(explanation),
            cap_columns | {"clipped_risk": "Clipped"} | _BOUND_COLUMNS,
            explanation.caps,
        ),
        *(
            build_table(
                column.replace("_", "-"),
                column.replace("_", " "),
                f"At {cap}. All certificates by answer type and by question type hold at once, "
                f"at γ = {gamma:g}.",
                type_columns,
                [row for row in explanation.types if row["column"] == column],
            )
            for column in dict.fromkeys(row["column"] for row in explanation.types)
        ),
    ]


def describe_tightest(explanation: Explanation) -> str:
    if (row := explanation.tightest) is None:
        return ""
    return (
        f"Over {len(explanation.caps)} caps, the tightest certificate is {row['certificate']:.3f} "
        f"at M = {row['M']:g}, which clips the weighted risk from "
        f"{row['risk'] + row['clipped_risk']:.3f} to {row['risk']:.3f}."
    )
