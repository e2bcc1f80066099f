"""The paper's choice of regions: non-maximum suppression per class, then the most confident.

torchvision's `nms` loads only with the exact torch build that it was compiled for, and detectors
with a transformers backbone otherwise run without torchvision.
"""

import torch
from torch import Tensor

MAX_IOU = 0.7


def compute_iou(boxes: Tensor) -> Tensor:
    """Returns the intersection over union of each pair of boxes: (images, boxes, boxes)."""
    starts, ends = boxes[..., :2], boxes[..., 2:]
    sides = ends[:, :, None].minimum(ends[:, None]) - starts[:, :, None].maximum(starts[:, None])
    intersection, areas = sides.clamp_min(0).prod(-1), (ends - starts).prod(-1)
    return intersection / (areas[:, :, None] + areas[:, None] - intersection)


def suppress_boxes(boxes: Tensor, scores: Tensor, max_iou: float = MAX_IOU) -> Tensor:
    """Returns the mask of boxes that greedy suppression keeps: (images, boxes, classes)."""
    is_overlapping = compute_iou(boxes) > max_iou
    images = torch.arange(len(boxes), device=boxes.device)[:, None]
    by_class = scores.mT
    kept, suppressed = torch.zeros((2, *by_class.shape), dtype=torch.bool, device=boxes.device)
    for best in by_class.argsort(dim=2, descending=True, stable=True).split(1, 2):
        is_kept = ~suppressed.gather(2, best)
        kept.scatter_(2, best, is_kept)
        suppressed |= is_kept & is_overlapping[images, best[..., 0]]
    return kept.mT


def select_top_regions(
    features: Tensor, boxes: Tensor, scores: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """A box's confidence is its best score among the classes in which it survives."""
    confidence = torch.where(suppress_boxes(boxes, scores), scores, scores - 1).amax(2)
    indices = confidence.argsort(dim=1, descending=True, stable=True)[:, :count, None]
    return features.take_along_dim(indices, 1).float().cpu(), boxes.take_along_dim(indices, 1).cpu()
