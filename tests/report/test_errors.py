"""The error analysis, and models from outside the sweep."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from cvl_sweep.report.errors.examples import MAX_EXAMPLE_COUNT
from cvl_sweep.results.files.predictions import read_predictions
from tests.browser import needs_chromium, open_report
from tests.report.sweeps import (
    build_chapter,
    edit_epochs,
    generate_sweep,
    get_chart,
    get_table,
    list_marks,
)


def read_answers(trial_number):
    questions = pd.read_parquet("store/questions.parquet")
    return questions.merge(read_predictions(Path(f"sweep/trials/{trial_number}")).to_pandas())


def test_tables_and_figure_match_the_predictions():
    generate_sweep(seed_count=2)
    chapter = build_chapter()
    baseline, first, second = map(read_answers, (2, 3, 5))
    largest, *_ = rows = get_table(chapter, "question-types")
    is_largest = first["question_type"] == largest["Question type"]
    assert (
        int(largest["Questions"]) == is_largest.sum() == first["question_type"].value_counts().max()
    )
    assert sum(int(row["Questions"]) for row in rows) == 2000
    assert largest["variant 1"] == f"{50 * (first.score + second.score)[is_largest].mean():.1f}"

    [difference] = get_table(chapter, "fixed-and-broken")
    assert int(difference["Fixed"]) == (first.score > baseline.score).sum()
    assert int(difference["Broke"]) == (first.score < baseline.score).sum()

    bars = pd.DataFrame(list_marks(get_chart(chapter, "answers-1").layers, "bar"))
    fractions = bars.pivot(index="answer", columns="source", values="fraction")
    assert set(fractions) == {"Training set", "Test set", "ERM", "variant 1"}
    assert list(fractions.sum()) == pytest.approx([1] * 4, abs=1e-3)
    expected = 1 - baseline.score[is_largest].mean()
    assert fractions["ERM"]["wrong"] == pytest.approx(expected, abs=1e-3)


@needs_chromium
def test_page_fits_and_filters_its_examples(cli):
    generate_sweep(variant_count=3, seed_count=2)
    assert cli("report", "sweep").code == 0
    with open_report(Path("sweep/report.html"), 375) as page:
        page.set_viewport_size({"width": 1280, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280
        page.set_viewport_size({"width": 375, "height": 900})
        assert page.locator("figure").first.get_attribute("data-name") == "trade-off"
        assert page.locator("figure[data-name=trade-off] .mark-line.role-mark path").count() == 4
        legend = page.locator("figure[data-name=trade-off] .role-legend-label")
        assert legend.all_text_contents() == ["ERM", "variant 1", "variant 2", "variant 3"]
        cards = page.locator(".card:visible")
        assert cards.count() == MAX_EXAMPLE_COUNT
        page.select_option("[name=model]", "variant 2")
        page.select_option("[name=outcome]", "broke")
        texts = cards.all_inner_texts()
        assert 0 < len(texts) < MAX_EXAMPLE_COUNT / 3
        assert all("variant 2: wrong" in text for text in texts)
        page.fill("[type=search]", "no such question")
        assert page.locator("output").inner_text() == f"0 of {MAX_EXAMPLE_COUNT}"


def test_missing_store_degrades_the_analysis(cli):
    generate_sweep()
    shutil.move("store", "elsewhere")
    assert cli("report", "sweep").code == 0
    page = Path("sweep/report.html").read_text()
    assert "This needs the store" in page
    assert "Gain over prior removal" in page
    read_predictions(Path("sweep/trials/0")).to_pandas().to_csv("other.csv")
    assert cli("report", "sweep", "--predictions", "a=other.csv").assert_refused("--data")
    assert cli("report", "sweep", "--data", "elsewhere").code == 0
    assert "by question type" in Path("sweep/report.html").read_text()
    generate_sweep("other", store="store", store_seed=1)
    assert cli("report", "sweep", "--data", "store").assert_refused("not the store")


def test_outside_predictions_join_the_tables():
    generate_sweep()
    read_answers(1).sample(frac=1, random_state=0)[["question_id", "answer"]].to_csv(
        "copy.csv", index=False
    )
    chapter = build_chapter(predictions={"Copy": Path("copy.csv")})
    for name, columns in (("methods", ["Test", "Gain"]), ("fixed-and-broken", ["Fixed", "Gain"])):
        *_, original, copy = get_table(chapter, name)
        assert copy["Model"] == "Copy"
        assert [copy[column] for column in columns] == [original[column] for column in columns]
    assert all(row["Copy"] == row["variant 1"] for row in get_table(chapter, "question-types"))


def test_bad_predictions_are_refused_and_nothing_is_written(cli):
    generate_sweep()
    answers = read_answers(1)[["question_id", "answer"]]
    tables = {
        "complete": answers,
        "missing": answers[1:],
        "repeated": pd.concat([answers, answers[:1]]),
        "fit": answers.assign(question_id=range(2000, 4000)),
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    for name in ("missing", "repeated", "fit"):
        assert cli("report", "sweep", "--predictions", f"a={name}.csv").assert_refused(
            f"{name}.csv"
        )
    assert cli("report", "sweep", "--predictions", "complete.csv").assert_refused("NAME=FILE")
    assert cli("report", "sweep", "--predictions", "ERM=complete.csv").assert_refused(
        "Choose another"
    )
    assert cli("report", "sweep", *["--predictions", "a=complete.csv"] * 2).assert_refused(
        "repeats"
    )
    options = ["--predictions", "a=complete.csv", "--out", "complete.csv", "--overwrite"]
    assert cli("report", "sweep", *options).assert_refused("is an input")
    assert not Path("sweep/report.html").exists()


def test_logged_term_gets_its_own_curve():
    generate_sweep()
    edit_epochs(lambda epoch: {"../my penalty": 1 / epoch["epoch"] if epoch["trial"] else None})
    chart = get_chart(build_chapter(), "term-../my penalty")
    assert [point["value"] for point in list_marks(chart.layers, "line")] == [
        1,
        1 / 2,
        1 / 3,
        1 / 4,
    ]
    assert "/" not in chart.file_stem
