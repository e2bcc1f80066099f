"""The distribution of answers in training, in the test set and in each model's predictions."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow.compute as pc

from cvl_sweep.data import columns
from cvl_sweep.report.analysis.entries import Entry
from cvl_sweep.report.charts import vega
from cvl_sweep.report.errors.questions import Questions, count_values

MAX_TYPE_COUNT = 6
MIN_PEAK_FRACTION = 0.01  # An answer that is rarer than this in every bar gets no colour.
_OTHER = "(other)"
# Luminance rises from each colour to the next, so the order survives a greyscale print.
_COLORS = ["#2b1a55", "#3b5f9b", "#21a08c", "#8fd05a", "#fbe36a"]
_OTHER_COLOR, _BAR_HEIGHT = "#f1f1f1", 22


def build_answer_charts(entries: Sequence[Entry], questions: Questions) -> Iterator[vega.Chart]:
    """Yields a chart for each of the largest question types, from each entry's first run."""
    counts = list(questions.count_types().items())[:MAX_TYPE_COUNT]
    for index, (question_type, count) in enumerate(counts, start=1):
        fit, test = questions.fit, questions.test
        is_fit, is_test = (pc.equal(table["question_type"], question_type) for table in (fit, test))
        answers = [
            ("Training set", fit["modal_answer"].filter(is_fit)),
            ("Test set", test["modal_answer"].filter(is_test)),
        ]
        for entry in entries:
            predictions = next(run.predictions for run in entry.runs if run.predictions)
            answers.append((entry.label, predictions["answer"].filter(is_test)))
        fractions = {source: _compute_fractions(column) for source, column in answers}
        title = f"Answers to “{question_type}”" if question_type else "Answers"
        yield _build_chart(f"answers-{index}", title, f"{count:,} test questions", fractions)


def _compute_fractions(answers: columns.Column) -> dict[str, float]:
    return {answer: count / len(answers) for answer, count in count_values(answers).items()}


def _build_chart(
    name: str, title: str, subtitle: str, fractions: Mapping[str, Mapping[str, float]]
) -> vega.Chart:
    peaks: dict[str, float] = {}
    for distribution in fractions.values():
        for answer, fraction in distribution.items():
            peaks[answer] = max(fraction, peaks.get(answer, 0))
    frequent = (answer for answer in peaks if peaks[answer] >= MIN_PEAK_FRACTION)
    answers = sorted(frequent, key=lambda answer: -peaks[answer])[: len(_COLORS)]
    values = []
    for source, distribution in fractions.items():
        segments = {answer: distribution.get(answer, 0.0) for answer in answers}
        segments[_OTHER] = max(0.0, 1 - sum(segments.values())) if distribution else 0.0
        values += [
            {"source": source, "answer": answer, "order": order, "fraction": round(fraction, 4)}
            for order, (answer, fraction) in enumerate(segments.items())
        ]
    scale = {"domain": [*answers, _OTHER], "range": [*_COLORS[: len(answers)], _OTHER_COLOR]}
    x = {"field": "fraction", "type": "quantitative", "title": None, "stack": "normalize"}
    encoding = {
        "x": {**x, "axis": {"format": "%", "tickCount": 5}},
        "y": vega.encode_category("source", labelLimit=90),
        "color": {"field": "answer", "type": "nominal", "scale": scale},
        "order": {"field": "order", "type": "quantitative"},
    }
    layer = vega.build_layer("bar", values, encoding, stroke="#888", strokeWidth=0.3)
    return vega.Chart(name, title, subtitle, [layer], height=_BAR_HEIGHT * len(fractions))
