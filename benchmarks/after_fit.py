"""Times the public calls and commands on studies of several sizes, in CPU seconds on one thread.

python benchmarks/after_fit.py [--sizes 30 300 3000] [--only REGEX]

Each call gets a fresh copy of the fit, so it reuses nothing but compiled code. Pictures are drawn to PNG. At
the last size, the table also has the process's peak memory (on Linux) and the longest wait for Ctrl-C.
"""

import argparse
import contextlib
import copy
import io
import re
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import problems

import nlmeis as nl
from nlmeis import cli

MODEL = """
import nlmeis as nl
size = nl.column("WT") / 70
cl = nl.lognormal("cl", 6.0, 0.35) * size ** nl.param("cl_wt", 0.75)
cp = nl.compartments(cl=cl, v=nl.lognormal("v", 60.0, 0.25) * size, ka=nl.lognormal("ka", 0.9, 0.5))
model = nl.Model(nl.parts.combined(cp, 0.1, 0.15), correlated=[["cl", "v"]])
"""
exec(MODEL, defined := {})
model, QUIET = defined["model"], {"progress": False}
TARGET, COVARIATES = {"CMIN": (1.5, None), "CMAX": (None, 7)}, ["AGE", "SEX"]
PICTURES = ("gof", "individuals", "effects", "vpc", "convergence", "weights", "laplace_errors", "covariates")


def study(count):
    """Seven oral doses, and eight samples at each subject's own times. About 5% are censored."""
    rng = np.random.default_rng(count)
    people = {"WT": rng.lognormal(4.25, 0.2, count), "AGE": rng.uniform(20, 80, count)}
    people = pd.DataFrame(people).round(1).assign(SEX=np.arange(count) % 2)
    times = [0.5, 2, 6, 11.5, 73, 76, 84, 108]
    table = nl.regimen(200 + 100 * people["SEX"], every=12, doses=7, times=times, subjects=people)
    table["TIME"] += (table["EVID"] == 0) * rng.uniform(-0.25, 0.25, len(table)).round(2)
    return model.simulate(table, seed=1, lloq=0.1, threads=1)[[*table, "DV", "CENS"]]


