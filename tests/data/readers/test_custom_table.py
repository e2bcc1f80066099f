import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cvl_sweep.data.store.store import Store
from tests.samples import generate_regions, write_json, write_regions

ROWS = [
    {
        "image": f"scan-{n // 4}.png",
        "question": ["Is the lung clear?", "How wide is it?", f"Where{n} is it?"][n % 3],
        "answer": [["Yes", "no"], ["2.5", "3"], ["left", "right"]][n % 3][n % 7 < 3],
        "split": "train" if n < 300 else "test",
    }
    for n in range(360)
]
CLEAN = "image,question,answer,split\n" + "".join(",".join(row.values()) + "\n" for row in ROWS)
VARIANTS = {
    "bom-crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "semicolons.csv": CLEAN.replace(",", ";").replace("2.5", "2,5"),
    "case.csv": CLEAN.replace(
        "image,question,answer,split", "Image, QUESTION ,Answer,Split"
    ).replace(",test", ",Test"),
    "empty-rows.csv": CLEAN.replace("\n", "\n\n,,,\n", 9),
    "title.csv": "Our scans, 2024\n\n" + CLEAN,
    "list.json": json.dumps(ROWS),
    "lists.jsonl": "\n".join(json.dumps({**row, "answer": [row["answer"]]}) for row in ROWS),
}


@pytest.fixture
def run_import(cli):
    write_regions("f.h5", generate_regions(f"scan-{n}" for n in range(90)))

    def run(name, text, *options, out="store"):
        if text is not None:
            Path(name).write_bytes(text.encode())
        return cli("data", "import", "--table", name, *options, "--features", "f.h5", "--out", out)

    return run


def read_stored(directory="store"):
    return Store.open(Path(directory)).read_questions()


@pytest.mark.parametrize("name", [*VARIANTS, "table.parquet"])
def test_a_table_gives_one_store_however_it_is_saved(run_import, name):
    pq.write_table(pa.Table.from_pylist(ROWS), "table.parquet")
    run_import("clean.csv", CLEAN, out="clean")
    options = ["--decimal-comma"] if name == "semicolons.csv" else []
    assert run_import(name, VARIANTS.get(name), *options).code == 0
    assert read_stored() == read_stored("clean")


def test_types_are_derived_from_first_words(run_import):
    run_import("clean.csv", CLEAN)
    types = {(row["question_type"], row["answer_type"]) for row in read_stored().to_pylist()}
    assert types >= {("is the", "yes/no"), ("how wide", "number"), ("none of the above", "other")}
    assert {question_type for question_type, _ in types} == {
        "is the",
        "how wide",
        "none of the above",
    }


def test_named_columns_and_several_answers(run_import):
    text = "key,pic,q,a1,a2,part\n" + "".join(
        f"q{n},{row['image']},{row['question']},maybe|{row['answer']},{row['answer']},{n % 9}x\n"
        for n, row in enumerate(ROWS)
    )
    options = "--image-column pic --question-column q --answer-column a1 --answer-column a2"
    options += " --id-column key --split-column part --test-value [78]* --answer-separator |"
    assert run_import("t.csv", text, *options.split()).code == 0
    [row] = [row for row in read_stored().to_pylist() if row["question_id"] == "q7"]
    assert (row["split"], row["modal_answer"], row["answers"]) == ("test", "3", ["maybe", "3", "3"])


def test_a_test_set_may_have_no_answers(run_import):
    text = CLEAN[: CLEAN.index("scan-75")] + "".join(
        f"scan-{n},What?,,hidden\n" for n in range(80, 90)
    )
    assert run_import("t.csv", text).code == 0
    assert Store.open(Path("store")).manifest.unanswered == ["hidden"]


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        (CLEAN.replace("image,", "picture,", 1), ["no column image", "--image-column"]),
        (CLEAN.replace(",answer,", ",label,"), ["no answer", "--answer-column"]),
        (CLEAN + "scan-1,What?,yes,train.\n", ["line 362", "'train.' to 'train'"]),
        (CLEAN + "scan-1,What?,yes,tset\n", ["line 362", "'tset' to 'test'"]),
        (CLEAN + "scan-0.png,Is the lung clear?,no,test\n", ["line 362", "also a training"]),
        (CLEAN + 'scan-1,"Is it,no,train\nscan-1,Size?,12",train\n', ["line 362", "quote"]),
        (CLEAN + "scan-1,,yes,train\n", ["line 362", "no text"]),
        (CLEAN + "scan-999,What?,yes,train\n", ["line 362", "scan-999", "no features"]),
        (CLEAN + "scan-1,What?,yes,\n", ["line 362", "split is empty"]),
        (CLEAN.replace(",train", ",fold1"), ["fold1, test", "--test-value"]),
    ],
    ids=range(10),
)
def test_invalid_rows_are_located(run_import, text, phrases):
    assert run_import("t.csv", text).assert_refused("t.csv", *phrases)
    assert not Path("store").exists()


def generate_rows(answers):
    return [{**row, "answer": answers[n % len(answers)]} for n, row in enumerate(ROWS)]


