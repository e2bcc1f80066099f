"""Shell commands that continue a sweep, or start another from its spec."""

import shlex
from itertools import count
from pathlib import Path

from cvl_sweep.report.analysis.stored_spec import read_stored_spec
from cvl_sweep.results.directory import SweepDirectory


def format_resume_command(directory: Path, *overrides: str, flag: str = "") -> str:
    """Returns the command that resumes the sweep in `directory`, with KEY=VALUE `overrides`."""
    return _format_run_command(directory, directory, overrides) + (f" {flag}" if flag else "")


def format_new_sweep_command(directory: Path, suffix: str, *overrides: str) -> str:
    """Returns the command that runs the changed spec in an unused directory beside `directory`."""
    base = directory if directory.name not in ("", "..") else directory.resolve()
    names = (f"{base.name}-{suffix}" + (f"-{index}" if index > 1 else "") for index in count(1))
    output_directory = next(path for path in map(base.with_name, names) if not path.exists())
    if read_stored_spec(directory).settings.get("sweep.exclude"):
        overrides += ("sweep.exclude=[]",)  # Those trial numbers mean nothing in a new sweep.
    return _format_run_command(directory, output_directory, overrides)


def _format_run_command(directory: Path, output_directory: Path, overrides: tuple[str, ...]) -> str:
    words = [
        "cvl-sweep",
        "run",
        str(SweepDirectory(directory).spec),
        "--out",
        str(output_directory),
    ]
    return shlex.join([*words, *(word for override in overrides for word in ("--set", override))])
