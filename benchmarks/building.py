"""Measures screening and the searches. The tables in docs/building.md come from it.

python benchmarks/building.py null [STUDIES] [SEED] [DESIGN ...]  screening's p-values with no true relation
python benchmarks/building.py recovery [STUDIES] [SEED]  select_model on simulated studies
python benchmarks/building.py datasets [NAME ...]    select_model beside each data set's usual model
python benchmarks/building.py stepwise               PsN's search of phenobarbital
python benchmarks/building.py exhaustive             pyDarwin's 64 models; needs ../shared/nonmem
"""

import os
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import problems
from scipy import stats

import nlmeis as nl
from nlmeis.building.structure import PARAMETERS
from nlmeis.results.record import faults

QUIET = {"threads": 1, "progress": False}
DARWIN = Path(__file__).parents[2] / "shared/nonmem/pyDarwin/examples/NONMEM/user/Example1/dataExample1.csv"
COVARIATES = {
    "theophylline": ["WT"],
    "warfarin_pk": ["WT", "AGE", "SEX"],
    "phenobarbital": ["WT", "APGR"],
    "mavoglurant": ["WT", "AGE", "SEX", "HT"],
    "oral_2cpt": [],
}


def cpu_seconds():
    """With those of the child processes that compile large models."""
    return time.process_time() + os.times().children_user + os.times().children_system


def timed(function, *args, **options):
    began = cpu_seconds()
    return function(*args, **options), cpu_seconds() - began


def design(subjects, times, amounts=(100.0,)):
    """`times` broadcasts to (subjects, samples)."""
    times = np.sort(np.broadcast_to(times, (subjects, np.shape(times)[-1])), axis=1)
    table = pd.DataFrame({"ID": np.arange(subjects).repeat(1 + times.shape[1])})
    table["TIME"] = np.column_stack([np.zeros(subjects), times]).ravel()
    return table.assign(AMT=(table["TIME"] == 0) * np.resize(amounts, subjects)[table["ID"]])


def null(studies=100, first=1000, *designs):
    """The weight of a correlation's normal approximation was chosen on the seeds below 400."""
    cp = nl.compartments(ka=nl.lognormal("ka", 1.2, 0.5), cl=nl.lognormal("cl", 4), v=nl.lognormal("v", 30))
    rich = nl.Model(nl.parts.proportional(cp, 0.15))
    cl, v = nl.lognormal("cl", 4, 0.24), nl.lognormal("v", 30, 0.16)
    sparse = nl.Model(
        nl.parts.proportional(nl.compartments(ka=nl.param("ka", 1.2, lower=0), cl=cl, v=v), 0.3)
    )
    typical = {"ka": 1.2, "cl": 4, "v": 30, "q": 6, "vp": 60}
    cp = nl.compartments(**{name: nl.lognormal(name, value, 0.4) for name, value in typical.items()})
    blocks = nl.Model(nl.parts.proportional(cp, 0.1), correlated={("cl", "v"): 0.6, ("q", "vp"): 0.9})
    for label, model, subjects in (("rich", rich, 12), ("sparse", sparse, 200), ("blocks", blocks, 40)):
        if designs and label not in designs:
            continue
        tables, shrinkage, seconds = [], [], []
        for seed in range(int(first), int(first) + int(studies)):
            rng = np.random.default_rng(seed)
            times = (
                rng.uniform([0.3, 3], [3, 8], (subjects, 2)) if model is sparse else [0.5, 1, 2, 4, 8, 12, 24]
            )
            times = [*times, 36, 48] if model is blocks else times
            people = pd.DataFrame({"WT": rng.lognormal(4.2, 0.2, subjects), "X": rng.normal(size=subjects)})
            people["SEX"] = rng.permutation(subjects) % 2
            data = model.simulate(design(subjects, times), seed=seed, progress=False).join(people, on="ID")
            fit, fitting = timed(model.fit, data, **QUIET)
            if fit.converged:
                table, screening = timed(fit.screen, list(people))
                tables += [table, fit.screen([], correlations=True)]
                shrinkage.append(fit.shrinkage)
                seconds.append(screening / fitting)
        found = pd.concat(tables).dropna()
        print(f"{label}: {len(seconds)} fits, screening over fitting", end=" ")
        print(f"{np.median(seconds):.2f} (median), below 1 in {np.mean(np.less(seconds, 1)):.0%}")
        print("  shrinkage", pd.DataFrame(shrinkage).mean().round(2).to_dict())
        for kind, p in found["pvalue"].groupby(
            np.where(found["form"] == "correlation", "correlations", "covariates")
        ):
            rates = ", ".join(f"{(p < alpha).mean():.3f} below {alpha}" for alpha in (0.01, 0.05, 0.5))
            print(f"  {kind}: {len(p)} tests, {rates}; KS p = {stats.kstest(p, 'uniform').pvalue:.2f}")


