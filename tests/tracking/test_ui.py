"""`ui` and the logged model, on a released project that has been moved."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import mlflow
import pytest
import requests

from cvl_sweep.cli.ui import _prepare_page
from cvl_sweep.data.store.store import Store
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.table import read_results
from cvl_sweep.tracking.location import get_tracking_uri
from cvl_sweep.tracking.provenance import collect_provenance
from tests.browser import needs_chromium, open_page
from tests.processes import (
    build_command,
    find_free_port,
    get_mlflow_runs,
    read_rows,
    start_process,
    wait_until,
)
from tests.released.archive import extract_project

FINISHED, INTERRUPTED = Path("sweeps/finished"), Path("sweeps/interrupted")


@pytest.fixture(autouse=True)
def _move_project(tmp_path, monkeypatch):
    extract_project(tmp_path / "old")
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new [1]"))


def synchronize(directory):
    """Returns the client, and the selected run of the experiment `finished`."""
    _prepare_page(get_tracking_uri(directory), [directory], 1)
    client, runs = get_mlflow_runs(directory.parent, "finished")
    return client, next((run for run in runs if "selected" in run.data.tags), None)


def predict_with_mlflow(directory, model_uri):
    store = Store.open(Path("data/tiny"))
    questions = store.read_questions().to_pandas().query("split == 'test'")
    features = list(store.open_regions().map()[questions.image_row])
    mlflow.set_tracking_uri(get_tracking_uri(directory))
    try:
        model = mlflow.pyfunc.load_model(model_uri)
    finally:
        mlflow.set_tracking_uri(None)
    return model, model.predict(questions[["question"]].assign(features=features))


def predict_with_cli(cli, *arguments):
    assert cli("predict", *arguments).code == 0
    return [item["answer"] for item in json.loads(Path("predictions.json").read_text())]


def test_released_model_loads_after_move(cli, tmp_path):
    """No command of ours runs between the move and the load."""
    [selected] = [
        run for run in get_mlflow_runs("sweeps", "finished")[1] if "selected" in run.data.tags
    ]
    _, answers = predict_with_mlflow(FINISHED, f"runs:/{selected.info.run_id}/model")
    assert answers == predict_with_cli(cli, FINISHED)
    assert not (tmp_path / "old").exists()


def test_copied_sweep_is_logged_with_model_signature_and_requirements(cli):
    copy = shutil.copytree(FINISHED, Path("elsewhere/copy"))
    synchronize(copy)
    client, selected = synchronize(copy)
    assert not Path("mlflow.db").exists()
    [logged] = client.search_logged_models([selected.info.experiment_id])
    model, predictions = predict_with_mlflow(copy, f"runs:/{selected.info.run_id}/model")
    assert predictions["answer"].tolist() == predict_with_cli(cli, copy)
    assert predictions["confidence"].between(0, 1).all()
    assert model.metadata.signature.outputs.input_names() == ["answer", "confidence"]
    assert predict_with_mlflow(copy, logged.model_uri)[1].equals(predictions)
    [requirements] = Path("elsewhere").glob("*/*/models/*/artifacts/requirements.txt")
    assert "cvl-sweep" in requirements.read_text()


def test_deleted_selected_run_stays_deleted_without_error():
    client, selected = synchronize(FINISHED)
    client.delete_run(selected.info.run_id)
    assert synchronize(FINISHED)[1] is None
    assert len(get_mlflow_runs("sweeps", "finished")[1]) == 3


def test_viewing_a_copy_adds_no_run_to_a_shared_store(tmp_path):
    uri = (tmp_path / "mlruns").as_uri()
    results = read_results(FINISHED)
    run = collect_provenance(FINISHED, "data/tiny", Store.open(Path("data/tiny")).manifest)
    replace(results, runs=[run]).write(SweepDirectory(FINISHED))
    copy = shutil.copytree(FINISHED, Path("mounted/finished"))
    assert _prepare_page(uri, [FINISHED], 1) == _prepare_page(uri, [copy], 1)
    assert len(get_mlflow_runs(".", "finished", mlflow.MlflowClient(uri))[1]) == 4


def test_directory_without_sweep_is_refused(cli):
    assert cli("ui", "nowhere").assert_refused("no MLflow store")
    assert cli("ui", FINISHED, "data").assert_refused("data: holds no sweep")


@contextmanager
def start_ui(*directories, **options):
    command = build_command("ui", *directories)
    with start_process(command, stdout=subprocess.PIPE, text=True, **options) as process:
        yield process, process.stdout.readline().split()[1]


@needs_chromium
def test_comparison_is_served_only_with_token():
    Path("random.py").write_text("open('executed', 'w')")
    environment = {**os.environ, "http_proxy": f"http://127.0.0.1:{find_free_port()}"}
    with start_ui(FINISHED, INTERRUPTED, env=environment) as (process, url):
        parts = urlsplit(url)
        endpoint = f"http://{parts.netloc}/api/2.0/mlflow/experiments/get?experiment_id=1"
        for suffix, status in (("", 403), ("&token=wrong", 403), (f"&{parts.query}", 200)):
            assert requests.get(endpoint + suffix).status_code == status
        listeners = [
            tuple(connection.laddr)
            for member in (process, *process.children(recursive=True))
            for connection in member.net_connections()
            if connection.status == "LISTEN"
        ]
        assert listeners == [("127.0.0.1", parts.port)]
        rows = read_rows(FINISHED) + read_rows(INTERRUPTED)
        with open_page(url, 1366, 768) as page:
            points = page.locator(".js-plotly-plot").first.locator(".scatterlayer .point")
            wait_until(lambda: points.count() == sum(row["state"] == "complete" for row in rows))
        process.terminate()
        assert process.wait() == 143
    assert not Path("executed").exists()
    assert "RUNNING" not in [run.info.status for run in get_mlflow_runs("sweeps", "interrupted")[1]]
