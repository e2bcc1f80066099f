"""`data fetch`: downloads a public dataset and builds its store."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cvl_sweep.cli.data.common import (
    DEFAULT_MODEL,
    Features,
    Model,
    MoreFeatures,
    Seed,
    format_command_line,
    print_import_summary,
)
from cvl_sweep.cli.display.output import print_fields, show_progress

if TYPE_CHECKING:
    from cvl_sweep.data.fetch.datasets import FetchJob

_CONFIRMATION_MEGABYTES = 2000


def fetch(
    name: Annotated[
        Literal["vqacp-v2", "vqa-v2", "glove", "cifar10", "cifar100"],
        typer.Argument(metavar="NAME", help="vqacp-v2, vqa-v2, glove, cifar10 or cifar100."),
    ],
    more_features: MoreFeatures = None,
    features: Features = None,
    output_directory: Annotated[
        Path | None, typer.Option("--out", help="[default: where the bundled spec looks]")
    ] = None,
    downloads: Annotated[Path, typer.Option(help="Where files are kept.")] = Path("data/downloads"),
    model: Model = DEFAULT_MODEL,
    glove: Annotated[bool, typer.Option(help="Start the embeddings from GloVe.")] = True,
    test_dev: Annotated[bool, typer.Option("--test-dev", help="Add VQA v2's test-dev.")] = False,
    seed: Seed = 0,
    mirror: Annotated[str | None, typer.Option(help="A URL that holds the same files.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before a large download.")] = False,
) -> None:
    """Download a public dataset and build its store.

    Without --features, the COCO images are downloaded and their features extracted.

    \b
    cvl-sweep data fetch vqacp-v2 --features trainval_36.tsv
    """
    from cvl_sweep.data.fetch.datasets import VQA_SPEC_NAMES, FetchJob

    spec_name = VQA_SPEC_NAMES.get(name, name)
    default_directory = Path("data") / spec_name
    output_directory = output_directory or default_directory
    feature_paths = [*(features or []), *(more_features or [])]
    job = FetchJob(
        name, output_directory, downloads, feature_paths, model, glove, test_dev, seed, mirror
    )
    megabytes = _print_downloads(job)
    job.check_requirements()
    if megabytes > _CONFIRMATION_MEGABYTES and sys.stdin.isatty() and not yes:
        typer.confirm("Continue?", default=True, abort=True)
    with show_progress() as progress:
        summary = job.run(progress, [format_command_line()])
    if summary is None:
        glove_path = shlex.quote(str(downloads / "glove.6B.zip"))
        print(f"To use it, add this option to `cvl-sweep data import`: --glove {glove_path}")
        return
    print_import_summary(f"Built {output_directory}", summary)
    overrides = (
        [] if output_directory == default_directory else ["--set", f"data={output_directory}"]
    )
    print(f"Next: {shlex.join(['cvl-sweep', 'run', spec_name, *overrides])}")


def _print_downloads(job: "FetchJob") -> int:
    """Returns the total size in megabytes."""
    sizes = {source.name: source.megabytes for source in job.list_missing_sources()}
    if sizes:
        print(f"Downloading about {sum(sizes.values()):,} MB into {job.download_directory}:")
        print_fields({name: f"{size:>6,} MB" for name, size in sizes.items()}, indent="  ")
    if feature_megabytes := job.estimate_feature_megabytes():
        print(f"The features will take about {feature_megabytes:,} MB more.")
    sys.stdout.flush()
    return sum(sizes.values())
