"""The swapped-prior score, prior removal, and what a finished trial keeps."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from cvl_sweep import metrics as names
from cvl_sweep.cli import app
from cvl_sweep.data.store.store import Store
from cvl_sweep.results.epoch import Epoch, find_best_epoch
from cvl_sweep.results.files.predictions import read_predictions
from cvl_sweep.results.files.tradeoff import find_best_test_accuracy, read_trial_curve
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training.evaluation.prior_removal import AnswerPrior
from cvl_sweep.training.inputs.dataset import Dataset
from cvl_sweep.training.trial import Trial
from tests.samples import generate_questions, generate_regions, write_regions

SETTINGS = {"model.hidden": 16, "model.embedding": 8, "train.epochs": 3, "train.lr": 0.02}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """A store that is split by whole groups."""
    directory, questions = tmp_path_factory.mktemp("groups"), generate_questions(0)
    images = (np.arange(len(questions)) // 10).astype(str)
    table = questions.rename_columns({"modal_answer": "answer"}).append_column("image", [images])
    pq.write_table(table, directory / "questions.parquet")
    features = write_regions(directory / "features.h5", generate_regions(range(600)))
    options = ["--table", directory / "questions.parquet", "--features", features]
    options += ["--split", "changing-prior", "--out", directory / "store"]
    app(["data", "import", *map(str, options)], standalone_mode=False)
    return Dataset.load(Store.open(directory / "store"), torch.device("cpu"))


def run_trial(dataset, name, settings):
    Path(name).mkdir()
    config = TrialConfig.from_settings(SETTINGS | settings)
    trial = Trial(config, dataset, Path(name), names.VAL_HARMONIC)
    return trial, [trial.train_to_epoch(number) for number in range(1, config.train.epochs + 1)]


def compute_scores(trainer, split):
    """The full (questions, answers) matrix, by the formula in the manual."""
    logits = trainer.measure_questions(split, lambda batch: list(trainer.model(batch).T)).T
    log_prior = np.log(trainer.dataset.prior[split.types] + 0.01)
    return -np.logaddexp(0, -logits) - trainer.config.model.prior_removal * log_prior


def compute_reference_swapped(trainer, split, modal_labels):
    model, validation = trainer.dataset.swap_model, trainer.dataset.validation
    validation_scores, accuracies = compute_scores(trainer, validation), []
    biases = {t: validation_scores[validation.types == t].mean(0) for t in set(validation.types)}
    for row, scores in enumerate(compute_scores(trainer, split)):
        type_index, modal, accuracy = split.types[row], modal_labels[row], 0
        for swap, probability in zip(
            model.answers[type_index], model.probabilities[type_index], strict=True
        ):
            swapped = scores.copy()
            if modal >= 0:
                difference = biases[type_index][modal] - biases[type_index][swap]
                evidence = scores[modal] - biases[type_index][modal]
                swapped[modal] -= (1 - model.retained_fractions[type_index, modal]) * evidence
                swapped[modal] -= difference
                swapped[swap] += difference
            if modal < 0 or model.retained_fractions[type_index, modal]:
                accuracy += (
                    probability * split.scores[row] @ (split.labels[row] == swapped.argmax())
                )
        accuracies.append(accuracy)
    return np.array(accuracies), model.type_weights[split.types]


@pytest.mark.parametrize("prior_removal", [0, 0.8])
def test_swapped_metrics_match_reference(dataset, prior_removal):
    trial, history = run_trial(dataset, "trial", {"model.prior_removal": prior_removal})
    metrics, model = history[-1].metrics, dataset.swap_model
    accuracies, weights = compute_reference_swapped(
        trial.trainer, dataset.validation, model.validation_labels
    )
    forecast, accuracy = np.average(accuracies, weights=weights), metrics[names.VAL_ACCURACY]
    assert metrics[names.VAL_SWAPPED] == pytest.approx(forecast, abs=2e-3)
    assert metrics[names.VAL_SWAPPED] != pytest.approx(accuracy, abs=0.02)
    assert metrics[names.VAL_HARMONIC] == pytest.approx(
        2 * forecast * accuracy / (forecast + accuracy), abs=4e-3
    )

    accuracies, weights = compute_reference_swapped(
        trial.trainer, dataset.calibration, model.calibration_labels
    )
    sizes = np.bincount(dataset.calibration.images)[dataset.calibration.images]
    weights = weights * dataset.calibration_design.sampling.compute_weights(sizes) / sizes
    risk = 1 - np.average(accuracies, weights=weights)
    assert metrics[names.BOUND_SHIFTED_RISK] == pytest.approx(risk, abs=2e-3)
    assert risk <= metrics[names.BOUND_SHIFTED] <= 1
    assert metrics["bound/shifted_gap"] == metrics[names.BOUND_SHIFTED] - metrics[names.TEST_RISK]


def test_one_sided_yes_no_types_swap_with_the_missing_answer(dataset):
    model, yes, no = dataset.swap_model, *map(dataset.answers.index, ("yes", "no"))
    one_sided = [
        (type_index, missing)
        for type_index, prior in enumerate(dataset.prior)
        for present, missing in ((yes, no), (no, yes))
        if prior[present] > 0.99
    ]
    assert one_sided
    for type_index, missing in one_sided:
        assert (model.answers[type_index, 0], model.probabilities[type_index, 0]) == (missing, 1)


def test_curve_and_predictions_are_those_of_the_best_epoch(dataset):
    _, history = run_trial(dataset, "trial", {"model.prior_removal": 0.33})
    metrics = find_best_epoch(history, names.VAL_HARMONIC).metrics
    curve, predictions = read_trial_curve(Path("trial")), read_predictions(Path("trial"))
    index = curve.prior_removals.tolist().index(0.33)
    assert curve.validation.accuracies[index] == pytest.approx(metrics[names.VAL_ACCURACY])
    assert curve.test.accuracies[index] == pytest.approx(metrics[names.TEST_ACCURACY])
    assert np.mean(predictions["score"]) == pytest.approx(metrics[names.TEST_ACCURACY])
    assert curve.test.accuracies[0] < curve.test.accuracies.max()
    assert curve.validation.accuracies[0] > curve.validation.accuracies[-1]


def test_test_answers_change_no_validation_or_calibration_metric(dataset):
    test = dataset.tests["test"]
    split = replace(test.split, labels=(test.split.labels + 1) % len(dataset.answers))
    relabelled = replace(dataset, tests={"test": replace(test, split=split)})
    original, changed = (
        run_trial(data, name, {})[1][-1].metrics
        for name, data in (("original", dataset), ("changed", relabelled))
    )
    differing = {name for name in original if original[name] != changed[name]}
    assert names.TEST_ACCURACY in differing
    suffixes = ("_gap", "_ratio", "_holds", "_per_second")
    assert all(name.startswith("test/") or name.endswith(suffixes) for name in differing)


def test_warmup_epoch_is_never_the_result(dataset):
    _, history = run_trial(dataset, "trial", {"method.warmup": 2})
    assert [epoch.is_warmup for epoch in history] == [True, True, False]
    lucky = Epoch(1, {names.VAL_HARMONIC: 1.0}, 0, 0, is_warmup=True)
    assert find_best_epoch([lucky, *history[1:]], names.VAL_HARMONIC).number == 3


def test_early_epoch_cannot_win_a_swapped_objective(dataset):
    _, history = run_trial(dataset, "trial", {"method.name": "erm", "train.epochs": 4})
    perfect = dict.fromkeys([names.VAL_HARMONIC, names.VAL_ACCURACY], 1.0)
    history[1] = replace(history[1], metrics=perfect)
    assert find_best_epoch(history, names.VAL_HARMONIC).number in (3, 4)
    assert find_best_epoch(history[:2], names.VAL_HARMONIC).number == 2
    assert find_best_epoch(history, names.VAL_ACCURACY).number == 2


@pytest.mark.parametrize(("min_val", "expected"), [(0.3, 0.4), (0.35, 0.2), (0.9, 0.1)])
def test_control_curve_is_read_at_equal_or_higher_accuracy(min_val, expected):
    curve = np.array([0.5, 0.4, 0.3, 0.2]), np.array([0.1, 0.2, 0.4, 0.5])
    assert find_best_test_accuracy(*curve, min_val) == expected


def test_new_question_gets_its_longest_type():
    prior = AnswerPrior(["what", "what color", "is", "none of the above"], np.zeros((5, 2)))
    questions = ["What  color is it?", "what's that", "Island?", "WHAT colorful (thing)"]
    assert prior.find_types(questions).tolist() == [1, 0, 3, 0]
    assert prior.find_types(questions[:2], ["is", "unseen"]).tolist() == [2, 4]
