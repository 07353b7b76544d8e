import numpy as np
import pandas as pd
import pytest
from analysis.closed_forms import (
    BETA,
    conditional,
    grid,
    mixture_fit,
    mixture_terms,
    regressors,
    sleep_fit,
    theophylline_fit,
)
from scipy import stats

import nlmeis as nl

DRAWS = 16_384
ERROR = (0.5 * DRAWS) ** -0.5  # of a mean, in sds, were the draws independent and half of them effective


def assert_normal_summary(rows, name, mean, sd):
    """The error of a 5% quantile is 2.1 times that of a mean."""
    expected = {
        "": mean,
        "_mean": mean,
        "_sd": sd,
        "_lower": mean - 1.6449 * sd,
        "_upper": mean + 1.6449 * sd,
    }
    for suffix, values in expected.items():
        assert np.all(np.abs(rows[name + suffix] - values) < 4 * 2.1 * ERROR * sd), suffix


def test_individual_parameters_and_expressions_have_their_conditional_distributions():
    fit = sleep_fit()
    b0, b1 = nl.param("b0", 200) + nl.effect("b0", sd=10), nl.param("b1", 5) + nl.effect("b1", sd=3)
    last = fit.individuals({"now": b0 + b1 * nl.time}, draws=DRAWS)
    first = fit.individuals({"now": b0 + b1 * nl.time}, at="first", draws=DRAWS)
    for subject, rows in fit.data.groupby("ID"):
        mean, cov = conditional(rows)
        for name, x in {"b0": [1, 0], "b1": [0, 1], "now": [1, 9]}.items():
            assert_normal_summary(last.loc[subject], name, mean @ x, (x @ cov @ x) ** 0.5)
    np.testing.assert_allclose(first["now"], first["b0"])


@pytest.mark.parametrize("new_patient", [False, True])
def test_predictions_at_new_times_follow_the_given_observations(new_patient):
    fit = sleep_fit()
    given = pd.DataFrame({"ID": "Ann", "TIME": [1.0, 4.0], "DV": [300.0, 380.0]}) if new_patient else fit.data
    subject = given["ID"].iloc[-1]
    new = pd.DataFrame({"ID": subject, "TIME": [20.0, 0.5, 7.0]}, index=[5, 3, 9])
    found, x = fit.predict(new, given, draws=DRAWS), regressors(new["TIME"])
    mean, cov = conditional(given[given["ID"] == subject])
    assert list(found.index) == [5, 3, 9]
    np.testing.assert_allclose(found["PRED"], x @ BETA)
    assert_normal_summary(found, "IPRED", x @ mean, np.sqrt(np.diag(x @ cov @ x.T)))


def test_new_dosing_for_a_fitted_subject_matches_the_bateman_function():
    fit = theophylline_fit()
    new = pd.DataFrame({"ID": 7, "TIME": [0, 12, 15], "AMT": [500, 250, 0]})
    ka, cl, v = fit.individuals().loc[7, ["ka", "cl", "v"]]
    assert cl == pytest.approx(fit.params["cl"] * np.exp(fit.effects.loc[7, "eta_cl"]))
    shape = np.exp(-cl / v * np.array([15, 3])) - np.exp(-ka * np.array([15, 3]))
    assert fit.predict(new, fit.data)["IPRED"].item() == pytest.approx(
        shape @ [500, 250] * ka / (v * ka - cl)
    )
    pd.testing.assert_frame_equal(fit.predict(new), fit.model.predict(new, fit.params))


def test_a_seen_occasion_keeps_its_effect_and_a_new_one_gets_the_populations():
    level = nl.effect("level", sd=1.0) + nl.effect("level", sd=2.0, per="OCC")
    model = nl.Model(nl.Normal(level, nl.param("add", 0.5, lower=0)))
    data = pd.DataFrame({"ID": [1, 1, 2], "OCC": [2, 5, 2], "DV": [3.0, -1.0, 1.0]})
    fit = model.evaluate(data)
    found = fit.predict(pd.DataFrame({"ID": 1, "OCC": [1, 5, 2]}), fit.data, draws=DRAWS)
    between = 1 + 4.0 * np.array([[0, 0], [0, 1], [1, 0]])
    gain = between @ np.linalg.inv(1 + 4.25 * np.eye(2))
    assert_normal_summary(found, "IPRED", gain @ [3, -1], np.sqrt(5 - (gain * between).sum(axis=1)))
    np.testing.assert_allclose(fit.table()["IPRED"], [*(gain @ [3, -1])[[2, 1]], 5 / 5.25], atol=1e-6)


def test_a_mixture_averages_over_its_classes():
    fit = mixture_fit()
    found = fit.predict(given=fit.data, draws=DRAWS).groupby("ID").first()
    for subject, y in fit.data.groupby("ID")["DV"]:
        terms, means = mixture_terms(y), (np.array([0, 3]) + y.sum()) / 3
        assert found.loc[subject, "IPRED"] == pytest.approx(means[terms.argmax()], abs=1e-4)
        error = found.loc[subject, "IPRED_mean"] - means @ terms / terms.sum()
        assert abs(error) < 4 * ERROR * found.loc[subject, "IPRED_sd"]
    assert (found["PRED"] == 3).all()


def test_what_cannot_be_predicted_is_refused():
    fit = sleep_fit()
    with pytest.raises(nl.DataError, match="Subject 1 is not in given="):
        fit.predict(pd.DataFrame({"ID": [1], "TIME": [0.0]}), fit.data)
    with pytest.raises(nl.ModelError, match="not part of the model"):
        fit.individuals({"other": nl.param("b0", 1.0)})
    with pytest.raises(nl.ModelError, match="Two columns"):
        fit.individuals({"b0_sd": 1.0})
    with pytest.raises(ValueError, match="level"):
        fit.individuals(level=95)


def test_parameter_draws_have_the_covariance_of_the_estimates():
    fit = sleep_fit().model.fit(sleep_fit().data)
    draws = fit.parameter_draws(4000)
    assert (draws["corr_b0_b1"].abs() <= 1).all() and (draws["sd_b0"] >= 0).all()
    names = ["b0", "b1", "add"]
    white = np.linalg.solve(
        np.linalg.cholesky(fit.cov_params().loc[names, names]), (draws - fit.params)[names].T
    )
    assert stats.kstest((white**2).sum(axis=0), "chi2", args=(3,)).pvalue > 1e-3


def test_each_simulated_trial_follows_its_own_parameters():
    fit, design = sleep_fit(), grid(400, [0.0])
    se = np.hypot(23.8, 25.6) / 20
    for uncertainty, centres in [
        (False, np.full(50, 251.4)),
        (True, fit.parameter_draws(50, seed=4)["b0"].to_numpy()),
        (pd.DataFrame({"b0": np.arange(50.0)}), np.arange(50.0)),
    ]:
        trials = fit.simulate(design, 50, seed=4, threads=1, uncertainty=uncertainty)
        means = trials.groupby("REPLICATE")["DV"].mean()
        assert 0.6 < np.sqrt(np.mean((means - centres) ** 2)) / se < 1.5
    with pytest.raises(ValueError, match="2 sets of parameters for 3"):
        fit.simulate(design, 3, uncertainty=pd.DataFrame({"b0": [1.0, 2.0]}))
