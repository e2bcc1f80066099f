"""`enqueue`: adds a trial for a sweep to try next."""

from pathlib import Path
from typing import Annotated

import typer


def enqueue(
    directory: Annotated[Path, typer.Argument(help="The sweep's directory.")],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A searched key's value. Repeatable."),
    ] = None,
    variant: Annotated[
        str | None, typer.Option(help="The trial's variant, if the sweep has several.")
    ] = None,
) -> None:
    """Add settings for a sweep to try next. The sampler chooses the keys that you leave out.

    \b
    cvl-sweep enqueue sweeps/vqacp --set method.M=2 --set model.backbone=gru
    """
    from cvl_sweep.api import steering

    print(steering.enqueue(directory, settings or (), variant))
