"""The chapter on one sweep."""

from dataclasses import replace

from cvl_sweep.metrics import VAL_ACCURACY
from cvl_sweep.report.analysis.entries import Entry, find_main_metric, list_entries
from cvl_sweep.report.analysis.explanation import explain_trial
from cvl_sweep.report.chapters.context import Context
from cvl_sweep.report.chapters.error_section import build_error_section
from cvl_sweep.report.chapters.structure import Chapter, Section
from cvl_sweep.report.charts import bound_charts, learning_charts, search_charts
from cvl_sweep.report.charts.tradeoff_chart import build_tradeoff_chart
from cvl_sweep.report.summary import Summary
from cvl_sweep.report.tables import bound_tables, result_tables
from cvl_sweep.report.text import bound_sentences
from cvl_sweep.report.text.resource_usage import describe_resource_usage
from cvl_sweep.results import formatting
from cvl_sweep.results.table import read_epochs


def build_sweep_chapter(summary: Summary, context: Context, title: str) -> Chapter:
    results, conclusion = summary.results, summary.conclusion
    baseline = summary.selected and (summary.selected.baseline or summary.selected)
    external_entries = [replace(entry, baseline=baseline) for entry in context.external_entries]
    entries, epochs = [*summary.entries, *external_entries], read_epochs(summary.directory)
    metric = find_main_metric(entries, results.objective)
    findings = summary.list_findings()
    if conclusion.selected:
        findings.append(bound_sentences.describe_bounds(conclusion.selected))
    sections = [
        _build_result_section(summary, entries, context, metric),
        build_error_section(entries, context),
        Section(
            "Settings",
            charts=[
                *search_charts.build_importance_charts(results),
                *search_charts.build_effect_charts(
                    results, summary.entries, summary.selected and summary.selected.baseline, metric
                ),
                *learning_charts.build_backbone_charts(results, epochs),
            ],
        ),
        Section(
            "Learning",
            charts=learning_charts.build_learning_charts(results, summary.entries, epochs),
        ),
        _build_bound_section(summary),
        Section("Trials", tables=[result_tables.build_trials_table(results)]),
        Section("Provenance", tables=[result_tables.build_provenance_table(results)]),
    ]
    counts = ", ".join(f"{count:,} {split}" for split, count in results.questions.items())
    label = formatting.format_synthetic_label(results.synthetic)
    figure = build_tradeoff_chart(entries, metric)
    return Chapter(
        title + label,
        f"{summary.describe_progress()} {describe_resource_usage(results)} Questions: {counts}.",
        label,
        findings,
        None if figure.is_empty or metric == VAL_ACCURACY else figure,
        list(filter(None, sections)),
        conclusion.warnings,
        summary,
    )


def _build_result_section(
    summary: Summary, entries: list[Entry], context: Context, metric: str
) -> Section:
    results = summary.results
    refits = list_entries(results, summary.directory, refit=True)
    caption = (
        f"{context.describe_metric()} The sweep chose settings and epochs by {results.objective}, "
        "never by the test set."
    )
    tables = [
        result_tables.build_accuracy_table(
            [*entries, *refits],
            metric,
            caption=caption.strip(),
            images=context.questions.images if context.questions else None,
        ),
        result_tables.build_prior_removal_table(entries),
        result_tables.build_reality_table(entries),
        result_tables.build_selection_table(results, summary.conclusion, metric),
    ]
    charts = [search_charts.build_variant_chart(entries, metric)] if len(entries) > 2 else []
    return Section("Results", tables=tables, charts=charts)


def _build_bound_section(summary: Summary) -> Section:
    results, selected = summary.results, summary.conclusion.selected
    if selected is None:
        return Section("Bounds")
    section_charts = list(bound_charts.build_sweep_charts(results))
    paragraphs = [bound_sentences.describe_bound_ranking(results)]
    details = [bound_tables.build_gap_table(results, selected)]
    if explanation := explain_trial(summary.directory, selected):
        section_charts += bound_charts.build_explanation_charts(explanation)
        paragraphs = [" ".join([*explanation.advice.values(), *paragraphs]), explanation.coverage]
        details += bound_tables.build_explanation_tables(explanation)
    tables = [bound_tables.build_overview_table(selected), bound_tables.build_method_table(results)]
    return Section(
        "Bounds", paragraphs=paragraphs, tables=tables, charts=section_charts, details=details
    )
