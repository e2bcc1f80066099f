"""What release 0.1.0 stored must keep working. `make_archive.py` describes the archive."""

import json
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType
from safetensors import safe_open

from cvl_sweep import api
from cvl_sweep.api.running import resolve_spec
from cvl_sweep.data.store.synthetic import build_synthetic
from tests.processes import (
    assert_mlflow_matches,
    build_set_options,
    get_mlflow_runs,
    read_rows,
    run_command,
)
from tests.released.archive import extract_project
from tests.simulation import simulate_sweep

FINISHED, INTERRUPTED = "sweeps/finished", "sweeps/interrupted"


@pytest.fixture(autouse=True)
def _extract_project(tmp_path):
    extract_project(tmp_path)


def test_store_and_sweeps_open(cli):
    assert cli("data", "inspect", "data/tiny", "--json").json["images"] == 150
    finished = cli("status", FINISHED, "--json").json
    assert (finished["counts"]["complete"], finished["counts"]["failed"]) == (3, 1)
    assert finished["selected"]["trial"] in (1, 3)
    assert cli("status", INTERRUPTED, "--json").json["state"] == "interrupted"
    for directory in (FINISHED, INTERRUPTED):
        assert cli("report", directory).code == 0
        assert Path(directory).name in Path(directory, "report.html").read_text()


def test_stored_model_predicts(cli):
    question_count = cli("data", "inspect", "data/tiny", "--json").json["questions"]["test"]
    assert cli("predict", FINISHED, "--json").json["answers"] == question_count
    predictions = json.loads(Path("predictions.json").read_text())
    assert len({prediction["question_id"] for prediction in predictions}) == question_count


def test_stored_sweep_keeps_its_defaults_and_can_be_steered(cli):
    assert "next resume" in cli("stop", INTERRUPTED, "--trial", 2).out
    assert "next resume" in cli("enqueue", INTERRUPTED, "--set", "method.M=7").out
    spec = resolve_spec("interrupted.yaml").with_default_objective("val/accuracy")
    results = simulate_sweep(spec, INTERRUPTED)
    assert (results.objective, results.changes) == ("val/shifted_accuracy", [])
    assert (results.rows[2]["state"], results.rows[3]["method.M"]) == ("stopped", 7)
    assert results.rows[3]["method.warmup"] == 1


def test_stored_trial_spec_follows_move_and_refuses_rebuilt_store():
    Path("moved").mkdir()
    for name in ("data", "sweeps"):
        Path(name).rename(f"moved/{name}")
    path = f"moved/{FINISHED}/trials/1/spec.yaml"
    assert resolve_spec(path).data == str(Path("moved/data/tiny").absolute())
    shutil.rmtree("moved/data/tiny")
    build_synthetic(Path("moved/data/tiny"), images=130)
    with pytest.raises(api.UserError, match="rebuilt"):
        resolve_spec(path)


def test_interrupted_sweep_resumes_from_checkpoint():
    with safe_open(f"{INTERRUPTED}/trials/2/checkpoint.safetensors", "np") as file:
        checkpoint = json.loads(file.metadata()["cvl_sweep"])
    assert 1 < checkpoint["epoch"] == read_rows(INTERRUPTED)[2]["epochs"] + 1 < 8
    run_command("run", "interrupted.yaml")
    assert [(row["state"], row["epochs"]) for row in read_rows(INTERRUPTED)] == [
        ("complete", 8)
    ] * 4
    # The journal lacked the checkpoint's epoch. Training it again would measure another speed.
    epochs = [row for row in api.load(INTERRUPTED).epochs().to_pylist() if row["trial"] == 2]
    speed = "train/questions_per_second"
    assert epochs[checkpoint["epoch"] - 1][speed] == checkpoint["metrics"][speed]
    assert_mlflow_matches(INTERRUPTED, "interrupted")


def test_finished_sweep_extends_and_retries_failed_trial():
    stored_rows = read_rows(FINISHED)
    _, stored_runs = get_mlflow_runs("sweeps", "finished")
    output = run_command(
        "run", "finished.yaml", *build_set_options("sweep.trials=5"), "--retry-failed"
    ).stdout
    assert "Retrying 1 of 4 trials" in output
    new_rows = read_rows(FINISHED)
    assert [row["state"] for row in new_rows] == ["complete"] * 5
    assert new_rows[2]["method.M"] == stored_rows[2]["method.M"]
    for trial_number in (0, 1, 3):
        assert stored_rows[trial_number].items() <= new_rows[trial_number].items()

    assert_mlflow_matches(FINISHED, "finished")
    client = MlflowClient(f"sqlite:///{Path.cwd()}/sweeps/mlflow.db")
    [deleted] = client.search_runs([stored_runs[2].info.experiment_id], "", ViewType.DELETED_ONLY)
    assert deleted.info.run_id == stored_runs[2].info.run_id
