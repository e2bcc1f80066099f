"""PreResNet18 (He et al. 2016), for stores whose "regions" are the pixel rows of an image."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from cvl_sweep.errors import UserError
from cvl_sweep.models.batch import Batch
from cvl_sweep.models.interface import Model, Sizes, compute_softmax_losses
from cvl_sweep.models.view import View
from cvl_sweep.spec.config import ModelConfig

CHANNELS, MAX_SHIFT = 3, 4
_PIXEL_MEAN, _PIXEL_STD = 128, 64  # Approximate: the first batch norm corrects them.


class _Block(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.first_norm, self.second_norm = (
            nn.BatchNorm2d(in_channels),
            nn.BatchNorm2d(out_channels),
        )
        self.first = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.second = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1, bias=False) if stride > 1 else None
        self._stride = stride

    def forward(self, values: Tensor) -> Tensor:
        active = self.first_norm(values).relu_()
        residual = self.second(self.second_norm(self.first(active)).relu_())
        if self.shortcut is None:
            return residual.add_(values)
        # With AVX2, oneDNN's strided 1×1 convolution corrupts the heap below 8 input channels.
        return residual.add_(self.shortcut(active[:, :, :: self._stride, :: self._stride]))


class PreResNet18(Model):
    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        if sizes.dim != CHANNELS * sizes.regions or sizes.regions <= MAX_SHIFT:
            raise UserError(
                "preresnet18 needs square images, and this store holds region features. "
                "Build one with `data import --cifar`, or set model.name to updn."
            )
        width = config.width
        layers: list[nn.Module] = [nn.Conv2d(CHANNELS, width, 3, padding=1, bias=False)]
        for stride in (1, 2, 2, 2):
            previous_width, width = width, width * stride
            layers += [_Block(previous_width, width, stride), _Block(width, width, 1)]
        self.trunk = nn.Sequential(*layers, nn.BatchNorm2d(width), nn.ReLU())
        self.trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.classifier = nn.Linear(width, sizes.answers)

    def augment(self, batch: Batch) -> Batch:
        """Applies a random shift with reflection padding and a random flip, in one gather."""
        images = batch.images.regions.unflatten(2, (-1, CHANNELS))
        (image_count, side), device = images.shape[:2], images.device
        shifts = torch.randint(-MAX_SHIFT, MAX_SHIFT + 1, (2, image_count, 1), device=device)
        rows, columns = (
            side - 1 - (side - 1 - (torch.arange(side, device=device) + shifts).abs()).abs()
        )
        columns = torch.where(
            torch.rand(image_count, 1, device=device) < 0.5, columns.flip(1), columns
        )
        indices = torch.arange(image_count, device=device)[:, None, None]
        augmented = images[indices, rows[:, :, None], columns[:, None]].flatten(2)
        return replace(batch, images=replace(batch.images, regions=augmented))

    def combine(self, view: View) -> Tensor:
        images = view.regions().unflatten(2, (-1, CHANNELS)).permute(0, 3, 1, 2)
        return self.trunk((images - _PIXEL_MEAN) / _PIXEL_STD).mean((2, 3))

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        return compute_softmax_losses(logits, batch)

    def log_likelihoods(self, combined: Tensor, batch: Batch) -> Tensor:
        return self.classify(combined).log_softmax(1).gather(1, batch.labels)
