"""Twins, far origins, singular blocks, many parameters, and fits that cannot be trusted."""

import hard_problems
import numpy as np
import pandas as pd
import problems
import pytest
import statsmodels.formula.api as smf
from estimation.oracles import assert_agrees, error, grid_llf, normal, oral, study, times
from scipy import integrate, special, stats

import nlmeis as nl

needs_data = pytest.mark.skipif(not hard_problems.FOLDER.exists(), reason="the hard problems are absent")


def test_the_error_holds_where_every_subject_has_two_modes():
    model = hard_problems.twins()
    table = model.simulate(study([0.5, 1, 2, 4, 8, 12, 24], 20, dose=100), seed=1)
    results = [model.loglike(table, seed=seed) for seed in range(60)]
    reported = np.sqrt(np.mean([result.llf_se**2 for result in results]))
    assert 0.7 < np.std([result.llf for result in results], ddof=1) / reported < 1.3  # 60 seeds know it to 9%


@needs_data
def test_twins_match_a_grid():
    model, data = hard_problems.load("twins")
    results = [model.loglike(data, seed=seed) for seed in range(10)]
    assert all(abs(-2 * result.llf + 753.602) < 4 * 2 * result.llf_se for result in results)


def oral_model(ka, cl, v):
    cp = nl.compartments(
        ka=nl.lognormal("ka", ka, 0.5), cl=nl.lognormal("cl", cl, 0.2), v=nl.lognormal("v", v, 0.2)
    )
    return nl.Model(nl.parts.proportional(cp, 0.1))


def test_the_better_twin_wins_from_the_other_side():
    table = oral_model(0.05, 10, 30).simulate(study([0.5, 1, 2, 4, 8, 12, 24, 48, 72], 60, dose=100), seed=1)
    fit = oral_model(1, 10, 30).fit(table)
    assert fit.converged and abs(fit.params["ka"] - 0.05) < 4 * fit.bse["ka"]
    assert "twin" not in str(fit.summary())


def test_of_two_close_twins_the_one_nearer_the_start_is_taken(tmp_path):
    model, data = problems.load("theophylline")
    fit, other = model.fit(data), model.fit(data, start={"ka": 0.1, "v": 2})
    assert fit.params["ka"] > 1 > 0.1 > other.params["ka"] and 2 * (other.llf - fit.llf) == pytest.approx(
        6.3, abs=0.3
    )
    fit.save(tmp_path / "fit")
    assert "flip-flop twin (ka = 0.08" in str(nl.load(tmp_path / "fit").summary())


@pytest.mark.parametrize("seed", range(5))
def test_three_compartments_from_far_starts(seed):
    true = {"cl": 5, "v": 10, "q": 20, "vp": 30, "q2": 2, "vp2": 100}
    given = {
        name: (nl.lognormal if name in ("cl", "v") else lambda n, x: error(x, n))(name, x)
        for name, x in true.items()
    }
    model = nl.Model(nl.parts.proportional(nl.compartments(**given), 0.1))
    table = model.simulate(study([0.1, 0.25, 0.5, 1, 2, 4, 8, 24, 48, 96], 15, dose=100), seed=1)
    start = dict(
        zip(true, list(true.values()) * 100 ** np.random.default_rng(seed).uniform(-1, 1, 6), strict=True)
    )
    fit = model.fit(table, start=start)
    assert fit.converged and fit.llf > model.fit(table).llf - 0.5


@pytest.mark.parametrize("origin", [0, 1980])
def test_the_origin_of_time_changes_nothing(origin):
    data = nl.datasets.load("sleepstudy")
    mean = nl.param("a", 0) + nl.effect("a") + (nl.param("b", 0) + nl.effect("b")) * nl.time
    fit = nl.Model(nl.Normal(mean, error()), correlated=[["a", "b"]]).fit(
        data.assign(TIME=data["TIME"] + origin)
    )
    theirs = smf.mixedlm("DV ~ TIME", data, groups="ID", re_formula="~TIME").fit(reml=False)
    assert fit.converged and not fit.unidentified + fit.at_bound
    assert_agrees(fit, theirs.llf, 0.01)
    assert fit.bse["b"] == pytest.approx(theirs.bse_fe.iloc[1], rel=0.03)


