"""The public NONMEM runs in ../shared/nonmem: NONMEM's objective reproduced, and then each exact fit.

python benchmarks/nonmem_runs.py [--seconds 120] [--only reproduce|fit] [name ...]
"""

import argparse
import json
import re
import time
import warnings
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

import nlmeis as nl
from nlmeis import read_nonmem
from nlmeis.nonmem.results import FINAL, in_our_names, read_ext
from nlmeis.nonmem.tables import run_values

FOLDER = Path(__file__).parents[2] / "shared" / "nonmem"
INDEX = json.loads((FOLDER / "index.json").read_text("utf-8")) if FOLDER.exists() else []
RUNS = {run["name"]: run for run in (INDEX["runs"] if isinstance(INDEX, dict) else INDEX)}


def load(name):
    entry = RUNS[name]
    return read_nonmem(
        FOLDER / entry["control"], None if entry["data_path_resolves"] else FOLDER / entry["data"]
    )


def from_listing(text):
    """The final estimates by their names in an .ext file, to the listing's three digits."""
    text = text.partition("FINAL PARAMETER ESTIMATE")[2]
    number, row = r"-?\d\.\d\dE[+-]\d\d", {}
    for name in ("THETA", "OMEGA", "SIGMA"):
        section = re.split(r"(?:OMEGA|SIGMA) - ", text.partition(f" {name} - ")[2])[0]
        labels = (f"THETA{k}" for k in range(1, 99))
        if name != "THETA":
            labels = (f"{name}({j + 1},{k + 1})" for j, k in zip(*np.tril_indices(30), strict=True))
        row |= dict(zip(labels, map(float, re.findall(number, section)), strict=False))
    return row


def reported_values(name, run):
    """NONMEM's estimates, also where its files lie in another folder or only its listing has them."""
    paths = {path.suffix: path for path in (FOLDER / path for path in RUNS[name]["results"])}
    if run.estimates is not None or not run.steps.estimates:
        return run.model.params if run.estimates is None else run.estimates
    if ".ext" in paths:
        row = read_ext(paths[".ext"], 1).rows[FINAL]
    else:
        row = from_listing(paths[".lst"].read_text("latin-1"))
    return in_our_names(row, run.translation.parameters.layout(), run.model.spec)


def objective(run, values):
    """NONMEM's, by the run's own method. It leaves out the constants of normal rows and of a normal prior."""
    options = dict(run.options)
    penalty = sum(
        -2 * prior.logpdf(values[list(key)])
        if isinstance(key, tuple)
        else ((values[key] - prior.mean()) / prior.std()) ** 2
        for key, prior in options.pop("prior", {}).items()
    )
    scored = (run.data.get("MDV", 0 * run.data["ID"]) == 0) & (run.data.get("CENS", 0) == 0)
    constant = np.log(2 * np.pi) * run.model.spec.endpoints_of(nl.Normal).all() * scored.sum()
    return -2 * run.model.loglike(run.data, values, method=run.method, **options).llf - constant + penalty


def pred_error(name, run, values):
    """The largest relative difference from a PRED that NONMEM has tabled for every row, or NaN."""
    names = {table.name for table in run.translation.tables}
    for path in (FOLDER / path for path in RUNS[name]["results"] if Path(path).name in names):
        lines = [line for line in path.read_text("latin-1").splitlines() if not line.startswith("TABLE")]
        theirs = pd.read_csv(StringIO("\n".join(map(str.strip, lines))), sep=r"[\s,]+", engine="python")
        theirs = pd.to_numeric(theirs.get("PRED", pd.Series()), errors="coerce").dropna().to_numpy()
        if len(theirs) == len(run.data):
            options = {key: x for key, x in run.options.items() if key != "prior"}
            method = "laplace" if run.method == "is" else run.method
            ours = run_values(run.translation, run.model.evaluate(run.data, values, method, **options))[
                "PRED"
            ]
            return np.max(np.abs(ours - theirs) / (np.abs(theirs) + 1e-4 * np.abs(theirs).max()))
    return np.nan


def reproduced(name, run):
    """At NONMEM's estimates."""
    entry, values, names = RUNS[name], reported_values(name, run), {}
    exec(run.script(), names)
    llfs = [
        model.loglike(data, values, draws=64, **{k: x for k, x in options.items() if k != "prior"}).llf
        for model, data, options in [
            (run.model, run.data, run.options),
            (names["model"], names["data"], names["options"]),
        ]
    ]
    found = {"script off by": 2 * (llfs[1] - llfs[0]), "PRED off by": pred_error(name, run, values)}
    if re.fullmatch(r"(First Order|Laplacian)[\w ()]*", entry["method"]) and "level" not in name:
        found["objective off by"] = objective(run, values) - entry["objective"]
    return found


def fitted(name, run, seconds):
    """The exact fit from the initial estimates, against the exact likelihood at NONMEM's, times any prior."""
    values, began = reported_values(name, run), time.process_time()
    fit = run.model.fit(run.data, max_time=seconds, progress=False, **run.options)
    found = {"converged": fit.converged, "CPU s": time.process_time() - began, "OFV": fit.ofv}
    try:
        theirs = run.model.loglike(run.data, values, **run.options)
    except nl.ModelError as error:
        print("At NONMEM's estimates:", error)
        return found
    prior = fit.log_prior - fit.prior.log_density(fit.spec, fit.spec.values(values)) if fit.prior else 0
    found |= {"gain": 2 * (fit.llf - theirs.llf + prior), "MC error": 2 * np.hypot(fit.llf_se, theirs.llf_se)}
    print(*fit.estimate.problems, sep="\n", end="\n" * bool(fit.estimate.problems))
    return found | {"largest move / se": ((fit.params - values) / fit.bse).abs().max()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=[name for name in RUNS if not re.search("design|^sim", name)]
    )
    parser.add_argument("--seconds", type=float, default=120, help="the most for one fit")
    parser.add_argument("--only", choices=["reproduce", "fit"])
    options, rows = parser.parse_args(), {}
    warnings.simplefilter("ignore", nl.ConvergenceWarning)
    for name in options.names:
        try:
            run, row = load(name), rows.setdefault(name, {})
            if options.only != "fit" and RUNS[name]["good_numerical_reference"]:
                row |= reproduced(name, run)
            if options.only != "reproduce" and run.steps.estimates:
                row |= fitted(name, run, options.seconds)
            print(name, {key: float(f"{x:.5g}") for key, x in row.items()}, flush=True)
        except nl.ModelError as error:
            print(name, error, flush=True)
    print(pd.DataFrame(rows).T.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
