"""The `bound/` metrics of one epoch, from the losses and ratios on calibration."""

from functools import cache

import numpy as np
from torch import Tensor

from cvl_sweep.bounds import Examples, compute_bound_metrics
from cvl_sweep.methods.cvl import Cvl
from cvl_sweep.models import Batch, View
from cvl_sweep.training.evaluation.prior_removal import PriorRemover
from cvl_sweep.training.trainer import Trainer

_POOL_SIZE = 256  # Fit questions whose images are the partners.


def measure_calibration(trainer: Trainer) -> Examples:
    """Returns each calibration question's loss and ratio.

    A method without weights gets CVL's ratios, so that its bounds can be compared with CVL's. All
    batches share one pool of partners from fit: given that pool, calibration images are
    independent and identically distributed.
    """
    model, method, dataset = trainer.model, trainer.method, trainer.dataset
    cap = method.cap
    if cap is None:
        method = Cvl(trainer.config.method, method.task).to(trainer.device)
    method.eval()
    rng = np.random.default_rng([trainer.config.train.seed, 0])
    pool_rows = rng.integers(len(dataset.fit), size=_POOL_SIZE)

    remover = PriorRemover(dataset.prior, dataset.calibration.types, trainer.device)
    prior_removal = trainer.config.model.prior_removal

    @cache
    def get_pool() -> View:  # Deferred, so that it runs in the mode that `measure_questions` sets.
        return model.view(trainer.build_batch(dataset.fit, pool_rows, 1))

    def measure_batch(batch: Batch) -> list[Tensor]:
        view = model.view(batch)
        logits = model.classify(model.combine(view))
        scores = batch.compute_accuracy(remover.compute_scores(logits, batch.rows, prior_removal))
        return [scores, method.compute_ratios(model, view, get_pool(), rng)]

    scores, ratios = trainer.measure_questions(dataset.calibration, measure_batch)
    return Examples(1 - scores, ratios, dataset.calibration.images, dataset.calibration_design, cap)


def evaluate_bounds(trainer: Trainer) -> tuple[dict[str, float], Examples | None]:
    """Returns the metrics and their examples. A refit has trained on calibration, so has none."""
    if trainer.config.train.refit_epochs:
        return {}, None
    examples, config = measure_calibration(trainer), trainer.config.method
    return compute_bound_metrics(examples, config.gamma, config.log_cover), examples
