import hashlib
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow.compute as pc
import pytest

from cvl_sweep.data import limits
from cvl_sweep.data.store.store import Store
from tests.samples import (
    generate_regions,
    generate_vqa_records,
    write_json,
    write_regions,
    write_vqa,
)

IMAGES = range(1, 81)


@pytest.fixture
def records():
    write_regions("f.h5", generate_regions(range(1, 101)))
    return generate_vqa_records(IMAGES)


@pytest.fixture
def run_import(cli, records):
    def run(*options, train=None, features=("f.h5",), out="store"):
        train = train or write_vqa("train", *records)
        return cli(
            "data", "import", "--train", *train, *options, "--features", *features, "--out", out
        )

    return run


def read_fingerprint(directory):
    return Store.open(Path(directory)).manifest.fingerprint


def test_store_holds_every_question_with_its_image(run_import, cli):
    assert run_import("--split", "random", "--min-answer-count", 1).code == 0
    store, expected = Store.open(Path("store")), generate_regions(range(1, 101))
    regions = store.open_regions().map()
    questions = store.read_questions().to_pylist()
    assert len({row["question_id"] for row in questions}) == 400
    for row in questions:
        assert (regions[row["image_row"]] == expected[row["image_id"]].astype(np.float16)).all()
        assert store.manifest.answers.index(row["modal_answer"]) in row["labels"]
        decoded = " ".join(store.manifest.words[word] for word in row["words"])
        assert decoded == row["question"].lower().rstrip("?")
    with h5py.File("store/regions.h5") as file:
        assert (file["regions"].dtype, file["regions"].chunks) == (np.float16, None)
        assert (file["regions"][:] == regions).all()
    description = cli("data", "inspect", "store", "--json").json
    assert (description["images"], description["regions"], description["dim"]) == (100, 3, 8)
    assert description["mean"] == pytest.approx(np.mean(list(expected.values())), abs=1e-4)
    assert list(description["questions"]) == ["fit", "validation", "calibration", "test"]


def test_vqa_cp_lists_zips_and_boms_give_the_same_store(run_import, records):
    run_import(out="plain")
    questions, annotations = (
        [{**row, "coco_split": "val2014"} for row in records_list] for records_list in records
    )
    Path("q.json").write_bytes(
        ("\ufeff" + json.dumps(questions, indent=1)).replace("\n", "\r\n").encode()
    )
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("vqacp/annotations.json", json.dumps(annotations[::-1]))
        archive.writestr("__MACOSX/._annotations.json", "")
    assert run_import(train=["q.json", "a.zip"], out="other").code == 0
    assert read_fingerprint("plain") == read_fingerprint("other")
    run_import("--seed", 1, out="reseeded")
    assert read_fingerprint("plain") != read_fingerprint("reseeded")


def test_features_may_come_in_several_files(run_import):
    regions = generate_regions(range(1, 101))
    write_regions("one.h5", dict(list(regions.items())[:60]))
    write_regions("two.h5", dict(list(regions.items())[50:]))
    run_import(out="whole")
    assert run_import(features=["two.h5", "one.h5"], out="parts").code == 0
    assert read_fingerprint("whole") == read_fingerprint("parts")


def test_test_set_affects_no_vocabulary_or_split(run_import):
    questions, annotations = generate_vqa_records(range(81, 101))
    for question, annotation in zip(questions, annotations, strict=True):
        question["question"] = "Zebra zebra?"
        annotation.update(multiple_choice_answer="zebra", answers=[{"answer": "zebra"}] * 10)
    run_import(out="without")
    assert run_import("--test", *write_vqa("test", questions, annotations), out="with").code == 0
    without, with_test = Store.open(Path("without")), Store.open(Path("with"))
    assert without.manifest.words == with_test.manifest.words
    assert without.manifest.answers == with_test.manifest.answers
    assert (
        with_test.read_questions().filter(pc.field("split") != "test") == without.read_questions()
    )


