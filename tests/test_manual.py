"""The manual's commands, links and names."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from cvl_sweep.cli import app
from tests.pretrained import RESNET, needs_model
from tests.processes import (
    TIMEOUT_SECONDS,
    assert_mlflow_matches,
    build_set_options,
    read_rows,
    run_command,
)
from tests.samples import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def read_code_blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def parse_commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [words[1:] for words in lines if words[:1] == ["cvl-sweep"]]


@needs_model(RESNET)
def test_readme_commands_run(cli, shared):
    vqa = shared / "vqa2-small"
    smaller_files = {
        "val2014.zip": "val2014",
        "questions.zip": "questions.json",
        "annotations.zip": "annotations.json",
    }
    [block] = [block for block in read_code_blocks("README.md", "sh") if "data extract" in block]
    *setup_commands, sweep = (
        [vqa / smaller_files[word] if word in smaller_files else word for word in words]
        for words in parse_commands(block)
    )
    for words in setup_commands:
        assert cli(*words).code == 0
    store = cli("data", "inspect", "data/vqacp", "--json").json
    assert (store["images"], store["regions"], store["dim"]) == (200, 36, 2048)
    assert sum(store["questions"].values()) == 1605

    Path("search_spaces").symlink_to(ROOT / "search_spaces")
    smaller = build_set_options(
        "model.hidden=32", "train.epochs=3", "train.batch_size=64", "sweep.first_rung=2"
    )
    assert "synthetic" not in run_command(*sweep, *smaller).stdout
    status = cli("status", "sweeps/vqacp", "--json").json
    assert status["counts"]["complete"] + status["counts"]["stopped"] == 16
    assert status["selected"]["test/accuracy_yes_no"] > status["selected"]["test/accuracy_other"]
    assert_mlflow_matches("sweeps/vqacp", "vqacp")


@needs_model(RESNET)
@pytest.mark.cluster
def test_vqa_rad_goes_from_its_published_files_to_a_finished_sweep(cli, shared):
    for file in (shared / "vqa-rad").iterdir():
        Path(file.name).symlink_to(file)
    [block] = read_code_blocks("docs/data.md", "sh")
    *setup_commands, sweep = parse_commands(block)
    for words in setup_commands:
        assert cli(*words).code == 0
    counts = cli("data", "inspect", "data/rad", "--json").json["questions"]
    assert (counts["test"], sum(counts.values())) == (451, 2248)
    run_command(*sweep)
    assert len(read_rows("sweeps/rad")) == 6
    assert cli("status", "sweeps/rad", "--json").json["selected"]["test/accuracy_closed"] > 0.4


def test_tutorial_commands_run(cli):
    smaller = build_set_options("sweep.trials=3", "train.epochs=2")
    outputs = []
    for words in parse_commands("\n".join(read_code_blocks("docs/tutorial.md", "sh"))):
        if words[0] == "run" and "--dry-run" not in words:
            outputs.append(run_command(*words, *smaller).stdout)
        else:
            assert cli(*words).code == 0, words
    assert "over ERM" in outputs[0] and "prior removal" in outputs[0]
    assert [row["role"] for row in read_rows("sweeps/vqacp-demo")].count("confirm") == 6
    assert Path("predictions.csv").exists()


def test_shell_completes_commands():
    typed = {
        "_CVL_SWEEP_COMPLETE": "complete_bash",
        "COMP_WORDS": "cvl-sweep data i",
        "COMP_CWORD": "2",
    }
    assert run_command(env=os.environ | typed).stdout.split() == ["import", "inspect"]


def test_python_example_runs():
    [example] = [
        block for block in read_code_blocks("docs/reading.md", "python") if "api.run" in block
    ]
    process = subprocess.run(
        [sys.executable, "-c", example], capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert process.returncode == 0, process.stderr
    gain, certificate = map(float, process.stdout.split())
    assert gain > 0
    assert 0.25 < certificate < 0.4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_link_and_function_exists(page):
    for words in parse_commands("\n".join(read_code_blocks(page, "sh|console"))):
        command = typer.main.get_command(app)
        while hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        options = {
            name for option in command.params for name in option.opts + option.secondary_opts
        }
        assert {word for word in words if word.startswith("--")} <= options
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]
            assert anchor in anchors, target
    for file, name in re.findall(r"`([\w/]+\.py): (?:\w+\.)?(\w+)`", page.read_text()):
        assert re.search(rf"(def|class) {name}\b", (ROOT / "cvl_sweep" / file).read_text())
