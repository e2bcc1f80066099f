"""Examples reduced to one loss for each group, which is the independent unit of every bound."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, log

import numpy as np
from numpy.typing import NDArray

from cvl_sweep.bounds import paper
from cvl_sweep.bounds.betting import compute_certificate
from cvl_sweep.bounds.examples import Examples


@dataclass(frozen=True)
class Bounds:
    n: int  # Independent groups.
    risk: float  # The estimate of the risk that the certificate covers.
    variance: float  # Of the groups' mean losses.
    theorem4: float
    bernstein: float
    certificate: float


@dataclass(frozen=True)
class Sample:
    losses: NDArray[np.float64]  # Each group's mean, from 0 to M.
    weights: NDArray[np.float64]  # Each group's, from 0 to 1. Only the certificate uses them.
    M: float

    @classmethod
    def from_examples(
        cls, examples: Examples, M: float | None, mask: NDArray[np.bool_ | np.float64] | None = None
    ) -> "Sample":
        """Each loss is multiplied by min(M, ratio), or by 1 if `M` is None.

        `mask` restricts the risk to some examples, such as one question type's. A fraction weighs
        its example, and must not depend on the other examples.
        """
        losses = examples.loss if M is None else examples.loss * np.minimum(M, examples.ratio)
        if mask is None:
            return cls(examples.compute_group_means(losses), examples.group_weights, M or 1.0)
        fractions = examples.compute_group_means(mask)
        is_present = fractions > 0
        means = examples.compute_group_means(losses * mask)[is_present] / fractions[is_present]
        return cls(means, (examples.group_weights * fractions)[is_present], M or 1.0)

    @cached_property
    def risk(self) -> float:
        return float((self.losses * self.weights).sum() / self.weights.sum())

    @cached_property
    def _moments(self) -> tuple[float, float]:
        variance = float(self.losses.var(ddof=1)) if len(self.losses) > 1 else 0.0
        return float(self.losses.mean()), variance

    def compute_certificate(
        self, gamma: float, log_cover: float = 0, n: int | None = None
    ) -> float:
        """`n` projects the bound to that many groups with this empirical distribution."""
        log_threshold = (log_cover - log(gamma)) * (len(self.losses) / n if n else 1)
        losses = np.minimum(self.losses / self.M, 1)
        return self.M * compute_certificate(losses, self.weights, log_threshold)

    def compute_bounds(self, gamma: float, log_cover: float = 0, n: int | None = None) -> Bounds:
        """`n` projects the bounds to that many groups with this empirical distribution."""
        n = n or len(self.losses)
        mean, variance = self._moments
        Q = paper.compute_confidence_term(gamma, log_cover)
        # One group has no variance estimate. At n = 2, Bernstein's bound already exceeds M.
        arguments = mean, variance, max(n, 2), self.M, Q
        theorem4 = paper.compute_theorem4(*arguments)
        if not paper.is_theorem4_proven(n, self.M, Q):
            unweighted = Sample(self.losses, np.ones(len(self.losses)), self.M)
            theorem4 = max(theorem4, unweighted.compute_certificate(gamma, log_cover, n))
        certificate = self.compute_certificate(gamma, log_cover, n)
        return Bounds(
            n, self.risk, variance, theorem4, paper.compute_bernstein(*arguments), certificate
        )

    def find_theorem4_size(self, target: float, gamma: float, log_cover: float = 0) -> float:
        """The smallest n at which Theorem 4 is projected below `target`; infinite if none."""
        mean, variance = self._moments
        if mean >= target:
            return inf
        # The slack's square is a / n + b / (n − 1), so the threshold solves a quadratic.
        Q = paper.compute_confidence_term(gamma, log_cover)
        a, b, square = 18 * variance * Q, 15 * self.M * Q, (target - mean) ** 2
        total = a + b + square
        return float(np.floor((total + np.sqrt(total**2 - 4 * square * a)) / (2 * square)) + 1)


def compute_bounds(examples: Examples, M: float, gamma: float, log_cover: float = 0) -> Bounds:
    """Bounds on the mean of loss · min(M, ratio). `describe_coverage` says which mean."""
    return Sample.from_examples(examples, M).compute_bounds(gamma, log_cover)


def compute_in_distribution_bound(examples: Examples, gamma: float, log_cover: float = 0) -> float:
    """The certificate with every ratio 1: a bound on the plain risk."""
    return Sample.from_examples(examples, None).compute_certificate(gamma, log_cover)
