from dataclasses import replace

import pytest

from cvl_sweep.spec.sweep_config import PRUNERS
from cvl_sweep.sweep.eta import estimate_epoch_count
from cvl_sweep.sweep.search.pruning import Pruner, list_rungs, list_variant_rungs
from tests.samples import OBJECTIVE, build_record
from tests.simulation import build_spec, simulate_sweep


def create_pruner(rung, *records, constraints=None):
    pruner = Pruner(build_spec().sweep, constraints or {}, [rung, 3 * rung], 20)
    for record in records:
        pruner.add_trial(record)
    return pruner


def report_trial(pruner, record):
    pruner.add_trial(replace(record, history=record.history[:-1]))
    return pruner.report_epoch(record)


def test_rungs_follow_each_variants_warmup():
    assert list_rungs(build_spec("train.epochs=20")) == [2, 6, 18]
    assert list_rungs(build_spec("train.epochs=9", "search.method.warmup=[0, 2]")) == [3]
    assert list_rungs(build_spec("train.epochs=20", "sweep.first_rung=5")) == [5, 15]
    assert list_rungs(build_spec("sweep.scheduler=none")) == []
    spec = build_spec("train.epochs=20", "search.method.name=[cvl, ssl, erm]")
    rungs = [list_variant_rungs(spec.sweep, variant) for variant in spec.list_variants()]
    assert rungs == [[2, 6, 18], [7], [2, 6, 18]]
    spec = build_spec()
    assert estimate_epoch_count(spec.sweep, *spec.list_variants()) == pytest.approx(2 + 2 / 3)


def test_reason_states_rank():
    pruner = create_pruner(2, build_record(0, [0.5, 0.5]))
    assert f"{OBJECTIVE} of 0.4000 ranked 2 of 2" in report_trial(
        pruner, build_record(1, [0.4] * 2)
    )
    assert report_trial(pruner, build_record(2, [0.5, 0.5])) is None


def test_one_lucky_epoch_and_warmup_epochs_do_not_decide():
    pruner = create_pruner(3, build_record(0, [0.5] * 3))
    assert report_trial(pruner, build_record(1, [0.3, 0.3, 0.6]))
    assert report_trial(pruner, build_record(2, [0.6, 0.6, 0.45])) is None
    record = build_record(3, [0.0, 0.7, 0.7])
    history = (replace(record.history[0], is_warmup=True), *record.history[1:])
    assert report_trial(pruner, replace(record, history=history)) is None


def test_trial_that_release_promoted_continues():
    """Release 0.1.0 promoted the second of four trials, which Optuna would have stopped."""
    scores = [0.9, 0.1, 0.2]
    pruner = create_pruner(2, *(build_record(i, [score] * 2) for i, score in enumerate(scores)))
    pruner.add_trial(build_record(3, [0.8] * 2))
    assert [pruner.report_epoch(build_record(3, [0.8] * n)) for n in range(3, 7)] == [None] * 4


def test_infeasible_trial_does_not_prune_feasible_one():
    pruner = create_pruner(2, build_record(0, [0.9] * 2), constraints={OBJECTIVE: {"max": 0.5}})
    assert report_trial(pruner, build_record(1, [0.4] * 2)) is None
    assert "sweep.constraints" in report_trial(pruner, build_record(2, [0.8] * 2))


@pytest.mark.parametrize("name", PRUNERS)
def test_each_scheduler_keeps_best_trial(name):
    overrides = ["sweep.trials=20", "train.epochs=7", "sweep.sampler=random"]
    rows = simulate_sweep(build_spec(*overrides, f"sweep.scheduler={name}")).rows[2:]
    stopped_rows = [row for row in rows if row["state"] == "stopped"]
    assert bool(stopped_rows) == (name != "none")
    assert all(f"the {name} scheduler" in row["reason"] for row in stopped_rows)
    assert max(rows, key=lambda row: row["method.mix_rate"])["state"] == "complete"
