"""Ends a worker whose trial has hung, even inside C code, and records its stack trace."""

import faulthandler
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_REARM_FRACTION = 0.1  # Of the timeout. Rearming starts a thread, so not every batch does it.


@contextmanager
def start_watchdog(timeout_seconds: float, trace_path: Path) -> Iterator[Callable[[], None]]:
    """Yields the heartbeat function, which must be called at least every `timeout_seconds`."""
    rearm_seconds, armed_at = _REARM_FRACTION * timeout_seconds, -math.inf

    def send_heartbeat() -> None:
        nonlocal armed_at
        if math.isfinite(timeout_seconds) and time.monotonic() - armed_at > rearm_seconds:
            armed_at = time.monotonic()
            faulthandler.dump_traceback_later(timeout_seconds + rearm_seconds, file=file, exit=True)

    with trace_path.open("w") as file:
        try:
            send_heartbeat()
            yield send_heartbeat
        finally:
            faulthandler.cancel_dump_traceback_later()
