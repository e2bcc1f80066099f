"""RUBi (Cadène et al. 2019): a branch that sees only the question masks the model's logits."""

from dataclasses import dataclass

from torch import nn

from cvl_sweep.methods.interface import Context, Method, Outcome, Task
from cvl_sweep.models import Batch, Model
from cvl_sweep.models.interface import compute_softmax_losses
from cvl_sweep.spec.config import MethodConfig
from cvl_sweep.spec.fields import define_setting


@dataclass(frozen=True)
class RubiSettings:
    rubi_weight: float = define_setting(1.0, ge=0)


class Rubi(Method):
    def __init__(self, config: MethodConfig, task: Task) -> None:
        super().__init__(config, task)
        hidden, answer_count = max(1, task.combined_width // 2), task.prior.shape[1]
        self.question_branch = nn.Sequential(
            nn.Linear(task.asked_width, hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
            nn.Linear(hidden, answer_count),
        )
        self.question_classifier = nn.Linear(answer_count, answer_count)

    def forward(self, model: Model, batch: Batch, context: Context) -> Outcome:
        view = model.view(batch)
        mask_logits = self.question_branch(view.pool_asked().detach())
        # RUBi assumes logits that start near 0. Masking a negative logit would raise it.
        logits = model.classify(model.combine(view)) - self.task.initial_logit
        losses = compute_softmax_losses(logits * mask_logits.sigmoid(), batch)
        question_logits = self.question_classifier(mask_logits).float()
        question_loss = compute_softmax_losses(question_logits, batch).mean()
        objective = losses.mean() + self.config.rubi_weight * question_loss
        return Outcome(objective, losses, terms={"rubi/question_loss": question_loss})
