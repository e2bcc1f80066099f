"""Sweep directories with generated results."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.report import write_question_store, write_sweep
from cvl_sweep.bounds import Design, Examples, Sampling, compute_bound_metrics, compute_gap_metrics
from cvl_sweep.data.store.calibration_file import write_calibration
from cvl_sweep.data.store.store import Store
from cvl_sweep.report.contents import build_chapters
from cvl_sweep.results.directory import CALIBRATION, SweepDirectory
from cvl_sweep.results.files.parquet import write_versioned_table
from cvl_sweep.results.table import build_arrow_table, read_epochs, read_results
from tests.simulation import simulate_sweep


def generate_examples(row):
    rng = np.random.default_rng(row["trial"])
    labels = {
        "question_id": np.arange(400).astype(str),
        "answer_type": rng.choice(["yes/no", "other"], 400),
        "question_type": rng.choice(["is", "what", "how"], 400),
    }
    design = Design(Sampling(4, 4), labels, {"answer_type": 2, "question_type": 3})
    loss, ratio = 1.0 * (rng.random(400) < 0.4), rng.lognormal(size=400)
    cap = row["method.M"] if row.get("method.mix_rate") else None
    return Examples(loss, ratio, np.arange(400) // 4, design, cap)


def run_sweep(spec, directory="sweep", calibration_format=2):
    """With format 1, the rows keep recorded bounds that disagree with their files."""
    results, sweep_directory, rows = (
        simulate_sweep(spec, directory),
        SweepDirectory(Path(directory)),
        [],
    )
    for row in results.rows:
        examples, path = (
            generate_examples(row),
            sweep_directory.get_trial_directory(row["trial"]) / CALIBRATION,
        )
        if calibration_format == 1:
            ratio = examples.ratio if examples.training_cap else np.ones(400)
            columns = {"loss": examples.loss, "ratio": ratio, "group": examples.group}
            pq.write_table(pa.table(columns, metadata={"format": "1"}), path)
            rows.append({key: value for key, value in row.items() if key != "bound/n"})
        else:
            write_calibration(path, examples)
            metrics = compute_bound_metrics(examples, row["method.gamma"], 0)
            rows.append(row | metrics | compute_gap_metrics(metrics, row["test/risk"]))
    results = replace(results, rows=rows)
    results.write(sweep_directory)
    return results


def generate_sweep(directory="sweep", variant_count=1, seed_count=0, store="store", store_seed=0):
    """Returns a finished sweep with curves and predictions. Trial 0 is its ERM control."""
    if not Path(store).exists():
        write_question_store(Path(store), 2000, store_seed)
    return write_sweep(Path(directory), Store.open(Path(store)), variant_count, seed_count)


def edit_sweep(update_row=lambda row: {}, directory="sweep", **fields):
    """Merges `update_row(row)` into each row of the table, and replaces `fields` of the results."""
    results = read_results(Path(directory))
    rows = [row | update_row(row) for row in results.rows]
    results = replace(results, **{"rows": rows, **fields})
    results.write(SweepDirectory(Path(directory)))
    return results


def edit_epochs(update_epoch, directory="sweep"):
    epochs = [epoch | update_epoch(epoch) for epoch in read_epochs(Path(directory)).to_pylist()]
    write_versioned_table(SweepDirectory(Path(directory)).epochs, build_arrow_table(epochs), 1, {})


def build_chapter(*directories, **options):
    """Returns the first chapter of the report."""
    paths = list(map(Path, directories or ["sweep"]))
    return build_chapters(paths, options.pop("predictions", {}), **options)[0]


def get_table(chapter, name):
    """Returns the rows of the chapter's table, each as a mapping from heading to cell."""
    [table] = [table for table in chapter.tables if table.name == name]
    return [dict(zip(table.header, row, strict=True)) for row in table.rows]


def get_chart(chapter, name):
    [chart] = [chart for chart in chapter.charts if chart.name == name]
    return chart


def list_marks(layers, mark):
    return [
        value
        for layer in layers
        if layer["mark"]["type"] == mark
        for value in layer["data"]["values"]
    ]


def format_findings(chapter):
    return " ".join(map(str, chapter.findings))
