"""How a fit's cost grows with the model, and what threads and warm starts save.

python benchmarks/costs.py [parameters] [occasions] [threads] [warm]

The studies are simulated here. Seconds are CPU seconds on one thread, except in `threads`.
"""

import sys
import time
from unittest.mock import patch

import hard_problems
import numpy as np
import pandas as pd
import problems
import scale

from nlmeis.binding import cohort
from nlmeis.estimation.parallel import workers

QUIET = {"threads": 1, "progress": False}


def cpu_seconds(function, *args, **options):
    began = time.process_time()
    result = function(*args, **QUIET | options)
    return time.process_time() - began, result


def simulated_fit(model, design):
    data = model.simulate(design.reset_index(drop=True), seed=1)[[*design.columns, "DV"]]
    model.loglike(data[data.ID == 0], draws=32)  # compiles
    seconds, fit = cpu_seconds(model.fit, data)
    return {"parameters": len(fit.params), "seconds": seconds, "converged": fit.converged}


def parameters():
    """1,500 subjects with ever more covariates, and 150 with ever more graded items at four visits."""
    rows, table = {}, scale.design((0.5, 1, 2, 4, 8, 24), subjects=1500)
    for count in (60, 125, 250, 500):
        values = pd.DataFrame(np.random.default_rng(count).normal(size=(1500, count))).add_prefix("X")
        rows[f"{count} covariates"] = simulated_fit(hard_problems.covariates(count), table.join(values, "ID"))
    for count in (15, 30, 60, 125):
        index = pd.MultiIndex.from_product([range(150), range(4), range(count)], names=["ID", "TIME", "DVID"])
        rows[f"{count} items"] = simulated_fit(hard_problems.items(count), index.to_frame(index=False))
    return pd.DataFrame(rows).T.rename_axis("model")


def occasions():
    """50 subjects with three samples on each occasion, whose clearance varies between occasions."""
    rows, model = {}, scale.twenty_effects()[0]
    for count in (6, 12, 25, 50):
        days = 24.0 * np.arange(count)
        table = scale.design((days[:, None] + [1, 6, 23]).ravel(), days, 50)
        rows[count] = simulated_fit(model, table.assign(OCC=table["TIME"] // 24))
    return pd.DataFrame(rows).T.rename_axis("occasions")


def threads():
    """The best speed-ups hold if every piece of work that threads share ran with no interference."""
    model, rounds = scale.oral(), []
    table = model.simulate(scale.design(scale.TIMES, subjects=10_000).reset_index(drop=True), seed=1)
    studies = {name: hard_problems.load(name) for name in ("neutropenia", "block")}
    studies |= {"oral_mm": problems.load("oral_mm"), "10,000 subjects": (model, table)}

    def clocked(function, items, threads):
        """One item after another. What a worker would do on its own stays part of its item."""
        if threads == 1 or len(items) < 2:
            return [function(item) for item in items]
        results, seconds, before = [], [], len(rounds)
        for item in items:
            began = time.perf_counter()
            results.append(function(item))
            seconds.append(time.perf_counter() - began)
        rounds[before:] = [seconds]
        return results

    def timed(model, data, threads):
        began = time.perf_counter()
        model.fit(data, threads=threads, progress=False)
        return time.perf_counter() - began

    rows = {}
    for name, (model, data) in studies.items():
        model.loglike(data[data.ID.iloc[0] == data.ID], draws=32)  # compiles
        alone = timed(model, data, 1)
        rows[name] = {"seconds": alone, "two threads": alone / timed(model, data, 2)}
        for cores in (16, 64):
            rounds.clear()
            with patch.object(cohort, "in_threads", clocked), patch.object(workers, "in_threads", clocked):
                whole = timed(model, data, cores)
            serial = whole - sum(map(sum, rounds))
            least = serial + sum(max(sum(pieces) / cores, *pieces) for pieces in rounds)
            rows[name] |= {"serial %": 100 * serial / whole, f"at best on {cores}": whole / least}
    return pd.DataFrame(rows).T.rename_axis("study")


def warm():
    """Each as a share of a default fit from the stated start."""
    rows = {}
    for name in ("theophylline", "warfarin_pkpd", "oral_2cpt", "oral_mm", "neutropenia"):
        model, data = (problems if hasattr(problems, name) else hard_problems).load(name)
        model.fit(data, max_time=2, **QUIET)  # compiles
        cold, fit = cpu_seconds(model.fit, data)
        first = fit.params.index[0]
        neighbour = model.fix(**{first: fit.params[first] + 2 * fit.bse[first]})
        began = time.process_time()
        fit.bootstrap(6, progress=False)
        rows[name] = {
            "bootstrap replicate": (time.process_time() - began) / 6 / cold,
            "one parameter fixed": cpu_seconds(neighbour.fit, data, start=fit)[0] / cold,
        }
    return pd.DataFrame(rows).T.rename_axis("problem")


if __name__ == "__main__":
    sections = {section.__name__: section for section in (parameters, occasions, threads, warm)}
    for name in sys.argv[1:] or sections:
        print(problems.markdown(sections[name]()), end="\n\n", flush=True)
