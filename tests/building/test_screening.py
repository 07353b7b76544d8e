from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.multivariate.manova import MANOVA

import nlmeis as nl
from nlmeis.building.scores import correlation_scores, variance_drop
from nlmeis.building.stand import Stand
from nlmeis.building.structure import Structure
from nlmeis.building.variability import correlations

QUIET = {"threads": 1, "progress": False}
LEVEL = nl.param("level", 0.0) + nl.effect("level", 1.0)


def repeated(seed, subjects=30, rows=3, slope=0.0):
    """A balanced random intercept: its subjects' means are an ordinary regression."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame({"ID": range(subjects), "X": rng.normal(size=subjects)})
    people["Z"], people["GROUP"] = people["X"] + rng.normal(size=subjects), rng.choice([*"abc"], subjects)
    people["DV"] = slope * people["X"] + rng.normal(size=subjects)
    data = people.loc[people.index.repeat(rows)].reset_index(drop=True)
    return data.assign(DV=data["DV"] + 0.5 * rng.normal(size=len(data)))


def fitted(data, mean=LEVEL):
    return nl.Model(nl.parts.additive(mean, 0.5)).fit(data, **QUIET)


def regression(data, formula):
    return smf.ols(formula, data.groupby(["ID", "GROUP"], as_index=False).mean()).fit()


@pytest.mark.parametrize("slope", [0.0, 2.0])
def test_a_balanced_study_gives_the_f_test_and_the_likelihood_ratio_of_its_means(slope):
    data = repeated(1, slope=slope)
    table, base = fitted(data).screen(["X", "GROUP"]), regression(data, "DV ~ 1")
    assert table.index.tolist() == [("level", "X"), ("level", "GROUP")] and table["df"].tolist() == [1, 2]
    for (_, name), row in table.iterrows():
        larger = regression(data, f"DV ~ {name}")
        assert row["drop"] == pytest.approx(2 * (larger.llf - base.llf), rel=0.03, abs=0.02)
        assert np.log(row["pvalue"]) == pytest.approx(np.log(larger.f_pvalue), rel=0.03, abs=0.02)


def test_a_covariate_is_tested_beside_those_that_the_model_has():
    data = repeated(2, slope=2.0)
    table = fitted(data, LEVEL + nl.param("x", 0.0) * nl.column("X")).screen(["X", "Z"]).loc["level"]
    assert table.loc["Z", "pvalue"] == pytest.approx(regression(data, "DV ~ X + Z").pvalues["Z"], abs=0.02)
    assert table.loc["X", ["drop", "pvalue"]].isna().all()


def test_a_covariate_that_changes_within_subjects_predicts_its_fit():
    data = repeated(3).assign(V=np.random.default_rng(0).normal(size=90))
    data["DV"] += 0.2 * data["V"]
    fit = fitted(data)
    actual = 2 * (fit.full_model(["V"]).llf - fit.llf)
    assert actual > 5 and fit.screen(["V"])["drop"].item() == pytest.approx(actual, rel=0.2)


@settings(max_examples=5)
@given(st.floats(-1e4, 1e4), st.sampled_from([1e-5, -1.0, 1e5]))
def test_the_unit_and_origin_of_a_covariate_do_not_matter(origin, unit):
    data = repeated(4, slope=0.4)
    drops = fitted(data.assign(W=(data["X"] + origin) * unit)).screen(["X", "W"], forms="linear")["drop"]
    assert drops.iloc[1] == pytest.approx(drops.iloc[0], rel=1e-3)


def test_pvalues_are_uniform_under_shrinkage():
    rng, count = np.random.default_rng(0), 80
    times = pd.DataFrame({"ID": range(count), "TIME": rng.uniform(1, 12, count)})
    design = pd.concat([times.assign(TIME=0.0, AMT=100), times, times.assign(TIME=times["TIME"] + 1)])
    design = design.sort_values(["ID", "TIME"]).reset_index(drop=True)
    cp = nl.compartments(cl=nl.lognormal("cl", 3), v=nl.lognormal("v", 20))
    model, names, found = nl.Model(nl.parts.proportional(cp, 0.3)), [f"X{k}" for k in range(100)], []
    for seed in range(3):
        noise = pd.DataFrame(rng.lognormal(0, 0.3, (count, len(names))), columns=names)
        fit = model.fit(model.simulate(design, seed=seed).join(noise, on="ID"), **QUIET)
        assert fit.shrinkage.max() > 0.4
        found += list(fit.screen({"v": names})["pvalue"])
    assert stats.kstest(found, "uniform").pvalue > 0.001


def test_a_correlations_score_has_the_variance_that_is_claimed_on_sparse_data():
    """It implies a standard error of the correlation, which a fit of that measures."""
    rng, count = np.random.default_rng(0), 1500
    times = np.column_stack([np.zeros(count), rng.uniform([0.3, 3], [3, 8], (count, 2))]).ravel()
    design = pd.DataFrame({"ID": np.arange(count).repeat(3), "TIME": times, "AMT": 100 * (times == 0)})
    cp = nl.compartments(
        ka=nl.param("ka", 1.2, lower=0), cl=nl.lognormal("cl", 4, 0.24), v=nl.lognormal("v", 30, 0.16)
    )
    error = nl.parts.proportional(cp, 0.3)
    model = nl.Model(error)
    data = model.simulate(design, seed=0)
    fit = model.fit(data, **QUIET)
    (score,) = correlation_scores(fit, 0, 1, None).values()
    actual = nl.Model(error, correlated=[["cl", "v"]]).fit(data, start=fit.params, **QUIET).bse["corr_cl_v"]
    assert abs(score.step.item()) / score.statistic**0.5 == pytest.approx(actual, rel=0.15)


def test_a_missing_correlation_is_scored_as_its_fit_gains():
    data = nl.datasets.load("theophylline")
    cp = nl.compartments(ka=nl.lognormal("ka", 1), cl=nl.lognormal("cl", 2), v=nl.lognormal("v", 25))
    apart, joined = (
        nl.Model(nl.parts.additive(cp, 1), correlated=groups).fit(data, **QUIET)
        for groups in ([], [["cl", "v"]])
    )
    table = apart.screen()
    assert table["pvalue"].idxmin() == ("cl", "eta_v") and ("v", "WT") in table.index
    assert table.loc[("cl", "eta_v"), "drop"] == pytest.approx(2 * (joined.llf - apart.llf), rel=0.25)
    assert ("cl", "eta_v") not in joined.screen([], correlations=True).index
    titles = [ax.get_title() for ax in apart.plot_effects(["WT"]).axes + apart.plot_effects(matrix=True).axes]
    for pair in [("v", "WT"), ("cl", "eta_v")]:
        assert any(f"p = {table.loc[pair, 'pvalue']:.2g}" in title for title in titles)


def observed_effects(loadings, correlated, names="abcd"):
    """Each is observed so closely that the subjects' means are a multivariate normal sample."""
    rng, names = np.random.default_rng(0), [*names][: len(loadings)]
    effects = rng.normal(size=(100, len(loadings))) @ np.transpose(loadings)
    data = pd.DataFrame(effects, columns=names).rename_axis("ID").stack().rename("DV").reset_index(1)
    data = pd.concat([data, data]).sort_index(kind="stable").reset_index()
    data = data.join(pd.get_dummies(data.pop("level_1"), dtype=float))
    data["DV"] += 0.02 * rng.normal(size=len(data))
    mean = sum((nl.param(x, 0.0) + nl.effect(x, 1.0)) * nl.column(x) for x in names)
    fit = nl.Model(nl.parts.additive(mean, 0.02), correlated=correlated).fit(data, **QUIET)
    return fit, data.groupby(["ID", data[names].idxmax(axis=1)])["DV"].mean().unstack()