def read_scores(question_id):
    store = Store.open(Path("store"))
    [row] = [row for row in read_stored().to_pylist() if row["question_id"] == str(question_id)]
    answers = [store.manifest.answers[label] for label in row["labels"]]
    return dict(zip(answers, row["scores"], strict=True))


def test_only_case_spaces_and_unicode_form_are_ignored(run_import):
    distinct = ["A+", "A-", "-5", "5", "<3", ">3", "C++", "C", "None", "0", "caf\u00e9"]
    assert run_import("t.json", json.dumps(generate_rows([*distinct, " CAFE\u0301"]))).code == 0
    assert len(Store.open(Path("store")).manifest.answers) == len(distinct)
    for question_id, answer in enumerate(distinct[:-1], start=1):
        assert read_scores(question_id) == {answer: 1}
    assert read_scores(11) == read_scores(12)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (["a", "b", "c", "d"], {"a": 1, "b": 1}),
        (["a"] * 8 + ["b"] * 2, {"a": 1, "b": 0.6}),
        (str(["a"] * 8 + ["b"] * 2), {"a": 1, "b": 0.6}),
        ("['a' 'a' 'a' 'a'\n 'a' 'a' 'a' 'a' 'a' 'b']", {"a": 1, "b": 0.3}),
        ({"b": 0.3, "a": 0.9}, {"a": 0.9, "b": 0.3}),
        ("{'a': 1, 'b': 0.6}", {"a": 1, "b": 0.6}),
    ],
    ids=["alternatives", "votes", "pandas", "numpy", "mapping", "mapping-as-text"],
)
def test_cell_with_several_answers(run_import, cell, expected):
    assert run_import("t.json", json.dumps(generate_rows([cell, "b"]))).code == 0
    assert read_scores(1) == pytest.approx(expected)


def test_nan_is_missing_and_a_nested_mapping_is_refused(run_import):
    rows = generate_rows(["NaN", "no"])
    rows[1]["answer"] = float("nan")
    assert "no answer are left out: 1 (2)" in run_import("t.json", json.dumps(rows)).out
    assert read_scores(1) == {"NaN": 1}
    rows[1]["answer"] = {"0": "yes"}
    assert run_import("t.json", json.dumps(rows), out="other").assert_refused("record 2", "mapping")


def test_cells_are_kept_as_written(run_import):
    lines = [
        ["image", "question", "answer", "notes"],
        *([*list(row.values())[:3], ""] for row in ROWS),
    ]
    lines[1][1], lines[3][2], lines[4][2], lines[5][3] = '"Big one?', '12"', "2,3", "x" * 200_000
    assert run_import("t.tsv", "\n".join(map("\t".join, lines))).code == 0
    rows = read_stored().to_pylist()
    assert (len(rows), rows[0]["question"], rows[2]["answers"]) == (360, '"Big one?', ['12"'])
    outcome = run_import("t.csv", "\n".join(map(";".join, [lines[0], *lines[4:]])), out="other")
    assert "--decimal-comma" in outcome.out
    assert read_stored("other")["answers"][0].as_py() == ["2,3"]


def test_sets_may_come_as_separate_tables(run_import):
    rows = [{key: value for key, value in row.items() if key != "split"} for row in ROWS]
    for name, start, end in (("b", 150, 300), ("test", 300, 340), ("ood", 340, 360)):
        Path(f"{name}.json").write_text(json.dumps(rows[start:end]))
    options = ["--table", "b.json", "--test-table", "test.json", "--eval-table", "ood", "ood.json"]
    assert run_import("a.json", json.dumps(rows[:150]), *options).code == 0
    counts = Store.open(Path("store")).manifest.questions
    assert (sum(counts.values()), counts["test"], counts["ood"]) == (360, 40, 20)


def test_rare_repeat_of_a_test_question_leaves_training(run_import):
    extra = "".join(f"scan-80,Question {n}?,no,test\n" for n in range(100))
    outcome = run_import("t.csv", CLEAN + extra + "scan-80,question 7?,no,train\n")
    assert "line 462: training questions that are also in test are left out" in outcome.out
    assert Store.open(Path("store")).manifest.questions["excluded"] == 1


def test_images_with_one_file_name_stay_distinct(cli):
    names = ["train/1", "test/1", "VG_100K/7", "coco/COCO_train2014_000000000007"]
    names += [f"train/{number}" for number in range(100, 190)]
    for index, name in enumerate(names):
        Path("features", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"features/{name}.npy", np.full((2, 4), index + 1.0))
    rows = [
        {**row, "image": f"{names[n % len(names)]}.jpg", "split": "train"}
        for n, row in enumerate(ROWS)
    ]
    command = ["data", "import", "--table", write_json("t.json", rows), "--features", "features"]
    assert cli(*command, "--out", "store").code == 0
    regions = Store.open(Path("store")).open_regions().map()
    assert regions[read_stored()["image_row"][:4].to_pylist(), 0, 0].tolist() == [1, 2, 3, 4]
    Path("features/test/1.npy").unlink()
    assert cli(*command, "--out", "other").assert_refused("test/1.jpg", "no features")
    write_regions("f.h5", generate_regions([1, 7, *range(100, 190)]))
    assert cli(*command[:-1], "f.h5", "--out", "other").assert_refused("test/1.jpg", "train/1.jpg")
