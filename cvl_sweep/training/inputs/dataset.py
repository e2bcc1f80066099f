"""A store as the arrays that training reads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from cvl_sweep.bounds import Design, Sampling
from cvl_sweep.data import columns
from cvl_sweep.data.store.calibration_file import ID_COLUMN, TYPE_COLUMNS
from cvl_sweep.data.store.staging import get_cache_directory
from cvl_sweep.data.store.store import Store
from cvl_sweep.data.vqa import splits
from cvl_sweep.models import Sizes
from cvl_sweep.models.questions.pretrained import load_encoder
from cvl_sweep.models.questions.texts import QuestionTexts
from cvl_sweep.results.epoch import format_type_name
from cvl_sweep.training.inputs.encodings import load_encodings
from cvl_sweep.training.inputs.feature_bank import FeatureBank
from cvl_sweep.training.inputs.priors import (
    PRIOR_COLUMNS,
    compute_answer_prior,
    compute_shift_weights,
    find_blind_answers,
)
from cvl_sweep.training.inputs.swap_model import SwapModel, build_swap_model

_COLUMNS = [
    ID_COLUMN,
    "split",
    "image_row",
    "question",
    "words",
    "labels",
    "scores",
    "answer_type",
    *PRIOR_COLUMNS,
]
_MAX_ANSWER_TYPE_COUNT = 20  # A test set with more gets no metrics by answer type.
_NO_TEXTS = QuestionTexts(pa.array([""]), np.zeros(0, np.int32))


@dataclass(frozen=True)
class Split:
    """Questions as arrays with one row each. Every field can be indexed by rows."""

    images: NDArray[np.int32]
    words: NDArray[np.int32]  # Padded with -1.
    labels: NDArray[np.int64]
    scores: NDArray[np.float32]
    types: NDArray[np.int32]
    texts: QuestionTexts = field(default_factory=lambda: _NO_TEXTS)  # Else empty strings.

    def __post_init__(self) -> None:
        if self.texts is _NO_TEXTS:
            codes = np.zeros(len(self), np.int32)
            object.__setattr__(self, "texts", QuestionTexts(_NO_TEXTS.dictionary, codes))

    def __len__(self) -> int:
        return len(self.images)

    def compute_accuracy(self, answers: NDArray[np.int64]) -> float:
        return float((self.scores * (self.labels == answers[:, None])).sum(1).mean())

    @classmethod
    def from_table(cls, questions: pa.Table) -> "Split":
        return cls(
            questions["image_row"].to_numpy(),
            build_word_matrix(questions["words"]),
            columns.build_padded_matrix(questions["labels"], 0).astype(np.int64),
            columns.build_padded_matrix(questions["scores"], 0),
            questions["type"].to_numpy(),
            QuestionTexts.from_column(questions["question"]),
        )

    @classmethod
    def from_questions(
        cls, images: NDArray[np.int32], words: columns.Column, texts: QuestionTexts = _NO_TEXTS
    ) -> "Split":
        labels = np.zeros((len(images), 1), np.int64)
        scores, types = labels.astype(np.float32), np.zeros_like(images)
        return cls(images, build_word_matrix(words), labels, scores, types, texts)


def build_word_matrix(words: columns.Column) -> NDArray[np.int32]:
    matrix = columns.build_padded_matrix(words, -1)
    matrix[:, 0] = np.maximum(matrix[:, 0], 0)  # A question with no word becomes one <unk>.
    return matrix


@dataclass(frozen=True)
class TestSet:
    split: Split
    answer_types: dict[str, NDArray[np.bool_]]  # A mask of the questions, for each answer type.
    blind: dict[str, float]  # The accuracies of answering from the prior alone.
    question_ids: pa.ChunkedArray | None = None

    @classmethod
    def from_table(cls, questions: pa.Table, prior: NDArray[np.float32]) -> "TestSet":
        codes, labels = columns.encode(
            columns.map_distinct(format_type_name, questions["answer_type"])
        )
        reported = labels if len(labels) <= _MAX_ANSWER_TYPE_COUNT else []
        masks = {label: codes == code for code, label in enumerate(reported) if label}
        split = Split.from_table(questions)
        blind = {
            f"blind_{name}": split.compute_accuracy(answers[split.types])
            for name, answers in find_blind_answers(prior).items()
        }
        return cls(split, masks, blind, questions[ID_COLUMN])


@dataclass(frozen=True)
class Dataset:
    fingerprint: str
    features: FeatureBank
    extractor: dict[str, Any]  # What made the features, where that is known.
    words: list[str]
    answers: list[str]
    prior: NDArray[np.float32]  # (types, answers), from fit.
    glove: NDArray[np.float32] | None
    fit: Split
    load_all_training: Callable[[], Split]  # For a refit: validation and calibration too.
    validation: Split
    shift_weights: NDArray[np.float64]
    calibration: Split
    tests: dict[str, TestSet]  # Those that have answers.
    calibration_design: Design = field(default_factory=Design)
    type_names: list[str] = field(default_factory=list)  # The rows of `prior`.
    swap_model: SwapModel | None = None  # Without it, there is no swapped-prior metric.
    text_rules: dict[str, Any] = field(default_factory=dict)  # For `vocabulary.split_words`.
    metric: str = "vqa"
    cache_dir: str = ""  # `resources.cache_dir`.
    _encodings: dict[str, NDArray[np.float16]] = field(default_factory=dict, init=False)

    @property
    def overall_prior(self) -> NDArray[np.float32]:
        """(answers,): the prior for a question of an unknown type."""
        fit, shape = self.fit, (1, len(self.answers))
        return compute_answer_prior(0 * fit.types, fit.labels, fit.scores, shape)[0]

    @property
    def sizes(self) -> Sizes:
        _, region_count, dim = self.features.shape
        words, answers = self.words, self.answers
        return Sizes(len(words), len(answers), region_count, dim, words, answers)

    def load_encodings(self, encoder_name: str) -> NDArray[np.float16]:
        """Returns that pretrained encoder's output for each text code of `Split.texts`."""
        if encoder_name not in self._encodings:
            self._encodings[encoder_name] = load_encodings(
                load_encoder(encoder_name),
                self.fit.texts.dictionary,
                get_cache_directory(self.cache_dir),
                self.features.device,
            )
        return self._encodings[encoder_name]

    @classmethod
    def load(
        cls,
        store: Store,
        device: torch.device,
        gpu_fraction: float = 1.0,
        shared_features: torch.Tensor | None = None,
        cache_dir: str = "",
    ) -> "Dataset":
        """`device`, `gpu_fraction` and `shared_features` are arguments of `FeatureBank`."""
        manifest, regions = store.manifest, store.open_regions()
        questions, type_names = _read_questions(store)
        fit_rows, validation = (
            _select_splits(questions, splits.FIT),
            _select_splits(questions, splits.VALIDATION),
        )
        calibration = _select_splits(questions, splits.CALIBRATION, splits.UNUSED)
        fit = Split.from_table(fit_rows)
        prior = compute_answer_prior(
            fit.types, fit.labels, fit.scores, (len(type_names), len(manifest.answers))
        )
        return cls(
            fingerprint=manifest.fingerprint,
            features=FeatureBank(
                regions.map(), regions.layout.counts, device, gpu_fraction, shared_features
            ),
            extractor=regions.extractor,
            words=manifest.words,
            answers=manifest.answers,
            prior=prior,
            type_names=type_names,
            swap_model=build_swap_model(
                fit_rows, validation, calibration, manifest, len(type_names)
            ),
            text_rules=manifest.text_rules,
            metric=manifest.metric,
            cache_dir=cache_dir,
            glove=store.read_glove(),
            fit=fit,
            load_all_training=lambda: Split.from_table(
                _select_splits(_read_questions(store)[0], *splits.TRAINING_SPLITS)
            ),
            validation=Split.from_table(validation),
            shift_weights=compute_shift_weights(fit_rows, validation),
            calibration=Split.from_table(calibration),
            calibration_design=_build_design(questions, calibration, manifest.proportional_size),
            tests={
                name: TestSet.from_table(_select_splits(questions, name), prior)
                for name in manifest.test_sets
            },
        )


def _build_design(questions: pa.Table, calibration: pa.Table, proportional_size: float) -> Design:
    """The size limit and the type counts are the whole training set's, and not the sample's."""
    training = _select_splits(
        questions.select(["split", "image_row", *TYPE_COLUMNS]), *splits.TRAINING_SPLITS
    )
    sizes = np.bincount(training["image_row"].to_numpy())
    return Design(
        Sampling.from_sizes(sizes[sizes > 0], proportional_size),
        {name: calibration[name].to_numpy() for name in (ID_COLUMN, *TYPE_COLUMNS)},
        {name: len(training[name].unique()) for name in TYPE_COLUMNS},
    )


def _read_questions(store: Store) -> tuple[pa.Table, list[str]]:
    """Returns the questions, with a type index and a text code for each, and the types' names."""
    questions = store.read_questions(_COLUMNS)
    types, names = columns.encode(questions["question_type"])
    texts = columns.combine_chunks(questions["question"]).dictionary_encode()
    questions = questions.drop_columns("question").append_column("question", [texts])
    return questions.append_column("type", [types]), names


def _select_splits(questions: pa.Table, *names: str) -> pa.Table:
    return questions.filter(pc.is_in(questions["split"], pa.array(names)))
