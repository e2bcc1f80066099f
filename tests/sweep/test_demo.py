"""The bundled demo, run once under real Ray, and the files that it writes."""

import json
import re
import shutil
from pathlib import Path

import pytest

from cvl_sweep import __version__, api
from cvl_sweep.results.table import read_epochs
from cvl_sweep.utils.machine import count_usable_cpus
from tests.browser import needs_chromium, open_report
from tests.processes import (
    assert_mlflow_matches,
    get_mlflow_runs,
    read_rows,
    run_command,
)
from tests.samples import BUNDLED_SPEC, OBJECTIVE

NAME = "vqacp-demo"
METRICS = [
    *("train/loss", "train/loss_variance", "train/questions_per_second"),
    *("weights/mean", "weights/clipped_share", "weights/effective_n"),
    *("val/accuracy", OBJECTIVE, "test/accuracy", "test/accuracy_other", "test/risk"),
    "bound/in_distribution",
    *(
        f"bound/{name}{suffix}"
        for name in ("theorem4", "bernstein", "certificate")
        for suffix in ("", "_gap", "_ratio", "_holds")
    ),
]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    root = tmp_path_factory.mktemp("demo")
    return root / "sweeps" / NAME, run_command("run", BUNDLED_SPEC, "--demo", cwd=root)


def test_selected_trial_beats_control(cli, demo):
    status = cli("status", demo[0], "--json").json
    assert (status["state"], status["synthetic"], len(status["trials"])) == ("finished", True, 12)
    assert status["selected"]["test/accuracy"] >= status["control"]["test/accuracy"] + 0.05
    assert "Gain over ERM" in cli("status", demo[0]).out


def test_output_is_plain_text_with_conclusion(demo):
    directory, process = demo
    assert process.stderr == ""
    assert not re.search(r"\x1b|INFO|WARNING|pid=", process.stdout)
    for phrase in (
        "(synthetic data)",
        "Selected by",
        "Gain over prior removal",
        "Test risk",
        "cvl-sweep ui sweeps/",
    ):
        assert phrase in process.stdout
    assert len(re.findall(r"(?m)^trial \d+ \(", process.stdout)) == 12
    assert "Started a local Ray" in (directory / "sweep.log").read_text()


def test_table_has_every_metric_and_reason(demo):
    table = read_rows(demo[0])
    for row in table:
        assert all(row[name] is not None for name in [*METRICS, "method.M", "seconds"])
        assert row["epochs"] == {"complete": 6, "stopped": 2}[row["state"]]
        assert row["state"] == "complete" or "ranked" in row["reason"]
    controls = [row for row in table if row["role"] == "control"]
    assert [(row["model.backbone"], row["method.mix_rate"], row["epochs"]) for row in controls] == [
        ("gru", 0, 6),
        ("lstm", 0, 6),
    ]


def test_later_trials_load_shared_warmup(demo):
    first_epochs = read_epochs(demo[0]).to_pandas().query("epoch == 1")
    assert len(first_epochs) == 12
    assert first_epochs["train/loss"].nunique() == 2
    # A rate is never the same twice, unless it is of the same pass.
    assert first_epochs["train/questions_per_second"].nunique() < 12 or count_usable_cpus() >= 12
    assert not (demo[0] / ".warm-ups").exists()


def test_mlflow_has_every_metric_of_every_epoch(demo):
    directory, _ = demo
    assert_mlflow_matches(directory, NAME)
    client, runs = get_mlflow_runs(directory.parent, NAME)
    fingerprint = json.loads((directory / "synthetic/dataset.json").read_text())["fingerprint"]
    for row, run in zip(read_rows(directory), runs, strict=True):
        assert float(run.data.params["method.M"]) == row["method.M"]
        assert run.data.tags["data.fingerprint"] == fingerprint
        assert run.data.tags["code.version"].startswith(__version__)
        assert "synthetic" in run.info.run_name
        assert row["model.backbone"] in run.info.run_name
        best = {name: run.data.metrics.get(f"best/{name}") for name in METRICS}
        assert best == {name: row[name] if row["state"] == "complete" else None for name in METRICS}
        assert run.inputs.dataset_inputs[0].dataset.digest == fingerprint[:32]
    for name in METRICS:
        assert len(client.get_metric_history(runs[0].info.run_id, name)) == 6


def test_run_writes_only_to_output_directory(demo):
    directory, _ = demo
    assert [path.name for path in directory.parent.parent.iterdir()] == ["sweeps"]
    assert sorted(path.name for path in directory.parent.iterdir()) == [
        "mlflow-artifacts",
        "mlflow.db",
        NAME,
    ]
    assert {path.name for path in directory.glob("trials/*/*")} == {
        "spec.yaml",
        "model.safetensors",
        "calibration.parquet",
        "tradeoff.parquet",
        "predictions.parquet",
    }


