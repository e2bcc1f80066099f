"""The header of a model's file, which has all that answering a question needs."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cvl_sweep.data.columns import Column
from cvl_sweep.data.vqa import vocabulary
from cvl_sweep.errors import UserError
from cvl_sweep.models import Model, Sizes
from cvl_sweep.models.questions.pretrained import EncoderInfo
from cvl_sweep.models.questions.texts import QuestionTexts
from cvl_sweep.spec.components import build_component
from cvl_sweep.spec.config import ModelConfig
from cvl_sweep.spec.stored_settings import load_stored_config
from cvl_sweep.training.inputs.dataset import Split
from cvl_sweep.training.trainer import Trainer, resolve_model_config

_SIZE_NAMES = ("words", "answers", "regions", "dim")


def describe_model(trainer: Trainer) -> dict[str, Any]:
    """Returns the header fields that `restore_model` and `build_split` read."""
    dataset, sizes = trainer.dataset, trainer.model.dataset_sizes
    header = {
        "model": asdict(resolve_model_config(trainer.config, dataset)),
        "sizes": {name: getattr(sizes, name) for name in _SIZE_NAMES},
        "encoder": sizes.encoder and asdict(sizes.encoder),
        "extractor": dataset.extractor,
        "words": dataset.words,
        "answers": dataset.answers,
        "text_rules": dataset.text_rules,
        "metric": dataset.metric,
    }
    if trainer.config.model.prior_removal:
        scores = [*dataset.prior.tolist(), dataset.overall_prior.tolist()]
        header["answer_prior"] = {"type_names": dataset.type_names, "scores": scores}
    return header


def restore_model(header: dict[str, Any], tensors: dict[str, Tensor]) -> Model:
    """Builds the model that a file holds, in evaluation mode.

    This imports a custom class, so the caller must first have the user's permission.

    Raises:
        UserError: If the weights do not fit the class.
    """
    config = ModelConfig(**{**vars(load_stored_config({}).model), **header["model"]})
    sizes = Sizes(
        **header["sizes"],
        vocabulary=header["words"],
        answer_vocabulary=header["answers"],
        encoder=EncoderInfo(**header["encoder"]) if header.get("encoder") else None,
    )
    model: Model = build_component("model", config, sizes)
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(
            f"The saved weights do not fit {config.name}, so its code has changed since training. "
            f"Restore that code. {error}"
        ) from error
    return model.eval()


def build_split(header: dict[str, Any], images: NDArray[np.int32], questions: Column) -> Split:
    """Tokenizes new `questions` as the model's store did. `images` has their feature rows."""
    words = vocabulary.split_words(questions, **header.get("text_rules", {}))
    word_ids = vocabulary.encode_words(words, header["words"])
    return Split.from_questions(images, word_ids, QuestionTexts.from_column(questions))
