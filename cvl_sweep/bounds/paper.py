"""The paper's bound, and the one that its proof follows."""

from math import log, sqrt

MIN_SAMPLE_SIZE = 16  # The n from which the paper states Theorem 4.


def compute_confidence_term(gamma: float, log_cover: float) -> float:
    """Q = log(10·ε/γ), where `log_cover` is log ε."""
    return log(10) + log_cover - log(gamma)


def compute_theorem4(risk: float, variance: float, n: int, M: float, Q: float) -> float:
    """As printed in the paper, with both terms under the root."""
    return risk + sqrt(18 * variance * Q / n + 15 * M * Q / (n - 1))


def is_theorem4_proven(n: int, M: float, Q: float) -> bool:
    """Whether the printed value is at least Maurer and Pontil's empirical Bernstein bound.

    Its range term is under the root, so it grows as sqrt(M), and is too small where M far
    exceeds n. docs/bounds.md derives the limit.
    """
    return 36 * (n - 1) >= 15 * M * Q


def compute_bernstein(risk: float, variance: float, n: int, M: float, Q: float) -> float:
    """Theorem 6 of Maurer and Pontil (2009), for losses from 0 to M."""
    return risk + sqrt(18 * variance * Q / n) + 15 * M * Q / (n - 1)