def test_an_effect_that_joins_a_strong_block_has_the_f_test_of_its_regression():
    fit, means = observed_effects([[1, 0.6, 0], [0, 1, 0.2], [0, 1, -0.2]], [["b", "c"]])
    table, expected = fit.screen([], correlations=True), smf.ols("a ~ b + c", means).fit()
    assert table.index.tolist() == [("a", "eta_b, eta_c")] and table["df"].item() == 2
    assert table["pvalue"].item() < 1e-4
    (score,) = correlation_scores(
        fit, 0, 1, None, rough=True
    ).values()  # the normal part, which is exact here
    assert np.log(score.judged(100, 1)[1]) == pytest.approx(np.log(expected.f_pvalue), rel=0.03)
    titles = [ax.get_title() for ax in fit.plot_effects(matrix=True).axes]
    assert sum(f"p = {table['pvalue'].item():.2g}" in title for title in titles) == 2


def test_two_blocks_have_pillais_test():
    loadings = [[1, 0.3, 0, 0], [1, -0.3, 0, 0], [0.3, 0, 1, 0.3], [0.3, 0, 1, -0.3]]
    fit, means = observed_effects(loadings, [["b", "a"], ["c", "d"]])
    (((first, second), score),) = correlation_scores(fit, 0, 1, None, rough=True).items()
    test = MANOVA.from_formula("a + b ~ c + d", means).mv_test([("both", np.eye(3)[1:])])
    expected = test["both"]["stat"].loc["Pillai's trace"]
    assert (first, second, score.df) == (("b", "a"), ("c", "d"), 4)
    assert score.statistic == pytest.approx(100 * expected["Value"], rel=0.03)
    assert np.log(score.judged(100, 1)[1]) == pytest.approx(np.log(expected["Pr > F"]), rel=0.05)


