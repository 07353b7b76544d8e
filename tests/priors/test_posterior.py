"""Posteriors and evidence against closed forms and grids."""

import numpy as np
import pandas as pd
import posteriors
import problems
import pytest
from scipy import special, stats

import nlmeis as nl
from nlmeis.estimation.estimate import Problem
from nlmeis.estimation.settings import Settings
from nlmeis.posterior import chains, regions, sample, walkers
from nlmeis.posterior.individuals import Individuals
from nlmeis.posterior.space import Space
from nlmeis.posterior.target import Target
from nlmeis.sampling.bridge import bridged
from nlmeis.sampling.skewed import SkewedT

pytestmark = pytest.mark.filterwarnings("error::nlmeis.ConvergenceWarning")
Y = np.random.default_rng(1).normal(2.0, 1.0, 8)
PLAIN = pd.DataFrame({"ID": range(8), "DV": Y})


def assert_exact(posterior, exact, most_error=0.05):
    """Within 4 Monte Carlo errors. That of an sd allows for a kurtosis of 9."""
    assert posterior.reliable and posterior.log_evidence_se < most_error
    assert abs(posterior.log_evidence - exact.log_evidence) < 4 * posterior.log_evidence_se
    for name, mean in exact.means.items():
        error = 4 / posterior.ess[name] ** 0.5
        assert abs(posterior.draws[name].mean() - mean) < error * exact.sds[name], name
        assert abs(posterior.draws[name].std() / exact.sds[name] - 1) < error * 2**0.5, name


@pytest.mark.parametrize("name", posteriors.KNOWN)
def test_means_sds_and_evidence_are_exact(name):
    model, data, prior, exact = posteriors.KNOWN[name]()
    posterior = model.posterior(data, prior, 2000, threads=1)
    assert posterior.ess.min() >= 2000 and len(posterior.draws.drop_duplicates()) >= 2000
    assert_exact(posterior, exact)


def test_theophylline_agrees_with_nuts():
    model, data = problems.load("theophylline")
    posterior = model.posterior(data, posteriors.THEOPHYLLINE, 2000)
    for name, (mean, sd) in posteriors.THEOPHYLLINE_BY_NUTS.items():
        error = 4 * (1 / posterior.ess[name] + 1 / 21_300) ** 0.5
        assert abs(posterior.params[name] - mean) < error * sd
        assert abs(posterior.bse[name] / sd - 1) < error * 2**0.5
    assert posterior.sample.evaluations < 8000


def test_both_signs_of_a_root_are_found():
    model, grid = nl.Model(nl.Normal(nl.param("root", 1.0) ** 2, 0.3)), np.linspace(-3, 3, 6001)
    prior = stats.norm(0.4, 1)
    log_density = stats.norm.logpdf(Y[:, None], grid**2, 0.3).sum(axis=0) + prior.logpdf(grid)
    assert_exact(model.posterior(PLAIN, {"root": prior}), posteriors.on_grid({"root": grid}, log_density))


def test_bounds_cut_a_prior_and_the_rest_is_rescaled():
    a, b = nl.param("a", 1.0, lower=0), nl.param("b", 1.0, lower=0)
    model, axis = nl.Model(nl.Normal(a + b, 1.0)), (np.arange(500) + 0.5) / 100
    first, second = np.meshgrid(axis, axis, indexing="ij")
    llf = stats.norm.logpdf(Y, (first + second)[..., None]).sum(axis=-1)
    joint = stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]])
    for prior, log_prior in (
        # A third of the joint prior is left.
        ({("a", "b"): joint}, joint.logpdf(np.stack([first, second], axis=-1)) + np.log(3)),
        (
            {"a": stats.norm(), "b": stats.uniform(-1, 2)},
            stats.halfnorm.logpdf(first) + stats.uniform.logpdf(second),
        ),
    ):
        assert_exact(
            model.posterior(PLAIN, prior), posteriors.on_grid({"a": axis, "b": axis}, llf + log_prior)
        )


SCALE = np.array([[4.0, 1.0, 0.0], [1.0, 2.0, -1.0], [0.0, -1.0, 3.0]])
SDS = {f"sd_{name}": stats.lognorm(0.5) for name in "abc"}
UNIFORM = dict.fromkeys(["corr_a_b", "corr_a_c", "corr_b_c"], stats.uniform(-1, 2))


