"""What may change between two runs of a sweep, and what each change does."""

import importlib
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from cvl_sweep.errors import UserError
from cvl_sweep.results.selection import select_best_trial
from cvl_sweep.results.table import find_code_directory
from cvl_sweep.spec import components, variants
from cvl_sweep.spec.loading.load import load_spec
from cvl_sweep.utils.source_digest import compute_source_digest
from tests.samples import OBJECTIVE, build_record
from tests.simulation import build_controller, build_spec, finish_trial, simulate_sweep

METHODS = """\
from cvl_sweep.methods.erm import Erm

SCALE = 1


class First(Erm):
    def __init__(self, config, task, focus=2.0):
        self.scale = SCALE


class Second(Erm):
    pass
"""


def select_trial(results):
    return select_best_trial(results.rows, results.objective)


def get_model_path(row):
    return Path(f"sweep/trials/{row['trial']}/model.safetensors")


@pytest.fixture
def write_methods(monkeypatch):
    """Writes `edited_methods.py`, and forgets its import as a new process would."""

    def forget_import():
        sys.modules.pop("edited_methods", None)
        importlib.invalidate_caches()
        components.load_component_class.cache_clear()
        components.get_used_keys.cache_clear()
        variants.get_argument_defaults.cache_clear()

    def write(source):
        Path("edited_methods.py").write_text(source)
        forget_import()

    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    forget_import()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sweep.trials=99", None),
        ("search.method.M={low: 1, high: 999}", None),
        ("search.train.lr=[1e-2, 1e-3]", None),
        ("resources.max_concurrent=1", None),
        ("data=moved", None),
        ("sweep.objective=val/accuracy", None),
        ("data_fingerprint=other", "data has fingerprint other"),
        ("train.lr=0.5", "train.lr is 0.5, and was 0.01"),
        ("search.train.lr=[1e-3]", "train.lr is searched"),
        ("method.exogenous=swap", "method.exogenous is swap, and was prior"),
        ("method.M=3", "method.M is fixed"),
        ("search.method.warmup=[auto, 4]", "no epoch to train"),
        ("sweep.objective=val/swapped_accuracy", "did not log"),
        ("sweep.exclude=[3]", "lists trial 3, but the sweep has 3 trials"),
    ],
)
def test_which_changes_may_resume(change, message):
    simulate_sweep(build_spec("sweep.trials=3"))
    content = Path("sweep/journal.jsonl").read_bytes()
    if message is None:
        assert not any(record.excluded for record in build_controller(build_spec(change)).records)
        return
    with pytest.raises(UserError, match=message):
        build_controller(build_spec(change))
    assert Path("sweep/journal.jsonl").read_bytes() == content


def test_changed_variant_is_refused():
    simulate_sweep(build_spec("variants={a: {method.power: 1}}", "sweep.trials=3"))
    with pytest.raises(UserError, match=r"variants.a: method.power is 3.0, and was 1.0"):
        build_controller(build_spec("variants={a: {method.power: 3}}"))


def test_unset_keys_keep_recorded_values():
    first = build_spec("method.power=3", "sweep.sampler=random", "sweep.trials=4")
    simulate_sweep(first.with_default_objective("val/accuracy"))
    results = simulate_sweep(build_spec().with_default_objective("val/harmonic_accuracy"))
    assert (results.objective, results.changes) == ("val/accuracy", [])
    assert [row["method.power"] for row in results.rows[2:]] == [3] * 6
    assert load_spec("sweep/spec.yaml").sweep.sampler == "random"


def test_narrowed_range_leaves_out_trials_outside_it():
    options = ["sweep.confirm=1", "sweep.scheduler=none", "sweep.include=[{method.mix_rate: 1}]"]
    assert select_trial(simulate_sweep(build_spec(*options)))["trial"] == 0
    results = simulate_sweep(build_spec(*options, "search.method.mix_rate={low: 0, high: 0.7}"))
    selected = select_trial(results)
    assert selected["method.mix_rate"] <= 0.7
    assert [row["role"] for row in results.rows if row["repeats"] == selected["trial"]] == [
        "confirm"
    ]
    assert "method.mix_rate is outside the search space" in results.changes[0]
    assert get_model_path(results.rows[0]).exists()
    assert select_trial(simulate_sweep(build_spec(*options)))["trial"] == 0


def test_included_point_outside_range_stays_eligible():
    spec = build_spec("sweep.include=[{method.M: 500}]")
    simulate_sweep(spec)
    assert select_trial(simulate_sweep(spec))["method.M"] == 500


def test_point_added_to_finished_sweep_is_trained_once():
    simulate_sweep(build_spec())
    for _ in range(2):
        rows = simulate_sweep(build_spec("sweep.include=[{method.M: 7}]")).rows
        assert [(row["method.M"], row["state"]) for row in rows[8:]] == [(7, "complete")]


def test_excluded_trial_stays_out_until_list_is_cleared():
    best = select_trial(simulate_sweep(build_spec("sweep.scheduler=none")))["trial"]
    simulate_sweep(build_spec(f"sweep.exclude=[{best}]"))
    results = simulate_sweep(build_spec())
    assert select_trial(results)["trial"] != best
    assert results.changes == [f"Trial {best} is left out, as sweep.exclude lists it."]
    assert select_trial(simulate_sweep(build_spec("sweep.exclude=[]")))["trial"] == best


