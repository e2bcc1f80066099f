"""Builds a report's chapters from the directories and files that the user names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cvl_sweep.errors import UserError
from cvl_sweep.report.analysis.recomputed import read_valid_results
from cvl_sweep.report.chapters.comparison import build_comparison_chapter
from cvl_sweep.report.chapters.context import load_context
from cvl_sweep.report.chapters.structure import Chapter
from cvl_sweep.report.chapters.sweep import build_sweep_chapter
from cvl_sweep.report.errors.examples import Illustrator
from cvl_sweep.report.errors.external import is_train_directory, read_train_entry
from cvl_sweep.report.summary import summarize_sweep


def build_chapters(
    directories: Sequence[Path],
    prediction_files: Mapping[str, Path],
    data: str | None = None,
    illustrator: Illustrator | None = None,
) -> list[Chapter]:
    """Returns a chapter for each sweep, after a comparison unless there is exactly one sweep."""
    for index, directory in enumerate(directories):
        if directory.resolve() in map(Path.resolve, directories[:index]):
            raise UserError(f"{directory}: is given twice. Name each directory once.")
    train_entries = [read_train_entry(path) for path in directories if is_train_directory(path)]
    summaries = [
        summarize_sweep(path, read_valid_results(path))
        for path in directories
        if not is_train_directory(path)
    ]
    labels = {*map(str, directories), *(entry.label for s in summaries for entry in s.entries)}
    for label in labels & set(prediction_files):
        raise UserError(f"--predictions {label}: is also a model's name here. Choose another.")
    fingerprint = summaries[0].results.fingerprint if summaries else None
    context = load_context(
        summaries[0].directory if summaries else directories[0],
        fingerprint,
        data=data,
        train_entries=train_entries,
        prediction_files=prediction_files,
        illustrator=illustrator,
    )
    if len(summaries) == 1:
        return [build_sweep_chapter(summaries[0], context, summaries[0].results.name)]
    chapters = [build_comparison_chapter(summaries, context)]
    # Only the comparison shows images, which keeps the page small.
    contexts = {fingerprint: replace(context, external_entries=[], illustrator=None)}
    for summary in summaries:
        if (key := summary.results.fingerprint) not in contexts:
            contexts[key] = load_context(summary.directory, key)
        chapters.append(build_sweep_chapter(summary, contexts[key], str(summary.directory)))
    return chapters