def test_the_search_tries_to_join_an_effect_to_a_strong_block():
    fit, _ = observed_effects([[1, 0.6, 0], [0, 1, 0.2], [0, 1, -0.2]], [["v", "ka"]], ["cl", "v", "ka"])
    effects = frozenset(["cl", "v", "ka"])
    old = Structure(
        "first order", False, 1, "linear", "additive", False, 0, effects, frozenset([effects - {"cl"}])
    )
    search = SimpleNamespace(settings=fit.settings, fitter=SimpleNamespace(threads=1))
    (move,) = correlations(Stand(old, fit, search, SimpleNamespace(correlations=True), None, [], 6.0))
    assert move.structure.correlated == {effects} and move.promise > 0


def test_a_singular_block_is_joined_as_one_effect():
    fit, means = observed_effects([[1, 0.5, 0], [0, 1, 0], [0, 1, 0]], [["b", "c"]])
    row = fit.screen([], correlations=True).iloc[0]
    assert row["df"] == 1 and row["pvalue"] < 1e-4
    (score,) = correlation_scores(fit, 0, 1, None, rough=True).values()
    assert score.statistic == pytest.approx(100 * means["a"].corr(means["b"]) ** 2, rel=0.03)


@pytest.mark.parametrize("sd", [0.0, 0.5])
def test_a_missing_effect_is_scored_as_its_fit_gains(sd):
    data = repeated(6, subjects=120).assign(T=[-1.0, 0, 1] * 120)
    data["DV"] += sd * data["T"] * np.random.default_rng(1).normal(size=120).repeat(3)
    mean = LEVEL + nl.param("slope", 0.0) * nl.column("T")
    fit, larger = fitted(data, mean), fitted(data, mean + nl.effect("slope", 0.2) * nl.column("T"))
    actual = 2 * (larger.llf - fit.llf)
    assert (actual > 10) == bool(sd)
    assert variance_drop(fit, "slope", ["level"]) == pytest.approx(actual, rel=0.35, abs=0.2)


@pytest.mark.parametrize(
    ("covariates", "options", "error", "words"),
    [
        (["x"], {}, nl.DataError, "no column 'x'"),
        (["GAP"], {}, nl.DataError, "Subject 4, column GAP.*frem"),
        (["ONE"], {}, nl.DataError, "does not vary"),
        (["X"], {"forms": "power"}, nl.ModelError, "needs positive values"),
        (["X"], {"forms": "spline"}, nl.ModelError, "forms must be"),
        (["X"], {"forms": {"Z": "linear"}}, nl.ModelError, "not among the covariates"),
        (["X"], {"forms": "categorical"}, nl.DataError, "30 levels"),
        (["GROUP"], {"forms": {"GROUP": "linear"}}, nl.DataError, "holds labels"),
        ({"lvl": ["X"]}, {}, nl.ModelError, "Did you mean 'level'"),
        ([3], {}, nl.ModelError, "names of columns"),
    ],
)
def test_bad_input_is_named(covariates, options, error, words):
    data = repeated(5)
    with pytest.raises(error, match=words):
        fitted(data.assign(ONE=1, GAP=data["X"].mask(data["ID"] == 4))).screen(covariates, **options)
