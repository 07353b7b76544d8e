"""The posterior's accuracy, calibration and speed. `python benchmarks/posteriors.py STUDY [SIZE]`.

evidence     over SIZE seeds: the evidence's spread and bias, against closed forms and grids
calibration  the ranks of the true values in SIZE simulated sparse studies
block        over SIZE seeds: a linear model of 55 parameters, against a Gibbs sampler
nuts         effective draws per CPU second, beside NumPyro's NUTS
neutropenia  56 parameters, for the seeds that follow; it reads ../shared/hard
nonmem       the Bayesian runs in ../shared/nonmem, beside NONMEM's means and sds
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import problems
from scipy import special, stats

import nlmeis as nl

QUIET = {"threads": 1, "progress": False}
THEOPHYLLINE = {name: stats.lognorm(0.5, scale=x) for name, x in {"ka": 1.5, "cl": 3, "v": 30}.items()}
THEOPHYLLINE |= {f"sd_{name}": stats.halfnorm(scale=0.5) for name in THEOPHYLLINE} | {"add": stats.halfnorm()}
# Means and sds from 40,000 draws of NumPyro 0.22.0.
THEOPHYLLINE_BY_NUTS = {
    "ka": (1.601, 0.306),
    "cl": (2.770, 0.266),
    "v": (31.65, 1.750),
    "add": (0.7078, 0.0514),
}
THEOPHYLLINE_BY_NUTS |= {"sd_ka": (0.668, 0.150), "sd_cl": (0.3037, 0.0835), "sd_v": (0.1616, 0.0523)}


class Exact(NamedTuple):
    log_evidence: float
    means: dict
    sds: dict


def on_grid(axes, log_density):
    """From prior times likelihood on a product of evenly spaced axes."""
    total = special.logsumexp(log_density)
    weights, means, sds = np.exp(log_density - total), {}, {}
    for name, values in zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True):
        means[name] = (weights * values).sum()
        sds[name] = (weights * (values - means[name]) ** 2).sum() ** 0.5
    return Exact(total + sum(np.log(axis[1] - axis[0]) for axis in axes.values()), means, sds)


def _study(model, subjects, times, seed):
    design = pd.DataFrame({"ID": np.repeat(range(subjects), len(times)), "TIME": np.tile(times, subjects)})
    return model.simulate(design, seed=seed)[["ID", "TIME", "DV"]]


def conjugate():
    """A line with a random intercept, known sds and a normal prior."""
    mean = nl.param("b0", 1.0) + nl.param("b1", 0.5) * nl.time + nl.effect("b0", 0.8)
    model = nl.Model(nl.Normal(mean, 0.5)).fix(sd_b0=0.8)
    data = _study(model, 10, [0.0, 1.0, 2.0], 0)
    centre = np.array([0.0, 1.0])
    spread = np.array([[1, -0.2], [-0.2, 0.25]])
    x = np.column_stack([np.ones(30), data["TIME"]])
    cov = np.kron(np.eye(10), 0.64 + 0.25 * np.eye(3)) + x @ spread @ x.T
    gain = spread @ x.T @ np.linalg.inv(cov)
    moments = centre + gain @ (data["DV"] - x @ centre), np.diag(spread - gain @ x @ spread) ** 0.5
    exact = Exact(
        stats.multivariate_normal(x @ centre, cov).logpdf(data["DV"]),
        *(dict(zip(["b0", "b1"], own, strict=True)) for own in moments),
    )
    return model, data, {("b0", "b1"): stats.multivariate_normal(centre, spread)}, exact


def near_zero():
    """Subjects that do not differ, and a model in which they may."""
    model = nl.Model(nl.Normal(nl.param("b0", 1.0) + nl.effect("b0", 0.3), nl.param("add", 1.0, lower=0)))
    data = _study(model.fix(sd_b0=0), 12, [0.0, 1.0, 2.0, 3.0], 1)
    prior = {"b0": stats.norm(0, 2), "sd_b0": stats.halfcauchy(), "add": stats.lognorm(1)}
    axes = {
        "b0": np.linspace(-1, 3, 81),
        "sd_b0": (np.arange(120) + 0.5) / 50,
        "add": np.linspace(0.4, 2.4, 51),
    }
    b0, sd, add = grid = np.meshgrid(*axes.values(), indexing="ij")
    y, between = data["DV"].to_numpy().reshape(12, 4), add**2 + 4 * sd**2
    squares = (
        48 * y.var(axis=1).mean() / add**2 + 48 * (y.mean(axis=1).var() + (y.mean() - b0) ** 2) / between
    )
    llf = -0.5 * (48 * np.log(2 * np.pi) + 72 * np.log(add) + 12 * np.log(between) + squares)
    return (
        model,
        data,
        prior,
        on_grid(axes, llf + sum(prior[n].logpdf(x) for n, x in zip(axes, grid, strict=True))),
    )


def binary():
    """Five responses of each of 30 subjects, with a wide effect on the logit."""
    model = nl.Model(nl.Bernoulli(logit=nl.param("b0", -0.5) + nl.effect("b0", 2.0)))
    data = _study(model, 30, np.arange(5.0), 2)
    prior = {"b0": stats.norm(0, 2), "sd_b0": stats.halfnorm(scale=3)}
    axes, z = {"b0": np.linspace(-6, 5, 111), "sd_b0": (np.arange(120) + 0.5) / 10}, np.linspace(-7, 7, 281)
    b0, sd = np.meshgrid(*axes.values(), indexing="ij")
    p, weights = special.expit(b0[..., None] + sd[..., None] * z), stats.norm.pdf(z) * (z[1] - z[0])
    counts = data.groupby("ID")["DV"].sum().value_counts()
    llf = sum(n * np.log(p**k * (1 - p) ** (5 - k) @ weights) for k, n in counts.items())
    return model, data, prior, on_grid(axes, llf + prior["b0"].logpdf(b0) + prior["sd_b0"].logpdf(sd))


def twins():
    """Absorption and elimination can swap, and the prior favours one way only a little."""
    ka, v = nl.param("ka", 1.0, lower=0), nl.param("v", 20.0, lower=0)
    model = nl.Model(nl.LogNormal(nl.compartments(ka=ka, cl=nl.lognormal("cl", 4.0), v=v), 0.15)).fix(
        cl=4, sd_cl=0
    )
    times = np.array([0.5, 1, 2, 4, 8, 12])
    design = pd.DataFrame({"ID": 1, "TIME": [0, *times], "AMT": [100] + [0] * 6})
    data = model.simulate(design.assign(EVID=[1] + [0] * 6), seed=3)[["ID", "TIME", "AMT", "EVID", "DV"]]
    prior = {"ka": stats.lognorm(1, scale=0.5), "v": stats.lognorm(1, scale=10)}
    axes = {"ka": np.linspace(0.1001, 3.1, 901), "v": np.linspace(1.5, 30, 571)}
    ka, v = np.meshgrid(*axes.values(), indexing="ij")
    log_density = prior["ka"].logpdf(ka) + prior["v"].logpdf(v)
    for t, y in zip(times, data["DV"][1:], strict=True):
        mean = 100 * ka / v * t * np.exp(-ka * t) * special.exprel((ka - 4 / v) * t)
        log_density += stats.lognorm.logpdf(y, 0.15, scale=mean)
    return model, data, prior, on_grid(axes, log_density)


KNOWN = {case.__name__: case for case in (conjugate, near_zero, binary, twins)}


def evidence(seeds=100):
    rows = {}
    for name, case in (
        KNOWN | {"theophylline": lambda: (*problems.load("theophylline"), THEOPHYLLINE, None)}
    ).items():
        model, data, prior, exact = case()
        found = [model.posterior(data, prior, seed=seed, **QUIET) for seed in range(seeds)]
        values, errors = np.array([(own.log_evidence, own.log_evidence_se) for own in found]).T
        means, sds = (pd.DataFrame([getattr(own, what) for own in found]) for what in ("params", "bse"))
        moments = (
            (exact.means, exact.sds) if exact else pd.DataFrame(THEOPHYLLINE_BY_NUTS).T.to_dict().values()
        )
        mean, sd = map(pd.Series, moments)
        rows[name] = {
            "reliable": sum(own.reliable for own in found),
            "reported error": np.mean(errors**2) ** 0.5,
            "spread / error": values.std(ddof=1) / np.mean(errors**2) ** 0.5,
            "bias of log evidence": values.mean() - exact.log_evidence if exact else np.nan,
            "worst bias of a mean, in sds": ((means.mean() - mean) / sd).abs().max(),
            "worst relative bias of an sd": (sds.mean() / sd - 1).abs().max(),
            "fewest effective draws, by the means' spread": ((sd / means.std()) ** 2).min(),
        }
    print(problems.markdown(pd.DataFrame(rows).T.rename_axis("model")))


def sparse(studies):
    """Sixteen subjects with two samples each, and true values from the prior, for these studies' numbers."""
    cp = nl.compartments(ka=nl.param("ka", 1.5, lower=0), cl=nl.lognormal("cl", 3), v=nl.lognormal("v", 30))
    model, rng = nl.Model(nl.LogNormal(cp, nl.param("prop", 0.2, lower=0))), np.random.default_rng(0)
    prior = {name: own for name, own in THEOPHYLLINE.items() if name not in ("sd_ka", "add")}
    prior["prop"] = stats.lognorm(0.4, scale=0.2)
    prior["sd_cl"] = prior["sd_v"] = stats.halfnorm(scale=0.3)
    times = np.tile([[0, 0.5, 8], [0, 1, 12], [0, 2, 24], [0, 4, 16]], (4, 1)).ravel()
    design = pd.DataFrame(
        {"ID": np.repeat(range(16), 3), "TIME": times, "AMT": 300 * (times == 0), "EVID": 1 * (times == 0)}
    )
    for study in range(max(studies) + 1):
        truth = pd.Series({name: own.rvs(random_state=rng) for name, own in prior.items()})
        if study in studies:
            yield model, model.simulate(design, truth, seed=study)[[*design, "DV"]], prior, truth


