"""Runs a custom model or method on one small random batch, and checks every shape."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from cvl_sweep.data.store.store import Manifest
from cvl_sweep.errors import UserError, summarize_error
from cvl_sweep.methods import Context, Method, Outcome, Task
from cvl_sweep.models import Batch, Model, Sizes
from cvl_sweep.models.questions.pretrained import load_encoder
from cvl_sweep.models.questions.texts import QuestionTexts
from cvl_sweep.spec.components import build_component, is_custom
from cvl_sweep.spec.config import TrialConfig
from cvl_sweep.training.inputs.batches import assemble_batch
from cvl_sweep.training.inputs.dataset import Split
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from cvl_sweep.training.trainer import find_encoder

# These differ, so that a result with the wrong axis cannot pass.
_QUESTION_COUNT, _IMAGE_COUNT, _WORD_COUNT, _LABEL_COUNT = 12, 4, 5, 2
_TYPE_COUNT = 128


def check_components(config: TrialConfig, manifest: Manifest) -> None:
    """Runs on the CPU, and does nothing unless `config` names a custom class.

    Raises:
        UserError: Names the function that raised or returned a wrong shape, or a text encoder
            that cannot be loaded.
    """
    encoder = find_encoder(config.model)
    if not is_custom(config.model.name) and not is_custom(config.method.name):
        return
    words, answers = manifest.words, manifest.answers
    _, region_count, dim = manifest.shape
    sizes = Sizes(len(words), len(answers), region_count, dim, words, answers, encoder)
    batch = _generate_batch(sizes)
    with _report_errors(f"{config.model.name}.__init__"):
        model = build_component("model", config.model, sizes)
    _check_model(model, config.model.name, batch, sizes)

    prior = np.full((_TYPE_COUNT, sizes.answers), 1 / sizes.answers, np.float32)
    types = np.arange(_QUESTION_COUNT, dtype=np.int32)
    task = Task(types, prior, model.asked_width, model.classifier.in_features)
    with _report_errors(f"{config.method.name}.__init__"):
        method = build_component("method", config.replace_warmup(0).method, task)
    _check_method(method, config.method.name, model, batch)


def _generate_batch(sizes: Sizes) -> Batch:
    rng, device = np.random.default_rng(0), torch.device("cpu")
    words = rng.integers(sizes.words, size=(_QUESTION_COUNT, _WORD_COUNT), dtype=np.int32)
    words[::2, -1] = -1
    texts = [" ".join(sizes.vocabulary[word] for word in row if word >= 0) for row in words]
    images = np.arange(_IMAGE_COUNT, dtype=np.int32).repeat(_QUESTION_COUNT // _IMAGE_COUNT)
    labels = rng.integers(sizes.answers, size=(_QUESTION_COUNT, _LABEL_COUNT))
    scores = np.full(labels.shape, 0.5, np.float32)
    split = Split(images, words, labels, scores, images, QuestionTexts.from_column(pa.array(texts)))
    regions = rng.random((_IMAGE_COUNT, sizes.regions, sizes.dim)).astype(np.float16)
    features = FeatureBank(regions, np.full(_IMAGE_COUNT, sizes.regions, np.int32), device)
    encodings = None
    if sizes.encoder:
        encodings = load_encoder(sizes.encoder.name).encode_texts(texts, device)
    rows = np.arange(_QUESTION_COUNT)
    return assemble_batch(split, rows, _QUESTION_COUNT, features, torch.float32, None, encodings)


@contextmanager
def _report_errors(function_name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [frame for frame in frames if not frame.filename.startswith(torch.__path__[0])][-1]
        raise UserError(
            f"{function_name} failed on a test batch of {_QUESTION_COUNT} questions about "
            f"{_IMAGE_COUNT} images: {summarize_error(error)}\n"
            f"  {frame.filename}, line {frame.lineno}: {frame.line}"
        ) from error


def _require_shape(description: str, value: object, axes: dict[str, int | None]) -> None:
    """`axes` has each axis's name and size. A size of None matches any."""
    if isinstance(value, Tensor):
        sizes = zip(value.shape, axes.values(), strict=False)
        if value.ndim == len(axes) and all(size in (actual, None) for actual, size in sizes):
            return
        actual_text = f"has shape {tuple(value.shape)}"
    else:
        actual_text = f"is a {type(value).__name__}"
    expected = ", ".join(name if size is None else f"{name}={size}" for name, size in axes.items())
    raise UserError(f"{description} {actual_text}, but must be a tensor of shape ({expected}).")


def _check_model(model: Model, name: str, batch: Batch, sizes: Sizes) -> None:
    classifier = getattr(model, "classifier", None)
    if not isinstance(classifier, nn.Linear):
        raise UserError(f"{name}.classifier must be an nn.Linear with {sizes.answers} outputs.")

    def call_checked(function: str, axes: dict[str, int | None], *arguments: object) -> Tensor:
        with _report_errors(f"{name}.{function}"):
            result = getattr(model, function)(*arguments)
        _require_shape(f"The result of {name}.{function}", result, axes)
        return result

    questions: dict[str, int | None] = {"questions": _QUESTION_COUNT}
    with _report_errors(f"{name}.augment"):
        batch = model.augment(batch)
    with _report_errors(f"{name}.ask"):
        asked = model.ask(batch)
    tokens = {"tokens": asked.shape[1]} if getattr(asked, "ndim", 0) == 3 else {}
    asked_axes = questions | tokens | {"asked_width": model.asked_width}
    _require_shape(f"The result of {name}.ask", asked, asked_axes)
    if tokens:
        call_checked("get_token_mask", questions | tokens, batch)
    with _report_errors(f"{name}.see"):
        view = model.view(batch)
    if view.keys is not None:
        key_axes = {"images": _IMAGE_COUNT, "regions": sizes.regions, "width": None}
        _require_shape(f"The result of {name}.see", view.keys, key_axes)
    combined_axes = questions | {"classifier.in_features": classifier.in_features}
    combined = call_checked("combine", combined_axes, view)
    logits = call_checked("classify", questions | {"answers": sizes.answers}, combined)
    call_checked("losses", questions, logits, batch)
    call_checked("log_likelihoods", questions | {"labels": _LABEL_COUNT}, combined, batch)


def _check_method(method: Method, name: str, model: Model, batch: Batch) -> None:
    context = Context(1, np.random.default_rng(0))
    with _report_errors(f"{name}.forward"):
        outcome = method(model, batch, replace(context, drawn=method.draw(batch, context)))
    if not isinstance(outcome, Outcome):
        raise UserError(
            f"{name}.forward returned a {type(outcome).__name__}, but must return "
            "cvl_sweep.methods.Outcome(objective, losses)."
        )
    questions: dict[str, int | None] = {"questions": _QUESTION_COUNT}
    if getattr(outcome.objective, "shape", None) != (1,):
        _require_shape(f"Outcome.objective of {name}.forward", outcome.objective, {})
    _require_shape(f"Outcome.losses of {name}.forward", outcome.losses, questions)
    if outcome.weights is not None:
        _require_shape(f"Outcome.weights of {name}.forward", outcome.weights, questions)
    for term_name, term in outcome.terms.items():
        if isinstance(term, Tensor):
            _require_shape(f"Outcome.terms[{term_name!r}] of {name}.forward", term, {})
    if not outcome.objective.requires_grad:
        raise UserError(f"Outcome.objective of {name}.forward has no gradient. Do not detach it.")
