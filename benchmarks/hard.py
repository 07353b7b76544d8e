"""Warm default fits of the hard problems, each in its own process, beside another checkout of the package.

python benchmarks/hard.py [--against FOLDER] [--cap SECONDS] [--study SEED] [NAME ...]

Seconds are CPU seconds on one thread, which a busy machine disturbs least. Textbook problems work too.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

TEN = (
    *("items", "covariates", "block", "neutropenia", "occasions", "growth", "nimotuzumab"),
    *("long_course", "binding", "survival"),
)


def fit_once(name, study):
    import hard_problems
    import problems

    model, data = (problems if hasattr(problems, name) else hard_problems).load(name)
    if study is not None:
        truth = json.loads((hard_problems.FOLDER / "truth.json").read_text("utf-8"))[name]
        data = model.simulate(data, truth, seed=study)[data.columns]
    model.loglike(data[data.ID.iloc[0] == data.ID], draws=32)  # compiles
    if hasattr(problems, name):
        model.fit(data, seed=1, threads=1, progress=False)
    print(flush=True)  # the clock of the cap starts
    start, seeds = time.process_time(), range(3 if hasattr(problems, name) else 1)
    fit, *_ = (model.fit(data, seed=seed, threads=1, progress=False) for seed in seeds)
    seconds = (time.process_time() - start) / len(seeds)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        json.dumps(
            {"seconds": seconds, "MB": megabytes, "-2 log L": -2 * fit.llf, "converged": fit.converged}
        )
    )


def timed(name, checkout, cap, study=None):
    """A fit that fails, or passes the cap, has no time."""
    command = [sys.executable, __file__, "--once", name, *[f"--study={study}"] * (study is not None)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, bufsize=0) as child:
        child.stdout.readline()
        try:
            return json.loads(child.communicate(timeout=cap)[0])
        except (subprocess.TimeoutExpired, json.JSONDecodeError):
            child.kill()
            return {"seconds": float("nan"), "converged": False}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=TEN)
    parser.add_argument("--against", help="a checkout of another commit")
    parser.add_argument("--cap", type=float, default=150.0)
    parser.add_argument("--study", type=int, help="fit another study of the design, simulated with this seed")
    parser.add_argument("--once", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        fit_once(options.once, options.study)
    else:
        rows = {}
        for name in options.names:
            rows[name] = row = timed(name, Path(__file__).resolve().parents[1], options.cap, options.study)
            if options.against:
                other = timed(name, options.against, options.cap)
                row |= {f"other {key}": value for key, value in other.items()}
                row["times faster"] = other["seconds"] / row["seconds"]
            print(name, row, file=sys.stderr)
        print(pd.DataFrame(rows).T.to_string())
