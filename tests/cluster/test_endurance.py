"""Many kills, many trials, and a full disk."""

import random
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.processes import (
    TIMEOUT_SECONDS,
    assert_mlflow_matches,
    build_command,
    build_set_options,
    drop_volatile_columns,
    have_ended,
    read_rows,
    run_command,
    start_process,
    wait_until,
)
from tests.samples import ROOT, write_spec

pytestmark = pytest.mark.cluster
DIRECTORY, KILL_COUNT, EPOCH_COUNT = "sweeps/tiny", 20, 5


def read_weights(directory):
    paths = Path(directory).glob("trials/*/model.*")
    return {path.parent.name: path.read_bytes() for path in paths}


def test_twenty_kills_lose_nothing_and_repeat_at_most_one_epoch_per_trial(small_store):
    shutil.copy(ROOT / "tests/faulty.py", ".")
    overrides = build_set_options(
        *("method.name=faulty:EpochLogger", f"method.args.marker_directory={Path.cwd()}"),
        *("search.method.args.label={low: 0.0, high: 1.0}", f"train.epochs={EPOCH_COUNT}"),
        *("sweep.trials=32", "sweep.scheduler=none", "sweep.sampler=random"),
        *("resources.cpus_per_trial=1", "resources.max_concurrent=2"),
    )
    arguments = ["run", write_spec(small_store), *overrides]
    rng, journal = random.Random(0), Path(DIRECTORY, "journal.jsonl")

    def count_recorded_epochs():
        return journal.read_text().count("is_warmup") if journal.exists() else 0

    Path("throttle").touch()  # So that trials remain for the last kill, on any machine.
    for kill_index in range(KILL_COUNT):
        is_during_training, epoch_count = kill_index % 2 == 1, count_recorded_epochs()
        with start_process(build_command(*arguments), stdout=subprocess.DEVNULL) as sweep:
            if is_during_training:
                wait_until(lambda start=epoch_count: count_recorded_epochs() > start)
            time.sleep(rng.uniform(0, 1 if is_during_training else 6))
            children = sweep.children(recursive=True)
            assert sweep.poll() is None
            sweep.kill()
            wait_until(lambda children=children: have_ended(children))
    Path("throttle").unlink()
    run_command(*arguments)
    started_epochs = Path("started-epochs").read_text().splitlines()
    expected_count = EPOCH_COUNT * sum(row["role"] == "search" for row in read_rows(DIRECTORY))
    assert len(set(started_epochs)) == expected_count
    assert expected_count < len(started_epochs) <= expected_count + 2 * KILL_COUNT
    assert_mlflow_matches(DIRECTORY)
    run_command(*arguments, "--out", "other/unbroken")
    actual, expected = (read_rows(directory) for directory in (DIRECTORY, "other/unbroken"))
    assert drop_volatile_columns(actual) == drop_volatile_columns(expected)
    assert read_weights(DIRECTORY) == read_weights("other/unbroken")


def test_thousand_trials_keep_memory_flat_and_disk_bounded(small_store):
    overrides = build_set_options(
        "train.epochs=1", "train.batch_size=2000", "sweep.trials=1000", "sweep.sampler=random"
    )
    resident_bytes = {}
    with start_process(
        build_command("run", write_spec(small_store), *overrides), stdout=subprocess.DEVNULL
    ) as sweep:
        for trial_number in (300, 950):
            wait_until(lambda index=trial_number: Path(DIRECTORY, "trials", str(index)).exists())
            resident_bytes[trial_number] = sweep.memory_info().rss
        assert sweep.wait(TIMEOUT_SECONDS) == 0
    assert [row["state"] for row in read_rows(DIRECTORY)] == ["complete"] * 1000
    assert resident_bytes[950] < 1.25 * resident_bytes[300]
    assert len(list(Path(DIRECTORY).glob("trials/*/*.safetensors"))) == 2 + 5
    assert (
        sum(path.stat().st_size for path in Path(DIRECTORY).rglob("*") if path.is_file())
        < 30_000 * 1000
    )


def test_full_disk_stops_the_sweep_and_fails_no_trial(small_store):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    Path("disk").mkdir()
    script = """
        mount -t tmpfs -o size=2m tmpfs disk
        "$@" 2>first.err; echo $? >first.code
        mount -o remount,size=200m disk
        "$@" && cp -r disk sweeps
    """
    sweep = build_command(
        "run", write_spec(small_store), *build_set_options("model.hidden=64"), "--out", "disk/tiny"
    )
    subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", *sweep],
        check=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert Path("first.code").read_text() == "1\n"
    assert "the disk is full" in Path("first.err").read_text()
    assert "Traceback" not in Path("first.err").read_text()
    assert {row["state"] for row in read_rows(DIRECTORY)} == {"complete", "stopped"}
    assert_mlflow_matches(DIRECTORY)
