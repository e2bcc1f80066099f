"""The loader module of the MLflow model that a sweep logs."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cvl_sweep.errors import UserError
from cvl_sweep.predicting.loaded_model import LoadedModel, stack_features
from cvl_sweep.results.files.trial_files import USER_CODE
from cvl_sweep.utils.hardware import get_default_device


class MlflowModel:
    """Answers the rows of a pandas DataFrame. `path` is the model's `data/model.safetensors`."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        code_directory = self._path.absolute().parent.parent / USER_CODE
        self._model = LoadedModel.load(
            self._path, code_directory=code_directory if code_directory.is_dir() else None
        )

    @cached_property
    def _image_encoder(self) -> Any:
        from cvl_sweep.predicting.images import ImageEncoder

        return ImageEncoder(self._model.header["extractor"], self._path)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """Returns a DataFrame with the columns `answer` and `confidence`.

        Args:
            model_input: The column `question`, with `features` (an array of shape (regions, width)
                in each row) or `image` (paths), and optionally `question_type`.
            params: Unused. MLflow requires it.
        """
        if "question" not in model_input or not {"features", "image"} & set(model_input):
            raise UserError("The input needs the column question, and either features or image.")
        if "features" in model_input:
            images = list(model_input["features"])
            image_rows = np.arange(len(images))
        else:
            paths, image_rows = np.unique(list(map(str, model_input["image"])), return_inverse=True)
            images = [self._image_encoder.encode_file(Path(path)).regions for path in paths]
        question_types = None
        if "question_type" in model_input:
            names = model_input["question_type"]
            question_types = [name if isinstance(name, str) else None for name in names]
        predictions = self._model.predict_answers(
            stack_features(images, get_default_device()),
            image_rows.astype(np.int32),
            pa.array(list(model_input["question"]), pa.string()),
            question_types,
        ).to_pandas()
        return predictions.set_axis(getattr(model_input, "index", predictions.index))


def _load_pyfunc(path: str) -> MlflowModel:
    return MlflowModel(path)
