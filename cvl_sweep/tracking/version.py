"""Identifies the version of cvl-sweep that produced a result."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

import cvl_sweep


@cache
def get_code_version() -> str:
    """Returns the release and, when run from a checkout, its commit."""
    root = Path(cvl_sweep.__file__).parent.parent
    commit = ""
    if (root / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        commit = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()
    return "+".join(filter(None, [cvl_sweep.__version__, commit]))
