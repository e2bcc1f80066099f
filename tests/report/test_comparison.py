"""`cvl-sweep report A B`."""

import re
from pathlib import Path

import pytest
from scipy import stats

from tests.browser import needs_chromium, open_report
from tests.report.sweeps import build_chapter, generate_sweep, get_table, run_sweep
from tests.simulation import build_spec


def test_sweeps_of_one_spec_are_labelled_by_directory():
    Path("new").mkdir()
    run_sweep(build_spec(), "sweep")
    run_sweep(build_spec("train.lr=0.5", "search.method.M=[2, 3]"), "new/sweep")
    chapter = build_chapter("sweep", "new/sweep")
    assert [row["Model"] for row in get_table(chapter, "differences")] == ["sweep", "new/sweep"]
    settings = {row["Setting"]: row for row in get_table(chapter, "settings")}
    assert (settings["train.lr"]["sweep"], settings["train.lr"]["new/sweep"]) == ("0.01", "0.5")
    assert "searched over [2" in settings["method.M"]["new/sweep"]
    assert not {"data", "model.hidden"} & set(settings)


@pytest.mark.parametrize(
    ("seed_counts", "store", "basis"),
    [
        ((3, 3), "store", "paired over 3 seeds"),
        ((0, 0), "store", "bootstrap over images"),
        ((3, 0), "store", "bootstrap over images"),
        ((3, 3), "other", "unpaired"),
        ((0, 0), "other", "no interval"),
    ],
)
def test_difference_has_the_interval_that_the_runs_allow(seed_counts, store, basis):
    first = generate_sweep("a", 1, seed_counts[0])
    second = generate_sweep("b", 2, seed_counts[1], store, store_seed=1)
    findings = list(map(str, build_chapter("a", "b").findings))
    assert ("different data" in findings[0]) == (store == "other")
    [difference] = [text for text in findings if text.startswith("b against a")]
    assert basis in difference
    if basis.startswith("paired"):
        scores = (
            [row["test/accuracy"] for row in results.rows if row["repeats"] == index]
            for results, index in ((second, 2), (first, 1))
        )
        low, high = stats.ttest_rel(*scores).confidence_interval()
        assert f"{50 * (low + high):+.1f} ± {50 * (high - low):.1f} points" in difference


@needs_chromium
def test_comparison_in_a_browser(cli):
    generate_sweep("a", seed_count=2)
    generate_sweep("b", seed_count=3, store="other", store_seed=1)
    assert cli("report", "a", "./a").assert_refused("twice")
    assert cli("report", "a", "b").code == 0
    with open_report(Path("comparison.html"), 375) as page:
        assert (
            page.locator(".conclusion p").first.inner_text().startswith("These sweeps ran on diff")
        )
        titles = [
            title.removesuffix(" (synthetic data)")
            for title in page.locator("h1").all_inner_texts()
        ]
        assert titles == ["a against b", "a", "b"]
        assert "sweep.confirm" in page.locator("[data-name=settings]").inner_text()
        assert not re.search(r"\b(None|nan|NaN|undefined)\b", page.inner_text("body"))
