"""Twins, variants and seeds, over a real journal with generated metrics."""

import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cvl_sweep.results.selection import (
    find_control,
    list_seed_runs,
    select_best_per_variant,
    select_best_trial,
)
from tests.samples import OBJECTIVE
from tests.simulation import build_spec, generate_metrics, simulate_sweep

LR_RANGE = "search.train.lr={low: 1e-3, high: 1e-2}"
NO_SEARCH = ["model.backbone=gru", "method.M=2", "method.gamma=0.1", "method.mix_rate=1"]


def generate_method_free_metrics(trial, epoch):
    """Noise that depends only on the `model` and `train` settings, so curves cross often."""
    shared = sorted(item for item in trial.settings.items() if not item[0].startswith("method."))
    rng = random.Random(f"{shared} {epoch}")
    return {name: rng.random() for name in (OBJECTIVE, "val/accuracy", "test/accuracy")}


@settings(max_examples=12)
@given(
    search=st.sampled_from(
        [
            LR_RANGE,
            "search.train.lr=[1e-2]",
            "search.train.lr=[1e-3, 2e-3, 3e-3]",
            "search.model.prior_removal={low: 0, high: 1, step: 0.25}",
            "search.train.epochs=[3, 5, 8]",
            "search.train.seed=[0, 1]",
        ]
    ),
    seed=st.integers(0, 99),
    at_once=st.integers(1, 4),
)
def test_method_that_does_nothing_gains_exactly_nothing(tmp_path_factory, search, seed, at_once):
    directory = tmp_path_factory.mktemp("sweep")
    for trial_count in (12, 20):
        overrides = [f"sweep.seed={seed}", f"sweep.trials={trial_count}", "sweep.confirm=1"]
        spec = build_spec("train.epochs=7", search, "sweep.sampler=random", *overrides)
        rows = simulate_sweep(spec, directory, at_once, generate_method_free_metrics).rows
        selected = select_best_trial(rows, OBJECTIVE)
        for row in (selected, *list_seed_runs(selected, rows)):
            assert find_control(row, rows, OBJECTIVE)["test/accuracy"] == row["test/accuracy"]
        control = find_control(selected, rows, OBJECTIVE)
        assert Path(directory, f"trials/{control['trial']}/model.safetensors").exists()


def test_erm_gets_same_search_and_its_own_best_setting():
    def prefer_opposite_rates(trial, epoch):
        sign = -1 if trial.method == "erm" else 1
        return {OBJECTIVE: 0.5 + sign * trial.settings["train.lr"] + sign / 10}

    spec = build_spec(LR_RANGE, "model.backbone=gru", "sweep.trials=16")
    results = simulate_sweep(spec, metrics=prefer_opposite_rates)
    rates = {
        role: sorted(row["train.lr"] for row in results.rows if row["role"] == role)
        for role in ("search", "control")
    }
    assert rates["search"] == rates["control"]
    assert len(results.rows) == results.planned == 16
    selected = select_best_trial(results.rows, OBJECTIVE)
    assert selected["train.lr"] == rates["search"][-1]
    assert find_control(selected, results.rows, OBJECTIVE)["train.lr"] == rates["control"][0]


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_contest_gives_methods_equal_budgets(sampler):
    contest = ["search.method.name=[cvl, erm, ssl]", "search.method.ssl_weight=[1, 2]", LR_RANGE]
    spec = build_spec(*contest, "sweep.trials=14", "sweep.confirm=2", f"sweep.sampler={sampler}")
    rows = simulate_sweep(spec, at_once=2).rows
    assert Counter((row["variant"], row["role"]) for row in rows) == {
        (name, role): count
        for name in ("cvl", "erm", "ssl")
        for role, count in (("search", 4), ("confirm", 2))
    }
    for row in rows:
        assert ("method.M" in row) == (row["method.name"] == "cvl")
        assert ("method.ssl_weight" in row) == (row["method.name"] == "ssl")
    assert len({row["train.lr"] for row in rows}) == 4  # The methods share their random draws.
    assert [row["state"] for row in rows[:3]] == ["complete"] * 3
    assert find_control(select_best_trial(rows, OBJECTIVE), rows, OBJECTIVE)["variant"] == "erm"


def test_variants_share_seeds_and_one_baseline():
    variants = "{image: {method.intervene: image}, question: {method: {intervene: question}}}"
    results = simulate_sweep(build_spec(*NO_SEARCH, f"variants={variants}", "sweep.confirm=3"))
    assert (results.variants, results.baseline) == (["image", "question"], "erm")
    assert sorted((row["variant"], row["train.seed"]) for row in results.rows) == [
        (name, seed) for name in ("erm", "image", "question") for seed in range(4)
    ]
    assert not results.search_end_reason
    renamed = build_spec(
        *NO_SEARCH, f"variants={variants.replace('{image', '{V')}", "sweep.confirm=3"
    )
    assert Counter(row["variant"] for row in simulate_sweep(renamed).rows) == dict.fromkeys(
        ["erm", "V", "question"], 4
    )


def test_variant_has_its_own_search_and_can_be_baseline():
    variants = (
        "{plain: {method.name: erm, search: {train.lr: {low: 0.1, high: 0.2}}},"
        " lmh: {method.name: lmh, search.train.lr: {low: 0.3, high: 0.4}}}"
    )
    results = simulate_sweep(build_spec(*NO_SEARCH, f"variants={variants}"))
    assert Counter(row["variant"] for row in results.rows) == {"plain": 4, "lmh": 4}
    assert all((row["train.lr"] <= 0.2) == row["baseline"] for row in results.rows)
    selected = select_best_trial(results.rows, OBJECTIVE)
    assert find_control(selected, results.rows, OBJECTIVE)["variant"] == results.baseline == "plain"


def test_searched_seeds_are_repeats_and_never_chosen():
    scores = {("image", 0): 0.1, ("image", 1): 0.9, ("question", 0): 0.6, ("question", 1): 0.6}

    def look_up_score(trial, epoch):
        key = (trial.settings.get("method.intervene"), trial.settings["train.seed"])
        return generate_metrics(trial, epoch) | {OBJECTIVE: scores.get(key, 0.2)}

    search = ["search.method.intervene=[image, question]", "search.train.seed=[0, 1]"]
    spec = build_spec(*NO_SEARCH, *search, "sweep.sampler=grid", "sweep.scheduler=none")
    results = simulate_sweep(spec, metrics=look_up_score)
    assert Counter((row["role"], row["train.seed"]) for row in results.rows) == {
        (role, seed): count for role, count in (("search", 2), ("control", 1)) for seed in (0, 1)
    }
    [selected] = select_best_per_variant(results.rows, OBJECTIVE)
    assert selected["method.intervene"] == "question"
    runs = list_seed_runs(selected, results.rows)
    assert [find_control(row, results.rows, OBJECTIVE)["train.seed"] for row in runs] == [0, 1]
    assert (results.seeds, "train.seed" in results.searched) == ([0, 1], False)
