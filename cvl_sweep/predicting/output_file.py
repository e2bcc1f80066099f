"""Formats predictions as CSV, as Parquet, or in VQA's official results format."""

import csv
import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq

COLUMNS = ["question_id", "image_id", "question", "answer", "confidence", "ground_truth", "score"]
_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?$)(\s*[=+\-@]|[\t\r])")


def format_predictions(predictions: pa.Table, suffix: str) -> str | bytes:
    """Returns the content of a file with that suffix. Any but .csv and .parquet gives JSON."""
    predictions = predictions.select(COLUMNS)
    if suffix.lower() == ".csv":
        return _format_csv(predictions)
    if suffix.lower() == ".parquet":
        buffer = io.BytesIO()
        pq.write_table(predictions, buffer)
        return buffer.getvalue()
    ids, answers = (predictions[name].to_pylist() for name in ("question_id", "answer"))
    if all(re.fullmatch(r"0|[1-9][0-9]{0,14}", text) for text in ids):
        ids = list(map(int, ids))  # As the official evaluator expects.
    return json.dumps(
        [{"question_id": key, "answer": answer} for key, answer in zip(ids, answers, strict=True)]
    )


def _format_csv(predictions: pa.Table) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(COLUMNS)
    writer.writerows(map(_format_cell, row.values()) for row in predictions.to_pylist())
    return buffer.getvalue()


def _format_cell(value: str | float | None) -> str:
    if isinstance(value, str):  # An apostrophe keeps a spreadsheet from running a formula.
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None else f"{value:.6g}"
