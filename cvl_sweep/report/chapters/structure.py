"""The structure of a report: chapters, which hold sections."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cvl_sweep.report.analysis.warnings import SweepWarning
from cvl_sweep.report.charts.vega import Chart
from cvl_sweep.report.errors.examples import Example
from cvl_sweep.report.summary import Summary
from cvl_sweep.report.tables.formats import Table
from cvl_sweep.report.text.sentences import Finding


class Section:
    """A heading and its content. Empty paragraphs, tables and charts are dropped.

    Args:
        heading: The heading.
        paragraphs: The text below its tables.
        tables: The tables that open it.
        charts: The charts below the text.
        examples: Sample questions, which only the page shows.
        details: Tables that the page shows collapsed.
    """

    def __init__(
        self,
        heading: str,
        *,
        paragraphs: Iterable[str] = (),
        tables: Iterable[Table] = (),
        charts: Iterable[Chart] = (),
        examples: Sequence[Example] = (),
        details: Iterable[Table] = (),
    ) -> None:
        self.heading, self.examples = heading, examples
        self.paragraphs = list(filter(None, paragraphs))
        self.tables = [table for table in tables if table.rows]
        self.charts = [chart for chart in charts if not chart.is_empty]
        self.details = [table for table in details if table.rows]

    def __bool__(self) -> bool:
        return bool(self.paragraphs or self.tables or self.charts or self.details)


@dataclass(frozen=True)
class Chapter:
    """One sweep, or a comparison.

    Attributes:
        title: The title.
        subtitle: A line of facts below it.
        label: Text that marks synthetic data on each chart and exported table, or is empty.
        findings: The conclusion.
        figure: The chart beside the conclusion, if there is anything to draw.
        sections: The rest.
        warnings: The reasons to doubt the conclusion.
        summary: The sweep, unless this is a comparison.
    """

    title: str
    subtitle: str
    label: str
    findings: Sequence[Finding]
    figure: Chart | None
    sections: Sequence[Section]
    warnings: Sequence[SweepWarning] = ()
    summary: Summary | None = None

    @property
    def charts(self) -> list[Chart]:
        section_charts = (chart for section in self.sections for chart in section.charts)
        return [*filter(None, [self.figure]), *section_charts]

    @property
    def tables(self) -> list[Table]:
        return [table for section in self.sections for table in (*section.tables, *section.details)]
