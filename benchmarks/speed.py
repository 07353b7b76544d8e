"""nlmeis beside nlmixr2, lme4, statsmodels and pynlme, in one run on one machine.

python benchmarks/speed.py --rscript "micromamba run -p DIR Rscript" [--cap SECONDS] [section ...]
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import baselines
import numpy as np
import pandas as pd
import peers
import problems
import statsmodels.formula.api as smf
from matplotlib.figure import Figure

import nlmeis as nl

REPEATS = 5
OPTIONS = argparse.Namespace()


def timed(job, repeats=REPEATS):
    """The median seconds of `job(seed)`, after a call that compiles; and the results."""
    job(0)
    seconds, results = [], []
    for seed in range(1, repeats + 1):
        start = time.perf_counter()
        results.append(job(seed))
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), results


def warm_fits(name, **options):
    model, data = problems.load(name)
    seconds, fits = timed(lambda seed: model.fit(data, seed=seed, progress=False, **options))
    for fit in fits:
        if fit.method == "is" and problems.exact_answers() and problems.misses(name, fit):
            print(f"WRONG: {name}, seed {fit.settings.seed}: {problems.misses(name, fit)}")
    return seconds, fits


@cache
def nlmixr2(name, method):
    return peers.nlmixr2(OPTIONS.rscript, name, method, OPTIONS.cap)


def shown(value, bound=False):
    return ("> " if bound else "") + (f"{value:,.0f}" if value >= 100 else f"{value:.3g}")


def fits():
    """Warm fits with standard errors: seconds, and how many times faster we are."""
    rows, losses, points, ratios = {}, {}, [], []
    for name in OPTIONS.problems:
        model, data = problems.load(name)
        theirs = {method: nlmixr2(name, method) for method in ("focei", "saem")}
        ours = {method: warm_fits(name, method=method) for method in ("is", "focei", "laplace")}
        fastest, focei = min(theirs.values(), key=lambda run: run.seconds), theirs["focei"]
        ratios.append(fastest.seconds / ours["is"][0])
        rows[name] = {
            "exact, s": shown(ours["is"][0]),
            **{f"nlmixr2 {m.upper()}, s": shown(run.seconds, run.capped) for m, run in theirs.items()},
            "exact, times faster": shown(ratios[-1], fastest.capped),
            **{
                f"our {m}, times faster": shown(focei.seconds / ours[m][0], focei.capped)
                for m in ("focei", "laplace")
            },
        }
        found = {"nlmeis": (ours["is"][0], ours["is"][1][0].params)}
        found |= {
            f"nlmixr2 {m.upper()}": (run.seconds, run.params) for m, run in theirs.items() if run.params
        }
        scores = {who: -2 * model.loglike(data, params, tol=0.02).llf for who, (_, params) in found.items()}
        best = (
            problems.exact_answers()[name]["minus_2ll"] if problems.exact_answers() else min(scores.values())
        )
        losses[name] = {who: f"{score - best:.2f}" for who, score in scores.items()}
        points += [(who, name, found[who][0], score - best) for who, score in scores.items()]
    rows["geometric mean"] = {"exact, times faster": shown(np.exp(np.mean(np.log(ratios))))}
    if OPTIONS.plot:
        plot(pd.DataFrame(points, columns=["who", "problem", "seconds", "loss"]))
    return [(rows, "problem"), (losses, "exact -2 log L above its minimum")]


def plot(points):
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    colours = dict(zip(points["who"].unique(), ["tab:blue", "tab:orange", "tab:red"], strict=False))
    markers = dict(zip(OPTIONS.problems, "os^vDP", strict=False))
    for who, name, seconds, loss in points.itertuples(index=False):
        axes.plot(seconds, max(loss, 0.02), markers[name], color=colours[who])
    for who, colour in colours.items():
        axes.plot([], [], color=colour, linewidth=6, label=who)
    for name, marker in markers.items():
        axes.plot([], [], marker, color="grey", label=name)
    axes.set(xscale="log", yscale="log", xlabel="seconds for a warm fit with standard errors")
    axes.set_ylabel("exact -2 log L above its minimum\n(0.02 or less is drawn at 0.02)")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(OPTIONS.plot, dpi=110)


def cold():
    """From the start of a process to the end of its first fit."""
    rows = {}
    for name in OPTIONS.problems[:3]:
        theirs = min(nlmixr2(name, method).cold for method in ("focei", "saem"))
        script = f"import problems; model, data = problems.load({name!r}); model.fit(data)"
        with tempfile.TemporaryDirectory() as folder:
            seconds = []
            for attempt in range(4):
                caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "NLMEIS_CACHE_DIR": f"{folder}/{attempt}"}
                start = time.perf_counter()
                subprocess.run(
                    [sys.executable, "-c", script],
                    env=os.environ | caches,
                    cwd=Path(__file__).parent,
                    check=True,
                )
                seconds.append(time.perf_counter() - start)
        new = np.median(seconds[1:])
        rows[name] = {
            "nlmixr2, s": theirs,
            "new model, s": new,
            "times faster": theirs / new,
            "all caches empty, s": seconds[0],
            "times faster, too": theirs / seconds[0],
        }
    return [(rows, "fresh process")]


def statistical():
    rows = {}
    for name in ("toenail", "epilepsy", "sleepstudy"):
        data = problems.load(name)[1]
        if name == "sleepstudy":
            theirs = timed(
                lambda _, data=data: (
                    smf.mixedlm("DV ~ TIME", data, groups="ID", re_formula="~TIME").fit(reml=False).bse
                )
            )[0]
        else:
            theirs = peers.run_r(OPTIONS.rscript, "lme4.R", [name], OPTIONS.cap, OPTIONS.cap).seconds
        ours = warm_fits(name)[0]
        rows[name] = {"ours, s": ours, "lme4 or statsmodels, s": theirs, "times faster": theirs / ours}
    return [(rows, "problem")]


def linearization():
    """Theophylline beside the fastest peer on small problems, which needs `pip install pynlme`."""
    from pynlme import nlmefit

    data = problems.load("theophylline")[1]
    rows = data[data["EVID"] == 0]
    x = np.column_stack([rows["TIME"], rows["ID"].map(data.groupby("ID")["AMT"].max())])

    def curve(phi, x):
        (ka, cl, v), (time, dose) = phi, x.T
        return dose * ka / (v * ka - cl) * (np.exp(-cl / v * time) - np.exp(-ka * time))

    arguments = x, rows["DV"].to_numpy(), rows["ID"].to_numpy(), None, curve, np.log([1, 2, 25])
    theirs, ((logs, *_), *_) = timed(lambda _: nlmefit(*arguments, ParamTransform=[1, 1, 1]))
    ours, (fit, *_) = warm_fits("theophylline")
    assert np.allclose(np.exp(logs), fit.params[["ka", "cl", "v"]], rtol=0.05)
    row = {"exact, s": ours, "pynlme's linearization, s": theirs, "times faster": theirs / ours}
    return [({"theophylline": row}, "problem")]


def spread():
    """The sd of -2 log L over seeds, with 1,024 draws per subject."""
    rows = {}
    for name in problems.PHARMACOKINETIC:
        model, data = problems.load(name)
        params, seeds = model.fit(data, progress=False).params, range(30 if "oral" in name else 150)
        ours, usual = (
            2
            * np.std(
                [model.loglike(data, params, seed=seed, draws=1024, **options).llf for seed in seeds], ddof=1
            )
            for options in ({}, {"proposal": "laplace", "qmc": False})
        )
        rows[name] = {"ours": ours, "one normal, independent draws": usual, "times smaller": usual / ours}
    return [(rows, "sd of -2 log L")]


def kernel():
    """256 draws for every subject, on one core."""
    rows = {}
    for name, baseline in baselines.INTEGRANDS.items():
        model, data = problems.load(name)
        problem = model._problem(data, model.fit(data, progress=False).params, threads=1)
        (cohort,), params = problem.study.cohorts, dict(zip(model.params.index, problem.x, strict=True))
        z = np.random.default_rng(0).standard_normal((cohort.size, cohort.dim, 256))
        units = np.arange(cohort.size)
        position = cohort.position(problem.x, baselines.TOLERANCE)
        effects = dict(zip(model.effects, (position.factor @ z).swapaxes(0, 1), strict=True))
        theirs, (expected, *_) = timed(baseline(data, cohort.ids, params, effects), 3)
        ours, (found, *_) = timed(lambda _, c=cohort, p=position, u=units, z=z: c.log_integrand(p, u, z))
        assert np.median(np.abs(found / expected - 1)) < 10 * baselines.TOLERANCE
        rows[name] = {
            "ours, ms": 1e3 * ours,
            "NumPy or scalar numba, ms": 1e3 * theirs,
            "times faster": theirs / ours,
        }
    return [(rows, "kernel")]


def threads():
    rows = {}
    for name in ("oral_2cpt", "oral_mm"):
        one, two = (warm_fits(name, threads=count)[0] for count in (1, 2))
        rows[name] = {"one thread, s": one, "two, s": two, "times faster": one / two}
    return [(rows, "threads")]


def forms():
    """Phenobarbital with an estimated weight exponent on clearance."""
    data, size = nl.datasets.load("phenobarbital"), nl.column("WT") / 1.5
    cl, power, eta = nl.param("cl", 0.007, lower=0), nl.param("power", 1.0), nl.effect("cl")
    ways = {
        "inside the exponent": (np.exp(np.log(cl) + power * np.log(size) + eta), nl.lognormal("v", 1.0)),
        "as factors": (cl * size**power * np.exp(eta), nl.lognormal("v", 1.0)),
        "with a parameter that has no effect": (cl * size**power * np.exp(eta), nl.param("v", 1.0, lower=0)),
    }
    rows = {}
    for label, (clearance, volume) in ways.items():
        cp = nl.compartments(cl=clearance, v=volume * nl.column("WT"))
        model = nl.Model(nl.Normal(cp, nl.param("prop", 0.2, lower=0) * cp))
        rows[label] = {"seconds": timed(lambda seed, model=model: model.fit(data, seed=seed))[0]}
    return [(rows, "one model")]


SECTIONS = {
    section.__name__: section
    for section in (fits, cold, statistical, linearization, spread, kernel, threads, forms)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--rscript", type=shlex.split, default=["Rscript"])
    parser.add_argument("--cap", type=float, default=150, help="seconds allowed for one fit by a peer")
    parser.add_argument("--problems", nargs="+", default=problems.PHARMACOKINETIC, help="those for nlmixr2")
    parser.add_argument("--plot", help="where to save the plot of time against error")
    parser.parse_args(namespace=OPTIONS)
    for name in OPTIONS.sections or SECTIONS:
        for rows, title in SECTIONS[name]():
            table = pd.DataFrame.from_dict(rows, orient="index").fillna("").rename_axis(title)
            print(problems.markdown(table), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
