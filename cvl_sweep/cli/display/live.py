"""Displays a running sweep: a live table on a terminal, or plain lines when piped."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.text import Text

from cvl_sweep.cli.display.trials_table import build_trials_table, select_displayed_rows
from cvl_sweep.metrics import TRAIN_LOSS, VAL_ACCURACY
from cvl_sweep.results import formatting
from cvl_sweep.results.epoch import Epoch
from cvl_sweep.results.record import has_ended
from cvl_sweep.results.table import Results
from cvl_sweep.results.watcher import Watcher
from cvl_sweep.spec.space import Spec

MAX_SILENCE_SECONDS = 30  # The longest that piped output stays silent while epochs end.
RESERVED_LINE_COUNT = 8


class _LineDisplay(Watcher):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._reported: set[int] | None = None
        self._printed_at = time.monotonic()

    def note(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def collect_newly_ended(self, results: Results) -> list[int]:
        ended = {row["trial"] for row in results.rows if has_ended(row)}
        reported, self._reported = ended if self._reported is None else self._reported, ended
        return sorted(ended - reported)

    def update(self, results: Results) -> None:
        is_first, ended = self._reported is None, self.collect_newly_ended(results)
        for trial_number in ended:
            self.note(formatting.format_trial_line(results.rows[trial_number], results))
        if is_first or ended or time.monotonic() - self._printed_at > MAX_SILENCE_SECONDS:
            self.note(formatting.format_progress(results))
            self._printed_at = time.monotonic()


class _TableDisplay(_LineDisplay):
    def __init__(self, live: Live) -> None:
        super().__init__(live.console)
        self._live = live

    def update(self, results: Results) -> None:
        for trial_number in self.collect_newly_ended(results):
            if results.rows[trial_number]["state"] == "failed":
                self.note(formatting.format_trial_line(results.rows[trial_number], results))
        width, height = self._console.size
        rows = select_displayed_rows(results, max(3, height - RESERVED_LINE_COUNT))
        self._live.update(
            Group(
                build_trials_table(results, rows, width) if rows else "",
                Spinner("dots", Text(formatting.format_progress(results))),
                ProgressBar(results.planned, results.ended, width=min(width, 76)),
            )
        )


def format_epoch_line(epoch: Epoch, spec: Spec, synthetic: bool) -> str:
    names = dict.fromkeys([TRAIN_LOSS, VAL_ACCURACY, spec.sweep.objective])
    scores = " ".join(
        f"{name}={epoch.metrics[name]:.4f}" for name in names if name in epoch.metrics
    )
    label = formatting.format_synthetic_label(synthetic)
    return f"epoch {epoch.number}/{spec.trial.train.last_epoch}{label}: {scores}"


@contextmanager
def display_sweep(console: Console) -> Iterator[Watcher]:
    try:
        if console.is_interactive:
            with Live(
                console=console, transient=True, redirect_stdout=False, redirect_stderr=False
            ) as live:
                yield _TableDisplay(live)
        else:
            yield _LineDisplay(console)
    except KeyboardInterrupt:
        console.print("Interrupted. The same command resumes the sweep.")
        raise
