"""Recomputes one trial's bounds against M, γ, n and type, and says what would tighten them."""

from dataclasses import asdict, dataclass
from math import ceil, isinf
from pathlib import Path

from cvl_sweep.bounds import (
    BOUNDS,
    COMMON_GAMMA,
    MIN_SAMPLE_SIZE,
    Examples,
    Sample,
    describe_coverage,
)
from cvl_sweep.bounds.simultaneous import compute_cap_bounds, iter_type_bounds
from cvl_sweep.metrics import BOUND_SHIFTED, COMMON, TEST_ACCURACY, TEST_RISK
from cvl_sweep.report.analysis.recomputed import has_ratios, read_trial_examples
from cvl_sweep.report.analysis.tightness import CAPS, GAMMAS, SHIFT, WEIGHTS, split_gap
from cvl_sweep.results.epoch import format_type_name
from cvl_sweep.results.record import Row

_SIZE_FACTORS = (1 / 4, 1 / 2, 1, 2, 4, 16, 64)
_TITLES = {"theorem4": "Theorem 4", "certificate": "the certificate"}


@dataclass(frozen=True)
class Explanation:
    """Its fields are the keys of `cvl-sweep bound DIR --json`."""

    trial: int
    M: float | None  # None if every weight is 1.
    gamma: float
    questions: int
    test_risk: float | None
    coverage: str
    shifted: float | None  # The recorded `bound/shifted`, if there is one at this γ.
    bounds: Row
    gap_parts: dict[str, dict[str, float]]  # By bound.
    advice: dict[str, str]  # By bound: the largest part of its gap, and what would shrink it.
    by_M: list[Row]
    by_gamma: list[Row]
    by_n: list[Row]  # Projected from the calibration set's distribution.
    caps: list[Row]  # These hold for all caps at once.
    tightest: Row | None  # The row of `caps` with the lowest certificate.
    types: list[Row]  # These hold for all types at once.


def explain_trial(
    directory: Path,
    row: Row,
    M: float | None = None,
    gamma: float = COMMON_GAMMA,
    log_cover: float | None = None,
) -> Explanation | None:
    """`M` and `log_cover` default to the trial's. Returns None if it has no calibration file."""
    if (examples := read_trial_examples(directory, row)) is None:
        return None
    M = (M or examples.training_cap) if has_ratios(examples) else None
    log_cover = row["method.log_cover"] if log_cover is None else log_cover
    sample, test_risk = Sample.from_examples(examples, M), row.get(TEST_RISK)
    bounds = asdict(sample.compute_bounds(gamma, log_cover))
    plain_risk = Sample.from_examples(examples, None).risk
    terms = {name: split_gap(bounds[name], sample.risk, plain_risk, test_risk) for name in BOUNDS}
    advisor = _Advisor(examples, sample, gamma, log_cover)
    sizes = (ceil(factor * bounds["n"]) for factor in _SIZE_FACTORS)
    caps = [
        {"M": cap.M, "clipped_risk": cap.clipped_risk, **asdict(cap.bounds)}
        for cap in (compute_cap_bounds(examples, gamma, log_cover) if has_ratios(examples) else ())
    ]
    return Explanation(
        trial=row["trial"],
        M=M,
        gamma=gamma,
        questions=len(examples.loss),
        test_risk=test_risk,
        coverage=describe_coverage(examples, "question", "image"),
        shifted={
            row.get("method.gamma"): row.get(BOUND_SHIFTED),
            COMMON_GAMMA: row.get(BOUND_SHIFTED + COMMON),
        }.get(gamma),
        bounds=bounds,
        gap_parts=terms,
        advice={name: advisor.describe_gap(name, terms[name]) for name in _TITLES},
        by_M=[
            {
                "M": cap,
                **asdict(Sample.from_examples(examples, cap).compute_bounds(gamma, log_cover)),
            }
            for cap in (sorted({*CAPS, M or 1.0}) if caps else ())
        ],
        by_gamma=[
            {"gamma": value, **asdict(sample.compute_bounds(value, log_cover))}
            for value in sorted({*GAMMAS, gamma})
        ],
        by_n=[
            {
                "questions": advisor.count_questions(n),
                **asdict(sample.compute_bounds(gamma, log_cover, n)),
            }
            for n in sizes
            if n >= min(MIN_SAMPLE_SIZE, bounds["n"])
        ],
        caps=caps,
        tightest=min(caps, key=lambda cap: cap["certificate"], default=None),
        types=[
            {**asdict(entry), "test_risk": _get_type_test_risk(row, entry.column, entry.type)}
            for entry in iter_type_bounds(examples, M, gamma, log_cover)
        ],
    )


def _get_type_test_risk(row: Row, column: str, type_name: str) -> float | None:
    accuracy = row.get(f"{TEST_ACCURACY}_{format_type_name(type_name)}")
    return 1 - accuracy if column == "answer_type" and accuracy is not None else None


@dataclass(frozen=True)
class _Advisor:
    examples: Examples
    sample: Sample
    gamma: float
    log_cover: float

    def count_questions(self, n: float) -> int:
        return round(n * len(self.examples.loss) / len(self.sample.losses))

    def describe_gap(self, bound: str, terms: dict[str, float]) -> str:
        term, value = max(terms.items(), key=lambda item: abs(item[1]))
        if term == SHIFT:
            hint = "only calibration questions from the test distribution would shrink it"
        elif term == WEIGHTS and value < 0:
            hint = "the weights of wrong answers average below 1, and in_distribution omits them"
        elif term == WEIGHTS:
            hint = self._describe_lower_cap(bound)
        else:
            hint = self._describe_larger_sample(bound)
        return f"The largest part of {_TITLES[bound]}'s gap is {term} ({value:+.3f}): {hint}."

    def _project_bound(self, bound: str, sample: Sample, n: int | None = None) -> float:
        return getattr(sample.compute_bounds(self.gamma, self.log_cover, n), bound)

    def _format_size(self, n: float) -> str:
        return f"n = {n:,.0f} images (about {self.count_questions(n):,} calibration questions)"

    def _describe_lower_cap(self, bound: str) -> str:
        value = self._project_bound(bound, Sample.from_examples(self.examples, 1.0))
        return f"a cap of M = 1 would give a bound of {value:.3f}"

    def _describe_larger_sample(self, bound: str) -> str:
        sample = self.sample
        if bound != "theorem4" or self._project_bound(bound, sample) < 1:
            n = 4 * len(sample.losses)
            value = self._project_bound(bound, sample, n)
            return f"the bound would fall to {value:.3f} at {self._format_size(n)}"
        required_n = sample.find_theorem4_size(1, self.gamma, self.log_cover)
        if isinf(required_n):
            text = f"no n brings the bound below 1, as the weighted risk is {sample.risk:.3f}"
        else:
            text = f"the bound would fall below 1 at {self._format_size(required_n)}"
        return f"{text}, and {self._describe_lower_cap(bound)}" if sample.M > 1 else text
