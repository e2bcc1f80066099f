import csv
import io
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from cvl_sweep import api
from cvl_sweep.metrics import METRICS
from cvl_sweep.report.analysis.intervals import compute_margin, compute_rank_correlation
from cvl_sweep.report.analysis.recomputed import read_valid_results
from cvl_sweep.report.analysis.tightness import compute_gap_terms
from cvl_sweep.report.tables.formats import Table, format_csv, format_latex, format_markdown
from cvl_sweep.results.directory import SweepDirectory
from tests.browser import needs_chromium, open_report
from tests.report.sweeps import build_chapter, get_chart, list_marks, run_sweep
from tests.samples import ROOT
from tests.simulation import build_controller, build_spec

HOSTILE = "=1+1 </script><img src=x onerror=alert(1)> {{7*7}} \\input{x} & | *"


def write_hostile_sweep(directory):
    results = run_sweep(build_spec("sweep.confirm=2"), directory)
    rows = [
        {**row, "reason": HOSTILE, "variant": HOSTILE if row["variant"] == "cvl" else "erm"}
        for row in results.rows
    ]
    replace(results, name="tiny", rows=rows, searched=[*results.searched, HOSTILE]).write(
        SweepDirectory(Path(directory))
    )
    return len(rows)


@needs_chromium
def test_users_text_stays_text_and_the_table_sorts(cli):
    row_count = write_hostile_sweep("sweep")
    assert cli("report", "sweep").code == 0
    with open_report(Path("sweep/report.html")) as page:
        assert page.locator("img").count() == 0
        trials = page.locator("[data-name=trials]")
        assert trials.locator("tbody td:last-child").all_text_contents() == [HOSTILE] * row_count
        trials.get_by_role("button", name="Trial", exact=True).click()
        assert trials.locator("tbody td:first-child").all_text_contents() == list(
            map(str, reversed(range(row_count)))
        )


@needs_chromium
def test_sweeps_with_one_trial_or_only_failures_are_reported(cli):
    run_sweep(build_spec("sweep.trials=1", "method.name=erm"), "one")
    failing = build_controller(build_spec("sweep.trials=2"), "failed")
    for _ in range(2):
        failing.on_failure(failing.start_next_trial().number, "It broke.")
    failing.publish(final=True)
    assert cli("report", "one", "failed").code == 0
    with open_report(Path("comparison.html")) as page:
        compared, one, failed = page.locator(".conclusion").all_text_contents()
        assert "no finished control to compare it with" in one
        assert "Too few trials" in one
        assert "none is selected" in failed
        assert "2 failed. The first reason: It broke." in compared
        assert not re.search(r"\b(None|nan|NaN|undefined)\b", page.inner_text("body"))


def test_exported_table_has_each_method_over_its_confirmation_seeds(cli):
    run_sweep(
        build_spec(
            "search.method.name=[cvl, erm, lmh]",
            "model.backbone=gru",
            "sweep.trials=9",
            "sweep.confirm=3",
        )
    )
    assert cli("report", "sweep", "--export", "paper", "--figures", "svg").code == 0
    header, *table = csv.reader(
        Path("paper/methods.csv").read_text(encoding="utf-8-sig").splitlines()
    )
    assert header == ["Model", "Seeds", "In distribution", "Yes/No", "Test", "Baseline", "Gain"]
    assert [row[:2] for row in table] == [["ERM", "3"], ["CVL", "3"], ["LMH", "3"]]
    assert table[0][2:] == ["78.0 ± 1.0", "88.0 ± 1.0", "88.0 ± 1.0", "", ""]
    for suffix in ("md", "tex"):
        assert "never by the test set" in Path(f"paper/methods.{suffix}").read_text()
    assert "Bounds against test risk" in Path("paper/bounds.svg").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_latex_table_compiles_and_fits_the_line(cli):
    write_hostile_sweep("sweep")
    assert cli("report", "sweep", "--export", "paper", "--figures", "svg").code == 0
    tables = sorted(Path("paper").glob("*.tex"))
    preamble = tables[0].read_text().splitlines()[0].removeprefix("% Needs ")
    body = "".join(rf"\input{{{table}}}" for table in tables)
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}{preamble}\begin{{document}}{body}\end{{document}}"
    )
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], text=True)
    assert "Output written on paper.pdf" in log
    assert r"Overfull \hbox" not in log


