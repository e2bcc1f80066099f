"""Writes reports, and bounds per-example results."""

import io
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from cvl_sweep.bounds import COMMON_GAMMA, Bounds, compute_bounds
from cvl_sweep.data.readers.losses import build_examples, check_bound_settings
from cvl_sweep.data.readers.questions import Rows
from cvl_sweep.errors import UserError
from cvl_sweep.results.directory import SweepDirectory
from cvl_sweep.utils.files import write_text
from cvl_sweep.utils.ownership import OutputWriter

if TYPE_CHECKING:
    from PIL.Image import Image


def report(
    *directories: Path | str,
    out: Path | str | None = None,
    export: Path | str | None = None,
    figures: Literal["pdf", "svg"] = "pdf",
    predictions: Mapping[str, Path | str] | None = None,
    images: Path | str | None = None,
    data: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Writes the report of one sweep, or a comparison of several, and returns the page's path.

    Args:
        directories: Directories that `run` or `train` wrote.
        out: The page's path. Defaults to `report.html` in the directory if there is only one, and
            to `comparison.html` otherwise.
        export: A directory for each table, as CSV, Markdown and LaTeX, and for each figure.
        figures: The format of the exported figures.
        predictions: Files of other models' answers to the test set, by the model's name.
        images: A directory or a zip of images, to show beside the sample of questions.
        data: The location of the first directory's store, if it has moved.
        overwrite: Permits replacing files that cvl-sweep did not write, or that were edited.

    Raises:
        UserError: An input cannot be read, or an output file must not be replaced.
    """
    from cvl_sweep.data.extract.images import open_images
    from cvl_sweep.report.contents import build_chapters
    from cvl_sweep.report.errors.examples import Illustrator
    from cvl_sweep.report.export import render_exports
    from cvl_sweep.report.page import render_page

    if not (paths := list(map(Path, directories))):
        raise UserError("report needs at least one directory.")
    prediction_files = {name: Path(path) for name, path in (predictions or {}).items()}
    with open_images(Path(images)) if images else nullcontext() as sources:
        illustrator = Illustrator(sources, _render_attention) if sources else None
        chapters = build_chapters(paths, prediction_files, data, illustrator)
    default_path = SweepDirectory(paths[0]).report
    page_path = Path(out or (default_path if len(paths) == 1 else "comparison.html"))
    # A sweep directory's report.html is one of its own files, and is always replaced.
    page, is_default_path = render_page(chapters), page_path.resolve() == default_path.resolve()
    files = render_exports(chapters, Path(export), figures) if export else {}
    if not is_default_path:
        files[page_path] = page
    inputs = [*paths, *prediction_files.values(), *([Path(images)] if images else [])]
    OutputWriter(inputs, overwrite).write_files(files)
    if is_default_path:
        write_text(default_path, page)
    return page_path


def _render_attention(trial_directory: Path, images: Mapping[str, "Image"]) -> dict[str, "Image"]:
    """The report's `AttentionRenderer`. It is here because `report` must not import torch."""

    import PIL.Image

    from cvl_sweep.predicting.attention import compute_attention, compute_region_boxes
    from cvl_sweep.predicting.images import EncodedImage, draw_attention

    try:
        weights = compute_attention(trial_directory, images)
        boxes = compute_region_boxes(trial_directory, [images[key] for key in weights])
    except UserError:  # The features or the extractor are gone. The page says what is missing.
        return {}
    overlays: dict[str, Image] = {}
    for (key, attention), image_boxes in zip(weights.items(), boxes or [], strict=False):
        if len(image_boxes) == len(attention):
            encoded = EncodedImage(images[key], np.empty(0, np.float16), image_boxes)
            overlays[key] = PIL.Image.open(io.BytesIO(draw_attention(encoded, attention, ".bmp")))
    return overlays


def bounds(
    loss: ArrayLike,
    ratio: ArrayLike | None = None,
    group: ArrayLike | None = None,
    *,
    M: float = 1.0,
    gamma: float = COMMON_GAMMA,
    log_cover: float = 0.0,
    max_group_size: int | None = None,
) -> Bounds:
    """Returns upper bounds on the risk, from per-example results.

    Args:
        loss: Each example's loss, from 0 to 1. Shape (examples,).
        ratio: Each example's importance ratio before the cap. Defaults to 1.
        group: A name that dependent examples share. The bounds then cover the mean over groups.
        M: The cap on the weights.
        gamma: The probability that a bound fails.
        log_cover: log ε, for Theorem 4.
        max_group_size: A limit on every group in the population. With it, the certificate covers
            the risk per example.

    Raises:
        UserError: A value is out of range, or the arrays differ in length.
    """
    check_bound_settings({"M": M, "gamma": gamma, "log_cover": log_cover})
    arguments = {"loss": loss, "ratio": ratio, "group": group}
    arrays = {name: np.asarray(values) for name, values in arguments.items() if values is not None}
    if {array.shape for array in arrays.values()} != {(arrays["loss"].size,)}:
        raise UserError("loss, ratio and group must each have one value for every example.")
    rows = Rows(pa.table(arrays), lambda row: f"example {row}")
    return compute_bounds(build_examples(rows, "loss", max_group_size), M, gamma, log_cover)
