"""The layout of a sweep's directory."""

from dataclasses import dataclass
from pathlib import Path

from cvl_sweep.utils.files import PARTIAL_SUFFIX
from cvl_sweep.utils.ownership import JOURNAL, LOCK

SPEC = "spec.yaml"
CHECKPOINT = "checkpoint.safetensors"  # The latest epoch with its optimiser, until the trial ends.
MODEL, CALIBRATION = "model.safetensors", "calibration.parquet"  # Of the best epoch.
TRADEOFF, PREDICTIONS = "tradeoff.parquet", "predictions.parquet"  # Of a finished trial.
HANG = ".hang"  # The stack trace of a worker that the watchdog ended.
EPOCHS = "epochs.json"  # Written by `train`, which has no journal.


@dataclass(frozen=True)
class SweepDirectory:
    path: Path

    @property
    def spec(self) -> Path:
        return self.path / SPEC

    @property
    def journal(self) -> Path:
        return self.path / JOURNAL

    @property
    def table(self) -> Path:
        return self.path / "trials.parquet"

    @property
    def epochs(self) -> Path:
        return self.path / "epochs.parquet"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def code(self) -> Path:
        return self.path / "code"

    @property
    def commands(self) -> Path:
        return self.path / "commands"

    @property
    def log(self) -> Path:
        return self.path / "sweep.log"

    @property
    def lock(self) -> Path:
        return self.path / LOCK

    @property
    def tune_state(self) -> Path:
        return self.path / ".tune"

    @property
    def warmup_cache(self) -> Path:
        return self.path / ".warm-ups"

    def get_trial_directory(self, number: int) -> Path:
        return self.path / "trials" / str(number)


def delete_checkpoint(trial_directory: Path) -> None:
    """Deletes the files that serve only to resume a trial: three quarters of its size."""
    for path in (
        trial_directory / CHECKPOINT,
        trial_directory / HANG,
        *trial_directory.glob(f".*{PARTIAL_SUFFIX}"),
        *trial_directory.glob(".tmp*"),
    ):
        path.unlink(missing_ok=True)
