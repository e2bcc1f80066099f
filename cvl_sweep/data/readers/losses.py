"""Reads and validates a user's per-example results for the bounds."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cvl_sweep.bounds import MIN_SAMPLE_SIZE, Design, Examples, Sampling
from cvl_sweep.data import columns
from cvl_sweep.data.readers.questions import Rows
from cvl_sweep.data.readers.tables import parse_numbers, read_table
from cvl_sweep.data.readers.tables.cells import convert_to_text
from cvl_sweep.data.store.calibration_file import has_calibration_header, read_calibration
from cvl_sweep.errors import UserError

_MAX_SETTING = 1e12  # Keeps every bound finite.
_WEIGHT_COLUMNS = ("weight", "weights", "sample_weight", "importance_weight", "ratios")


def check_bound_settings(settings: dict[str, float]) -> None:
    """Validates M, γ and log ε, in that order. The keys are their names in messages."""
    M, gamma, log_cover = settings.values()
    rules = {
        f"above 0 and at most {_MAX_SETTING:g}": 0 < M <= _MAX_SETTING,
        "above 0 and below 1": 0 < gamma < 1,
        f"at least 0 and at most {_MAX_SETTING:g}": 0 <= log_cover <= _MAX_SETTING,
    }
    for (name, value), (rule, is_valid) in zip(settings.items(), rules.items(), strict=True):
        if not is_valid:
            raise UserError(f"{name} is {value:g}, but must be a number {rule}.")


def read_examples(path: Path, max_group_size: int | None = None) -> Examples:
    rows = read_table(path, ["loss"], ["ratio", "group", *_WEIGHT_COLUMNS])
    for name in _WEIGHT_COLUMNS:
        if name in rows.table.column_names:
            raise UserError(
                f"{path}: has a column {name}, which the bounds would ignore. If it is the "
                "importance ratio p / p^do, rename it to ratio. Otherwise remove it."
            )
    if not has_calibration_header(path):
        return build_examples(rows, path, max_group_size)
    if max_group_size is not None:
        raise UserError(f"{path}: records its own group size limit. Omit --max-group-size.")
    return replace(build_examples(rows, path), design=read_calibration(path).design)


def build_examples(rows: Rows, origin: object, max_group_size: int | None = None) -> Examples:
    """`max_group_size` is the user's limit on the size of any group in the population."""
    present = rows.table.column_names
    loss = parse_numbers(rows, "loss")
    rows.refuse(
        (loss < 0) | (loss > 1),
        "loss is {loss}",
        "The bounds need losses from 0 to 1, such as 1 − accuracy.",
    )
    ratio = parse_numbers(rows, "ratio") if "ratio" in present else np.ones(len(loss))
    rows.refuse(ratio < 0, "ratio is {ratio}", "A ratio of probabilities cannot be negative.")
    group = np.arange(len(loss), dtype=np.int32)
    if "group" in present:
        group, names = columns.encode(convert_to_text(rows.table["group"], rows.locate))
        blank = group == (names.index("") if "" in names else -1)
        rows.refuse(blank, "group is empty", "Name every row's group, or remove the column.")
    examples = Examples(loss, ratio, group)
    if (n := len(examples.group_sizes)) < MIN_SAMPLE_SIZE:
        unit = "groups" if "group" in present else "rows"
        raise UserError(
            f"{origin}: has {n} {unit}, and Theorem 4 needs {MIN_SAMPLE_SIZE} independent {unit}. "
            "Add more."
        )
    if max_group_size is None:
        return examples
    if "group" not in present:
        raise UserError(f"{origin}: has no column group. Add it, or omit the maximum group size.")
    rows.refuse(
        examples.group_sizes[examples.group_indices] > max_group_size,
        f"group {{group}} has more rows than the maximum group size, {max_group_size}",
        "Pass a limit that no group in the population exceeds.",
    )
    return replace(examples, design=Design(Sampling(max_group_size)))
