"""Redirects the output of Ray, MLflow and the workers to a log file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

_STDERR = 2


@contextmanager
def redirect_logs(path: Path) -> Iterator[None]:
    """Code that already holds `sys.stdout`, such as the progress display, is unaffected."""
    sys.stderr.flush()
    original_descriptor = os.dup(_STDERR)
    with path.open("a", buffering=1, encoding="utf-8") as log:
        os.dup2(log.fileno(), _STDERR)  # Ray's C++ writes to the descriptor.
        try:
            # Logging handlers created in the block keep this stream, so it must stay open later.
            with redirect_stdout(sys.__stderr__), redirect_stderr(sys.__stderr__):
                yield
        finally:
            os.dup2(original_descriptor, _STDERR)
            os.close(original_descriptor)
