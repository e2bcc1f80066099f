"""A batch after `Model.ask` and `Model.see`. An intervention edits it, and repeats neither."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from cvl_sweep.models.batch import Batch, Images


@dataclass(frozen=True)
class Mixture:
    """Describes ṽ = u·v + (1 − u)·v′. Materialised, ṽ would be the largest tensor of a step."""

    pool_regions: Tensor  # (pool images, regions, dim): holds every v′.
    source: Tensor  # (images, regions): indices into the flattened regions of the pool.
    u: Tensor | None  # (images,). None is 0.

    def apply(self, values: Tensor, pool_values: Tensor) -> Tensor:
        """Mixes any (images, regions, width) tensor with its counterpart for the pool."""
        mixed = functional.embedding(self.source, pool_values.flatten(0, 1))
        if self.u is None:
            return mixed
        return mixed.lerp_(values, self.u.to(values.dtype)[:, None, None])


def _sum_weighted_regions(regions: Tensor, source: Tensor, weights: Tensor) -> Tensor:
    return functional.embedding_bag(
        source, regions.flatten(0, 1), per_sample_weights=weights.to(regions.dtype), mode="sum"
    )


@dataclass(frozen=True)
class View:
    """The input of `Model.combine`.

    Attributes:
        batch: The observed batch, which no intervention changes.
        keys: (images, regions, width): the result of `Model.see`, after any intervention.
        asked: The result of `Model.ask`, after any intervention.
        mixture: The intervention on the images, if there is one.
        asked_mask: (questions, tokens): true for the real tokens, if `asked` is a token sequence.
    """

    batch: Batch
    keys: Tensor | None
    asked: Tensor
    mixture: Mixture | None = None
    asked_mask: Tensor | None = None

    def get_image_regions(self) -> Tensor:
        """Returns (images, regions, dim) after any intervention, with zeros as padding."""
        images = self.batch.images
        if self.mixture is None:
            return images.regions
        mixed = self.mixture.apply(images.regions, self.mixture.pool_regions)
        return mixed if images.counts is None else mixed.masked_fill(images.padding()[..., None], 0)

    def regions(self) -> Tensor:
        """Returns each question's image after any intervention: (questions, regions, dim)."""
        return self.get_image_regions()[self.batch.image_indices]

    def pool_asked(self) -> Tensor:
        """Returns (questions, `asked_width`): `asked`, averaged over any real tokens."""
        if self.asked_mask is None:
            return self.asked
        mask = self.asked_mask[..., None]
        return torch.where(mask, self.asked, 0).sum(1) / mask.sum(1).clamp_min(1)

    def pool_regions(self, attention: Tensor) -> Tensor:
        """Maps (images, slots, regions) weights to weighted sums of regions: (questions, dim)."""
        batch, mixture = self.batch, self.mixture
        if attention.requires_grad:  # The backward pass of `embedding_bag` is slower than this.
            sums = attention @ self.get_image_regions()
            return functional.embedding(batch.slots, sums.flatten(0, 1))
        regions, image_indices = batch.images.regions, batch.image_indices
        weights = attention.flatten(0, 1)[batch.slots]
        slots = torch.arange(regions.shape[1], device=regions.device)
        source = image_indices[:, None] * len(slots) + slots
        if mixture is None:
            return _sum_weighted_regions(regions, source, weights)
        sums = _sum_weighted_regions(mixture.pool_regions, mixture.source[image_indices], weights)
        if mixture.u is None:
            return sums
        u = mixture.u[image_indices, None].to(sums.dtype)
        return sums.lerp_(_sum_weighted_regions(regions, source, weights), u)

    def copy_questions(self, source: "View") -> "View":
        """Returns this view's images with the question encodings of `source`."""
        return replace(self, asked=source.asked, asked_mask=source.asked_mask)

    def ungroup(self) -> "View":
        """Returns a view with a copy of the image for every question."""
        batch, images, indices = self.batch, self.batch.images, self.batch.image_indices
        counts = None if images.counts is None else images.counts[indices]
        copies = Images(batch.image_rows, self.regions(), counts)
        offsets = torch.arange(len(indices) + 1, device=indices.device)
        keys = None if self.keys is None else self.keys.index_select(0, indices)
        ungrouped = replace(batch, images=copies, width=1, slots=offsets[:-1], offsets=offsets)
        return replace(self, batch=ungrouped, keys=keys, mixture=None)
