"""File locks. None is left held by a process that was killed or by a host that went down."""

import _thread
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import BaseFileLock, FileLock, LeaseCompromise, SoftFileLease, Timeout

from cvl_sweep.errors import UserError

LEASE_SECONDS, HEARTBEAT_SECONDS = 30.0, 1.0


def _get_renewal_time(lock: Path) -> float | None:
    with suppress(FileNotFoundError):
        return lock.stat().st_mtime
    return None


def _interrupt_on_loss(compromise: LeaseCompromise) -> None:
    print(f"{compromise.lock_file} is no longer held by this run, which stops.", file=sys.stderr)
    _thread.interrupt_main()


def get_lock_path(path: Path) -> Path:
    """Returns a sibling of `path` to lock. On SMB, locking a file blocks other handles' writes."""
    return path.with_name(f"{path.name}.lock")


def try_local_lock(lock: Path) -> BaseFileLock | None:
    """Returns a held lock on a local disk, or None if it is taken. It needs no heartbeat."""
    try:
        return FileLock(lock, thread_local=False).acquire(timeout=0).lock
    except Timeout:
        return None


@contextmanager
def acquire_lock(lock: Path, *, busy: str | None = None) -> Iterator[None]:
    """Holds a lease, which works on any shared file system.

    A dead process on this host loses the lease at once, and another host when the lease expires.

    Args:
        lock: The path of the lock file.
        busy: If set, a live holder raises `UserError` with this message. Otherwise, it is awaited.
    """
    lease = SoftFileLease(
        lock,
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=HEARTBEAT_SECONDS,
        on_compromise=_interrupt_on_loss,
    )
    initial_renewal_time = _get_renewal_time(lock)
    while not lease.is_locked:
        try:
            lease.acquire(timeout=0.2)
        except Timeout:
            is_local = lease.owner and lease.owner.hostname == socket.gethostname()
            if busy and (is_local or _get_renewal_time(lock) not in (initial_renewal_time, None)):
                raise UserError(busy) from None
    try:
        yield
    finally:
        lease.release()


def is_locked(lock: Path) -> bool:
    owner, renewal_time = SoftFileLease(lock).owner, _get_renewal_time(lock)
    if owner is None or renewal_time is None or time.time() - renewal_time > LEASE_SECONDS:
        return False
    return owner.hostname != socket.gethostname() or psutil.pid_exists(owner.pid)
