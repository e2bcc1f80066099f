"""Uploads a sweep's report and model to the run of its selected trial."""

import json
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlflow import pyfunc
from mlflow.entities import LoggedModelOutput
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from cvl_sweep import __version__
from cvl_sweep.results.directory import MODEL, SweepDirectory
from cvl_sweep.results.files.trial_files import USER_CODE, find_final_trial
from cvl_sweep.results.record import Row
from cvl_sweep.results.table import find_code_directory
from cvl_sweep.tracking.experiment import TrackedSweep

_LOADER_MODULE = "cvl_sweep.predicting.mlflow_model"  # A name, so that the model holds no pickle.
_MODEL_NAME = "model"
_TRIAL_TAG = "model.trial"
# The extra brings what reads images and runs pretrained encoders.
_REQUIREMENTS = [f"cvl-sweep[extract]=={__version__}"]
_SIGNATURE = ModelSignature(
    Schema(
        [
            ColSpec("string", "question"),
            ColSpec("string", "question_type", required=False),
            # MLflow would refuse a `Path`, and check an array one number at a time.
            ColSpec(AnyType(), "image", required=False),
            ColSpec(AnyType(), "features", required=False),
        ]
    ),
    Schema([ColSpec("string", "answer"), ColSpec("double", "confidence")]),
)


def upload_artifacts(
    client: Any, run_id: str, sweep: TrackedSweep, selected: Row, rows: Sequence[Row]
) -> None:
    """The model is the selected trial's refit if it has one, and otherwise that trial's own."""
    directory = SweepDirectory(sweep.directory)
    if directory.report.exists():
        client.log_artifact(run_id, str(directory.report))
    if sweep.runs:
        client.log_text(run_id, json.dumps(list(sweep.runs), indent=1), "provenance.json")
    trial_number = find_final_trial(directory, selected, rows)
    run = client.get_run(run_id)
    # Version 0.1.0 wrote no trial tag, and always uploaded the selected trial's model.
    uploaded_trial = run.data.tags.get(_TRIAL_TAG, str(selected["trial"]))
    if "model" in run.data.tags and uploaded_trial == str(trial_number):
        return
    if (directory.get_trial_directory(trial_number) / MODEL).exists():
        with tempfile.TemporaryDirectory(prefix=".upload-", dir=directory.path) as temp_directory:
            model_directory = Path(temp_directory) / _MODEL_NAME
            _save_model(directory.get_trial_directory(trial_number), model_directory)
            _log_model(client, run, model_directory, trial_number)


def _save_model(trial_directory: Path, model_directory: Path) -> None:
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    pyfunc.save_model(
        model_directory,
        loader_module=_LOADER_MODULE,
        data_path=str(trial_directory / MODEL),
        pip_requirements=_REQUIREMENTS,
        signature=_SIGNATURE,
    )
    # Not `code_paths`, which MLflow puts on the import path before the user has named the class.
    if code_directory := find_code_directory(trial_directory):
        shutil.copytree(code_directory, model_directory / USER_CODE)


def _log_model(client: Any, run: Any, model_directory: Path, trial_number: int) -> None:
    """Logs it both as the run's artifact and as one of the experiment's logged models."""
    run_id, experiment_id = run.info.run_id, run.info.experiment_id
    query = f"name = '{_MODEL_NAME}' AND source_run_id = '{run_id}'"
    for outdated in client.search_logged_models([experiment_id], query):
        client.delete_logged_model(outdated.model_id)
    client.log_artifacts(run_id, str(model_directory), _MODEL_NAME)
    model_id = client.create_logged_model(
        experiment_id, _MODEL_NAME, run_id, tags={"trial": str(trial_number)}
    ).model_id
    client.log_model_artifacts(model_id, str(model_directory))
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
    client.set_tag(run_id, _TRIAL_TAG, str(trial_number))
    client.set_tag(run_id, "model", _MODEL_NAME)
