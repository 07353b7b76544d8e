"""Covariates in models without dynamics, where a column may also be a regressor."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nlmeis as nl
from nlmeis.building.search import Search, Trial
from nlmeis.building.selection import conducted, fitter_for

QUIET = {"threads": 1, "progress": False}
RNG = np.random.default_rng(5)
PEOPLE = pd.DataFrame({"ID": range(40), "ARM": ["a"] * 22 + ["b"] * 18, "X": RNG.uniform(1, 9, 40)})
TABLE = PEOPLE.merge(pd.DataFrame({"TIME": range(6), "LATE": [0, 0, 0, 0, 1, 1]}), how="cross")
LINE = (RNG.normal(0.8, 0.8, 40) + 0.7 * (PEOPLE["ARM"] == "b")).to_numpy().repeat(6)
COUNTS = TABLE.assign(DV=RNG.poisson(np.exp(LINE - 0.1 * TABLE["TIME"])))
BINARY = TABLE.assign(DV=RNG.binomial(1, expit(LINE)))
LOGIT = nl.param("b", 0.5) + nl.effect("b", 1)
RATE, DECAY = nl.lognormal("rate", 2.0), nl.param("k", 0.1, lower=0)


def test_a_parameter_that_is_the_prediction_keeps_all_its_covariates():
    full = nl.Model(nl.Poisson(RATE)).fit(COUNTS, **QUIET).full_model(["ARM", "LATE", "X"], **QUIET)
    p, centre = full.params, PEOPLE["X"].median()
    ratios = full.covariate_effects({"ARM": "b", "LATE": 1, "X": 2 * centre})["ratio"]["rate"]
    expected = {"ARM": np.exp(p["rate_ARM_b"]), "LATE": np.exp(p["rate_LATE_1"]), "X": 2 ** p["rate_X"]}
    assert ratios.droplevel("value").to_dict() == pytest.approx(expected, rel=1e-3)
    simulated = full.simulate()
    assert np.allclose(simulated["rate_i"], simulated["IPRED"])


@pytest.mark.parametrize(
    ("observed", "data", "target", "shown"),
    [
        (nl.Bernoulli(logit=LOGIT), BINARY, "b", "exp(b)"),
        (nl.Poisson(np.exp(nl.linear("TIME", TABLE) + nl.effect("u"))), COUNTS, "eta_u", "exp(eta_u)"),
        (nl.Poisson(RATE * np.exp(-DECAY * nl.time)), COUNTS, "k", "k"),
    ],
    ids=["odds", "formula", "no effect"],
)
def test_the_forest_has_every_relation_on_the_scale_of_a_ratio(observed, data, target, shown):
    full = nl.Model(observed).fit(data, **QUIET).full_model({target: ["ARM"]}, **QUIET)
    name = f"{target}_ARM_b"
    expected = np.exp([full.params[name], *full.conf_int(0.1).loc[name]])
    assert np.allclose(full.covariate_effects().loc[(shown, "ARM", "b"), "ratio":].astype(float), expected)


def test_a_logit_has_an_odds_ratio_by_its_name_and_in_frem():
    fit = nl.Model(nl.Bernoulli(logit=LOGIT)).fit(BINARY, **QUIET)
    full, frem = fit.full_model(["ARM"], **QUIET), fit.frem(["ARM"], **QUIET)
    key, odds = ("exp(b)", "ARM", "b"), np.exp(full.params["b_ARM_b"])
    assert full.covariate_effects(quantities=["b"]).loc[key, "ratio"] == pytest.approx(odds)
    assert frem.covariate_effects().loc[key, "ratio"] == pytest.approx(odds, rel=0.02)


def test_a_fraction_that_is_the_prediction_is_not_taken_for_its_logit():
    model = nl.Model(nl.Bernoulli(nl.logitnormal("p", 0.6, sd=1)))
    simulated = model.fit(BINARY, **QUIET).full_model(["ARM"], **QUIET).simulate()
    assert np.allclose(simulated["p_i"], simulated["IPRED"])


def test_the_steps_are_the_winners_ancestors_whichever_models_led():
    fit = nl.Model(nl.Poisson(RATE)).fit(COUNTS, **QUIET)
    search = Search(fit.settings, fitter_for(None, 1, None, False))

    def steps():
        search.adopt(Trial("start", "start", fit.spec, fit.data, []), fit)
        trials = [Trial(x, x, fit.spec, fit.data, [fit.params.to_dict()]) for x in ("detour", "rival", "end")]
        detour, rival = search.tried(trials[:2], search.best, rough=False)
        search.accept(detour)
        search.accept(*search.tried(trials[2:], rival, rough=False))

    found = conducted(search, steps, type(fit), "bic", None, lambda key: ())
    assert found.runs["change"][found.runs["accepted"]].tolist() == ["start", "rival", "end"]
    assert "rival" in found.summary() and "detour" not in found.summary()
