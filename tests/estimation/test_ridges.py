"""Ridges and plateaus: the search leaves those that hide a maximum, and the fit names those that do not."""

import numpy as np
import problems
import pytest
from estimation.oracles import assert_agrees, error, grid_llf, normal, study, times
from scipy import optimize

import nlmeis as nl
from nlmeis.estimation.integrals.scores import _calibrated


@pytest.mark.parametrize(
    "start",
    [
        (782, 3006, 373, 121, 40),  # on the exponential tail of the curve
        (129, 6541, 357, 16, 82),
        (887, 4012, 95, 129, 31),  # where every prediction is next to 0
        (1482, 3671, 48, 128, 5),
        (1900, 3730, 95, 72, 21),
    ],
)
def test_a_growth_curve_that_starts_far_from_the_data(start):
    model, data = problems.load("orange")
    fit = model.fit(data, start=dict(zip(["asym", "xmid", "scal", "add", "sd_asym"], start, strict=True)))
    assert fit.converged and not fit.unidentified
    assert_agrees(fit, model.fit(data, "laplace").llf, 0.01)  # which is exact for a linear effect


def test_a_start_that_leads_toward_a_spike():
    model, data = problems.load("warfarin_pk")
    start = {"ka": 6.4, "cl": 0.55, "v": 8.5, "lag": 0.33, "add": 0.042, "prop": 0.045, "sd_lag": 5.6}
    fit, plain = model.fit(data, start=start | {"sd_cl": 0.036, "sd_v": 0.027}), model.fit(data)
    assert fit.converged and abs(fit.llf - plain.llf) < 4 * np.hypot(fit.llf_se, plain.llf_se) + 0.02


def test_a_mixture_whose_start_empties_a_class():
    group = nl.subpopulation("g", nl.param("p", 0.3, lower=0, upper=1))
    cl = np.where(group == 1, error(2, "cl1"), error(8, "cl2")) * np.exp(nl.effect("cl", 0.2))
    model = nl.Model(nl.Normal(nl.compartments(cl=cl, v=nl.lognormal("v", 25)), error(0.5)))
    table = model.simulate(study([1, 4, 8, 24], 30, dose=300), seed=1)
    fit, plain = model.fit(table, start={"cl1": 5, "cl2": 200}), model.fit(table)
    assert fit.converged and abs(fit.llf - plain.llf) < 4 * np.hypot(fit.llf_se, plain.llf_se) + 0.02


def emax_on_straight_lines(seed):
    base = nl.lognormal("e0", 10, 0.2)
    lines = nl.Model(nl.Normal(base + nl.lognormal("b", 1) * nl.time, error()))
    emax = nl.lognormal("emax", 40) * nl.time / (error(20, "ec50") + nl.time)
    return nl.Model(nl.Normal(base + emax, error())), lines.simulate(study([0, 2, 5, 10, 20], 20), seed=seed)


def test_errors_on_a_curved_ridge_do_not_depend_on_the_seed():
    model, table = emax_on_straight_lines(1)
    fits = [model.fit(table, seed=seed) for seed in range(6)]

    def exact(p):
        def density(rows, a, b):
            effect = p["emax"] * np.exp(p["sd_emax"] * b) * times(rows) / (p["ec50"] + times(rows))
            return normal(rows, p["e0"] * np.exp(p["sd_e0"] * a) + effect, p["add"])

        return grid_llf(table, density, 2, nodes=301, reach=4.5)

    # A twentieth of a standard error along the ridge gives the true curvature there.
    at, step = fits[0].params, 0.05 * fits[0].cov_params()["ec50"] / fits[0].bse["ec50"]
    up, down = at * np.exp(step / at), at * np.exp(-step / at)
    assert (2 * exact(at) - exact(up) - exact(down)) / 0.05**2 == pytest.approx(1, abs=0.06)
    assert np.std([np.log(fit.bse["ec50"]) for fit in fits]) < 0.02


@pytest.mark.parametrize("seed", [0, 2])
def test_an_emax_that_runs_off_is_named(seed):
    model, table = emax_on_straight_lines(seed)
    fit = model.fit(table)
    assert fit.converged and fit.unidentified == ["emax", "ec50"]


@pytest.mark.parametrize("method", ["is", "laplace"])
def test_a_logistic_curve_without_a_bend_in_the_data_is_named(method):
    rising = nl.Model(nl.Normal((10 + nl.effect("a", 2)) * np.exp(nl.time / 4), error()))
    table = rising.simulate(study(range(7), 8), seed=2)
    fit = problems.load("orange")[0].fit(table, method, start={"xmid": 10, "scal": 3, "add": 1})
    assert fit.converged and {"asym", "xmid"} <= set(fit.unidentified)


def test_an_uncentred_power_keeps_its_standard_error():
    def model(reference):
        cl = nl.lognormal("cl", 2) * (nl.column("WT") / reference) ** nl.param("b", 0)
        return nl.Model(nl.Normal(nl.compartments(ka=nl.lognormal("ka", 1), cl=cl, v=30), error()))

    uncentred, centred = (model(reference).fit(nl.datasets.load("theophylline")) for reference in (1, 70))
    assert uncentred.bse["b"] == pytest.approx(centred.bse["b"], rel=0.1)


