from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from benchmarks import coverage
from cvl_sweep.bounds import (
    Design,
    Examples,
    Sample,
    Sampling,
    compute_bound_metrics,
    compute_bounds,
    compute_gap_metrics,
    compute_in_distribution_bound,
    describe_coverage,
)
from cvl_sweep.bounds.betting import compute_certificate
from cvl_sweep.bounds.simultaneous import (
    CAPS,
    compute_cap_bounds,
    find_tightest_certificate,
    iter_type_bounds,
)

SEEDS = st.integers(0, 999)
SIMULATIONS = coverage.build_simulations(coverage.generate_image_sizes())


def build_independent(loss, ratio=1.0):
    return Examples(loss.astype(float), np.broadcast_to(ratio, loss.shape), np.arange(len(loss)))


def build_grouped(seed, group_count=80):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(group_count), rng.integers(1, 9, group_count))
    design = Design(Sampling(8), {"type": rng.choice(["a", "b"], len(group))}, {"type": 3})
    return Examples(rng.random(len(group)), rng.lognormal(size=len(group)), group, design, 4.0)


def test_certificate_slack_is_at_most_an_eighth_of_theorem4():
    assert 0.1 < coverage.measure_slack_ratio(40) <= 1 / 8


@pytest.mark.parametrize("name", [name for name in SIMULATIONS if "60,000" not in name])
def test_no_bound_fails_significantly_more_often_than_gamma(name):
    counts = coverage.count_failures(SIMULATIONS[name], 100)
    assert not coverage.is_significant(max(counts.values()), 100)


def test_simulations_detect_a_false_group_size_limit():
    def simulate(rng):
        return coverage.simulate_rare_large_groups(Sampling(50, proportional_size=50), rng)

    assert coverage.is_significant(coverage.count_failures(simulate, 100)["certificate"], 100)


@given(SEEDS)
def test_bounds_ignore_row_order_and_group_names(seed):
    examples = build_grouped(seed)
    rng = np.random.default_rng(seed)
    order, names = rng.permutation(len(examples.loss)), rng.permutation(80).astype(str)
    shuffled = replace(
        examples,
        loss=examples.loss[order],
        ratio=examples.ratio[order],
        group=names[examples.group[order]],
    )
    expected = compute_bound_metrics(examples, 0.1, 0)
    assert compute_bound_metrics(shuffled, 0.1, 0) == pytest.approx(expected, abs=1e-9)


@given(SEEDS, st.integers(1, 300), st.sampled_from([0.001, 0.05, 0.5, 0.98]), st.floats(0.1, 20))
def test_certificate_is_the_root_of_the_best_log_wealth(seed, n, rate, log_threshold):
    rng = np.random.default_rng(seed)
    losses = rng.random(n) * rate if seed % 2 else 1.0 * (rng.random(n) < rate)
    weights = rng.uniform(0.01, 1, n) if seed % 3 else np.ones(n)

    def compute_log_wealth(mean):
        payoffs = weights * (mean - losses) / (1 - mean)
        return -optimize.minimize_scalar(
            lambda stake: -np.log1p(stake * payoffs).sum(),
            bounds=(0, 1),
            method="bounded",
            options={"xatol": 1e-12},
        ).fun

    bound = compute_certificate(losses, weights, log_threshold)
    assert bound > 1 - 1e-6 or compute_log_wealth(bound) > log_threshold - 1e-4
    assert compute_log_wealth(bound - 1e-5) < log_threshold


@given(SEEDS, st.floats(1, 100), st.integers(16, 400))
def test_bounds_loosen_with_confidence_and_cover(seed, M, n):
    rng = np.random.default_rng(seed)
    examples = build_independent(rng.random(n), rng.lognormal(size=n))
    baseline, stricter, covered = (
        compute_bounds(examples, M, *rest) for rest in ([0.2], [0.01], [0.2, np.log(20)])
    )
    assert baseline.risk < baseline.theorem4 < stricter.theorem4
    assert baseline.risk < baseline.bernstein < stricter.bernstein
    assert baseline.risk < baseline.certificate < stricter.certificate <= M
    assert vars(covered) == pytest.approx(vars(stricter))


