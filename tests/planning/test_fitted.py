"""A fit plans at its estimates, and reads a plan as its own table. A model must be told its values."""

import warnings

import numpy as np
import pandas as pd
import pytest

import nlmeis as nl

MEAN = nl.param("a", 5.0) + nl.effect("a", 3.0)
MODEL = nl.Model(nl.Normal(MEAN + nl.param("b", 1.0) * nl.time, nl.param("sd", 2.0, lower=0)))
PLAN = pd.DataFrame({"ID": 1, "TIME": [0.0, 1.0, 3.0]})


@pytest.fixture(scope="module")
def fit():
    table = pd.DataFrame({"ID": np.arange(20).repeat(3), "TIME": [0.0, 1.0, 3.0] * 20})
    data = MODEL.simulate(table, {"sd_a": 1, "sd": 0.5}).rename(columns={"ID": "who", "TIME": "when"})
    return MODEL.fit(data, columns={"ID": "who", "TIME": "when"})


@pytest.mark.parametrize("method", ["fo", "is"])
def test_the_information_is_at_the_estimates(fit, method):
    slope = fit.params["sd"] / (20 * 3 * np.var(PLAN["TIME"])) ** 0.5
    for found in (fit.information(None, method), fit.information(PLAN, method, group_size=20)):
        assert abs(found.bse["b"] - slope) < 4 * found.bse_mc_se["b"] + 1e-6 * slope


def test_times_and_power_are_the_models_at_the_estimates(fit):
    for table in (PLAN, fit.data):
        assert fit.optimize_times(table, windows={3: (2, 9)}).times["time"].tolist() == [9]
    reduced, options = MODEL.fix(b=0.9), {"subjects": 20, "tol": 0.2}
    theirs = MODEL.power(reduced, PLAN, fit.params, **options)
    pd.testing.assert_frame_equal(fit.power(reduced, PLAN, **options).table, theirs.table)
    with pytest.raises(nl.ModelError, match="at its estimates"):
        fit.information(params=MODEL.params)
    with pytest.raises(nl.ModelError, match="Did you mean 'group_size'"):
        fit.information(groupsize=3)


def test_initial_values_are_not_taken_unawares(fit):
    for call in (
        lambda *params: MODEL.information(PLAN, *params, method="fo"),
        lambda *params: MODEL.exposure(PLAN, *params),
    ):
        with pytest.warns(UserWarning, match="initial values"):
            call()
        with warnings.catch_warnings(action="error"):
            call(MODEL.params)
    with warnings.catch_warnings(action="error"):
        fit.exposure(PLAN)
        MODEL.exposure(PLAN, replicates=2, uncertainty=fit)


def test_a_trial_too_large_for_a_table_is_refused_at_once():
    plan = pd.DataFrame({"ID": 1, "TIME": np.arange(11.0)})
    with pytest.raises(nl.DataError, match="over 10,000,000 events"):
        MODEL.power(MODEL.fix(b=0), plan, MODEL.params, subjects=10**6, replicates=1)
