"""The reasons to doubt a sweep's result. Only validation metrics decide what to try next."""

import copy
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import stdev

import pyarrow as pa

from cvl_sweep.metrics import TEST_ACCURACY, TOP_ANSWERS_FRACTION, TOP_LABELS_FRACTION, VAL_ACCURACY
from cvl_sweep.report.analysis.entries import Entry, select_finished
from cvl_sweep.report.analysis.history import iter_trained_epochs
from cvl_sweep.report.analysis.intervals import NORMAL_QUANTILE
from cvl_sweep.report.analysis.search_edges import widen_domain
from cvl_sweep.report.analysis.stored_spec import read_stored_spec
from cvl_sweep.report.text.commands import format_new_sweep_command, format_resume_command
from cvl_sweep.results.directory import MODEL, SweepDirectory
from cvl_sweep.results.formatting import format_percent, format_points, format_value
from cvl_sweep.results.record import Row
from cvl_sweep.results.selection import (
    compute_scores,
    compute_violations,
    rank_trials,
    select_finalists,
)
from cvl_sweep.results.table import Results
from cvl_sweep.utils.locks import is_locked

MIN_NOTABLE_FAILURE_FRACTION = 0.1
MIN_CONSTANT_FRACTION, MIN_CONSTANT_EXCESS = 0.9, 0.2
MAX_NAMED_TRIAL_COUNT = 5
CONSTANT, INCOMPLETE = "constant", "incomplete"


@dataclass(frozen=True)
class SweepWarning:
    """A reason to doubt the result.

    Attributes:
        name: A stable identifier, such as `constant`.
        message: The reason, and what `command` does about it.
        command: The shell command to try next.
    """

    name: str
    message: str
    command: str


def list_warnings(
    results: Results, directory: Path, entry: Entry | None, epochs: pa.Table
) -> list[SweepWarning]:
    """Returns the warnings about the sweep, and about `entry`, its selected settings."""
    warnings = list(_check_completion(results, directory))
    # Advice on a search that is still under way would be premature.
    if results.ended < results.planned:
        return warnings
    if entry is None or entry.trial is None:
        return [*warnings, *_check_constraints(results, directory)]
    checker = _SelectionChecker(results, directory, entry, entry.trial, epochs)
    # Among constant models, ties and edges are symptoms of that one cause.
    return warnings + (
        list(checker.check_constant())
        or [
            *checker.check_files(),
            *checker.check_seeds(),
            *checker.check_ranking(),
            *checker.check_convergence(),
            *checker.check_edges(),
        ]
    )


def _check_completion(results: Results, directory: Path) -> Iterator[SweepWarning]:
    if results.ended < results.planned and not is_locked(SweepDirectory(directory).lock):
        reason = results.pause_reason or "The sweep was interrupted."
        remaining_count = results.planned - results.ended
        message = f"{reason} {remaining_count} of {results.planned} trials remain. Resume it:"
        yield SweepWarning(INCOMPLETE, message, format_resume_command(directory))
    failed_count = results.count("failed")
    if failed_count >= max(1, MIN_NOTABLE_FAILURE_FRACTION * len(results.rows)):
        yield SweepWarning(
            "failures",
            f"{failed_count} of {len(results.rows)} trials failed, so this result comes from an "
            "incomplete sweep. Fix the cause, and train them again:",
            format_resume_command(directory, flag="--retry-failed"),
        )


def _check_constraints(results: Results, directory: Path) -> Iterator[SweepWarning]:
    rows = [row for row in select_finished(results) if row["role"] == "search"]
    if not results.constraints or not rows:
        return

    def compute_violation(row: Row) -> float:
        return sum(max(0, value) for value in compute_violations(row, results.constraints).values())

    closest = min(rows, key=compute_violation)
    relaxed, descriptions = {}, []
    for metric, limits in results.constraints.items():
        floor, ceiling = math.floor(1000 * closest[metric]), math.ceil(1000 * closest[metric])
        relaxed[metric] = {
            side: min(limit, floor / 1000) if side == "min" else max(limit, ceiling / 1000)
            for side, limit in limits.items()
        }
        required = " and ".join(
            f"at {'least' if side == 'min' else 'most'} {format_percent(limit)}"
            for side, limit in limits.items()
        )
        descriptions.append(f"{metric} {format_percent(closest[metric])} (it must be {required})")
    yield SweepWarning(
        "constraints",
        f"No finished trial meets sweep.constraints. The closest is trial {closest['trial']}, with "
        f"{', '.join(descriptions)}. Run more trials, or relax the limits to admit it:",
        format_resume_command(directory, f"sweep.constraints={json.dumps(relaxed)}"),
    )


