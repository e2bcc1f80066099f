import json
import os
import signal
import sys
from dataclasses import dataclass

import pytest
import torch
from hypothesis import HealthCheck, settings

from cvl_sweep.cli import main
from cvl_sweep.data.store.synthetic import build_synthetic
from cvl_sweep.tracking.client import configure_mlflow
from cvl_sweep.utils.hardware import disable_tf32
from tests.samples import SHARED

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")
configure_mlflow()
os.environ["HF_HUB_OFFLINE"] = "1"
if torch.cuda.is_available():
    disable_tf32()
else:
    os.environ["TRITON_INTERPRET"] = "1"  # Runs the GPU kernels on the CPU.
torch.set_num_threads(1)  # The tests are tiny, and run side by side.
os.environ["OMP_WAIT_POLICY"] = "passive"  # Spinning workers would starve the other tests.
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):  # Never a developer's own servers.
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public test data, ../shared/data, is absent")
    return SHARED


@pytest.fixture(scope="session")
def small_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("store") / "small"
    build_synthetic(directory, images=400)
    return directory


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def assert_refused(self, *phrases):
        assert self.code == 2, self.out + self.err
        assert "Traceback" not in self.err
        for phrase in phrases:
            assert phrase in self.err
        return True


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process. Sweeps, which start Ray, go through `tests.processes`."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cvl-sweep", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as raised:
            main()
        return Outcome(raised.value.code or 0, *capsys.readouterr())

    handlers = {
        signal_number: signal.getsignal(signal_number)
        for signal_number in (signal.SIGTERM, signal.SIGHUP)
    }
    yield run
    for signal_number, handler in handlers.items():
        signal.signal(signal_number, handler)
