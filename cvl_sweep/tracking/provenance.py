"""Collects the command, code, packages, hardware and data with which a sweep runs."""

import platform
import shlex
import shutil
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from cvl_sweep.data.store.store import Manifest
from cvl_sweep.errors import redact_credentials
from cvl_sweep.tracking.version import get_code_version
from cvl_sweep.utils.gpus import get_driver, list_visible_gpus
from cvl_sweep.utils.relocation import normalize_path


def collect_provenance(
    sweep_directory: Path, store_location: str, manifest: Manifest
) -> dict[str, Any]:
    """Returns a JSON-serialisable description of this run, without credentials.

    Environment variables and git remotes are never read, as they often hold secrets.
    """
    program = Path(sys.argv[0])
    is_cli = program.name == "cvl-sweep" or program.parts[-2:] == ("cvl_sweep", "__main__.py")
    arguments = ["cvl-sweep", *sys.argv[1:]] if is_cli else sys.orig_argv
    return {
        "started_at": time.time(),
        "command": shlex.join(map(redact_credentials, arguments)),
        "working_directory": str(Path.cwd()),
        "sweep_directory": str(normalize_path(sweep_directory)),
        **collect_environment(),
        "store": describe_store(store_location, manifest),
    }


def collect_environment() -> dict[str, Any]:
    """Returns the entries of a provenance record that describe the software and the machine."""
    driver = get_driver()
    return {
        "cvl_sweep": get_code_version(),
        "git": _read_git_state(),
        "python": platform.python_version(),
        "packages": _list_package_versions(),
        "hardware": {
            "system": f"{platform.system()} {platform.release()} {platform.machine()}",
            "processor": _read_processor_name(),
            "cpu_count": psutil.cpu_count(),
            "memory_gib": round(psutil.virtual_memory().total / 2**30),
            "gpus": [gpu.name for gpu in list_visible_gpus()],
            "gpu_driver": driver.version if driver else None,
        },
    }


def describe_store(location: str, manifest: Manifest) -> dict[str, Any]:
    return {
        "location": redact_credentials(location),
        "fingerprint": manifest.fingerprint,
        "build": _redact_values(manifest.provenance),
    }


def _redact_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {redact_credentials(key): _redact_values(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_values(item) for item in value]
    return redact_credentials(value) if isinstance(value, str) else value


def _list_package_versions() -> dict[str, str]:
    versions: dict[str, str] = {}
    # Importing Ray puts its vendored packages on the path, which must not change the record.
    paths = [path for path in sys.path if Path(path).name != "thirdparty_files"]
    for distribution in metadata.distributions(path=paths):  # In import order: the first counts.
        fields = distribution.metadata
        if "Name" in fields:
            versions.setdefault(fields["Name"].lower().replace("_", "-"), fields["Version"])
    return dict(sorted(versions.items()))


def _read_git_state() -> dict[str, Any] | None:
    """Returns the commit of the working directory's repository, if it has one."""
    if not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    description = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    commit, _, suffix = description.partition("-")
    return {"commit": commit, "modified": bool(suffix)} if commit else None


def _read_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")  # On Linux, `platform.processor` gives only the architecture.
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, None) or platform.processor()
