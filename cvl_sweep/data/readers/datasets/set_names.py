"""Maps the values of a table's split column to the training set and to evaluation sets."""

import fnmatch
import re
from difflib import SequenceMatcher

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvl_sweep.data import columns
from cvl_sweep.data.readers.questions import Rows
from cvl_sweep.data.vqa import splits
from cvl_sweep.errors import UserError

TRAINING = ""  # The set name of a row that trains.
_TRAINING_VALUES = ("train", "training")
_USUAL_VALUES = (*_TRAINING_VALUES, "test", "testing", "val", "valid", "validation", "eval", "dev")
_MAX_SET_COUNT = 10
_MIN_TYPO_SIMILARITY = 0.75


def _find_intended_value(value: str, values: list[str]) -> str | None:
    """Returns the value of which `value` is probably a misspelling."""
    if value in _USUAL_VALUES:
        return None
    letters = re.sub(r"[\W_]+", "", value)
    for other in values:
        if other == value:
            continue
        if other not in _USUAL_VALUES:
            if letters == re.sub(r"[\W_]+", "", other) and len(value) >= len(other):
                return other
            continue
        # `test2` and `test-a` extend a name. `testt` and `test.` do not.
        is_extension = letters.startswith(other) and letters[len(other) :] not in ("", other[-1])
        is_similar = SequenceMatcher(None, letters, other).ratio() >= _MIN_TYPO_SIMILARITY
        if is_similar and (other in _TRAINING_VALUES or not is_extension):
            return other
    return None


def _get_set_name(value: str, test_pattern: str | None) -> str:
    if test_pattern:
        return splits.TEST if fnmatch.fnmatchcase(value, test_pattern.lower()) else TRAINING
    if value in _TRAINING_VALUES:
        return TRAINING
    name = re.sub(r"[^\w]+", "-", value)
    # Validation is drawn from the training rows, so the table's own is an evaluation set.
    return f"given-{name}" if name in splits.TRAINING_SPLITS else name


def assign_set_names(
    rows: Rows, split_cells: pa.Array, test_pattern: str | None
) -> NDArray[np.str_]:
    """Returns each row's evaluation set, or `TRAINING`."""
    codes, values = columns.encode(pc.utf8_lower(pc.utf8_normalize(split_cells, "NFKC")))
    if "" in values:
        rows.refuse(codes == values.index(""), "its split is empty", "Fill it in.")
    names = np.array([_get_set_name(value, test_pattern) for value in values])
    if len(set(names)) > _MAX_SET_COUNT or (test_pattern and set(names) != {TRAINING, splits.TEST}):
        raise UserError(
            f"{rows.locate(0)} onwards: the splits are {', '.join(values[:_MAX_SET_COUNT])}. Name "
            "them train and test, or give --test-value the test rows' pattern, such as 'test*'."
        )
    for code, value in enumerate(values[:100]):
        intended = _find_intended_value(value, values[:100])
        if intended and _get_set_name(intended, test_pattern) != names[code]:
            hint = f"Correct {value!r} to {intended!r}, or give that set a more distinct name."
            rows.refuse(codes == code, "its split looks like a misspelling", hint)
    return names[codes]