def test_new_objective_never_reuses_another_epochs_files():
    before = select_trial(simulate_sweep(build_spec("sweep.scheduler=none", "sweep.refit=true")))
    spec = build_spec("sweep.objective=val/accuracy")
    results = simulate_sweep(spec)
    after = select_trial(results)
    assert (before["best_epoch"], after["best_epoch"]) == (3, 1)
    assert after["trial"] != before["trial"]
    assert f"from {OBJECTIVE} to val/accuracy" in results.changes[0]
    assert not get_model_path(before).exists()
    assert not get_model_path(after).exists()
    assert all(row["excluded"] for row in results.rows if row["role"] == "refit")

    assert select_trial(simulate_sweep(spec, retrain=True)) == after
    assert get_model_path(after).exists()
    assert select_trial(simulate_sweep(build_spec(f"sweep.objective={OBJECTIVE}"))) == before
    assert get_model_path(before).exists()


def test_whole_test_scores_stay_with_their_epoch():
    record = replace(build_record(0, [0.2, 0.9]), objective=OBJECTIVE)
    last_epoch = replace(record.history[1], best_metrics={"test/accuracy": 0.123})
    record = replace(record, history=(record.history[0], last_epoch))
    assert record.find_best_epoch(OBJECTIVE).metrics["test/accuracy"] == 0.123
    assert record.find_best_epoch("test/accuracy").metrics["test/accuracy"] == 0.8


def test_new_sweep_starts_from_best_settings():
    best = select_trial(simulate_sweep(build_spec(), "old"))
    Path("bare.yaml").write_text("data: other\ntrain.epochs: 6\nsearch: {method.M: [1, 2]}")
    specs = {
        "longer": build_spec("train.epochs=6", "sweep.start_from=old"),
        "bare": load_spec("bare.yaml", overrides=["sweep.start_from=old"]),
    }
    results = {name: simulate_sweep(spec, name) for name, spec in specs.items()}
    Path("old").rename("gone")
    for name, spec in specs.items():
        assert all(results[name].rows[0][key] == best[key] for key in build_spec().search)
        assert results[name].changes == ["The sweep started from the best settings of old."]
        assert simulate_sweep(spec, name).rows == results[name].rows


def test_argument_can_be_searched_if_default_is_in_range(write_methods):
    write_methods(METHODS)
    options = ["method.name=edited_methods:First", "model.backbone=gru"]
    simulate_sweep(build_spec(*options))
    with pytest.raises(UserError, match=r"focus is searched over 3\.0, and was 2\.0"):
        build_controller(build_spec(*options, "search.method.args.focus=[3]"))
    results = simulate_sweep(build_spec(*options, "search.method.args.focus=[2, 3]"))
    assert [row["method.args.focus"] for row in results.rows[1:]] == [2, 3]


def test_editing_one_method_invalidates_only_its_trials(write_methods):
    contest = "search.method.name=['edited_methods:First', 'edited_methods:Second']"
    write_methods(METHODS)
    rows = simulate_sweep(build_spec(contest)).rows
    write_methods(METHODS.replace("pass", '"""Documented."""  # And commented.'))
    assert simulate_sweep(build_spec(contest)).rows == rows

    write_methods(METHODS.replace("SCALE = 1", "SCALE = 2"))
    with pytest.raises(UserError, match=r"code of edited_methods:First, so.*--retrain"):
        build_controller(build_spec(contest))
    simulate_sweep(build_spec(contest), retrain=True)
    results = simulate_sweep(build_spec(contest))
    old_rows = [row for row in results.rows if row["excluded"]]
    assert [row["variant"] for row in old_rows + results.rows[6:]] == ["edited_methods:First"] * 4
    for row, expected in ((old_rows[0], "SCALE = 1"), (results.rows[-1], "SCALE = 2")):
        directory = find_code_directory(get_model_path(row).parent)
        assert expected in (directory / "edited_methods.py").read_text()


def test_failed_trial_retries_with_fixed_code(write_methods):
    write_methods(METHODS)
    controller = build_controller(build_spec("method.name=edited_methods:First"))
    for trial in [controller.start_next_trial() for _ in range(2)]:
        finish_trial(controller, trial)
    controller.on_failure(controller.start_next_trial().number, "It broke.")
    write_methods(METHODS.replace("SCALE = 1", "SCALE = 2"))
    rows = simulate_sweep(build_spec("method.name=edited_methods:First"), retry_failed=True).rows
    assert [(row["epochs"] > 0, row["excluded"]) for row in rows] == [(True, None)] * 4


def test_new_builtin_version_is_refused_only_for_that_method(monkeypatch):
    simulate_sweep(build_spec("method.name=lmh"))
    simulate_sweep(build_spec(), "other")
    methods = components.COMPONENTS["method"]
    monkeypatch.setitem(methods, "lmh", methods["lmh"]._replace(version=99))
    assert not build_controller(build_spec(), "other").has_work()
    with pytest.raises(UserError, match="code of lmh"):
        build_controller(build_spec("method.name=lmh"))


@pytest.mark.parametrize(
    "statement", ["from .losses import f", "from . import losses as f", "from .losses import *"]
)
def test_digest_follows_imports_from_sibling_modules(statement):
    Path("lab").mkdir()
    Path("lab/method.py").write_text(f"{statement}\nclass Mine:\n    loss = f\n")
    digests = set()
    for value in (1, 2):
        Path("lab/losses.py").write_text(f"def f():\n    return {value}\n")
        digests.add(compute_source_digest(Path(), "lab.method:Mine"))
    assert len(digests) == 2
