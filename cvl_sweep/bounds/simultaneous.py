"""Families of bounds that hold all at once, by a union bound: over caps, and over types."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import numpy as np

from cvl_sweep.bounds.examples import Examples
from cvl_sweep.bounds.sample import Bounds, Sample

CAPS = (1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0)  # Fixed in advance, as the union bound requires.


@dataclass(frozen=True)
class CapBounds:
    M: float
    clipped_risk: float  # The estimated risk without a cap, less that with this one.
    bounds: Bounds


@dataclass(frozen=True)
class TypeBounds:
    column: str
    type: str
    questions: int
    plain_risk: float
    in_distribution: float
    weighted_risk: float
    certificate: float


def compute_cap_bounds(examples: Examples, gamma: float, log_cover: float = 0) -> list[CapBounds]:
    """Each bound holds for all of `CAPS` at once, so its cap may be chosen afterwards."""
    uncapped_risk = Sample.from_examples(examples, inf).risk
    samples = (Sample.from_examples(examples, M) for M in CAPS)
    return [
        CapBounds(
            sample.M,
            uncapped_risk - sample.risk,
            sample.compute_bounds(gamma / len(CAPS), log_cover),
        )
        for sample in samples
    ]


def find_tightest_certificate(
    examples: Examples, gamma: float, log_cover: float = 0
) -> tuple[float, float]:
    """Returns the lowest certificate of `compute_cap_bounds`, and its cap."""
    tightest = inf, CAPS[0]
    for M in CAPS:
        sample = Sample.from_examples(examples, M)
        if sample.risk >= tightest[0]:  # A certificate exceeds its risk, which rises with M.
            break
        tightest = min(tightest, (sample.compute_certificate(gamma / len(CAPS), log_cover), M))
    return tightest


def iter_type_bounds(
    examples: Examples, M: float | None, gamma: float, log_cover: float = 0
) -> Iterator[TypeBounds]:
    """Both certificates of every type in the sample. They all hold at once."""
    design = examples.design
    for column, type_count in design.type_counts.items():
        # Each column has an equal part of γ, so many question types do not loosen answer types.
        type_gamma = gamma / (2 * len(design.type_counts) * type_count)
        names, indices, counts = np.unique(
            design.labels[column], return_inverse=True, return_counts=True
        )
        for index in np.argsort(-counts, kind="stable"):
            mask = indices == index
            unweighted, weighted = (Sample.from_examples(examples, cap, mask) for cap in (None, M))
            yield TypeBounds(
                column,
                str(names[index]),
                int(counts[index]),
                unweighted.risk,
                unweighted.compute_certificate(type_gamma, log_cover),
                weighted.risk,
                weighted.compute_certificate(type_gamma, log_cover),
            )
