"""`stop` and `enqueue`: against a simulated driver, and then against real Ray."""

import signal
import subprocess
from pathlib import Path

import pytest

from cvl_sweep.results.epoch import Epoch
from cvl_sweep.results.table import read_epochs, read_results
from cvl_sweep.sweep.storage import commands
from cvl_sweep.utils.locks import acquire_lock
from cvl_sweep.utils.signals import defer_signals
from tests.processes import (
    TIMEOUT_SECONDS,
    assert_mlflow_matches,
    build_command,
    build_set_options,
    read_rows,
    start_process,
    wait_until,
)
from tests.samples import write_spec
from tests.simulation import (
    build_controller,
    build_spec,
    drive_sweep,
    finish_trial,
    generate_metrics,
    simulate_sweep,
)


@pytest.fixture
def controller(monkeypatch):
    """A sweep in which trials 0 to 2 are complete, and trial 3 has run one epoch."""
    monkeypatch.setattr(commands, "_POLL_INTERVAL_SECONDS", 0)
    controller = build_controller(build_spec("sweep.confirm=1"))
    for _ in range(3):
        finish_trial(controller, controller.start_next_trial())
    trial = controller.start_next_trial()
    controller.on_epoch(trial.number, Epoch(1, generate_metrics(trial, 1), 1, 0), {})
    controller.publish()
    return controller


def test_commands_reach_running_driver(cli, controller):
    with acquire_lock(controller.directory.lock):
        assert cli("stop", "sweep", "--trial", 3).out == "Trial 3 stops after its epoch.\n"
        assert cli("enqueue", "sweep", "--set", "method.M=7").out == "The trial starts next.\n"
    controller.tick()
    finish_trial(controller, controller.records[3])
    rows = drive_sweep(controller).rows
    assert (rows[3]["state"], rows[3]["epochs"]) == ("stopped", 2)
    assert "stop --trial" in rows[3]["reason"]
    assert rows[4]["method.M"] == 7
    assert len(rows) == 8 + 1 + 2
    assert not list(controller.directory.commands.iterdir())


def test_commands_without_driver_apply_at_next_resume(cli, controller):
    for arguments in (["stop"], ["stop", "--finish"], ["enqueue", "--set", "method.M=7"]):
        assert "next resume" in cli(*arguments, "sweep").out
    paused = build_controller(spec := build_spec("sweep.confirm=1"))
    assert not paused.has_work()
    paused.finish()
    assert "`cvl-sweep stop` paused" in paused.messages[-1]
    results = simulate_sweep(spec)
    assert [row["role"] for row in results.rows[3:]] == ["search"] * 2 + ["confirm"] * 2
    assert (results.rows[3]["state"], results.rows[4]["method.M"]) == ("stopped", 7)
    assert (results.ended, results.planned) == (7, 7)
    assert "--finish" in results.search_end_reason
    assert cli("stop", "sweep").assert_refused("finished already")
    extended = simulate_sweep(build_spec("sweep.trials=9"))
    assert sum(row["role"] != "confirm" for row in extended.rows) == 9 + 1


def test_enqueued_trial_survives_kill_and_runs_once(cli, controller):
    assert cli("enqueue", "sweep", "--set", "method.M=7").code == 0
    [path] = controller.directory.commands.iterdir()
    content = path.read_bytes()
    controller.tick()
    controller.start_next_trial()
    path.write_bytes(content)  # As if the driver died before it deleted the file.
    assert [row["method.M"] for row in simulate_sweep(build_spec()).rows].count(7) == 1


def test_bad_commands_are_refused_and_change_nothing(cli, controller):
    keys = ("model.backbone", "method.M", "method.gamma", "method.mix_rate")
    tried = build_set_options(*(f"{key}={controller.records[2].settings[key]}" for key in keys))
    for arguments, phrase in [
        (["stop", "--trial", 9], "has no trial 9. The unfinished trials are 3."),
        (["stop", "--trial", -1], "has no trial -1"),
        (["stop", "--trial", 2], "trial 2 has ended already"),
        (["stop", "--trial", 3, "--finish"], "cannot be combined"),
        (["enqueue"], "--set KEY=VALUE"),
        (["enqueue", "--set", "method.M=500"], "outside the search space (1 to 100"),
        (["enqueue", "--set", "train.lr=0.5"], "does not search it"),
        (["enqueue", "--set", "method.name=lmh"], "outside the search space"),
        (["enqueue", "--set", "method.gama=0.1"], "Did you mean method.gamma?"),
        (["enqueue", "--set", "method.M=2", "--variant", "x"], "no such variant"),
        (["enqueue", *tried], "trial 2 has these settings already"),
    ]:
        assert cli(*arguments, "sweep").assert_refused(phrase)
    assert cli("stop", "absent").assert_refused("not a sweep directory")
    assert not controller.directory.commands.exists()
    assert cli("stop", "sweep").code == 0
    assert cli("stop", "sweep").assert_refused("has this request already")


def test_sigterm_waits_for_report():
    events = []
    original = signal.signal(signal.SIGTERM, lambda *_: events.append("signal"))
    try:
        with defer_signals():
            signal.raise_signal(signal.SIGTERM)
            events.append("report")
    finally:
        signal.signal(signal.SIGTERM, original)
    assert events == ["report", "signal"]


@pytest.mark.cluster
def test_real_sweep_is_steered_and_resumed_without_loss(cli, small_store):
    directory = Path("sweeps/tiny")
    settings = ["train.epochs=15", "sweep.scheduler=none", "sweep.confirm=1", "model.backbone=gru"]
    settings += ["resources.max_concurrent=1", "resources.cpus_per_trial=1"]
    command = build_command("run", write_spec(small_store), *build_set_options(*settings))

    def run_sweep(steer):
        with start_process(command, stdout=subprocess.PIPE, text=True) as driver:
            steer()
            output = driver.communicate(timeout=TIMEOUT_SECONDS)[0]
        assert driver.returncode == 0, output
        assert all(row["state"] != "running" for row in read_rows(directory))
        return read_epochs(directory).select(["trial", "epoch", "seconds"]).to_pylist()

    def stop_trial_and_pause():
        wait_until((directory / "trials/1").exists)
        assert cli("stop", directory, "--trial", 1).code == 0
        wait_until((directory / "trials/2").exists)
        assert cli("stop", directory).code == 0

    def enqueue_and_pause():
        wait_until((directory / ".lock").exists)
        assert cli("enqueue", directory, "--set", "method.M=7").code == 0
        wait_until((directory / "trials/3").exists)
        assert cli("stop", directory).code == 0

    def finish_early():
        assert cli("stop", directory, "--finish").code == 0

    snapshots = list(map(run_sweep, (stop_trial_and_pause, enqueue_and_pause, finish_early)))
    assert all(epoch in snapshots[-1] for epoch in (*snapshots[0], *snapshots[1]))
    results = read_results(directory)
    assert results.ended == results.planned < 8 + 2
    assert "stop --trial" in results.rows[1]["reason"]
    assert [row["method.M"] for row in results.rows if row["role"] == "search"].count(7) == 1
    assert [(row["role"], row["epochs"]) for row in results.rows[-2:]] == [("confirm", 15)] * 2
    assert [run["started_at"] < run["ended_at"] for run in results.runs] == [True] * 3
    assert_mlflow_matches(directory)