def calibration(studies=300):
    ranks, reliable = [], 0
    for study, (model, data, prior, truth) in enumerate(sparse(range(studies))):
        posterior = model.posterior(data, prior, 200, seed=study, **QUIET)
        ranks.append((posterior.draws[truth.index] < truth).mean())
        reliable += posterior.reliable
    ranks = pd.DataFrame(ranks)
    table = {
        "p, Kolmogorov-Smirnov": ranks.apply(lambda own: stats.kstest(own, "uniform").pvalue),
        "p, chi-square of ten bins": ranks.apply(
            lambda own: stats.chisquare(np.histogram(own, 10, (0, 1))[0]).pvalue
        ),
        "covered by 90%": ((ranks > 0.05) & (ranks < 0.95)).mean(),
    }
    print(
        f"{reliable} of {studies} reliable\n{problems.markdown(pd.DataFrame(table).rename_axis('parameter'))}"
    )


def large_block(subjects=48):
    """A linear model of neutropenia's shape: nine correlated effects, from barely to well measured."""
    rng, names = np.random.default_rng(0), [f"b{j}" for j in range(9)]
    x = np.geomspace(0.15, 4, 9)[:, None] * np.linalg.qr(rng.standard_normal((9, 9)))[0]
    x = np.vstack([x, x])
    mean = sum((nl.param(name, 0.0) + nl.effect(name, 0.3)) * nl.column(f"X{name}") for name in names)
    model = nl.Model(nl.Normal(mean, nl.param("add", 0.2, lower=0)), correlated=[names])
    y = rng.multivariate_normal(np.zeros(9), 0.027 + 0.063 * np.eye(9), subjects) @ x.T
    y += 0.2 * rng.standard_normal(y.shape)
    data = pd.DataFrame(np.tile(x, (subjects, 1)), columns=[f"X{name}" for name in names])
    prior = dict.fromkeys(names, stats.norm()) | {tuple(names): stats.invwishart(11, 0.2 * np.eye(9))}
    prior["add"] = stats.gengamma(2, -2, scale=0.2)  # its square is an inverse gamma
    return model, data.assign(ID=np.arange(subjects).repeat(18), DV=y.ravel()), prior, (x, y)


