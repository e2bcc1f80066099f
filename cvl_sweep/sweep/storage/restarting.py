"""Handles failed and stale trials. A restart discards the trial's epochs."""

from collections.abc import Sequence
from dataclasses import replace

from cvl_sweep.errors import RunError
from cvl_sweep.results.directory import MODEL, SweepDirectory, delete_checkpoint
from cvl_sweep.results.record import Record
from cvl_sweep.results.selection import select_finalists
from cvl_sweep.sweep.storage.state import SweepState

# Stored journals identify aborted trials by this text, so it must not change.
ABORTED_REASON = "The sweep stopped, as its first trials all failed."
# If this many first trials all fail, so would the rest. Twins come late, so with them no control
# is among the first trials, and a wide range of `train.lr` can make several in a row diverge.
MAX_INITIAL_FAILURES, MAX_INITIAL_FAILURES_WITH_TWINS = 3, 10


def check_initial_trials(
    records: Sequence[Record], count: int, directory: SweepDirectory
) -> RunError | None:
    """Returns the error that aborts a sweep whose first `count` trials failed, with no success."""
    failures = [item for item in records[:count] if item.state == "failed" and not item.is_outdated]
    if not 0 < count == len(failures) or any(item.state == "complete" for item in records):
        return None
    return RunError(
        "The sweep stopped, as its first trials all failed:\n"
        + "".join(f"  trial {record.number}: {record.reason}\n" for record in failures)
        + f"Any tracebacks are in {directory.log}. Once the cause is fixed, run the same command "
        "with --retry-failed. If the fix changes a setting, choose another --out."
    )


def has_failed(record: Record) -> bool:
    """Whether the trial failed, or was aborted because others did."""
    return record.state == "failed" or record.reason == ABORTED_REASON


def restart_trial(
    state: SweepState, directory: SweepDirectory, number: int, *, is_retraining: bool = False
) -> None:
    delete_checkpoint(directory.get_trial_directory(number))
    state.restart(number, is_retraining=is_retraining)


def settle_running_trials(state: SweepState, directory: SweepDirectory, objective: str) -> None:
    """Stops the unfinished trials that are left out, and restarts those of another objective."""
    for record in [record for record in state.records if record.state == "running"]:
        if record.excluded:
            reason = f"It is left out, as {record.excluded}."
            state.update(replace(record, state="stopped", reason=reason, paused=False))
        elif record.objective != objective:  # Its stored weights are another epoch's.
            restart_trial(state, directory, record.number, is_retraining=record.is_retraining)


def retrain_finalists(state: SweepState, directory: SweepDirectory, objective: str) -> int:
    """Restarts the finalists that lack the weights of their best epoch, and counts them."""
    numbers = [row["trial"] for row in select_finalists(state.rows, objective)]
    numbers += [row["trial"] for row in state.rows if row["repeats"] in numbers]
    numbers = [
        number
        for number in numbers
        if state.records[number].state == "complete"
        and not state.records[number].excluded
        and not (directory.get_trial_directory(number) / MODEL).exists()
    ]
    for number in numbers:
        restart_trial(state, directory, number, is_retraining=True)
    return len(numbers)
