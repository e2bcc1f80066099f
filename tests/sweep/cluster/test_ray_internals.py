"""The private interfaces of Ray that `ray_internals` uses, against the installed Ray."""

import os
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest
from ray.exceptions import OutOfMemoryError, RayActorError

from cvl_sweep.sweep.cluster.ray_internals import report_evictions_as_actor_errors
from tests.processes import TIMEOUT_SECONDS
from tests.samples import ROOT

SESSION_SCRIPT = """
import gc, signal, threading, time
from cvl_sweep.sweep.cluster.environment import configure_ray
configure_ray(local=True)
import psutil, ray
from cvl_sweep.sweep.cluster.ray_internals import read_autoscaler_status
from cvl_sweep.sweep.cluster.session import connect_ray

def create_cycles(references):
    while references:
        cycle = [references.pop()]
        cycle.append(cycle)
        time.sleep(0.0002)

received = []
signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
with connect_ray(None, "It died."):
    signal.raise_signal(signal.SIGTERM)
    commands = [child.cmdline() for child in psutil.Process().children()]
    scripts = {word.rpartition("/")[2] for command in commands for word in command}
    assert "raylet" in scripts and not {"dashboard.py", "monitor.py"} & scripts, scripts
    assert any(" --minimal" in word for command in commands for word in command)

    group = ray.util.placement_group([{"CPU": 10_000}])
    while group.id.hex() not in (status := read_autoscaler_status()).pending_group_ids:
        time.sleep(0.05)
    assert not status.is_managed and status.version > status.processed_version
    assert status.idle_node_ids == {ray.get_runtime_context().get_node_id()}

    # Ray aborts if another thread collects an ObjectRef during the shutdown.
    stored = ray.put(0)
    references = [ray.ObjectRef(stored.binary()) for _ in range(50_000)]
    gc.set_threshold(1)
    threading.Thread(target=create_cycles, args=[references], daemon=True).start()
signal.raise_signal(signal.SIGTERM)
assert gc.isenabled() and len(received) == 2
"""


def test_local_session_with_accented_tmpdir_keeps_signal_handler_and_omits_dashboard():
    with tempfile.TemporaryDirectory(prefix="é", dir="/tmp") as temp_directory:
        result = subprocess.run(
            [sys.executable, "-c", SESSION_SCRIPT],
            env=os.environ | {"TMPDIR": temp_directory},
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
    assert result.returncode == 0, result.stderr


def test_tune_needs_evictions_reported_as_actor_errors():
    from ray.air.execution._internal.actor_manager import RayActorManager

    errors = []
    actor = SimpleNamespace(actor_id=0, _on_error=lambda actor, error: errors.append(error))
    task = SimpleNamespace(_tracked_actor=actor, _on_error=None)
    manager = SimpleNamespace(_failed_actor_ids=set(), _cleanup_actor=lambda tracked_actor: None)
    with report_evictions_as_actor_errors():
        RayActorManager._actor_task_failed(manager, task, OutOfMemoryError("low on memory"))
    assert [(type(error), str(error)) for error in errors] == [(RayActorError, "low on memory")]
    with pytest.raises(RuntimeError, match="unexpected exception"):
        RayActorManager._actor_task_failed(manager, task, OutOfMemoryError("low on memory"))


def test_no_other_module_imports_private_parts_of_ray():
    pattern = re.compile(r"(from|import) ray\S*\.(_|core\.generated)")
    paths = (ROOT / "cvl_sweep").rglob("*.py")
    assert [path.name for path in paths if pattern.search(path.read_text())] == ["ray_internals.py"]
