import json
from pathlib import Path

import pytest

from cvl_sweep.data.store.store import Store
from tests.processes import build_set_options
from tests.samples import (
    generate_regions,
    generate_vqa_records,
    write_json,
    write_regions,
    write_spec,
    write_vqa,
)


@pytest.fixture
def run_import(cli):
    write_regions("f.h5", generate_regions(range(1, 121)))
    images_by_name = {
        "one": range(1, 41),
        "two": range(41, 81),
        "val": range(81, 101),
        "dev": range(101, 121),
    }
    files = {
        name: write_vqa(name, *generate_vqa_records(images))
        for name, images in images_by_name.items()
    }

    def run(*options, features="f.h5", out="store"):
        train = ["--train", *files["one"], "--train", *files["two"], "--test", *files["val"]]
        return cli("data", "import", *train, *options, "--features", features, "--out", out)

    return run


def test_evaluation_sets_are_stored_and_measured(cli, run_import):
    write_json("ce.json", [81000, 81001, 82000])
    Path("listed.txt").write_bytes(b"\xef\xbb\xbfquestion_id\r\n1000\r\n\r\n2000\r\n")
    options = "--eval more dev_q.json dev_a.json --eval-questions test-dev dev_q.json"
    options += " --eval-ids ce ce.json --eval-ids listed listed.txt"
    assert run_import(*options.split()).code == 0
    counts = cli("data", "inspect", "store", "--json").json["questions"]
    assert [counts[name] for name in ("test", "more", "test-dev", "ce", "listed")] == [
        100,
        100,
        100,
        3,
        2,
    ]
    assert counts["fit"] + counts["validation"] + counts["calibration"] == 398
    metrics = cli(
        "train", write_spec("store"), *build_set_options("train.epochs=1"), "--out", "t", "--json"
    ).json
    assert {"test/accuracy", "test/more/accuracy", "test/ce/accuracy"} < set(metrics)
    assert not [name for name in metrics if "test-dev" in name]
    assert cli("predict", "t", "--split", "test-dev").code == 0
    scored = cli(
        "score", "--annotations", "dev_a.json", "--predictions", "predictions.json", "--json"
    )
    assert scored.json["overall"] == pytest.approx(100 * metrics["test/more/accuracy"], abs=0.005)
    assert len(json.loads(Path("predictions.json").read_text())) == 100


def test_stores_share_one_feature_file(run_import):
    run_import(out="first")
    assert run_import("--seed", 1, features="first", out="second").code == 0
    assert Path("first/regions.h5").samefile("second/regions.h5")
    Path("f.h5").unlink()
    Store.open(Path("second")).verify()


def test_invalid_evaluation_sets_are_refused(cli, run_import):
    assert run_import("--eval-ids", "ce", write_json("ce.json", [5])).assert_refused(
        "ce.json, item 1", "no question 5"
    )
    assert run_import("--eval-questions", "fit", "dev_q.json").assert_refused("cannot name")
    assert run_import("--eval-questions", "test", "dev_q.json").assert_refused("cannot name")
    assert run_import("--eval", "more", "dev_q.json").assert_refused("--eval NAME Q A")
    assert run_import("--train", "one_q.json", "one_a.json").assert_refused(
        "one_q.json, record 1", "repeated"
    )
    assert cli("data", "import", "--out", "store").assert_refused("--train or --table")


def test_inspect_shows_coverage_and_the_shift(cli, small_store, run_import):
    description = cli("data", "inspect", small_store, "--json").json
    assert description["answer_coverage"]["test"]["answerable"] > 0.95
    shifts = description["prior_shift"]["test"]
    assert len(shifts) == 36
    assert sum(shift["shift"] for shift in shifts.values()) / 36 > 0.65
    assert "commonest in fit" in cli("data", "inspect", small_store).out
    Path("glove.txt").write_text("cat 1 2\ndog 3 4\n")
    run_import("--glove", "glove.txt")
    coverage = cli("data", "inspect", "store", "--json").json["glove_coverage"]
    assert coverage == pytest.approx({"words": 2 / 8, "tokens": 1 / 3})