def simulated(seed):
    """A model of random structure, its description, and a study of 30 subjects with 13 samples each."""
    rng = np.random.default_rng(seed)
    route = rng.choice(["bolus", "infusion", "first order", "lag", "zero order", "transit"])
    count, saturable = rng.choice([1, 2, 3], p=[0.45, 0.45, 0.1]), rng.random() < 0.2
    error, correlated = rng.choice(["proportional", "combined", "additive", "lognormal"]), rng.random() < 0.3
    count = min(count, 2) if saturable or route not in ("bolus", "infusion") else count

    def varying(name, typical, chance=1.0):
        typical *= rng.lognormal(0, 0.2)
        return (
            nl.lognormal(name, typical, rng.uniform(0.2, 0.4))
            if rng.random() < chance
            else nl.param(name, typical, 0)
        )

    own = {"v": varying("v", 25)} | ({"vmax": varying("vmax", 15)} if saturable else {"cl": varying("cl", 4)})
    for (q, volume), sizes in zip(
        [("q", "vp"), ("q2", "vp2")][: count - 1], [(15, 40), (2, 80)], strict=False
    ):
        own |= {q: varying(q, sizes[0], 0.3), volume: varying(volume, sizes[1], 0.3)}
    own |= {"ka": varying("ka", 1.5, 0.8)} if route in ("first order", "lag", "transit") else {}
    timing = {"lag": varying("lag", 0.35, 0)} if route == "lag" else {}
    timing |= {"duration": varying("duration", 1.8, 0.5)} if route == "zero order" else {}
    more = {"correlated": [["vmax" if saturable else "cl", "v"]] * bool(correlated)}
    if saturable or route == "transit":
        depot, central, peripheral = nl.states("depot central peripheral")
        cp, odes, inflow = central / own["v"], {}, 0
        if route == "transit":
            inflow, odes, _ = nl.parts.transit(int(rng.integers(2, 5)), varying("mtt", 1))
        if "ka" in own:
            odes[depot], inflow = inflow - own["ka"] * depot, own["ka"] * depot
        loss = (
            nl.parts.michaelis_menten(cp, own["vmax"], varying("km", 3, 0)) if saturable else own["cl"] * cp
        )
        exchange = {peripheral: own["q"] * (cp - peripheral / own["vp"])} if count > 1 else {}
        odes |= {central: inflow - loss - sum(exchange.values())} | exchange
        more |= {"odes": odes, "dosing": {next(iter(odes)): nl.Dosing(**timing)} if timing else None}
    else:
        cp = nl.compartments(**own, **timing)
    sizes = {"proportional": [0.12], "combined": [0.05, 0.12], "additive": [0.1]}
    if error == "lognormal":
        observed = nl.LogNormal(cp, nl.param("sd", 0.2, lower=0))
    else:
        observed = getattr(nl.parts, error)(cp, *sizes[error])
    model = nl.Model(observed, **more)
    # Before the lag the prediction is 0, which has no such error.
    first = 0.7 if route == "lag" and error in ("proportional", "lognormal") else 0.25
    table = design(30, [first, first + 0.25, 1.2, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 36], (50.0, 100.0, 200.0))
    if route in ("infusion", "zero order"):
        table["RATE"] = (table["AMT"] > 0) * (-2 if route == "zero order" else table["AMT"])
    values = {name: 0.6 for name in model.params.index if name.startswith("corr_")}
    words = [f"{count} cpt", route, *["saturable"] * int(saturable), error, *["correlated"] * int(correlated)]
    return model, ", ".join(words), model.simulate(table, values, seed=seed, progress=False)[[*table, "DV"]]


def kinetics(fit):
    """What tells one structure from another, without the error and the effects."""
    return {name for name in fit.params.index if name in PARAMETERS}, len(fit.model.states)