@pytest.mark.parametrize("moved", [0, 10])
def test_no_verdict_depends_on_where_a_coefficient_has_its_zero(moved):
    rng, x = np.random.default_rng(0), nl.column("X")
    table = study(range(6), 40).assign(
        X=lambda rows: rng.uniform(1, 3, len(rows)), G=lambda rows: rows["ID"] % 2
    )
    table["DV"] = moved * table["X"] ** 2 + rng.normal(size=40)[table["ID"]] + rng.normal(size=len(table))
    mean = sum(nl.param(f"b{g}{k}", 0) * x**k * (nl.column("G") == g) for g in range(2) for k in range(5))
    fit = nl.Model(nl.Normal(mean + nl.effect("a"), error())).fit(table)
    theirs = smf.mixedlm("DV ~ 0 + C(G) + C(G):(X + I(X**2) + I(X**3) + I(X**4))", table, groups="ID").fit(
        reml=False
    )
    assert fit.converged and not fit.unidentified
    assert_agrees(fit, theirs.llf, 0.01)


def test_weights_that_a_few_draws_hold_give_no_error_and_no_convergence():
    model = nl.Model(nl.parts.proportional(oral_model(1, 3, 30).spec.distributions[0].prediction(), 0.05))
    table = model.simulate(study([0.25, 0.5, 1, 2, 4, 6, 8, 12, 18, 24], 20, dose=100), seed=1)
    with pytest.warns(nl.ConvergenceWarning, match="error is unknown"):
        fit = model.fit(table, proposal="prior", draws=1000)
    assert not fit.converged and np.isnan([fit.llf_se, fit.jensen_bias, *fit.bse]).all()


def test_a_singular_block_is_a_converged_fit_that_says_so():
    names, rng = list("abcde"), np.random.default_rng(1)
    mean = sum((nl.param(name, 0) + nl.effect(name)) * (nl.column("K") == k) for k, name in enumerate(names))
    table = study(range(10), 30).assign(K=lambda rows: rows["TIME"] % 5)
    effects = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 5))
    table["DV"] = effects[table["ID"], table["K"]] + rng.normal(size=len(table))
    fit = nl.Model(nl.Normal(mean, 1.0), correlated=[names]).fit(table)

    # With a known error, the maximum clips the eigenvalues of the means' covariance.
    pairs = table["DV"].to_numpy().reshape(30, 2, 5)
    values, vectors = np.linalg.eigh(np.cov(pairs.mean(axis=1).T, ddof=0) - np.eye(5) / 2)
    sds = np.sqrt(vectors**2 @ values.clip(0))
    assert values[0] < 0 and fit.converged and not fit.at_bound + fit.unidentified
    assert f"singular: it has rank {(values > 0).sum()}" in " ".join(str(fit.summary()).split())
    assert np.abs(fit.params[[f"sd_{name}" for name in names]] - sds).max() < 0.02


def test_a_fit_that_is_out_of_time_gives_its_best_so_far():
    model, data = problems.load("theophylline")
    with pytest.warns(nl.ConvergenceWarning, match="max_time"):
        fit = model.fit(data, max_time=1e-9)
    assert not fit.converged and fit.params.equals(model.params) and fit.bse.isna().all()
    assert_agrees(fit, model.loglike(data, method="quadrature").llf, 0.01)


