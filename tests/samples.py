"""Small files and objects for tests to start from."""

import io
import json
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

from cvl_sweep.data.store.regions_file import Layout, convert_to_float16, open_writer
from cvl_sweep.data.store.store import Manifest
from cvl_sweep.results.epoch import Epoch
from cvl_sweep.results.record import Record
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training.inputs.dataset import Split
from cvl_sweep.training.inputs.feature_bank import FeatureBank

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
BUNDLED_SPEC = ROOT / "search_spaces" / "vqacp.yaml"
OBJECTIVE = "val/shifted_accuracy"
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def write_json(path, content):
    Path(path).write_text(json.dumps(content))
    return Path(path)


def write_regions(path, by_id):
    ids = sorted(by_id)
    counts = np.array([len(by_id[key]) for key in ids], np.int32)
    with open_writer(Path(path), Layout(ids, counts, by_id[ids[0]].shape[1]), "test") as writer:
        for row, key in enumerate(ids):
            writer.write(row, convert_to_float16(by_id[key], key))
    return Path(path)


def generate_vqa_records(images, per_image=5, seed=0):
    rng = np.random.default_rng(seed)
    question_types = {
        "is the": ("yes/no", ["yes", "no"]),
        "how many": ("number", ["1", "2", "3", "4"]),
        "what color": ("other", ["red", "blue", "green"]),
    }
    questions, annotations = [], []
    for image in images:
        for index in range(per_image):
            question_type = str(rng.choice(list(question_types)))
            answer_type, choices = question_types[question_type]
            modal, other = map(str, rng.choice(choices, 2))
            ids = {"question_id": image * 1000 + index, "image_id": image}
            questions.append(
                {**ids, "question": f"{question_type.title()} {rng.choice(['cat', 'dog'])}?"}
            )
            annotations.append(
                {
                    **ids,
                    "question_type": question_type,
                    "answer_type": answer_type,
                    "multiple_choice_answer": modal,
                    "answers": [{"answer": answer} for answer in [modal] * 8 + [other] * 2],
                }
            )
    return questions, annotations


def generate_questions(seed, type_count=12, question_count=6000):
    """Even types have yes/no answers, and odd ones colours of a skewed frequency."""
    rng = np.random.default_rng(seed)
    types = rng.integers(type_count, size=question_count)
    is_yes_no = types % 2 == 0
    answers = np.where(
        is_yes_no,
        rng.choice(["yes", "no"], question_count),
        np.char.add("colour", rng.geometric(0.2, question_count).astype(str)),
    )
    return pa.table(
        {
            "question": [f"type{t} word{rng.geometric(0.01)}" for t in types],
            "question_type": types.astype(str),
            "answer_type": np.where(is_yes_no, "yes/no", "other"),
            "modal_answer": answers,
        }
    )


def write_vqa(prefix, questions, annotations):
    return (
        write_json(f"{prefix}_q.json", {"questions": questions}),
        write_json(f"{prefix}_a.json", {"annotations": annotations}),
    )


def generate_regions(images, dim=8, seed=0):
    rng = np.random.default_rng(seed)
    return {str(image): rng.random((3, dim), np.float32) for image in images}


def generate_split(seed, device="cpu", *, varying=False, questions=40, images=9, dim=7, answers=11):
    """Few words, so that questions share prefixes, and some with no known answer."""
    rng = np.random.default_rng(seed)
    words = rng.integers(4, size=(questions, 14), dtype=np.int32)
    words[np.arange(14) >= rng.integers(1, 15, (questions, 1))] = -1
    scores = rng.choice(np.float32([0.3, 0.6, 1]), (questions, 3))
    scores[np.arange(3) >= rng.integers(0, 4, (questions, 1))] = 0
    labels = rng.random((questions, answers)).argsort()[:, :3] * (scores > 0)
    counts = rng.integers(1, 6, images, dtype=np.int32) if varying else np.full(images, 5, np.int32)
    regions = rng.standard_normal((images, 5, dim)).astype(np.float16)
    regions[np.arange(5) >= counts[:, None]] = 99  # Padding must never be seen.
    rows, types = (rng.integers(n, size=questions, dtype=np.int32) for n in (images, 3))
    split = Split(rows, words, labels, scores, types)
    return split, FeatureBank(regions, counts, torch.device(device)), regions, counts


