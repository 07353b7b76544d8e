"""Fits that maximize likelihood times prior, against closed forms and SciPy's optimizer."""

import numpy as np
import pandas as pd
import problems
import pytest
from scipy import optimize, stats

import nlmeis as nl

Y = np.random.default_rng(1).normal(2.0, 1.0, 8)
PLAIN = pd.DataFrame({"ID": range(8), "DV": Y})
MEAN = nl.Model(nl.Normal(nl.param("mean", 0.0), nl.param("add", 1.0, lower=0)))
SLEEP, DAYS = problems.load("sleepstudy")
ROWS = DAYS.pivot(index="ID", columns="TIME", values="DV")
THEO, DATA = problems.load("theophylline")
NAMES = ["b0", "b1", "add", "sd_b0", "sd_b1", "corr_b0_b1"]


def sleep_llf(p):
    x = np.column_stack([np.ones(ROWS.shape[1]), ROWS.columns])
    return (
        stats.multivariate_normal(x @ p[:2], x @ omega(p) @ x.T + p[2] ** 2 * np.eye(len(x)))
        .logpdf(ROWS)
        .sum()
    )


def omega(p):
    return np.outer(p[3:5], p[3:5]) * [[1, p[5]], [p[5], 1]]


def test_a_normal_mean_is_the_weighted_average():
    fit = MEAN.fix(add=1.0).fit(PLAIN, prior={"mean": stats.norm(1, 0.5), "add": stats.halfnorm()})
    mean = (Y.sum() + 4) / 12
    assert (fit.params["mean"], fit.bse["mean"]) == pytest.approx((mean, 12**-0.5), rel=1e-4)
    assert fit.llf == pytest.approx(stats.norm(mean).logpdf(Y).sum())
    assert fit.log_prior == pytest.approx(stats.norm(1, 0.5).logpdf(mean), abs=1e-3)
    assert fit.prior_share["mean"] == pytest.approx(1 / 3, rel=1e-3)
    limits = fit.profile().conf_int().loc["mean"]
    assert list(limits) == pytest.approx(mean + np.array([-1.96, 1.96]) / 12**0.5, abs=0.01)
    assert "mean ~ norm(loc=1, scale=0.5)" in fit.summary() and "AIC" not in fit.summary()
    for refused in (lambda: fit.aic, lambda: fit.bic, fit.bootstrap, lambda: MEAN.fit(PLAIN).lr_test(fit)):
        with pytest.raises(nl.ModelError, match="does not apply to a fit with a prior"):
            refused()


JOINT = stats.multivariate_normal([240, 12], [[50, 5], [5, 2]])
WISHART = stats.invwishart(6, [[3000, 50], [50, 90]])
CASES = {
    "lkj": (
        {("b0", "b1"): nl.LKJ(4), "sd_b1": stats.lognorm(0.2, scale=3), "add": stats.gamma(400, scale=0.05)},
        lambda p: (
            3 * np.log(1 - p[5] ** 2)
            + stats.lognorm.logpdf(p[4], 0.2, 0, 3)
            + stats.gamma.logpdf(p[2], 400, 0, 0.05)
        ),
    ),
    "wishart": (
        {("eta_b0", "eta_b1"): WISHART, ("b0", "b1"): JOINT},
        lambda p: JOINT.logpdf(p[:2]) + WISHART.logpdf(omega(p)) + 2 * np.log(p[3] * p[4]),
    ),
    "bounded": (
        {"corr_b0_b1": stats.beta(5, 2), "sd_b0": stats.expon(scale=3)},
        lambda p: stats.beta.logpdf(p[5], 5, 2) - p[3] / 3,
    ),
}


@pytest.mark.parametrize(
    ("case", "method"), [("lkj", "is"), ("wishart", "laplace"), ("bounded", "quadrature")]
)
def test_a_block_has_the_maximum_and_errors_of_the_closed_form(case, method):
    from statsmodels.tools.numdiff import approx_hess

    prior, log_prior = CASES[case]
    fit = SLEEP.fit(DAYS, method, prior=prior)
    start, errors = fit.params[NAMES].to_numpy(), fit.bse[NAMES].to_numpy()

    def cost(z):
        return -sleep_llf(start + errors * z) - log_prior(start + errors * z)

    best = optimize.minimize(cost, np.zeros(6), method="L-BFGS-B", bounds=[(-0.5, 0.5)] * 6).x
    assert fit.converged and np.abs(best).max() < 0.12
    assert np.diag(np.linalg.inv(approx_hess(best, cost, 1e-3))) ** 0.5 == pytest.approx(1, abs=0.06)


