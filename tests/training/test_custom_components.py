"""Users' own classes: the guide's examples, their inputs, and the check of their shapes."""

import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from cvl_sweep.data.store.store import Store
from cvl_sweep.errors import UserError
from cvl_sweep.methods import Method, Outcome
from cvl_sweep.models.intervention import mix_questions
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training import checkpoint, model_file
from cvl_sweep.training.component_check import check_components
from cvl_sweep.training.trainer import Trainer
from examples.my_parts import BagOfWords, Focal
from tests.samples import ROOT
from tests.training.trials import SMALL, TrialRun, train_trial

GUIDE = (ROOT / "docs/extending.md").read_text()
TOKEN_MODEL = {"model.name": "token_attention:TokenAttention"}
BAG_MODEL = {"model.name": "examples.my_parts:BagOfWords"}


@pytest.fixture
def guide_files(monkeypatch):
    for content, name in re.findall(r"```(?:python|yaml)\n(# (\S+)\n.*?)```", GUIDE, re.DOTALL):
        Path(name).write_text(content)
    monkeypatch.syspath_prepend(Path.cwd())


def test_guide_commands_run(guide_files, cli):
    assert GUIDE.count("```python") + GUIDE.count("```yaml") == len(list(Path().iterdir())) == 3
    commands = "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)).splitlines()
    for command in commands:
        outcome = cli(*shlex.split(command)[1:])
        assert outcome.code == 0, outcome.err
    assert len(list(Path("runs").glob("*/model.safetensors"))) == len(commands) - 1


@pytest.mark.parametrize(
    "settings",
    [
        {"method.name": "rubi"},
        {"method.name": "mixup"},
        {"method.intervene": "both", "method.generate_steps": 1, "method.exogenous": "posterior"},
    ],
    ids=str,
)
def test_token_model_trains_under_builtin_methods(guide_files, dataset, settings):
    metrics, _ = train_trial(dataset, "trial", epochs=2, **TOKEN_MODEL, **settings)
    assert metrics[1]["train/loss"] < metrics[0]["train/loss"]


@pytest.mark.parametrize("u", [0.0, 1.0])
def test_mixed_tokens_take_the_mask_of_their_source(guide_files, dataset, u):
    trainer = Trainer(TrialConfig.from_settings(SMALL | TOKEN_MODEL), dataset)
    words = dataset.fit.words.copy()
    words[::3, 2:] = -1
    batch = trainer.build_batch(replace(dataset.fit, words=words), np.arange(40), 4)
    view = trainer.model.view(batch)
    partner = torch.arange(len(batch.images.rows), device=trainer.device).roll(1)
    mixed = mix_questions(view, view, partner, torch.full((40,), u, device=trainer.device))
    sources = torch.arange(40) if u else batch.find_partner_questions(batch, partner)
    assert len(batch.word_mask.unique(dim=0)) > 1
    assert torch.equal(mixed.asked_mask, batch.word_mask[sources])
    assert torch.equal(mixed.pool_asked(), view.pool_asked()[sources])


def test_model_receives_texts_and_vocabulary(dataset, small_store):
    trainer = Trainer(TrialConfig.from_settings(SMALL | BAG_MODEL), dataset)
    batch, sizes = (
        trainer.build_batch(dataset.fit, np.array([7, 3]), 4),
        trainer.model.dataset_sizes,
    )
    rows = Store.open(small_store).read_questions(["split", "question"]).to_pylist()
    texts = [row["question"] for row in rows if row["split"] == "fit"]
    assert batch.texts == [texts[7], texts[3]]
    assert sizes.vocabulary[batch.words[0, 0]] == texts[7].lower().split()[0]
    assert len(sizes.answer_vocabulary) == sizes.answers


def test_tied_weights_are_saved_and_resumed(dataset, monkeypatch):
    initialize = BagOfWords.__init__

    def initialize_tied(self, config, sizes, dropout=0.1):
        initialize(self, config, sizes, dropout)
        self.tied_classifier = self.classifier

    monkeypatch.setattr(BagOfWords, "__init__", initialize_tied)
    first = TrialRun(dataset, "resumed", BAG_MODEL).train_to(2)
    resumed = TrialRun(dataset, "resumed", BAG_MODEL, recorded=first.history).train_to(3)
    assert resumed.trained_epochs == [3]
    model = model_file.restore_model(*checkpoint.read_checkpoint(Path("resumed/model.safetensors")))
    assert model.tied_classifier.weight is model.classifier.weight


def return_losses_as_objective(self, model, batch, context):
    losses = model.losses(model(batch), batch)
    return Outcome(losses, losses)


@pytest.mark.parametrize(
    ("owner", "function_name", "replacement", "message"),
    [
        (
            BagOfWords,
            "ask",
            lambda self, batch: torch.zeros(12, 3),
            r"BagOfWords.ask has shape \(12, 3\), but .* \(questions=12, asked_width=16\)",
        ),
        (
            BagOfWords,
            "ask",
            lambda self, batch: torch.zeros(12, 9, 16),
            r"BagOfWords.get_token_mask has shape \(12, 5\), but .* tokens=9",
        ),
        (BagOfWords, "combine", lambda self, view: view.regions(), "BagOfWords.combine has shape"),
        (
            BagOfWords,
            "combine",
            lambda self, view: self.image(view.asked[:, :1]),
            r"BagOfWords.combine failed .* shapes cannot be multiplied.*\n.*test_custom_components",
        ),
        (BagOfWords, "losses", lambda self, logits, batch: logits.mean(), "BagOfWords.losses"),
        (Focal, "forward", lambda self, model, batch, context: model(batch), "must return"),
        (Focal, "forward", return_losses_as_objective, r"objective .*Focal.forward has shape \(12"),
        (Focal, "forward", Method.forward, "Focal.forward failed .* NotImplementedError"),
    ],
)
def test_check_names_function_and_shape(
    small_store, monkeypatch, owner, function_name, replacement, message
):
    config = TrialConfig.from_settings(
        SMALL | BAG_MODEL | {"method.name": "examples.my_parts:Focal"}
    )
    manifest = Store.open(small_store).manifest
    check_components(config, manifest)
    monkeypatch.setattr(owner, function_name, replacement)
    with pytest.raises(UserError, match=message):
        check_components(config, manifest)


def test_run_refuses_wrong_shape_before_it_writes(cli, monkeypatch):
    monkeypatch.setattr(BagOfWords, "combine", lambda self, view: view.regions())
    spec = ROOT / "examples/my_parts.yaml"
    assert cli("train", spec).assert_refused("BagOfWords.combine has shape")
    assert cli("run", spec, "--dry-run").assert_refused("BagOfWords.combine has shape")
    assert not list(Path().iterdir())


def test_check_of_builtin_spec_does_not_import_torch():
    script = (
        "import sys; from cvl_sweep.spec.loading.load import load_spec;"
        "from cvl_sweep.sweep.component_check import check_custom_components;"
        "check_custom_components(load_spec('vqacp', demo=True)); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