def build_record(number, scores=(), *, role="search", state="running", repeats=None, **settings):
    history = tuple(
        Epoch(epoch, {OBJECTIVE: score, "test/accuracy": 1 - score}, 1.0, 1000.0 + epoch)
        for epoch, score in enumerate(scores, start=1)
    )
    settings = {**TrialConfig().to_settings(), **settings}
    return Record(number, role, settings, "test", 1000.0, repeats, state, "", history)


def build_manifest():
    questions = {"fit": 80, "validation": 10, "calibration": 20, "test": 20}
    return Manifest(
        "f" * 64, False, [9, 5, 7], questions, [], "", {}, {}, {}, ["<unk>"], ["a", "b"]
    )


def write_spec(store, path="spec.yaml"):
    Path(path).write_text(
        f"""\
name: tiny
data: {store}
model: {{hidden: 16, embedding: 8}}
train: {{epochs: 4, batch_size: 64, lr: 1e-2}}
search:
  model.backbone: [gru, lstm]
  method.M: {{low: 1, high: 100, log: true}}
  method.gamma: {{low: 0.001, high: 0.5, log: true}}
  method.mix_rate: {{low: 0, high: 1}}
sweep: {{trials: 8}}
"""
    )
    return Path(path)


def generate_cifar_arrays():
    rng, sizes = np.random.default_rng(0), {"train": 200, "test": 20}
    return {
        **{
            f"x_{name}": rng.integers(256, size=(n, 32, 32, 3), dtype=np.uint8)
            for name, n in sizes.items()
        },
        **{f"y_{name}": rng.integers(3, size=n) for name, n in sizes.items()},
        "classes": np.array(["ant", "bee", "pickup_truck"]),
    }


def write_cifar(path, classes, version):
    """Those arrays, laid out as the official archive of CIFAR-10 or CIFAR-100."""
    arrays, files, is_ten = generate_cifar_arrays(), {}, classes == 10
    splits = {"train": ("train", slice(None)), "test": ("test", slice(None))}
    if is_ten:
        splits = {f"data_batch_{n + 1}": ("train", slice(40 * n, 40 * n + 40)) for n in range(5)}
        splits["test_batch"] = ("test", slice(None))
    for name, (split, rows) in splits.items():
        labels = arrays[f"y_{split}"][rows]
        planes = arrays[f"x_{split}"][rows].transpose(0, 3, 1, 2).reshape(len(labels), -1)
        if version == "binary":
            records = np.column_stack([*[0 * labels] * (not is_ten), labels, planes])
            files[f"{name}.bin"] = records.astype(np.uint8).tobytes()
        else:
            content = {"data": planes, "labels" if is_ten else "fine_labels": labels.tolist()}
            files[name] = pickle.dumps(content, protocol=2)
    names = arrays["classes"].tolist()
    if version == "binary":
        files["batches.meta.txt" if is_ten else "fine_label_names.txt"] = "\n".join(names).encode()
    else:
        content = {"label_names" if is_ten else "fine_label_names": names}
        files["batches.meta" if is_ten else "meta"] = pickle.dumps(content, protocol=2)
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return Path(path)


_TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


def save_image_model(model_type):
    """An untrained transformers model, in a directory named `model_type`."""
    import transformers

    torch.manual_seed(0)
    resnet = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4)
    patches = {**_TINY, "image_size": 64, "patch_size": 16}
    layers = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 16, "num_queries": 12}
    models = {
        "resnet": lambda: transformers.ResNetModel(resnet),
        "vit": lambda: transformers.ViTModel(transformers.ViTConfig(**patches)),
        "clip": lambda: transformers.CLIPModel(
            transformers.CLIPConfig(text_config=_TINY, vision_config=patches)
        ),
        "detr": lambda: transformers.DetrForObjectDetection(
            transformers.DetrConfig(backbone_config=resnet, **layers)
        ),
    }
    models[model_type]().save_pretrained(model_type)
    Path(model_type, "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor"}'
    )
    return model_type


def write_images(directory, numbers):
    from PIL import Image

    Path(directory).mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in numbers:
        pixels = rng.integers(256, size=(30 + number % 20, 40, 3), dtype=np.uint8)
        image = Image.fromarray(pixels).convert(["RGB", "L", "RGBA", "P"][number % 4])
        image.save(f"{directory}/COCO_val2014_{number:012}.png")
    return directory
