"""Loads a trained torch module, and builds its input."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from cvl_sweep.errors import UserError

if TYPE_CHECKING:
    from cvl_sweep.models import Batch, Model

_HEADER_ATTRIBUTE = "_cvl_sweep_header"


def load_model(
    directory: Path | str, trial: int | None = None, *, own_model: str | None = None
) -> "Model":
    """Returns a trained `torch.nn.Module`, on the CPU and in evaluation mode.

    Example:
        >>> model = api.load_model("sweeps/vqacp")
        >>> logits = model(api.build_batch(model, ["What color is the bus?"], [regions]))
        >>> api.list_answers(model)[logits[0].argmax()]

    Args:
        directory: A sweep's directory, a trial's directory or a model file.
        trial: A trial of that sweep. By default, the selected trial's refit, or else that trial.
        own_model: The custom class that may be imported, as `package.module:Name`. By default,
            the value of CVL_SWEEP_OWN_MODEL.

    Raises:
        UserError: The weights were not kept, are damaged, or need a class that was not named.
    """
    from cvl_sweep.predicting.trial_lookup import find_model_path

    path = find_model_path(Path(directory), trial)
    from cvl_sweep.predicting.loaded_model import LoadedModel

    loaded = LoadedModel.load(path, own_model)
    setattr(loaded.model, _HEADER_ATTRIBUTE, loaded.header)
    return loaded.model


def build_batch(model: "Model", questions: Sequence[str], features: Sequence[ArrayLike]) -> "Batch":
    """Returns the float32 input for which `model(batch)` gives logits: (questions, answers).

    Args:
        model: A result of `load_model`. The batch is on its device.
        questions: The questions' text.
        features: For each question, its image's features, of shape (regions, width).

    Raises:
        UserError: The lengths differ, or the features have another shape than in training.
    """
    from cvl_sweep.predicting.loaded_model import LoadedModel, stack_features

    if not 0 < len(questions) == len(features):
        raise UserError(
            f"There are {len(questions)} questions and {len(features)} feature arrays. "
            "Pass at least one question, and one array for each."
        )
    loaded = LoadedModel(model, _get_header(model))
    runner = loaded.create_runner(
        stack_features(features, next(model.parameters()).device), "float32"
    )
    rows = np.arange(len(questions))
    split = loaded.build_split(rows.astype(np.int32), pa.array(list(questions), pa.string()))
    return runner.build_batch(split, rows, 1)


def list_answers(model: "Model") -> list[str]:
    """Returns the answer of each column of the logits of a model from `load_model`."""
    return list(_get_header(model)["answers"])


def _get_header(model: "Model") -> dict[str, Any]:
    if not hasattr(model, _HEADER_ATTRIBUTE):
        raise UserError("This model has no vocabulary. Pass a model that api.load_model returned.")
    return getattr(model, _HEADER_ATTRIBUTE)
