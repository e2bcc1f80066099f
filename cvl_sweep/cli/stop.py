"""`stop`: pauses a sweep, stops one of its trials, or ends its search."""

from pathlib import Path
from typing import Annotated

import typer


def stop(
    directory: Annotated[Path, typer.Argument(help="The sweep's directory.")],
    trial: Annotated[int | None, typer.Option(help="Stop only this trial, for good.")] = None,
    finish: Annotated[
        bool, typer.Option("--finish", help="End the search, and go on to the confirmations.")
    ] = False,
) -> None:
    """Pause a sweep at the end of the epoch. Its `run` command resumes it.

    \b
    cvl-sweep stop sweeps/vqacp
    cvl-sweep stop sweeps/vqacp --trial 7
    cvl-sweep stop sweeps/vqacp --finish
    """
    from cvl_sweep.api import steering

    print(steering.stop(directory, trial, finish=finish))
