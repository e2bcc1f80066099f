"""`report`: writes a sweep's report, or compares several."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cvl_sweep.cli.display.output import Overwrite
from cvl_sweep.errors import UserError


def report(
    directories: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Directories that run or train wrote.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="[default: DIR/report.html, or comparison.html]")
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write tables (CSV, Markdown, LaTeX) and figures."),
    ] = None,
    figures: Annotated[Literal["pdf", "svg"], typer.Option(help="For --export.")] = "pdf",
    predictions: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="Add another model's test answers. Repeatable."),
    ] = None,
    images: Annotated[
        Path | None,
        typer.Option(metavar="DIR_OR_ZIP", help="Show images and attention in the error analysis."),
    ] = None,
    data: Annotated[
        str | None, typer.Option(metavar="STORE", help="The store, if it has moved.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a sweep's report, or one that compares several.

    \b
    cvl-sweep report sweeps/vqacp --export paper/
    cvl-sweep report sweeps/vqacp --predictions CSS=css.json --images val2014.zip
    cvl-sweep report sweeps/vqacp sweeps/baselines
    """
    prediction_files = _parse_predictions(predictions or [])
    from cvl_sweep import api

    page_path = api.report(
        *directories,
        out=out,
        export=export,
        figures=figures,
        predictions=prediction_files,
        images=images,
        data=data,
        overwrite=overwrite,
    )
    exported = f", with its tables and figures in {export}" if export else ""
    print(f"Wrote {page_path}{exported}.")


def _parse_predictions(assignments: list[str]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for assignment in assignments:
        name, _, path = assignment.partition("=")
        if not (name := name.strip()) or not path:
            raise UserError(f"--predictions {assignment}: must be NAME=FILE, such as CSS=css.json.")
        if name in paths:
            raise UserError(f"--predictions {assignment}: repeats the name {name}. Choose another.")
        # A shell does not expand a tilde that follows NAME=.
        paths[name] = Path(path).expanduser()
    return paths
