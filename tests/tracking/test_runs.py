"""What a running sweep logs to MLflow."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient
from mlflow.utils.validation import _validate_metric_name

from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.spec.space import Spec
from cvl_sweep.spec.sweep_config import SweepConfig
from cvl_sweep.tracking.entities import sanitize_key
from cvl_sweep.tracking.provenance import collect_provenance
from cvl_sweep.tracking.recorder import Recorder
from tests.processes import find_free_port, get_mlflow_runs
from tests.samples import OBJECTIVE, build_manifest, build_record

SPEC = Spec("tiny", "s3://key:secret@bucket/vqa", sweep=SweepConfig(objective=OBJECTIVE))


def log_records(uri, *records, sweep_id="one", directory="tiny", runs=()):
    """Returns the messages for the user."""
    messages, directory = [], SweepDirectory(Path(directory))
    directory.path.mkdir(exist_ok=True)
    directory.journal.write_text(sweep_id)
    arguments = uri, SPEC, sweep_id, build_manifest(), messages.append
    with Recorder(*arguments, directory=directory, runs=runs) as recorder:
        for record in records:
            recorder.track(record)
    return messages


def test_logging_again_adds_only_new_epochs(uri):
    assert log_records(uri, build_record(0, [0.1, 0.3])) == []
    complete = build_record(0, [0.1, 0.3, 0.2], state="complete")
    for _ in range(2):
        assert log_records(uri, complete, build_record(1, state="failed")) == []
    client, (first, second) = get_mlflow_runs(".")
    history = client.get_metric_history(first.info.run_id, OBJECTIVE)
    assert [(metric.step, metric.value) for metric in history] == [(1, 0.1), (2, 0.3), (3, 0.2)]
    assert first.data.metrics[f"best/{OBJECTIVE}"] == 0.3
    assert (first.info.status, second.info.status) == ("FINISHED", "FAILED")
    assert [item.dataset.name for item in first.inputs.dataset_inputs] == ["vqa"]
    assert (first.data.tags["variant"], first.data.tags["provenance.python"]) == ("cvl", "unknown")
    assert "secret" not in str(first)

    log_records(uri, build_record(0), sweep_id="another sweep of the same name")
    assert len(get_mlflow_runs(".")[1]) == 3


def test_interrupted_run_is_closed_and_its_duration_omits_the_pause(uri):
    log_records(uri, build_record(0, [0.1]))
    [run] = get_mlflow_runs(".")[1]
    assert (run.info.status, run.data.tags["state"]) == ("KILLED", "interrupted")
    record = build_record(0, [0.1, 0.2], state="complete")
    history = record.history[0], replace(record.history[1], ended_at=90_000.0)
    log_records(uri, replace(record, history=history, worker={"peak_memory_bytes": 2**30}))
    [run] = get_mlflow_runs(".")[1]
    assert (run.info.status, run.info.end_time - run.info.start_time) == ("FINISHED", 2000)
    assert run.data.metrics["peak_memory_bytes"] == 2**30


def test_run_has_provenance_without_credentials(uri, monkeypatch):
    monkeypatch.setattr("sys.argv", ["cvl-sweep", "run", "a b.yaml", f"--set=data={SPEC.data}"])
    provenance = collect_provenance(Path("tiny"), SPEC.data, build_manifest()) | {"started_at": 0}
    assert "secret" not in str({**provenance, "packages": None})
    log_records(uri, build_record(0), runs=[provenance])
    tags = get_mlflow_runs(".")[1][0].data.tags
    assert tags["provenance.command"] == "cvl-sweep run 'a b.yaml' --set=data=s3://bucket/vqa"
    assert "torch 2." in tags["provenance.packages"]


def test_copy_gets_its_own_runs_and_renamed_sweep_keeps_its_runs(uri):
    shared = build_record(0, [0.1], state="complete")
    log_records(uri, shared)
    shutil.copytree("tiny", "copy")
    log_records(uri, shared, build_record(1, [0.7], state="complete"), directory="copy")
    original_records = shared, build_record(1, [0.5], state="complete")
    log_records(uri, *original_records)
    Path("tiny").rename("renamed")
    log_records(uri, *original_records, directory="renamed")
    scores = {}
    for run in get_mlflow_runs(".")[1]:
        scores.setdefault(run.data.tags["sweep_id"], []).append(run.data.metrics[OBJECTIVE])
    assert scores.pop("one") == [0.1, 0.5]
    assert list(scores.values()) == [[0.1, 0.7]]


def test_metric_name_that_mlflow_rejects_is_logged(uri):
    record = build_record(0, [0.1], state="complete")
    record.history[0].metrics.update({"KL(q||p)": 1.0, "KL(q&&p)": 2.0})
    assert log_records(uri, record) == []
    metrics = get_mlflow_runs(".")[1][0].data.metrics
    assert sorted(value for key, value in metrics.items() if key.startswith("KL_")) == [1, 2]


@given(st.text("a./ |é\n", max_size=8) | st.text(min_size=300, max_size=300))
def test_sanitized_key_is_valid(name):
    _validate_metric_name(sanitize_key(name))


def test_file_store_is_supported(tmp_path):
    uri = (tmp_path / "mlruns").as_uri()
    assert log_records(uri, build_record(0, [0.1], state="complete")) == []
    [run] = get_mlflow_runs(".", client=MlflowClient(uri))[1]
    assert run.data.metrics[OBJECTIVE] == 0.1


@pytest.mark.parametrize("template", ["me:secret@127.0.0.1:{}", "127.0.0.1:{}?password=secret"])
def test_unreachable_server_gives_message_without_password(template, capsys):
    messages = log_records(f"http://{template.format(find_free_port())}", build_record(0, [0.1]))
    assert "Run the same command again" in messages[-1]
    assert "secret" not in " ".join([*messages, *capsys.readouterr()])


def test_retry_continues_after_failed_run_was_deleted(uri):
    log_records(uri, build_record(0, [0.9, 0.9], state="failed"))
    client, [failed] = get_mlflow_runs(".")
    client.delete_run(failed.info.run_id)  # As after a kill between deleting and creating.
    for record in (build_record(0, [0.1]), build_record(0, [0.1, 0.2], state="complete")):
        assert log_records(uri, replace(record, retry_count=1)) == []
    [retried] = get_mlflow_runs(".")[1]
    assert (retried.info.status, retried.data.tags["retry_count"]) == ("FINISHED", "1")
    history = client.get_metric_history(retried.info.run_id, OBJECTIVE)
    assert [metric.value for metric in history] == [0.1, 0.2]


def test_concurrent_sweeps_share_one_store(uri):
    records = [build_record(number, [0.1], state="complete") for number in range(4)]
    with ThreadPoolExecutor() as pool:
        messages = pool.map(
            lambda name: log_records(uri, *records, sweep_id=name, directory=name), "abc"
        )
        assert list(messages) == [[]] * 3
    assert len(get_mlflow_runs(".")[1]) == 12
