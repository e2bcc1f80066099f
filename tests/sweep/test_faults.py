"""Sweeps on a real Ray, with killed processes and failing trials."""

import os
import pty
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from cvl_sweep.sweep.storage.journal import Journal
from tests.processes import (
    TIMEOUT_SECONDS,
    assert_mlflow_matches,
    build_command,
    build_set_options,
    drop_volatile_columns,
    find_running_row,
    have_ended,
    read_rows,
    run_command,
    start_process,
    wait_until,
)
from tests.samples import (
    generate_regions,
    generate_vqa_records,
    write_regions,
    write_spec,
    write_vqa,
)

DIRECTORY = "sweeps/tiny"
LONG_TRIALS = build_set_options(
    "train.epochs=20", "sweep.trials=6", "sweep.scheduler=none", "sweep.sampler=random"
)
TWO_SLOTS = build_set_options("resources.max_concurrent=2", "resources.cpus_per_trial=1")


@pytest.mark.cluster
def test_kills_do_not_lose_repeat_or_change_trials(cli, small_store):
    arguments = ["run", write_spec(small_store), *LONG_TRIALS, *TWO_SLOTS]
    with start_process(build_command(*arguments), stdout=subprocess.DEVNULL) as sweep:
        worker = wait_until(lambda: find_running_row(DIRECTORY))["worker"]
        children = {process.pid: process for process in sweep.children(recursive=True)}
        [cache] = [
            process
            for process in children.values()
            if "FeatureCache" in " ".join(process.cmdline())
        ]
        cache.kill()
        children[int(worker.rpartition(":")[2])].kill()
        assert cli(*arguments).assert_refused(DIRECTORY)
        assert cli("status", DIRECTORY, "--json").json["state"] == "running"
        wait_until(lambda: find_running_row(DIRECTORY, 2))
        assert sum(row["state"] == "running" for row in read_rows(DIRECTORY)) <= 2
        assert cli("report", DIRECTORY).code == 0
        children = sweep.children(recursive=True)
        sweep.kill()
        wait_until(lambda: have_ended(children))
    assert cli("status", DIRECTORY, "--json").json["state"] == "interrupted"

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        with start_process(build_command(*arguments), stdout=subprocess.DEVNULL) as sweep:
            earlier_rows = read_rows(DIRECTORY)
            wait_until(lambda earlier_rows=earlier_rows: read_rows(DIRECTORY) != earlier_rows)
            children = sweep.children(recursive=True)
            sweep.send_signal(signal_number)
            assert sweep.wait() == 128 + signal_number
            wait_until(lambda children=children: have_ended(children))

    Path(DIRECTORY, "report.html").unlink()
    with start_process(build_command(*arguments), stdout=subprocess.PIPE, text=True) as sweep:
        wait_until(lambda: any(child.name() == "gcs_server" for child in sweep.children()))
        children = sweep.children(recursive=True)
        sweep.terminate()  # Ray is still starting.
        assert "Interrupted" in sweep.communicate(timeout=TIMEOUT_SECONDS)[0]
        assert sweep.returncode == 128 + signal.SIGTERM
        wait_until(lambda: have_ended(children))
    assert Path(DIRECTORY, "report.html").exists()

    assert "Resuming" in run_command(*arguments, *build_set_options("sweep.trials=7")).stdout
    assert [row["state"] for row in read_rows(DIRECTORY)] == ["complete"] * 7
    assert_mlflow_matches(DIRECTORY)
    run_command(*arguments, *build_set_options("sweep.trials=7"), "--out", "other/unbroken")
    assert drop_volatile_columns(read_rows(DIRECTORY)) == drop_volatile_columns(
        read_rows("other/unbroken")
    )


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("process_name", "message"), [("raylet", "Ray has stopped"), ("gcs_server", "ended abruptly")]
)
def test_ray_crash_is_reported_and_fails_no_trial(small_store, process_name, message):
    short_timeouts = {
        "RAY_gcs_rpc_server_reconnect_timeout_s": "10",
        "RAY_health_check_period_ms": "1000",
    }
    arguments = build_command(
        "run", write_spec(small_store), *LONG_TRIALS, *build_set_options("train.epochs=9999")
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with start_process(arguments, env=os.environ | short_timeouts, **options) as sweep:
        wait_until(lambda: find_running_row(DIRECTORY))
        children = sweep.children(recursive=True)
        next(process for process in sweep.children() if process.name() == process_name).kill()
        output, _ = sweep.communicate(timeout=TIMEOUT_SECONDS)
        wait_until(lambda: have_ended(children))
    assert sweep.returncode == 1
    assert message in output
    assert "Traceback" not in output
    assert all(row["state"] == "running" or row["paused"] for row in read_rows(DIRECTORY))


def test_diverging_or_raising_trial_does_not_affect_others(small_store):
    include = "[{train.lr: 1e30}, {}, {method.M: 2}]"
    overrides = build_set_options(
        "search.train.lr=[1e-2]", f"sweep.include={include}", "sweep.trials=6"
    )
    Path(DIRECTORY).mkdir(parents=True)
    Journal(Path(DIRECTORY, "journal.jsonl"))
    Path(DIRECTORY, "trials/4/model.safetensors").mkdir(parents=True)  # Saving it will raise.
    result = run_command(
        "run", write_spec(small_store), *overrides, *build_set_options("resources.max_concurrent=1")
    )
    rows = read_rows(DIRECTORY)
    assert [row["trial"] for row in rows if row["state"] == "failed"] == [0, 4]
    assert "NaN in epoch 1" in rows[0]["reason"]
    assert "IsADirectoryError" in rows[4]["reason"]
    assert "Trial 0 failed" in result.stdout
    assert "Traceback" in Path(DIRECTORY, "sweep.log").read_text()
    assert len({row["worker"] for row in rows if row["worker"]}) == 1
    assert_mlflow_matches(DIRECTORY)


def test_sweep_aborts_with_reasons_if_first_trials_fail(small_store):
    reader, terminal = pty.openpty()
    arguments = build_command(
        "run", write_spec(small_store), *build_set_options("train.lr=1e30", "sweep.trials=50")
    )
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "80"}
    terminal_output = b""
    with start_process(
        arguments, stdout=terminal, stderr=subprocess.PIPE, env=environment
    ) as sweep:
        os.close(terminal)
        with suppress(OSError):
            while chunk := os.read(reader, 65536):
                terminal_output += chunk
        assert sweep.wait() == 1
        message = sweep.stderr.read().decode()
    os.close(reader)
    assert "first trials all failed" in message
    assert "NaN" in message
    assert "Traceback" not in message
    assert b"\x1b[" in terminal_output
    assert b"of 50 trials ended" in terminal_output
    assert b"backbone" in terminal_output
    assert len(read_rows(DIRECTORY)) < 10 + psutil.cpu_count()
    assert_mlflow_matches(DIRECTORY)