def test_glove_gives_known_words_their_vectors(run_import):
    Path("glove.txt").write_bytes(b"the 1 2 3\r\n\r\nzebra 0 0 1\r\ncat 4 5 6\r\n")
    assert run_import("--glove", "glove.txt").code == 0
    store = Store.open(Path("store"))
    vectors = dict(zip(store.manifest.words, store.read_glove().tolist(), strict=True))
    assert (vectors["cat"], vectors["dog"]) == ([4, 5, 6], [0, 0, 0])
    Path("glove.txt").write_text("the 1 2 3\ncat 4 5\n")
    assert run_import("--glove", "glove.txt", out="other").assert_refused(
        "glove.txt, line 2", "3 numbers"
    )


@pytest.mark.parametrize(
    ("corrupt", "phrases"),
    [
        (lambda q, a: q[7].update(image_id=999), ["q.json, record 8", "image 999", "--features"]),
        (lambda q, a: q.pop(3), ["a.json, record 4", "no question 1003"]),
        (lambda q, a: a.pop(3), ["q.json, record 4", "no annotation"]),
        (lambda q, a: q.append(q[0]), ["q.json, record 401", "repeated"]),
        (lambda q, a: q[1].update(question=" "), ["q.json, record 2", "no text"]),
        (lambda q, a: a[2].pop("question_id"), ["a.json", "record 3", "`question_id`"]),
        (
            lambda q, a: [records_list.__delitem__(slice(50, None)) for records_list in (q, a)],
            ["too few"],
        ),
    ],
)
def test_bad_records_are_named_and_nothing_is_written(run_import, records, corrupt, phrases):
    corrupt(*records)
    assert run_import().assert_refused(*phrases)
    assert not list(Path().glob("store*"))


def test_bad_files_and_options(run_import, records):
    questions, annotations = write_vqa("train", *records)
    assert run_import(train=[annotations, questions]).assert_refused(
        "questions come before annotations"
    )
    assert run_import("--test", questions, annotations).assert_refused("also a training question")
    assert run_import("--test", questions, annotations, "--split", "random").assert_refused(
        "Choose one"
    )
    assert run_import("--min-answer-count", 999).assert_refused("--min-answer-count")
    Path("cut.json").write_text('[\n{"question_id": 1,\n oops')
    assert run_import(train=["cut.json", annotations]).assert_refused("cut.json, line 3")
    assert run_import(train=[write_json("none.json", []), annotations]).assert_refused(
        "no questions"
    )
    assert run_import(features=["absent.h5"]).assert_refused("absent.h5", "No such file")


def test_a_store_is_never_overwritten(run_import):
    run_import()
    before = read_fingerprint("store")
    assert run_import("--seed", 5).assert_refused("already exists")
    assert read_fingerprint("store") == before


def test_calibration_size_sets_the_question_count(run_import):
    assert run_import("--calibration-size", 100).code == 0
    counts = Store.open(Path("store")).manifest.questions
    assert counts == {"fit": 260, "validation": 40, "calibration": 100}
    assert run_import("--calibration-size", 400, out="other").assert_refused(
        "--calibration-size 400", "360"
    )


def test_vqa_json_needs_only_what_cannot_be_derived(run_import, records):
    questions, annotations = records
    for question in questions:
        question.update({name: float(question[name]) for name in ("question_id", "image_id")})
    minimal = [
        {"question_id": record["question_id"], "answers": [a["answer"] for a in record["answers"]]}
        for record in annotations
    ]
    minimal[1]["answers"] = []
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("v2/train/a.json", json.dumps(minimal))
        archive.writestr("v2/val/a.json", "[]")
    outcome = run_import(train=[write_json("q.json", questions), "a.zip/v2/train/a.json"])
    assert "no answer are left out: 1 (1001)" in outcome.out
    stored = {
        row["question_id"]: row for row in Store.open(Path("store")).read_questions().to_pylist()
    }
    for record in annotations[2:]:
        row = stored[str(record["question_id"])]
        assert row["modal_answer"] == record["multiple_choice_answer"]
        assert (row["question_type"], row["answer_type"]) == (
            record["question_type"],
            record["answer_type"],
        )


