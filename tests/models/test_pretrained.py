"""A pretrained question encoder, with a tiny untrained BERT in its place."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

from cvl_sweep.data.store.store import Store
from cvl_sweep.errors import UserError
from cvl_sweep.models.questions.pretrained import PretrainedEncoder, load_encoder
from cvl_sweep.training import checkpoint, model_file
from cvl_sweep.training.inference import InferenceRunner
from cvl_sweep.training.inputs.dataset import Dataset
from tests.training.trials import TrialRun

transformers = pytest.importorskip("transformers")
CPU = torch.device("cpu")
SETTINGS = {"model.backbone": "./encoder", "method.intervene": "both"}


def save_encoder(words, seed=0):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = transformers.BertTokenizer({token: index for index, token in enumerate(tokens)})
    tokenizer.save_pretrained("encoder")
    torch.manual_seed(seed)
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(tokens), intermediate_size=8, **sizes)
    transformers.BertModel(config).save_pretrained("encoder")
    load_encoder.cache_clear()


@pytest.fixture
def dataset(small_store):
    dataset = Dataset.load(Store.open(small_store), CPU, cache_dir=str(Path("cache").absolute()))
    save_encoder(dataset.words)
    return dataset


def test_encoding_does_not_depend_on_its_batch(dataset):
    encoder, texts = load_encoder("./encoder"), dataset.fit.texts.to_list()[:9]
    together = encoder.encode_texts([*texts, "", "what " * 500], CPU)
    alone = np.concatenate([encoder.encode_texts([text], CPU) for text in texts])
    assert together[:9] == pytest.approx(alone, abs=5e-3)
    assert np.isfinite(together).all()
    assert len(np.unique(alone, axis=0)) == len(set(texts)) > 1


def test_store_is_encoded_once_and_damaged_cache_is_rebuilt(dataset, monkeypatch):
    calls, encode_texts = [], PretrainedEncoder.encode_texts
    monkeypatch.setattr(
        PretrainedEncoder, "encode_texts", lambda *inputs: calls.append(1) or encode_texts(*inputs)
    )
    expected = np.array(dataset.load_encodings("./encoder"))
    assert isinstance(replace(dataset).load_encodings("./encoder"), np.memmap)
    assert len(calls) == 1
    [path] = Path("cache").glob("*.float16")
    path.write_bytes(bytes(path.stat().st_size))
    assert (replace(dataset).load_encodings("./encoder") == expected).all()
    assert len(calls) == 2


def test_saved_model_encodes_new_questions_and_refuses_changed_encoder(dataset):
    run = TrialRun(dataset, "trial", SETTINGS, objective="none").train_to(3)
    assert run.history[-1].metrics["train/loss"] < run.history[0].metrics["train/loss"]
    header, tensors = checkpoint.read_checkpoint(Path("trial/model.safetensors"))
    encoder_names = {name for name in tensors if name.startswith("encoder.")}
    assert encoder_names == {"encoder.projection.weight", "encoder.projection.bias"}

    def compute_top_logits(runner, split):
        return runner.measure_questions(split, lambda batch: [runner.model(batch).amax(1)])

    stored = dataset.validation
    split = model_file.build_split(header, stored.images, pa.array(stored.texts.to_list()))
    runner = InferenceRunner(model_file.restore_model(header, tensors), dataset.features, "auto")
    expected = compute_top_logits(run.trainer, stored)
    assert compute_top_logits(runner, split) == pytest.approx(expected, abs=0.05)
    save_encoder(dataset.words, seed=1)
    with pytest.raises(UserError, match="Restore that version of the encoder"):
        compute_top_logits(runner, split)


def test_missing_encoder_is_named():
    with pytest.raises(UserError, match=r"model\.backbone is \./absent, which cannot be loaded"):
        load_encoder("./absent")