def test_trial_spec_reproduces_trial(demo):
    directory, _ = demo
    last_number = [row["trial"] for row in read_rows(directory) if row["state"] == "complete"][-1]
    metrics = json.loads(
        run_command("train", directory / f"trials/{last_number}/spec.yaml", "--json").stdout
    )
    recorded = get_mlflow_runs(directory.parent, NAME)[1][last_number].data.metrics
    del metrics["train/questions_per_second"]
    assert metrics == {name: recorded[name] for name in metrics}


def test_incomparable_spec_is_refused_and_changes_nothing(cli, demo):
    def read_contents():
        return {path: path.read_bytes() for path in demo[0].parent.rglob("*") if path.is_file()}

    before = read_contents()
    changes = ["--set", "model.hidden=32", "--set", "train.lr=0.1"]
    outcome = cli("run", BUNDLED_SPEC, "--demo", "--out", demo[0], *changes)
    assert outcome.assert_refused("model.hidden is 32, and was 64", "train.lr", "--out")
    assert read_contents() == before


def test_copied_directory_rebuilds_table_and_mlflow_without_ray(demo):
    copy = Path(shutil.copytree(demo[0], "odd name%20?#/copy"))
    for name in ("trials.parquet", "sweep.log"):
        (copy / name).unlink()
    run_command("run", BUNDLED_SPEC, "--demo", "--out", copy)
    assert read_rows(copy) == read_rows(demo[0])
    assert "Ray" not in (copy / "sweep.log").read_text()
    assert_mlflow_matches(copy.parent.rename("plain") / "copy", NAME)


@needs_chromium
def test_report_opens_offline_and_draws_trials(demo):
    finished_count = sum(row["state"] == "complete" for row in read_rows(demo[0]))
    with open_report(demo[0] / "report.html") as page:
        assert "points" in page.locator(".conclusion").inner_text()

        def count_marks(chart, mark_type="symbol"):
            return page.locator(
                f"figure[data-name='{chart}'] .role-mark.mark-{mark_type} path"
            ).count()

        assert count_marks("bounds") == 3 * finished_count
        assert count_marks("trade-off", "line") == 2
        assert count_marks("effect-method.M") == 20
        assert count_marks("bounds-by-gamma", "line") == 3
        assert count_marks("bounds-by-n", "line") == 3
        assert count_marks("loss-variance", "line") == 2
        for figure in page.locator("figure").all():
            assert "(synthetic data)" in figure.text_content()
            assert figure.locator(".role-mark path").count()


def test_bounds_are_recomputed_from_stored_results(cli, demo):
    sweep = api.load(demo[0])
    best = sweep.conclusion.selected
    grid = sweep.bounds([best["method.M"]], [best["method.gamma"]]).to_pylist()
    [recomputed] = [row for row in grid if row["trial"] == best["trial"]]
    assert recomputed["certificate"] == pytest.approx(best["bound/certificate"])
    explained = cli("bound", demo[0], "--json").json
    assert explained["bounds"]["theorem4"] == pytest.approx(best["bound/theorem4_common"])
    assert "(synthetic data)" in cli("bound", demo[0]).out
    assert len(sweep.epochs()) == sum(sweep.trials()["epochs"].to_pylist())
    assert cli("report", demo[0], "--out", "page.html", "--export", "paper").code == 0
    assert Path("paper/loss-variance.pdf").read_bytes().startswith(b"%PDF")
    assert len(Path("paper/bound-grid.csv").read_text().splitlines()) == 1 + 49 * len(grid)
    tables = [file for file in Path("paper").glob("[!.]*") if file.suffix != ".pdf"]
    assert len(tables) >= 37
    assert [file.name for file in tables if "synthetic data" not in file.read_text()] == []


def test_directory_with_foreign_files_is_refused(cli):
    shutil.copy(BUNDLED_SPEC, "spec.yaml")
    assert cli("run", "spec.yaml", "--demo", "--out", ".").assert_refused("another --out")
    assert Path("spec.yaml").read_text() == BUNDLED_SPEC.read_text()


def test_dry_run_shows_plan_and_writes_nothing(cli):
    outcome = cli("run", BUNDLED_SPEC, "--demo", "--dry-run")
    for line in (
        "epochs at most +72",
        r"at a time +\d+",
        r"\d+ MB of features",
        "disk +about",
    ):
        assert re.search(line, outcome.out)
    assert not list(Path().iterdir())
