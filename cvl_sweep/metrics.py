"""The table of metrics. Every output takes a metric's name, label, direction and format from it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Metric:
    """One logged quantity.

    Attributes:
        name: Its key in the journal, the tables and MLflow.
        label: A short column heading or axis title.
        description: One sentence that defines it.
        direction: Which values are better, if either.
        format: A specification for Python's `format`.
        is_score: Whether lists of trials have a column for it.
    """

    name: str
    label: str
    description: str
    direction: Literal["max", "min"] | None = "max"
    format: str = ".1%"
    is_score: bool = False


METRICS: dict[str, Metric] = {}


def _define(metric: Metric) -> str:
    METRICS[metric.name] = metric
    return metric.name


def _define_accuracy(name: str, label: str, description: str, *, is_score: bool = False) -> str:
    return _define(Metric(name, label, description, is_score=is_score))


def _define_loss(name: str, label: str, description: str) -> str:
    return _define(Metric(name, label, description, "min", ".3f"))


def _define_statistic(name: str, label: str, description: str, format: str = ".3f") -> str:
    return _define(Metric(name, label, description, None, format))


# fmt: off
VAL_ACCURACY = _define_accuracy("val/accuracy", "Val", "Accuracy in distribution, on validation.", is_score=True)
VAL_SWAPPED = _define_accuracy("val/swapped_accuracy", "Forecast", "Validation accuracy with each type's answer prior swapped: a forecast of test accuracy.", is_score=True)
VAL_HARMONIC = _define_accuracy("val/harmonic_accuracy", "Harmonic", "The harmonic mean of val/accuracy and val/swapped_accuracy.")
VAL_SHIFTED = _define_accuracy("val/shifted_accuracy", "Shifted", "Validation accuracy, reweighted towards the answers that are rare in training.")

TEST_ACCURACY = _define_accuracy("test/accuracy", "Test", "Accuracy on the test set.", is_score=True)
TEST_HARMONIC = _define_accuracy("test/harmonic_accuracy", "Test harmonic", "The harmonic mean of test/accuracy and val/accuracy.")
TEST_RISK = _define_loss("test/risk", "Test risk", "1 − test/accuracy.")
TEST_GAIN = _define(Metric("test/gain_over_prior_removal", "Gain over prior removal", "Test accuracy, less the best that the control reaches by prior removal at that val/accuracy or above.", format="+.1%"))
TEST_SHUFFLED = _define_accuracy("test/accuracy_shuffled_images", "Shuffled images", "Test accuracy with each question given another image.")
TEST_SEEN = _define_accuracy("test/accuracy_seen_images", "Images seen in training", "Test accuracy on images that training also used.")
TEST_UNSEEN = _define_accuracy("test/accuracy_unseen_images", "Unseen images", "Test accuracy on the other images.")
TEST_BLIND_PRIOR = _define_accuracy("test/blind_prior", "Prior's answer", "Test accuracy of each type's most frequent training answer.")
TEST_BLIND_INVERTED = _define_accuracy("test/blind_inverted_prior", "Inverted prior's answer", "Test accuracy of each type's second most frequent training answer.")
TEST_SCORED_FRACTION = _define_statistic("test/scored_fraction", "Scored", "The fraction of a large test set that an epoch scored.", ".0%")

# These describe a model and must never select one, so they are not under `val/`.
BLIND_PRIOR_VAL = _define_accuracy("reference/blind_prior", "Prior's answer", "Validation accuracy of each type's most frequent training answer.")
BLIND_INVERTED_VAL = _define_accuracy("reference/blind_inverted_prior", "Inverted prior's answer", "Validation accuracy of each type's second most frequent training answer.")
TOP_ANSWERS_FRACTION = _define_statistic("answers/top_two_fraction", "Top two answers", "The fraction of validation questions that get one of the model's two most frequent answers.", ".0%")
TOP_LABELS_FRACTION = _define_statistic("reference/top_two_fraction", "Top two true answers", "The fraction of validation questions that have one of the two most frequent true answers.", ".0%")

TRAIN_LOSS = _define_loss("train/loss", "Loss", "The mean unweighted training loss.")
TRAIN_LOSS_VARIANCE = _define_loss("train/loss_variance", "Variance of the loss", "The variance of the loss over training examples.")
TRAIN_SPEED = _define(Metric("train/questions_per_second", "Questions per second", "Training throughput.", format=",.0f"))
WEIGHTS_MEAN = _define_statistic("weights/mean", "Mean weight", "The mean training weight.")
WEIGHTS_CLIPPED = _define_statistic("weights/clipped_share", "Clipped", "The fraction of training weights at the cap M.", ".1%")
WEIGHTS_EFFECTIVE_N = _define_statistic("weights/effective_n", "Effective n", "The effective sample size of the training weights.", ",.0f")
GENERATED_FLIPPED = _define_statistic("generated/flipped_fraction", "Flipped", "The fraction of generated counterfactuals that change the model's answer.", ".1%")
GENERATED_MEAN_U = _define_statistic("generated/mean_u", "Mean u", "The mean u of the generated counterfactuals.")
GENERATED_LOSS = _define_loss("generated/loss", "Generated loss", "The mean loss on the generated counterfactuals.")

BOUND_N = _define_statistic("bound/n", "n", "The number of calibration images.", ",.0f")
BOUND_PLAIN_RISK = _define_loss("bound/plain_risk", "Plain risk", "The unweighted risk on calibration.")
BOUND_WEIGHTED_RISK = _define_loss("bound/weighted_risk", "Weighted risk", "The risk on calibration, under the capped weights.")
BOUND_SHIFTED_RISK = _define_loss("bound/shifted_risk", "Swapped-prior risk", "The risk on calibration, under swapped priors.")
BOUND_THEOREM4 = _define_loss("bound/theorem4", "Theorem 4", "The paper's bound on the weighted risk.")
BOUND_BERNSTEIN = _define_loss("bound/bernstein", "Bernstein", "The empirical Bernstein bound on the weighted risk.")
BOUND_CERTIFICATE = _define_loss("bound/certificate", "Certificate", "The betting bound on the weighted risk.")
BOUND_IN_DISTRIBUTION = _define_loss("bound/in_distribution", "In distribution", "The betting bound on the plain risk.")
BOUND_SHIFTED = _define_loss("bound/shifted", "Shifted", "The betting bound on the risk under swapped priors.")
BOUND_TIGHTEST = _define_loss("bound/tightest", "Tightest", "The lowest certificate over a grid of caps.")
BOUND_TIGHTEST_CAP = _define_statistic("bound/tightest_cap", "Tightest cap", "The cap of bound/tightest.", "g")
# fmt: on

# A bound's name takes these suffixes: at the common γ, at the reference M too, and its gap.
COMMON, REFERENCE, GAP = "_common", "_reference", "_gap"

OBJECTIVES = tuple(name for name in METRICS if name.startswith("val/"))
"""The metrics that may select a trial or an epoch."""
SWAPPED_OBJECTIVES = (VAL_SWAPPED, VAL_HARMONIC)


def get_metric(name: str) -> Metric:
    """Describes a metric outside the table too, such as a term that a custom method logs."""
    if name in METRICS:
        return METRICS[name]
    if name.startswith("test/") and not name.endswith("/risk"):
        return Metric(name, name.removeprefix(f"{TEST_ACCURACY}_"), "")
    return Metric(name, name, "", None, ".3f")


def list_score_columns(objective: str) -> list[Metric]:
    """Returns the metrics that a list of trials shows, with the sweep's objective first."""
    scores = (name for name, metric in METRICS.items() if metric.is_score)
    return [METRICS[name] for name in dict.fromkeys([objective, *scores])]


def compute_harmonic_mean(first: float, second: float) -> float:
    return 2 * first * second / (first + second) if first + second else 0.0
