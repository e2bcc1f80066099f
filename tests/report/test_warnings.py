"""Each warning appears when it should, and its command runs."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvl_sweep.report.analysis.conclusion import draw_conclusion
from cvl_sweep.report.analysis.search_edges import widen_domain
from cvl_sweep.results.table import read_results
from cvl_sweep.spec.loading.load import load_spec
from tests.report.sweeps import edit_epochs, edit_sweep, generate_sweep, run_sweep
from tests.samples import OBJECTIVE
from tests.simulation import build_spec, simulate_sweep

DIRECTORY = "Ann's sweep; $x"


def read_warnings(directory=DIRECTORY):
    conclusion = draw_conclusion(read_results(Path(directory)), Path(directory))
    return {warning.name: warning for warning in conclusion.warnings}


@pytest.fixture
def run_advice(cli, small_store):
    """Checks a warning's command with the real parser, and simulates the sweep that it asks for."""

    def run(name):
        warning = read_warnings()[name]
        assert f"{warning.message}\n  {warning.command}\n" in cli("status", DIRECTORY).out
        program, *arguments = shlex.split(warning.command)
        outcome = cli(*arguments, "--set", f"data={small_store}", "--dry-run")
        assert (program, outcome.code) == ("cvl-sweep", 0), outcome.err
        overrides = [
            arguments[index + 1] for index, word in enumerate(arguments) if word == "--set"
        ]
        spec = load_spec(arguments[1], overrides=overrides)
        return simulate_sweep(spec, arguments[arguments.index("--out") + 1])

    return run


def start_sweep(*overrides):
    """Returns the selected trial's number, in a sweep with a large validation set."""
    spec = build_spec("sweep.scheduler=none", *overrides)
    results = run_sweep(spec, DIRECTORY)
    results = edit_sweep(directory=DIRECTORY, questions=results.questions | {"validation": 10**8})
    selected = draw_conclusion(results).selected
    return selected and selected["trial"]


def test_sound_sweep_has_no_warning():
    generate_sweep(seed_count=3)
    assert read_warnings("sweep") == {}


def test_constant_models_replace_the_verdict(cli, run_advice):
    start_sweep("sweep.confirm=2")
    fractions = {"answers/top_two_fraction": 1.0, "reference/top_two_fraction": 0.38}
    edit_sweep(lambda row: fractions, DIRECTORY)
    output = cli("status", DIRECTORY).out
    assert "nearly constant" in output
    assert "cannot be told from noise" not in output
    assert list(read_warnings()) == ["constant"]
    assert run_advice("constant").rows[0]["train.epochs"] == 16
    assert "longer-2" in read_warnings()["constant"].command


def test_two_answers_are_not_constant_in_a_binary_dataset():
    generate_sweep(seed_count=3)
    edit_sweep(lambda row: {"answers/top_two_fraction": 1.0, "reference/top_two_fraction": 1.0})
    assert "constant" not in read_warnings("sweep")
    edit_sweep(lambda row: {"val/accuracy": 0.5, "test/accuracy": 0.5})
    assert "all 3 seeds score exactly the same" in read_warnings("sweep")["constant"].message


def test_tied_leaders(run_advice):
    start_sweep()
    assert "ranking" not in read_warnings()
    edit_sweep(lambda row: {OBJECTIVE: 0.4 + row["trial"] / 1e6}, DIRECTORY)
    assert run_advice("ranking").seeds == [0, 1, 2]


def test_one_seed(run_advice):
    start_sweep()
    run_advice("one-seed")
    assert "one-seed" not in read_warnings()


@pytest.mark.parametrize(("slope", "is_warned"), [(0.02, True), (1e-6, False)])
def test_still_improving(run_advice, slope, is_warned):
    start_sweep()
    edit_sweep(lambda row: {"best_epoch": 4}, DIRECTORY)
    edit_epochs(lambda epoch: {OBJECTIVE: slope * epoch["epoch"]}, DIRECTORY)
    assert ("still-improving" in read_warnings()) == is_warned
    if is_warned:
        assert run_advice("still-improving").rows[0]["train.epochs"] == 8


@pytest.mark.parametrize(
    "override",
    [
        "search.method.mix_rate={low: 0.1, high: 0.5}",
        "variants={my.cvl: {search: {method.mix_rate: {low: 0.1, high: 0.5}}}}",
    ],
)
def test_best_value_at_the_edge(run_advice, override):
    start_sweep(override)
    inner = {"method.M": 10.0, "method.gamma": 0.02}
    edit_sweep(lambda row: inner | {"method.mix_rate": 0.3}, DIRECTORY)
    assert "edge" not in read_warnings()
    edit_sweep(lambda row: {"method.mix_rate": 0.495}, DIRECTORY)
    results = run_advice("edge")
    [space] = (results.search_space[variant] for variant in results.variants)
    assert space["method.mix_rate"]["high"] == 0.7
    assert len(results.rows) > 8


@pytest.mark.parametrize(
    ("key", "domain", "value", "expected"),
    [
        ("method.M", {"low": 1.0, "high": 100.0, "log": True}, 1.0, None),
        ("method.mix_rate", {"low": 0.0, "high": 1.0}, 0.99, None),
        ("train.lr", [1e-4, 1e-3, 1e-2], 1e-2, [1e-4, 1e-3, 1e-2, 1e-1]),
        ("train.lr", [1e-4, 1e-3, 1e-2], 1e-3, None),
        ("model.hidden", [64, 128, 256], 64, [32, 64, 128, 256]),
        ("model.backbone", ["gru", "lstm", "a/b"], "gru", None),
        (
            "method.partners",
            {"low": 2, "high": 10, "step": 2},
            10,
            {"low": 2, "high": 14, "step": 2},
        ),
    ],
)
def test_widen_domain(key, domain, value, expected):
    assert widen_domain(key, domain, value) == expected


@given(st.floats(1e-6, 0.4), st.floats(0.5, 0.999), st.booleans(), st.booleans())
def test_widened_range_stays_within_the_keys_limits(low, high, is_log, is_high):
    domain = {"low": low, "high": high, "log": is_log}
    widened = widen_domain("method.gamma", domain, high if is_high else low) or domain
    assert 0 < widened["low"] <= low < high <= widened["high"] < 1


def test_unmet_constraint_is_explained(cli, run_advice):
    assert start_sweep("sweep.constraints={val/accuracy: {min: 0.99}}") is None
    assert "No search trial meets sweep.constraints" in cli("status", DIRECTORY).out
    assert "must be at least 99.0%" in read_warnings()["constraints"].message
    assert draw_conclusion(run_advice("constraints")).selected is not None


def test_paused_sweep_is_advised_to_resume(cli, run_advice):
    start_sweep("sweep.confirm=2")
    rows = [row for row in read_results(Path(DIRECTORY)).rows if row["role"] != "confirm"]
    edit_sweep(directory=DIRECTORY, rows=rows, pause_reason="The time limit of 1h was reached.")
    output = cli("status", DIRECTORY).out
    assert "The time limit of 1h was reached. 4 of" in output
    assert "sweep.confirm" not in output
    results = run_advice("incomplete")
    assert results.ended == results.planned
