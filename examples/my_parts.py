"""A custom method and a custom model. `examples/my_parts.yaml` searches their arguments."""

from torch import nn

from cvl_sweep.methods import Method, Outcome
from cvl_sweep.models import Model


class Focal(Method):
    """ERM with more weight on the questions that have a high loss."""

    def __init__(self, config, task, focus=2.0):
        super().__init__(config, task)
        self.focus = focus

    def forward(self, model, batch, context):
        losses = model.losses(model(batch), batch)
        weights = (1 - (-losses.detach()).exp()) ** self.focus
        return Outcome((weights * losses).mean(), losses, weights)


class BagOfWords(Model):
    """Multiplies the mean word embedding with a projection of the mean region."""

    uses = ("hidden",)  # The keys under `model` that it reads.

    def __init__(self, config, sizes, dropout=0.1):
        super().__init__(config, sizes)
        self.asked_width = config.hidden
        self.words = nn.EmbeddingBag(sizes.words + 1, config.hidden, padding_idx=0)
        self.image = nn.Linear(sizes.dim, config.hidden)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(config.hidden, sizes.answers)

    def ask(self, batch):
        return self.words(batch.words + 1)  # Padding is -1.

    def combine(self, view):
        return self.dropout(self.image(view.regions().mean(1)).relu() * view.asked)
