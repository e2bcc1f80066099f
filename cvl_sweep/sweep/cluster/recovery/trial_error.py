"""Classifies the exception that ended a trial's step, which decides how the sweep responds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

from cvl_sweep.errors import (
    FeatureHolderError,
    GraphCaptureError,
    RunError,
    UserError,
    is_cuda_error,
    is_disk_full,
    is_out_of_memory,
    summarize_error,
)


@dataclass(frozen=True)
class TrialError:
    """An error that a worker reports to the driver.

    `failure` fails the trial. `memory`, `device` and `capture` go to the retry policy. `disk` and
    `node` stop the sweep.
    """

    error_type: Literal["failure", "memory", "device", "capture", "disk", "node"]
    message: str

    @property
    def is_fatal_to_worker(self) -> bool:
        return self.error_type in ("device", "capture")

    @classmethod
    def from_exception(cls, error: Exception) -> Self:
        """Searches the whole exception chain, as cleanup code often fails after a CUDA error."""
        chain = list(_iter_chain(error))
        for cause in chain:
            if isinstance(cause, GraphCaptureError):
                return cls("capture", summarize_error(cause))
        for cause in reversed(chain):
            description = f"{type(cause).__name__}: {cause}"
            if is_cuda_error(description) and not is_out_of_memory(description):
                return cls("device", summarize_error(cause))
        if isinstance(error, FeatureHolderError):
            return cls("device", summarize_error(error))
        if isinstance(error, RunError | UserError):
            return cls("failure", str(error))
        summary = summarize_error(error)
        if is_disk_full(error):
            return cls("disk", summary)
        for cause in chain:
            if is_out_of_memory(summarize_error(cause)):
                return cls("memory", summarize_error(cause))
        return cls("failure", summary)


def _iter_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yields `error` and then its causes, newest first."""
    visited_ids = set()
    while error is not None and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
