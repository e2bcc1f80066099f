"""Starts a local Ray for the duration of a sweep, or connects to an existing cluster."""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import psutil
import ray

from cvl_sweep.errors import UserError
from cvl_sweep.sweep.cluster.ray_internals import init_local_ray, init_ray
from cvl_sweep.sweep.cluster.recovery.orphan_cleanup import start_cleanup_process
from cvl_sweep.utils.machine import count_usable_cpus, pause_garbage_collection
from cvl_sweep.utils.signals import defer_signals

OBJECT_STORE_BYTES = 100 * 2**20  # Features never pass through it.
_MAX_TEMP_ROOT_LENGTH = 20  # Ray appends up to 68 characters, and a socket's path may have 103.
_CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connect_ray(address: str | None, crash_message: str) -> Iterator[None]:
    """Connects to the cluster at `address`, or starts a local Ray if it is None.

    `crash_message` is printed if this process dies inside the block.
    """
    if ray.is_initialized():
        raise UserError("Ray is already running in this process. Call ray.shutdown() first.")
    with ExitStack() as stack:
        temp_directory = stack.enter_context(
            tempfile.TemporaryDirectory(
                prefix="cvl", dir=get_temp_root(), ignore_cleanup_errors=True
            )
        )
        stack.callback(_shut_down_ray)
        earlier_children = set(psutil.Process().children(recursive=True))
        if address is None:
            with defer_signals():  # A partly started Ray would leak processes.
                init_local_ray(
                    temp_directory,
                    num_cpus=count_usable_cpus(),
                    object_store_memory=OBJECT_STORE_BYTES,
                )
        else:
            _join_cluster(address)
        ray_processes = set(psutil.Process().children(recursive=True)) - earlier_children
        stack.enter_context(start_cleanup_process(crash_message, ray_processes, temp_directory))
        yield


def get_temp_root() -> str:
    """Returns the system's temporary directory if Ray can put sockets in it, or else /tmp."""
    root = tempfile.gettempdir()
    return root if root.isascii() and len(root) <= _MAX_TEMP_ROOT_LENGTH else "/tmp"


def _shut_down_ray() -> None:
    # Tune leaves ObjectRefs in reference cycles. If another thread collects one during the
    # shutdown, Ray aborts the process.
    with defer_signals(), pause_garbage_collection():
        ray.shutdown()


def _join_cluster(address: str) -> None:
    hint = (
        "Give --address (or RAY_ADDRESS) as the head's HOST:PORT, or as auto on one of its nodes."
    )
    if "://" in address:
        raise UserError(f"Ray's client and dashboard addresses cannot run a sweep. {hint}")
    try:
        if address != "auto":  # ray.init would retry for many minutes.
            head = urlsplit(f"//{address}")
            endpoint = head.hostname, head.port or 0
            socket.create_connection(endpoint, timeout=_CONNECT_TIMEOUT_SECONDS).close()
        init_ray(address)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        # Ray raises AuthenticationError if no token is set, and an OSError if it is incorrect.
        if isinstance(error, ray.exceptions.AuthenticationError) or "AuthToken" in str(error):
            raise UserError(
                f"{address}: the cluster requires its token. "
                "Set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN."
            ) from error
        raise UserError(f"{address}: no Ray cluster answers there ({error}). {hint}") from error
