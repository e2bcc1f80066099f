"""`score`: the accuracy of any model's predictions."""

from pathlib import Path
from typing import Annotated

import typer

from cvl_sweep.cli.data.common import Metric
from cvl_sweep.cli.display.output import Json, print_fields
from cvl_sweep.errors import UserError


def score(
    predictions: Annotated[
        Path, typer.Option(help="A question_id and an answer for each question.")
    ],
    data: Annotated[Path | None, typer.Option(metavar="STORE", help="A dataset store.")] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The split of --data. [default: test]")
    ] = None,
    annotations: Annotated[
        Path | None, typer.Option(help="A file of answers, in any layout that import reads.")
    ] = None,
    metric: Metric = None,
    subset: Annotated[
        bool, typer.Option("--subset", help="Score only the questions that have a prediction.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Score predictions by the dataset's own metric, in percent.

    \b
    cvl-sweep score --data data/vqacp --predictions results.json
    cvl-sweep score --annotations test_annotations.json --predictions results.json
    """
    if (data is None) == (annotations is None):
        raise UserError("Pass either --data STORE or --annotations FILE.")
    if (data and metric) or (annotations and split):
        raise UserError("--split applies only to --data, and --metric only to --annotations.")
    from cvl_sweep.data.scoring import score_files, score_store
    from cvl_sweep.data.store.store import Store

    if data:
        print_fields(score_store(Store.open(data), predictions, split or "test", subset), as_json)
    elif annotations:
        print_fields(score_files(annotations, predictions, subset, metric), as_json)