def recovery(studies=100, first=200):
    """A study counts if the selection's criterion is at most the true model's, within Monte Carlo error.

    The search was tuned on the seeds below 200. Each study prints its line as it ends, so a stopped run goes
    on with a later `first`.
    """
    rows = []
    for seed in range(int(first), int(first) + int(studies)):
        model, words, data = simulated(seed)
        truth = model.fit(data, **QUIET)
        table = data.drop(columns=["RATE"] * ("zero order" in words))
        found, seconds = timed(nl.select_model, table, **QUIET)
        gap, same = found.best.bic - truth.bic, kinetics(found.best) == kinetics(truth)
        hit = gap < 0.1 + 6 * np.hypot(truth.llf_se, found.best.llf_se)
        rows.append({"hit": hit, "same": same, "fits": found.fits, "seconds": seconds})
        words += f" (true model: {faults(truth)})" * bool(faults(truth))
        print(f"{seed}: {'hit' if hit else 'MISS'}; {words}; BIC {gap:+.1f}; ", end="")
        print(f"{'the same' if same else 'other'} kinetics; {found.fits} fits; {seconds:.1f} s", flush=True)
        if not hit:
            print(truth.params.round(2).to_dict(), found.best.params.round(2).to_dict(), sep="\n")
            print(
                found.runs[["parent", "change", "criterion", "accepted", "note"]].to_string(max_colwidth=60)
            )
    table = pd.DataFrame(rows)
    print(f"{table['hit'].sum()} of {len(table)}; {table['same'].sum()} have the true kinetics")
    print(table[["fits", "seconds"]].agg(["min", "median", "mean", "max"]).round(1))


def mavoglurant():
    """Two compartments with effects on all, and an error on the log scale."""
    data = nl.datasets.load("mavoglurant")
    data.loc[data.groupby("ID")["TIME"].diff() < 0, "EVID"] = 4
    starts = {"cl": 35, "v": 60, "q": 40, "vp": 100}
    cp = nl.compartments(**{name: nl.lognormal(name, value / 1000) for name, value in starts.items()})
    return nl.Model(nl.LogNormal(cp, nl.param("sd", 0.3, lower=0))), data


def datasets(*names):
    for name in names or COVARIATES:
        model, data = mavoglurant() if name == "mavoglurant" else problems.load(name)
        found, seconds = timed(nl.select_model, data, COVARIATES[name], **QUIET)
        print(
            f"{name}: BIC {found.best.bic:.1f}, the usual model's {model.fit(data, **QUIET).bic:.1f};",
            end=" ",
        )
        print(f"{len(found.runs)} models, {found.fits} fits, {seconds:.0f} s")
        print("  " + "; ".join(found.runs["change"][found.runs["accepted"]]))
        print(" ", *found.best.params.index, found.selected, flush=True)


def stepwise():
    cp = nl.compartments(cl=nl.lognormal("cl", 0.01), v=nl.lognormal("v", 1))
    model, forms = nl.Model(nl.parts.additive(cp, 2)), {"WT": "linear", "APGR": "categorical"}
    for method in ("focei", "is"):
        fit = model.fit(nl.datasets.load("phenobarbital"), method, **QUIET)
        found, seconds = timed(fit.select_covariates, list(forms), forms=forms, **QUIET)
        print(f"{method}: {found.fits} fits, {seconds:.1f} s")
        print(found.runs[["parent", "change", "ofv", "drop", "mc_error", "accepted"]].round(3))


def exhaustive():
    weight, models = nl.column("WTKG") / 70, {}
    for choices in product([0, 1], repeat=6):
        v_weight, cl_weight, v_sex, ka_varies, lagged, combined = choices
        v = nl.lognormal("v", 500) * (weight ** nl.param("v_WT", 0.5) if v_weight else 1)
        v *= np.exp(nl.param("v_sex", 0) * nl.column("GENDER")) if v_sex else 1
        cl = nl.lognormal("cl", 100) * (weight ** nl.param("cl_WT", 0.5) if cl_weight else 1)
        ka = nl.lognormal("ka", 2) if ka_varies else nl.param("ka", 2, lower=0)
        cp = 1000 * nl.compartments(cl=cl, v=v, ka=ka, lag=nl.param("lag", 0.1, lower=0) if lagged else None)
        error = nl.parts.combined(cp, 10, 0.3) if combined else nl.parts.additive(cp, 10)
        models["".join(map(str, choices))] = nl.Model(error)
    found, seconds = timed(
        nl.select_model, DARWIN, models=models, criterion=10, columns={"DV": "IOBS"}, **QUIET
    )
    print(
        found.runs.nsmallest(4, "criterion")[["name", "ofv", "parameters", "criterion", "accepted", "note"]]
    )
    print(f"{found.fits} fits, {seconds:.1f} s\n{found.best.params}")


if __name__ == "__main__":
    pd.set_option("display.width", 200, "display.max_rows", 200)
    benchmarks = (null, recovery, datasets, stepwise, exhaustive)
    {run.__name__: run for run in benchmarks}[sys.argv[1]](*sys.argv[2:])
