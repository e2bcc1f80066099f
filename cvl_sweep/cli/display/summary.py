"""Prints a sweep's summary. Its sentences and tables are the report's."""

import shlex
from collections import Counter
from pathlib import Path

from rich.console import Console

from cvl_sweep.cli.display.output import print_paragraph, print_table
from cvl_sweep.cli.display.trials_table import build_trials_table, select_displayed_rows
from cvl_sweep.report.analysis.entries import find_main_metric, list_entries
from cvl_sweep.report.summary import Summary, summarize_sweep
from cvl_sweep.report.tables import bound_tables, result_tables
from cvl_sweep.report.text.bound_sentences import NO_BOUNDS
from cvl_sweep.report.text.resource_usage import describe_resource_usage
from cvl_sweep.results import formatting
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.results.table import Results
from cvl_sweep.utils.locks import is_locked

MAX_ROW_COUNT, MAX_FAILURE_COUNT = 12, 5


def get_sweep_state(results: Results, directory: Path) -> str:
    if is_locked(SweepDirectory(directory).lock):
        return "running"
    return "finished" if results.ended >= results.planned else "interrupted"


def print_status(console: Console, results: Results, directory: Path) -> None:
    print_summary(console, results, directory)
    if get_sweep_state(results, directory) == "running":
        eta = results.seconds_left and formatting.format_duration(results.seconds_left)
        console.print(
            f"The sweep is running, with about {eta} left." if eta else "The sweep is running."
        )


def print_summary(console: Console, results: Results, directory: Path) -> None:
    """Prints the trials, the tables, and then the conclusion, which stays in view."""
    summary = summarize_sweep(directory, results)
    _print_trials(console, summary)
    _print_tables(console, summary)
    console.print()
    for finding in summary.list_findings():
        print_paragraph(console, finding.text, finding.lead)
    for warning in summary.conclusion.warnings:
        console.print()
        print_paragraph(console, warning.message, "Warning:", style="yellow")
        console.print(f"  {warning.command}", soft_wrap=True)
    console.print()
    if (report_path := SweepDirectory(directory).report).exists():
        console.print(f"Read the report:     {report_path}", soft_wrap=True)
    argument = shlex.quote(str(directory))
    console.print(f"Explain the bounds:  cvl-sweep bound {argument}", soft_wrap=True)
    console.print(f"Compare the trials:  cvl-sweep ui {argument}", soft_wrap=True)


def _print_trials(console: Console, summary: Summary) -> None:
    results = summary.results
    rows = select_displayed_rows(results, MAX_ROW_COUNT)
    console.print()
    console.print(build_trials_table(results, rows, console.width))
    if omitted_count := len(results.rows) - len(rows):
        table_path = SweepDirectory(summary.directory).table
        print_paragraph(console, f"{omitted_count} more in {table_path}", style="dim")
    console.print()
    print_paragraph(
        console, "", f"{formatting.format_title(results)}: {summary.describe_progress()}"
    )
    print_paragraph(console, describe_resource_usage(results))
    for row in [row for row in results.rows if row["state"] == "failed"][:MAX_FAILURE_COUNT]:
        print_paragraph(console, f"Trial {row['trial']} failed: {row['reason']}", style="red")
    fallbacks = Counter(row["fallback"] for row in results.rows if row.get("fallback"))
    for fallback, count in fallbacks.most_common(MAX_FAILURE_COUNT):
        message = f"{count} of {len(results.rows)} trials ran with {fallback}."
        print_paragraph(console, message, style="yellow")


def _print_tables(console: Console, summary: Summary) -> None:
    results, conclusion = summary.results, summary.conclusion
    if conclusion.selected is None:
        return
    entries = [*summary.entries, *list_entries(results, summary.directory, refit=True)]
    metric = find_main_metric(entries, results.objective)
    label = formatting.format_synthetic_label(results.synthetic)
    if (bounds := bound_tables.build_overview_table(conclusion.selected)).rows:
        print_table(console, bounds, label)
    else:
        print_paragraph(console, NO_BOUNDS)
    print_table(console, result_tables.build_selection_table(results, conclusion, metric), label)
    print_table(console, result_tables.build_accuracy_table(entries, metric, detailed=False), label)