@given(SEEDS, st.integers(2, 5))
def test_repeating_examples_within_groups_changes_no_bound(seed, copy_count):
    single = build_independent(np.random.default_rng(seed).random(50))
    repeated = Examples(
        *(np.tile(x, copy_count) for x in (single.loss, single.ratio, single.group))
    )
    assert vars(compute_bounds(repeated, 1, 0.05)) == pytest.approx(
        vars(compute_bounds(single, 1, 0.05))
    )


@pytest.mark.parametrize("loss", [0, 1])
def test_constant_losses(loss):
    certificate = compute_in_distribution_bound(build_independent(np.full(100, loss)), 0.05)
    assert certificate == pytest.approx(max(loss, 1 - 0.05 ** (1 / 100)))


def test_one_group_gives_finite_bounds():
    metrics = compute_bound_metrics(Examples(np.full(20, 0.5), np.ones(20), np.zeros(20)), 0.05, 0)
    assert np.isfinite(list(metrics.values())).all()
    assert metrics["bound/theorem4"] > 1 > metrics["bound/certificate"] > 0.97


@given(SEEDS)
def test_cap_bounds_pay_for_the_choice(seed):
    examples = build_grouped(seed)
    rows = compute_cap_bounds(examples, 0.05)
    for row in rows:
        assert row.bounds == compute_bounds(examples, row.M, 0.05 / len(CAPS))
        assert row.bounds.risk + row.clipped_risk == pytest.approx(
            (examples.loss * examples.ratio).mean()
        )
    expected = min((row.bounds.certificate, row.M) for row in rows)
    assert find_tightest_certificate(examples, 0.05) == expected


@given(SEEDS)
def test_type_bounds_pay_for_types_absent_from_the_sample(seed):
    examples = build_grouped(seed)
    for row in iter_type_bounds(examples, 2, 0.06):
        mask = examples.design.labels["type"] == row.type
        subset = Examples(
            examples.loss[mask], examples.ratio[mask], examples.group[mask], Design(Sampling(8))
        )
        assert row.plain_risk == pytest.approx(subset.loss.mean())
        assert row.certificate == pytest.approx(compute_bounds(subset, 2, 0.01).certificate)


@given(SEEDS)
def test_projections_in_n(seed):
    sample = Sample.from_examples(build_grouped(seed), 2)
    n = int(sample.find_theorem4_size(1, 0.05))
    assert sample.compute_bounds(0.05, n=n).theorem4 < 1
    assert sample.compute_bounds(0.05, n=n - 1).theorem4 >= 1
    assert sample.find_theorem4_size(0.1, 0.05) == np.inf
    tiled = Sample(np.tile(sample.losses, 3), np.tile(sample.weights, 3), 2)
    assert sample.compute_certificate(0.05, n=240) == pytest.approx(tiled.compute_certificate(0.05))


def test_reference_metrics_ignore_the_training_settings():
    examples = build_grouped(0)
    weighted = compute_bound_metrics(examples, 0.3, 0)
    unweighted = compute_bound_metrics(replace(examples, training_cap=None), 0.01, 0)
    assert weighted["bound/certificate_reference"] == unweighted["bound/certificate_reference"]
    assert weighted["bound/certificate_common"] > unweighted["bound/certificate_common"]
    assert unweighted["bound/certificate"] == unweighted["bound/in_distribution"]


def test_gap_metrics():
    metrics = {"bound/certificate": 0.75}
    assert compute_gap_metrics(metrics, 0.5) == {
        "bound/certificate_gap": 0.25,
        "bound/certificate_holds": 1,
        "bound/certificate_ratio": 1.5,
    }
    assert "bound/certificate_ratio" not in compute_gap_metrics(metrics, 0.0)
    assert compute_gap_metrics(metrics, None) == compute_gap_metrics({}, 0.5) == {}


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (None, "has no bound without a limit"),
        (Sampling(8), "each group counts once"),
        (Sampling(8, 5), "more than 5 examples"),
        (Sampling(8, 9), "Every bound covers the risk per example"),
    ],
)
def test_coverage_names_the_risk(sampling, expected):
    assert expected in describe_coverage(replace(build_grouped(0), design=Design(sampling)))
