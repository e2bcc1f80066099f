"""The work of the `predict` command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from cvl_sweep.data.readers.vqa_json import read_questions
from cvl_sweep.data.store.store import Store
from cvl_sweep.data.vqa.image_ids import ImageName
from cvl_sweep.errors import UserError
from cvl_sweep.predicting import questions as question_tables
from cvl_sweep.predicting.loaded_model import Explanation, LoadedModel, stack_features
from cvl_sweep.predicting.trial_lookup import find_trial_directory, open_store, read_thread_count
from cvl_sweep.results.store_location import find_store_location
from cvl_sweep.spec.config import SYNTHETIC
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from cvl_sweep.training.process import prepare_process

_IMAGE_CHUNK_SIZE = 512  # How many new images' features are held in memory at once.


class Predictor:
    """Answers questions with one model.

    Args:
        model_path: The model's file.
        data: A store to use in place of the one that the model was trained on.
        custom_model: The custom class that may be imported.

    Attributes:
        store_location: None for a lone model file without `data`.
        is_synthetic: Whether the model's store, or any store opened since, is synthetic.
    """

    def __init__(
        self, model_path: Path, data: str | None = None, custom_model: str | None = None
    ) -> None:
        trial_directory = find_trial_directory(model_path)
        # With the trial's thread count, sums are rounded as they were when it was evaluated.
        threads = read_thread_count(trial_directory) if trial_directory else None
        self._device, _ = prepare_process(use_gpu=torch.cuda.is_available(), threads=threads)
        self._model_path, self._model = model_path, LoadedModel.load(model_path, custom_model)
        fingerprint = self._model.header["data"]
        location = find_store_location(trial_directory, fingerprint) if trial_directory else None
        self.store_location, self._is_training_store = data or location, data is None
        self.is_synthetic = location == SYNTHETIC

    @contextmanager
    def _open_store(self) -> Iterator[Store]:
        if self.store_location is None:
            raise UserError(
                f"{self._model_path}: is a model without its store. Name a store with --data, "
                "or pass --questions FILE --images DIRECTORY."
            )
        with open_store(self.store_location) as store:
            if self._is_training_store and store.manifest.fingerprint != self._model.header["data"]:
                raise UserError(
                    f"{store.directory}: is no longer the store that this trial was trained on. "
                    "To use it all the same, name it with --data."
                )
            self.is_synthetic |= store.manifest.synthetic
            yield store

    def predict_from_store(self, source: str | Path) -> pa.Table:
        """Answers a split, or a file of questions, about the store's images."""
        with self._open_store() as store:
            regions_file = store.open_regions()
            if isinstance(source, Path):
                questions = question_tables.locate_images(
                    read_questions(source),
                    regions_file.layout.source_names,
                    "Give --data a store that holds that image, or pass --images.",
                )
                questions = question_tables.merge_stored_questions(questions, store)
            else:
                questions = question_tables.read_split(store, source)
            features = FeatureBank(regions_file.map(), regions_file.layout.counts, self._device)
            predictions = self._predict(features, questions["image_row"].to_numpy(), questions)
            return question_tables.score_predictions(questions, predictions, store.manifest.metric)

    def predict_from_images(self, questions_path: Path, images_path: Path) -> pa.Table:
        """Answers a file of questions about a directory or a zip of images. Needs no store."""
        from cvl_sweep.data.extract.images import open_images
        from cvl_sweep.predicting.images import ImageEncoder

        rows = read_questions(questions_path)
        with open_images(images_path) as images:
            sources = list(images.values())
            names = [source.name for source in sources]
            questions = question_tables.locate_images(rows, names, f"Add it to {images_path}.")
            encoder = ImageEncoder(self._model.header["extractor"], self._model_path)
            used_rows, codes = np.unique(questions["image_row"].to_numpy(), return_inverse=True)
            chunks, indices = [], []
            for start in range(0, len(used_rows), _IMAGE_CHUNK_SIZE):
                regions = [
                    encoder.encode_image(sources[row].load(), names[row]).regions
                    for row in used_rows[start : start + _IMAGE_CHUNK_SIZE]
                ]
                indices.append(np.flatnonzero((codes >= start) & (codes < start + len(regions))))
                image_rows = (codes[indices[-1]] - start).astype(np.int32)
                features = stack_features(regions, self._device)
                chunks.append(self._predict(features, image_rows, questions.take(indices[-1])))
        predictions = pa.concat_tables(chunks).take(np.argsort(np.concatenate(indices)))
        metric = self._model.header.get("metric", "vqa")
        return question_tables.score_predictions(questions, predictions, metric)

    def _predict(
        self, features: FeatureBank, image_rows: NDArray[np.int32], questions: pa.Table
    ) -> pa.Table:
        question_types = questions["question_type"].to_pylist()
        return self._model.predict_answers(
            features, image_rows, questions["question"], question_types
        )

    def explain_image_file(
        self, path: Path, question: str, answer_count: int, suffix: str
    ) -> tuple[Explanation, bytes | None]:
        """Also returns the attention as an image file of that suffix, if the model has any."""
        from cvl_sweep.predicting.images import ImageEncoder, draw_attention

        encoded = ImageEncoder(self._model.header["extractor"], self._model_path).encode_file(path)
        explanation = self._model.explain_answer(encoded.regions, question, answer_count)
        if explanation.attention is None:
            return explanation, None
        return explanation, draw_attention(encoded, explanation.attention, suffix)

    def explain_stored_image(self, image_id: str, question: str, answer_count: int) -> Explanation:
        with self._open_store() as store:
            regions_file = store.open_regions()
            layout = regions_file.layout
            # A mistyped path must not be reduced to the id of some other image.
            is_name = image_id in layout.ids or image_id in layout.source_names
            row = (
                layout.find_row(image_id) if is_name or ImageName.parse(image_id).is_bare else None
            )
            if row is None:
                raise UserError(
                    f"{image_id}: is neither a file nor an image id of {self.store_location}."
                )
            regions = regions_file.map()[row, : regions_file.layout.counts[row]]
            return self._model.explain_answer(regions, question, answer_count)
