"""A dataset's questions after they are read, and before they are split and encoded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from cvl_sweep.data.readers.questions import Rows
from cvl_sweep.data.vqa.vocabulary import MAX_WORD_COUNT

EXCLUDED = "excluded"  # The split of training questions that an evaluation set repeats.

# What happens to a training question whose image and text are also in an evaluation set.
# "refuse" suits rows without ids, where a repeat cannot be told from the same question.
OverlapPolicy = Literal["refuse", "drop", "keep"]


@dataclass(frozen=True)
class Dataset:
    """Training questions and named evaluation sets, with the rules of their layouts."""

    train: Rows
    evaluation: dict[str, Rows]
    metric: str = "vqa"
    max_word_count: int = MAX_WORD_COUNT
    overlap_policy: OverlapPolicy = "keep"
    layout_names: Sequence[str] = ()
    notices: Sequence[str] = ()
    omitted_ids: dict[str, list[str]] = field(default_factory=dict)  # By evaluation set.
    derives_fields: bool = True  # False leaves empty types empty.
