"""A process that outlives a crashed driver, to report the crash and end the driver's local Ray.

Ray ends a driver silently if it loses the head, and Ray's agents keep running for a minute.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def start_cleanup_process(
    crash_message: str, processes: Iterable[psutil.Process], temp_directory: str
) -> Iterator[None]:
    """The child detects this process's death by the end of its standard input."""
    pids = (str(process.pid) for process in processes)
    command = [sys.executable, "-P", "-m", __name__, crash_message, temp_directory, *pids]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as child:
        try:
            yield
        finally:
            child.kill()


def _clean_up_after_parent(crash_message: str, temp_directory: str, *pids: str) -> None:
    # Resolved before waiting, so that psutil detects a pid that is later reused.
    processes = [process for process in psutil.process_iter() if str(process.pid) in pids]
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(temp_directory, ignore_errors=True)
    print(crash_message)


if __name__ == "__main__":
    _clean_up_after_parent(*sys.argv[1:])
