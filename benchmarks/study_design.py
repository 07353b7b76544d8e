"""Does a study turn out as its design foretells?

python benchmarks/study_design.py references|optimization|errors|spread|power [--runs N]
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from planned_studies import KNEE, TIMES, WARFARIN, in_variances, knee, plan, warfarin

import nlmeis as nl

QUIET = {"threads": 1, "progress": False}


def timed(call):
    """The result and its CPU seconds. An earlier call must have compiled the model."""
    began = time.process_time()
    return call(), time.process_time() - began


def references(_):
    cases = {
        "warfarin, fo": (warfarin(), plan(TIMES), "fo", 32, WARFARIN["fo"], 52.44799),
        "warfarin, is": (warfarin(), plan(TIMES), "is", 32, WARFARIN["is"], 52.280),
        "ordinal, is": (*knee(), "is", 127, KNEE, 1.043514),
    }
    for name, (model, table, method, size, expected, logdet) in cases.items():
        options = {"params": model.params, "method": method, "group_size": size, **QUIET}
        model.information(table, tol=0.5, **options)
        found, seconds = timed(lambda: model.information(table, **options))  # noqa: B023
        se, _, ours = in_variances(found)
        yield (
            name,
            {
                "ln det": ours,
                "its error": found.logdet_mc_se,
                "reference": logdet,
                "worst standard error, %": 100 * (se / expected - 1).abs().max(),
                "subjects simulated": found.simulated,
                "CPU s": seconds,
            },
        )


def optimization(runs):
    def optimized(seed):
        model = warfarin(0.5)
        return model.optimize_times(
            plan(TIMES), model.params, windows=(0, 120), group_size=32, seed=seed, **QUIET
        )

    optimized(0)
    found = [timed(lambda: in_variances(optimized(seed).information)[2]) for seed in range(runs or 20)]  # noqa: B023
    return pd.DataFrame(found, columns=["ln det", "CPU s"]).agg(["min", "median", "max"]).iterrows()


def errors(runs):
    """The spread over seeds, as a multiple of the reported Monte Carlo error."""
    found = [
        warfarin().information(plan(TIMES), warfarin().params, seed=seed, **QUIET)
        for seed in range(runs or 50)
    ]
    values = pd.DataFrame([{**each.bse, "ln det": each.logdet} for each in found])
    reported = pd.DataFrame([{**each.bse_mc_se, "ln det": each.logdet_mc_se} for each in found])
    yield "spread / reported", values.std() / np.sqrt((reported**2).mean())


def spread(runs):
    """The sd of the estimates over simulated studies, as a multiple of the expected standard error."""
    for name, times, size, recording in [
        ("8 samples, 32 subjects", TIMES, 32, {}),
        ("4 samples censored at 2, 48 subjects", [1, 6, 48, 96], 48, {"lloq": 2.0}),
    ]:
        model, table = warfarin(), nl.regimen(70, times=times, subjects=size)
        trials = model.simulate(table, replicates=runs or 500, **recording).groupby("REPLICATE")
        fits = [model.fit(trial, **QUIET) for _, trial in trials]
        sds = pd.DataFrame([fit.params for fit in fits]).std()
        ratios = sds / model.information(table, model.params, **recording, **QUIET).bse
        yield name, {**ratios, "fits": len(fits), "converged": sum(fit.converged for fit in fits)}


def power(runs):
    """Of the test that a second drug lowers the clearance by a fifth."""
    model = warfarin().replace(cl=warfarin()["cl"] * nl.param("ratio", 0.8, lower=0) ** nl.column("DRUG"))
    table = nl.regimen(70, times=TIMES, subjects=pd.DataFrame({"DRUG": [0, 1]}))
    options = {"subjects": [24, 48], "replicates": runs or 200, **QUIET}
    return model.power(model.fix(ratio=1), table, model.params, **options).table.iterrows()


if __name__ == "__main__":
    studies = {study.__name__: study for study in (references, optimization, errors, spread, power)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", nl.ConvergenceWarning)
    rows = {name: dict(row) for name, row in studies[arguments.study](arguments.runs)}
    print(pd.DataFrame(rows).T.to_string(float_format="{:.6g}".format))
