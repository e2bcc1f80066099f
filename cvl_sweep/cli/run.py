"""`run`: runs or resumes a sweep."""

from pathlib import Path
from typing import Annotated

import typer

from cvl_sweep.cli.display.options import Demo, Overrides, SpecFile
from cvl_sweep.cli.display.output import create_console, print_fields


def run(
    spec_file: SpecFile,
    demo: Demo = False,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(help="The sweep's directory. [default: sweeps/NAME]")
    ] = None,
    address: Annotated[
        str | None, typer.Option(help="A Ray cluster. [default: a local Ray]")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the spec and show the plan.")
    ] = False,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Train the trials that failed again.")
    ] = False,
    retrain: Annotated[
        bool,
        typer.Option(
            "--retrain", help="Search anew with edited code, and restore finalists' weights."
        ),
    ] = False,
) -> None:
    """Run a sweep. The same command again resumes it.

    \b
    cvl-sweep run vqacp --demo
    cvl-sweep run my.yaml --set sweep.trials=128 --set model.hidden=512
    """
    from cvl_sweep.spec.loading.load import load_spec

    spec = load_spec(spec_file, demo=demo, overrides=overrides or ())
    from cvl_sweep import api
    from cvl_sweep.cli.display.live import display_sweep
    from cvl_sweep.cli.display.summary import print_summary

    if dry_run:
        print_fields(api.outline(spec, address))
        return
    console = create_console()
    with display_sweep(console) as watcher:
        sweep = api.run(spec, out, address, watcher, retry_failed=retry_failed, retrain=retrain)
    print_summary(console, sweep.results, sweep.directory)
