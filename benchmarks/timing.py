"""Measures the wall time and peak memory of a command."""

import subprocess
import sys
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float


def build_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "cvl_sweep", *map(str, arguments)]


# A child's peak memory starts from its parent's, so a small intermediate process starts it.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000)
sys.exit(code)
"""


def time_command(command: list[str]) -> Cost:
    result = subprocess.run(
        [sys.executable, "-c", _MEASURE, *command], capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr[-3000:]}")
    return Cost(*map(float, result.stdout.split()))
