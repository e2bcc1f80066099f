"""The paper's detector: torchvision's Faster R-CNN on a ResNet, from a checkpoint."""

import argparse
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from cvl_sweep.data.extract.suppression import select_top_regions
from cvl_sweep.errors import UserError
from cvl_sweep.utils.hardware import get_default_device

PROPOSAL_COUNT, SHORTER_SIDE = 300, 600  # As in bottom-up-attention.
_WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")  # DataParallel's, torch.compile's.
_DEPTHS = {6: "resnet50", 23: "resnet101", 36: "resnet152"}  # By the blocks in the third stage.


def _load_model(path: Path, size: int) -> Any:
    try:
        # Training scripts save their arguments with the weights.
        with torch.serialization.safe_globals([argparse.Namespace]):
            saved = torch.load(path, "cpu", weights_only=True)
        saved = saved.get("model") or saved.get("state_dict") or saved
        weights = {_WRAPPER_PREFIX.sub("", name): tensor for name, tensor in saved.items()}
        blocks = {name.split(".")[3] for name in weights if name.startswith("backbone.body.layer3")}
        model = FasterRCNN(
            resnet_fpn_backbone(backbone_name=_DEPTHS[len(blocks)], weights=None),
            num_classes=len(weights["roi_heads.box_predictor.cls_score.bias"]),
            min_size=size,
            max_size=size * 5 // 3,
            rpn_post_nms_top_n_test=PROPOSAL_COUNT,
        )
        model.load_state_dict(weights)
    except (pickle.UnpicklingError, EOFError, RuntimeError, KeyError, AttributeError) as error:
        raise UserError(
            f"{path}: is not the state dict of a torchvision Faster R-CNN with a ResNet-50, -101 "
            "or -152 FPN body. Nothing in it was run. Save model.state_dict() with torch."
        ) from error
    return model


class FasterRcnn:
    """A region's features are the box head's output, just before the classifier."""

    batch_size = 4

    def __init__(self, checkpoint: Path, size: int | None, regions: int) -> None:
        self._device, self._count, size = get_default_device(), regions, size or SHORTER_SIDE
        self._model = _load_model(checkpoint, size).eval().to(self._device)
        self.description: dict[str, Any] = {
            "model": str(checkpoint),
            "size": size,
            "regions": regions,
        }

    def prepare(self, image: Image.Image) -> Tensor:
        return torch.from_numpy(np.array(image)).permute(2, 0, 1)

    @torch.inference_mode()
    def compute_regions(self, images: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        model, heads = self._model, self._model.roi_heads
        batch, _ = model.transform([image.to(self._device) / 255 for image in images])
        maps = model.backbone(batch.tensors)
        # Repeated up to one length, so that they stack. Suppression drops the repeats again.
        slots = torch.arange(PROPOSAL_COUNT, device=self._device)
        proposals = [boxes[slots % len(boxes)] for boxes in model.rpn(batch, maps)[0]]
        features = heads.box_head(heads.box_roi_pool(maps, proposals, batch.image_sizes))
        features = features.unflatten(0, (len(images), PROPOSAL_COUNT))
        scores = heads.box_predictor.cls_score(features).softmax(-1)[..., 1:]
        extents = torch.tensor(batch.image_sizes, device=self._device).flip(1).repeat(1, 2)
        return select_top_regions(
            features, torch.stack(proposals) / extents[:, None], scores, self._count
        )
