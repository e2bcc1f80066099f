"""Regions from transformers models: a grid over a backbone's features, or a detector's objects."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn import functional

from cvl_sweep.data.extract.interface import translate_load_errors
from cvl_sweep.data.extract.pixel_transform import PixelTransform
from cvl_sweep.data.extract.suppression import select_top_regions
from cvl_sweep.errors import UserError
from cvl_sweep.utils.hardware import get_default_device, select_fastest_dtype

CONVOLUTION_STRIDE = 32
PATCH_MODEL_SIZE, DETECTOR_SIZE = 224, 640
# Launching a backbone's kernels takes the host as long for 16 images as for 128.
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE, _GPU_BATCH_PIXELS = 16, 128, 128 * 192**2
# Checkpoints of classifiers lack these, and the features do not depend on them.
_UNUSED_WEIGHT = re.compile(r"pooler\.|mask_token|num_batches_tracked|^text_|_projection\.|^logit_")


def _load_model(name: str, auto_class: Any) -> Any:
    """Refuses a checkpoint that leaves weights at their random initial values."""
    with translate_load_errors(name):
        model, info = auto_class.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True, ignore_mismatched_sizes=True
        )
    unloaded = [*info["missing_keys"], *(key for key, *_ in info["mismatched_keys"])]
    if missing := sorted(key for key in unloaded if not _UNUSED_WEIGHT.search(key)):
        unexpected = min(info["unexpected_keys"], default=None)
        example = f" The checkpoint has names such as {unexpected}." if unexpected else ""
        raise UserError(
            f"{name}: {len(missing):,} weights did not load, such as {missing[0]}, so the features "
            f"would be random.{example} Save the model with save_pretrained, without wrappers "
            "such as torch.compile's."
        )
    return getattr(model, "vision_model", model)


class _Pretrained:
    def __init__(self, name: str, auto_class: Any, use_processor: bool) -> None:
        self._device = get_default_device()
        self._dtype = select_fastest_dtype(self._device)
        with translate_load_errors(name):
            processor = transformers.AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False
            )
            transform = PixelTransform.from_statistics(processor)
            measured = PixelTransform.from_processor(processor) if use_processor else transform
        model = _load_model(name, auto_class)
        self._model = model.eval().to(self._device, memory_format=torch.channels_last)
        self._size = 0
        self.description: dict[str, Any] = {"model": name}
        # Recorded only where it matters, so that equal features have equal descriptions.
        if not measured.is_close(transform):
            transform, self.description["use_processor"] = measured, True
        self._transform = transform.to(self._device)

    def prepare(self, image: Image.Image) -> Tensor:
        """Resizes the image to a square, since a crop could remove what a question asks about."""
        square = image.resize((self._size, self._size), Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(square))

    def _normalize_pixels(self, images: Sequence[Tensor]) -> Tensor:
        # NumPy stacks on one thread. torch's threads would wait for cores that are decoding.
        stacked = torch.from_numpy(np.stack([image.numpy() for image in images]))
        return self._transform.apply(stacked.to(self._device).permute(0, 3, 1, 2))


class GridExtractor(_Pretrained):
    def __init__(self, name: str, grid: int, size: int | None, use_processor: bool) -> None:
        super().__init__(name, transformers.AutoModel, use_processor)
        self._is_masked = self._model.config.model_type == "vit_mae"
        if self._is_masked:
            self._model.config.mask_ratio = self._model.embeddings.config.mask_ratio = 0.0
        self._model.to(self._dtype)
        self._grid, self._size = grid, size or _get_default_size(self._model.config, grid)
        gpu_batch_size = _GPU_BATCH_PIXELS // self._size**2 if self._device.type == "cuda" else 0
        self.batch_size = min(max(gpu_batch_size, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        self.description |= {"grid": grid, "size": self._size}

    @torch.inference_mode()
    def compute_regions(self, images: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        pixels = self._normalize_pixels(images).to(self._dtype)
        inputs = {"pixel_values": pixels}
        if self._is_masked:  # ViT-MAE sorts its patches by this noise, so it must be ascending.
            order = torch.arange(
                self._model.embeddings.patch_embeddings.num_patches, device=self._device
            )
            inputs["noise"] = order.float().expand(len(images), -1)
        features = self._model(**inputs).last_hidden_state.float()
        if features.ndim == 3:  # Patches in reading order, after any class and register tokens.
            side = math.isqrt(features.shape[1])
            features = features[:, -side * side :].mT.unflatten(2, (side, side))
        corners = torch.cartesian_prod(*[torch.arange(self._grid)] * 2).flip(1)
        boxes = torch.cat([corners, corners + 1], 1).expand(len(images), -1, -1) / self._grid
        pooled = functional.adaptive_avg_pool2d(features, self._grid).flatten(2).mT
        return pooled.contiguous().cpu(), boxes


def _get_default_size(config: Any, grid: int) -> int:
    """Patch models need the size they were trained at; convolutions give one cell per stride."""
    if hasattr(config, "num_attention_heads") or hasattr(config, "num_heads"):
        size = getattr(config, "image_size", PATCH_MODEL_SIZE)
        return size if isinstance(size, int) else size[0]
    return CONVOLUTION_STRIDE * grid


class Detector(_Pretrained):
    """A region's features are the decoder's output for that object."""

    batch_size = 4

    def __init__(self, name: str, size: int | None, regions: int, use_processor: bool) -> None:
        super().__init__(name, transformers.AutoModelForObjectDetection, use_processor)
        self._count, self._size = regions, size or DETECTOR_SIZE
        self.description |= {"size": self._size, "regions": regions}

    @torch.inference_mode()
    def compute_regions(self, images: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            output = self._model(pixel_values=self._normalize_pixels(images))
        logits, (centres, sides) = output.logits.float(), output.pred_boxes.float().chunk(2, -1)
        has_background = logits.shape[-1] > self._model.config.num_labels
        scores = logits.softmax(-1)[..., :-1] if has_background else logits.sigmoid()
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], -1)
        return select_top_regions(
            output.last_hidden_state[:, -boxes.shape[1] :], boxes, scores, self._count
        )
