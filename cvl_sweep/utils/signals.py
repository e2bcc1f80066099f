"""Protects a block of code from termination signals."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def defer_signals() -> Iterator[None]:
    """Calls the Python handler of SIGINT, SIGTERM or SIGHUP only after the block has ended."""
    received: list[int] = []
    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    if callable(handler := signal.getsignal(signal_number)):
                        signal.signal(signal_number, lambda signum, _: received.append(signum))
                        stack.callback(signal.signal, signal_number, handler)
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
