"""mixup (Zhang et al. 2018): trains on convex combinations of two examples and their answers."""

from dataclasses import dataclass, replace

from torch import Tensor

from cvl_sweep.methods.interface import Context, Method, Outcome
from cvl_sweep.models import Batch, Model
from cvl_sweep.models.intervention import mix_images, mix_questions
from cvl_sweep.spec.fields import define_setting
from cvl_sweep.utils.hardware import to_device


@dataclass(frozen=True)
class MixupSettings:
    mixup_alpha: float = define_setting(0.2, gt=0)


class Mixup(Method):
    def draw(self, batch: Batch, context: Context) -> dict[str, Tensor]:
        alpha, device = self.config.mixup_alpha, batch.slots.device
        image_count = len(batch.images.rows)
        return {
            "partner": to_device(context.rng.permutation(image_count), device),
            "u": to_device(context.rng.beta(alpha, alpha, image_count), device).float(),
        }

    def forward(self, model: Model, batch: Batch, context: Context) -> Outcome:
        """An image's questions share a partner image, and are mixed with questions about it."""
        view, partner, u = model.view(batch), context.drawn["partner"], context.drawn["u"]
        question_u = u[batch.image_indices]
        mixed = mix_questions(mix_images(view, view, partner, u), view, partner, question_u)
        logits = model.classify(model.combine(mixed))
        indices = batch.find_partner_questions(batch, partner)
        partner_batch = replace(batch, labels=batch.labels[indices], scores=batch.scores[indices])
        losses = model.losses(logits, partner_batch).lerp(model.losses(logits, batch), question_u)
        return Outcome(losses.mean(), losses)