@dataclass(frozen=True)
class _SelectionChecker:
    results: Results
    directory: Path
    entry: Entry
    selected: Row
    epochs: pa.Table

    @property
    def sampling_error(self) -> float:
        """The standard error of the objective, from the size of the validation set."""
        score = min(max(self.selected[self.results.objective], 0.01), 0.99)
        return math.sqrt(score * (1 - score) / self.results.questions["validation"])

    def format_longer_command(self, factor: int) -> str:
        override = f"train.epochs={min(factor * self.selected['epochs'], 10_000)}"
        return format_new_sweep_command(self.directory, "longer", override)

    def check_constant(self) -> Iterator[SweepWarning]:
        fraction, expected = map(
            self.entry.compute_mean, (TOP_ANSWERS_FRACTION, TOP_LABELS_FRACTION)
        )
        scores = [self.entry.list_values(name) for name in (VAL_ACCURACY, TEST_ACCURACY)]
        if fraction and fraction >= max(
            MIN_CONSTANT_FRACTION, (expected or 0) + MIN_CONSTANT_EXCESS
        ):
            evidence = f"the selected one gives the same two answers to {fraction:.0%} of questions"
        elif len(scores[0]) > 1 and scores[0][0] < 1 and all(len(set(v)) <= 1 for v in scores):
            evidence = f"all {len(scores[0])} seeds score exactly the same"
        else:
            return
        yield SweepWarning(
            CONSTANT,
            f"The models are nearly constant: {evidence}. No comparison of methods means anything "
            "yet. Use more data, or train for longer:",
            self.format_longer_command(4),
        )

    def check_files(self) -> Iterator[SweepWarning]:
        directory = SweepDirectory(self.directory).get_trial_directory(self.selected["trial"])
        if directory.exists() and not (directory / MODEL).exists():
            yield SweepWarning(
                "weights",
                f"The weights of trial {self.selected['trial']} at its best epoch were not kept, "
                "so it cannot predict. Train it again:",
                format_resume_command(self.directory, flag="--retrain"),
            )

    def check_seeds(self) -> Iterator[SweepWarning]:
        if self.entry.baseline and len(self.entry.runs) == 1 and self.results.confirm < 2:
            yield SweepWarning(
                "one-seed",
                "The result is from one seed, so its intervals leave out the variation between "
                "seeds. Confirm it on three new ones:",
                format_resume_command(self.directory, "sweep.confirm=3"),
            )

    def check_ranking(self) -> Iterator[SweepWarning]:
        objective = self.results.objective
        scores, repeats = (
            compute_scores(self.results.rows, objective),
            self.entry.list_values(objective),
        )
        seed_count = max(1, len(self.results.seeds))
        seed_error = stdev(repeats) * math.sqrt(2 / seed_count) if len(repeats) > 1 else 0
        margin = NORMAL_QUANTILE * max(self.sampling_error, seed_error)
        rivals = [
            row
            for row in rank_trials(self.results.rows, objective)
            if row["trial"] != self.selected["trial"]
            and row["baseline"] == self.selected["baseline"]
            and scores[row["trial"]] >= scores[self.selected["trial"]] - margin
        ]
        if not rivals:
            return
        numbers = [str(row["trial"]) for row in rivals[:MAX_NAMED_TRIAL_COUNT]]
        if len(rivals) > len(numbers):
            numbers.append(f"{len(rivals) - len(numbers)} more")
        finalists = select_finalists(self.results.rows, objective)
        if all(row in finalists for row in rivals):
            hint, override = (
                "Compare them on more seeds",
                f"sweep.confirm={min(100, max(3, 2 * self.results.confirm))}",
            )
            command = format_resume_command(self.directory, override)
        else:
            hint, seeds = "Average each setting over seeds", list(range(max(3, 2 * seed_count)))
            command = format_new_sweep_command(
                self.directory, "seeds", f"search.train.seed={seeds}"
            )
        yield SweepWarning(
            "ranking",
            "Validation cannot rank the leading trials: "
            f"{'trial' if len(rivals) == 1 else 'trials'} {', '.join(numbers)} came within the "
            f"noise ({100 * margin:.1f} points) of trial {self.selected['trial']} on {objective}. "
            f"{hint}:",
            command,
        )

    def check_convergence(self) -> Iterator[SweepWarning]:
        objective = self.results.objective
        scores = [epoch[objective] for epoch in iter_trained_epochs(self.epochs, [self.selected])]
        window = max(1, len(scores) // 4)
        if len(scores) < 2 or self.selected["best_epoch"] < self.selected["epochs"]:
            return
        if (rise := scores[-1] - max(scores[:-window])) > self.sampling_error:
            span = "the last epoch" if window == 1 else f"the last {window} epochs"
            yield SweepWarning(
                "still-improving",
                f"Trial {self.selected['trial']} was still improving at its last epoch: "
                f"{objective} rose {format_points(rise)} points in {span}. Train for longer:",
                self.format_longer_command(2),
            )

    def check_edges(self) -> Iterator[SweepWarning]:
        variant, spec = self.selected["variant"], read_stored_spec(self.directory)
        trial_count = sum(row["repeats"] is None for row in self.results.rows)
        for key, domain in self.results.search_space.get(variant, spec.search).items():
            value = self.selected.get(key)
            if key == "train.seed" or (widened := widen_domain(key, domain, value)) is None:
                continue
            override = f"search.{key}={json.dumps(widened)}"
            if key in spec.variants.get(variant, {}).get("search", {}):
                variants = copy.deepcopy(spec.variants)
                variants[variant]["search"][key] = widened
                override = f"variants={json.dumps(variants, ensure_ascii=False)}"
            yield SweepWarning(
                "edge",
                f"The best {key}, {format_value(value)}, lies at the edge of its range, so a "
                "better value may lie beyond it. Widen the range:",
                format_resume_command(
                    self.directory,
                    override,
                    f"sweep.trials={trial_count + max(4, trial_count // 2)}",
                ),
            )
