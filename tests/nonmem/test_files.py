"""The files in NONMEM's layout, and the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nonmem.streams import ROWS, read
from scipy import stats

import nlmeis as nl
from nlmeis import read_nonmem, write_nonmem
from nlmeis.cli import main
from nlmeis.nonmem.comparison import comparison

RNG = np.random.default_rng(1)
TABLE = pd.DataFrame({"ID": np.repeat(np.arange(11, 23), 4), "X": np.tile(np.arange(4), 12)})
TABLE["DV"] = (
    2 + RNG.normal(size=12).repeat(4) + TABLE["X"] * (1 + RNG.normal(size=12).repeat(4)) + RNG.normal(size=48)
).round(3)
TABLE["MDV"] = 1 * (TABLE.index == 0)
LINEAR = """$PRED
A=THETA(1)+ETA(1)
B=THETA(2)+ETA(3)
IPRED=A+B*X
TWICE=2*THETA(3)+ETA(2)
Y=IPRED+EPS(1)
$THETA 1 ; base
 1 7
$OMEGA BLOCK(3) 1 .1 1 .1 .1 1
$SIGMA 1
$EST METHOD=1 INTER
$TABLE ID X IPRED CIWRES CWRES NPDE ETAS(1:LAST) OBJI FILE=..\\tables\\sdtab
$TABLE ID A B TWICE SLOPE=B G11 FIRSTONLY NOAPPEND NOTITLE FORMAT=,1PE15.8 FILE=patab
$TABLE X ID BY X NOAPPEND NOHEADER EXCLUDE_BY MDV FILE=sorted"""


def table(path, **options):
    return pd.read_csv(path, **{"sep": r"\s+", "skiprows": 1} | options)


def test_the_files_of_a_linear_model_hold_its_closed_forms():
    run = read(LINEAR, TABLE)
    fit = run.model.fit(run.data, method="laplace", **run.options)
    run.write(fit, "out")
    ext, phi, cov, sdtab = (table(f"out/{name}") for name in ("run1.ext", "run1.phi", "run1.cov", "sdtab"))
    final, errors = (ext.set_index("ITERATION").loc[-1_000_000_000 - k] for k in (0, 1))
    assert list(ext)[1:7] == ["THETA1", "THETA2", "THETA3", "SIGMA(1,1)", "OMEGA(1,1)", "OMEGA(2,1)"]
    assert list(sdtab)[-4:] == ["DV", "PRED", "RES", "WRES"]
    assert (final["THETA3"], errors["THETA3"], final["OBJ"]) == (7, 1e10, pytest.approx(fit.ofv))
    assert errors["OMEGA(1,1)"] == pytest.approx(2 * fit.params["sd_A"] * fit.bse["sd_A"], rel=1e-4)
    assert np.diag(cov.iloc[:2, 1:]) == pytest.approx(fit.bse[["base", "THETA2"]] ** 2, rel=1e-4)

    omega = np.array([[final[f"OMEGA({j},{k})"] for j, k in row] for row in (("11", "31"), ("31", "33"))])
    for place, (_, rows) in enumerate(sdtab[TABLE["MDV"] == 0].groupby("ID")):
        design, own = np.c_[np.ones(len(rows)), rows["X"]], phi.iloc[place]
        variance = design @ omega @ design.T + final["SIGMA(1,1)"] * np.eye(len(rows))
        mean = design @ final[["THETA1", "THETA2"]]
        gain, (values, vectors) = omega @ design.T @ np.linalg.inv(variance), np.linalg.eigh(variance)
        etas, whitened = gain @ (rows["DV"] - mean), vectors / values**0.5 @ vectors.T @ (rows["DV"] - mean)
        objective = -2 * stats.multivariate_normal(mean, variance).logpdf(rows["DV"]) - len(rows) * np.log(
            2 * np.pi
        )
        expected = {"PRED": mean, "IPRED": mean + design @ etas, "WRES": whitened, "CWRES": whitened}
        for name, value in (expected | {"ETA3": etas[1], "OBJI": objective}).items():
            assert rows[name].to_numpy() == pytest.approx(value, abs=2e-3), name
        assert list(own[["ID", "ETA(1)", "ETA(3)", "OBJ"]]) == pytest.approx(
            [11 + place, *etas, objective], abs=2e-3
        )
        spread = omega - gain @ design @ omega
        assert list(own[["ETC(1,1)", "ETC(3,1)", "ETC(3,3)"]]) == pytest.approx(
            spread[np.tril_indices(2)], rel=0.1
        )
    assert list(sdtab.loc[0, ["RES", "WRES", "NPDE"]]) == [0, 0, 0]

    patab = table("out/patab", sep=r"\s*,\s*", skiprows=0, engine="python")
    assert len(patab) == 12 and set(patab["TWICE"]) == {14} and patab["G11"].isna().all()
    assert list(patab["SLOPE"]) == pytest.approx(final["THETA2"] + phi["ETA(3)"], abs=1e-4)
    assert table("out/sorted", skiprows=0, header=None)[0].tolist() == sorted(TABLE["X"][1:])

    with pytest.raises(FileExistsError, match="overwrite=True"):
        run.write(fit, "out")
    with pytest.raises(nl.ModelError, match="not of this run"):
        run.write(run.model.evaluate(run.data[4:], method="laplace"), "out", overwrite=True)

    # Beside the control stream, ours is not taken for NONMEM's.
    text = Path("out/run1.ext").read_text()
    Path("run1.ext").write_text(text)
    assert read_nonmem("run1.mod").estimates is None
    Path("run1.ext").write_text(text.replace(" by nlmeis", ""))
    assert dict(read_nonmem("run1.mod").estimates) == pytest.approx(dict(fit.params), rel=1e-4)
    other = read(LINEAR.replace(" 1 7", " 1 FIX 7"), TABLE)
    assert other.estimates is None and "another model" in other.notes[0]


def test_the_command_fits_a_run_beside_nonmems_result_and_never_replaces_that(capsys):
    read(LINEAR, TABLE)
    theirs = (
        "TABLE NO. 1: First Order: Problem=1\n ITERATION,THETA1,THETA2,THETA3,SIGMA(1,1),OMEGA(1,1),"
        "OMEGA(2,1),OMEGA(2,2),OMEGA(3,1),OMEGA(3,2),OMEGA(3,3),OBJ\n"
        " -1000000000,2,1,7,1,1,0,1,0,0,1,123.456\n"
    )
    Path("run1.ext").write_text(theirs)
    assert main(["fit", "run1.mod"]) == 0
    written = {path.name for path in Path("run1_nlmeis").iterdir()}
    assert written > {"fit.nlmeis", "report.html", "run1.ext", "run1.phi", "run1.cov", "sdtab", "patab"}
    output = capsys.readouterr().out
    assert "Beside NONMEM's First Order" in output and "123.456" in output
    (line,) = [line for line in output.splitlines() if line.startswith("exact OFV at NONMEM's")]
    exact = 0
    for _, rows in TABLE[1:].groupby("ID"):
        x = rows["X"].to_numpy()
        exact -= 2 * stats.multivariate_normal(2 + x, 1 + np.outer(x, x) + np.eye(len(x))).logpdf(rows["DV"])
    error = float(output.partition("its Monte Carlo error")[2].split()[0])
    assert abs(float(line.split()[-1]) - exact + 47 * np.log(2 * np.pi)) < 4 * error < 0.3

    Path("copy").mkdir()
    Path("copy/run1.ext").write_text(theirs)
    for folder, reason in ((".", "own folder"), ("copy", "never replaced")):
        assert main(["fit", "run1.mod", "--out", folder, "--overwrite"]) == 2
        assert reason in capsys.readouterr().err
        assert Path(folder, "run1.ext").read_text() == theirs


def test_the_command_simulates_a_run_that_only_does_that(capsys):
    code = "$PRED\nREP=IREP\nIPRED=THETA(1)+ETA(1)\nY=IPRED*EXP(EPS(1))\nE=LOG(DV/IPRED)\n"
    code += "$THETA 9\n$OMEGA 1\n$SIGMA 0.04\n"
    many = pd.DataFrame({"ID": np.repeat(range(300), 2), "DV": 0})
    read(code + "$SIM (7) ONLYSIM NSUB=2\n$TABLE REP ID ETA1 IPRED E ONEHEADERALL FILE=sim", many)
    assert main(["fit", "run1.mod", "--out", "out"]) == 0
    sim = table("out/sim")
    assert list(sim["REP"]) == [1] * 600 + [2] * 600 and set(sim["PRED"]) == {9}
    assert list(sim["DV"]) == pytest.approx(list((9 + sim["ETA1"]) * np.exp(sim["E"])), rel=1e-3)
    assert min(stats.kstest(x, "norm").pvalue for x in (sim["ETA1"][::2], sim["E"] / 0.2)) > 1e-3

    read(code + "$SIM (7)\n$EST", ROWS)
    assert main(["fit", "run1.mod"]) == 2
    assert "does not estimate from its own data" in capsys.readouterr().err


def test_any_fit_is_written_with_its_doses_effects_and_individual_parameters():
    data = nl.datasets.load("theophylline").assign(OCC=lambda x: 1 + (x["TIME"] > 5), NOTE="text")
    cl = nl.lognormal("cl", 2.7) * np.exp(nl.effect("cl", 0.1, per="OCC"))
    cp = nl.compartments(cl=cl, v=nl.lognormal("v", 31.0), ka=nl.param("ka", 1.5))
    model = nl.Model(nl.LogNormal(cp + 1, nl.param("sd", 0.2)), correlated=[["cl", "v"]])
    fit = model.evaluate(data.assign(DV=data["DV"] + 1), {"corr_cl_v": 0.5}, method="laplace")
    write_nonmem(fit, "out/a")
    rows = table("out/a.tab")
    phi = table("out/a.phi")
    final = table("out/a.ext").set_index("ITERATION").loc[-(10**9)]
    assert len(rows) == len(data) and list(rows["AMT"]) == list(data["AMT"].fillna(0)) and "NOTE" not in rows
    assert list(rows["v"]) == pytest.approx(list(31 * np.exp(rows["ETA2"])))
    assert list(rows["IPRED"][fit.table().index]) == pytest.approx(list(fit.table()["IPRED"]))
    assert list(phi["ETA(4)"]) == pytest.approx(list(fit.effects["eta_cl_OCC[2]"]), rel=1e-4)
    assert phi["OBJ"].sum() == pytest.approx(fit.ofv)
    assert list(final[["OMEGA(2,1)", "OMEGA(3,3)", "OMEGA(4,3)", "OMEGA(4,4)"]]) == [0.045, 0.01, 0, 0.01]
    with pytest.raises(FileExistsError):
        write_nonmem(fit, "out/a")
    with pytest.raises(nl.ModelError, match="True or False"):
        write_nonmem(fit, "out/a", overwrite="no")


def test_nonmems_estimates_are_judged_on_the_table_as_the_fit_read_it():
    doses = pd.DataFrame(
        {"ID": 1, "TIME": [0, 6], "AMT": [10, 0], "II": [6, 0], "ADDL": [1, 0], "DV": [0, 4]}
    )
    Path("run1.ext").write_text(
        "TABLE NO. 1: First Order: Problem=1\n ITERATION THETA1 OMEGA(1,1) OBJ\n -1000000000 0.2 1 9\n"
    )
    run = read("$SUB ADVAN1\n$PK\nK=THETA(1)\n$ERROR\nY=F+ETA(1)\n$THETA 0.1\n$OMEGA 1\n$EST", doses)
    fit = run.model.evaluate(run.data, run.estimates, **run.options | {"ties": "trough"})
    (line,) = [line for line in comparison(run, fit).splitlines() if line.startswith("exact OFV at NONMEM's")]
    assert float(line.split()[-1]) == pytest.approx((4 - 10 * np.exp(-1.2)) ** 2, abs=1e-3)
