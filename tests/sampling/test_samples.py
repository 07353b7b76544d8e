import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from nlmeis.errors import DataError, ModelError
from nlmeis.sampling import Ball, Box, Normal, Unnormalized, UnreliableEstimate, product, ratio, sample, weigh

TRUTH = stats.norm(0, 2**0.5).pdf(0)


def joint(z):
    """Y | z ~ N(z, 1) and z ~ N(0, 1), at y = 0."""
    return -(z[:, 0] ** 2) - np.log(2 * np.pi)


def standard(x):
    return -0.5 * (x**2).sum(axis=1) - 0.5 * x.shape[1] * np.log(2 * np.pi)


@pytest.mark.parametrize(("variance", "expected"), [(1, 0.2943), (2, 0.3657)])
def test_three_given_points(variance, expected):
    with pytest.warns(UnreliableEstimate, match="effective sample size"):
        found = weigh(joint, stats.norm(0, variance**0.5), [0, 1, -1])
    assert found.normalizer == pytest.approx(expected, abs=5e-5)
    assert found.normalizer_se == pytest.approx(stats.sem(np.exp(found.log_weights)))


@pytest.mark.parametrize("variance", [1, 2])
def test_variance_and_jensen_bias_match_theory(variance):
    assert round(TRUTH, 4) == 0.2821
    q, draws, seeds = stats.norm(0, variance**0.5), 50, 3000
    second = integrate.quad(lambda z: stats.norm.pdf(z) ** 4 / q.pdf(z), -10, 10)[0]
    expected = (second - TRUTH**2) / draws
    runs = [sample(joint, q, draws, seed, qmc=False, warn=False) for seed in range(seeds)]
    estimates = np.array([run.normalizer for run in runs])
    assert abs(estimates.mean() - TRUTH) < 4 * (expected / seeds) ** 0.5
    assert estimates.var() == pytest.approx(expected, rel=4 * (2 / seeds) ** 0.5)
    reported = np.array([run.normalizer_se**2 for run in runs])
    assert abs(reported.mean() - expected) < 4 * stats.sem(reported)
    # Subtracting the relative error, whose mean is zero, leaves the bias with little noise.
    bias = np.log(estimates / TRUTH) - (estimates / TRUTH - 1)
    assert abs(bias.mean() - np.mean([run.jensen_bias for run in runs])) < 4 * stats.sem(bias)


def test_the_log_of_an_unbiased_estimate_is_low():
    def step(x):
        return np.log(np.where(x[:, 0] < 0.5, 0.1, 0.5))

    both = weigh(step, Box(0, 1), [0.25, 0.75], warn=False)
    assert both.log_weights.mean() == pytest.approx(-1.498, abs=5e-4)
    assert both.log_normalizer == pytest.approx(-1.204, abs=5e-4)
    box = Box(0, 1)
    logs = [sample(step, box, 1, seed, warn=False).log_normalizer for seed in range(1000)]
    assert abs(np.mean(logs) + 1.498) < 4 * stats.sem(logs) < 0.11


def test_sobol_points_are_more_accurate_and_report_their_error():
    runs = [sample(joint, Normal(0.3), 1024, seed) for seed in range(400)]
    squares = np.array([(run.normalizer - TRUTH) ** 2 for run in runs])
    excess = squares - [run.normalizer_se**2 for run in runs]
    assert abs(excess.mean()) < 4 * stats.sem(excess)
    assert squares.mean() < sample(joint, Normal(0.3), 1024, qmc=False).normalizer_se ** 2 / 20


@pytest.mark.parametrize(("proposal", "ess"), [(Box([-2, -2], [2, 2]), 0.056), (Ball([0, 0], 1), 0.286)])
def test_area_of_a_crescent(proposal, ess):
    def crescent(x):
        return np.where((np.hypot(*x.T) < 1) & (np.hypot(x[:, 0] - 0.3, x[:, 1]) > 0.9), 0.0, -np.inf)

    found = sample(crescent, proposal, 2**19)
    assert abs(found.normalizer - 0.8984) < 4 * found.normalizer_se + 5e-5 < 0.006
    assert found.ess / 2**19 == pytest.approx(ess, abs=5e-4 + 4 * ess * found.log_normalizer_se)
    assert found.reliable


def test_the_error_of_an_expectation_is_not_kishs():
    seeds = 1000
    runs = (sample(standard, Normal(0, 2), 4000, seed, qmc=False) for seed in range(seeds))
    found = [(run.expectation(lambda x: x[:, 0] ** 2), run.ess) for run in runs]
    assert np.var([mean for mean, _ in found]) == pytest.approx(3.2e-4, rel=4 * (2 / seeds) ** 0.5)
    assert np.mean([mean.se**2 for mean, _ in found]) == pytest.approx(3.2e-4, abs=5e-6)
    assert np.mean([2 / ess for _, ess in found]) == pytest.approx(7.6e-4, abs=5e-6)


def test_expectation_with_a_known_constant():
    found = sample(joint, Normal(0, 2), 500, qmc=False)
    terms = found.points[:, 0] ** 2 * np.exp(found.log_weights) / TRUTH
    mean = found.expectation(lambda x: x[:, 0] ** 2, log_normalizer=np.log(TRUTH))
    assert (mean, mean.se) == pytest.approx((terms.mean(), stats.sem(terms)))


def test_expectations_are_plain_numbers_and_arrays():
    found = sample(standard, Normal([0, 0], 1.5), 4096)
    second = found.expectation(lambda x: x[:, :, None] * x[:, None, :])
    assert (np.abs(second - np.eye(2)) < 4 * second.se).all()
    assert type(second + 1) is np.ndarray
    assert second.reliable.all()
    assert isinstance(found.expectation(lambda x: x[:, 0] > 0), float)


