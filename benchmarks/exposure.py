"""Exposures of 10,000 subjects on a repeated regimen, beside rxode2; a forecast; and a dosing rule.

python benchmarks/exposure.py --rscript "micromamba run -p DIR Rscript" [--subjects N] [--threads N]

Both programs get the same individual parameters, and both are timed after a call that compiles. Ours
includes reading the table and drawing the effects; that of rxode2 does not include drawing them.
"""

import argparse
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import nlmeis as nl

REPEATS, WINDOW = 3, (156, 168)


def models():
    size = nl.column("WT") / 70
    cl, v = nl.lognormal("cl", 4) * size**0.75, nl.lognormal("v", 30) * size
    ka, q, vp = nl.lognormal("ka", 1.2), nl.lognormal("q", 6), nl.lognormal("vp", 60)
    depot, central, peripheral = nl.states("depot central peripheral")
    cp, outputs = central / v, {"ka": ka, "cl": cl, "v": v, "q": q, "vp": vp}

    def written_out(loss):
        exchange = q * (cp - peripheral / vp)
        odes = {depot: -ka * depot, central: ka * depot - loss - exchange, peripheral: exchange}
        return nl.Model(nl.LogNormal(cp, 0.1), odes=odes, outputs=outputs)

    closed = nl.Model(nl.LogNormal(nl.compartments(**outputs), 0.1), outputs=outputs)
    return {
        "closed": closed,
        "linear": written_out(cl * cp),
        "saturable": written_out(cl * cp / (1 + cp / 5)),
    }


def timed(job, *args, **options):
    """The result, and the median seconds of CPU and on the clock."""
    result, seconds = job(*args, **options), []
    for _ in range(REPEATS):
        start = np.array([time.process_time(), time.perf_counter()])
        job(*args, **options)
        seconds.append([time.process_time(), time.perf_counter()] - start)
    return result, *np.median(seconds, axis=0)


def rxode2(rscript, form, parameters, threads):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "subjects.csv"), Path(folder, "exposures.csv")
        parameters.to_csv(source, index=False)
        script = Path(__file__).parent / "peers" / "rxode2.R"
        command = [*shlex.split(rscript), *map(str, (script, form, source, target, threads, REPEATS))]
        cpu, wall, version = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-3:]
        return pd.read_csv(target), float(cpu), float(wall), version.decode()


def beside_rxode2(rscript, people, threads):
    table, rows = nl.regimen(100, 12, 14, times=[1], subjects=people), {}
    doses = table[table["EVID"] == 1]
    for form, model in models().items():
        ours, cpu, wall = timed(model.exposure, doses, model.params, WINDOW, 1, threads=threads)
        alike = timed(model.exposure, doses[:1], model.params, WINDOW, len(people), threads=threads)[1]
        parameters = model.simulate(table).query("EVID == 1")[["ka", "cl", "v", "q", "vp"]]
        theirs, their_cpu, their_wall, version = rxode2(rscript, form, parameters, threads)
        rows[form] = {"CPU s": cpu, "as replicates": alike, "rxode2": their_cpu, "ratio": their_cpu / cpu}
        rows[form]["ratio on the clock"] = their_wall / wall
        rows[form] |= (theirs / ours[list(theirs)] - 1).abs().max().drop("TMAX").add_suffix(" gap").to_dict()
    print(
        f"rxode2 {version}, {len(people):,} subjects, {threads} thread(s). A gap is the largest relative one."
    )
    print(pd.DataFrame(rows).T.to_string(float_format="{:.3g}".format))


def one_patient(threads):
    model, steady = models()["closed"], nl.regimen(100, 12, ss=True, times=[2, 12]).assign(WT=80)
    samples = nl.regimen(100, 12, 4, times=[26, 47]).assign(WT=80, DV=[None, 2.9, 1.1])
    forecast = timed(model.predict, steady, given=samples, threads=threads)[1]
    choice = timed(
        model.choose_dose,
        steady,
        [50, 100, 150, 200],
        {"AUC": (30, 45)},
        model.params,
        given=samples,
        threads=threads,
    )[1]
    print(f"One patient, CPU ms: {1e3 * forecast:.0f} to forecast, {1e3 * choice:.0f} to choose a dose")


def rules(people, threads):
    def titrate(latest, history):
        return latest["AMT"] * np.where(latest["DV"] < 1.5, 1.25, np.where(latest["DV"] > 3, 0.8, 1))

    for count in (10, 100):
        visits = 24.0 * np.arange(1, count + 1)
        table = nl.regimen(100, 12, 2 * count + 2, times=[*visits, visits[-1] + 24], subjects=people)
        options = {"rule": titrate, "visits": visits, "threads": threads, "progress": False}
        cpu = timed(models()["saturable"].simulate, table, **options)[1]
        print(f"A rule, {len(people):,} subjects, {count} visits: {1e3 * cpu / count:.3g} CPU ms a visit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", help="without it, rxode2 is left out")
    parser.add_argument("--subjects", type=int, default=10_000)
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    weights = pd.DataFrame({"WT": np.random.default_rng(0).uniform(40, 110, given.subjects)})
    if given.rscript:
        beside_rxode2(given.rscript, weights, given.threads)
    one_patient(given.threads)
    rules(weights[: given.subjects // 10], given.threads)
