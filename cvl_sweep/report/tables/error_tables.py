"""The tables of the error analysis."""

from collections.abc import Sequence

import numpy as np

from cvl_sweep.report.analysis.entries import Entry
from cvl_sweep.report.analysis.intervals import CONFIDENCE
from cvl_sweep.report.errors.differences import Difference, list_scores
from cvl_sweep.report.errors.questions import Questions
from cvl_sweep.report.tables.formats import Table

MAX_TYPE_COUNT = 100


def build_type_table(entries: Sequence[Entry], questions: Questions) -> Table:
    """`entries` must each have a run with predictions."""
    counts = questions.count_types()
    accuracies = [
        questions.compute_type_means(np.mean(list_scores(entry.runs), axis=0)) for entry in entries
    ]
    rows = [
        [name or "(none)", f"{count:,}", *(f"{100 * means[name]:.1f}" for means in accuracies)]
        for name, count in list(counts.items())[:MAX_TYPE_COUNT]
    ]
    caption = "In percent, as the mean over seeds. The largest types come first."
    if len(counts) > len(rows):
        caption += f" The {len(counts) - len(rows):,} smallest types are omitted."
    header = ["Question type", "Questions", *(entry.label for entry in entries)]
    return Table("question-types", "Test accuracy by question type", caption, header, rows)


def build_difference_table(differences: Sequence[Difference]) -> Table:
    rows = [
        [
            *difference.labels,
            *(f"{len(indices):,}" for indices in (difference.fixed, difference.broken)),
            *(f"{100 * score:.1f}" for score in (difference.gain.value, difference.gain.baseline)),
            str(difference.gain),
        ]
        for difference in differences
    ]
    caption = (
        "One run of each, on their first seed. A question is fixed if the model scores higher on "
        f"it than the baseline, and broken if lower. The {CONFIDENCE:.0%} interval is a paired "
        "bootstrap over images, and leaves out the variation between seeds."
    )
    header = ["Model", "Against", "Fixed", "Broke", "Test", "Baseline", "Gain"]
    return Table("fixed-and-broken", "Test questions fixed and broken", caption, header, rows)
