"""Times `data import` beside the loops that people usually write.

python -m benchmarks.importing [--gigabytes 2.1] [--questions 650000] [--gqa-questions 1000000]

A size of 0 skips that case.
"""

import argparse
import base64
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.timing import build_command, time_command
from benchmarks.workload import write_questions
from cvl_sweep.training.inputs.generated import REGION_COUNT, REGION_WIDTH

# It only decodes. The import also reads the questions, validates, converts, hashes and writes.
CSV_LOOP = """
import base64, csv, sys, numpy
csv.field_size_limit(sys.maxsize)
for row in csv.reader(open(sys.argv[1]), delimiter="\\t"):
    numpy.frombuffer(base64.b64decode(row[5]), "float32").reshape(int(row[3]), -1)
"""
JSON_LOAD = "import json, sys; [json.load(open(path)) for path in sys.argv[1:]]"
GQA_QUESTIONS_PER_IMAGE, GQA_ANSWER_COUNT, GQA_TYPE_COUNT = 13, 1800, 100


def write_tsv(path: Path, image_count: int, region_count: int, dim: int) -> Path:
    rng = np.random.default_rng(0)
    boxes = base64.b64encode(rng.random((region_count, 4), np.float32))
    features = [base64.b64encode(rng.random((region_count, dim), np.float32)) for _ in range(50)]
    with path.open("wb") as file:
        for image in range(image_count):
            fields = image, region_count, boxes, features[image % len(features)]
            file.write(b"%d\t640\t480\t%d\t%s\t%s\r\n" % fields)
    return path


def write_gqa(path: Path, question_count: int) -> Path:
    """Writes synthetic records that have all of GQA's fields, of about 800 bytes each."""
    rng = np.random.default_rng(0)
    words, answers = rng.zipf(1.3, (question_count, 9)) % 3000, rng.zipf(1.3, question_count)
    with path.open("w") as file:
        for index, word_ids in enumerate(words.tolist()):
            question = " ".join(f"word{word_id}" for word_id in word_ids)
            answer, object_id = f"answer{answers[index] % GQA_ANSWER_COUNT}", str(7 * index)
            record = {
                "semantic": [
                    {"operation": name, "dependencies": [0], "argument": f"thing ({object_id})"}
                    for name in ("select", "relate", "query")
                ],
                "entailed": [str(index + 1), str(index + 2)],
                "equivalent": [str(index)],
                "question": f"{question}?",
                "imageId": str(index // GQA_QUESTIONS_PER_IMAGE),
                "isBalanced": True,
                "groups": {"global": "thing", "local": f"14-{answer}"},
                "answer": answer,
                "semanticStr": f"select: thing ({object_id})->relate: other [0]->query: name [1]",
                "annotations": {"answer": {}, "question": {"2": object_id}, "fullAnswer": {}},
                "types": {"detailed": f"type{index % GQA_TYPE_COUNT}", "semantic": "rel"},
                "fullAnswer": f"It is {answer}.",
            }
            file.write(f'{", " if index else "{"}"{index:08}": {json.dumps(record)}')
        file.write("}")
    return path


def compare(label: str, baseline: str, paths: Sequence[Path], *import_options: str | Path) -> None:
    """Prints the time of the Python program `baseline` on `paths`, and that of an import."""
    baseline_seconds = time_command([sys.executable, "-c", baseline, *map(str, paths)]).seconds
    store = paths[0].with_name("store")
    timing = time_command(build_command("data", "import", *import_options, "--out", store))
    print(
        f"{label} {baseline_seconds:.1f} s, import {timing.seconds:.1f} s "
        f"({timing.seconds / baseline_seconds:.2f}× as long), "
        f"at a peak of {timing.peak_megabytes:.0f} MB",
        flush=True,
    )


def measure_features(directory: Path, gigabytes: float) -> None:
    image_count = round(gigabytes * 1e9 / (REGION_COUNT * REGION_WIDTH * 16 / 3))
    tsv = write_tsv(directory / "f.tsv", image_count, REGION_COUNT, REGION_WIDTH)
    options = ["--train", *write_questions(directory, 2000, image_count), "--features", tsv]
    compare(f"TSV, {gigabytes:.2f} GB: csv loop", CSV_LOOP, [tsv], *options)


def measure_vqa(directory: Path, question_count: int) -> None:
    tsv = write_tsv(directory / "f.tsv", question_count // 5, 1, 8)
    pair = write_questions(directory, question_count, question_count // 5)
    options = ["--train", *pair, "--split=changing-prior", "--features", tsv]
    compare(f"VQA, {question_count:,} questions: json.load", JSON_LOAD, pair, *options)


def measure_gqa(directory: Path, question_count: int) -> None:
    tsv = write_tsv(directory / "f.tsv", question_count // GQA_QUESTIONS_PER_IMAGE + 1, 1, 8)
    table = write_gqa(directory / "questions.json", question_count)
    options = ["--table", table, "--features", tsv]
    compare(f"GQA, {question_count:,} questions: json.load", JSON_LOAD, [table], *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=2.1)
    parser.add_argument("--questions", type=int, default=650_000)
    parser.add_argument("--gqa-questions", type=int, default=1_000_000)
    arguments = parser.parse_args()
    for measure, size in (
        (measure_features, arguments.gigabytes / 10),
        (measure_features, arguments.gigabytes),
        (measure_vqa, arguments.questions),
        (measure_gqa, arguments.gqa_questions),
    ):
        if size:
            with tempfile.TemporaryDirectory() as directory:
                measure(Path(directory), size)


if __name__ == "__main__":
    main()
