"""Counterfactual images and questions: ṽ = u·v + (1 − u)·v′, where v′ is a partner's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from cvl_sweep.models.view import Mixture, View

Target = Literal["image", "question", "both"]


def mix_images(view: View, pool: View, partner: Tensor, u: Tensor | None = None) -> View:
    """Mixes each image with its `partner` in `pool`. Both tensors are (images,), and None is u = 0.

    A partner with fewer regions repeats them, so that no padding is mixed in.
    """
    images, pool_images = view.batch.images, pool.batch.images
    slots = torch.arange(images.regions.shape[1], device=partner.device)
    if pool_images.counts is not None:
        slots = slots % pool_images.counts[partner, None]
    source = partner[:, None] * pool_images.regions.shape[1] + slots
    mixture = Mixture(pool_images.regions, source, u)
    keys = None if view.keys is None or pool.keys is None else mixture.apply(view.keys, pool.keys)
    return replace(view, keys=keys, mixture=mixture)


def mix_questions(view: View, pool: View, partner: Tensor, u: Tensor) -> View:
    """Mixes each question's encoding with that of a question about its image's partner.

    `partner` is (..., images) and `u` is (..., questions). Their leading axes become leading axes
    of the result's `asked`. Token sequences are mixed by position, with zeros as padding.
    """
    indices = view.batch.find_partner_questions(pool.batch, partner)
    u = u[..., None].to(view.asked.dtype)
    if view.asked_mask is None or pool.asked_mask is None:
        return replace(view, asked=functional.embedding(indices, pool.asked).lerp(view.asked, u))
    padding = view.asked.shape[1] - pool.asked.shape[1]  # If negative, the partners are truncated.
    partner_mask = functional.pad(pool.asked_mask, (0, padding))[indices]
    partner_tokens = functional.pad(pool.asked, (0, 0, 0, padding))[indices]
    tokens = torch.where(partner_mask[..., None], partner_tokens, 0).lerp(
        torch.where(view.asked_mask[..., None], view.asked, 0), u[..., None]
    )
    mask = (view.asked_mask & (u > 0)) | (partner_mask & (u < 1))
    return replace(view, asked=tokens, asked_mask=mask)


@dataclass(frozen=True)
class Interventions:
    """Several counterfactuals of one view, which a model may evaluate as one batch."""

    pool: View
    partners: Tensor  # (interventions, images): indices into the pool's images.
    exogenous: Tensor  # (interventions, images): u.
    target: Target = "image"
    include_observed: bool = False  # Whether the unchanged view is evaluated too, first.

    def iter_views(self, view: View) -> Iterator[View]:
        if self.include_observed:
            yield view
        for partner, u in zip(self.partners, self.exogenous, strict=True):
            mixed = view
            if self.target != "question":
                mixed = mix_images(mixed, self.pool, partner, u)
            if self.target != "image":
                mixed = mix_questions(mixed, self.pool, partner, u[view.batch.image_indices])
            yield mixed
