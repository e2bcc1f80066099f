"""VQA-Med 2019: lines of `image|question[|answer]` or `image|type|question|answers`."""

import re

from cvl_sweep.data.readers.datasets.layout import DatasetLayout, QuestionFile, build_rows
from cvl_sweep.data.readers.tables.base import TableFile
from cvl_sweep.data.readers.tables.delimited_file import DelimitedFile
from cvl_sweep.errors import UserError

_FIRST_LINE = re.compile(r"\s*synpic\d+(\.jpg)?\s*([|\t])")


def find_separator(file: TableFile) -> str | None:
    """Returns the separator of a headerless file whose lines start with a MedPix image id."""
    if not isinstance(file, DelimitedFile) or file.find_column("question", "answer"):
        return None
    match = _FIRST_LINE.match(next((line for line in file.lines if line.strip()), ""))
    return match[2] if match else None


def split_lines(file: TableFile) -> tuple[list[list[str]], list[str]]:
    """Returns the file's columns, and each row's location."""
    assert isinstance(file, DelimitedFile)
    separator = find_separator(file)
    records = {
        f"{file.path}, line {number}": line.rstrip("\n").split(separator)
        for number, line in enumerate(file.lines, start=1)
        if line.strip(" \t\n|")
    }
    width = len(next(iter(records.values())))
    for location, fields in records.items():
        if len(fields) != width or width > 4:
            raise UserError(
                f"{location}: has {len(fields)} fields. Every line must have the same 2, 3 or 4, "
                f"separated by {separator!r}."
            )
    return [list(column) for column in zip(*records.values(), strict=True)], list(records)


def _expand_reference(reference: str) -> list[str]:
    """In the test set's answers, `#` separates alternatives and parentheses are optional."""
    variants = (
        " ".join(variant.split())
        for answer in reference.split("#")
        for variant in (re.sub(r"\([^()]*\)", "", answer), re.sub(r"[()]", "", answer), answer)
    )
    return list(dict.fromkeys(variants))


def read_vqa_med(file: TableFile) -> QuestionFile:
    (images, *fields), locations = split_lines(file)
    types, answers = None, None
    if len(fields) == 3:
        types = fields.pop(0)
        answers = list(map(_expand_reference, fields[1]))
    elif len(fields) == 2:
        answers = [answer.split("#") for answer in fields[1]]
    rows = build_rows(
        locations.__getitem__,
        image=images,
        question=fields[0],
        answers=answers,
        question_type=types,
    )
    return QuestionFile(rows, "VQA-Med", "match", has_ids=False)


LAYOUT = DatasetLayout(lambda file: find_separator(file) is not None, read_vqa_med)
