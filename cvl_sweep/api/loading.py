"""Reads a sweep's stored results."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from cvl_sweep.data.readers.losses import check_bound_settings
from cvl_sweep.report.analysis.conclusion import Conclusion, draw_conclusion
from cvl_sweep.report.analysis.entries import select_finished
from cvl_sweep.report.analysis.recomputed import read_valid_results
from cvl_sweep.report.analysis.tightness import CAPS, GAMMAS, compute_bound_grid
from cvl_sweep.results.table import Results, build_arrow_table, read_epochs


@dataclass(frozen=True)
class Sweep:
    """A sweep's stored results. Each table is a `pyarrow.Table`, which has `.to_pandas()`.

    Attributes:
        directory: The sweep's directory.
        results: A snapshot of its trials and its metadata.
    """

    directory: Path
    results: Results

    @property
    def conclusion(self) -> Conclusion:
        """The selected trial, its control, and the gains between them."""
        return draw_conclusion(self.results, self.directory)

    def trials(self) -> pa.Table:
        """Returns a row for each trial, with its settings and its best epoch's metrics."""
        return self.results.table()

    def epochs(self) -> pa.Table:
        """Returns a row for each epoch of each trial, with every metric."""
        return read_epochs(self.directory)

    def bounds(self, caps: Sequence[float] = CAPS, gammas: Sequence[float] = GAMMAS) -> pa.Table:
        """Returns each finished trial's bounds at every pair of M and γ, without training.

        Args:
            caps: The values of M, the cap on the importance weights. Each is at least 1.
            gammas: The values of γ, the probability that a bound fails. Each is in (0, 1).

        Raises:
            UserError: A value is out of range.
        """
        for M, gamma in itertools.product(caps, gammas):
            check_bound_settings({"M": M, "gamma": gamma, "log_cover": 0})
        return build_arrow_table(
            compute_bound_grid(self.directory, select_finished(self.results), caps, gammas)
        )


def load(directory: Path | str) -> Sweep:
    """Reads a finished or running sweep.

    Args:
        directory: The sweep's directory, such as `sweeps/vqacp`.

    Raises:
        UserError: The directory holds no sweep, or its table is damaged.
    """
    return Sweep(Path(directory), read_valid_results(Path(directory)))
