"""Sweeps whose trials wait for the test, so that faults arrive at known points."""

import shutil
from pathlib import Path

from tests.processes import build_set_options, read_rows
from tests.samples import ROOT, write_spec

DIRECTORY = "sweeps/tiny"


def prepare_blocking_sweep(store, trial_count):
    """Returns the arguments of `run` for one control, and `trial_count` trials that block."""
    shutil.copy(ROOT / "tests/faulty.py", ".")
    for label in range(trial_count):
        Path(f"block-{label}").touch()
    include = ", ".join(f"{{method.args.label: {label}}}" for label in range(trial_count))
    overrides = build_set_options(
        *("method.name=faulty:Blocking", f"method.args.marker_directory={Path.cwd()}"),
        *("search.method.args.label=[0]", f"sweep.include=[{include}]", "model.backbone=gru"),
        *(f"sweep.trials={trial_count + 1}", "sweep.scheduler=none", "train.epochs=3"),
    )
    return [str(write_spec(store).absolute()), *overrides]


def list_blocked_rows():
    return [
        row
        for row in read_rows(DIRECTORY)
        if (row["role"], row["state"], row["epochs"]) == ("search", "running", 1)
    ]


def unblock_trials(labels):
    for label in labels:
        Path(f"block-{label}").unlink()