def test_f_may_be_undefined_where_the_target_is_zero():
    found = sample(lambda x: stats.expon.logpdf(x), stats.t(3), 8192)
    mean = found.expectation(lambda x: np.where(x[:, 0] > 0, x[:, 0], np.nan))
    assert abs(mean - 1) < 4 * mean.se < 0.05


def test_an_expectation_that_few_draws_inform_says_so():
    with pytest.warns(UnreliableEstimate, match="with f as a factor"):
        assert not sample(standard, Normal(0), 1000).expectation(lambda x: x[:, 0] > 3).reliable


def test_quantiles_and_resampling():
    found, levels = sample(standard, Normal(1, 2), 2**14), np.array([0.05, 0.5, 0.9])
    se = np.sqrt(levels * (1 - levels) / found.ess)
    assert (np.abs(stats.norm.cdf(found.quantiles(levels)[:, 0]) - levels) < 4 * se).all()
    assert stats.kstest(found.resample(2000)[:, 0], "norm").pvalue > 1e-3


def test_ratio_of_constants_with_an_unnormalized_proposal():
    def wide(x):
        return -(x[:, 0] ** 2) / 8 + 700

    drawn = sample(joint, Unnormalized(wide, stats.norm(0, 2)), 2000, qmc=False)
    expected = np.log(TRUTH) - 700 - 0.5 * np.log(8 * np.pi)
    assert abs(drawn.log_normalizer - expected) < 4 * drawn.log_normalizer_se < 0.12
    assert weigh(joint, wide, drawn.points).log_normalizer == pytest.approx(drawn.log_normalizer)


def test_products_are_unbiased_and_report_their_error():
    pairs = [[sample(joint, Normal(0), 64, f"{i} {j}", qmc=False) for j in range(2)] for i in range(800)]
    for combine, truth in (product, 2 * np.log(TRUTH)), (lambda pair: ratio(*pair), 0):
        found = [combine(pair) for pair in pairs]
        z = np.array([(e.log_normalizer - e.jensen_bias - truth) / e.log_normalizer_se for e in found])
        assert z.std() == pytest.approx(1, abs=4 / 1600**0.5)
    values = [product(pair).normalizer for pair in pairs]
    assert abs(np.mean(values) - TRUTH**2) < 4 * stats.sem(values)


def test_products_refuse_a_shared_stream():
    first, other = sample(joint, Normal(0), 100, seed=1), sample(joint, Normal(0), 100, seed=2)
    same_seed = sample(standard, stats.t(4), 200, seed=1)
    same_points = weigh(standard, Normal(0), first.points)
    for second in first, same_seed, same_points:
        with pytest.raises(ModelError, match="share a random stream"):
            product([product([first, other]), second])


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.floats(-1e6, 1e6), st.integers(2, 300), st.booleans())
def test_a_constant_in_the_target_moves_only_the_normalizer(shift, draws, qmc):
    plain = sample(joint, Normal(0), draws, qmc=qmc, warn=False)
    moved = sample(lambda x: joint(x) + shift, Normal(0), draws, qmc=qmc, warn=False)
    assert moved.log_normalizer - shift == pytest.approx(plain.log_normalizer, abs=1e-8)
    assert (moved.ess, moved.log_normalizer_se) == pytest.approx(
        (plain.ess, plain.log_normalizer_se), abs=1e-6
    )
    assert 1 <= moved.ess <= draws + 1e-9


def test_a_target_that_is_never_hit():
    with pytest.warns(UnreliableEstimate):
        found = sample(lambda x: np.full(len(x), -np.inf), Normal(0), 100)
    assert (found.normalizer, found.ess) == (0, 0)
    with pytest.raises(DataError, match="Every weight is zero"):
        found.expectation(lambda x: x)


def test_a_target_may_work_in_place():
    def shifting(x):
        x -= 1
        return standard(x)

    assert np.array_equal(
        sample(shifting, Normal(1), 64).points, sample(joint, Normal(1), 64, warn=False).points
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample(lambda x: x[:, 0] * np.nan, Normal(0), 10), "is nan at"),
        (lambda: sample(lambda x: x.sum(), Normal(0), 10), "one value for each point"),
        (lambda: sample(joint, Normal(0), 0), "whole number"),
        (lambda: sample(joint, Normal(0), 10**12), "limit"),
        (lambda: sample(joint, Normal(0), 10, seed=None), "seed"),
        (lambda: sample(joint, "normal", 10), "not a proposal"),
        (lambda: sample(joint, [], 10), "at least one"),
        (lambda: sample(joint, [Normal(0), Normal([0, 0])], 10), "one dimension"),
        (lambda: sample(joint, [Normal(0), Unnormalized(joint, Normal(0))], 10), "unnormalized"),
        (lambda: weigh(joint, Box(0, 1), [0.5, 2]), r"points\[1\]"),
        (lambda: weigh(joint, Normal([0, 0]), [1, 2, 3]), "shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((DataError, ModelError), match=message):
        call()


@pytest.mark.parametrize("scheme", ["R2", "N2", "N3"])
@pytest.mark.parametrize("kind", [Normal, lambda center: stats.logistic(center)])
def test_memory_does_not_grow_with_draws_times_proposals(kind, scheme):
    proposals = [kind(center) for center in np.linspace(-2, 2, 200)]
    sample(standard, proposals[:2], 10, warn=False)  # compiles
    tracemalloc.start()
    sample(standard, proposals, 10_000, scheme=scheme, warn=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 10_000 * 8 / 5


def test_importing_is_light():
    code = (
        "import sys, nlmeis.sampling; print({'scipy.stats', 'matplotlib', 'arviz_stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