@pytest.mark.parametrize(
    ("prior", "spread"),
    [
        (SDS | {("c", "a", "b"): nl.LKJ(3)}, 8**-0.5),
        (SDS | UNIFORM, 0.5),
        ({("b", "c", "a"): stats.invwishart(9, SCALE)}, None),
    ],
)
def test_data_that_say_nothing_of_a_block_leave_its_prior(prior, spread):
    effects = sum(nl.effect(name) for name in "abc")
    model = nl.Model(nl.Normal(effects * nl.column("X"), 1.0), correlated=[["a", "b", "c"]])
    posterior = model.posterior(PLAIN[:2].assign(X=0.0), prior, 1000)
    assert abs(posterior.log_evidence - stats.norm.logpdf(Y[:2]).sum()) < 4 * posterior.log_evidence_se < 0.15
    draws, error = posterior.draws, 4 / posterior.ess.min() ** 0.5
    if spread:
        np.testing.assert_allclose(draws[list(UNIFORM)].std(), spread, rtol=error)
    else:  # the precision matrix is a Wishart, and each variance an inverse gamma
        variances = stats.invgamma(3.5, scale=SCALE.diagonal() / 2)
        assert (
            np.abs((draws[["sd_b", "sd_c", "sd_a"]] ** 2 < variances.median()).mean() - 0.5).max() < error / 2
        )
        assert draws["corr_b_c"].mean() > 0.2 and draws["corr_a_c"].mean() < -0.2


def test_a_mixture_with_occasions_has_the_evidence_of_its_grid():
    mean = np.where(nl.subpopulation("group", 0.3) == 1, nl.param("low", 0.0), 3.0)
    model = nl.Model(nl.Normal(mean + nl.effect("visit", 0.7, per="OCC"), 0.5))
    design = pd.DataFrame(
        {"ID": [0, 0, 1, 1, 1, 2, 3, 3, 4, 4, 5, 5], "OCC": [1, 2, 1, 2, 3, 1, 1, 2, 1, 2, 1, 2]}
    )
    data = model.simulate(design, seed=3)[["ID", "OCC", "DV"]]
    prior = {"low": stats.norm(0, 1), "sd_visit_OCC": stats.halfnorm()}
    axes = {"low": np.linspace(-5, 6, 221), "sd_visit_OCC": (np.arange(250) + 0.5) / 50}
    low, sd = np.meshgrid(*axes.values(), indexing="ij")
    log_density = prior["low"].logpdf(low) + prior["sd_visit_OCC"].logpdf(sd)
    for _, y in data.groupby("ID")["DV"]:
        classes = [
            stats.norm.logpdf(y.to_numpy()[:, None, None], m, np.hypot(sd, 0.5)).sum(axis=0)
            for m in (low, 3.0)
        ]
        log_density += special.logsumexp(classes, axis=0, b=np.array([0.3, 0.7])[:, None, None])
    assert_exact(model.posterior(data, prior), posteriors.on_grid(axes, log_density))


@pytest.mark.parametrize("within", [0.5, 0.0])
def test_sites_have_the_posterior_of_their_closed_form(within):
    mean = (
        nl.param("b0", 1.0) + nl.effect("b0", 0.6, level="SITE") + (nl.effect("own", within) if within else 0)
    )
    model = nl.Model(nl.Normal(mean, 0.5))
    model = model.fix(sd_own=within) if within else model
    design = pd.DataFrame({"SITE": np.repeat(range(5), 6), "ID": np.repeat(range(15), 2)})
    data = model.simulate(design, seed=1)[[*design, "DV"]]
    prior = {"b0": stats.norm(0, 2), "sd_b0_SITE": stats.halfnorm()}
    axes = {"b0": np.linspace(-4, 6, 201), "sd_b0_SITE": (np.arange(100) + 0.5) / 25}
    apart = data["DV"].to_numpy().reshape(5, 1, 6) - axes["b0"][:, None]
    cov = np.kron(np.eye(3), within**2 + 0.25 * np.eye(2))
    llf = np.transpose(
        [stats.multivariate_normal(cov=cov + sd**2).logpdf(apart).sum(axis=0) for sd in axes["sd_b0_SITE"]]
    )
    log_prior = prior["b0"].logpdf(axes["b0"])[:, None] + prior["sd_b0_SITE"].logpdf(axes["sd_b0_SITE"])
    assert_exact(model.posterior(data, prior, 2000), posteriors.on_grid(axes, llf + log_prior))


@pytest.fixture
def chained(monkeypatch):
    """Chains serve large blocks, which have no grid."""
    monkeypatch.setattr(sample, "_MANY", 0)
    monkeypatch.setattr(sample, "POOR", 1.0)


def assert_chained(posterior, exact):
    assert "Markov chains" in posterior.summary()
    assert_exact(posterior, exact, 0.1)


