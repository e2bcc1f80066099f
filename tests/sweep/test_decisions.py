"""The controller's decisions over a real journal, with generated metrics."""

from collections import Counter
from pathlib import Path

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.storages.journal import JournalFileBackend, JournalStorage

from cvl_sweep.errors import RunError
from cvl_sweep.results.epoch import Epoch
from cvl_sweep.results.selection import find_control, select_best_trial
from cvl_sweep.results.table import read_results
from cvl_sweep.sweep.warmup_cache import (
    count_cached_epochs,
    count_max_shared_files,
    count_shared_epochs,
)
from tests.samples import OBJECTIVE, build_record
from tests.simulation import (
    build_controller,
    build_spec,
    drive_sweep,
    finish_trial,
    generate_metrics,
    simulate_sweep,
)


def list_points(results):
    return [tuple(row.get(key) for key in results.searched) for row in results.rows]


def test_included_trial_and_controls_come_first():
    results = simulate_sweep(build_spec("sweep.include=[{method.M: 500}, {method.M: 9}]"))
    assert [row["role"] for row in results.rows] == ["search", *["control"] * 2, *["search"] * 5]
    assert list_points(results)[:4] == [
        *(("gru", 500, 0.05, 1), ("gru", 1, 0.05, 0)),
        *(("lstm", 1, 0.05, 0), ("gru", 9, 0.05, 1)),
    ]
    assert [row["state"] for row in results.rows[:3]] == ["complete"] * 3
    assert read_results(Path("sweep")).table() == results.table()


@pytest.mark.parametrize("sampler", ["random", "grid"])
def test_restarts_and_concurrency_do_not_change_settings(sampler):
    spec = build_spec(f"sweep.sampler={sampler}", "sweep.trials=12")
    simulate_sweep(build_spec(f"sweep.sampler={sampler}", "sweep.trials=5"), "extended")
    expected = list_points(simulate_sweep(spec, "straight"))
    assert len(set(expected)) == 12
    assert list_points(simulate_sweep(spec, "extended")) == expected
    assert list_points(simulate_sweep(spec, "concurrent", at_once=3)) == expected
    reseeded = simulate_sweep(build_spec(f"sweep.sampler={sampler}", "sweep.seed=1"), "reseeded")
    assert list_points(reseeded) != expected[:8]


def test_grid_ends_when_exhausted_and_continues_when_widened():
    grid = ["sweep.sampler=grid", "sweep.trials=99", "method.M=2", "method.gamma=0.1"]
    narrow = simulate_sweep(build_spec(*grid, "search.model.backbone=[gru]"))
    assert len(narrow.rows) == narrow.planned == 1 + 3
    wide = simulate_sweep(build_spec(*grid))
    assert len(wide.rows) == wide.planned == 2 + 6


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["method.name=lmh"], {"lmh": 2, "erm": 2}),
        (["method.mix_rate=0"], {"cvl": 2, "erm": 2}),
        (["search.method.name=[cvl, erm]", "sweep.trials=20"], {"cvl": 10, "erm": 2}),
        (
            ["method.name=lmh", "search.method.entropy_weight={low: 0.1, high: 0.5, step: 0.1}"],
            {"lmh": 10, "erm": 2},
        ),
    ],
)
def test_no_configuration_trains_twice(overrides, expected):
    controller = build_controller(spec := build_spec("sweep.trials=64", *overrides))
    results = drive_sweep(controller, at_once=3)
    controller.finish()
    assert Counter(row["variant"] for row in results.rows) == expected
    assert "exhausted" in results.search_end_reason
    assert results.search_end_reason in controller.messages
    assert build_controller(spec).publish().planned == len(results.rows)


def test_objective_selects_and_new_seeds_confirm():
    spec = build_spec("sweep.confirm=3")
    assert build_controller(spec, "unstarted").publish().planned == 14
    results = simulate_sweep(spec, at_once=2)
    rows, selected = results.rows, select_best_trial(results.rows, OBJECTIVE)
    assert selected == max(rows[2:8], key=lambda row: row[OBJECTIVE])
    control = find_control(selected, rows, OBJECTIVE)
    assert control["model.backbone"] == selected["model.backbone"]
    assert [row["train.seed"] for row in rows[8:]] == [1, 1, 2, 2, 3, 3]
    assert [find_control(row, rows, OBJECTIVE) for row in rows[8::2]] == rows[9::2]
    assert all(Path(f"sweep/trials/{row['trial']}/model.safetensors").exists() for row in rows[8:])
    snapshot = build_controller(spec).publish()
    assert (snapshot.ended, snapshot.planned, snapshot.rows) == (14, 14, rows)


