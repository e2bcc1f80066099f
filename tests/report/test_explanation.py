import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from cvl_sweep import api
from cvl_sweep.bounds import BOUNDS, Design, Examples, Sampling, compute_bounds
from cvl_sweep.data.store.calibration_file import read_calibration, write_calibration
from cvl_sweep.data.store.store import Store, compute_checksum
from cvl_sweep.report.analysis.explanation import explain_trial
from cvl_sweep.training.inputs.dataset import Dataset
from tests.report.sweeps import run_sweep
from tests.samples import write_spec
from tests.simulation import build_spec


def test_every_output_leads_with_the_same_bounds(cli):
    run_sweep(build_spec())
    selected, explanation = (
        api.load("sweep").conclusion.selected,
        cli("bound", "sweep", "--json").json,
    )
    assert selected["method.gamma"] != explanation["gamma"] == 0.05
    outputs = [
        cli("status", "sweep").out,
        cli("bound", "sweep").out,
        api.report("sweep").read_text(),
    ]
    for name in BOUNDS:
        value = selected[f"bound/{name}_common"]
        assert explanation["bounds"][name] == pytest.approx(value)
        assert sum(explanation["gap_parts"][name].values()) == pytest.approx(
            value - selected["test/risk"]
        )
        assert all(f"{value:.3f}" in output for output in outputs)
    assert explanation["tightest"]["certificate"] == pytest.approx(selected["bound/tightest"])
    types = {row["type"]: row for row in explanation["types"]}
    assert set(types) == {"yes/no", "other", "is", "what", "how"}
    assert types["yes/no"]["test_risk"] == pytest.approx(1 - selected["test/accuracy_yes_no"])


def test_bound_options_for_a_sweep(cli):
    run_sweep(build_spec())
    control = cli("bound", "sweep", "--trial", 0, "--clip", 2, "--gamma", 0.1, "--json").json
    examples = read_calibration(Path("sweep/trials/0/calibration.parquet"))
    assert control["bounds"] == vars(compute_bounds(examples, 2, 0.1))
    assert cli("bound", "sweep", "--trial", 99).assert_refused("no trial 99", "from 0 to 7")
    assert cli("bound", "sweep", "--max-group-size", 3).assert_refused("--max-group-size")
    assert cli("bound", "sweep/trials").assert_refused("not a sweep")
    Path("sweep/trials/0/calibration.parquet").write_text("truncated")
    assert cli("bound", "sweep", "--trial", 0).assert_refused("calibration.parquet", "damaged")


@pytest.mark.parametrize(
    ("n", "ratio", "test_risk", "expected"),
    [
        (100, 1.0, 0.3, "sampling slack .* would fall below 1 at n = "),
        (100, 3.5, 0.3, "sampling slack .* no n brings the bound below 1.* M = 1 would give"),
        (20_000, 1.0, None, "sampling slack .* at n = 80,000 images"),
        (20_000, 4.0, 0.3, "the weights .* M = 1 would give"),
        (20_000, 0.0, 0.3, "the weights .* below 1"),
        (20_000, 1.0, 0.9, "distribution shift"),
    ],
)
def test_advice_names_the_largest_term(n, ratio, test_risk, expected):
    loss, path = 1.0 * (np.arange(n) % 10 < 3), Path("sweep/trials/0/calibration.parquet")
    path.parent.mkdir(parents=True)
    write_calibration(path, Examples(loss, np.full(n, ratio), np.arange(n), Design(Sampling(1)), 4))
    row = {"trial": 0, "method.log_cover": 0, "test/risk": test_risk}
    assert re.search(expected, explain_trial(Path("sweep"), row).advice["theorem4"])


def test_format_1_bounds_are_recomputed_or_withheld(cli):
    recorded = run_sweep(build_spec(), calibration_format=1).rows
    status = cli("status", "sweep", "--json").json
    selected = status["selected"]
    path = Path(f"sweep/trials/{selected['trial']}/calibration.parquet")
    expected = compute_bounds(read_calibration(path), selected["method.M"], 0.05)
    assert selected["bound/theorem4_common"] == expected.theorem4
    assert recorded[selected["trial"]]["bound/theorem4_common"] != expected.theorem4
    assert status["control"].get("bound/certificate_reference") is None  # It has no ratios.
    assert "mean over images" in api.report("sweep").read_text()
    assert cli("bound", "sweep", "--trial", 0, "--json").json["caps"] == []
    path.unlink()
    assert "no valid bounds" in cli("status", "sweep").out
    assert "no valid bounds" in api.report("sweep").read_text()
    assert cli("bound", "sweep").assert_refused("no calibration.parquet")


def test_erm_records_ratios_ids_and_types(cli, small_store):
    options = ["--set", "train.epochs=1", "--set", "method.name=erm", "--out", "trial"]
    spec = write_spec(small_store)
    spec.write_text(spec.read_text().partition("search:")[0])
    assert cli("train", spec, *options).code == 0
    table = pq.read_table("trial/calibration.parquet").to_pandas()
    questions = Store.open(small_store).read_questions().to_pandas().query("split == 'calibration'")
    for name in ("question_id", "answer_type", "question_type"):
        assert list(table[name]) == list(questions[name])
    assert table["ratio"].nunique() > 100


def test_store_format_1_calibrates_on_its_unused_questions(small_store):
    directory = Path(shutil.copytree(small_store, "store"))
    path = directory / "questions.parquet"
    questions = pq.read_table(path)
    splits = questions["split"].to_pylist()
    expected_count = splits.count("calibration")
    splits[splits.index("calibration")] = "unused"
    index = questions.column_names.index("split")
    pq.write_table(questions.set_column(index, "split", pa.array(splits)), path)
    manifest = json.loads((directory / "dataset.json").read_text())
    del manifest["proportional_size"]
    manifest["format"] = 1
    manifest["sizes"][path.name], manifest["checksums"][path.name] = (
        path.stat().st_size,
        compute_checksum(path),
    )
    (directory / "dataset.json").write_text(json.dumps(manifest))
    store = Store.open(directory)
    assert store.manifest.proportional_size == 1
    assert len(Dataset.load(store, torch.device("cpu")).calibration) == expected_count
