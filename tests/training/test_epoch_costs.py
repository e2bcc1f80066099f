"""What a trial leaves out of most epochs: the whole test set, and large checkpoints."""

from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from cvl_sweep.errors import FeatureHolderError
from cvl_sweep.results.epoch import find_best_epoch
from cvl_sweep.training import checkpoint, inference, trial
from cvl_sweep.training.evaluation import evaluator
from cvl_sweep.training.warmup_cache import WarmupCache
from tests.training.trials import TrialRun, train_trial

SETTINGS = {"train.epochs": 4, "method.warmup": 0}


def enable_sampling(monkeypatch):
    monkeypatch.setattr(evaluator, "MAX_UNSAMPLED_COUNT", 200)
    monkeypatch.setattr(evaluator, "SAMPLE_COUNT", 100)


def get_best_metrics(run, objective):
    return find_best_epoch(run.history, objective).metrics | {"train/questions_per_second": 0}


# The loss falls, so as an objective it keeps the first epoch. A missing one keeps the latest.
@pytest.mark.parametrize(
    ("objective", "epoch_count", "expected_scorings"),
    [("train/loss", 2, [2]), ("train/loss", 4, [2]), ("none", 2, [2]), ("none", 4, [2, 4])],
)
def test_best_epoch_has_whole_test_metrics(
    dataset, monkeypatch, objective, epoch_count, expected_scorings
):
    whole = TrialRun(dataset, "whole", SETTINGS, objective).train_to(epoch_count)
    enable_sampling(monkeypatch)
    sampled = TrialRun(dataset, "sampled", SETTINGS, objective, decision_epochs=[2]).train_to(
        epoch_count
    )

    expected = get_best_metrics(whole, objective) | {"test/scored_fraction": 1}
    assert get_best_metrics(sampled, objective) == expected
    assert [epoch.number for epoch in sampled.history if epoch.best_metrics] == expected_scorings
    assert {epoch.metrics["test/scored_fraction"] for epoch in sampled.history} == {0.25}
    assert sampled.get_result()[1] == whole.get_result()[1]


def test_large_checkpoint_waits_for_interval(dataset, monkeypatch):
    expected = train_trial(dataset, "uninterrupted", 4, **SETTINGS)
    monkeypatch.setattr(trial, "MAX_CHEAP_CHECKPOINT_BYTES", 0)
    monkeypatch.setattr(trial, "CHECKPOINT_INTERVAL_SECONDS", 0)
    first = TrialRun(dataset, "resumed", SETTINGS).train_to(1)
    monkeypatch.setattr(trial, "CHECKPOINT_INTERVAL_SECONDS", 1e9)
    first.train_to(3)
    assert checkpoint.read_epoch(Path("resumed/checkpoint.safetensors")) == 1

    resumed = TrialRun(dataset, "resumed", SETTINGS, recorded=first.history).train_to(4)
    assert resumed.trained_epochs == [2, 3, 4]
    assert resumed.history[:3] == first.history
    assert resumed.get_result() == expected


def test_lost_best_model_is_retrained(dataset):
    first = TrialRun(dataset, "trial", SETTINGS, "train/loss").train_to(3)
    paths = [Path("trial", name) for name in ("model.safetensors", "calibration.parquet")]
    expected = [path.read_bytes() for path in paths]
    for path in paths:
        path.unlink()
    TrialRun(dataset, "trial", SETTINGS, "train/loss", recorded=first.history).train_to(4)
    assert [path.read_bytes() for path in paths] == expected


@pytest.mark.parametrize("file_format", [1, 2])
@pytest.mark.parametrize(
    ("first_precision", "second_precision"), [("float16", "float32"), ("float32", "float16")]
)
def test_checkpoint_of_other_resolved_precision_is_retrained(
    dataset, monkeypatch, file_format, first_precision, second_precision
):
    monkeypatch.setattr(checkpoint, "FORMAT", file_format)
    monkeypatch.setattr(
        inference, "select_fastest_dtype", lambda device: getattr(torch, first_precision)
    )
    first = TrialRun(dataset, "moved").train_to(2)
    assert TrialRun(dataset, "moved", recorded=first.history).train_to(3).trained_epochs == [3]
    monkeypatch.setattr(
        inference, "select_fastest_dtype", lambda device: getattr(torch, second_precision)
    )
    moved = TrialRun(dataset, "moved", recorded=first.history).train_to(3)
    assert moved.trained_epochs == [1, 2, 3]
    assert moved.get_result()[1] == train_trial(dataset, "unmoved")[1]


def test_warmup_of_other_resolved_precision_is_not_shared(dataset, monkeypatch):
    for precision in ("float32", "float16"):
        monkeypatch.setattr(
            inference, "select_fastest_dtype", lambda _, name=precision: getattr(torch, name)
        )
        assert TrialRun(dataset, precision, warmup_cache=WarmupCache(Path(), 1)).train_to(
            1
        ).trained_epochs == [1]


@pytest.mark.parametrize("passing_count", [0, 1])
def test_epoch_on_untrusted_features_saves_no_model(dataset, monkeypatch, passing_count):
    run = TrialRun(dataset, "trial", SETTINGS, "none").train_to(1)
    outcomes = [None] * passing_count + [FeatureHolderError()]
    monkeypatch.setattr(dataset.features, "verify_source", Mock(side_effect=outcomes))
    with pytest.raises(FeatureHolderError):
        run.train_to(2)
    assert checkpoint.read_epoch(Path("trial/model.safetensors")) == 1
    assert checkpoint.read_epoch(Path("trial/checkpoint.safetensors")) == 1 + passing_count
