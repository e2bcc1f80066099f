"""Encodes an image as the model's training features were encoded, and draws attention on it."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from cvl_sweep.data.extract.choose import load_extractor
from cvl_sweep.data.extract.images import open_image_file
from cvl_sweep.data.store.regions_file import convert_to_float16
from cvl_sweep.errors import UserError
from cvl_sweep.utils.relocation import find_moved_path

_MIN_BRIGHTNESS = 0.25  # Of a pixel that gets no attention.
_MIN_SIDE_PIXELS, _OUTLINE_COLOR = 448, "#E69F00"


@dataclass(frozen=True)
class EncodedImage:
    image: Image.Image
    regions: NDArray[np.float16]
    boxes: NDArray[np.float32]  # Left, top, right and bottom, from 0 to 1.


class ImageEncoder:
    """Runs the extractor that `description` names, from the header of the file `model_path`."""

    def __init__(self, description: dict[str, Any], model_path: Path) -> None:
        if not description:
            raise UserError(
                "This model's features did not come from `data extract`, so it cannot encode a "
                "new image. Name an image of its store by id instead."
            )
        name = find_moved_path(description["model"], model_path)
        self._extractor = load_extractor(**{**description, "model": name})

    def encode_image(self, image: Image.Image, location: str) -> EncodedImage:
        [features], [boxes] = self._extractor.compute_regions([self._extractor.prepare(image)])
        return EncodedImage(image, convert_to_float16(features.numpy(), location), boxes.numpy())

    def encode_file(self, path: Path) -> EncodedImage:
        return self.encode_image(open_image_file(path).load(), str(path))


def draw_attention(encoded: EncodedImage, attention: NDArray[np.float32], suffix: str) -> bytes:
    """Returns an image file in which brightness follows attention, with the top region outlined."""
    scale = max(1, _MIN_SIDE_PIXELS / min(encoded.image.size))
    image = encoded.image.resize(
        (round(encoded.image.width * scale), round(encoded.image.height * scale))
    )
    corners = (encoded.boxes.clip(0, 1) * np.tile(image.size, 2)).round().astype(int)
    weights = np.zeros((image.height, image.width, 1))
    for (left, top, right, bottom), weight in zip(corners, attention, strict=True):
        weights[top:bottom, left:right] += weight
    brightness = _MIN_BRIGHTNESS + (1 - _MIN_BRIGHTNESS) * weights / max(weights.max(), 1e-9)
    overlay = Image.fromarray((np.asarray(image) * brightness).astype(np.uint8))
    top_box = corners[attention.argmax()].tolist()
    ImageDraw.Draw(overlay).rectangle(top_box, outline=_OUTLINE_COLOR, width=3)
    buffer = io.BytesIO()
    overlay.save(buffer, Image.registered_extensions().get(suffix.lower(), "PNG"))
    return buffer.getvalue()
