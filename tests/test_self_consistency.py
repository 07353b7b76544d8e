"""On studies simulated from a model, each check accepts that model at about its nominal rate."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from families import FAMILIES, PLAIN, fitted, posterior, with_noise
from scipy import stats

import nlmeis as nl

STUDIES = range(4)
LEVEL = 1e-4  # of each test of a rate


def assert_rate(hits, rate, cluster=1.0):
    """Both too many and too few fail. `cluster` is how many of the trials count as one independent one."""
    error = np.sqrt(rate * (1 - rate) * cluster / len(hits))
    assert abs(np.mean(hits) - rate) < stats.norm.isf(LEVEL / 2) * error, (
        f"{np.mean(hits):.3f} of {len(hits)}"
    )


@cache
def at_the_truth(name, study):
    family = FAMILIES[name]
    return family.build(PLAIN).evaluate(family.simulated(study), threads=1, **family.reading)


@cache
def covered(name, alpha):
    """For each study and free parameter, whether the interval holds the true value."""
    found = []
    for study in STUDIES:
        fit = fitted(name, study)
        assert fit.converged, fit.summary()
        limits = fit.conf_int(alpha)[fit.bse.notna()]
        truth = fit.model.params[limits.index]
        found += list(truth.between(limits[0], limits[1]))
    return np.array(found)


@pytest.mark.parametrize("name", FAMILIES)
def test_intervals_cover_in_each_family(name):
    assert_rate(covered(name, 0.5), 0.5, cluster=1.5)  # the intercept and the slope on AGE err together
    assert stats.binom.cdf(covered(name, 0.05).sum(), len(covered(name, 0.05)), 0.95) > LEVEL


@pytest.mark.parametrize("alpha", [0.5, 0.2, 0.05])
def test_intervals_cover_over_all_families(alpha):
    assert_rate(np.concatenate([covered(name, alpha) for name in FAMILIES]), 1 - alpha, cluster=1.5)


def test_the_true_values_are_like_draws_of_the_posterior():
    truth, ranks = FAMILIES["borrowing"].build(PLAIN).params, []
    for study in STUDIES:
        found = posterior("borrowing", study)
        assert found.reliable
        ranks += list((found.draws < truth)[found.ess.index].mean())
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


@pytest.mark.parametrize("name", [name for name in FAMILIES if "Fit.plot_gof" not in FAMILIES[name].refuses])
def test_npde_is_standard_normal(name):
    npde = pd.concat([at_the_truth(name, study).table(200, study)["NPDE"] for study in STUDIES]).dropna()
    z = stats.norm.isf(LEVEL / 2)
    assert len(npde) >= 200 and abs(npde.mean()) < z / len(npde) ** 0.5
    assert_rate(npde.abs() > stats.norm.isf(0.25), 0.5)
    assert_rate(npde.abs() > stats.norm.isf(0.025), 0.05)


@cache
def outside(name, level):
    """The share of each stratum's cells that are outside their band; one on its edge counts half."""
    shares = []
    for study in STUDIES:
        fit = at_the_truth(name, study)
        for endpoint in fit.spec.observed:
            check = fit.predictive_check(200, study, endpoint=endpoint, by="ARM", level=level)
            check = check[check["lower"] < check["upper"]]  # unlike a percentile that is always censored
            on_edge = (check["observed"] == check["lower"]) | (check["observed"] == check["upper"])
            shares += list((check["outside"] + 0.5 * on_edge).groupby(check["stratum"]).mean())
    return np.array(shares)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_predictive_check_accepts_each_family(name):
    """The cells of a stratum share their subjects, so they count as few."""
    assert_rate(outside(name, 0.5), 0.5, cluster=1 / 2)
    assert (
        outside(name, 0.95).mean()
        < 0.05 + stats.norm.isf(LEVEL) * (0.05 * 0.95 / 2 / len(outside(name, 0.95))) ** 0.5
    )


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_the_predictive_check_has_its_level_over_all_families(level):
    shares = np.concatenate([outside(name, level) for name in FAMILIES])
    assert abs(shares.mean() - (1 - level)) < stats.norm.isf(LEVEL / 2) * stats.sem(shares)


