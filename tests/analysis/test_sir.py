import numpy as np
import problems
import pytest
import uncertainty
from scipy import stats

import nlmeis as nl


def assert_probability(found, event, exact):
    estimate = found.sample.expectation(event)
    assert abs(estimate - exact) < 4 * estimate.se < 0.1


def test_a_regression_has_the_known_t_posterior():
    data = uncertainty.line_data(1, subjects=3)
    found, line = uncertainty.lines([]).fit(data).sir(1000), stats.linregress(data.TIME, data.DV)
    # A flat prior on the sd takes one more degree of freedom than least squares does.
    posterior = stats.t(12, line.slope, line.stderr * (13 / 12) ** 0.5)
    assert found.reliable
    for level in (0.025, 0.5, 0.975):
        assert_probability(found, lambda x, level=level: x[:, 1] < posterior.ppf(level), level)
    error = (0.025 * 0.975 / found.ess) ** 0.5
    np.testing.assert_allclose(posterior.cdf(found.conf_int().loc["b1"]), [0.025, 0.975], atol=4 * error)
    assert found.bse["b1"] == pytest.approx(posterior.std(), rel=4 / found.ess**0.5)


@pytest.mark.parametrize("method", ["is", "laplace"])
def test_an_sd_follows_the_closed_form_likelihood(method):
    model, data = problems.load("sleepstudy")
    fixed = {"b0": 251.0, "b1": 10.5, "add": 25.6, "sd_b1": 5.7, "corr_b0_b1": 0.1}
    data = data[data.ID.isin(data.ID.unique()[:8])]
    found = model.fix(**fixed).fit(data, method).sir(320)
    grid, deviance = np.arange(0.05, 300, 0.1), uncertainty.growth_deviance(data)
    density = np.exp(-0.5 * np.array([deviance(sd_b0=sd, **fixed) for sd in grid]))
    for sd in (25, 35, 50):
        assert_probability(found, lambda x, sd=sd: x[:, 0] < sd, density[grid < sd].sum() / density.sum())
    values = found.resample(50)
    assert (values.sd_b0 > 0).all() and (values.b0 == 251).all() and np.isnan(found.bse["b0"])


def test_few_draws_are_enough_for_a_small_study():
    model, data = problems.load("theophylline")
    fit = model.fit(data)
    assert all(fit.sir(600, seed).reliable for seed in range(3))


def test_a_parameter_at_a_bound_is_held_and_named():
    model = nl.Model(nl.Normal(nl.param("b0", 1) + nl.param("b1", 0, upper=0.5) * nl.time, 1.0))
    found = model.fit(uncertainty.line_data(0, subjects=10)).sir(64)
    assert found.conf_int().loc["b1"].isna().all() and "Held at a bound: b1" in repr(found)
    assert not found.reliable and "NOT reliable" in repr(found)


def test_what_cannot_be_sampled_is_refused():
    model = nl.Model(nl.Normal(nl.param("a", 1) * nl.param("b", 1) + nl.time, 1.0))
    fit = model.fit(uncertainty.line_data(0, subjects=10))
    with pytest.raises(nl.ModelError, match="do not identify a"):
        fit.sir()
    with pytest.raises(nl.ModelError, match="draws must be a whole number from"):
        fit.sir(10**9)