def test_chains_weigh_two_modes_by_their_evidence(chained, tmp_path):
    model = nl.Model(nl.Normal(nl.param("root", 1.0) ** 2 + nl.effect("own"), 0.5))
    prior = {"root": stats.norm(0.4, 1), "sd_own": stats.halfnorm()}
    axes = {"root": np.linspace(-3, 3, 301), "sd_own": (np.arange(200) + 0.5) / 50}
    root, sd = np.meshgrid(*axes.values(), indexing="ij")
    llf = stats.norm.logpdf(Y[:, None, None], root**2, np.hypot(sd, 0.5)).sum(axis=0)
    log_prior = prior["root"].logpdf(root) + prior["sd_own"].logpdf(sd)
    model.posterior(PLAIN, prior, 400).save(tmp_path / "chains")
    assert_chained(nl.load(tmp_path / "chains"), posteriors.on_grid(axes, llf + log_prior))


@pytest.mark.parametrize("name", ["near_zero", "binary"])
def test_chains_are_exact(chained, name):
    model, data, prior, exact = posteriors.KNOWN[name]()
    assert_chained(model.posterior(data, prior, 400), exact)


def test_chains_return_from_an_sd_near_0(chained, monkeypatch):
    """There the likelihood is flat, and steps on the log scale lead nowhere."""
    model, data, prior, exact = posteriors.near_zero()
    warm_up = chains.Chains._warm_up

    def ending_near_0(self):
        warm_up(self)
        own = self._walkers
        own.u[::4, own._blocks["sds"]] = -30.0
        own._effects = own._fresh(own.u)

    monkeypatch.setattr(chains.Chains, "_warm_up", ending_near_0)
    posterior = model.posterior(data, prior, 400)
    assert_chained(posterior, exact)
    assert (posterior.draws["sd_b0"] < 1e-9).mean() < 0.02


