import json
import math
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cvl_sweep.data.scoring import score_predictions
from cvl_sweep.data.store.store import Store
from tests.samples import generate_vqa_records, write_json

EXAMPLE = [(int(i % 5 < 2), 0.5 + i % 7 / 2) for i in range(1000)]
CLEAN = "loss,ratio\n" + "".join(f"{loss},{ratio}\n" for loss, ratio in EXAMPLE)
VARIANTS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "letter case": CLEAN.replace("loss,ratio", " Loss , RATIO"),
    "empty rows": CLEAN.replace("\n", "\n\n,\n", 5),
    "title": "Loss, by example\n\n" + CLEAN,
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
}


def run_bound(cli, path):
    return cli("bound", path, "--clip", 2, "--gamma", 0.05, "--json")


def assert_worked_example(result):
    assert result.pop("risk") == pytest.approx(0.628)
    assert 0.628 < result.pop("certificate") < 0.75
    assert result == pytest.approx(
        {"n": 1000, "variance": 0.7188348348, "theorem4": 1.1051411754, "bernstein": 1.0489388639},
        abs=1e-10,
    )


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_bound_gives_the_worked_example_however_it_is_saved(cli, text):
    Path("losses.csv").write_bytes(text.encode())
    assert_worked_example(run_bound(cli, "losses.csv").json)


def test_bound_reads_parquet(cli):
    loss, ratio = zip(*EXAMPLE, strict=True)
    pq.write_table(pa.table({"loss": loss, "ratio": ratio}), "losses.parquet")
    assert_worked_example(run_bound(cli, "losses.parquet").json)


def test_a_lone_column_may_have_decimal_commas(cli):
    Path("losses.csv").write_text("loss\n" + "0,25\n" * 20)
    assert run_bound(cli, "losses.csv").json["risk"] == 0.25


def test_groups_are_the_units_of_every_bound(cli):
    rows = [f"{i % 2},g{i}\n" for i in range(100) for _ in range(1 + 2 * (i % 2))]
    Path("grouped.csv").write_text("loss,group\n" + "".join(rows))
    by_group = run_bound(cli, "grouped.csv").json
    assert (by_group["n"], by_group["examples"], by_group["risk"]) == (100, 200, 0.5)
    assert "--max-group-size" in by_group["coverage"]
    command = ["bound", "grouped.csv", "--clip", 2, "--json", "--max-group-size"]
    by_example = cli(*command, 3).json
    assert by_example["risk"] == pytest.approx(0.75)
    assert by_example["certificate"] > 0.75
    assert by_example["theorem4"] == by_group["theorem4"]
    assert cli(*command, 2).assert_refused("grouped.csv, line 3", "group g1")


def test_extreme_settings_never_print_infinity(cli):
    Path("losses.csv").write_text("loss,ratio\n" + "1,1e308\n0,1e308\n" * 10)
    assert cli("bound", "losses.csv", "--clip", 1e308).assert_refused("--clip", "at most")
    assert cli("bound", "losses.csv", "--clip", 1, "--log-cover", 1e308).assert_refused(
        "--log-cover"
    )
    extremes = ["--clip", 1e12, "--log-cover", 1e12, "--gamma", 5e-324, "--json"]
    assert all(map(math.isfinite, cli("bound", "losses.csv", *extremes).json.values()))


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("los,ratio\n1,1\n", ["line 1", "no column loss", "Is it los?"]),
        (CLEAN + "\n2,1\n", ["line 1003", "from 0 to 1"]),
        (CLEAN + "nan,1\n", ["line 1002", "'nan', not a number"]),
        (CLEAN + "1,\n", ["line 1002", "ratio is ''"]),
        (CLEAN + "1,-1\n", ["line 1002", "negative"]),
        (CLEAN + "0,5,1\n", ["line 1002", "3 cells under 2"]),
        (CLEAN + '1,"1,500"\n', ["line 1002", "thousands separator"]),
        ("loss\n1\n0\n", ["2 rows", "16"]),
        ("loss,group\n" + "1,a\n0,b\n" * 20, ["2 groups", "16"]),
        (CLEAN.replace("ratio", "Weight"), ["column weight", "rename it to ratio"]),
        ("", ["no column loss"]),
    ],
)
def test_bound_names_the_bad_line(cli, text, phrases):
    Path("losses.csv").write_text(text)
    assert run_bound(cli, "losses.csv").assert_refused("losses.csv", *phrases)


