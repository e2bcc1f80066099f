"""The section on errors."""

from collections.abc import Sequence

from cvl_sweep.report.analysis.entries import Entry
from cvl_sweep.report.chapters.context import Context
from cvl_sweep.report.chapters.structure import Section
from cvl_sweep.report.charts.answer_charts import build_answer_charts
from cvl_sweep.report.errors.differences import compute_difference
from cvl_sweep.report.errors.examples import Example, sample_examples
from cvl_sweep.report.tables import error_tables

HEADING = "Error analysis"
_NO_PREDICTIONS = (
    "No model has stored test predictions. A trial writes them when it finishes, except in "
    "cvl-sweep 0.1.0: there, use `cvl-sweep predict`, and pass its file to --predictions."
)


def build_error_section(entries: Sequence[Entry], context: Context) -> Section:
    """Returns the analysis of `entries`, or a sentence that says why there is none."""
    if not entries or (context.questions and not len(context.questions.test)):
        return Section(HEADING)
    if (questions := context.questions) is None:
        reason = f"This needs the store, which cannot be read. {context.store_error}"
        return Section(HEADING, paragraphs=[f"{reason} If it has moved, name it with --data."])
    entries = [entry for entry in entries if any(run.predictions for run in entry.runs)]
    if not entries:
        return Section(HEADING, paragraphs=[_NO_PREDICTIONS])
    differences = list(filter(None, (compute_difference(entry, questions) for entry in entries)))
    examples = sample_examples(differences, questions, context.illustrator)
    return Section(
        HEADING,
        paragraphs=[_describe_missing_images(examples) if context.illustrator else ""],
        tables=[
            error_tables.build_difference_table(differences),
            error_tables.build_type_table(entries, questions),
        ],
        charts=build_answer_charts(entries, questions),
        examples=examples,
    )


def _describe_missing_images(examples: Sequence[Example]) -> str:
    answers = [answer for example in examples for answer in example.answers]
    if answers and not any(answer.image_uri for answer in answers):
        return "--images holds no image of a question on which the models differ."
    if answers and not any(answer.has_attention for answer in answers):
        return (
            "The examples show no attention. That needs a built-in model whose weights were kept, "
            "and features from `cvl-sweep data extract`."
        )
    return ""