def gibbs(x, y, chains=200, sweeps=1200):
    """Draws of `large_block`'s posterior from its conjugate conditionals, with no part of nlmeis."""
    rng, (subjects, rows), (first, second) = np.random.default_rng(1), y.shape, np.tril_indices(9, -1)[::-1]
    mean = np.zeros((chains, 1, 9))
    precision = np.tile(np.eye(9), (chains, 1, 1))
    variance = np.ones((chains, 1, 1))

    def normal(information, pulls):
        cov = np.linalg.inv(information)
        return pulls @ cov + rng.standard_normal(pulls.shape) @ np.linalg.cholesky(cov).mT

    found = []
    for _ in range(sweeps):
        own = normal(precision + x.T @ x / variance, mean @ precision + y @ x / variance)
        mean = normal(subjects * precision + np.eye(9), own.sum(axis=1, keepdims=True) @ precision)
        root = np.linalg.cholesky(np.linalg.inv(0.2 * np.eye(9) + (own - mean).mT @ (own - mean)))
        root = root @ rng.standard_normal((chains, 9, 11 + subjects))
        precision, squares = root @ root.mT, ((y - own @ x.T) ** 2).sum(axis=(1, 2), keepdims=True)
        variance = (0.04 + squares / 2) / rng.gamma(2 + subjects * rows / 2, size=variance.shape)
        cov = np.linalg.inv(precision)
        sds = cov.diagonal(0, 1, 2) ** 0.5
        found.append(
            np.hstack(
                [
                    mean[:, 0],
                    variance[:, 0] ** 0.5,
                    sds,
                    cov[:, first, second] / sds[:, first] / sds[:, second],
                ]
            )
        )
    names = [*(f"b{j}" for j in range(9)), "add", *(f"sd_b{j}" for j in range(9))]
    names += [f"corr_b{a}_b{b}" for a, b in zip(first, second, strict=True)]
    return pd.DataFrame(np.vstack(found[sweeps // 4 :]), columns=names)


def block_evidence(x, y, draws, batches=40):
    """`large_block`'s log evidence and its error, from the closed-form likelihood and a t around `draws`.

    The coordinates are the log of the error's variance, and a Cholesky factor with a logged diagonal.
    """
    lower, diagonal, (subjects, rows) = (..., *np.tril_indices(9)), (..., range(9), range(9)), y.shape
    values, (first, second) = draws.to_numpy(), np.tril_indices(9, -1)
    cov = np.tile(np.eye(9), (len(values), 1, 1))
    cov[:, first, second] = cov[:, second, first] = values[:, 19:]
    root = values[:, 10:19, None] * np.linalg.cholesky(cov)
    root[diagonal] = np.log(root[diagonal])
    u = np.column_stack([2 * np.log(values[:, 9]), root[lower]])
    proposal, found = stats.multivariate_t(u.mean(axis=0), np.cov(u.T), 30, seed=2), []

    def normal(cov, count, squares):
        log_determinant = np.linalg.slogdet(2 * np.pi * cov)[1]
        return -0.5 * (count * log_determinant + (np.linalg.inv(cov) * squares).sum(axis=(1, 2)))

    for _ in range(batches):
        u, root = proposal.rvs(2000), np.zeros((2000, 9, 9))
        root[lower], variance = u[:, 1:], np.exp(u[:, 0])
        log_jacobian = u[:, 0] + 9 * np.log(2) + root[diagonal] @ np.arange(10, 1, -1)
        root[diagonal] = np.exp(root[diagonal])
        log_prior = stats.invwishart.logpdf((root @ root.mT).T, 11, 0.2 * np.eye(9))
        log_prior += stats.invgamma.logpdf(variance, 2, scale=0.04) + log_jacobian
        cov, mean = x @ root @ root.mT @ x.T + variance[:, None, None] * np.eye(rows), y.mean(axis=0)
        llf = normal(cov, subjects - 1, (y - mean).T @ (y - mean))
        llf += normal(cov + subjects * x @ x.T, 1, subjects * np.outer(mean, mean))  # over the means' prior
        found.append(special.logsumexp(llf + log_prior - proposal.logpdf(u), b=1 / len(u)))
    return special.logsumexp(found, b=1 / batches), stats.sem(special.softmax(found)) * batches


def block(seeds=8):
    model, data, prior, arrays = large_block()
    exact, start = gibbs(*arrays), time.process_time()
    found = [model.posterior(data, prior, 400, seed, **QUIET) for seed in range(seeds)]
    misses = pd.DataFrame([(own.params - exact.mean()) / exact.std() * own.ess**0.5 for own in found])
    ratios = pd.DataFrame([own.bse / exact.std() for own in found]).mean()
    values, errors = np.array([(own.log_evidence, own.log_evidence_se) for own in found]).T
    print(
        f"{sum(own.reliable for own in found)} of {seeds} reliable, "
        f"{sum('Markov chains' in own.summary() for own in found)} by chains, "
        f"{(time.process_time() - start) / seeds:.0f} CPU s each\n"
        f"means from Gibbs's, in errors: root mean square {(misses**2).mean(axis=None) ** 0.5:.2f}, "
        f"largest {misses.abs().max(axis=None):.1f}\n"
        f"sds {ratios.min():.3f} to {ratios.max():.3f} of Gibbs's\n"
        f"log evidence {values.round(2)}, with errors {errors.round(2)}"
    )
    print("by the closed form {:.3f}, with the error {:.3f}".format(*block_evidence(*arrays, exact)))


def nuts():
    from peers import numpyro_nuts

    typical = {"ka": 0.7, "cl": 5, "v": 60, "q": 3, "vp": 40}
    oral = {name: stats.lognorm(0.5, scale=x) for name, x in typical.items()}
    oral |= {f"sd_{name}": stats.halfnorm(scale=0.5) for name in typical} | {
        "prop": stats.halfnorm(scale=0.5)
    }
    rows = {}
    for name, prior, length in (("theophylline", THEOPHYLLINE, 20_000), ("oral_2cpt", oral, 600)):
        model, data = problems.load(name)
        model.posterior(data, prior, 100, **QUIET)  # compiles
        for centred in (True, False) if name == "theophylline" else (True,):
            theirs, ess, seconds = numpyro_nuts.run(name, data, prior, length, centred)
            rows[name, f"NUTS, {'' if centred else 'not '}centred"] = ess, seconds, ess / seconds, np.nan
        for wanted in (1000, 4000, 10_000) if name == "theophylline" else (1000,):
            start = time.process_time()
            ours = model.posterior(data, prior, wanted, **QUIET)
            seconds, apart = time.process_time() - start, ((ours.params - theirs) / ours.bse).abs().max()
            rows[name, f"draws={wanted}"] = ours.ess.min(), seconds, ours.ess.min() / seconds, apart
    columns = ["smallest effective size", "CPU s", "per CPU s", "means apart, in sds"]
    print(problems.markdown(pd.DataFrame(rows, columns).T.rename_axis(["problem", "sampler"])))


def nonmem():
    import nonmem_runs

    from nlmeis.nonmem.results import standard_errors

    for name in (name for name, entry in nonmem_runs.RUNS.items() if "Bayesian" in entry["method"]):
        run, start = nonmem_runs.load(name), time.process_time()
        options = run.options | {"prior": run.model.weak_prior(run.options.get("prior"))}
        found = run.model.posterior(run.data, draws=200, **options, **QUIET)
        errors = pd.Series(standard_errors(run.reported, run.translation.parameters.layout()))
        apart, ratios = ((found.params - run.estimates) / errors).dropna(), (found.bse / errors).dropna()
        print(
            f"{name}: {len(found.ess)} parameters, {time.process_time() - start:.0f} CPU s, "
            f"reliable {found.reliable}, means within {apart.abs().max():.2f} of NONMEM's sds "
            f"({apart.abs().idxmax()}), sds {ratios.min():.2f} to {ratios.max():.2f} of them",
            flush=True,
        )


def neutropenia(*seeds):
    import hard_problems

    model, found = hard_problems.neutropenia(), []
    data = pd.read_csv(Path(__file__).resolve().parents[2] / "shared" / "hard" / "neutropenia.csv.gz")
    for seed in seeds or (0, 1):
        start = time.process_time()
        found.append(model.posterior(data, model.weak_prior(), 400, seed, **QUIET))
        print(f"{found[-1]}\n{time.process_time() - start:.0f} CPU s", flush=True)
    for first, second in zip(found, found[1:], strict=False):
        gaps = (first.params - second.params) / (first.bse**2 / first.ess + second.bse**2 / second.ess) ** 0.5
        typical, largest = (gaps**2).mean() ** 0.5, gaps.abs().max()
        print(f"means apart, in errors: root mean square {typical:.2f}, largest {largest:.1f}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
