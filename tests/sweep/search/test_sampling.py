from statistics import fmean

import pytest

from cvl_sweep.errors import UserError
from cvl_sweep.results.selection import select_best_trial
from cvl_sweep.sweep.run import require_feasible_trial
from tests.samples import OBJECTIVE
from tests.simulation import build_spec, generate_metrics, simulate_sweep


def list_searches(results):
    return [row for row in results.rows if row["role"] == "search"]


def test_tpe_learns_across_restart():
    simulate_sweep(build_spec("sweep.trials=20"))
    rows = simulate_sweep(build_spec("sweep.trials=40"), at_once=2).rows
    assert len({row["method.mix_rate"] for row in rows[2:]}) == 38
    assert fmean(row["method.mix_rate"] for row in rows[20:]) > 0.65


def test_tpe_avoids_settings_that_diverged():
    def diverge_above_one(trial, epoch):
        return None if trial.settings["train.lr"] > 1 else generate_metrics(trial, epoch)

    spec = build_spec("search.train.lr={low: 1e-4, high: 1e6, log: true}", "sweep.trials=128")
    rows = list_searches(simulate_sweep(spec, metrics=diverge_above_one))
    assert len(rows) == 64
    assert sum(row["state"] == "failed" for row in rows[-32:]) <= 8


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_stepped_range_gives_exact_multiples(sampler):
    fixed = ["method.M=2", "method.gamma=0.1", "model.backbone=gru", f"sweep.sampler={sampler}"]
    spec = build_spec(*fixed, "search.method.mix_rate={low: 0.1, high: 0.7, step: 0.2}")
    values = [row["method.mix_rate"] for row in list_searches(simulate_sweep(spec))]
    assert sorted(values) == [0.1, 0.3, 0.5, 0.7]


def test_constraint_guides_sampling_and_selection():
    """val/accuracy is 0.8 - mix_rate / 2, so the constraint holds up to a mixing rate of 0.4."""
    spec = build_spec("sweep.trials=42", "sweep.constraints={val/accuracy: {min: 0.6}}")
    results = simulate_sweep(spec)
    assert 0.3 < select_best_trial(results.rows, OBJECTIVE)["method.mix_rate"] <= 0.4
    assert fmean(row["method.mix_rate"] for row in results.rows[-20:]) < 0.5


def test_unmet_constraint_is_an_error_until_relaxed():
    spec = build_spec("sweep.confirm=1", "sweep.constraints={val/accuracy: {min: 0.95}}")
    results = simulate_sweep(spec)
    with pytest.raises(UserError, match=r"no trial meets.*closest is trial \d"):
        require_feasible_trial(spec, results)
    relaxed = simulate_sweep(build_spec("sweep.confirm=1", "sweep.constraints={}"))
    assert select_best_trial(relaxed.rows, OBJECTIVE)
    assert (len(results.rows), len(relaxed.rows)) == (8, 10)
    assert "constraints were changed to none" in relaxed.changes[0]
