"""Most of these need torchvision, and so run under `make test-detectors`."""

import importlib.util
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cvl_sweep.data.extract.choose import load_extractor
from cvl_sweep.data.extract.suppression import compute_iou, select_top_regions, suppress_boxes
from cvl_sweep.data.store.regions_file import RegionsFile
from tests.pretrained import DETR, needs_model
from tests.samples import write_images

needs_torchvision = pytest.mark.skipif(
    not importlib.util.find_spec("torchvision"), reason="needs torchvision: make test-detectors"
)


def suppress_greedily(boxes, scores, max_iou):
    kept, is_overlapping = [], compute_iou(boxes[None])[0] > max_iou
    for box in scores.argsort(descending=True).tolist():
        if not is_overlapping[box, kept].any():
            kept.append(box)
    return kept


def suppress_with_torchvision(boxes, scores, max_iou):
    from torchvision.ops import nms

    return nms(boxes, scores, max_iou).tolist()


@pytest.mark.parametrize(
    "oracle", [suppress_greedily, pytest.param(suppress_with_torchvision, marks=needs_torchvision)]
)
@given(seed=st.integers(0, 999), count=st.integers(1, 60))
def test_suppression_is_per_class_and_per_image(oracle, seed, count):
    torch.manual_seed(seed)
    corners, scores = 0.2 * torch.rand(2, count, 4), torch.rand(2, count, 3)
    boxes = corners + torch.tensor([0, 0, 0.5, 0.5])
    kept = suppress_boxes(boxes, scores)
    for image in range(2):
        for label in range(3):
            expected = oracle(boxes[image], scores[image, :, label], 0.7)
            assert kept[image, :, label].nonzero()[:, 0].tolist() == sorted(expected)


def test_a_suppressed_box_comes_last():
    boxes = torch.tensor([[[0, 0, 1, 1], [0, 0, 1, 0.9], [0, 0, 0.2, 0.2]]])
    features, _ = select_top_regions(
        torch.arange(3.0).view(1, 3, 1), boxes, torch.tensor([[[0.9], [0.8], [0.1]]]), 3
    )
    assert features.flatten().tolist() == [0, 2, 1]


@needs_torchvision
@pytest.mark.parametrize("body", ["resnet101", "resnet152"])
def test_faster_rcnn_from_a_checkpoint(cli, body):
    from torchvision.models.detection import FasterRCNN
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    torch.manual_seed(0)
    model = FasterRCNN(resnet_fpn_backbone(backbone_name=body, weights=None), num_classes=7)
    for name, weight in model.state_dict().items():  # Untrained, the sums would overflow.
        weight *= 0.1 if name.endswith("bn3.weight") else 1
    torch.save({"model": model.state_dict(), "epoch": 3}, "detector.pth")
    options = ["--model", "detector.pth", "--size", 96, "--out", "f.h5"]
    assert cli("data", "extract", write_images("images", range(5)), *options).code == 0
    regions_file = RegionsFile.open(Path("f.h5"))
    assert regions_file.layout.shape == (5, 36, 1024)
    assert len({row.tobytes() for row in regions_file.map()}) == 5
    torch.save({"weight": torch.ones(1)}, "detector.pth")
    assert cli("data", "extract", "images", *options[:-1], "g.h5").assert_refused(
        "not the state dict"
    )


@needs_torchvision
@needs_model(DETR)
def test_detr_on_real_photographs(cli, shared):
    Path("images").mkdir()
    photographs = sorted((shared / "vqa2-small/val2014").iterdir())[:4]
    for path in photographs:
        shutil.copy(path, "images")
    assert cli("data", "extract", "images", "--model", DETR, "--out", "f.h5").code == 0
    assert RegionsFile.open(Path("f.h5")).layout.shape == (4, 36, 256)
    detector, image = load_extractor(DETR), Image.open(photographs[0]).convert("RGB")
    both = [image, image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    _, (boxes, mirrored) = detector.compute_regions(list(map(detector.prepare, both)))
    mirrored = torch.stack(
        [1 - mirrored[:, 2], mirrored[:, 1], 1 - mirrored[:, 0], mirrored[:, 3]], 1
    )
    assert compute_iou(torch.cat([boxes[:1], mirrored[:5]])[None])[0, 0, 1:].max() > 0.7
