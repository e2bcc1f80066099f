"""UpDn (Anderson et al. 2018): a question attends over an image's regions, then picks an answer."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from cvl_sweep import kernels
from cvl_sweep.models.batch import Batch
from cvl_sweep.models.dropout import Dropout
from cvl_sweep.models.interface import Model, Sizes
from cvl_sweep.models.intervention import Interventions, Target, mix_images, mix_questions
from cvl_sweep.models.mixed_attention import MixedAttentionLogits
from cvl_sweep.models.questions.recurrent import QuestionEncoder
from cvl_sweep.models.view import View
from cvl_sweep.spec.config import ModelConfig


def _apply_linear(inputs: Tensor, *layers: nn.Linear) -> Tensor:
    """Returns the concatenated outputs of `layers`."""
    if ops := kernels.get_active_ops():
        return ops.apply_linear(inputs, *layers)
    outputs = [layer(inputs) for layer in layers]
    return torch.cat(outputs, -1) if len(outputs) > 1 else outputs[0]


def _scatter_to_slots(values: Tensor, batch: Batch) -> Tensor:
    """Maps (questions, width) to (images, slots, width), with zeros in the empty slots."""
    grid = values.new_zeros(len(batch.images.regions) * batch.width, values.shape[1])
    return grid.index_put_((batch.slots,), values).unflatten(0, (-1, batch.width))


class _EncodingProjection(nn.Module):
    """The trained layer on top of a frozen text encoder: (questions, hidden)."""

    def __init__(self, encoding_width: int, hidden: int) -> None:
        super().__init__()
        self.projection = nn.Linear(encoding_width, hidden)

    def forward(self, batch: Batch) -> Tensor:
        assert batch.encodings is not None
        return _apply_linear(batch.encodings, self.projection).tanh()  # The range of a GRU's state.


class UpDn(Model):
    encoder: QuestionEncoder | _EncodingProjection

    def __init__(self, config: ModelConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        hidden = config.hidden
        self.asked_width = 2 * hidden
        if sizes.encoder:
            self.encoder = _EncodingProjection(sizes.encoder.width, hidden)
        else:
            self.encoder = QuestionEncoder(config.backbone, sizes.words, config.embedding, hidden)
        self.key = nn.Linear(sizes.dim, hidden)
        self.query = nn.Linear(hidden, hidden)
        self.attention_dropout = Dropout(config.attention_dropout)
        self.attention = nn.Linear(hidden, 1, bias=False)  # A softmax ignores a bias.
        self.image = nn.Linear(sizes.dim, hidden)
        self.question = nn.Linear(hidden, hidden)
        self.joint = nn.Linear(hidden, 2 * hidden)
        self.classifier_dropout = Dropout(config.classifier_dropout)
        self.classifier = nn.Linear(2 * hidden, sizes.answers)
        if config.initial_bias:  # Otherwise the first steps only learn that most answers are wrong.
            nn.init.constant_(self.classifier.bias, -math.log(sizes.answers))
        if config.weight_norm:
            for layer in self.children():
                if isinstance(layer, nn.Linear):
                    weight_norm(layer, dim=None)  # type: ignore[arg-type]

    def word_vectors(self) -> Tensor | None:
        return self.encoder.embedding.weight if isinstance(self.encoder, QuestionEncoder) else None

    def see(self, regions: Tensor) -> Tensor:
        """Returns the attention keys, before their ReLU: (images, regions, hidden)."""
        return _apply_linear(regions, self.key)

    def ask(self, batch: Batch) -> Tensor:
        """Returns the attention query and the fusion vector, concatenated, before their ReLU."""
        return _apply_linear(self.encoder(batch), self.query, self.question)

    def attend(self, view: View) -> Tensor:
        """Returns the attention weights: (images, slots, regions)."""
        return self._compute_attention(view, self._split_asked(view.asked)[0])

    def combine(self, view: View) -> Tensor:
        query, fusion = self._split_asked(view.asked)
        if ops := kernels.get_active_ops():
            batch = view.batch
            regions, counts = view.get_image_regions(), batch.images.counts
            pooled = ops.attend(query, view.keys, regions, counts, batch.offsets, batch.width)
        else:
            pooled = view.pool_regions(self._compute_attention(view, query))
        return self._fuse(pooled, fusion)

    def classify(self, combined: Tensor) -> Tensor:
        return _apply_linear(self.classifier_dropout(combined), self.classifier).float()

    def losses(self, logits: Tensor, batch: Batch) -> Tensor:
        if ops := kernels.get_active_ops():
            return ops.compute_losses(logits, batch.labels, batch.scores)
        return super().losses(logits, batch)

    def combine_interventions(self, view: View, interventions: Interventions) -> Tensor:
        if not (ops := kernels.get_active_ops()):
            return super().combine_interventions(view, interventions)
        pool, partners, u = interventions.pool, interventions.partners, interventions.exogenous
        asked, include_observed = view.asked, interventions.include_observed
        if interventions.target != "image":
            asked = mix_questions(view, pool, partners, u[:, view.batch.image_indices]).asked
            asked = torch.cat([view.asked[None], asked]) if include_observed else asked
        if interventions.target == "question":
            u = torch.ones_like(u)
        query, fusion = self._split_asked(asked)
        assert view.keys is not None and pool.keys is not None
        images, pool_images = view.batch.images, pool.batch.images
        pooled = ops.attend_mixtures(
            query,
            (view.keys, images.regions, images.counts),
            view.batch.offsets,
            view.batch.width,
            (pool.keys, pool_images.regions, pool_images.counts),
            partners,
            u,
            include_observed,
        )
        return self._fuse(pooled, fusion)

    def stack_log_likelihoods(self, combined: Tensor, batch: Batch) -> Tensor:
        if ops := kernels.get_active_ops():
            return ops.compute_log_likelihoods(
                combined, self.classifier, batch.labels, batch.scores
            )
        return super().stack_log_likelihoods(combined, batch)

    def build_mixer(
        self, view: View, partner: Tensor, target: Target
    ) -> Callable[[Tensor], Tensor]:
        """Mixes the pooled regions, so that no question needs a copy of its image."""
        if target == "question" or type(self).combine is not UpDn.combine:
            return super().build_mixer(view, partner, target)
        batch, swapped = view.batch, mix_images(view, view, partner)
        assert view.keys is not None and swapped.keys is not None
        keys = swapped.keys, view.keys - swapped.keys
        regions, partner_regions = batch.images.regions, swapped.get_image_regions()

        def combine_mixed(u: Tensor) -> Tensor:
            asked = view.asked if target == "image" else mix_questions(view, view, partner, u).asked
            query, fusion = self._split_asked(asked)
            u = u.to(query.dtype)
            inputs = [query, *keys]
            if u.requires_grad:  # Only u's gradient is needed, and the keys' are costly.
                inputs = [query if target == "both" else query.detach(), *map(Tensor.detach, keys)]
            logits = MixedAttentionLogits.apply(*inputs, batch.image_indices, u)
            attention = self._normalize_attention(_scatter_to_slots(logits, batch), batch)
            pooled, partner_pooled = (
                functional.embedding(batch.slots, (attention @ source).flatten(0, 1))
                for source in (regions, partner_regions)
            )
            return self._fuse(partner_pooled.lerp(pooled, u[:, None]), fusion)

        return combine_mixed

    def _split_asked(self, asked: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the query, with the attention layer's weight applied, and the fusion vector."""
        query, fusion = asked.relu().chunk(2, -1)
        return self.attention_dropout(query) * self.attention.weight.to(query.dtype), fusion

    def _compute_attention(self, view: View, query: Tensor) -> Tensor:
        """The (questions, regions, hidden) product is never formed."""
        assert view.keys is not None
        # In this order, the keys' large gradient comes out contiguous.
        logits = (view.keys.relu() @ _scatter_to_slots(query, view.batch).mT).mT
        return self._normalize_attention(logits, view.batch)

    def _normalize_attention(self, logits: Tensor, batch: Batch) -> Tensor:
        if batch.images.counts is not None:
            logits = logits.masked_fill(batch.images.padding()[:, None], -torch.inf)
        return logits.softmax(-1)

    def _fuse(self, pooled: Tensor, fusion: Tensor) -> Tensor:
        return _apply_linear(_apply_linear(pooled, self.image).relu() * fusion, self.joint).relu()
