"""A model's normalisation of pixels, in a form that runs on whole batches on the device."""

from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor

_PROBE_COLORS = ("#000000", "#ff0000", "#00ff00", "#0000ff")
_PROBE_SIZE = (64, 64)


@dataclass(frozen=True)
class PixelTransform:
    """Output channel c is `(pixels[channels[c]] - mean[c]) / deviation[c]`, for 8-bit pixels."""

    channels: list[int]
    mean: Tensor
    deviation: Tensor

    @classmethod
    def from_statistics(cls, processor: Any) -> "PixelTransform":
        """Uses only the processor's `image_mean` and `image_std`."""
        mean, deviation = (getattr(processor, name, None) for name in ("image_mean", "image_std"))
        if not getattr(processor, "do_normalize", True) or mean is None or deviation is None:
            mean, deviation = 0.0, 1.0
        return cls(
            [0, 1, 2], *(255 * torch.tensor(values).expand(3) for values in (mean, deviation))
        )

    @classmethod
    def from_processor(cls, processor: Any) -> "PixelTransform":
        """Measures what the processor does to plain colours: rescaling, offsets and BGR order."""
        outputs = []
        for color in _PROBE_COLORS:
            inputs = processor(Image.new("RGB", _PROBE_SIZE, color), return_tensors="pt")
            pixels = inputs["pixel_values"][0].float()
            outputs.append(pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2])
        black, *primaries = outputs
        responses = torch.stack(primaries) - black  # (input channel, output channel)
        channels = responses.abs().argmax(0)
        deviation = 255 / responses[channels, torch.arange(3)]
        return cls(channels.tolist(), -black * deviation, deviation)

    def is_close(self, other: "PixelTransform") -> bool:
        pairs = (self.mean, other.mean), (self.deviation, other.deviation)
        return self.channels == other.channels and all(
            torch.allclose(first, second, rtol=1e-4, atol=1e-2) for first, second in pairs
        )

    def to(self, device: torch.device) -> "PixelTransform":
        return PixelTransform(self.channels, self.mean.to(device), self.deviation.to(device))

    def apply(self, pixels: Tensor) -> Tensor:
        """`pixels` is (images, 3, height, width)."""
        if self.channels != [0, 1, 2]:
            pixels = pixels[:, self.channels]
        return (pixels - self.mean.view(-1, 1, 1)) / self.deviation.view(-1, 1, 1)
