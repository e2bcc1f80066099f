"""Prints text, tables, progress bars and JSON."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cvl_sweep.utils.progress import Progress

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from cvl_sweep.report.tables import formats

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace output files that cvl-sweep did not write.")
]


def create_console(*, stderr: bool = False) -> "Console":
    """Returns a console without markup, which keeps its stream if sys.stdout is later replaced."""
    from rich.console import Console

    file = sys.stderr if stderr else sys.stdout
    width = None if file.isatty() else 200
    return Console(file=file, markup=False, emoji=False, highlight=False, width=width)


def create_table() -> "Table":
    from rich import box
    from rich.table import Table

    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def print_paragraph(console: "Console", text: str, lead: str = "", style: str = "") -> None:
    """Prints `lead` in bold, then `text`. Only a terminal gets line breaks."""
    from rich.text import Text

    paragraph = Text.assemble((lead, "bold"), " " if lead and text else "", text)
    console.print(paragraph, style=style, soft_wrap=not console.is_terminal)


def print_table(console: "Console", table: "formats.Table", label: str = "") -> None:
    """Prints one of the report's tables, with `label` after its title."""
    output = create_table()
    for heading, is_numeric in zip(table.header, table.numeric, strict=True):
        output.add_column(heading, justify="right" if is_numeric else "left", overflow="fold")
    for row in table.rows:
        output.add_row(*row)
    console.print(f"\n{table.title}{label}", style="bold")
    console.print(output)
    print_paragraph(console, table.caption, style="dim")


def print_json(content: Mapping[str, Any]) -> None:
    print(json.dumps(content, indent=2))


def print_fields(fields: Mapping[str, Any], as_json: bool = False, indent: str = "") -> None:
    if as_json:
        print_json(fields)
        return
    width = max(map(len, fields), default=0)
    for name, value in fields.items():
        if isinstance(value, Mapping):
            print(f"{indent}{name}")
            print_fields(value, indent=indent + "  ")
        elif value is not None:
            style = {int: ",", float: ".6g"}.get(type(value), "")
            print(f"{indent}{name:{width}}  {value:{style}}")


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yields a callback that draws bars on a terminal, and otherwise prints at every 10%."""
    from rich import progress

    console = create_console(stderr=True)
    columns = [*progress.Progress.get_default_columns(), progress.MofNCompleteColumn()]
    tasks: dict[str, progress.TaskID] = {}
    printed_deciles: dict[str, int] = {}
    with progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:

        def report_progress(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, total=total, completed=done)
            bars.update(tasks[task], completed=done, total=total)
            decile = 10 * done // max(total, 1)
            if not console.is_terminal and printed_deciles.get(task, 0) < decile:
                printed_deciles[task] = decile
                console.print(f"{task}: {done:,} of {total:,}")

        yield report_progress
