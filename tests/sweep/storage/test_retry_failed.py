"""`--retry-failed` over a real journal, with results supplied by the test."""

from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from cvl_sweep.errors import RunError, UserError
from cvl_sweep.results.directory import CHECKPOINT
from cvl_sweep.results.epoch import Epoch
from cvl_sweep.results.table import read_epochs
from cvl_sweep.sweep.storage.journal import FORMAT, Journal
from tests.samples import OBJECTIVE
from tests.simulation import (
    build_controller,
    build_spec,
    finish_trial,
    generate_metrics,
    simulate_sweep,
)

JOURNAL = Path("sweep/journal.jsonl")


def run_with_failures(spec, failing_numbers, **options):
    """The failing trials first record two epochs, with scores that no other trial reaches."""
    controller = build_controller(spec, **options)
    while controller.has_work():
        trial = controller.start_next_trial()
        if trial.number not in failing_numbers:
            finish_trial(controller, trial)
            continue
        for epoch in (1, 2):
            controller.on_epoch(
                trial.number,
                Epoch(epoch, generate_metrics(trial, epoch) | {OBJECTIVE: 9}, 1, 0),
                {},
            )
        controller.on_failure(trial.number, "It broke.")
    return controller.publish(final=True)


def test_retry_keeps_number_and_settings_and_discards_failed_epochs():
    spec = build_spec("sweep.sampler=random", "sweep.scheduler=none")
    failed = run_with_failures(spec, {1, 4})
    assert simulate_sweep(spec).rows == failed.rows
    Path("sweep/trials/4").mkdir()
    Path("sweep/trials/4", CHECKPOINT).touch()
    build_controller(spec, retry_failed=True)
    assert not Path("sweep/trials/4", CHECKPOINT).exists()
    assert run_with_failures(spec, {4}).count("failed") == 1

    extended = build_spec("sweep.sampler=random", "sweep.scheduler=none", "sweep.trials=10")
    assert (
        simulate_sweep(extended, retry_failed=True).rows
        == simulate_sweep(extended, "reference").rows
    )
    assert read_epochs(Path("sweep")) == read_epochs(Path("reference"))
    assert [record.retry_count for record in Journal(JOURNAL).records[:5]] == [0, 1, 0, 0, 2]
    study = optuna.load_study(
        study_name=None, storage=JournalStorage(JournalFileBackend(str(JOURNAL)))
    )
    assert sorted(trial.state.name for trial in study.trials) == ["COMPLETE"] * 10 + ["FAIL"] * 3


def test_asha_ignores_scores_of_failed_attempt():
    spec = build_spec(
        "sweep.trials=4", "sweep.include=[{method.mix_rate: 1}, {method.mix_rate: 0}]"
    )
    assert run_with_failures(spec, {0}).rows[3]["state"] == "stopped"
    assert simulate_sweep(spec, retry_failed=True).rows[0]["state"] == "complete"


def test_retried_trial_that_wins_is_confirmed():
    spec = build_spec("sweep.include=[{method.mix_rate: 1}]", "sweep.confirm=1")
    assert 0 not in [row["repeats"] for row in run_with_failures(spec, {0}).rows]
    results = simulate_sweep(spec, retry_failed=True)
    assert [row["state"] for row in results.rows if row["repeats"] == 0] == ["complete"]
    assert Path("sweep/trials/0/model.safetensors").exists()
    assert results.planned == len(results.rows)


def test_retry_survives_kill_at_any_journal_line():
    spec = build_spec("sweep.sampler=random", "sweep.scheduler=none", "sweep.trials=4")
    run_with_failures(spec, {0, 3})
    first_line_count = len(JOURNAL.read_bytes().splitlines())
    expected_rows = simulate_sweep(spec, retry_failed=True).rows
    lines = JOURNAL.read_bytes().splitlines(keepends=True)
    for line_count in range(first_line_count - 1, len(lines)):
        JOURNAL.write_bytes(b"".join(lines[:line_count]) + lines[line_count][:20])
        assert simulate_sweep(spec, retry_failed=True).rows == expected_rows
        assert [record.retry_count for record in Journal(JOURNAL).records] == [1, 0, 0, 1]


def test_retry_restarts_sweep_whose_first_trials_failed():
    controller = build_controller(spec := build_spec("sweep.sampler=random"))
    for trial in [controller.start_next_trial() for _ in range(4)][:3]:
        controller.on_failure(trial.number, "It broke.")
    with pytest.raises(RunError, match="--retry-failed"):
        controller.tick()
    assert controller.records[3].state == "stopped"
    build_controller(spec, retry_failed=True).tick()
    assert simulate_sweep(spec).rows == simulate_sweep(spec, "reference").rows


def test_newer_journal_format_is_refused():
    simulate_sweep(build_spec("sweep.trials=1"))
    JOURNAL.write_text(JOURNAL.read_text().replace(f'"format":{FORMAT}', '"format":99'))
    with pytest.raises(UserError, match="format version 99"):
        Journal(JOURNAL)
