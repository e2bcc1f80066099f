"""A report's tables and figures as files for a paper."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import vl_convert

from cvl_sweep.report.analysis.entries import select_finished
from cvl_sweep.report.analysis.tightness import compute_bound_grid
from cvl_sweep.report.chapters.structure import Chapter
from cvl_sweep.report.tables.formats import FORMATS, Table, format_csv

_FIGURE_RENDERERS: dict[str, Callable[[Any], str | bytes]] = {
    "pdf": vl_convert.vegalite_to_pdf,
    "svg": vl_convert.vegalite_to_svg,
}


def render_exports(
    chapters: Sequence[Chapter], output_directory: Path, figure_format: str
) -> dict[Path, str | bytes]:
    """Returns the content of each file. After a comparison, each sweep has a numbered directory."""
    contents: dict[Path, str | bytes] = {}
    for index, chapter in enumerate(chapters):
        directory, summary = output_directory, chapter.summary
        if index and summary:
            directory /= f"{index}-{summary.results.name}"
        for table in chapter.tables:
            for suffix, format_table in FORMATS.items():
                contents[directory / f"{table.name}.{suffix}"] = format_table(table, chapter.label)
        for chart in chapter.charts:
            figure = _FIGURE_RENDERERS[figure_format](chart.build_spec(chapter.label))
            contents[directory / f"{chart.file_stem}.{figure_format}"] = figure
        if summary and (
            grid := compute_bound_grid(summary.directory, select_finished(summary.results))
        ):
            cells = [
                ["" if cell is None else f"{cell:.8g}" for cell in row.values()] for row in grid
            ]
            table = Table("", "", "", list(grid[0]), cells)
            contents[directory / "bound-grid.csv"] = format_csv(table, chapter.label)
    return contents
