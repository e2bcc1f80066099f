"""A model that was read from its file, with all that it needs to answer questions."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional

from cvl_sweep.data.columns import Column
from cvl_sweep.data.store.regions_file import convert_to_float16
from cvl_sweep.errors import UserError
from cvl_sweep.models import Batch, Model
from cvl_sweep.models.updn import UpDn
from cvl_sweep.predicting.user_code import import_from
from cvl_sweep.results.table import find_code_directory
from cvl_sweep.spec.components import is_custom
from cvl_sweep.training import checkpoint, model_file
from cvl_sweep.training.evaluation.prior_removal import AnswerPrior, PriorRemover
from cvl_sweep.training.inference import InferenceRunner
from cvl_sweep.training.inputs.dataset import Split
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from cvl_sweep.utils.files import translate_read_errors

CUSTOM_MODEL_VARIABLE = "CVL_SWEEP_OWN_MODEL"


class UntrustedModelError(UserError):
    """The file needs a custom class that the user has not named."""


@dataclass(frozen=True)
class Explanation:
    confidences: dict[str, float]  # Of the top answers, with the model's answer first.
    attention: NDArray[np.float32] | None  # A weight for each region, if the model has attention.


def stack_features(images: Sequence[ArrayLike], device: torch.device) -> FeatureBank:
    """Returns a bank with one row for each of `images`, which are (regions, dim) arrays."""
    arrays: list[NDArray[np.float16]] = []
    for row_number, image in enumerate(images, start=1):
        array = np.array([np.asarray(region) for region in image])  # type: ignore[union-attr]
        if array.ndim != 2 or (arrays and array.shape[1] != arrays[0].shape[1]):
            raise UserError(
                f"features, row {row_number}: has shape {array.shape}. "
                "Pass arrays of shape (regions, width), all of one width."
            )
        arrays.append(convert_to_float16(array, f"features, row {row_number}"))
    counts = np.array([len(array) for array in arrays], np.int32)
    padded = [np.pad(array, [(0, counts.max() - len(array)), (0, 0)]) for array in arrays]
    return FeatureBank(np.stack(padded), counts, device)


@dataclass(frozen=True)
class LoadedModel:
    model: Model
    header: dict[str, Any]

    @classmethod
    def load(
        cls, path: Path, custom_model: str | None = None, code_directory: Path | None = None
    ) -> "LoadedModel":
        """Reads a model file. The file never chooses what is imported.

        Args:
            path: A `model.safetensors`.
            custom_model: The custom class that the user allows. By default, CVL_SWEEP_OWN_MODEL.
            code_directory: Holds that class's source. By default, the sweep's own copy.
        """
        with translate_read_errors(path):
            header, tensors = checkpoint.read_checkpoint(path)
        name = header["model"]["name"]
        if is_custom(name):
            if name != (custom_model or os.environ.get(CUSTOM_MODEL_VARIABLE)):
                raise UntrustedModelError(
                    f"{path}: needs the class {name}. If you trust that code, allow it with "
                    f"--own-model {shlex.quote(name)}, or set {CUSTOM_MODEL_VARIABLE} to that name."
                )
            code_directory = code_directory or find_code_directory(path.parent)
        with import_from(code_directory if is_custom(name) else None):
            return cls(model_file.restore_model(header, tensors), header)

    def create_runner(self, features: FeatureBank, precision: str | None = None) -> InferenceRunner:
        """`precision` defaults to the trial's. With another, the fused kernels are not used."""
        if features.shape[2] != self.header["sizes"]["dim"]:
            raise UserError(
                f"These features are {features.shape[2]} wide, and the model was trained on "
                f"{self.header['sizes']['dim']}. Use features from the same extractor."
            )
        if precision:
            return InferenceRunner(self.model, features, precision, use_kernels=False)
        return InferenceRunner(self.model, features, self.header["settings"]["train.precision"])

    def build_split(self, image_rows: NDArray[np.int32], questions: Column) -> Split:
        return model_file.build_split(self.header, image_rows, questions)

    def predict_answers(
        self,
        features: FeatureBank,
        image_rows: NDArray[np.int32],
        questions: Column,
        question_types: Sequence[str | None] | None = None,
    ) -> pa.Table:
        """Returns the columns `answer` and `confidence`, with a row for each question.

        Args:
            features: The images' regions.
            image_rows: Each question's row in `features`.
            questions: Their text.
            question_types: For prior removal. A missing type is inferred from the text.
        """
        compute_scores = self._create_scorer(questions, question_types, features.device)

        def measure_batch(batch: Batch) -> list[Tensor]:
            combined = self.model.combine(self.model.view(batch))
            labels = compute_scores(self.model.classify(combined), batch.rows).argmax(1)
            confidences = self._compute_confidences(combined, batch, labels[:, None])
            return [labels.float(), confidences[:, 0]]

        labels, confidences = self.create_runner(features).measure_questions(
            self.build_split(image_rows, questions), measure_batch
        )
        answers = pa.array(self.header["answers"]).take(labels.astype(np.int64))
        return pa.table({"answer": answers, "confidence": confidences})

    def explain_answer(
        self, regions: NDArray[np.float16], question: str, answer_count: int
    ) -> Explanation:
        """Returns the top `answer_count` answers to one question, and the attention."""
        device, questions = torch.device("cpu"), pa.array([question])
        runner = self.create_runner(stack_features([regions], device))
        [batch] = runner.iter_batches(self.build_split(np.zeros(1, np.int32), questions))
        compute_scores = self._create_scorer(questions, None, device)
        with torch.no_grad(), runner.autocast():
            view = self.model.view(batch)
            combined = self.model.combine(view)
            scores = compute_scores(self.model.classify(combined), batch.rows)
            labels = scores.argsort(dim=1, descending=True, stable=True)[:, :answer_count]
            confidences = self._compute_confidences(combined, batch, labels)
            attention = self.model.attend(view) if isinstance(self.model, UpDn) else None
        answers = [self.header["answers"][label] for label in labels[0]]
        return Explanation(
            dict(zip(answers, confidences[0].tolist(), strict=True)),
            None if attention is None else attention[0, 0].float().numpy(),
        )

    def _compute_confidences(self, combined: Tensor, batch: Batch, labels: Tensor) -> Tensor:
        return self.model.log_likelihoods(combined, replace(batch, labels=labels)).exp().float()

    def _create_scorer(
        self, questions: Column, question_types: Sequence[str | None] | None, device: torch.device
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """Returns the function of the logits and `Batch.rows` whose maximum is the answer."""
        prior_removal = self.header["model"].get("prior_removal")
        if not prior_removal:
            return lambda logits, rows: functional.logsigmoid(logits.float())
        stored = self.header["answer_prior"]
        prior = AnswerPrior(stored["type_names"], np.array(stored["scores"], np.float32))
        types = prior.find_types(questions.to_pylist())
        if question_types is not None:
            is_known = np.array([name is not None for name in question_types])
            types[is_known] = prior.find_types(
                (), [name for name in question_types if name is not None]
            )
        remover = PriorRemover(prior.scores, types, device)
        return lambda logits, rows: remover.compute_scores(logits, rows, prior_removal)