def test_dry_run_shows_the_summary_without_features(run_import, cli, records):
    records[0][0]["question"] = "is the " * 10
    pair = write_vqa("train", *records)
    preview = cli("data", "import", "--train", *pair, "--split", "random", "--dry-run")
    assert sorted(path.name for path in Path().iterdir()) == [
        "f.h5",
        "train_a.json",
        "train_q.json",
    ]
    assert preview.out.splitlines()[1:] == run_import("--split", "random").out.splitlines()[1:]
    assert preview.out.count("  question  ") == 3
    for phrase in ("official VQA accuracy", "cut to 14 words: 1.", "same-prior", "val/accuracy"):
        assert phrase in preview.out


def test_import_warns_of_a_test_set_outside_the_vocabularies(run_import):
    questions, annotations = generate_vqa_records(range(81, 101))
    for question, annotation in zip(questions, annotations, strict=True):
        question["question"] = "Wo ist das Zebra?"
        annotation.update(multiple_choice_answer="links", answers=["links"] * 10)
    output = run_import("--test", *write_vqa("test", questions, annotations)).out
    assert "100% of the questions in test are unanswerable" in output
    assert "100% of the questions in test are mostly <unk>" in output


def test_split_kind_is_shown_and_can_be_overridden(run_import, cli):
    test = write_vqa("test", *generate_vqa_records(range(81, 101)))
    assert (
        "val/harmonic_accuracy" in run_import("--test", *test, "--split-kind", "changing-prior").out
    )
    description = cli("data", "inspect", "store", "--json").json
    assert description["split_kind"] == "changing-prior"
    assert description["unseen_group_fraction"] == {"test": 0}
    run_import("--split", "changing-prior", out="grouped")
    assert cli("data", "inspect", "grouped", "--json").json["unseen_group_fraction"] == {"test": 1}


def test_provenance_records_the_command_and_leaves_the_fingerprint(run_import, records):
    run_import("--seed", 3, out="my store")
    run_import("--seed", 3, train=write_vqa("copy", *records), out="other")
    assert read_fingerprint("my store") == read_fingerprint("other")
    provenance = Store.open(Path("my store")).manifest.provenance
    assert provenance["commands"] == [
        "cvl-sweep data import --train train_q.json train_a.json --seed 3 --features f.h5 "
        "--out 'my store'"
    ]
    digest = hashlib.sha256(Path("train_a.json").read_bytes()).hexdigest()
    assert (provenance["seed"], provenance["checksums"]["train_a.json"]) == (3, digest)


def test_outputs_are_local_and_replace_no_user_file(run_import, cli):
    assert run_import(out="s3://bucket/x").assert_refused("s3://bucket/x")
    assert cli("data", "fetch", "glove", "--downloads", "s3://bucket/x").assert_refused(
        "s3://bucket/x"
    )
    assert not Path("s3:").exists()
    Path("store.partial").mkdir()
    Path("store.partial/notes.txt").write_text("mine")
    assert run_import().assert_refused("store.partial")
    assert Path("store.partial/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", "image,question,answer\n" + "1,a,b\n" * 11),
        ("q.jsonl", '{"question": "a"}\n' * 11),
        ("q.json", json.dumps([{"question": "a"}] * 11)),
        ("q.json", json.dumps({"questions": [{"question_id": 1}] * 11})),
    ],
    ids=["csv", "jsonl", "list", "vqa"],
)
def test_row_limit_is_checked_before_rows_are_parsed(cli, monkeypatch, name, content):
    monkeypatch.setattr(limits, "MAX_QUESTION_COUNT", 10)
    Path(name).write_text(content)
    assert cli("data", "import", "--table", name, "--dry-run").assert_refused(
        name, "11", "limit of 10"
    )