def jobs(fit, folder):
    """Functions of a fresh fit, by name: those for every size, and those that are many fits."""
    data, params, run, table = fit.data, fit.params, folder / "run", folder / "data.csv"
    people = data.groupby("ID")[["WT", "SEX"]].first()
    steady = nl.regimen(250, every=12, ss=True, times=[2, 12], subjects=people)
    course, visits = nl.regimen(250, every=12, doses=20, times=[48, 96, 240], subjects=people), [48, 96]
    reduced = model.fix(cl_wt=0).fit(data, start=params.drop("cl_wt"), threads=1, **QUIET)
    planned = steady[:3]
    data.to_csv(table, index=False), (folder / "model.py").write_text(MODEL), fit.save(folder / "old.nlmeis")
    some = steady[steady["ID"] % 10 == 0]
    one, uncensored = {"threads": 1, **QUIET}, data.drop(columns="CENS")

    def command(*words):
        with contextlib.redirect_stdout(io.StringIO()):
            assert cli.main(list(map(str, words))) == 0

    def rule(latest, history):
        return np.where(latest["DV"] < 1.5, latest["AMT"] + 50, latest["AMT"])

    return {
        "fit": lambda f: model.fit(data, seed=1, **one),
        "evaluate": lambda f: model.evaluate(data, params, **one),
        "loglike": lambda f: model.loglike(data, params, **one),
        "read_data": lambda f: nl.read_data(table),
        "nca": lambda f: nl.nca(data, window=(0, 12)),
        "save, load": lambda f: (f.save(folder / "new.nlmeis"), nl.load(folder / "new.nlmeis")),
        "summary, parameter_table": lambda f: (f.summary(), f.parameter_table("sandwich")),
        "derive": lambda f: f.derive({"k": model["cl"] / model["v"]}, at={"WT": 70}),
        "compare": lambda f: nl.compare(f, reduced),
        "lr_test": lambda f: f.lr_test(reduced),
        "screen": lambda f: f.screen(COVARIATES),
        "covariate_effects": lambda f: f.covariate_effects(),
        "table": lambda f: f.table(),
        "individuals": lambda f: f.individuals(),
        "predict": lambda f: f.predict(),
        "predict, given": lambda f: f.predict(given=data),
        "predictive_check": lambda f: f.predictive_check(),
        "loo": lambda f: f.loo(**QUIET),
        "laplace_errors": lambda f: f.laplace_errors(),
        "stepping_stones": lambda f: f.stepping_stones(**QUIET),
        "adaptive_proposal": lambda f: f.adaptive_proposal(1),
        "simulate, 100 trials": lambda f: f.simulate(replicates=100, uncertainty=True),
        "simulate, 10 trials with a rule": lambda f: f.simulate(course, 10, rule=rule, visits=visits),
        "simulate, 5 trials, given, uncertain": lambda f: f.simulate(None, 5, given=data, uncertainty=True),
        "exposure, 100 replicates": lambda f: f.exposure(steady, replicates=100),
        "exposure, given": lambda f: f.exposure(window=(72, 84), given=data),
        "attainment": lambda f: f.attainment(steady, TARGET),
        "attainment, uncertain": lambda f: f.attainment(steady, TARGET, uncertainty=True),
        "attainment, one patient, uncertain": lambda f: f.attainment(
            planned, TARGET, given=data[data["ID"] == 1], uncertainty=True
        ),
        "choose_dose, 4 amounts, every tenth subject": lambda f: f.choose_dose(
            some, [100, 200, 300, 400], TARGET, given=data[data["ID"] % 10 == 0]
        ),
        "information": lambda f: model.information(data, params, **one),
        'information, "fo"': lambda f: model.information(uncensored, params, "fo", **one),
        **{
            f"plot_{name}": lambda f, name=name: getattr(f, f"plot_{name}")()._repr_png_()
            for name in PICTURES
        },
        "plot_regimens": lambda f: f.plot_regimens(course)._repr_png_(),
        "plot_data": lambda f: nl.plot_data(data)._repr_png_(),
        "plot_forest": lambda f: nl.plot_forest(f, reduced)._repr_png_(),
        "write_tables": lambda f: f.write_tables(run, overwrite=True),
        "write_nonmem": lambda f: nl.write_nonmem(f, folder / "run1", overwrite=True),
        "report": lambda f: f.report(folder / "report.html", overwrite=True, **QUIET),
        "nlmeis fit": lambda f: command(
            "fit", folder / "model.py", table, "--out", run, "--overwrite", "--threads=1"
        ),
        "nlmeis compare": lambda f: command("compare", *[folder / "old.nlmeis"] * 2),
    }, {
        "bootstrap, 20 replicates": lambda f: f.bootstrap(20, **QUIET),
        "profile, one parameter": lambda f: f.profile("cl_wt", **QUIET),
        "sir": lambda f: f.sir(**QUIET),
        "posterior": lambda f: model.posterior(data, model.weak_prior(), **one),
        "select_covariates": lambda f: f.select_covariates(COVARIATES, **QUIET),
        "full_model": lambda f: f.full_model(COVARIATES, **QUIET),
        "frem": lambda f: f.frem(COVARIATES, **QUIET),
        "optimize_times": lambda f: model.optimize_times(uncensored[:18], params, windows=(0, 120), **one),
        "power": lambda f: model.power(reduced.model, data, params, **one),
    }


def measured(job, fit):
    """A timer's signal is handled when Ctrl-C would be, so the longest gap between two is the wait."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again
    fresh, moments = copy.copy(fit), [time.process_time()]
    signal.signal(signal.SIGPROF, lambda *_: moments.append(time.process_time()))
    signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
    job(fresh)
    signal.setitimer(signal.ITIMER_PROF, 0)
    moments.append(time.process_time())
    row = {"s": moments[-1] - moments[0], "wait, s": np.diff(moments).max()}
    with contextlib.suppress(OSError):
        row["peak MB"] = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[30, 300, 3000])
    parser.add_argument("--only", default="")
    options, found = parser.parse_args(), {}
    for size in options.sizes:
        fit = model.fit(study(size), threads=1, **QUIET)
        with tempfile.TemporaryDirectory() as folder:
            (usual, many), first = jobs(fit, Path(folder)), size == options.sizes[0]
            for name, job in (usual | many if first else usual).items():
                if name == "fit" or re.search(options.only, name):
                    row = measured(job, fit)
                    if first and row["s"] < 4:  # much of that may have been compiling
                        row = measured(job, fit)
                    found.setdefault(name, {}).update({f"{size:,} subjects, s": row.pop("s")} | row)
    table = (
        pd.DataFrame(found)
        .T.rename_axis("call")
        .sort_index(axis=1, key=lambda x: ~x.str.contains("subj"), kind="stable")
    )
    table["fits, at the first size"] = table.iloc[:, 0] / table.iloc[0, 0]
    print(problems.markdown(table.astype(object).fillna("")))


if __name__ == "__main__":
    main()