def test_items_that_share_evaluations_match_a_grid():
    model = hard_problems.items(4)
    table = model.simulate(
        study(range(12), 60).assign(DVID=lambda t: t["TIME"] % 4, TIME=lambda t: t["TIME"] // 4), seed=1
    )
    fit = model.fit(table)

    def exact(p):
        def density(rows, level, slope):
            a, b, d, e = (np.array([[p[f"{name}{j}"]] for j in rows["DVID"]]) for name in "abde")
            latent = level + (p["slope"] + p["sd_slope"] * slope) * times(rows)
            cuts = np.stack([b - np.inf, b, b + d, b + d + e, b + np.inf])
            own, above = (cuts[rows["DV"].astype(int) + k, np.arange(len(rows))] for k in (0, 1))
            return np.log(special.expit(a * (latent - own)) - special.expit(a * (latent - above)) + 1e-300)

        return grid_llf(table, density, 2, nodes=41, reach=5)

    assert fit.converged and fit.problem().study.roles.owners.shape == (4, 4)
    assert_agrees(fit, exact(fit.params), 0.001)
    for name in ("a1", "d2", "slope"):  # at a maximum, a fifth of a standard error costs 0.02 either way
        step = 0.2 * fit.cov_params()[name].fillna(0) / fit.bse[name]
        up, down = (exact(fit.params) - exact(fit.params + way * step) for way in (1, -1))
        assert up + down == pytest.approx(0.04, rel=0.15) and abs(up - down) < 0.4 * 4 * 0.05


def test_covariates_cost_no_evaluation_and_match_a_grid():
    rng, model = np.random.default_rng(0), hard_problems.covariates(20).fix(sd_ka=0)
    table = study([0.5, 2, 8, 24], 60, dose=100, **{f"X{j}": rng.normal(size=60) for j in range(20)})
    fit = model.fit(model.simulate(table, seed=1))
    p = fit.params

    def density(rows, a, b):
        cl, v = (np.exp(sum(p[f"b{j}"] * rows[f"X{j}"].iloc[0] for j in range(k, 20, 2))) for k in (0, 1))
        mean = oral(
            times(rows),
            100,
            p["ka"],
            p["cl"] * cl * np.exp(p["sd_cl"] * a),
            p["v"] * v * np.exp(p["sd_v"] * b),
        )
        return normal(rows, mean, p["prop"] * mean)

    assert fit.converged and len(fit.problem().study.roles.direct) == 2
    assert_agrees(fit, grid_llf(fit.data, density, 2), 0.001)


def test_too_many_parameters_are_refused():
    mean = sum(sum(nl.param(f"b{j}_{k}", 0) for k in range(40)) for j in range(26))
    with pytest.raises(nl.ModelError, match="1,041 parameters; the limit is 1,000"):
        nl.Model(nl.Normal(mean, error())).fit(study([0, 1], 2).assign(DV=1.0))


def test_errors_at_a_singular_block_do_not_take_its_rank_as_known():
    """With as many rows as effects and a known error, the covariance's estimate is a sample covariance."""
    mean = sum(nl.effect(name, 1.0) * (nl.time == k) for k, name in enumerate("ab"))
    model = nl.Model(nl.Normal(mean, 1.0), correlated=[["a", "b"]])
    values = np.linalg.qr(np.random.default_rng(0).normal(size=(200, 2)))[0] * 200**0.5
    observed = np.array([[2.0, 1.2], [1.2, 2.0]])  # less the error's, it has a negative eigenvalue
    fit = model.fit(study([0, 1], 200).assign(DV=(values @ np.linalg.cholesky(observed).T).ravel()))
    variance = 1 + fit.params["sd_a"] ** 2
    assert fit.at_bound == ["corr_a_b"]
    assert fit.bse["sd_a"] == pytest.approx(variance * (2 / 200) ** 0.5 / (2 * fit.params["sd_a"]), rel=0.03)


def test_a_twin_mode_close_along_a_narrow_ridge_is_found_with_any_seed():
    rows = study([0.5, 1, 2, 4, 8, 12, 24], 1, dose=100)
    rows["DV"] = [np.nan, 1.1982, 1.5872, 1.2591, 0.81186, 0.1703, 0.017009, 2.5e-5]
    values = {"ka": 0.304, "cl": 9.93, "v": 47.4, "prop": 0.087, "sd_ka": 0.64, "sd_cl": 0.24, "sd_v": 0.3}
    axes = np.linspace(-1.0, 0.3, 160), np.linspace(-1.0, 0.3, 160), np.linspace(2.3, 3.0, 50)
    ka, k, cl = (np.exp(logs).ravel() for logs in np.meshgrid(*axes))
    curve = oral(times(rows[1:]), 100, ka, cl, cl / k)
    total = normal(rows[1:], curve, 0.087 * curve).sum(axis=0)
    for name, value in {"ka": ka, "cl": cl, "v": cl / k}.items():
        total += stats.norm.logpdf(np.log(value / values[name]), scale=values[f"sd_{name}"])
    exact = special.logsumexp(total) + sum(np.log(axis[1] - axis[0]) for axis in axes)
    for seed in range(12):
        found = hard_problems.twins().loglike(rows, values, seed=seed, draws=1024)
        assert abs(found.llf - exact) < 4 * found.llf_se < 0.1


def test_precise_data_that_leave_a_thin_curved_ridge():
    """One sample tells a + b all but exactly. Its density is then that of a sum of two lognormals."""
    total = nl.lognormal("a", 1, sd=0.6) + nl.lognormal("b", 2, sd=0.6)
    sums = np.linspace(1.5, 8, 12)
    data = pd.DataFrame({"ID": range(12), "TIME": 0.0, "DV": sums})
    found = nl.Model(nl.Normal(total, nl.param("add", 1e-4, lower=0))).loglike(data)
    a, b = stats.lognorm(0.6), stats.lognorm(0.6, scale=2)
    exact = sum(np.log(integrate.quad(lambda x, y=y: a.pdf(x) * b.pdf(y - x), 0, y)[0]) for y in sums)
    assert abs(found.llf - exact) < 4 * found.llf_se < 0.25
    assert found.subjects["draws"].median() < 4096


def test_the_skews_of_fifty_occasions_do_not_multiply():
    """Without an effect per subject, the likelihood is a product of integrals in one dimension."""
    mean = nl.param("mean", 5.0) * np.exp(nl.effect("mean", sd=0.4, per="OCC"))
    model = nl.Model(nl.Normal(mean, error(0.25, "prop") * mean))
    table = model.simulate(study(range(100), 4).assign(OCC=lambda rows: rows["TIME"] // 2), seed=1)
    found, apart = model.loglike(table, draws=1024), table.assign(ID=100 * table["ID"] + table["OCC"])
    exact = grid_llf(apart, lambda rows, z: normal(rows, 5 * np.exp(0.4 * z), 1.25 * np.exp(0.4 * z)), 1)
    assert abs(found.llf - exact) < 4 * found.llf_se < 0.3
    assert found.subjects["ess"].min() > 256


def test_twins_are_not_judged_by_a_search_that_misses_the_mass_of_outliers():
    """An independent integration puts the maxima at 300.24 and 320.52, so the twin is not about as good."""
    rng, hours = np.random.default_rng(3), np.array([1, 2, 3, 4, 6, 8, 12, 24, 36.0])
    table = study(hours, 40, dose=500).assign(ID=lambda rows: rows["ID"] + 1, DV=np.nan)
    for subject in range(1, 41):
        ka, cl, v, lag = np.array([0.2, 10, 25, 0.4]) * np.exp([0.35, 0.3, 0.25, 0.3] * rng.normal(size=4))
        dv = oral(hours - min(lag, 0.95), 500, ka, cl, v) * (1 + 0.15 * rng.normal(size=9))
        dv[{5: 0, 17: 4, 29: 8}.get(subject, [])] *= 1e-3
        table.loc[(table["ID"] == subject) & (table["TIME"] > 0), "DV"] = dv
    starts = {"ka": 0.15, "cl": 6, "v": 15, "lag": 0.25}
    cp = nl.compartments(**{name: nl.lognormal(name, value) for name, value in starts.items()})
    fit = nl.Model(nl.parts.proportional(cp, 0.25)).fit(table)
    assert_agrees(fit, -300.24 / 2, 0.05)
    assert "twin" not in str(fit.summary())
