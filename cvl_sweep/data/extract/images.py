"""Finds and decodes the images in directories, zips and Parquet tables."""

import io
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cvl_sweep.data.limits import require_image_count
from cvl_sweep.data.readers.embedded_images import iter_embedded_images, list_image_columns
from cvl_sweep.data.readers.tables import PARQUET_SUFFIXES
from cvl_sweep.data.readers.tables.parquet_file import ParquetFile
from cvl_sweep.data.vqa.image_ids import IMAGE_SUFFIXES, assign_image_ids
from cvl_sweep.errors import UserError
from cvl_sweep.utils.files import list_zip_members, translate_read_errors

_MIN_LIGHT_LEVEL = 200


@dataclass(frozen=True)
class ImageSource:
    name: str  # The path from the source's own directory, which question files are matched with.
    location: str
    version: object  # Changes when the content does.
    read: Callable[[], bytes]

    def load(self) -> Image.Image:
        """Returns the image upright, as opaque 8-bit RGB."""
        try:
            with (
                translate_read_errors(Path(self.location)),
                Image.open(io.BytesIO(self.read())) as image,
            ):
                return _remove_transparency(_scale_to_8_bits(ImageOps.exif_transpose(image)))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise UserError(f"{self.location}: is not a readable image.") from error


def _scale_to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deeper images to 0 to 255, which leaves them blank."""
    if not image.mode.startswith(("I", "F")):
        return image
    levels = np.asarray(image, np.float64)
    finite = levels[np.isfinite(levels)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    if image.mode != "F" and low >= 0:  # The bit depth in use: 12-bit data is stored in 16 bits.
        low, high = 0, 2 ** max(8, int(high).bit_length()) - 1
    scaled = np.nan_to_num((levels - low) * (255 / ((high - low) or 1)))
    return Image.fromarray(scaled.clip(0, 255).round().astype(np.uint8))


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Composites over white, or over black if all that is visible is nearly white."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    rgba = image.convert("RGBA")
    visible = np.asarray(rgba.convert("L"))[np.asarray(rgba.getchannel("A")) > 0]
    background = "black" if visible.min(initial=255) > _MIN_LIGHT_LEVEL else "white"
    return Image.alpha_composite(Image.new("RGBA", rgba.size, background), rgba).convert("RGB")


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not name.rpartition("/")[2].startswith(".")


def open_image_file(path: Path, name: str = "") -> ImageSource:
    with translate_read_errors(path):
        status = path.stat(follow_symlinks=path.exists())  # A broken link fails later, in `load`.
        return ImageSource(name or path.name, str(path), status.st_mtime_ns, path.read_bytes)


def _list_directory(source: Path) -> list[ImageSource]:
    paths = [
        f"{directory}/{name}"
        for directory, _, names in os.walk(source, followlinks=True)
        for name in filter(_is_image, names)
    ]
    require_image_count(source, len(paths))
    root = Path(source.absolute().name)
    return [
        open_image_file(path, (root / path.relative_to(source)).as_posix())
        for path in map(Path, sorted(paths))
    ]


def _list_zip(source: Path, stack: ExitStack) -> list[ImageSource]:
    with translate_read_errors(source):
        archive = stack.enter_context(zipfile.ZipFile(source))
    return [
        ImageSource(
            f"{source.stem}/{name}",
            f"{source}/{name}",
            archive.getinfo(name).CRC,
            partial(archive.read, name),
        )
        for name in filter(_is_image, list_zip_members(archive))
    ]


def _list_table(source: Path, stack: ExitStack) -> list[ImageSource]:
    """Parquet has no random access, so each distinct image is copied to a temporary file."""
    table, spool = ParquetFile(source), stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    images: dict[str, ImageSource] = {}
    for column in list_image_columns(table):
        for row, (name, content) in enumerate(iter_embedded_images(table, column)):
            if content and name not in images:
                read = partial(os.pread, spool.fileno(), len(content), spool.tell())
                images[name] = ImageSource(name, table.locate(row), name, read)
                spool.write(content)
    spool.flush()
    return list(images.values())


@contextmanager
def open_images(*sources: Path) -> Iterator[dict[str, ImageSource]]:
    """Yields the images by id, sorted. See `assign_image_ids`."""
    with ExitStack() as stack:
        images: list[ImageSource] = []
        for source in sources:
            if source.is_dir():
                listed = _list_directory(source)
            elif source.suffix.lower() in PARQUET_SUFFIXES:
                listed = _list_table(source, stack)
            else:
                listed = _list_zip(source, stack)
            if not listed:
                raise UserError(
                    f"{source}: holds no images ({' '.join(IMAGE_SUFFIXES)}). Check the path."
                )
            images += listed
            require_image_count(source, len(images))
        by_id: dict[str, ImageSource] = {}
        for image_id, image in zip(assign_image_ids([i.name for i in images]), images, strict=True):
            other = by_id.setdefault(image_id, image)
            if other is not image and other.read() != image.read():
                raise UserError(
                    f"{image.location}: is image {image_id}, and so is {other.location}. "
                    "Rename one."
                )
        yield dict(sorted(by_id.items()))
