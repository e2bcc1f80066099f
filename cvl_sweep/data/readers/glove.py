"""GloVe's text format: a word and its numbers on each line."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import open_unzipped


def read_glove(path: Path, words: list[str]) -> NDArray[np.float32]:
    """Returns a (words, width) matrix, with zeros for each word that the file lacks."""
    if path.name == "glove.6B.zip":  # It has four widths.
        path /= "glove.6B.300d.txt"
    row_by_word = {word: row for row, word in enumerate(words)}
    vector_by_row: dict[int, NDArray[np.float32]] = {}
    width = 0
    with open_unzipped(path, ".txt") as file:
        for line_number, line in enumerate(io.TextIOWrapper(file, encoding="utf-8-sig"), start=1):
            start = line.split(maxsplit=1)
            if len(start) < 2 or (width and start[0] not in row_by_word):
                continue
            word, fields = start[0], start[1].split()
            if not width and len(fields) == 1:
                continue  # word2vec's line of counts
            width = width or len(fields)
            if word not in row_by_word or (
                len(fields) > width and row_by_word[word] in vector_by_row
            ):
                continue  # The 840B file has phrases, which begin with a word seen before.
            vector_by_row.setdefault(
                row_by_word[word], _parse_vector(fields, width, f"{path}, line {line_number}")
            )
    if not vector_by_row:
        raise UserError(f"{path}: has none of the questions' words. Name a GloVe text file.")
    vectors = np.zeros((len(words), width), np.float32)
    vectors[list(vector_by_row)] = list(vector_by_row.values())
    return vectors


def _parse_vector(fields: list[str], width: int, location: str) -> NDArray[np.float32]:
    error = UserError(
        f"{location}: is not a word and {width} numbers, the width of the first line. "
        "Use a GloVe text file as published."
    )
    try:
        vector = np.array(fields, np.float32)
    except ValueError:
        raise error from None
    if len(vector) != width or not np.isfinite(vector).all():
        raise error
    return vector
