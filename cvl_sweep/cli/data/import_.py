"""`data import`: builds a store from question files and features."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from cvl_sweep.cli.data.common import (
    Features,
    Metric,
    MoreFeatures,
    Seed,
    format_command_line,
    print_import_summary,
)
from cvl_sweep.cli.display.output import show_progress
from cvl_sweep.errors import UserError

NamedPaths = list[tuple[str, Path]] | None


def _create_tuple_option(name: str, metavar: str, help: str) -> Any:
    def check_words(groups: Any) -> Any:
        if any(str(word).startswith("--") for group in groups or () for word in group):
            raise UserError(f"{name} takes {len(metavar.split())} values: {name} {metavar}")
        return groups

    return typer.Option(name, metavar=metavar, help=help, callback=check_words)


def _create_column_option(default: str) -> Any:
    return typer.Option(metavar="NAME", help=f"A column of the tables. [default: {default}]")


def import_(
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="The store to build.")
    ] = None,
    more_features: MoreFeatures = None,
    features: Features = None,
    table: Annotated[
        list[Path] | None,
        typer.Option(help="Training questions with their answers, in one file. Repeatable."),
    ] = None,
    test_table: Annotated[
        list[Path] | None, typer.Option(help="The test set, in one file. Repeatable.")
    ] = None,
    evaluation_tables: Annotated[
        NamedPaths,
        _create_tuple_option("--eval-table", "NAME FILE", "Another evaluation set, in one file."),
    ] = None,
    train: Annotated[
        list[tuple[Path, Path]] | None,
        _create_tuple_option("--train", "Q A", "VQA's questions and annotations. Repeatable."),
    ] = None,
    test: Annotated[
        tuple[Path, Path] | None, typer.Option(metavar="Q A", help="The test set, as for --train.")
    ] = None,
    evaluation_pairs: Annotated[
        list[tuple[str, Path, Path]] | None,
        _create_tuple_option("--eval", "NAME Q A", "Another evaluation set, as for --train."),
    ] = None,
    unanswered: Annotated[
        NamedPaths,
        _create_tuple_option("--eval-questions", "NAME Q", "An evaluation set without answers."),
    ] = None,
    id_lists: Annotated[
        NamedPaths,
        _create_tuple_option(
            "--eval-ids", "NAME FILE", "An evaluation set of listed question ids."
        ),
    ] = None,
    split: Annotated[
        Literal["changing-prior", "random"] | None,
        typer.Option(help="Take a test set out of the training questions."),
    ] = None,
    split_kind: Annotated[
        Literal["changing-prior", "reweighted-prior", "same-prior"] | None,
        typer.Option(help="How a supplied test set's answer prior differs. [default: inferred]"),
    ] = None,
    metric: Metric = None,
    image_column: Annotated[
        str | None, _create_column_option("image, image_id or image_name")
    ] = None,
    question_column: Annotated[str | None, _create_column_option("question")] = None,
    answer_column: Annotated[list[str] | None, _create_column_option("answers or answer")] = None,
    split_column: Annotated[str | None, _create_column_option("split")] = None,
    id_column: Annotated[str | None, _create_column_option("question_id or qid")] = None,
    type_column: Annotated[str | None, _create_column_option("question_type")] = None,
    answer_type_column: Annotated[str | None, _create_column_option("answer_type")] = None,
    test_value: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Marks the split column's test rows.")
    ] = None,
    answer_separator: Annotated[
        str | None, typer.Option(help="Divides a cell into several answers.")
    ] = None,
    decimal_comma: Annotated[
        bool, typer.Option("--decimal-comma", help="Read the answer 2,5 as 2.5.")
    ] = False,
    cifar: Annotated[Path | None, typer.Option(help="A CIFAR archive or .npz, alone.")] = None,
    seed: Seed = 0,
    glove: Annotated[Path | None, typer.Option(help="GloVe vectors, as text or zipped.")] = None,
    min_answer_count: Annotated[
        int, typer.Option(min=1, help="Rarer answers are left out of the vocabulary.")
    ] = 9,
    calibration_size: Annotated[
        int | None,
        typer.Option(
            min=16,
            metavar="N",
            help="Questions held out for the bounds. [default: a tenth, at most 20,000]",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read only the questions, and write nothing.")
    ] = False,
) -> None:
    """Build a dataset store from questions, answers and features.

    \b
    cvl-sweep data import --train train_q.json train_a.json \\
        --test test_q.json test_a.json --features trainval_36.tsv --out data/vqacp
    cvl-sweep data import --table train.csv --test-table test.csv --dry-run
    cvl-sweep data import --table mine.csv --split random --features mine.h5 --out data/mine
    """
    feature_paths = [*(features or []), *(more_features or [])]
    question_options = [train, table, test, test_table, evaluation_pairs, evaluation_tables]
    if cifar and any(
        [*question_options, unanswered, id_lists, feature_paths, split, glove, metric]
    ):
        raise UserError("--cifar holds its own images, labels and test set. Pass it alone.")
    if not cifar and not ((train or table) and (feature_paths or dry_run)):
        raise UserError("Pass --train or --table, with --features or --dry-run; or pass --cifar.")
    if output_directory is None and not dry_run:
        raise UserError("Pass --out with the directory of the store to build, or pass --dry-run.")
    if split and split_kind:
        raise UserError("--split-kind describes a supplied test set. Omit it with --split.")
    from cvl_sweep.data.importing import import_dataset, preview_import
    from cvl_sweep.data.question_sources import QuestionSources
    from cvl_sweep.data.readers.cifar import read_cifar
    from cvl_sweep.data.readers.datasets.custom import TableOptions
    from cvl_sweep.data.readers.features.layouts import open_features
    from cvl_sweep.data.store.build import BuildOptions, require_empty_output

    single_columns = {
        "image": image_column,
        "question": question_column,
        "split": split_column,
        "id": id_column,
        "type": type_column,
        "answer-type": answer_type_column,
    }
    column_names = {role: [name] for role, name in single_columns.items() if name}
    if answer_column:
        column_names["answer"] = answer_column
    sources = QuestionSources(
        train or [],
        table or [],
        [*([("test", *test)] if test else []), *(evaluation_pairs or [])],
        [*(("test", path) for path in test_table or ()), *(evaluation_tables or [])],
        unanswered or [],
        id_lists or [],
        TableOptions(column_names, test_value, answer_separator, decimal_comma),
    )
    options = BuildOptions(
        split, seed, glove, 1 if cifar else min_answer_count, False, calibration_size, split_kind
    )
    if dry_run or output_directory is None:
        dataset = read_cifar(cifar)[0] if cifar else sources.read(metric)
        print_import_summary("Dry run; nothing was written", preview_import(dataset, options))
        return
    require_empty_output(output_directory)
    with show_progress() as progress:
        if cifar:
            dataset, opened_features = read_cifar(cifar)
        else:
            dataset, opened_features = sources.read(metric), open_features(feature_paths, progress)
        source_paths = [cifar] if cifar else sources.paths
        provenance = {"commands": [format_command_line()]}
        summary = import_dataset(
            dataset, opened_features, options, output_directory, source_paths, provenance, progress
        )
    print_import_summary(f"Built {output_directory}", summary)
