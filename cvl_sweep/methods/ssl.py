"""SSL (Zhu et al. 2020): the true answer should be unlikely given another image."""

from dataclasses import dataclass

from torch import Tensor

from cvl_sweep.methods.erm import Erm
from cvl_sweep.methods.interface import Context, Outcome
from cvl_sweep.methods.partners import draw_partners
from cvl_sweep.models import Batch, Model
from cvl_sweep.models.intervention import mix_images
from cvl_sweep.spec.fields import WarmupSettings, define_setting


@dataclass(frozen=True)
class SslSettings(WarmupSettings):
    ssl_weight: float = define_setting(3.0, ge=0)

    def count_warmup_epochs(self, epoch_count: int, default: int = 1) -> int:
        """The authors pretrain for 12 of their 40 epochs, and `auto` keeps that fraction."""
        return WarmupSettings.count_warmup_epochs(self, epoch_count, round(epoch_count * 12 / 40))


class Ssl(Erm):
    def draw(self, batch: Batch, context: Context) -> dict[str, Tensor]:
        if context.epoch <= self.config.warmup:
            return {}
        return {"partner": draw_partners(batch.images.rows, batch.images, 1, context.rng)[0]}

    def forward(self, model: Model, batch: Batch, context: Context) -> Outcome:
        if not context.drawn:
            return super().forward(model, batch, context)
        view = model.view(batch)
        losses = model.losses(model.classify(model.combine(view)), batch)
        logits = model.classify(model.combine(mix_images(view, view, context.drawn["partner"])))
        top_labels = batch.labels.gather(1, batch.scores.argmax(1, keepdim=True))
        probability = (logits.softmax(1).gather(1, top_labels)[:, 0] * batch.has_answer).mean()
        objective = losses.mean() + self.config.ssl_weight * probability
        return Outcome(objective, losses, terms={"ssl/chance": probability})
