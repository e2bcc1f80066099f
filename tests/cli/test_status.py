from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.utils.locks import acquire_lock
from tests.released.archive import extract_project

INTERRUPTED = Path("sweeps/interrupted")


@pytest.fixture(autouse=True)
def _extract_project(tmp_path):
    extract_project(tmp_path)


def test_no_trial_is_running_after_kill(cli):
    status = cli("status", INTERRUPTED, "--json").json
    assert (status["state"], status["counts"]["running"]) == ("interrupted", 0)
    assert status["trials"][-1]["reason"] == "Interrupted."
    assert set(status["provenance"][0].values()) == {"unknown"}
    outcome = cli("status", INTERRUPTED)
    assert outcome.code == 0, outcome.err
    assert "running" not in outcome.out
    with acquire_lock(SweepDirectory(INTERRUPTED).lock):
        assert cli("status", INTERRUPTED, "--json").json["counts"]["running"] == 1


def test_parent_directory_lists_sweeps(cli):
    Path("sweeps/torn").mkdir()
    Path("sweeps/torn/trials.parquet").write_text("torn")
    sweeps = cli("status", "sweeps", "--json").json["sweeps"]
    assert [sweep["state"] for sweep in sweeps] == ["finished", "interrupted", "unreadable"]
    assert "sweeps/finished (synthetic" in cli("status", "sweeps").out
    assert cli("status", "data").assert_refused("not a sweep")


def test_watch_returns_when_driver_exits(cli, monkeypatch):
    with ExitStack() as driver:
        driver.enter_context(acquire_lock(SweepDirectory(INTERRUPTED).lock))
        monkeypatch.setattr(
            "cvl_sweep.cli.status.time", SimpleNamespace(sleep=lambda _: driver.close())
        )
        outcome = cli("status", INTERRUPTED, "--watch", "--json")
    assert "trials" in outcome.err
    assert outcome.json["state"] == "interrupted"