def test_a_prior_bounds_the_estimate_and_mends_a_start():
    fit = MEAN.fit(PLAIN, prior={"mean": stats.uniform(0.5, 0.5)})
    assert fit.converged and fit.at_bound == ["mean"]
    assert list(fit.params) == pytest.approx([1, np.mean((Y - 1) ** 2) ** 0.5], rel=2e-3)


def test_a_prior_identifies_what_the_data_do_not():
    model = nl.Model(nl.Normal(nl.param("a", 0.0) + nl.param("b", 0.0), 1.0))
    fit = model.fit(PLAIN, prior={"b": stats.norm(5, 3)})
    assert not fit.unidentified
    assert (fit.params["b"], fit.bse["b"], fit.prior_share["b"]) == pytest.approx((5, 3, 1), rel=1e-3)


def test_an_earlier_fit_stands_for_its_data(tmp_path):
    model = MEAN.fix(add=1.0)
    later = model.fit(PLAIN[5:], prior=model.fit(PLAIN[:5]))
    assert (later.params["mean"], later.bse["mean"]) == pytest.approx((Y.mean(), 8**-0.5), rel=1e-4)

    # What new data say nothing of keeps the earlier estimate and error, whatever its bounds.
    earlier = SLEEP.fit(DAYS, "laplace")
    idle = nl.param("sd_b1", 1.0, lower=0) + nl.param("corr_b0_b1", 0.5, -1, 1)
    fit = nl.Model(nl.Normal(idle * nl.column("X"), 1.0)).fit(PLAIN.assign(X=0.0), prior=earlier)
    assert list(fit.params) == pytest.approx(list(earlier.params[fit.params.index]), abs=1e-3)
    assert list(fit.bse) == pytest.approx(list(earlier.bse[fit.params.index]), rel=0.01)

    with pytest.warns(UserWarning, match="count twice"):
        fit = SLEEP.fit(DAYS, "laplace", prior=SLEEP.weak_prior({("b0", "b1"): earlier}))
    # The block of effects has the same names, and its weak prior must not take this one's place.
    assert sorted(fit.prior.names) == sorted(NAMES)
    assert list(fit.prior_share[["b0", "b1"]]) == pytest.approx([0.5, 0.5], abs=0.05)
    fit.save(tmp_path / "fit")
    loaded = nl.load(tmp_path / "fit")
    assert loaded.prior == fit.prior and loaded.summary() == fit.summary()


def test_data_that_count_twice_get_a_warning(recwarn):
    model = MEAN.fix(add=1.0)
    earlier = model.fit(PLAIN)
    model.fit(PLAIN.assign(DV=Y + 1), prior=earlier)
    assert not recwarn.list
    for call in (model.fit, model.posterior):
        with pytest.warns(UserWarning, match="count twice"):
            assert call(PLAIN.copy(), prior=earlier).bse["mean"] == pytest.approx(16**-0.5, rel=0.1)


class Own(stats.rv_continuous):
    def _pdf(self, x):
        return np.exp(-np.abs(x)) / 2


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"cll": stats.norm()}, "Did you mean 'cl'"),
        ({"cl": stats.norm}, "with its arguments"),
        ({"cl": stats.poisson(3)}, "continuous"),
        ({"cl": Own(name="norm")()}, "continuous"),
        ({"cl": stats.norm(3, -1)}, "does not allow"),
        ({"cl": stats.norm([1, 2])}, "arrays"),
        ({"cl": stats.uniform(-2, 1)}, "outside its bounds"),
        ({("cl", "v"): nl.LKJ()}, "whole group"),
        ({"cl": nl.LKJ()}, "not of 'cl' alone"),
        ({("cl", "v"): stats.norm()}, "must be nl.LKJ"),
        ({("cl", "v", "ka"): JOINT}, "2 dimensions"),
        ({("cl", "v"): JOINT, "v": stats.norm()}, "more than one"),
        ([stats.norm()], "takes a dict"),
    ],
)
def test_a_bad_prior_is_refused(prior, message):
    with pytest.raises(nl.ModelError, match=message):
        THEO.fit(DATA, prior=prior)
