"""Entries for models outside a sweep: prediction files, and the directories that `train` writes."""

import json
from pathlib import Path

import pyarrow.compute as pc

from cvl_sweep.data.scoring import score_predictions
from cvl_sweep.data.store.store import Store
from cvl_sweep.errors import UserError
from cvl_sweep.metrics import TEST_ACCURACY
from cvl_sweep.report.analysis.entries import Entry, Run
from cvl_sweep.report.analysis.stored_spec import read_stored_spec
from cvl_sweep.report.errors.questions import Questions
from cvl_sweep.results.directory import EPOCHS, SweepDirectory
from cvl_sweep.results.epoch import Epoch, find_best_epoch, format_type_name


def is_train_directory(directory: Path) -> bool:
    return (directory / EPOCHS).is_file() and not SweepDirectory(directory).table.exists()


def read_train_entry(directory: Path) -> Entry:
    """Returns the entry of a directory that `train` wrote, labelled with its path."""
    spec, path = read_stored_spec(directory), directory / EPOCHS
    try:
        content = json.loads(path.read_bytes())
        history = [Epoch(**fields) for fields in content["epochs"]]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path}: is damaged. Restore it, or train again.") from error
    if len(history) < (spec.settings.get("train.refit_epochs") or spec.settings["train.epochs"]):
        raise UserError(f"{directory}: has not finished. Run its `cvl-sweep train` command again.")
    best = find_best_epoch(history, spec.settings["sweep.objective"])
    row = {**spec.settings, "synthetic": content["synthetic"], **best.metrics}
    return Entry(str(directory), [Run(row, directory)])


def score_prediction_file(label: str, path: Path, store: Store, questions: Questions) -> Entry:
    """Returns the entry of a file that answers every test question exactly once."""
    predictions = score_predictions(store, path, subset=True)
    if missing_count := len(questions.test) - len(predictions):
        test_ids = questions.test["question_id"]
        is_answered = pc.is_in(test_ids, predictions["question_id"].combine_chunks())
        raise UserError(
            f"{path}: has no answer to {missing_count:,} of the {len(test_ids):,} test questions, "
            f"such as question {test_ids.filter(pc.invert(is_answered))[0]}. Answer every one."
        )
    scores = predictions["score"].to_numpy()
    row = {TEST_ACCURACY: float(scores.mean())} | {
        f"{TEST_ACCURACY}_{format_type_name(answer_type)}": accuracy
        for answer_type, accuracy in questions.compute_type_means(scores, "answer_type").items()
    }
    return Entry(label, [Run(row, external_predictions=predictions)])