@pytest.mark.parametrize("seed", [3, 4, 5])
@pytest.mark.long
def test_an_error_that_the_effects_can_stand_in_for(seed):
    """With one sample each and two effects, the error's sd is hard to tell from 0.

    In the first study, a very low sample leaves a minor mode on a plateau, far from its subject's mass.
    """
    cp = nl.compartments(cl=nl.lognormal("cl", 2), v=nl.lognormal("v", 25))
    model = nl.Model(nl.Normal(cp, error(0.15, "prop") * cp))
    table = study([1, 4, 12, 24], 80, dose=300)
    kept = (table["TIME"] == 0) | (table["TIME"] == np.array([1, 4, 12, 24])[table["ID"] % 4])
    table = model.simulate(table[kept], seed=seed)
    fit, samples = model.fit(table), table.query("TIME > 0")
    time, dv = samples[["TIME"]].to_numpy(), samples[["DV"]].to_numpy()

    def exact(cl, v, prop, sd_cl, sd_v):
        """Over v's effect and the error; those two fix cl's effect."""
        errors, weights = np.polynomial.hermite_e.hermegauss(9)
        volume, total = v * np.exp(sd_v * np.linspace(-6, 6, 2401)), 0.0
        for factor, weight in zip(1 + prop * errors, weights / weights.sum(), strict=True):
            clearance = np.maximum(volume / time * np.log(300 * factor / (volume * dv)), 1e-300)
            effects = (np.log(clearance / cl) / sd_cl) ** 2 + (np.log(volume / v) / sd_v) ** 2
            total += weight * np.exp(-effects / 2) * volume / (time * dv * clearance * sd_cl)
        return np.log(total.sum(axis=1) * 0.005 / (2 * np.pi)).sum()

    bounds = [(0.5 * value, 1.5 * value) for value in fit.params]
    bounds[2] = (0.0, 0.2)
    best = optimize.minimize(lambda p: -exact(*p), fit.params, bounds=bounds)
    assert fit.converged and fit.unidentified + fit.at_bound in [["prop"], *[[]] * (seed == 3)]
    assert_agrees(fit, exact(*fit.params), 0.05)
    assert exact(*fit.params) > -best.fun - 0.1


@pytest.mark.parametrize("method", ["is", "laplace"])
def test_a_maximum_where_the_model_ends_says_so(method):
    logits = [nl.param(name, 1 - k) + nl.effect("a", 1) for k, name in enumerate("abc")]
    model = nl.Model(nl.Ordinal(logits))
    table = model.simulate(study(range(4), 30), seed=1)
    with pytest.warns(nl.ConvergenceWarning, match="logits that cross"):
        fit = model.fit(table.assign(DV=table["DV"].replace(2, 1)), method)
    assert fit.params["b"] == pytest.approx(fit.params["c"], abs=0.01)
    assert "Not identified" not in str(fit.summary())


@pytest.mark.parametrize("seed", range(3))
def test_a_mixture_whose_classes_start_alike(seed):
    group = nl.subpopulation("g", nl.param("p", 0.5, lower=0, upper=1))
    cl = np.where(group == 1, error(2, "cl1"), error(6, "cl2")) * np.exp(nl.effect("cl", 0.2))
    model = nl.Model(nl.Normal(nl.compartments(cl=cl, v=nl.lognormal("v", 25)), error(0.5)))
    table = model.simulate(study([1, 4, 8, 24], 40, dose=300), seed=seed)
    fit, plain = model.fit(table, start={"cl1": 4, "cl2": 4}), model.fit(table)
    assert fit.converged and abs(fit.llf - plain.llf) < 4 * np.hypot(fit.llf_se, plain.llf_se) + 0.02


def test_an_ode_that_needs_thousands_of_steps_between_two_rows():
    x, y = nl.states("x y")
    size, table = nl.lognormal("size", 2.0), study([0.0, 1000.0], 12)
    solved = nl.Model(nl.Normal(x, error(0.1)), odes={x: y, y: -x}, initial={x: size})
    closed = nl.Model(nl.Normal(size * np.cos(nl.time), error(0.1)))
    table = closed.simulate(table, seed=1)[["ID", "TIME", "DV"]]
    fit, plain = solved.fit(table), closed.fit(table)
    assert fit.converged and abs(fit.llf - plain.llf) < 4 * np.hypot(fit.llf_se, plain.llf_se) + 0.02


def test_the_curvature_of_a_few_draws_has_no_bias_that_many_subjects_would_add_up():
    slopes = np.random.default_rng(0).normal(size=(4000, 3, 32))
    weights = _calibrated(np.full((4000, 32), 1 / 32), slopes, 0.0, independent=True)
    means = (weights * (5 * slopes[:, 1] + (slopes**2).sum(axis=1))).sum(axis=1)
    assert abs(means.mean() - 3) < 4 * means.std() / 4000**0.5 < 0.04  # a plain regression gives 2.83
    assert np.allclose((weights[:, None] * slopes).sum(axis=2), 0, atol=1e-12)


@pytest.mark.parametrize("method", ["is", "focei", "laplace"])
def test_a_product_of_unbounded_parameters(method):
    slope = nl.param("b", 1.0) * nl.param("k", 2.0)
    model = nl.Model(nl.Normal(nl.param("a", 5.0) + nl.effect("a", 1.0) + slope * nl.time, error(0.5)))
    table = model.simulate(study(range(4), 20), {"k": 1}, seed=1)
    fit = model.fit(table, method)
    assert fit.converged and fit.unidentified == ["b", "k"]
    assert_agrees(fit, model.fix(k=1).fit(table, "laplace").llf, 0.01)


def test_twins_are_judged_on_every_mode_that_a_lag_makes():
    model, data = problems.load("warfarin_pk")
    start = [3.81, 0.254, 1.439, 0.151, 0.664, 0.389, 0.194, 0.08, 0.596, 0.488]
    fit = model.fit(data, start=dict(zip(model.params.index, start, strict=True)))
    assert not problems.misses("warfarin_pk", fit)
