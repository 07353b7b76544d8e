import numpy as np
import pandas as pd
import problems
import pytest
import uncertainty
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats
from scipy.special import expit

import nlmeis as nl

MODEL, DATA = problems.load("theophylline")


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(DATA)


def test_methods_stand_side_by_side(fit):
    laplace = MODEL.fit(DATA, "laplace")
    table = nl.compare(fit, laplace, fit, laplace=laplace)
    assert isinstance(table, pd.DataFrame) and list(table) == ["is", "laplace 2", "is 2", "laplace"]
    assert table.loc["cl", "laplace"] == laplace.params["cl"] and table.loc["AIC", "is"] == fit.aic
    assert table.loc["exact -2 log L", "laplace"] == -2 * laplace.exact.llf
    assert f"{-2 * fit.llf:.3f} " in repr(table) and "best" not in repr(table)
    assert "<b>" not in nl.compare(**{"<b>": fit})._repr_html_()


def test_draws_are_added_until_criteria_rank_as_the_closed_form_does():
    model, data = problems.load("sleepstudy")
    full, deviance = model.fit(data, draws=64), uncertainty.growth_deviance(data)

    def rise(b1):
        return uncertainty.least_deviance(deviance, full.params, b1=b1) - uncertainty.least_deviance(
            deviance, full.params
        )

    close = optimize.brentq(lambda b1: rise(b1) - 2.0, 5, 10, rtol=1e-5)
    tie = nl.compare(full=full, reduced=model.fix(b1=close).fit(data))
    assert tie.loc["Monte Carlo error", "full"] < full.llf_se and "By AIC" in repr(tie)
    assert "By BIC" not in repr(tie)
    excess, error = tie.loc[["exact BIC - best", "error of BIC - best"], "full"]
    assert abs(excess - (np.log(180) - 2.0)) < 4 * error < 0.4

    clear = nl.compare(full=full, reduced=model.fix(b1=3).fit(data))
    assert clear.loc["Monte Carlo error", "full"] == 2 * full.llf_se and not clear.attrs["notes"]
    excess, error = clear.loc[["exact AIC - best", "error of AIC - best"], "reduced"]
    assert abs(excess - (rise(3) - 2)) < 4 * error and clear.loc["exact AIC - best", "full"] == 0


def test_the_subjects_for_which_laplace_is_most_wrong():
    data = pd.DataFrame({"ID": np.repeat([1, 2, 3], 6), "DV": [1, 0] * 3 + [0] * 6 + [1, 1, 0] * 2})
    model = nl.Model(nl.Bernoulli(logit=nl.effect("b", sd=4)))
    laplace = model.evaluate(data, method="laplace")
    table = nl.compare(model.evaluate(data), laplace, subjects=1)

    def likelihood(ones):
        return integrate.quad(
            lambda b: expit(b) ** ones * expit(-b) ** (6 - ones) * stats.norm.pdf(b, 0, 4), -40, 40
        )[0]

    wrong = 2 * (np.log(data.groupby("ID").DV.sum().map(likelihood)) - laplace.subjects.llf)
    worst = wrong.abs().idxmax()
    assert list(table.index[-2:]) == ["BIC", f"error in subject {worst}"]
    assert (
        abs(table.iloc[-1]["laplace"] - wrong[worst])
        < 8 * laplace.exact.subjects.llf_se[worst]
        < abs(wrong[worst])
    )
    with pytest.raises(ValueError, match="laplace"):
        nl.compare(model.evaluate(data), subjects=1)


@settings(max_examples=5)
@given(st.permutations(DATA.ID.unique().tolist()))
def test_order_names_and_unused_columns_do_not_make_data_different(fit, order):
    other = pd.concat([DATA[subject == DATA.ID] for subject in order], ignore_index=True)
    other = other.assign(WT=0, NOTE="x", ID=other.ID.astype(str)).rename(columns={"DV": "conc"})
    table = nl.compare(fit, MODEL.evaluate(other, fit.params, "focei", columns={"DV": "conc"}))
    assert table.loc["cl"].nunique() == 1


def test_a_model_without_doses_or_time_sees_the_same_observations(fit):
    constant = nl.Model(nl.Normal(nl.param("mean", 5), nl.param("add", 1, lower=0)))
    table = nl.compare(fit, constant=constant.fit(DATA.query("EVID == 0").sample(frac=1, random_state=0)))
    assert table.loc["exact AIC - best", "constant"] > 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d[d.ID != 3], "subject 3 has 11 observations in one and 0"),
        (lambda d: d.assign(DV=d.DV.mask(d.index == 5, 1.5)), "subject 1, DV is .* in row 6 of one and 1.5"),
        (lambda d: d.assign(AMT=d.AMT * 2), "AMT is"),
        (lambda d: d.assign(TIME=d.TIME * 2), "TIME is"),
        (lambda d: d.assign(CENS=1 * (d.index == 5)), "CENS is"),
    ],
)
def test_different_data_are_refused(fit, change, message):
    with pytest.raises(nl.DataError, match=f"different data.*{message}"):
        nl.compare(fit, MODEL.evaluate(change(DATA), fit.params, "laplace"))


def test_a_covariate_that_both_use_must_agree():
    model = nl.Model(nl.Normal(nl.param("slope", 0.1) * nl.column("WT"), 3.0))
    data = DATA.query("EVID == 0")
    with pytest.raises(nl.DataError, match="column WT is"):
        nl.compare(model.fit(data), model.fit(data.assign(WT=data.WT + 1)))


def test_a_density_is_not_compared_with_a_probability():
    data, mean = pd.DataFrame({"ID": range(6), "DV": [1, 4, 2, 3, 5, 2]}), nl.param("mean", 3, lower=0)
    counts, normal, skewed = (
        nl.Model(distribution).evaluate(data)
        for distribution in (nl.Poisson(mean), nl.Normal(mean, 1), nl.LogNormal(mean, 1))
    )
    assert nl.compare(normal, skewed).shape[1] == 2
    with pytest.raises(nl.DataError, match="a probability in row 1 of one and a density"):
        nl.compare(counts, normal)
