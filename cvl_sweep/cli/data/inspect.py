"""`data inspect`: describes a store or a feature file."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cvl_sweep.cli.display.output import (
    Json,
    create_console,
    create_table,
    print_fields,
    show_progress,
)

_MAX_LISTED_TYPES = 15


def inspect(
    path: Annotated[Path, typer.Argument(help="A store, or a file or directory of features.")],
    as_json: Json = False,
) -> None:
    """Describe a store or a feature file.

    \b
    cvl-sweep data inspect data/vqacp
    """
    from cvl_sweep.data.store.describe import describe_path

    with show_progress() as progress:
        description = describe_path(path, progress)
    shifts = {} if as_json else description.pop("prior_shift", {})
    print_fields(description, as_json)
    for name, by_type in shifts.items():
        _print_shift(name, by_type)


def _print_shift(name: str, by_type: dict[str, dict[str, Any]]) -> None:
    table = create_table()
    table.add_column("question type")
    for heading in ("questions", "shift", "commonest in fit", f"in {name}"):
        table.add_column(heading, justify="right")
    for question_type, shift in list(by_type.items())[:_MAX_LISTED_TYPES]:
        answers = shift["commonest_in_fit"], shift["commonest"]
        table.add_row(question_type, f"{shift['questions']:,}", f"{shift['shift']:.2f}", *answers)
    print(f"\nHow far the answer prior shifts in {name}, from 0 (not at all) to 1:")
    create_console().print(table)
    if len(by_type) > _MAX_LISTED_TYPES:
        print(f"--json has the other {len(by_type) - _MAX_LISTED_TYPES} types.")
