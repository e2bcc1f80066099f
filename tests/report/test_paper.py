"""The walk-through in docs/paper.md, on small data and with real training."""

import csv
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.browser import needs_chromium, open_report
from tests.processes import build_set_options, run_command
from tests.samples import ROOT, generate_vqa_records, save_image_model, write_images, write_vqa

SMALL = build_set_options(
    "model.hidden=16", "model.embedding=8", "train.epochs=2", "train.batch_size=32"
)


def read_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/paper.md").read_text(), re.DOTALL)


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def build_store(cli):
    extraction = ["--model", save_image_model("vit"), "--grid", 2, "--out", "features.h5"]
    assert cli("data", "extract", write_images("images", range(100)), *extraction).code == 0
    train = write_vqa("train", *generate_vqa_records(range(85)))
    test = write_vqa("test", *generate_vqa_records(range(85, 100)))
    options = ["--features", "features.h5", "--out", "data/vqacp"]
    assert cli("data", "import", "--train", *train, "--test", *test, *options).code == 0


@needs_chromium
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_walkthrough_gives_a_latex_ablation_table_and_an_error_analysis(cli):
    build_store(cli)
    Path("ablation.yaml").write_text(read_blocks("yaml")[0])
    run, export, train, predict, extended = (
        shlex.split(line)[1:]
        for block in read_blocks("console")
        for line in block.replace("\\\n", " ").splitlines()
    )
    run_command(*run, *SMALL)
    assert cli(*export).code == 0

    rows = read_rows("paper/methods.csv")
    assert [row["Model"] for row in rows] == ["ERM", "image", "question", "LMH"]
    assert all(row["Seeds"] == "3" and "±" in row["Test"] for row in rows)
    assert ["±" in row["Gain"] for row in rows] == [False, True, True, True]
    assert sum(int(row["Questions"]) for row in read_rows("paper/question-types.csv")) == 75
    Path("paper.tex").write_text(read_blocks("latex")[0])
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], text=True)
    assert "Output written on paper.pdf" in log
    assert r"Overfull \hbox" not in log

    assert cli(*train, *SMALL).code == 0
    assert cli(*predict).code == 0
    outcome = cli(*extended, "--figures", "svg")
    assert outcome.code == 0, outcome.err
    *_, trained, predicted = read_rows("paper/methods.csv")
    assert (trained["Model"], predicted["Model"]) == ("runs/rubi", "Other")
    assert (trained["Test"], trained["Gain"]) == (predicted["Test"], predicted["Gain"])
    with open_report(Path("comparison.html")) as page:
        images = page.locator("img[alt^='The attention of']")
        assert images.count() > 1
        assert images.first.evaluate("image => image.naturalWidth") > 0
    assert cli("report", "runs/rubi").code == 0
    assert "by question type" in Path("runs/rubi/report.html").read_text()
