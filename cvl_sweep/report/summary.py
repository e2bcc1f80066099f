"""What both the terminal and the page say about a sweep."""

from dataclasses import dataclass
from pathlib import Path

from cvl_sweep.report.analysis.conclusion import Conclusion, draw_conclusion
from cvl_sweep.report.analysis.entries import Entry, find_entry, list_entries
from cvl_sweep.report.text import sentences
from cvl_sweep.report.text.sentences import Finding
from cvl_sweep.results import formatting
from cvl_sweep.results.table import Results

STATES = ("complete", "stopped", "failed", "paused", "running")


@dataclass(frozen=True)
class Summary:
    """A sweep's results, analysed.

    Attributes:
        directory: The sweep's directory.
        results: Its table of trials.
        conclusion: Its selected trial, gains and warnings.
        entries: Its finalists, baselines first.
        selected: The entry of the selected trial.
    """

    directory: Path
    results: Results
    conclusion: Conclusion
    entries: list[Entry]
    selected: Entry | None

    def list_findings(self) -> list[Finding]:
        """Returns the conclusion's paragraphs, except the one on the bounds."""
        results, conclusion = self.results, self.conclusion
        findings: list[Finding | None] = [sentences.describe_selection(results, conclusion)]
        if self.selected and conclusion.selected:
            findings += sentences.list_gain_findings(results, conclusion, self.selected)
            findings.append(sentences.describe_importance(results, conclusion.selected))
        if results.search_end_reason:
            findings.append(Finding("Search.", results.search_end_reason))
        if results.changes:
            findings.append(Finding("Changes.", " ".join(results.changes)))
        return list(filter(None, findings))

    def describe_progress(self) -> str:
        counts = formatting.format_counts(self.results, *STATES)
        progress = f"{self.results.ended} of {self.results.planned} trials ended"
        return f"{progress}: {counts}." if counts else f"{progress}."


def summarize_sweep(directory: Path, results: Results) -> Summary:
    conclusion, entries = draw_conclusion(results, directory), list_entries(results, directory)
    return Summary(
        directory, results, conclusion, entries, find_entry(entries, conclusion.selected)
    )
