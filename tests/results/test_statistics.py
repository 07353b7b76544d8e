from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from estimation.oracles import study

import nlmeis as nl

B0, B1 = nl.param("b0", 1.0) + nl.effect("b0", 1.0), nl.param("b1", 1.0) + nl.effect("b1", 0.5)
ADD = nl.param("add", 1.0, lower=0)
LINE = nl.Model(nl.Normal(B0 + B1 * nl.time, ADD), correlated=[["b0", "b1"]])


@cache
def small_fit():
    return LINE.fit(LINE.simulate(study([0.0, 1.0, 2.0, 3.0], 10), seed=2), method="laplace")


def test_intervals_are_on_the_scale_of_the_bounds():
    fit = small_fit()
    limits, half = fit.conf_int(), fit.bse.to_numpy()[:, None] * [-1.959963985, 1.959963985]
    b, sd, r = fit.params[["b0", "sd_b0", "corr_b0_b1"]]
    half = dict(zip(fit.params.index, half, strict=True))
    assert limits.notna().all(axis=None)
    np.testing.assert_allclose(limits.loc["b0"], b + half["b0"])
    np.testing.assert_allclose(limits.loc["sd_b0"], np.exp(np.log(sd) + half["sd_b0"] / sd))
    np.testing.assert_allclose(
        limits.loc["corr_b0_b1"], np.tanh(np.arctanh(r) + half["corr_b0_b1"] / (1 - r**2))
    )


def test_an_upper_bound_mirrors_a_lower_one():
    data = study([0.0, 1.0], 2).assign(DV=[0.1, 2, -1, 0.7])
    up, down = nl.param("m", 1.0, lower=0), -nl.param("m", -1.0, upper=0)
    a, b = (nl.Model(nl.Normal(m, 1.0)).fit(data).conf_int().loc["m"].to_numpy() for m in (up, down))
    np.testing.assert_allclose([a, -b[::-1]], [0.45 * np.exp([-0.98 / 0.45, 0.98 / 0.45])] * 2, rtol=2e-3)


def test_no_wald_test_on_a_boundary():
    fit = small_fit()
    assert set(fit.pvalues.dropna().index) == {"b0", "b1", "corr_b0_b1"}
    for constraint in ("sd_b0 = 0", "b0 = 1, 2 * corr_b0_b1 = 2", "add = b0, b0 = -1"):
        with pytest.raises(nl.ModelError, match="not inside its bounds"):
            fit.wald_test(constraint)
    assert fit.wald_test("add = 1").statistic == pytest.approx(((fit.params - 1) / fit.bse)["add"] ** 2)


@pytest.mark.parametrize("method", ["is", "laplace"])
def test_subjects_and_occasions_without_data_change_no_statistic(method):
    model = nl.Model(nl.Normal(B0 + nl.effect("k", 0.5, per="OCC"), ADD))
    data = model.simulate(study([0.0, 1.0, 2.0, 3.0], 12).assign(OCC=[1, 1, 2, 2] * 12))
    idle = [
        data.assign(ID=data["ID"] + 100, DV=np.nan),
        data.query("TIME == 3").assign(TIME=4.0, OCC=3, DV=np.nan),
    ]
    a, b = (model.evaluate(table, method=method) for table in (data, pd.concat([data, *idle])))
    np.testing.assert_allclose(b.shrinkage, a.shrinkage, atol=1e-3)
    assert "12 subjects, 48 observations, and 12 more" in b.summary()
    pd.testing.assert_frame_equal(b.bootstrap(2).counts, a.bootstrap(2).counts)
    assert b.predictive_check(20).equals(a.predictive_check(20))


def test_an_effect_shrinks_among_the_subjects_that_have_its_endpoint():
    model = nl.Model({1: nl.Normal(B0, ADD), 2: nl.Normal(B1, ADD)})
    data = model.simulate(study([0.0], 20).assign(DVID=[1, 2] * 10))
    sds = data.groupby("DVID")["DV"].std().to_numpy()
    np.testing.assert_allclose(model.evaluate(data).shrinkage, 1 - sds * [1 / 2, 0.5 / 1.25], atol=1e-4)


@pytest.mark.parametrize("subjects", [4, 60])
def test_aliased_terms_count_once(subjects):
    rng, group = np.random.default_rng(0), np.arange(60) % 3
    dummies = {name: 1.0 * (group == k) for k, name in enumerate("ABC")} | {"D": 0.0}
    data = pd.DataFrame({"ID": np.arange(60) % subjects, "DV": rng.normal(group), **dummies})
    mean = nl.param("m", 0.5)
    full = nl.Model(nl.Normal(mean + sum(nl.param(x.lower(), 0.1) * nl.column(x) for x in dummies), ADD)).fit(
        data
    )
    ols = sm.OLS(data["DV"], data[["A", "B", "C"]]).fit()
    assert full.df_model == 4 and full.aic == pytest.approx(ols.aic + 2, abs=1e-3)
    test = full.lr_test(nl.Model(nl.Normal(mean, ADD)).fit(data))
    assert test.mixture == {2: 1} and test.statistic == pytest.approx(
        -60 * np.log(1 - ols.rsquared), abs=1e-3
    )


def test_variances_that_only_their_sum_tells_count_once():
    model = nl.Model(nl.Normal(B0, ADD))
    assert model.fit(model.simulate(study([0.0], 50)), method="laplace").df_model == 2


def test_the_sandwich_needs_subjects_to_compare():
    data = study(np.arange(5.0), 20).assign(DV=np.random.default_rng(0).normal(size=100))
    model = nl.Model(nl.Normal(nl.param("m", 1.0) + nl.param("lone", 1.0) * nl.column("X"), ADD))
    with pytest.raises(nl.ModelError, match="more subjects than parameters"):
        model.fit(data.assign(ID=1, X=data["TIME"])).cov_params("sandwich")
    with pytest.raises(nl.ModelError, match="Too few subjects inform lone"):
        model.fit(data.assign(X=1.0 * (data["ID"] == 3))).cov_params("sandwich")


def test_an_unconverged_fit_gives_no_parameter_draws():
    fit = replace(small_fit(), estimate=replace(small_fit().estimate, problems=["It stopped short."]))
    for call in (lambda: fit.parameter_draws(5), lambda: fit.simulate(uncertainty=True)):
        with pytest.raises(nl.ModelError, match="not converged.*stopped short"):
            call()
