"""Runs an extractor over images, and writes a feature file."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cvl_sweep.data.extract.images import open_images
from cvl_sweep.data.extract.interface import Extractor
from cvl_sweep.data.store.regions_file import Layout, convert_to_float16, open_writer
from cvl_sweep.errors import UserError
from cvl_sweep.utils.machine import count_usable_cpus, keep_freed_memory
from cvl_sweep.utils.progress import Progress, ignore_progress

_PREFETCHED_BATCH_COUNT = 2


@dataclass(frozen=True)
class ExtractionResult:
    shape: tuple[int, int, int]  # Image count, region count and feature width.
    errors: list[str]  # One for each image that could not be decoded, and is not in the file.


def _measure_output_shape(extractor: Extractor) -> torch.Size:
    try:
        return extractor.compute_regions([extractor.prepare(Image.new("RGB", (64, 64)))])[0].shape[
            1:
        ]
    except (ValueError, TypeError, RuntimeError, AttributeError) as error:
        model, size = extractor.description["model"], extractor.description["size"]
        raise UserError(
            f"{model}: gives no regions for an image of {size} pixels ({error}). "
            "Choose an image backbone or a detector, or another --size."
        ) from error


def extract_features(
    sources: Sequence[Path],
    output_path: Path,
    load_extractor: Callable[[], Extractor],
    progress: Progress = ignore_progress,
    commands: Sequence[str] = (),
) -> ExtractionResult:
    """Continues an interrupted extraction. The file records `commands` as its origin."""
    if output_path.exists() or output_path.is_symlink():
        raise UserError(f"{output_path}: already exists. Remove it, or choose another --out.")
    with open_images(*sources) as by_id:
        keep_freed_memory()
        extractor = load_extractor()
        images = list(by_id.values())
        region_count, dim = _measure_output_shape(extractor)
        counts = np.full(len(images), region_count, np.int32)
        layout = Layout(list(by_id), counts, dim, [image.name for image in images])
        versions = [image.version for image in images]
        errors: dict[int, str] = {}

        def prepare_row(row: int) -> Tensor | None:
            try:
                return extractor.prepare(images[row].load())
            except UserError as error:
                errors[row] = str(error)
                return None

        with (
            open_writer(output_path, layout, versions, extractor.description, commands) as writer,
            ThreadPoolExecutor(count_usable_cpus()) as decoders,
            ThreadPoolExecutor(count_usable_cpus()) as encoders,
        ):

            def write_row(row: int, features: NDArray[np.float32]) -> None:
                writer.write(row, convert_to_float16(features, images[row].location))

            pending, step = writer.pending, extractor.batch_size
            batches = [pending[start : start + step] for start in range(0, len(pending), step)]
            decoding = (decoders.map(prepare_row, rows) for rows in batches)
            prefetched = deque(islice(decoding, _PREFETCHED_BATCH_COUNT))
            done_count = len(images) - len(pending)
            for rows in batches:
                prefetched.extend(islice(decoding, 1))
                if inputs := [pixels for pixels in prefetched.popleft() if pixels is not None]:
                    features = extractor.compute_regions(inputs)[0].numpy()
                    list(encoders.map(write_row, [r for r in rows if r not in errors], features))
                done_count += len(rows)
                progress("Extracting images", done_count, len(images))
            if len(errors) == len(images):
                raise UserError(f"{errors[0]} Nor is any other image. Check the files.")
            writer.omitted_rows.update(errors)
    shape = len(images) - len(errors), region_count, dim
    return ExtractionResult(shape, [errors[row] for row in sorted(errors)])