@pytest.mark.cluster
def test_test_labels_do_not_affect_any_decision(cli):
    write_regions("f.h5", generate_regions(range(300)))
    train = write_vqa("train", *generate_vqa_records(range(250)))
    questions, _ = generate_vqa_records(range(250, 300))
    rows_by_seed = []
    for seed in (0, 1):
        test = write_vqa("test", questions, generate_vqa_records(range(250, 300), seed=seed)[1])
        cli(
            "data",
            "import",
            "--train",
            *train,
            "--test",
            *test,
            "--features",
            "f.h5",
            "--out",
            f"s{seed}",
        )
        overrides = build_set_options("resources.max_concurrent=1", "resources.cpus_per_trial=1")
        overrides += build_set_options("sweep.trials=14", "sweep.confirm=1")
        # Without a range of learning rates, the scores would tie and no trial be pruned.
        lr_range = build_set_options("search.train.lr={low: 1e-4, high: 1e-1, log: true}")
        run_command("run", write_spec(f"s{seed}"), *overrides, *lr_range, "--out", f"sweeps/{seed}")
        rows_by_seed.append(read_rows(f"sweeps/{seed}"))
    first, second = rows_by_seed
    assert {row["state"] for row in first} == {"complete", "stopped"}
    assert [row["role"] for row in first[-2:]] == ["confirm"] * 2
    assert [row["test/accuracy"] for row in first] != [row["test/accuracy"] for row in second]
    assert drop_volatile_columns(first, ["test/", "bound/"]) == drop_volatile_columns(
        second, ["test/", "bound/"]
    )
