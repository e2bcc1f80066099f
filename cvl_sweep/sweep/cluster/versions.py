"""Checks that every node runs the driver's code, without which trials are not comparable."""

from collections.abc import Callable

from cvl_sweep.errors import UserError


def create_version_probe() -> Callable[[], tuple[str, str]]:
    """Returns a closure, which Ray pickles by value, as a node may lack this module."""

    def get_host_and_version() -> tuple[str, str]:
        import hashlib
        import importlib.util
        import pathlib
        import socket

        if importlib.util.find_spec("cvl_sweep") is None:
            return socket.gethostname(), "none"
        package = importlib.import_module("cvl_sweep")
        sources = sorted(pathlib.Path(package.__path__[0]).rglob("*.py"))
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
        return socket.gethostname(), f"{package.__version__} (source {digest[:8]})"

    return get_host_and_version


def require_same_version(driver_version: str, hostname: str, node_version: str) -> None:
    if node_version != driver_version:
        raise UserError(
            f"The node {hostname} has cvl-sweep {node_version}, and this machine has "
            f"{driver_version}. Install the same version on every node, and run this again."
        )
