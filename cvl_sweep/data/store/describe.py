"""Statistics of a store or a feature file, for `data inspect`."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvl_sweep.data import columns
from cvl_sweep.data.readers.features.gather import Features
from cvl_sweep.data.readers.features.layouts import open_features
from cvl_sweep.data.store.store import MANIFEST, QUESTIONS, Store, read_split_kind
from cvl_sweep.data.vqa import splits
from cvl_sweep.data.vqa.prior_shift import DEFAULT_OBJECTIVES
from cvl_sweep.utils.progress import Progress, ignore_progress

_ROWS_PER_TASK = 64


def describe_path(path: Path, progress: Progress = ignore_progress) -> dict[str, Any]:
    if not any((path / name).exists() for name in (MANIFEST, QUESTIONS)):
        return _describe_features(open_features([path], progress), progress)
    store = Store.open(path)
    store.verify_questions()
    manifest, split_kind = store.manifest, read_split_kind(str(path))
    questions = store.read_questions(["split", "words", "scores", "question_type", "modal_answer"])
    fit, *test_tables = (
        questions.filter(pc.field("split") == name) for name in (splits.FIT, *manifest.test_sets)
    )
    training = questions.filter(pc.field("split").isin(splits.TRAINING_SPLITS))
    by_name = dict(zip(manifest.test_sets, test_tables, strict=True))
    return {
        **_describe_features(open_features([store.open_regions().path]), progress),
        "synthetic": manifest.synthetic,
        "fingerprint": manifest.fingerprint,
        "words": len(manifest.words),
        "answers": len(manifest.answers),
        "metric": manifest.metric,
        "split_kind": split_kind,
        "default_objective": DEFAULT_OBJECTIVES[split_kind],
        "questions": manifest.questions,
        "unseen_group_fraction": {
            name: _measure_unseen_groups(training, table) for name, table in by_name.items()
        },
        "answer_coverage": {
            name: _measure_answer_coverage(table) for name, table in by_name.items()
        },
        "glove_coverage": _measure_glove_coverage(store, fit),
        "prior_shift": {name: _measure_prior_shift(fit, table) for name, table in by_name.items()},
    }


def _describe_features(features: Features, progress: Progress) -> dict[str, Any]:
    images, regions, dim = features.layout.shape
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)

    def sum_rows_from(start: int) -> float:  # NumPy converts float16 faster by table than by cast.
        rows = range(start, min(start + _ROWS_PER_TASK, images))
        return sum(float(values.take(features.read(row).view(np.uint16)).sum()) for row in rows)

    total, starts = 0.0, range(0, images, _ROWS_PER_TASK)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start, value in zip(starts, pool.map(sum_rows_from, starts), strict=True):
            total += value
            progress("Reading features", min(start + _ROWS_PER_TASK, images), images)
    mean = total / (int(features.layout.counts.sum()) * dim)
    return {"images": images, "regions": regions, "dim": dim, "mean": mean}


def _measure_unseen_groups(training: pa.Table, test: pa.Table) -> float:
    """Returns the fraction of test questions whose (type, modal answer) is not in `training`."""
    _, groups = splits.encode_groups(pa.concat_tables([training, test]))
    return float(1 - np.isin(groups[len(training) :], groups[: len(training)]).mean())


def _measure_answer_coverage(questions: pa.Table) -> dict[str, float]:
    best = columns.build_padded_matrix(questions["scores"], 0).max(axis=1).astype(float)
    return {"answerable": float((best > 0).mean()), "best_possible_accuracy": float(best.mean())}


def _measure_glove_coverage(store: Store, fit: pa.Table) -> dict[str, float] | None:
    if (vectors := store.read_glove()) is None:
        return None
    has_vector, tokens = (
        np.count_nonzero(vectors, axis=1) > 0,
        columns.combine_chunks(fit["words"]).flatten().to_numpy(),
    )
    return {"words": float(has_vector[1:].mean()), "tokens": float(has_vector[tokens].mean())}


def _measure_prior_shift(fit: pa.Table, test: pa.Table) -> dict[str, dict[str, Any]]:
    """Returns each common type's total variation between modal answers, largest type first."""
    both = pa.concat_tables([fit, test])
    types, pairs = splits.encode_groups(both)
    # Pairs are numbered in the order of their types.
    _, first_rows = np.unique(pairs, return_index=True)
    all_fit_counts, all_test_counts = (
        np.bincount(codes, minlength=len(first_rows)) for codes in np.split(pairs, [len(fit)])
    )
    shifts = {}
    for members in np.split(
        np.arange(len(first_rows)), np.flatnonzero(np.diff(types[first_rows])) + 1
    ):
        fit_counts, test_counts = all_fit_counts[members], all_test_counts[members]
        if fit_counts.any() and test_counts.any():
            fit_modal_row, test_modal_row = (
                int(first_rows[members[counts.argmax()]]) for counts in (fit_counts, test_counts)
            )
            shifts[both["question_type"][fit_modal_row].as_py()] = {
                "questions": int(test_counts.sum()),
                "shift": float(
                    np.abs(fit_counts / fit_counts.sum() - test_counts / test_counts.sum()).sum()
                    / 2
                ),
                "commonest_in_fit": both["modal_answer"][fit_modal_row].as_py(),
                "commonest": both["modal_answer"][test_modal_row].as_py(),
            }
    return dict(sorted(shifts.items(), key=lambda item: -item[1]["questions"]))
