"""Each public dataset's layout, from the small files in ../shared/cases."""

import json
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest

from cvl_sweep.data.question_sources import QuestionSources
from cvl_sweep.data.readers.datasets import read_question_file
from cvl_sweep.data.store.store import Store
from cvl_sweep.data.vqa.accuracy import GroundTruth, find_modal_answers
from tests.samples import generate_regions, write_json, write_regions

QUESTIONS = [
    "What shade is the kettle?",
    "Is the kettle on a shelf?",
    "How many paddles lean on the shed?",
    "What is stacked by the gate?",
]


@pytest.fixture
def cases(shared):
    return shared.parent / "cases"


def score_first_question(dataset, answers):
    ground_truth = GroundTruth(dataset.train.table, dataset.metric)
    return ground_truth.score(np.zeros(len(answers), int), pc.cast(answers, "string")).tolist()


def run_score(cli, annotations, predictions):
    return cli("score", "--annotations", annotations, "--predictions", predictions, "--json").json


def import_repeated(cli, records, id_field, image_field, *test_records):
    """Imports 100 copies of `records`, each about other images."""
    copies = [
        {**record, id_field: 1000 * copy + index, image_field: f"{copy}{record[image_field]}"}
        for copy in range(100)
        for index, record in enumerate(records)
    ]
    names = {record[image_field] for record in [*copies, *test_records]}
    write_regions("f.h5", generate_regions(names))
    test = ["--test-table", write_json("test.json", list(test_records))] if test_records else []
    table = write_json("train.json", copies)
    outcome = cli("data", "import", "--table", table, *test, "--features", "f.h5", "--out", "store")
    assert outcome.code == 0, outcome.err
    return outcome.out, Store.open(Path("store"))


@pytest.mark.parametrize(
    ("name", "metric", "scores"),
    [
        ("gqa/testdev_questions.json", "exact", [1, 0, 0]),
        ("lxmert/train.json", "soft", [1, 0.667, 0.333]),
        ("vizwiz/val.json", "vqa", [1, 0.6, 0.3]),
        ("aokvqa/val.json", "votes", [1, 2 / 3, 1 / 3]),
        ("list-as-text/train.parquet", "votes", [1, 2 / 3, 1 / 3]),
        ("hf-embedded/train.parquet", "match", [1, 0, 0]),
        ("llava/conversations.jsonl", "match", [1, 0, 0]),
    ],
)
def test_layout_gives_its_questions_and_metric(cases, name, metric, scores):
    dataset = QuestionSources(train_tables=[cases / name]).read()
    table = dataset.train.table
    assert (table["question"].to_pylist(), dataset.metric) == (QUESTIONS, metric)
    assert find_modal_answers(table["answers"], metric).to_pylist() == [
        "teal",
        "yes",
        "3",
        "crates",
    ]
    assert score_first_question(dataset, ["teal", "green", "blue"]) == pytest.approx(scores)
    assert len(set(table["image_id"].to_pylist())) == (4 if "vizwiz" in name else 3)


def test_gqa(cli, cases):
    path = cases / "gqa/testdev_questions.json"
    table = read_question_file(path).rows.table
    assert table["question_id"].to_pylist() == ["08800", "08801", "08802", "08803"]
    assert table["image_id"].to_pylist() == ["n7101", "n7101", "n7102", "n7103"]
    assert run_score(cli, path, cases / "gqa/predictions.json")["overall"] == 75
    assert run_score(cli, path, cases / "llava/answers.jsonl")["overall"] == 100


def test_llava_prompts(cases):
    table = read_question_file(cases / "llava/questions.jsonl").rows.table
    assert (table["question"].to_pylist(), table["question_id"][0].as_py()) == (QUESTIONS, "08800")


def test_slake(cli, cases):
    train, test = (
        json.loads((cases / f"slake/{name}.json").read_text()) for name in ("train", "test")
    )
    dataset = QuestionSources(train_tables=[cases / "slake/train.json"]).read()
    assert "70003" not in dataset.train.table["question_id"].to_pylist()
    assert "70003" in dataset.notices[0]
    output, store = import_repeated(cli, train, "qid", "img_name", *test)
    assert "no answer are left out: 100" in output
    rows = store.read_questions().to_pylist()
    left, right = (row["words"] for row in rows[2:4])
    assert (left != right, 0 in left + right) == (True, False)
    assert len({row["image_row"] for row in rows if row["split"] == "test"}) == 2


def test_clevr_questions_are_not_cut(cli, cases):
    records = json.loads((cases / "clevr/CLEVR_train_questions.json").read_text())["questions"]
    output, store = import_repeated(cli, records, "question_index", "image_filename")
    first, second = store.read_questions()["words"][:2].to_pylist()
    assert (first[:14] == second[:14], first == second) == (True, False)
    assert (store.manifest.metric, "Nothing was left out or cut" in output) == ("exact", True)


def test_vqa_med(cli, cases):
    path = cases / "vqa-med/test_questions_w_ref_answers.txt"
    answers = ["Ultrasound", "frontal", "wrist, hand", "shoulder", "hairline crack"]
    Path("p.txt").write_text("".join(f"synpic90000{n}\t{a}\n" for n, a in enumerate(answers, 1)))
    by_type = run_score(cli, path, "p.txt")["question_type"]
    assert by_type == {"modality": 100, "plane": 0, "organ": 100, "abnormality": 100}


def test_okvqa(cases):
    pair = cases / "okvqa/OpenEnded_questions.json", cases / "okvqa/annotations.json"
    dataset = QuestionSources([pair]).read()
    modal_answers = find_modal_answers(dataset.train.table["answers"], dataset.metric)
    assert modal_answers.to_pylist() == ["teal", "yes", "3", "crate"]
    assert score_first_question(dataset, ["teal", "green", "blue"]) == pytest.approx([1, 0.6, 0.3])


def test_vizwiz_predictions_join_by_image(cli, cases):
    scores = run_score(cli, cases / "vizwiz/val.json", cases / "vizwiz/predictions.json")
    assert scores["overall"] == 62.5


def test_aokvqa_is_an_evaluation_set_beside_a_training_file(cli, cases):
    path = cases / "aokvqa/val.json"
    sources = QuestionSources([], [cases / "list-as-text/train.parquet"], [], [("test", path)])
    sizes = {name: len(rows.table) for name, rows in sources.read().evaluation.items()}
    assert sizes == {"test": 4, "not-difficult": 3}
    answers = ["green", "yes", "2", "barrels"]
    predictions = {f"zzQ{n}": {"direct_answer": answer} for n, answer in enumerate(answers)}
    scores = run_score(cli, path, write_json("p.json", predictions))
    assert (scores["overall"], scores["subsets"]) == (50, {"not-difficult": 66.67})


def test_vqa_vs_has_nine_evaluation_sets(cli, cases):
    path = cases / "vqa-vs/test_annotations.json"
    ids = [7101000, 7101001, 7102002, 7103003]
    questions = [{"question_id": n, "image_id": n // 1000, "question": "Why?"} for n in ids]
    test = ("test", write_json("q.json", questions), path)
    dataset = QuestionSources([], [cases / "lxmert/train.json"], [test]).read()
    assert (dataset.metric, len(dataset.evaluation)) == ("votes", 10)
    assert dataset.evaluation["KW"].table["question_id"].to_pylist() == ["7101001", "7102002"]
    answers = dict(zip(ids, ["green", "yes", "2", "barrels"], strict=True))
    scores = run_score(cli, path, write_json("p.json", answers))
    assert (scores["overall"], scores["subsets"]["QT"]) == (50, 83.33)
