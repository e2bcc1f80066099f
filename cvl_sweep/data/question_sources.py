"""Reads the question files of an import, and sorts their rows into training and evaluation sets."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from cvl_sweep.data import columns
from cvl_sweep.data.dataset import EXCLUDED, Dataset
from cvl_sweep.data.limits import require_row_count
from cvl_sweep.data.readers.datasets import read_question_file
from cvl_sweep.data.readers.datasets.custom import TableOptions
from cvl_sweep.data.readers.datasets.layout import QuestionFile, generate_row_ids
from cvl_sweep.data.readers.datasets.set_names import TRAINING
from cvl_sweep.data.readers.question_ids import read_ids, take_listed
from cvl_sweep.data.readers.questions import SCHEMA, Rows, concatenate
from cvl_sweep.data.readers.vqa_json import read_annotated
from cvl_sweep.data.vqa import splits
from cvl_sweep.data.vqa.derived_fields import infer_metric
from cvl_sweep.errors import UserError

_MAX_UNANSWERED_FRACTION = 0.5
_MAX_LISTED_COUNT = 5


@dataclass(frozen=True)
class QuestionSources:
    """The question files of an import. Each evaluation set starts with its name."""

    train_pairs: Sequence[tuple[Path, Path]] = ()
    train_tables: Sequence[Path] = ()
    evaluation_pairs: Sequence[tuple[str, Path, Path]] = ()
    evaluation_tables: Sequence[tuple[str, Path]] = ()  # A name may repeat, for shards.
    unanswered: Sequence[tuple[str, Path]] = ()
    id_lists: Sequence[tuple[str, Path]] = ()
    table_options: TableOptions = field(default_factory=TableOptions)

    @property
    def paths(self) -> list[Path]:
        groups = [self.train_tables, *self.train_pairs, *self.evaluation_pairs]
        items = [*groups, *self.evaluation_tables, *self.unanswered, *self.id_lists]
        return [item for group in items for item in group if isinstance(item, Path)]

    def read(self, metric: str | None = None) -> Dataset:
        """`metric` overrides the metric of the files' layout."""
        files = self._read_files()
        all_files = [file for set_files in files.values() for file in set_files]
        require_row_count(
            "The import", sum(len(file.rows.table) for file in all_files), "questions"
        )
        notices = list(dict.fromkeys(notice for file in all_files for notice in file.notices))
        sets: dict[str, Rows] = {}
        omitted_ids = {}
        for name, set_files in files.items():
            rows = concatenate([file.rows for file in set_files])
            rows.refuse_repeated_ids()
            sets[name], ids = _omit_unanswered(rows, name == TRAINING, notices)
            if ids and name != TRAINING:
                omitted_ids[name] = ids
        train = sets.pop(TRAINING)
        for name in list(sets):
            for subset_name, rows in _collect_subsets(files[name]).items():
                full_name = subset_name if name == splits.TEST else f"{name}-{subset_name}"
                sets[_require_new_name(full_name, sets)] = rows
        for name, path in self.id_lists:
            _require_new_name(name, sets)
            sets[name], train = take_listed(read_ids(path), train, sets)
        policies = {file.overlap_policy for file in files[TRAINING]}
        return Dataset(
            train,
            sets,
            metric or _select_metric(files) or infer_metric(train.table),
            max(file.max_word_count for file in files[TRAINING]),
            "refuse" if "refuse" in policies else "drop" if "drop" in policies else "keep",
            list(dict.fromkeys(file.layout_name for file in all_files)),
            notices,
            omitted_ids,
        )

    def _read_files(self) -> dict[str, list[QuestionFile]]:
        """Returns the files of each set. A table with a split column contributes to several."""
        files: defaultdict[str, list[QuestionFile]] = defaultdict(list)
        files[TRAINING] = [read_annotated(*pair) for pair in self.train_pairs]
        for file in _read_tables(self.train_tables, self.table_options):
            if file.set_names is None:
                files[TRAINING].append(file)
                continue
            for name in dict.fromkeys(file.set_names.tolist()):
                if name not in files:
                    _require_new_name(name, files)
                files[name].append(replace(file, rows=file.rows.filter(file.set_names == name)))
        if not files[TRAINING]:
            raise UserError(
                f"{self.train_tables[0]}: its splits are {', '.join(filter(None, files))}, and "
                "none is train. Rename one, or give --test-value a pattern for the test rows."
            )
        for name, *pair in self.evaluation_pairs:
            files[_require_new_name(name, files)] = [read_annotated(*pair)]
        options = replace(self.table_options, test_value=None)
        for name in dict.fromkeys(name for name, _ in self.evaluation_tables):
            paths = [path for other, path in self.evaluation_tables if other == name]
            files[_require_new_name(name, files)] = _read_tables(paths, options)
            for file in files[name]:
                if file.set_names is not None:
                    file.rows.refuse(
                        file.set_names != file.set_names[0],
                        "its split differs from the first row's, in a file for one evaluation set",
                        "Pass the file with --table, which sorts rows by their split.",
                    )
        for name, path in self.unanswered:
            file = read_question_file(path)
            files[_require_new_name(name, files)] = [_remove_answers(file)]
        return files


