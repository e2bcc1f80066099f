"""`data import`: from question files and features to a store, and a summary of what was read."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvl_sweep.data import columns
from cvl_sweep.data.dataset import EXCLUDED, Dataset
from cvl_sweep.data.readers.features.gather import Features
from cvl_sweep.data.store.build import write_store
from cvl_sweep.data.store.encoding import BuildOptions, EncodedDataset, encode_dataset
from cvl_sweep.data.store.store import compute_checksum
from cvl_sweep.data.vqa import splits
from cvl_sweep.data.vqa.accuracy import ANSWER_METRICS
from cvl_sweep.data.vqa.prior_shift import DEFAULT_OBJECTIVES
from cvl_sweep.utils.progress import Progress, ignore_progress

SAMPLE_COUNT = 3
_MAX_UNANSWERABLE_FRACTION = 0.25
_MAX_MOSTLY_UNKNOWN_FRACTION = 0.1


@dataclass(frozen=True)
class ImportSummary:
    """`fields` and `samples` say what was stored, and `notices` what was left out or cut."""

    word_count: int
    answer_count: int
    fields: dict[str, Any]
    samples: list[dict[str, str]]
    notices: list[str]
    warnings: list[str]


def import_dataset(
    dataset: Dataset,
    features: Features,
    options: BuildOptions,
    output_directory: Path,
    source_paths: Sequence[Path],
    provenance: Mapping[str, Any],
    progress: Progress = ignore_progress,
) -> ImportSummary:
    """Builds the store. Its provenance gets the checksum of each of `source_paths`."""
    with ThreadPoolExecutor(1) as pool:  # Hashing releases the GIL.
        glove_paths = [options.glove] if options.glove else []
        checksums = pool.submit(_compute_checksums, [*source_paths, *glove_paths])
        encoded = encode_dataset(dataset, features, options)
    provenance = {
        **provenance,
        "files": [path.name for path in source_paths],
        "checksums": checksums.result(),
        "omitted_ids": dataset.omitted_ids,
    }
    write_store(output_directory, encoded, features, options, provenance, progress)
    return _summarize(encoded, dataset.layout_names)


def preview_import(dataset: Dataset, options: BuildOptions) -> ImportSummary:
    """Returns the summary that an import would give, from the questions alone."""
    return _summarize(encode_dataset(dataset, None, options), dataset.layout_names)


def _compute_checksums(paths: Sequence[Path]) -> dict[str, str]:
    """Returns SHA-256 digests by file name. A zip stands for its members."""
    files = dict.fromkeys(
        file for path in paths for file in (path, *path.parents) if file.is_file()
    )
    checksums: dict[str, str] = {}
    for index, file in enumerate(files, start=1):
        key = f"{file.name} ({index})" if file.name in checksums else file.name
        checksums[key] = compute_checksum(file)
    return checksums


def _summarize(encoded: EncodedDataset, layout_names: Sequence[str]) -> ImportSummary:
    questions = encoded.questions
    objective = DEFAULT_OBJECTIVES[encoded.split_kind]
    fields = {
        "layout": ", ".join(layout_names) or None,
        "metric": f"{encoded.metric} ({ANSWER_METRICS[encoded.metric].description})",
        "split_kind": f"{encoded.split_kind} (the default objective is {objective})",
        "questions": encoded.counts,
    }
    sample_rows = np.linspace(0, len(questions) - 1, SAMPLE_COUNT).astype(int).tolist()
    samples = [
        _format_sample(questions[row : row + 1].to_pylist()[0], encoded) for row in sample_rows
    ]
    evaluation_sets = [
        name for name in encoded.counts if name not in (*splits.TRAINING_SPLITS, EXCLUDED)
    ]
    encodings = questions.select(["split", "words", "scores"])
    warnings = [
        warning
        for name in evaluation_sets or [splits.VALIDATION]
        for warning in _list_warnings(
            name, encodings.filter(pc.field("split") == name), name not in encoded.unanswered
        )
    ]
    return ImportSummary(
        len(encoded.words), len(encoded.answers), fields, samples, encoded.notices, warnings
    )


def _format_sample(row: Mapping[str, Any], encoded: EncodedDataset) -> dict[str, str]:
    targets = sorted(zip(row["scores"], row["labels"], strict=True), reverse=True)
    scored = [f"{encoded.answers[label]} ({score:.2g})" for score, label in targets]
    if not scored and row["modal_answer"]:
        scored = [f"{row['modal_answer']} (outside the vocabulary)"]
    return {
        "id": f"{row['question_id']} ({row['split']}, image {row['image_id']})",
        "question": row["question"],
        "words": " ".join(encoded.words[word] for word in row["words"]),
        "type": row["question_type"],
        "answers": ", ".join(scored) or "none",
    }


def _list_warnings(name: str, questions: pa.Table, has_answers: bool) -> list[str]:
    warnings = []
    unanswerable = float((columns.get_list_lengths(questions["scores"]) == 0).mean())
    if has_answers and unanswerable > _MAX_UNANSWERABLE_FRACTION:
        warnings.append(
            f"{unanswerable:.0%} of the questions in {name} are unanswerable: none of their "
            "answers is in the vocabulary. Check the samples, or lower --min-answer-count."
        )
    words = columns.combine_chunks(questions["words"])
    is_unknown = words.flatten().to_numpy() == 0
    lengths = columns.get_list_lengths(words)
    unknown_counts = np.bincount(np.repeat(np.arange(len(words)), lengths), is_unknown, len(words))
    mostly_unknown = float((2 * unknown_counts > lengths).mean())
    if mostly_unknown > _MAX_MOSTLY_UNKNOWN_FRACTION:
        warnings.append(
            f"{mostly_unknown:.0%} of the questions in {name} are mostly <unk>: their words are "
            "rare in training. Check that both sets have the same language and question column."
        )
    return warnings
