"""The chapter that compares sweeps, or models that belong to no sweep."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cvl_sweep.report.analysis.entries import Entry, find_main_metric
from cvl_sweep.report.analysis.gains import Gain, compute_gain
from cvl_sweep.report.analysis.stored_spec import read_stored_spec
from cvl_sweep.report.chapters.context import Context
from cvl_sweep.report.chapters.error_section import build_error_section
from cvl_sweep.report.chapters.structure import Chapter, Section
from cvl_sweep.report.charts.tradeoff_chart import build_tradeoff_chart
from cvl_sweep.report.summary import Summary
from cvl_sweep.report.tables import result_tables
from cvl_sweep.report.tables.formats import Table
from cvl_sweep.report.text import sentences
from cvl_sweep.report.text.sentences import Finding
from cvl_sweep.results import formatting


def build_comparison_chapter(summaries: Sequence[Summary], context: Context) -> Chapter:
    """Compares each sweep's selected settings, and each external model, with the first of them."""
    fingerprints = {str(s.directory): s.results.fingerprint for s in summaries}
    entries = [
        *(
            replace(s.selected, label=str(s.directory), baseline=None)
            for s in summaries
            if s.selected
        ),
        *context.external_entries,
    ]
    entries[1:] = [replace(entry, baseline=entries[0]) for entry in entries[1:]]
    # External models, and `context.questions`, are on the first sweep's data.
    context_data = next(iter(fingerprints.values()), None)
    data = {entry.label: fingerprints.get(entry.label, context_data) for entry in entries}
    metric = find_main_metric(entries)
    images = context.questions.images if context.questions else None
    gains = [
        compute_gain(e, metric, images=images, is_same_data=data[e.label] == data[entries[0].label])
        for e in entries
    ]
    finalists = [
        replace(entry, label=f"{summary.directory}: {entry.label}")
        for summary in summaries
        for entry in summary.entries
    ]
    caption = context.describe_metric()
    if is_data_different := len(set(fingerprints.values())) > 1:
        caption = "These sweeps ran on different data."
    settings = _build_settings_table(summaries)
    tables = [
        replace(
            result_tables.build_accuracy_table(entries, metric, caption=caption, gains=gains),
            name="differences" if summaries else "methods",
        ),
        settings,
        replace(
            result_tables.build_accuracy_table(finalists, metric, caption=caption),
            title=result_tables.format_title(metric, "of every finalist"),
        ),
    ]
    comparable = [
        entry for entry in entries if data[entry.label] == context_data == data[entries[0].label]
    ]
    findings = [
        *([_describe_different_data(summaries)] if is_data_different else []),
        *_describe_differences(entries, gains, metric),
        *([_describe_settings(settings)] if summaries else []),
        *(
            Finding(f"{s.directory}:", str(sentences.describe_selection(s.results, s.conclusion)))
            for s in summaries
        ),
    ]
    is_synthetic = any(s.results.synthetic for s in summaries) or any(
        run.row.get("synthetic") for entry in context.external_entries for run in entry.runs
    )
    label = formatting.format_synthetic_label(is_synthetic)
    names = [*fingerprints, *(entry.label for entry in context.external_entries)]
    figure = build_tradeoff_chart(entries, metric)
    sections = [Section("Results", tables=tables), build_error_section(comparable, context)]
    return Chapter(
        (" against ".join(names) if len(names) <= 2 else f"{len(names)} results compared") + label,
        f"Differences are from {entries[0].label}." if entries[1:] else "",
        label,
        findings,
        None if figure.is_empty else figure,
        list(filter(None, sections)),
    )


def _describe_different_data(summaries: Sequence[Summary]) -> Finding:
    stores = "; ".join(
        f"{summary.directory} has the store {summary.results.fingerprint[:12]}, with "
        f"{sum(summary.results.questions.values()):,} questions"
        for summary in summaries
    )
    return Finding(
        "These sweeps ran on different data,",
        f"so a difference between them need not come from their settings: {stores}.",
    )


def _describe_differences(
    entries: Sequence[Entry], gains: Sequence[Gain | None], metric: str
) -> Iterator[Finding]:
    for entry, gain in zip(entries, gains, strict=True):
        if gain and entry.baseline:
            yield Finding(
                f"{entry.label} against {entry.baseline.label}: {gain} points.",
                f"Its {sentences.describe_gain(gain, entry.baseline.label)} "
                f"{sentences.describe_verdict(gain)}",
            )
        elif len(entries) == 1:
            score = formatting.format_percent(entry.compute_mean(metric))
            yield Finding(
                f"{entry.label}:", f"its {sentences.format_metric_name(metric)} is {score}."
            )


def _describe_settings(table: Table) -> Finding:
    if not table.rows:
        return Finding("No setting differs.")
    return Finding("Settings that differ:", f"{', '.join(row[0] for row in table.rows)}.")


def _list_settings(summary: Summary) -> dict[str, str]:
    """Returns the spec's values as text. A searched key has its domain and its selected value."""
    spec, selected = read_stored_spec(summary.directory), summary.conclusion.selected or {}
    settings = {key: _format_setting(value) for key, value in spec.settings.items()}
    for key, domain in spec.search.items():
        settings[key] = f"searched over {_format_setting(domain)}"
        if key in summary.results.searched and selected.get(key) is not None:
            settings[key] = f"{formatting.format_value(selected[key])}, {settings[key]}"
    # A store is identified by its content, wherever it lies.
    settings["data"] = summary.results.fingerprint[:12]
    settings.pop("name", None)
    return settings


def _format_setting(value: object) -> str:
    if isinstance(value, dict):
        step = f" in steps of {value['step']}" if value.get("step") else ""
        return f"{value['low']} to {value['high']}{step}" + (" (log)" if value.get("log") else "")
    return value if isinstance(value, str) else json.dumps(value)


def _build_settings_table(summaries: Sequence[Summary]) -> Table:
    settings = list(map(_list_settings, summaries))
    keys = dict.fromkeys(key for values in settings for key in values)
    rows = [[key, *(values.get(key, "not set") for values in settings)] for key in keys]
    return Table(
        "settings",
        "Settings that differ",
        "A searched key shows its selected value first.",
        ["Setting", *(str(summary.directory) for summary in summaries)],
        [row for row in rows if len(set(row[1:])) > 1],
    )
