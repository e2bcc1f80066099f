"""How often each bound fails, in simulations whose true risk is known.

python -m benchmarks.coverage [--draws 1000] [--questions FILE] [--only TEXT]
"""

import argparse
import itertools
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import stats

from cvl_sweep.bounds import (
    BOUNDS,
    Design,
    Examples,
    Sampling,
    compute_bounds,
    compute_shifted_metrics,
)
from cvl_sweep.bounds.simultaneous import CAPS, compute_cap_bounds, iter_type_bounds
from cvl_sweep.data.vqa import splits
from cvl_sweep.metrics import BOUND_SHIFTED
from cvl_sweep.training.evaluation.swapped import Candidates, compute_swapped_accuracies
from cvl_sweep.training.inputs.swap_model import SwapModel

GAMMA = 0.05
LOSSES = {
    "rare": lambda rng, n: 1.0 * (rng.random(n) < 0.02),
    "even": lambda rng, n: 1.0 * (rng.random(n) < 0.4),
    "graded": lambda rng, n: rng.beta(0.5, 2, n),
}
RATIOS = {
    "constant": lambda rng, n: np.ones(n),
    "lognormal": lambda rng, n: rng.lognormal(0, 1.5, n),
    "pareto": lambda rng, n: rng.pareto(1.1, n),
}

Simulation = Callable[[np.random.Generator], dict[str, bool]]
"""Draws one sample, and returns whether each bound failed."""


def check_bounds(
    examples: Examples, group_risk: float, certificate_risk: float, M: float = 1
) -> dict[str, bool]:
    """Compares each bound with the true value of the risk that it claims to cover."""
    bounds = compute_bounds(examples, M, GAMMA)
    risks = group_risk, group_risk, certificate_risk
    return {name: getattr(bounds, name) < risk for name, risk in zip(BOUNDS, risks, strict=True)}


def generate_image_sizes() -> np.ndarray:
    """Question counts with a tail like that of VQA v2."""
    sizes = 2 + np.random.default_rng(0).lognormal(1.1, 1.15, 6095)
    return np.minimum(sizes, 130).astype(np.int64)


@dataclass(frozen=True)
class HardLargeImages:
    """Images with over ten questions are 5 points harder. The true risk is per question."""

    population_sizes: np.ndarray
    image_count: int
    store_format: int = 2
    calibration_size: int | None = None

    def __call__(self, rng: np.random.Generator) -> dict[str, bool]:
        sizes = rng.choice(self.population_sizes, self.image_count)
        images = np.repeat(np.arange(self.image_count), sizes)
        indices, proportional_size = splits.hold_out(pa.array(images), rng, self.calibration_size)
        split = splits.CALIBRATION
        if self.store_format == 1:  # It drew calibration images uniformly, as validation still is.
            split, proportional_size = splits.VALIDATION, 1
        group = images[indices == splits.TRAINING_SPLITS.index(split)]
        loss = 1.0 * (rng.random(len(group)) < self.compute_risks(sizes[group]))
        design = Design(Sampling.from_sizes(sizes, proportional_size))
        risk = np.average(self.compute_risks(self.population_sizes), weights=self.population_sizes)
        return check_bounds(Examples(loss, np.ones(len(loss)), group, design), risk, risk)

    @staticmethod
    def compute_risks(sizes: np.ndarray) -> np.ndarray:
        return np.where(sizes > 10, 0.55, 0.5)


def simulate_rare_large_groups(sampling: Sampling | None, rng: np.random.Generator):
    """1% of groups have 50 examples of loss 1. The rest have one, of Bernoulli(0.2)."""
    is_large = rng.random(150) < 0.01
    group = np.repeat(np.arange(150), np.where(is_large, 50, 1))
    loss = 1.0 * (is_large | (rng.random(150) < 0.2))[group]
    group_risk, example_risk = 0.01 + 0.99 * 0.2, (0.5 + 0.99 * 0.2) / (0.5 + 0.99)
    examples = Examples(loss, np.ones(len(loss)), group, Design(sampling))
    return check_bounds(examples, group_risk, example_risk if sampling else group_risk)


