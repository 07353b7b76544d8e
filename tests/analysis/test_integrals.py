import numpy as np
import pandas as pd
import pytest
from analysis.closed_forms import mixture_fit, mixture_terms, sleep_fit
from scipy import stats

import nlmeis as nl


def test_laplace_has_no_error_in_a_linear_model_and_a_known_one_in_a_logistic():
    errors = sleep_fit().laplace_errors()
    assert (errors["error"].abs() < 6 * errors["error_se"]).all()

    data = pd.DataFrame({"ID": ["mixed", "mixed", "none", "none"], "DV": [0, 1, 0, 0]})
    fit = nl.Model(nl.Bernoulli(logit=nl.effect("level", sd=4.0))).evaluate(data, method="laplace")
    errors = fit.laplace_errors()
    z = np.linspace(-8, 8, 4001)
    exact = -2 * np.log(np.trapezoid(stats.logistic.pdf(4 * z) * stats.norm.pdf(z), z))
    laplace = -2 * np.log(0.25) + np.log(1 + 16 * 0.5)  # the mode is 0, where each row has information 1/4
    assert errors.index[0] == "mixed" and errors["error"].abs().is_monotonic_decreasing
    assert errors.loc["mixed", "laplace"] == pytest.approx(laplace, abs=1e-3)
    assert abs(errors.loc["mixed", "error"] - (laplace - exact)) < 6 * errors.loc["mixed", "error_se"] < 0.15


def test_stepping_stones_reach_a_mixtures_likelihood():
    fit = mixture_fit()
    table = fit.stepping_stones([3, 0])
    exact = [np.log(mixture_terms(fit.data["DV"][fit.data["ID"] == subject]).sum()) for subject in (3, 0)]
    assert list(table.index) == [3, 0] and table["reliable"].all() and (table["stones_se"] < 0.05).all()
    assert (np.abs(table["stones"] - exact) < 4 * table["stones_se"]).all()
    assert (table["z"].abs() < 4).all()
    with pytest.raises(nl.DataError, match="no subject 9"):
        fit.stepping_stones(9)


@pytest.mark.parametrize("sampler", ["layered", "pmc"])
def test_an_adaptive_proposal_serves_a_fit(sampler):
    fit = sleep_fit()
    subject = fit.subjects.index[0]
    proposal = {subject: fit.adaptive_proposal(subject, sampler, iterations=30)}
    own, usual = (
        fit.model.loglike(fit.data, fit.params, draws=4096, proposal=choice).subjects.loc[subject]
        for choice in (proposal, None)
    )
    assert own["llf"] != usual["llf"] and own["ess"] > 0.4 * own["draws"]
    assert abs(own["llf"] - usual["llf"]) < 5 * np.hypot(own["llf_se"], usual["llf_se"]) < 0.1


def test_stepping_stones_pass_over_subjects_without_observations():
    data = pd.DataFrame({"ID": [1, 2, 3], "DV": [0.5, None, -1], "MDV": [0, 1, 0]})
    fit = nl.Model(nl.Normal(nl.effect("a", 1), 1)).evaluate(data)
    assert sorted(fit.stepping_stones(draws=256).index) == [1, 3]
