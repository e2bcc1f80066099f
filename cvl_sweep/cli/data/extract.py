"""`data extract`: computes region features from images."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cvl_sweep.cli.data.common import (
    DEFAULT_MODEL,
    Model,
    format_command_line,
    print_skipped_images,
)
from cvl_sweep.cli.display.output import show_progress


def extract(
    images: Annotated[
        list[Path], typer.Argument(help="Directories or zips of images, or Parquet tables of them.")
    ],
    output_path: Annotated[Path, typer.Option("--out", help="The feature file to write.")],
    model: Model = DEFAULT_MODEL,
    grid: Annotated[int, typer.Option(min=1, max=16, help="A backbone's regions per side.")] = 6,
    regions: Annotated[int, typer.Option(min=1, max=300, help="A detector's region count.")] = 36,
    size: Annotated[
        int | None, typer.Option(min=16, max=2048, help="Pixels along each side.")
    ] = None,
) -> None:
    """Compute region features from images.

    \b
    cvl-sweep data extract val2014.zip --out val2014.h5
    cvl-sweep data extract images/ --model facebook/detr-resnet-50 --out objects.h5
    """
    from cvl_sweep.data.extract.choose import load_extractor, require_installed

    require_installed("extract", "PIL")
    from cvl_sweep.data.extract.run import extract_features

    load = partial(load_extractor, model, grid, size, regions, use_processor=True)
    with show_progress() as progress:
        result = extract_features(images, output_path, load, progress, [format_command_line()])
    image_count, region_count, dim = result.shape
    print(f"Wrote {output_path}: {image_count:,} images, each {region_count} × {dim}.")
    print_skipped_images(result.errors)