def simulate_equal_groups(rng: np.random.Generator):
    """30 groups of 200 equal losses, Bernoulli(0.4) for each group."""
    group = np.repeat(np.arange(30), 200)
    loss = 1.0 * (rng.random(30) < 0.4)[group]
    return check_bounds(Examples(loss, np.ones(len(loss)), group), 0.4, 0.4)


def simulate_large_cap(rng: np.random.Generator):
    """M far exceeds n, and the whole risk lies in an event that a sample seldom contains."""
    loss = 1.0 * (rng.random(100) < 0.02)
    return check_bounds(Examples(loss, np.full(100, 1e4), np.arange(100)), 200, 200, M=1e4)


def simulate_union_bounds(rng: np.random.Generator):
    """A failure is that of any cap, or of any of 8 types. Ratios are uniform on [0, 4]."""
    group = np.repeat(np.arange(300), rng.integers(1, 5, 300))
    types, type_risks = rng.integers(8, size=300)[group], np.linspace(0.2, 0.8, 8)
    loss = 1.0 * (rng.random(300)[group] < type_risks[types])
    design = Design(Sampling(4), {"type": types}, {"type": 8})
    examples = Examples(loss, rng.uniform(0, 4, 300)[group], group, design)
    mean_weights = {M: min(M, 4) - min(M, 4) ** 2 / 8 for M in CAPS}
    return {
        "any cap": any(
            row.bounds.certificate < 0.5 * mean_weights[row.M]
            for row in compute_cap_bounds(examples, GAMMA)
        ),
        "any type": any(
            min(row.in_distribution, row.certificate / mean_weights[2]) < type_risks[int(row.type)]
            for row in iter_type_bounds(examples, 2, GAMMA)
        ),
    }


@dataclass(frozen=True)
class SwappedPriors:
    """`bound/shifted` for a simulated yes/no model with a prior, on 4 types of unequal weight.

    Each draw estimates the biases on a new validation set, so each has its own true risk, which a
    large population gives. An image's questions share half of their noise.
    """

    calibration_image_count: int = 300

    def __call__(self, rng: np.random.Generator) -> dict[str, bool]:
        validation, validation_types, _ = self.draw_split(300, rng)
        biases = np.stack([validation.scores[validation_types == t].mean(0) for t in range(4)])
        losses, weights, _ = self.compute_losses(self.population, biases)
        true_risk = np.average(losses, weights=weights)
        calibration = self.draw_split(self.calibration_image_count, rng)
        losses, weights, images = self.compute_losses(calibration, biases)
        examples = Examples(losses, np.ones(len(losses)), images, Design(Sampling(8)))
        bound = compute_shifted_metrics(examples, weights, GAMMA, 0)[BOUND_SHIFTED]
        return {"shifted": bound < true_risk}

    @cached_property
    def population(self):
        return self.draw_split(30_000, np.random.default_rng(1))

    @staticmethod
    def draw_split(image_count: int, rng: np.random.Generator):
        """Answer 0 is right, and answer 1 is missing from training. Large images are harder."""
        sizes = rng.integers(1, 9, image_count)
        images = np.repeat(np.arange(image_count), sizes)
        types = rng.integers(4, size=len(images))
        noise = rng.normal(size=len(images)) + (rng.normal(size=image_count) - sizes / 8)[images]
        scores = np.stack([0.2 * types + noise, np.zeros(len(images))], 1)
        labels = np.tile([0, 1], (len(images), 1))
        return Candidates(labels, scores, 1.0 - labels, *np.zeros((3, 1))), types, images

    @staticmethod
    def compute_losses(split, biases: np.ndarray):
        candidates, types, images = split
        weights, modal_labels = np.array([1, 0.5, 0.25, 0]), 0 * types
        model = SwapModel(
            np.ones((4, 1), int), np.ones((4, 1)), weights, np.ones((4, 2)), *np.zeros((2, 0))
        )
        accuracies = compute_swapped_accuracies(candidates, types, modal_labels, biases, model)
        return 1 - accuracies, weights[types], images


