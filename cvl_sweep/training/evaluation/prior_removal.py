"""Answering with part of the answer prior removed, which needs no training."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

PRIOR_SMOOTHING = 0.01
_RESIDUAL_TYPE = "none of the above"  # VQA's type for a question that starts with no other.


@dataclass(frozen=True)
class AnswerPrior:
    """Each answer's mean score in the fit split, by question type."""

    type_names: list[str]
    scores: NDArray[np.float32]  # (types + 1, answers). The last row is over all types.

    def find_types(
        self, questions: Iterable[str], type_names: Iterable[str] | None = None
    ) -> NDArray[np.int32]:
        """Returns each question's row in `scores`.

        Without `type_names`, a question has the longest type that it starts with, as in VQA.
        """
        rows = {name: row for row, name in enumerate(self.type_names)}
        if type_names is not None:
            return np.array([rows.get(name, len(rows)) for name in type_names], np.int32)
        prefixes = sorted(filter(None, rows), key=len, reverse=True)
        groups = "|".join(f"({re.escape(prefix)})" for prefix in prefixes) or "(?!)"
        pattern = re.compile(rf"\W*(?:{groups})\b", re.IGNORECASE)
        default = rows.get(_RESIDUAL_TYPE, rows.get("", len(rows)))
        matches = (pattern.match(" ".join(question.split())) for question in questions)
        return np.array(
            [rows[prefixes[(m.lastindex or 1) - 1]] if m else default for m in matches], np.int32
        )


class PriorRemover:
    """Computes log σ(logit) − τ · log(prior + 0.01) for the batches of one split.

    Args:
        prior: (types, answers).
        types: Each question's row in `prior`, in the split's order.
        device: The device of the logits.
    """

    def __init__(
        self, prior: NDArray[np.float32], types: NDArray[np.int32], device: torch.device
    ) -> None:
        self._log_prior = torch.tensor(np.log(prior + PRIOR_SMOOTHING), device=device)
        self._types = torch.tensor(types, dtype=torch.int64, device=device)

    def get_types(self, rows: Tensor) -> Tensor:
        return self._types[rows]

    def get_log_prior(self, rows: Tensor) -> Tensor:
        return self._log_prior[self._types[rows]]

    def compute_scores(self, logits: Tensor, rows: Tensor, prior_removal: float) -> Tensor:
        """Returns (questions, answers), whose largest is the answer. `rows` is `Batch.rows`."""
        scores = functional.logsigmoid(logits.float())
        if not prior_removal:
            return scores
        return scores.sub(self.get_log_prior(rows), alpha=prior_removal)
