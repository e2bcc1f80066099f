"""Datasets whose questions and answers are in one file. Each layout is one module."""

from pathlib import Path

from cvl_sweep.data.readers.datasets import (
    aokvqa,
    clevr,
    gqa,
    llava,
    lxmert,
    slake,
    vizwiz,
    vqa_med,
)
from cvl_sweep.data.readers.datasets.custom import DEFAULT_COLUMNS, TableOptions, read_custom_table
from cvl_sweep.data.readers.datasets.layout import QuestionFile
from cvl_sweep.data.readers.tables import open_table
from cvl_sweep.data.readers.tables.base import TableFile

LAYOUTS = (
    gqa.LAYOUT,
    clevr.LAYOUT,
    slake.LAYOUT,
    vizwiz.LAYOUT,
    lxmert.LAYOUT,
    aokvqa.LAYOUT,
    vqa_med.LAYOUT,
    llava.LAYOUT,
)
_DEFAULT_OPTIONS = TableOptions()


def open_question_file(path: Path, options: TableOptions = _DEFAULT_OPTIONS) -> TableFile:
    names_by_role = {**DEFAULT_COLUMNS, **options.column_names}
    return open_table(path, [name for names in names_by_role.values() for name in names])


def parse_question_file(file: TableFile, options: TableOptions = _DEFAULT_OPTIONS) -> QuestionFile:
    """Uses the first matching layout. A split column or any option selects the custom table."""
    if options == _DEFAULT_OPTIONS:
        for layout in LAYOUTS:
            if layout.matches(file) and not _has_several_splits(file):
                return layout.read(file)
    return read_custom_table(file, options)


def _has_several_splits(file: TableFile) -> bool:
    return file.has_columns("split") and len(set(map(str, file.read(["split"])["split"]))) > 1


def read_question_file(path: Path, options: TableOptions = _DEFAULT_OPTIONS) -> QuestionFile:
    """Reads the questions of a table in any layout, with their answers if it has them."""
    return parse_question_file(open_question_file(path, options), options)
