"""Options and output that several `data` commands use."""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cvl_sweep.cli.display.output import print_fields
from cvl_sweep.errors import redact_credentials

if TYPE_CHECKING:
    from cvl_sweep.data.importing import ImportSummary

DEFAULT_MODEL = "microsoft/resnet-50"

Features = Annotated[
    list[Path] | None, typer.Option(metavar="PATH...", help="Feature files, directories or stores.")
]
MoreFeatures = Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")]
Seed = Annotated[int, typer.Option(min=0, help="Seeds every split.")]
Model = Annotated[
    str, typer.Option(help="A transformers backbone or detector, or a Faster R-CNN checkpoint.")
]
Metric = Annotated[
    Literal["vqa", "exact", "votes", "match", "leave-one-out", "soft"] | None,
    typer.Option(help="How answers are scored. [default: the dataset's own metric]"),
]


def format_command_line() -> str:
    """Returns the running command, shell-quoted, without any URL's credentials or query."""
    words = (re.sub(r"(://[^?]*)\?.*", r"\1", redact_credentials(word)) for word in sys.argv[1:])
    return shlex.join(["cvl-sweep", *words])


def print_import_summary(heading: str, summary: "ImportSummary") -> None:
    print(f"{heading}: {summary.word_count:,} words, {summary.answer_count:,} answers.")
    print_fields(summary.fields)
    print("Sample questions, as stored:")
    for sample in summary.samples:
        print()
        print_fields(sample, indent="  ")
    print()
    for notice in summary.notices or ["Nothing was left out or cut."]:
        print(notice)
    for warning in summary.warnings:
        print(f"Warning: {warning}")


def print_skipped_images(errors: Sequence[str]) -> None:
    if errors:
        print(f"Images that were skipped, and have no features: {len(errors):,}")
        print("\n".join(f"  {error}" for error in errors))
