"""Empirical risk minimisation: the mean of the model's losses."""

from cvl_sweep.methods.interface import Context, Method, Outcome
from cvl_sweep.models import Batch, Model


class Erm(Method):
    def forward(self, model: Model, batch: Batch, context: Context) -> Outcome:
        losses = model.losses(model(batch), batch)
        return Outcome(losses.mean(), losses)