def described(table, by, events):
    """What one would first count in a trial, for each endpoint."""
    table = table[table["DV"].notna()].assign(CENS=lambda t: t["CENS"].fillna(0) if "CENS" in t else 0)
    table = table if "DVID" in table else table.assign(DVID="only")
    # A report of no event says nothing that a later report does not.
    idle = table["DVID"].isin([key or "only" for key in events]) & (table["DV"] == 0)
    groups = table[~(idle & table.duplicated([*by, "ID", "DVID"], keep="last"))].groupby([*by, "DVID"])
    found = {"rows": groups.size(), "mean": groups["DV"].mean(), "sd": groups["DV"].std()}
    found["censored"] = groups["CENS"].mean()
    if "TIME" in table:
        found["time"] = groups["TIME"].mean()
    return pd.DataFrame(found)


@pytest.mark.parametrize("name", FAMILIES)
def test_simulated_trials_resemble_the_observed_ones(name):
    gaps, events = [], FAMILIES[name].events(PLAIN)
    for study in STUDIES:
        fit = at_the_truth(name, study)
        trials = fit.simulate(replicates=40, seed=100 + study, **FAMILIES[name].simulation)
        simulated = described(trials, ["REPLICATE"], events).groupby(level=1)
        gaps.append((described(fit.data, [], events) - simulated.mean()) / (simulated.std() + 1e-9))
    z = sum(gaps) / len(gaps) ** 0.5
    assert (z.abs() < stats.t.isf(LEVEL / 2, 39)).all(axis=None), z


@pytest.mark.parametrize("name", ["censored", "occasions", "mixture", "markov"])
def test_a_known_subjects_true_effect_is_like_one_of_its_draws(name):
    ranks = []
    for study in STUDIES:
        family, fit = FAMILIES[name], at_the_truth(name, study)
        effect = fit.model.effects[0]
        true = fit.model.simulate(family.design, seed=study).groupby("ID")[effect].first()
        drawn = (
            fit.simulate(replicates=99, seed=study, given=fit.data)
            .groupby(["ID", "REPLICATE"])[effect]
            .first()
        )
        assert drawn.groupby("ID").mean().corr(true) > 0.3
        ranks += list(drawn.lt(true, level="ID").groupby("ID").sum())
    assert_rate(np.abs(np.array(ranks) - 49.5) < 25, 0.5)


@pytest.mark.parametrize(
    "name",
    [
        x if x in ("censored", "binary") else pytest.param(x, marks=pytest.mark.long)
        for x in FAMILIES
        if x != "borrowing"  # screening refuses a fit with a prior
    ],
)
def test_screening_finds_noise_at_its_level(name):
    noise, pvalues = [f"X{k}" for k in range(40)], []
    for study in STUDIES:
        fit = with_noise(fitted(name, study), len(noise), study)
        pvalues += list(fit.screen(noise if fit.model.effects else {"intercept": noise})["pvalue"])
    assert not np.isnan(pvalues).any()
    for level in (0.5, 0.1):
        assert_rate(np.array(pvalues) < level, level, cluster=1.5)  # parameters share each covariate


@pytest.mark.long
@pytest.mark.parametrize("name", ["censored", "binary"])
def test_a_stepwise_search_admits_noise_at_its_level(name):
    admitted = []
    for study in STUDIES:
        fit = with_noise(fitted(name, study), 25, study)
        for k in range(25):
            found = fit.select_covariates({fit.model.effects[0]: [f"X{k}"]}, 0.3, None, forms="linear")
            admitted.append(bool(found.selected))
    assert_rate(admitted, 0.3)


@pytest.mark.long
@pytest.mark.parametrize("name", ["oral", "censored", "occasions"])
def test_a_search_from_the_table_scores_as_well_as_the_true_model(name):
    truth = fitted(name)
    found = nl.select_model(truth.data.eval("AGE = exp(AGE / 50)"), ["AGE", "ARM"], threads=1)  # as a power
    assert found.best.bic < truth.bic + 0.1 + 8 * np.hypot(truth.llf_se, found.best.llf_se)