def test_nudges_alone_bring_subjects_from_afar_to_their_posteriors():
    """Each of two effects has a sample with an error of its own size, so its posterior is N(y / 2, 1 / 2)."""
    mean = nl.effect("a", 1.0) * nl.column("X") + nl.effect("b", 1.0) * (1 - nl.column("X"))
    model, data = nl.Model(nl.Normal(mean, 1.0)), PLAIN.assign(ID=np.arange(8) // 2, X=[1, 0] * 4)
    problem = Problem(model.spec, data, model.spec.values(), sample.for_sampling(Settings()), 1)
    space = Space.of_problem(problem, problem.design.coordinates.free)
    part, x = SkewedT.plain(space.of(model.spec.values()), np.eye(2)), np.tile(problem.x, (1000, 1))
    individuals = Individuals(anchor := Target(problem, space, part, None, 1, None).estimator(part))
    effects, rng = individuals.carried(x, np.full((len(x), 4, 2), 30.0)), np.random.default_rng(0)
    for stretch, step in walkers._NUDGES * 60:
        new, log_hastings = individuals.nudged(x, effects, stretch, step, rng)
        moves = new.log_weight - effects.log_weight + log_hastings > np.log(rng.random(log_hastings.shape))
        for mine, other in zip(effects, new, strict=True):
            mine[moves] = other[moves]
    z = (effects.shifted - Y.reshape(4, 2)[anchor.cohorts[0].subjects] / 2) * 2**0.5
    assert abs(z.mean()) < 4 / z.size**0.5 and abs(z.var() - 1) < 4 * (2 / z.size) ** 0.5


def test_chains_that_stop_at_a_wall_say_so(chained):
    """One subject eliminates about as fast as all absorb. NUTS finds an sd of ka that is six times theirs."""
    ((model, data, prior, _),) = posteriors.sparse([143])
    with pytest.warns(nl.ConvergenceWarning, match="could not reach all likely values of ka"):
        assert not model.posterior(data, prior, 100).reliable


def test_chains_run_on_a_client_in_short_tasks_and_give_the_same_draws(chained):
    from distributed import Client, get_task_stream

    model, data, prior, _ = posteriors.binary()
    local = model.posterior(data, prior, 400, threads=1)
    with (
        Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client,
        get_task_stream(client) as tasks,
    ):
        remote = model.posterior(data, prior, 400, client=client)
    pd.testing.assert_frame_equal(remote.draws, local.draws)
    assert remote.reliable and remote.log_evidence == local.log_evidence
    swept = [task for task in tasks.data if task["type"] and "tuple" in task["typename"]]
    assert len(swept) >= (sum(chains._WARM_UP[:4]) + regions._FIRST_SWEEPS) / chains._TASK


def test_chains_are_exact_for_a_block_beside_occasions(chained):
    """One sd is 0, the subjects' numbers of occasions differ, and each has two draws in the bridge."""
    line = (
        nl.effect("a", 1.0)
        + nl.effect("b", 0.7) * nl.column("X")
        + nl.effect("none", 0.1) * nl.column("X") ** 2
    )
    mean = line + nl.effect("visit", 0.6, per="OCC")
    model = nl.Model(nl.Normal(mean, 0.5), correlated=[["a", "b"]]).fix(sd_a=1.0, sd_b=0.7, sd_none=0)
    design = pd.DataFrame(
        [(i, j, j - 0.5) for i in range(36) for j in range(2 + i % 2)], columns=["ID", "OCC", "X"]
    )
    data = model.simulate(design, seed=1)[[*design, "DV"]]
    prior = {"corr_a_b": stats.uniform(-1, 2), "sd_visit_OCC": stats.halfnorm()}
    axes = {"corr_a_b": (np.arange(60) - 29.5) / 30, "sd_visit_OCC": (np.arange(80) + 0.5) / 40}
    r, sd = (own[..., None, None] for own in np.meshgrid(*axes.values(), indexing="ij"))
    log_density = np.log(0.5) + stats.halfnorm.logpdf(sd[..., 0, 0])
    for _, own in data.groupby("ID"):
        x, y = own["X"].to_numpy(), own["DV"].to_numpy()
        cov = 1 + 0.7 * r * np.add.outer(x, x) + 0.49 * np.outer(x, x) + (sd**2 + 0.25) * np.eye(len(x))
        log_density -= 0.5 * (np.linalg.slogdet(2 * np.pi * cov)[1] + y @ np.linalg.inv(cov) @ y)
    assert_chained(model.posterior(data, prior, 400), posteriors.on_grid(axes, log_density))


@pytest.mark.long
def test_chains_that_are_cut_short_say_so(chained, monkeypatch):
    monkeypatch.setattr(regions, "_EFFORT", 0)
    model, data, prior, _ = posteriors.binary()
    with pytest.warns(nl.ConvergenceWarning, match="effective draws, and not 4,000"):
        assert not model.posterior(data, prior, 4000).reliable


def test_the_bridge_has_the_error_that_it_reports():
    """Between normals three sds apart, the first with the integral e ** 5."""
    z = np.random.default_rng(0).standard_normal((200, 2, 10, 32))
    found, errors = np.transpose([bridged(9.5 + 3 * ours, 0.5 + 3 * theirs) for ours, theirs in z])
    assert abs(found.mean() - 5) < 4 * stats.sem(found)
    assert found.std() / errors.mean() == pytest.approx(1, abs=4 / 400**0.5)
    assert bridged(20 + z[0, 0], -20 + z[0, 1])[1] > 1  # they do not overlap


def test_a_small_study_with_plateaus_needs_few_likelihoods():
    """As the sd of clearance widens, subjects gain mass where a lower clearance changes nothing."""
    model, data = problems.load("phenobarbital")
    posterior = model.posterior(data.query("ID > 53"), model.weak_prior(), 400)
    assert posterior.reliable and posterior.sample.evaluations < 10_000


def test_heavy_weights_mend_the_subjects_proposals():
    """Samples that end early leave a deep compartment's effects with long arms, which short trials miss."""
    typical = {"cl": 2.5, "v": 5, "q": 0.08, "vp": 5, "q2": 2, "vp2": 9}
    cp = nl.compartments(**{name: value * np.exp(nl.effect(name, 0.5)) for name, value in typical.items()})
    model = nl.Model(nl.LogNormal(cp, nl.param("sd", 0.1, lower=0)))
    data = model.simulate(nl.regimen(100, duration=10, times=np.geomspace(1, 80, 24), subjects=8), seed=1)
    exact = model.loglike(data, tol=0.01, threads=1).llf

    problem = Problem(model.spec, data, model.spec.values(), sample.for_sampling(Settings()), 1)
    space = Space.of_problem(problem, problem.design.coordinates.free)
    part, x = SkewedT.plain(space.of(model.spec.values()), np.eye(7)), np.tile(problem.x, (2000, 1))
    target = Target(problem, space, part, None, 1, None)
    before = np.exp(target.estimator(part)(x, np.full(8, 16), 1).llf - exact)
    target.steady()
    after = np.exp(target.estimator(part)(x, np.full(8, 16), 1).llf - exact)
    assert abs(after.mean() - 1) < 4 * after.std() / len(x) ** 0.5
    assert after.var() < before.var() / 2


def test_the_priors_share_is_the_ratio_of_variances():
    """Each of four means has one sample, whose error has three times its prior's sd."""
    names = ["a", "b", "c", "d"]
    mean = sum(nl.param(name, 0.0) * (nl.column("X") == k) for k, name in enumerate(names))
    model, data = nl.Model(nl.Normal(mean, 3.0)), PLAIN[:4].assign(X=range(4))
    found = model.posterior(data, dict.fromkeys(names, stats.norm()), 30_000, threads=1)
    error = 0.9 * np.sqrt(2 / found.ess.min() + 2 / 2**15)
    np.testing.assert_allclose(found.prior_share, 0.9, atol=3 * error)
