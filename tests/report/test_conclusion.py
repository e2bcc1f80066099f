"""The gains, the selection rules and the sentences of a conclusion."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from cvl_sweep.report.analysis.conclusion import draw_conclusion
from cvl_sweep.report.analysis.gains import compute_bootstrap_margin
from cvl_sweep.report.analysis.intervals import compute_unpaired_margin
from cvl_sweep.results.files.tradeoff import (
    BlockScores,
    publish_tradeoff,
    read_trial_curve,
    write_curve,
)
from cvl_sweep.results.table import read_results
from tests.report.sweeps import (
    build_chapter,
    edit_epochs,
    edit_sweep,
    format_findings,
    generate_sweep,
    get_chart,
    get_table,
    list_marks,
    run_sweep,
)
from tests.simulation import build_spec


def read_conclusion():
    return draw_conclusion(read_results(Path("sweep")), Path("sweep"))


def parse_mean(cell):
    return float(cell.partition(" ")[0])


def test_gains_are_paired_over_seeds(cli):
    rows = generate_sweep(seed_count=3).rows
    baselines, values = ([row["test/accuracy"] for row in rows[start::2]] for start in (2, 3))
    status = cli("status", "sweep", "--json").json
    gain, removal_gain = status["gain_over_erm"], status["gain_over_prior_removal"]
    expected = stats.ttest_rel(values, baselines).confidence_interval()
    assert (gain["low"], gain["high"]) == pytest.approx(tuple(expected))
    assert status["confirmation"] == gain
    published = publish_tradeoff(Path("sweep"), rows, "val/harmonic_accuracy")[3::2]
    assert removal_gain["gain"] == pytest.approx(
        np.mean([row["test/gain_over_prior_removal"] for row in published])
    )
    assert (removal_gain["seeds"], removal_gain["interval"]) == (3, "paired seeds")
    assert removal_gain["gain"] < gain["gain"]


def test_one_seed_gets_a_bootstrap_over_images():
    generate_sweep()
    conclusion = read_conclusion()
    gain, removal_gain = conclusion.gain_over_erm, conclusion.gain_over_prior_removal
    assert (gain.interval, removal_gain.interval, conclusion.confirmation) == (
        "images",
        "images",
        None,
    )
    assert gain.margin == pytest.approx(1.96 * np.sqrt((0.3 * 0.7 + 0.35 * 0.65) / 2000), rel=0.15)
    # Where the baseline's curve is read is uncertain too.
    assert removal_gain.margin > gain.margin


def test_bootstrap_resamples_images_and_not_questions():
    image_changes = np.random.default_rng(0).normal(size=200)
    images = np.repeat(np.arange(200, dtype=np.int32), 10)
    blocks = BlockScores.from_questions(image_changes[images][None], images)
    expected = 1.96 * stats.sem(image_changes)
    assert compute_bootstrap_margin(blocks) == pytest.approx(expected, rel=0.05)


def test_unpaired_margin_is_welchs():
    first, second = [0.3, 0.32, 0.37], [0.2, 0.21, 0.205, 0.22]
    low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert compute_unpaired_margin(first, second) == pytest.approx((high - low) / 2)


def test_method_that_equals_erm_reports_no_gain(cli):
    control = generate_sweep().rows[0]
    write_curve(Path("sweep/trials/1"), read_trial_curve(Path("sweep/trials/0")))
    edit_sweep(lambda row: {key: value for key, value in control.items() if "/" in key})
    output = cli("status", "sweep").out
    assert "Gain over ERM: +0.0 ± 0.0 points." in output
    assert "There is no difference." in output
    assert "exceeds the noise" not in output


def test_gain_on_the_erm_curve_is_attributed_to_the_prior():
    generate_sweep()
    curve, point = read_trial_curve(Path("sweep/trials/0")), 30
    write_curve(Path("sweep/trials/1"), curve)
    shifted = {
        "model.prior_removal": curve.prior_removals[point],
        "val/accuracy": curve.validation.accuracies[point],
        "test/accuracy": curve.test.accuracies[point],
    }
    edit_sweep(lambda row: shifted if row["trial"] == 1 else {})
    text = format_findings(build_chapter())
    assert "Gain over ERM: +7.5" in text
    assert "Gain over prior removal: +0.0" in text
    assert "A shifted prior is enough to explain" in text


@pytest.mark.parametrize(
    ("renamed", "column", "title"),
    [
        ("test/accuracy", "Test", "Test accuracy by model"),
        ("test/val/accuracy", "val", "Accuracy on the set val by model"),
        ("unused", "Harmonic", "val/harmonic_accuracy by model"),
    ],
)
def test_gain_is_the_difference_of_the_columns_in_the_title(renamed, column, title):
    generate_sweep(variant_count=2, seed_count=3)
    # Trial 4 is the first variant's first seed, so that row has to drop it from its baseline too.
    edit_sweep(
        lambda row: (
            {"test/accuracy": None, renamed: row["test/accuracy"]}
            | ({"state": "failed"} if row["trial"] == 4 else {})
        )
    )
    chapter = build_chapter()
    assert chapter.tables[0].title == title
    assert chapter.tables[0].header[-3:] == [column, "Baseline", "Gain"]
    baseline, *rows = get_table(chapter, "methods")
    assert (baseline["Model"], baseline["Gain"]) == ("ERM", "")
    assert [(row["Model"], row["Seeds"]) for row in rows] == [
        ("variant 1", "2"),
        ("variant 2", "3"),
    ]
    for row in rows:
        difference = parse_mean(row[column]) - parse_mean(row["Baseline"])
        assert parse_mean(row["Gain"]) == pytest.approx(difference, abs=0.11)


def test_plain_validation_and_the_oracle_choose_their_own_epochs():
    generate_sweep()
    changes = {
        (1, 1): {"val/accuracy": 0.99, "test/accuracy": 0.99},  # A warm-up epoch.
        (1, 2): {"val/accuracy": 0.9, "test/accuracy": 0.11},
        (0, 4): {"test/accuracy": 0.8, "test/scored_fraction": 0.1},
    }
    edit_epochs(lambda epoch: changes.get((epoch["trial"], epoch["epoch"]), {}))
    chapter = build_chapter()
    selected, by_validation, oracle = get_table(chapter, "selection")
    assert (selected["Trial"], selected["Epoch"]) == ("1", "3")
    assert [by_validation[key] for key in ("Trial", "Epoch", "Test")] == ["1", "2", "11.0%"]
    assert (oracle["Trial"], oracle["Epoch"], oracle["Test"]) == ("0", "4", "80.0%")
    [caption] = [table.caption for table in chapter.tables if table.name == "selection"]
    assert "(an oracle) is from a sample of the test set" in caption


def test_informative_bounds_come_first(cli):
    generate_sweep()
    bounds = {"shifted": 0.871, "certificate": 0.95, "theorem4": 1.85, "bernstein": 1.0}
    edit_sweep(lambda row: {f"bound/{name}_common": value for name, value in bounds.items()})
    chapter = build_chapter()
    rows = get_table(chapter, "bounds-overview")
    assert rows[0]["Bound"] == "bound/shifted"
    assert [row["Remark"] == "vacuous" for row in rows] == [False, False, False, True, True]
    for text in (format_findings(chapter), cli("status", "sweep").out, cli("bound", "sweep").out):
        assert text.index("0.871") < text.index("theorem4")
        assert "The real test set can differ" in text


def test_first_figure_is_the_tradeoff():
    generate_sweep(variant_count=2, seed_count=2)
    blind = {"reference/blind_prior": 0.4, "test/blind_prior": 0.1}
    edit_sweep(lambda row: blind | {"test/blind_inverted_prior": 0.3})
    figure = build_chapter().charts[0]
    curves = list_marks(figure.layers, "line")
    assert figure.name == "trade-off"
    assert {point["model"] for point in curves} == {"ERM", "variant 1", "variant 2"}
    assert {"reference": "blind prior", "val": 0.4, "test": 0.1} in list_marks(
        figure.layers, "point"
    )
    assert list_marks(figure.layers, "rule")[0]["test"] == 0.3


@pytest.mark.parametrize(
    ("is_significant", "expected"),
    [
        (True, "model.backbone (60%) explains the most"),
        (False, "No setting's effect exceeds the noise"),
        (None, "Too few trials"),
    ],
)
def test_importance_sentence_and_chart_agree(is_significant, expected):
    run_sweep(build_spec())
    keys = {
        "model.backbone": {"fraction": 0.6, "significant": is_significant},
        "method.M": {"fraction": 0.1, "significant": False},
    }
    variants = {"cvl": {"epoch": 2, "trial_count": 20, "keys": keys}}
    edit_sweep(importances={} if is_significant is None else {"variants": variants})
    chapter = build_chapter()
    assert expected in format_findings(chapter)
    charts = [chart for chart in chapter.charts if chart.name.startswith("importance")]
    assert len(charts) == (is_significant is not None)
    for chart in charts:
        effects = [bar["effect"] == "exceeds the noise" for bar in list_marks(chart.layers, "bar")]
        assert effects == [is_significant, False]
        assert (expected in chart.subtitle) == (not is_significant)


def test_effect_chart_shows_the_tables_values_and_the_baseline():
    results = run_sweep(build_spec("sweep.confirm=2"))
    chapter = build_chapter()
    chart = get_chart(chapter, "effect-method.mix_rate")
    for layers, metric in ((chart.layers, "test/accuracy"), (chart.lower_layers, "val/accuracy")):
        *trials, seeds = list_marks(layers, "point")
        assert trials
        assert all(point["score"] == results.rows[point["trial"]][metric] for point in trials)
        assert seeds["low"] < seeds["score"] < seeds["high"]
    baseline_score = list_marks(chart.layers, "rule")[0]["score"]
    assert f"{100 * baseline_score:.1f}" == get_table(chapter, "methods")[1]["Baseline"]


def test_backbone_chart_shows_a_backbone_that_was_always_stopped():
    run_sweep(build_spec())
    edit_sweep(lambda row: {"state": "stopped"} if row["model.backbone"] == "lstm" else {})
    lines = list_marks(get_chart(build_chapter(), "backbones").layers, "line")
    assert {point["model"] for point in lines} == {"GRU", "LSTM"}


def test_changes_and_provenance_are_stated(cli):
    generate_sweep()
    change = "Trial 7 was left out."
    edit_sweep(changes=[change])
    chapter = build_chapter()
    assert change in format_findings(chapter)
    assert change in cli("status", "sweep").out
    assert {row["Value"] for row in get_table(chapter, "provenance")} == {"unknown"}
