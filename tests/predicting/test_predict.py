"""`predict` and `api.load_model`, with a model whose features were extracted from images."""

import csv
import json
import shutil
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from cvl_sweep import api
from cvl_sweep.data.store.store import Store
from cvl_sweep.predicting.attention import compute_attention, compute_region_boxes
from cvl_sweep.predicting.mlflow_model import MlflowModel
from cvl_sweep.predicting.output_file import COLUMNS
from cvl_sweep.results.files.predictions import read_predictions
from tests.processes import build_set_options
from tests.samples import (
    generate_vqa_records,
    save_image_model,
    write_images,
    write_spec,
    write_vqa,
)

IMAGE = "images/COCO_val2014_000000000007.png"
_project = {}


@pytest.fixture(autouse=True)
def metrics(cli, tmp_path, tmp_path_factory):
    """Copies a project that is built once and then moved. Returns the metrics of its `trial`."""
    if not _project:
        with chdir(directory := tmp_path_factory.mktemp("predicting")):
            extraction = ["--model", save_image_model("vit"), "--grid", 2, "--out", "f.h5"]
            cli("data", "extract", write_images("images", range(100)), *extraction)
            train = write_vqa("train", *generate_vqa_records(range(70)))
            test = write_vqa("test", *generate_vqa_records(range(70, 100)))
            sources = "--train", *train, "--test", *test, "--features", "f.h5"
            assert cli("data", "import", *sources, "--out", "store").code == 0
            options = build_set_options("train.epochs=2", "model.prior_removal=1.5")
            outcome = cli("train", write_spec("store"), *options, "--out", "trial", "--json")
        _project.update(metrics=outcome.json, path=directory.rename(f"{directory}-moved"))
    shutil.copytree(_project["path"], tmp_path, dirs_exist_ok=True)
    return _project["metrics"]


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_score_of_results_file_equals_recorded_accuracy(cli, metrics):
    assert cli("predict", "trial", "--out", "split.json").code == 0
    assert cli("predict", "trial", "--questions", "test_q.json", "--json").json["answers"] == 150
    assert Path("split.json").read_text() == Path("predictions.json").read_text()
    assert json.loads(Path("split.json").read_text())[0]["question_id"] == 70_000
    scores = cli(
        "score", "--annotations", "test_a.json", "--predictions", "split.json", "--json"
    ).json
    assert scores["overall"] == round(100 * metrics["test/accuracy"], 2)
    assert scores["answer_type"]["yes/no"] == round(100 * metrics["test/accuracy_yes_no"], 2)

    cli("predict", "trial", "--split", "validation")
    arguments = ["score", "--annotations", "train_a.json", "--predictions", "predictions.json"]
    assert cli(*arguments).assert_refused("--subset")
    expected = round(100 * metrics["val/accuracy"], 2)
    assert cli(*arguments, "--subset", "--json").json["overall"] == expected


def test_table_and_mlflow_model_apply_prior_removal(cli, metrics):
    assert cli("predict", "trial", "--out", "a.parquet").code == 0
    table, stored = (
        pq.read_table("a.parquet").to_pandas(),
        read_predictions(Path("trial")).to_pandas(),
    )
    assert list(table) == COLUMNS
    assert table.answer.equals(stored.answer)
    assert table.confidence.tolist() == pytest.approx(stored.confidence.tolist(), abs=1e-6)
    assert table.score.mean() == pytest.approx(metrics["test/accuracy"])

    store = Store.open(Path("store"))
    questions = store.read_questions().to_pandas().query("split == 'test'")
    features = list(store.open_regions().map()[questions.image_row])
    predictions = MlflowModel("trial/model.safetensors").predict(
        questions.assign(features=features)
    )
    assert predictions.answer.tolist() == table.answer.tolist()

    model = api.load_model("trial")
    logits = model(api.build_batch(model, questions.question.tolist(), features))
    labels = torch.tensor([api.list_answers(model).index(answer) for answer in table.answer])
    confidences = logits.gather(1, labels[:, None])[:, 0].sigmoid()
    assert confidences.tolist() == pytest.approx(table.confidence.tolist(), abs=0.01)
    assert not labels.equal(logits.argmax(1))  # Prior removal changed some answers.


def test_model_file_alone_answers_table_about_images(cli, monkeypatch):
    monkeypatch.setattr("cvl_sweep.predicting.run._IMAGE_CHUNK_SIZE", 2)
    shutil.move("trial/model.safetensors", "sent.safetensors")
    shutil.rmtree("store")
    rows = pd.DataFrame(
        {
            "question_id": ["a", "b", "c", "d"],
            "image": [IMAGE.replace("007", number) for number in ("009", "007", "008", "007")],
            "question": ["Is the cat?", "=HYPERLINK(1)", "What color is it?", "How many?"],
        }
    )
    rows.assign(image=rows.image.str.removeprefix("images/")).to_csv("q.csv", index=False)
    arguments = "predict", "sent.safetensors", "--questions", "q.csv", "--out", "a.csv"
    assert cli(*arguments).assert_refused("--images")
    outcome = cli(*arguments, "--images", "images")
    assert outcome.code == 0, outcome.err
    actual, expected = read_csv("a.csv"), MlflowModel("sent.safetensors").predict(rows)
    assert [row["question_id"] for row in actual] == ["a", "b", "c", "d"]
    assert (actual[1]["question"], actual[1]["score"]) == ("'=HYPERLINK(1)", "")
    confidences = [float(row["confidence"]) for row in actual]
    assert confidences == pytest.approx(expected.confidence.tolist(), abs=1e-3)


def test_one_image_gives_answers_and_attention(cli):
    arguments = ["predict", "trial", "--question", "Is the cat?", "--top", 3, "--json", "--image"]
    from_file, from_store = cli(*arguments, IMAGE).json, cli(*arguments, 7).json
    assert from_file["answers"] == pytest.approx(from_store["answers"], abs=0.01)
    assert (len(from_file["answers"]), from_store["attention"]) == (3, None)
    assert min(Image.open(from_file["attention"]).size) == 448
    assert compute_attention(Path("trial"), ["70000"])["70000"].sum() == pytest.approx(1, abs=0.01)
    [boxes] = compute_region_boxes(Path("trial"), [Image.open(IMAGE).convert("RGB")])
    assert boxes.shape == (4, 4)


def test_invalid_input_is_refused(cli):
    assert cli("predict", "trial", "--split", "dev").assert_refused("no split dev", "test")
    assert cli("predict", "trial", "--image", IMAGE).assert_refused("go together")
    arguments = "predict", "trial", "--question", "Why?", "--image"
    for name in ("no/such/0042.png", "0042.png"):
        assert cli(*arguments, name).assert_refused("neither a file")
    assert cli(*arguments, 42, "--out", "a.png").assert_refused("no pixels")
    unknown, _ = write_vqa("other", *generate_vqa_records([500]))
    assert cli("predict", "trial", "--questions", unknown).assert_refused("record 1", "--data")
    assert cli("predict", "images").assert_refused("not a sweep")
    Path("trial/model.safetensors").write_text("truncated")
    assert cli("predict", "trial").assert_refused("model.safetensors")