@given(
    st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters="\n\t"))
    | st.just(HOSTILE)
)
def test_any_cell_stays_text_in_every_format(text):
    table = Table("t", text, text, ["a", "b"], [[text, "-1.5"]])
    [_, (cell, number)] = csv.reader(io.StringIO(format_csv(table)))
    assert (cell.removeprefix("'"), number) == (text.removeprefix("'"), "-1.5")
    assert not re.match(r"[=@]|[-+].*[^\d.e+-]", cell)
    assert [
        len(re.findall(r"(?<!\\)(?:\\\\)*\|", line))
        for line in format_markdown(table).split("\n")[:3]
    ] == [3] * 3
    commands = set(re.findall(r"\\([a-z]+)", format_latex(table)))
    allowed = set(
        re.findall(r"\\([a-z]+)", format_latex(Table("", "", "", ["a"], [["\\~^<>|±γ×"]])))
    )
    assert commands <= allowed


def test_learning_curves_are_those_of_the_confirmation_seeds():
    results = run_sweep(build_spec("sweep.confirm=3"))
    expected = {row["trial"] for row in results.rows if row["role"] == "confirm"}
    chart = get_chart(build_chapter(), results.objective.removeprefix("val/").replace("_", "-"))
    assert len(expected) == 6
    assert {point["trial"] for point in list_marks(chart.layers, "line")} == expected


def test_gap_terms_sum_to_the_gap():
    run_sweep(build_spec())
    row = read_valid_results(Path("sweep")).rows[2]
    assert sum(compute_gap_terms(row, "theorem4").values()) == pytest.approx(
        row["bound/theorem4_common"] - row["test/risk"]
    )


def test_the_intervals_cover_the_truth():
    rng, covered = np.random.default_rng(0), []
    truth = 6 / np.pi * np.arcsin(0.6 / 2)
    for _ in range(300):
        xs, ys = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 15).T
        correlation = compute_rank_correlation(xs, ys)
        covered.append(
            [
                correlation.low < truth < correlation.high,
                abs(xs[:3].mean()) < compute_margin(xs[:3]),
            ]
        )
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)
    assert compute_rank_correlation([1, 2, 3, 4, 5], [1] * 5) is None
    assert compute_rank_correlation(range(5), range(5)).low < 0.5


@given(st.lists(st.tuples(st.integers(0, 6), st.floats(0, 1)), min_size=5, max_size=30))
def test_rank_correlation_with_ties_equals_scipys(pairs):
    xs, ys = zip(*pairs, strict=True)
    if min(len(set(xs)), len(set(ys))) > 1:
        expected = spearmanr(xs, ys).statistic
        assert compute_rank_correlation(xs, ys).value == pytest.approx(expected, abs=1e-12)


def test_bounds_from_python():
    losses, ratios = [int(i % 5 < 2) for i in range(1000)], [0.5 + i % 7 / 2 for i in range(1000)]
    assert api.bounds(losses, ratios, M=2).theorem4 == pytest.approx(1.1051411754)
    for arguments, phrase in (
        ({"ratio": [1]}, "one value"),
        ({"gamma": 1}, "below 1"),
        ({"ratio": [-1] * 1000}, "example 0"),
    ):
        with pytest.raises(api.UserError, match=phrase):
            api.bounds(losses, **arguments)


def test_manual_defines_every_metric():
    page = (ROOT / "docs/reading.md").read_text()
    assert [name for name in METRICS if f"| `{name}` |" not in page] == []