def test_bound_checks_its_options_and_its_path(cli):
    assert cli("bound", "x.csv", "--clip", 1, "--gamma", 1).assert_refused("--gamma", "below 1")
    assert cli("bound", "x.csv", "--clip", "nan", "--gamma", 0.1).assert_refused("--clip")
    assert run_bound(cli, "absent.csv").assert_refused("absent.csv", "No such file")
    Path("losses.csv").write_text(CLEAN)
    assert cli("bound", "losses.csv").assert_refused("--clip")
    assert cli("bound", "losses.csv", "--trial", 1).assert_refused("sweep directory")
    assert cli("bound", "losses.csv", "--clip", 1, "--max-group-size", 2).assert_refused(
        "column group"
    )


def run_score(cli, predictions="p.json"):
    return cli("score", "--annotations", "a.json", "--predictions", predictions, "--json")


def test_score_agrees_with_every_golden_case(cli, shared):
    cases = list(map(json.loads, (shared / "scorer/golden.jsonl").read_text().splitlines()))
    write_json(
        "a.json",
        [
            {
                "question_id": index,
                "question_type": str(index),
                "answer_type": "other",
                "multiple_choice_answer": case["answers"][0],
                "answers": [{"answer": answer} for answer in case["answers"]],
            }
            for index, case in enumerate(cases)
        ],
    )
    write_json(
        "p.json", [{"question_id": n, "answer": c["prediction"]} for n, c in enumerate(cases)]
    )
    result = run_score(cli).json
    assert result["question_type"] == {str(n): case["accuracy"] for n, case in enumerate(cases)}
    assert result["overall"] == result["answer_type"]["other"] == 51.03


@pytest.fixture
def predictions():
    _, annotations = generate_vqa_records(range(1, 5))
    write_json("a.json", {"annotations": annotations})
    return [
        {"question_id": record["question_id"], "answer": record["multiple_choice_answer"]}
        for record in reversed(annotations)
    ]


def test_score_takes_predictions_as_a_spreadsheet(cli, predictions):
    rows = "".join(f"{row['question_id']};{row['answer']}\r\n" for row in predictions)
    Path("p.csv").write_bytes(f"\ufeffMy run\r\nQuestion ID;Answer\r\n{rows}".encode())
    assert run_score(cli, "p.csv").json["overall"] == 100


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        (lambda rows: rows[:-2], ["a.json, record 1", "1000 has no prediction", "1 more"]),
        (lambda rows: [*rows, rows[0]], ["p.json, record 21", "repeated"]),
        (lambda rows: [{"question_id": 7, "answer": "x"}, *rows], ["record 1", "no annotation"]),
        (lambda rows: "yes", ["not a list"]),
    ],
)
def test_score_refuses_predictions_that_do_not_match(cli, predictions, change, phrases):
    write_json("p.json", change(predictions))
    assert run_score(cli).assert_refused(*phrases)


def test_score_takes_a_store(cli, small_store):
    store = Store.open(small_store)
    rows = store.read_questions(["split", "question_id", "question", "modal_answer"]).to_pylist()
    test, fit = (
        [{**row, "answer": row["modal_answer"]} for row in rows if row["split"] == name]
        for name in ("test", "fit")
    )
    for row in test[:100]:
        row["answer"] = "wrong"

    def score_store(predictions, *options):
        pq.write_table(pa.Table.from_pylist(predictions), "p.parquet")
        return cli("score", "--data", small_store, "--predictions", "p.parquet", "--json", *options)

    assert score_store(test[::-1]).json["overall"] == 75
    scored = score_predictions(store, Path("p.parquet"))
    assert scored["question_id"].to_pylist() == [row["question_id"] for row in test]
    assert scored["score"].to_pylist() == [0] * 100 + [1] * 300
    assert score_store(fit, "--split", "fit").json["overall"] == 100
    assert score_store(test[100:], "--subset").json["overall"] == 100
    assert score_store(test[1:]).assert_refused("has no prediction", "--subset")
    assert score_store([*test, test[0]]).assert_refused("row 401", "repeated")
    assert score_store(fit).assert_refused("belongs to the split fit", "--split fit")
    assert score_store([{**row, "question": "Why?"} for row in test]).assert_refused(
        "different text"
    )
    assert score_store(test, "--split", "dev").assert_refused("no split dev", "test")
    assert score_store(test, "--predictions", "other.json").assert_refused("--predictions")


def test_single_answers_are_scored_without_vqa_normalisation(cli):
    write_json("a.json", [{"question_id": 1, "answer": "A+"}, {"question_id": 2, "answer": "B"}])
    write_json("p.json", {"1": "A-", "2": "b"})
    assert run_score(cli).json["overall"] == 50