def build_weighted_simulation(loss_name: str, ratio_name: str, max_size: int) -> Simulation:
    """300 groups at M = 20. A group's examples are identical, the worst case of dependence."""
    draw_losses, draw_ratios, rng = LOSSES[loss_name], RATIOS[ratio_name], np.random.default_rng(1)
    risk = draw_losses(rng, 10**6).mean() * np.minimum(20, draw_ratios(rng, 10**6)).mean()

    def simulate(rng: np.random.Generator) -> dict[str, bool]:
        group = np.repeat(np.arange(300), rng.integers(1, max_size + 1, 300))
        loss, ratio = draw_losses(rng, 300)[group], draw_ratios(rng, 300)[group]
        return check_bounds(
            Examples(loss, ratio, group, Design(Sampling(max_size))), risk, risk, 20
        )

    return simulate


def build_simulations(image_sizes: np.ndarray) -> dict[str, Simulation]:
    simulations = {
        "6,095 images": HardLargeImages(image_sizes, 6095),
        "60,000 images": HardLargeImages(image_sizes, 60_000),
        "6,095 images, calibration size 20,000": HardLargeImages(image_sizes, 6095, 2, 20_000),
        "6,095 images, store format 1": HardLargeImages(image_sizes, 6095, 1),
        "60,000 images, store format 1": HardLargeImages(image_sizes, 60_000, 1),
        "rare large groups, limit 50": partial(simulate_rare_large_groups, Sampling(50)),
        "rare large groups, no limit": partial(simulate_rare_large_groups, None),
        "30 groups of 200": simulate_equal_groups,
        "M = 10,000 at n = 100": simulate_large_cap,
        "swapped priors": SwappedPriors(),
        "swapped priors, 30 images": SwappedPriors(30),
        "union bounds": simulate_union_bounds,
    }
    for case in itertools.product(LOSSES, RATIOS, (1, 10)):
        name = "{} losses, {} ratios, groups to {}".format(*case)
        simulations[name] = build_weighted_simulation(*case)
    return simulations


def count_failures(simulate: Simulation, draw_count: int) -> Counter[str]:
    rng, counts = np.random.default_rng(0), Counter()
    for _ in range(draw_count):
        counts.update({name: int(failed) for name, failed in simulate(rng).items()})
    return counts


def is_significant(failure_count: int, draw_count: int) -> bool:
    """Whether a one-sided binomial test at the 5% level rejects a failure rate of γ."""
    return stats.binomtest(failure_count, draw_count, GAMMA, "greater").pvalue < 0.05


def measure_slack_ratio(draw_count: int) -> float:
    """The certificate's slack over Theorem 4's, at its largest: Bernoulli(0.4), n = 5,000."""
    rng, ratios = np.random.default_rng(0), []
    for _ in range(draw_count):
        examples = Examples(1.0 * (rng.random(5000) < 0.4), np.ones(5000), np.arange(5000))
        bounds = compute_bounds(examples, 1, GAMMA)
        ratios.append((bounds.certificate - bounds.risk) / (bounds.theorem4 - bounds.risk))
    return max(ratios)


def read_image_sizes(path: Path) -> np.ndarray:
    from cvl_sweep.utils.files import open_unzipped

    with open_unzipped(path, ".json", 2**31) as file:
        questions = json.load(file)["questions"]
    return np.array(list(Counter(question["image_id"] for question in questions).values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--questions", type=Path, help="VQA's questions, for real image sizes")
    parser.add_argument("--only", default="", help="run the simulations whose name contains this")
    args = parser.parse_args()
    sizes = read_image_sizes(args.questions) if args.questions else generate_image_sizes()
    print(f"Simulated losses. Failures in {args.draws:,} draws at γ = {GAMMA}:")
    invalid = []
    for name, simulate in build_simulations(sizes).items():
        if args.only in name:
            counts = count_failures(simulate, args.draws)
            rates = (f"{bound} {count / args.draws:.1%}" for bound, count in counts.items())
            print(f"{name:46}", "  ".join(rates), flush=True)
            invalid += [name] if is_significant(max(counts.values()), args.draws) else []
    print(f"Largest slack ratio, certificate to Theorem 4: {measure_slack_ratio(args.draws):.3f}")
    if invalid:
        raise SystemExit(f"Significantly more failures than γ: {'; '.join(invalid)}")


if __name__ == "__main__":
    main()