def _read_tables(paths: Sequence[Path], options: TableOptions) -> list[QuestionFile]:
    """Rows without ids are numbered consecutively across the files."""
    files, next_id = [], 1
    for index, path in enumerate(paths):
        if path.resolve() in (earlier.resolve() for earlier in paths[:index]):
            raise UserError(f"{path}: is given twice for one set. Pass it once.")
        file = read_question_file(path, options)
        if not file.has_ids:
            ids = generate_row_ids(len(file.rows.table), next_id)
            file = replace(file, rows=file.rows.replace_column("question_id", ids))
            next_id += len(ids)
        files.append(file)
    return files


def _remove_answers(file: QuestionFile) -> QuestionFile:
    table = file.rows.table
    rows = Rows(table.select(SCHEMA.names), file.rows.locate)
    empty = columns.build_list_array(pa.array([], pa.string()), np.zeros(len(table)))
    return replace(file, rows=rows.replace_column("answers", empty), metric=None, subsets={})


def _collect_subsets(files: Sequence[QuestionFile]) -> dict[str, Rows]:
    subsets: defaultdict[str, list[Rows]] = defaultdict(list)
    for file in files:
        for name, mask in file.subsets.items():
            if (is_scored := mask & file.rows.is_answered).any():
                subsets[name].append(file.rows.filter(is_scored))
    return {name: concatenate(sources) for name, sources in subsets.items()}


def _omit_unanswered(rows: Rows, is_training: bool, notices: list[str]) -> tuple[Rows, list[str]]:
    """Returns the rows to store and the omitted ids. An evaluation set may have no answers."""
    is_missing = ~rows.is_answered
    if not is_missing.any() or (is_missing.all() and not is_training):
        return rows, []
    if is_missing.mean() > _MAX_UNANSWERED_FRACTION:
        hint = "Fill in the answers, or name their column with --answer-column."
        rows.refuse(is_missing, "question {question_id} has no answer", hint)
    ids = rows.table["question_id"].filter(is_missing).to_pylist()
    notices.append(
        f"{rows.locate(int(is_missing.argmax()))}: questions with no answer are left out: "
        f"{len(ids):,} ({', '.join(ids[:_MAX_LISTED_COUNT])})."
    )
    return rows.filter(~is_missing), ids


def _select_metric(files: dict[str, list[QuestionFile]]) -> str | None:
    """Returns the publisher's metric for the evaluation sets, or else for the training files."""
    evaluation = [file for name in files if name != TRAINING for file in files[name]]
    for candidates in (evaluation, files[TRAINING]):
        layouts = {file.metric: file.layout_name for file in candidates if file.metric}
        if len(layouts) > 1:
            choices = ", ".join(f"{metric} for {name}" for metric, name in layouts.items())
            raise UserError(
                f"The files have different metrics ({choices}), and a store has one. "
                "Choose it with --metric."
            )
        if layouts:
            return next(iter(layouts))
    return None


def _require_new_name(name: str, existing: Iterable[str]) -> str:
    reserved = [*splits.TRAINING_SPLITS, EXCLUDED, *filter(None, existing)]
    if not re.fullmatch(r"[\w-]{1,40}", name, re.ASCII) or name in reserved:
        raise UserError(
            f"{name}: cannot name an evaluation set. Use up to 40 letters, digits, - and _, and "
            f"none of {', '.join(reserved)}."
        )
    return name
