from dataclasses import replace

import numpy as np
import torch

from cvl_sweep.models import Sizes
from cvl_sweep.models.batch import Images
from cvl_sweep.models.preresnet import PreResNet18
from cvl_sweep.spec.config import ModelConfig
from tests.oracle import generate_batch
from tests.processes import build_set_options
from tests.samples import write_spec


def test_parameter_count_is_as_published():
    model = PreResNet18(ModelConfig(), Sizes(1, 10, 32, 96))
    assert sum(parameter.numel() for parameter in model.parameters()) == 11_172_170


def test_augmentation_shifts_and_mirrors_images_independently():
    torch.manual_seed(0)
    images = torch.rand(60, 8, 8, 3)
    batch = replace(generate_batch(0)[0], images=Images(np.arange(60), images.flatten(2), None))
    augmented = PreResNet18(ModelConfig(width=1), Sizes(1, 2, 8, 24)).augment(batch).images.regions
    transforms = set()
    for image, result in zip(images.numpy(), augmented.view(60, 8, 8, 3).numpy(), strict=True):
        padded = np.pad(image, [(4, 4), (4, 4), (0, 0)], "reflect")
        actual = [
            (top, left, step)
            for top, left, step in np.ndindex(9, 9, 2)
            if (padded[top : top + 8, left : left + 8][:, :: 1 - 2 * step] == result).all()
        ]
        assert actual
        transforms.add(actual[0])
    assert len(transforms) > 40


def test_cvl_learns_real_cifar_images(cli, shared):
    arrays = dict(np.load(shared / "cifar10.npz"))
    np.savez(
        "subset.npz",
        **{name: array[: 1200 if "train" in name else 200] for name, array in arrays.items()},
    )
    assert cli("data", "import", "--cifar", "subset.npz", "--out", "data/cifar10").code == 0
    small = build_set_options(
        "model.width=4",
        "train.epochs=6",
        "train.lr=0.05",
        "train.batch_size=32",
        "method.partners=1",
    )
    metrics = cli("train", "cifar10", *small, "--json").json
    assert metrics["test/accuracy"] > 0.18
    assert metrics["weights/effective_n"] < 960
    assert metrics["bound/in_distribution"] > metrics["bound/plain_risk"]


def test_region_features_are_refused(cli, small_store):
    outcome = cli("train", write_spec(small_store), "--set", "model.name=preresnet18")
    assert outcome.assert_refused("square images", "--cifar")
