"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

SpecFile = Annotated[
    Path, typer.Argument(metavar="SPEC", help="A YAML spec, or a bundled one's name.")
]
Demo = Annotated[
    bool, typer.Option("--demo", help="Use the spec's demo settings, on synthetic data.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
]
