"""Goes past each limit that the manual states, under a cap on memory, and times the refusal. For Linux.

python benchmarks/limits.py
"""

import functools
import re
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
import problems

import nlmeis as nl

ROOM = 2**30  # bytes of address space, beyond what the process has before


def normal(mean, **parts):
    return nl.Model(nl.Normal(mean, nl.param("sd", 1.0, lower=0)), **parts)


def chain(count):
    states = nl.states(" ".join(f"a{i}" for i in range(count)))
    return normal(states[0], odes={state: -nl.param("k", 0.1) * state for state in states})


def summed(part, count):
    return np.sum([part(k) for k in range(count)])


def nested(function, depth):
    return functools.reduce(lambda x, _: function(x), range(depth), nl.param("a", 1.0))


def cases():
    data, huge = nl.datasets.load("theophylline"), 10**5
    cp = nl.compartments(cl=nl.lognormal("cl", 2.7), v=nl.lognormal("v", 30), ka=1.5)
    model = normal(cp)
    rows = pd.DataFrame({"ID": 1, "TIME": np.arange(5000), "DV": 1.0, "K": np.arange(5000)})
    fit, crowd, target = model.fit(data), nl.regimen(1, times=[1], subjects=5000), {"AUC": (0, 1)}
    long = nl.regimen(1, 1, 10**6, times=[10**6])
    spells = pd.DataFrame({"ID": range(5000), "TIME": 1, "DV": 0})
    stacked = nl.regimen(1, 1, 10**6, times=[10**6], subjects=5000)

    def repeated(rate):
        return nl.Model(nl.TimeToEvent(nl.param("rate", rate), repeated=True))

    def fitted(mean, **options):
        return normal(mean).fit(rows.assign(ID=rows["K"] // 2500, SITE=rows["K"] // 2500), **options)

    return {
        "states": lambda: chain(2000).predict(data),
        "effects": lambda: fitted(summed(lambda k: nl.effect(f"e{k}", 1), 1000)),
        "effects of a subject": lambda: fitted(nl.effect("e", 1, per="K")),
        "effects of a site": lambda: fitted(summed(lambda k: nl.effect(f"e{k}", 1, level="SITE"), 7)),
        "effects under quadrature": lambda: fitted(
            summed(lambda k: nl.effect(f"e{k}", 1) * nl.time**k, 20), method="quadrature"
        ),
        "free parameters": lambda: fitted(summed(lambda k: nl.param(f"p{k}", 1), 1500)),
        "columns of a formula": lambda: nl.linear("C(K)", rows),
        "columns of an interaction": lambda: nl.linear(
            "C(A) * C(B) * C(D)", rows.assign(A=rows["K"] % 97, B=rows["K"] % 89, D=rows["K"] % 83)
        ),
        "operations": lambda: fitted(summed(lambda k: np.exp(nl.param("a", 1) * (k + 2)), 1500)),
        "depth": lambda: fitted(nested(lambda x: x * nl.time + 1, 5000)),
        "remembered values": lambda: fitted(nl.param("a", 1) * summed(lambda k: nl.previous(nl.dv + k), 500)),
        "ADDL": lambda: model.predict(long.assign(ADDL=long["ADDL"] * 1000)),
        "events of a table": lambda: model.predict(stacked),
        "events before a window": lambda: fit.exposure(stacked.query("EVID == 1"), (10**6, 10**6 + 1)),
        "rows of a regimen": lambda: nl.regimen(1, times=range(1000), subjects=10**6),
        "replicates": lambda: fit.simulate(replicates=10**9),
        "replicates of a check": lambda: fit.predictive_check(10**9),
        "replicates of a table": lambda: fit.table(10**9),
        "replicates of a bootstrap": lambda: fit.bootstrap(10**9),
        "simulated rows": lambda: fit.simulate(crowd, huge, uncertainty=True),
        "simulated rows under a rule": lambda: fit.simulate(long, 1000, rule=max, visits=[1]),
        "simulated doses": lambda: fit.simulate(long, 1000),
        "exposures": lambda: fit.exposure(crowd, replicates=huge, uncertainty=True),
        "windows": lambda: fit.exposure(crowd, np.arange(20_000).reshape(-1, 2)),
        "subjects of an attainment": lambda: fit.attainment(crowd, target, replicates=huge, uncertainty=True),
        "draws of a choice": lambda: fit.choose_dose(crowd, [1, 2], target, replicates=huge),
        "curves of a picture": lambda: fit.plot_regimens(crowd, replicates=huge),
        "subjects of a power": lambda: fit.power(model.fix(cl=3), subjects=10**9),
        "rows of a simulated trial": lambda: fit.power(
            model.fix(cl=3), subjects=10**6, replicates=1, tol=0.5
        ),
        "repeated events of a subject": lambda: repeated(1e9).simulate(spells),
        "repeated events of all": lambda: repeated(9000).simulate(spells, replicates=100),
        "draws of a fit": lambda: model.fit(data, draws=10**12),
        "draws of a posterior": lambda: model.posterior(data, model.weak_prior(), 10**12),
        "draws of a resampling": lambda: fit.sir(10**12),
        "draws of a subject": lambda: fit.individuals(draws=10**12),
        "draws of stepping stones": lambda: fit.stepping_stones(draws=10**12),
        "draws of a sample": lambda: nl.sampling.sample(np.sum, nl.sampling.Normal(np.zeros(100)), 10**8),
        "strata": lambda: fit.predictive_check(by=["ID", "TIME", "DV"]),
        "panels": lambda: fit.plot_regimens(dict.fromkeys(range(1000), crowd)),
    }


def refusal(job):
    start = time.process_time()
    try:
        outcome = f"NOT REFUSED: {type(job()).__name__}"
    except (nl.DataError, nl.ModelError) as error:
        outcome = " ".join(str(error).split())[:100]
    except (MemoryError, RecursionError) as error:
        outcome = f"NOT REFUSED: {type(error).__name__}"
    return {"CPU s": time.process_time() - start, "outcome": outcome}


if __name__ == "__main__":
    jobs = cases()
    size = 1024 * int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    resource.setrlimit(resource.RLIMIT_AS, (size + ROOM,) * 2)
    found = pd.DataFrame.from_dict({name: refusal(job) for name, job in jobs.items()}, orient="index")
    print(problems.markdown(found.rename_axis("limit")))