@settings(max_examples=12)
@given(cut=st.floats(0, 1), scheduler=st.sampled_from(["asha", "hyperband", "median"]))
def test_truncated_journal_resumes_to_same_sweep(tmp_path_factory, cut, scheduler):
    spec = build_spec("sweep.sampler=random", f"sweep.scheduler={scheduler}", "train.epochs=7")
    expected, directory = simulate_sweep(spec, scheduler), tmp_path_factory.mktemp("cut")
    content = Path(scheduler, "journal.jsonl").read_bytes()
    (directory / "journal.jsonl").write_bytes(content[: int(cut * len(content))])
    assert simulate_sweep(spec, directory).rows == expected.rows
    storage = JournalStorage(JournalFileBackend(str(directory / "journal.jsonl")))
    trials = optuna.load_study(study_name=None, storage=storage).trials
    assert [trial.state.name for trial in trials] == [
        {"complete": "COMPLETE", "stopped": "PRUNED"}[row["state"]] for row in expected.rows
    ]


def test_sweep_aborts_only_if_first_trials_all_fail():
    for directory, last_fails in (("continues", False), ("aborts", True)):
        controller = build_controller(build_spec(), directory)
        *first_trials, last_trial = (controller.start_next_trial() for _ in range(3))
        for trial in first_trials:
            controller.on_failure(trial.number, "It broke.")
            controller.tick()
        if not last_fails:
            finish_trial(controller, last_trial)
            controller.tick()
    controller.on_failure(last_trial.number, "It broke too.")
    with pytest.raises(RunError, match="trial 2: It broke too"):
        controller.tick()


def test_refit_follows_confirmations_and_stops_at_selected_epoch():
    results = simulate_sweep(build_spec("sweep.confirm=1", "sweep.refit=true"))
    assert [row["role"] for row in results.rows[8:]] == ["confirm"] * 2 + ["refit"] * 2
    for refit in results.rows[10:]:
        assert refit["epochs"] == results.rows[refit["repeats"]]["best_epoch"] == 3
        assert refit["best_epoch"] == 3


def test_only_best_weights_are_kept():
    results = simulate_sweep(build_spec("sweep.trials=20", "sweep.keep=2", "sweep.scheduler=none"))
    best_rows = sorted(results.rows[2:], key=lambda row: -row[OBJECTIVE])[:2]
    kept = {int(path.parent.name) for path in Path("sweep").glob("trials/*/model.safetensors")}
    assert kept == {0, 1, *(row["trial"] for row in best_rows)}


@pytest.mark.parametrize("cause", ["time limit", "interrupted"])
def test_paused_trial_is_not_counted_as_ended_and_resumes(monkeypatch, cause):
    controller = build_controller(spec := build_spec("sweep.time_limit=1h", "sweep.sampler=random"))
    trial = controller.start_next_trial()
    controller.on_epoch(trial.number, Epoch(1, generate_metrics(trial, 1), 1, 0), {})
    if cause == "interrupted":
        controller.interrupt(KeyboardInterrupt())
    else:
        with monkeypatch.context() as later:
            later.setattr("time.monotonic", lambda: 1e12)
            assert not controller.has_work()
            controller.finish()
    results = controller.publish(final=True)
    assert (results.rows[0]["state"], results.ended, results.planned) == ("stopped", 0, 8)
    assert (results.count("stopped", "running"), results.count("paused")) == (0, 1)
    assert cause in results.rows[0]["reason"]
    assert cause in results.pause_reason
    assert simulate_sweep(spec).rows == simulate_sweep(spec, "uninterrupted").rows


@pytest.mark.parametrize(
    "overrides", [[], ["search.train.lr={low: 0.001, high: 0.1}"], ["search.train.seed=[0, 1]"]]
)
def test_time_budget_leaves_time_for_confirmations(monkeypatch, overrides):
    clock = [0.0]

    def advance_clock(trial, epoch):
        clock[0] += 1
        return generate_metrics(trial, epoch)

    monkeypatch.setattr("time.time", lambda: 1e9 + clock[0])
    spec = build_spec("sweep.trials=500", "sweep.confirm=3", "sweep.time_budget=100s", *overrides)
    controller = build_controller(spec)
    controller.state.begin_run({"started_at": 1e9})
    results = drive_sweep(controller, metrics=advance_clock)
    assert 75 < clock[0] <= 100
    assert [(row["role"], row["state"]) for row in results.rows[-6:]] == [
        ("confirm", "complete")
    ] * 6
    assert "sweep.time_budget" in results.search_end_reason
    assert not build_controller(spec).has_work()


@pytest.mark.parametrize(
    ("overrides", "fields", "epoch_count"),
    [
        ([], {}, 1),
        ([], {"role": "control", "method.name": "erm"}, 1),
        ([], {"role": "confirm"}, 0),
        ([], {"method.name": "lmh"}, 0),
        ([], {"method.name": "mine:Cvl"}, 0),
        (["search.method.warmup=[0, 9]"], {"method.warmup": 0}, 0),
        (["search.method.warmup=[0, 9]"], {"method.warmup": 9}, 4),
        (["search.train.lr={low: 0.001, high: 0.1}"], {}, 0),
    ],
)
def test_warmup_is_shared_only_if_it_is_erm_and_recurs(overrides, fields, epoch_count):
    spec = build_spec("train.epochs=10", *overrides)
    assert count_shared_epochs(build_record(0, **fields), count_cached_epochs(spec)) == epoch_count
    assert 2 * epoch_count <= count_max_shared_files(spec) <= 8
