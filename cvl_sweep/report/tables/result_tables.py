"""The tables of accuracies. Each gain is the difference of the two columns before it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cvl_sweep import metrics
from cvl_sweep.metrics import TEST_ACCURACY, VAL_ACCURACY, get_metric
from cvl_sweep.report.analysis.conclusion import Conclusion, is_test_sampled
from cvl_sweep.report.analysis.entries import (
    Entry,
    is_evaluation_set_accuracy,
    list_measured_metrics,
    select_finished,
)
from cvl_sweep.report.analysis.gains import (
    Gain,
    compute_gain,
    compute_gain_over_prior_removal,
    pair_runs,
)
from cvl_sweep.report.analysis.intervals import format_mean_and_sd
from cvl_sweep.report.analysis.tightness import correlate_metrics
from cvl_sweep.report.tables.formats import Table
from cvl_sweep.report.text.sentences import describe_interval, format_metric_name
from cvl_sweep.results import formatting
from cvl_sweep.results.formatting import format_percent
from cvl_sweep.results.provenance import describe_provenance
from cvl_sweep.results.record import Row
from cvl_sweep.results.table import Results

_IMAGE_METRICS = (metrics.TEST_SHUFFLED, metrics.TEST_SEEN, metrics.TEST_UNSEEN)
_BLIND_METRICS = (metrics.TEST_BLIND_PRIOR, metrics.TEST_BLIND_INVERTED)
_VQA_ANSWER_TYPES = {"yes_no": "Yes/No", "number": "Number", "other": "Other"}


def get_heading(metric: str) -> str:
    return metric.split("/")[1] if is_evaluation_set_accuracy(metric) else get_metric(metric).label


def format_title(metric: str, subject: str) -> str:
    name = format_metric_name(metric)
    return f"{name if name == metric else name[0].upper() + name[1:]} {subject}"


def describe_intervals(gains: Iterable[tuple[Entry, Gain | None]]) -> str:
    """Returns the basis of the intervals, naming the rows if they have different ones."""
    labels: dict[str, list[str]] = {}
    for entry, gain in gains:
        if gain:
            labels.setdefault(describe_interval(gain), []).append(entry.label)
    if len(labels) == 1:
        return next(iter(labels))
    return "; ".join(f"{', '.join(names)}: {basis}" for basis, names in labels.items())


def build_accuracy_table(
    entries: Sequence[Entry],
    metric: str,
    *,
    caption: str = "",
    images: NDArray[np.int32] | None = None,
    gains: Sequence[Gain | None] | None = None,
    detailed: bool = True,
) -> Table:
    """Returns a row for each entry, with its mean ± SD over seeds and its gain in `metric`.

    Args:
        entries: The rows.
        metric: The metric of the gains, which gives the table its title.
        caption: Sentences to add to the caption.
        images: See `compute_gain`.
        gains: Each entry's gain, if it is already computed.
        detailed: Whether to include the answer types and the other evaluation sets.
    """
    gains = gains or [compute_gain(entry, metric, images=images) for entry in entries]
    pairs = list(zip(entries, gains, strict=True))
    columns = {VAL_ACCURACY: "In distribution"}
    if detailed:
        columns |= _list_detail_columns(entries)
    measured = list_measured_metrics(entries)
    columns = {name: columns[name] for name in columns if name in measured and name != metric}
    columns[metric] = get_heading(metric)
    has_gains, rows = any(gains), []
    for entry, gain in pairs:
        # Where a seed is missing on one side, the row shows only the seeds that its gain is over.
        entry = replace(entry, runs=pair_runs(entry)[0])
        rows.append(_format_scores(entry, columns))
        if has_gains:
            rows[-1] += [format_mean_and_sd([gain.baseline]), str(gain)] if gain else ["", ""]
    header = ["Model", "Seeds", *columns.values(), *(["Baseline", "Gain"] if has_gains else [])]
    sentences = ["In percent, as mean ± SD over seeds."]
    if has_gains:
        sentences.append(f"Gain is {columns[metric]} − Baseline ({describe_intervals(pairs)}).")
    title = format_title(metric, "by model")
    return Table("methods", title, " ".join([*sentences, caption]).strip(), header, rows)


def _list_detail_columns(entries: Sequence[Entry]) -> dict[str, str]:
    measured, prefix = list_measured_metrics(entries), f"{TEST_ACCURACY}_"
    answer_types = [
        name.removeprefix(prefix)
        for name in measured
        if name.startswith(prefix) and name not in _IMAGE_METRICS
    ]
    return {name: get_heading(name) for name in filter(is_evaluation_set_accuracy, measured)} | {
        prefix + name: _VQA_ANSWER_TYPES.get(name, name.capitalize())
        for name in (*_VQA_ANSWER_TYPES, *answer_types)
    }


def _format_scores(entry: Entry, names: Iterable[str]) -> list[str]:
    # A blind rule's score does not depend on the seed, so it gets no standard deviation.
    scores = (
        format_mean_and_sd(entry.list_values(name)[: 1 if name in _BLIND_METRICS else None])
        for name in names
    )
    return [entry.label, str(len(entry.runs)), *scores]


def build_prior_removal_table(entries: Sequence[Entry]) -> Table:
    gains = [(entry, compute_gain_over_prior_removal(entry)) for entry in entries if entry.baseline]
    rows = [
        [entry.label, *(format_mean_and_sd([v]) for v in (gain.value, gain.baseline)), str(gain)]
        for entry, gain in gains
        if gain
    ]
    caption = (
        "Prior removal is the best that the baseline reaches with its answer prior subtracted, at "
        f"the model's accuracy in distribution or above ({describe_intervals(gains)})."
    )
    header = ["Model", "Test", "Prior removal", "Gain"]
    return Table("prior-removal", "Test accuracy against prior removal", caption, header, rows)


def build_reality_table(entries: Sequence[Entry]) -> Table:
    measured = list_measured_metrics(entries)
    names = [name for name in (TEST_ACCURACY, *_IMAGE_METRICS, *_BLIND_METRICS) if name in measured]
    caption = (
        "A model that uses images loses accuracy when they are shuffled. The last two columns see "
        "only the question's type, and give its most and second most frequent training answer."
    )
    rows = [_format_scores(e, names) for e in entries if e.list_values(metrics.TEST_SHUFFLED)]
    header = ["Model", "Seeds", *map(get_heading, names)]
    return Table("reality", "Test accuracy with and without images", caption, header, rows)


def build_selection_table(results: Results, conclusion: Conclusion, metric: str) -> Table:
    """Returns the trial and the epoch that each rule would select, scored by `metric`."""
    choices: Mapping[str, Row | None] = {
        f"{results.objective} (used)": conclusion.selected,
        "plain validation": conclusion.by_plain_validation,
        "the test set (an oracle)": conclusion.oracle,
    }
    names = list(dict.fromkeys([VAL_ACCURACY, metric]))
    rows = [
        [
            *(rule, formatting.format_variant(row), str(row["trial"]), str(row["best_epoch"])),
            *(format_percent(row.get(name)) for name in names),
        ]
        for rule, row in choices.items()
        if row and conclusion.selected
    ]
    sentences = ["Each rule picks its own epoch, on the search's seed. The oracle chose nothing."]
    if sampled := [rule for rule, row in choices.items() if row and is_test_sampled(row)]:
        sentences.append(
            f"The test score of {' and of '.join(sampled)} is from a sample of the test set, since "
            "only the objective's epoch is scored on all of it."
        )
    if metric.startswith("test/") and (
        correlation := correlate_metrics(select_finished(results), results.objective, metric)
    ):
        sentences.append(
            f"Over {correlation.trial_count} finished trials, the objective's rank correlation "
            f"with {format_metric_name(metric)} is {correlation}."
        )
    header = ["Picked by", "Model", "Trial", "Epoch", *map(get_heading, names)]
    title = format_title(metric, "by selection rule")
    return Table("selection", title, " ".join(sentences), header, rows)


def build_trials_table(results: Results) -> Table:
    scores = formatting.list_measured_scores(results)
    rows = [
        [
            str(row["trial"]),
            formatting.format_variant(row),
            row["role"] if row["repeats"] is None else f"{row['role']} of {row['repeats']}",
            formatting.format_state(row),
            *(str(row[key]) for key in ("train.seed", "epochs")),
            *(formatting.format_setting(row, key) for key in results.searched),
            *(format_percent(row.get(metric.name)) for metric in scores),
            row.get("excluded") or row["reason"],
        ]
        for row in results.rows
    ]
    header = [
        *("Trial", "Model", "Role", "State", "Seed", "Epochs"),
        *map(formatting.format_key, results.searched),
        *(metric.label for metric in scores),
        "Why it ended",
    ]
    caption = "Scores are at each trial's best epoch. A stopped trial's are from fewer epochs."
    return Table("trials", "Trials", caption, header, rows)


def build_provenance_table(results: Results) -> Table:
    runs = describe_provenance(results.runs)
    rows = [
        [str(index + 1), label, text]
        for index, run in enumerate(runs)
        for label, text in run.items()
        if index == 0 or text != runs[index - 1][label]
    ]
    caption = "A resumed run lists only what differs from the run before it."
    return Table("provenance", "Provenance", caption, ["Run", "Item", "Value"], rows)
