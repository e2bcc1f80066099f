"""CVL (Abbasnejad et al. 2020): weighs observations by counterfactuals, and generates examples."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from cvl_sweep import kernels
from cvl_sweep.bounds.paper import compute_confidence_term
from cvl_sweep.methods.counterfactual.densities import (
    ESTIMATORS,
    compute_elbo_terms,
    compute_log_observation,
    compute_log_p,
)
from cvl_sweep.methods.counterfactual.exogenous import EXOGENOUS
from cvl_sweep.methods.counterfactual.generation import (
    generate_counterfactuals,
    use_evaluation_mode,
)
from cvl_sweep.methods.erm import Erm
from cvl_sweep.methods.interface import Context, Outcome, Task
from cvl_sweep.methods.partners import draw_partners
from cvl_sweep.models import Batch, Model, View
from cvl_sweep.models.batch import Images
from cvl_sweep.models.intervention import Interventions
from cvl_sweep.spec.config import MethodConfig
from cvl_sweep.spec.fields import WarmupSettings, define_setting
from cvl_sweep.utils.hardware import to_device

_EPSILON = 1e-20  # Keeps a mean weight of 0, or a variance of 0, from producing NaN.


@dataclass(frozen=True)
class CvlSettings(WarmupSettings):
    M: float = define_setting(10.0, ge=1, le=1e6)
    gamma: float = define_setting(0.05, gt=0, lt=1)
    mix_rate: float = define_setting(1.0, ge=0, le=1)
    partners: int = define_setting(4, ge=1, le=64)
    log_cover: float = define_setting(0.0, ge=0)
    weight: Literal["ratio", "inverse", "doubt"] = "ratio"
    power: float = define_setting(2.0, gt=0, le=16)
    intervene: Literal["image", "question", "both"] = "image"
    estimator: Literal["mean", "jensen"] = "mean"
    exogenous: Literal["prior", "swap", "posterior", "variational"] = "prior"
    generate_steps: int = define_setting(0, ge=0, le=100)
    generate_rate: float = define_setting(0.1, gt=0)
    generate_lambda: float = define_setting(1.0, ge=0)
    generate_alpha: float = define_setting(1.0, gt=0)

    def count_warmup_epochs(self, epoch_count: int, default: int = 1) -> int:
        """With `mix_rate` 0, the method is ERM in every epoch, and has no warm-up."""
        return WarmupSettings.count_warmup_epochs(self, epoch_count) if self.mix_rate else 0


def compute_weights(base: Tensor, config: MethodConfig, batch: Batch) -> Tensor:
    """Returns ω = min(M, base^power), or 1 for a question with no answer in the vocabulary."""
    return torch.where(batch.has_answer, base.pow(config.power).clamp_max(config.M), 1.0)


def compute_counterfactual_risk(losses: Tensor, weights: Tensor, Q: float, n: int) -> Tensor:
    """Returns the self-normalised clipped risk, plus the variance term of Theorem 4."""
    weighted = weights / weights.mean().clamp_min(_EPSILON) * losses
    return weighted.mean() + torch.sqrt(18 * weighted.var() * Q / n + _EPSILON)


class Cvl(Erm):
    def __init__(self, config: MethodConfig, task: Task) -> None:
        super().__init__(config, task)
        self.cap = config.M if config.mix_rate else None
        self.exogenous = EXOGENOUS[config.exogenous](len(task.types))

    def draw(self, batch: Batch, context: Context) -> dict[str, Tensor]:
        config, images, rng = self.config, batch.images, context.rng
        if not config.mix_rate or context.epoch <= config.warmup:
            return {}
        units = replace(images, rows=batch.image_rows) if self.exogenous.is_per_question else images
        drawn = self._draw_interventions(batch, units, units, rng)
        if config.generate_steps:
            u = rng.beta(config.generate_alpha, config.generate_alpha, len(batch.image_rows))
            drawn["initial_u"] = to_device(u.astype(np.float32), images.regions.device)
            drawn["generation_partner"] = draw_partners(images.rows, images, 1, rng)[0]
        return drawn

    def _draw_interventions(
        self, batch: Batch, images: Images, pool: Images, rng: np.random.Generator
    ) -> dict[str, Tensor]:
        """Returns partners and u, both (partners, images). An image's questions share them."""
        return {
            "partners": draw_partners(images.rows, pool, self.config.partners, rng),
            "exogenous": self.exogenous.draw(batch, self.config.partners, rng),
        }

    def forward(self, model: Model, batch: Batch, context: Context) -> Outcome:
        config, drawn = self.config, context.drawn
        if not drawn:
            return super().forward(model, batch, context)
        partners, u = drawn["partners"], drawn["exogenous"]
        view = model.view(batch)
        with torch.no_grad():
            units = view.ungroup() if self.exogenous.is_per_question else view
        weight_branch, elbo_branch = kernels.fork("weights"), kernels.fork("elbo")
        logits = model.classify(model.combine(view))
        losses = model.losses(logits, batch)
        with use_evaluation_mode(model), torch.no_grad():
            with weight_branch:
                include_observed = config.weight == "ratio" or config.generate_steps > 0
                interventions = Interventions(
                    units, partners, u, config.intervene, include_observed
                )
                passes = model.combine_interventions(units, interventions)
                log_p = compute_log_p(model.stack_log_likelihoods(passes, batch), batch)
                intervened = log_p[-len(partners) :]
                weights = self._weigh_observations(log_p[0], intervened, batch)
            with elbo_branch:
                observation = self._compute_log_observation(units, partners, u)
            terms = compute_elbo_terms(intervened, observation, self.exogenous.compute_kl(batch))
        risk = self._compute_risk(losses, weights)
        if config.generate_steps:
            generated_risk, generated_terms = self._compute_generated_risk(
                model, view, passes[0], drawn
            )
            risk, terms = (risk + generated_risk) / 2, terms | generated_terms
        objective = (1 - config.mix_rate) * losses.mean() + config.mix_rate * risk
        surrogate = self.exogenous.update(units.batch, logits, u, intervened + observation)
        return Outcome(objective + surrogate, losses, weights, terms)

    def _weigh_observations(self, observed: Tensor, intervened: Tensor, batch: Batch) -> Tensor:
        """`observed` is log p, and `intervened` has a row of log p for each partner."""
        log_p_do = ESTIMATORS[self.config.estimator](intervened)
        if self.config.weight == "ratio":
            base = (observed - log_p_do).exp()
        elif self.config.weight == "inverse":
            base = (-log_p_do).exp()
        else:
            base = (1 - log_p_do.exp()).clamp_min(0)
        return compute_weights(base, self.config, batch)

    def _compute_risk(self, losses: Tensor, weights: Tensor) -> Tensor:
        Q = compute_confidence_term(self.config.gamma, self.config.log_cover)
        return compute_counterfactual_risk(losses, weights, Q, len(self.task.types))

    def _compute_generated_risk(
        self, model: Model, view: View, observed: Tensor, drawn: dict[str, Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the clipped risk of one generated example per question, and terms to log."""
        mixer = model.build_mixer(view, drawn["generation_partner"], self.config.intervene)
        with use_evaluation_mode(model):
            generated = generate_counterfactuals(
                model, mixer, observed, view.batch, drawn["initial_u"], self.config
            )
        losses = model.losses(model.classify(mixer(generated.u)), generated.batch)
        weights = compute_weights(generated.log_ratio.exp(), self.config, generated.batch)
        return self._compute_risk(losses, weights), {
            "generated/flipped_fraction": generated.is_flipped.float().mean(),
            "generated/mean_u": generated.u.mean(),
            "generated/loss": losses.mean(),
        }

    def compute_ratios(
        self, model: Model, view: View, pool: View, rng: np.random.Generator
    ) -> Tensor:
        batch = view.batch
        partners, u = self._draw_interventions(batch, batch.images, pool.batch.images, rng).values()
        interventions = Interventions(pool, partners, u, self.config.intervene, True)
        passes = model.combine_interventions(view, interventions)
        log_p = compute_log_p(model.stack_log_likelihoods(passes, batch), batch)
        log_p_do = ESTIMATORS[self.config.estimator](log_p[1:])
        return (log_p[0] - log_p_do).exp().clamp_max(torch.finfo(log_p.dtype).max)

    def _compute_log_observation(self, view: View, partners: Tensor, u: Tensor) -> Tensor:
        """Returns (partners, questions): log p^do(q̃, ṽ | u), over the inputs that were mixed."""
        batch, image_indices = view.batch, view.batch.image_indices
        total = torch.zeros(len(partners), len(image_indices), device=u.device)
        if self.config.intervene != "question":
            total += compute_log_observation(batch.images.regions, partners, u)[:, image_indices]
        if self.config.intervene != "image":
            questions = batch.find_partner_questions(batch, partners)
            total += compute_log_observation(view.pool_asked(), questions, u[:, image_indices])
        return total
