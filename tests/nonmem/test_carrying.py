"""Values that no column can hold, and observations that share their errors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nonmem.streams import INITIALS, ROWS, from_script, integrated, loglike, pred, read
from scipy import stats

import nlmeis as nl

HAZARD = """$SUB ADVAN6
$MODEL COMP=(DRUG DEFDOSE) COMP=(RISK)
$PK
H=THETA(1)*EXP(ETA(1))
$DES
DADT(1)=0
DADT(2)=H
$ERROR
{}
$THETA 0.3
$OMEGA 0.2
$EST METHOD=1 LAPLACE LIKE
$TABLE ID OLD NOAPPEND FILE=tab
"""
VISITS = pd.DataFrame({"ID": [1, 1, 1, 1, 2, 2, 2], "TIME": [0, 1, 3, 4, 0, 2, 5.0]})
REPEATED = "IF (NEWIND.NE.2) OLD=0\nY=EXP(OLD-A(2))*H**DV\nOLD=A(2)"


def agrees(run, expected):
    for each in (run, from_script(run)):
        assert loglike(each, method="quadrature", tol=1e-5) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("evid", [1, 2, 3])
def test_repeated_events_keep_the_cumulative_hazard(evid):
    first = VISITS["TIME"] == 0
    table = VISITS.assign(DV=[0, 1, 1, 0, 0, 1, 0], EVID=evid * first, AMT=1 * first * (evid == 1))

    def likelihood(rows, eta):
        return (h := 0.3 * np.exp(eta)) ** rows["DV"].sum() * np.exp(-h * rows["TIME"].max())

    agrees(run := read(HAZARD.format(REPEATED), table), integrated(likelihood, 0.2, table))
    assert not run.notes


def test_a_row_that_is_not_scored_starts_the_interval_of_an_event():
    code = "IF (NEWIND.NE.2) OLD=1\nS=EXP(-A(2))\nIF (DV==0) Y=S\nIF (DV==2) Y=OLD-S\n"
    table = VISITS.assign(DV=[0, 0, 3, 2, 0, 0, 2], MDV=[1, 1, 1, 0, 1, 1, 0])
    run = read(HAZARD.format(code + "IF (DV==3) THEN\nOLD=S\nELSE\nOLD=OLD\nENDIF"), table)

    def likelihood(rows, eta):
        return -np.diff(np.exp(-0.3 * np.exp(eta) * np.array([3, 4] if len(rows) == 4 else [0, 5])))

    agrees(run, integrated(likelihood, 0.2, table))
    fit = run.model.evaluate(run.data, method="laplace", **run.options)
    run.write(fit, "out")
    old = np.exp(-0.9 * np.exp(fit.effects.iloc[0, 0]))
    assert list(pd.read_csv("out/tab", sep=r"\s+", skiprows=1)["OLD"]) == pytest.approx(
        [1, 1, old, old, 1, 1, 1], 1e-4
    )
    assert "1 rows" in run.notes[0]


def test_a_kept_residual_is_fitted_and_simulated():
    """It is set on the rows of two compartments, which therefore become one endpoint."""
    code = "IF (NEWIND.NE.2) R=0\nP=A(1)*CMT+ETA(1)\nY=P+THETA(2)*R+EPS(1)\nIF (EVID==0) R=DV-P"
    first = VISITS["TIME"] == 0
    table = VISITS.assign(DV=[0, 3, 1, 2, 0, 1, 2], AMT=2 * first, CMT=[1, 1, 2, 1, 1, 2, 2])
    run = read(f"$SUB ADVAN2\n$PK\nKA=THETA(1)/10\nK=1\n$ERROR\n{code}\n{INITIALS}", table)

    def likelihood(rows, eta):
        left = (rows["DV"] - 2 * np.exp(-0.15 * rows["TIME"]) * rows["CMT"] - eta)[1:]
        return stats.norm.pdf(left - 0.4 * left.shift(fill_value=0), 0, 0.3**0.5)

    agrees(run, integrated(likelihood, 0.2, table))
    trials = run.model.simulate(run.data, replicates=4000, **run.options).query("ID == 2 and TIME == 5")
    assert (
        stats.kstest(trials["DV"], stats.norm(4 * np.exp(-0.75), np.sqrt(0.2 + 1.16 * 0.3)).cdf).pvalue > 1e-4
    )


@pytest.mark.parametrize(
    ("code", "table", "message"),
    [
        ("A=A*THETA(2)+1", ROWS, "line 5: Subject 2 reads A on row 5 .* another subject"),
        ("IF (NEWIND.NE.2) A=1\nA=A*THETA(2)", ROWS.assign(MDV=ROWS.index % 2), "line 5: Setting A .* row 2"),
        ("IF (NEWIND.NE.2) A=1\nA=A*THETA(2)\nF_FLAG=0\nIF (X==2) F_FLAG=2", ROWS, "different F_FLAG"),
        ("IF (NEWIND.NE.2) A=1\nA=A+EPS(1)", ROWS, "line 5: Keeping A"),
    ],
)
def test_what_cannot_be_carried_is_refused(code, table, message):
    with pytest.raises(nl.ModelError, match=message):
        pred(f"{code}\nY=A+ETA(1)+EPS(1)", table)


SIGMA = np.array([[0.3, 0.2, -0.1], [0.2, 0.5, 0.1], [-0.1, 0.1, 0.4]])
SHARED = """$PRED
M=THETA(1)+ETA(1)+TIME
IF (DVID==1) Y=M+EPS(1)
IF (DVID==2) Y=M+M*EPS(2)
IF (DVID==3) Y=M+EPS(3)+EPS(1)
$THETA 3
$OMEGA 0.05
$SIGMA BLOCK(3) 0.3 0.2 0.5 -0.1 0.1 0.4
"""
RECORDS = ROWS.assign(L2=[1, 1, 1, 2, 2, 2, 3, 3], DVID=[2, 3, 1, 2, 1, 2, 1, 3])


def together(rows, eta):
    mean = 3 + eta + rows["TIME"].to_numpy()
    slopes = np.array(
        [[[1, 0, 0], [0, m, 0], [1, 0, 1]][k - 1] for m, k in zip(mean, rows["DVID"], strict=True)]
    )
    return mean, slopes @ SIGMA @ slopes.T * np.equal.outer(*[rows["L2"].to_numpy()] * 2)


@pytest.mark.parametrize("missing", [None, 1])
def test_the_rows_of_an_l2_record_are_jointly_normal(missing):
    table = RECORDS.assign(MDV=1 * (RECORDS.index == missing))

    def likelihood(rows, eta):
        return stats.multivariate_normal.pdf(rows["DV"], *together(rows, eta))

    agrees(read(SHARED, table), integrated(likelihood, 0.05, table.query("MDV == 0")))


def test_simulations_share_the_errors_of_a_record():
    text, expected = SHARED.replace("$OMEGA 0.05", "$OMEGA 0 FIX"), together(RECORDS[:4], 0)[1]
    run = read(text, RECORDS)
    ours = run.model.simulate(run.data, replicates=2000, **run.options).query("ID == 1")
    many = pd.concat([RECORDS[:4].assign(ID=k) for k in range(2000)])
    read(text + "$SIM (1) ONLYSIM\n$TABLE DV NOAPPEND FILE=tab", many).write(None, "out")
    errors = np.sqrt((expected**2 + np.outer(*[expected.diagonal()] * 2)) / 2000)
    for dv in (ours["DV"].to_numpy(), np.array(Path("out/tab").read_text().split()[4:], float)):
        assert (abs(np.cov(dv.reshape(-1, 4).T) - expected) < 4 * errors).all()


def test_independent_errors_keep_their_endpoints_and_one_error_cannot_serve_two_rows():
    text = "$PRED\nY=THETA(1)+ETA(1)+EPS(1)\nIF (DVID==2) Y=THETA(2)+EPS({})\n" + INITIALS + " 0.1"
    table = ROWS.assign(L2=ROWS.index // 2, DVID=1 + ROWS.index % 2)
    assert len(read(text.format(2), table).model.spec.distributions) == 2
    with pytest.raises(nl.ModelError, match="line 2: The record of row 1 has more observations than"):
        read(text.format(1), table)


def test_one_subjects_l1_records_share_their_errors():
    text = "$PRED\nY=THETA(1)+ETA(1)\nIF (X==1) Y=THETA(1)+ETA(2)\n$THETA 1\n$OMEGA BLOCK(2) 0.3 0.2 0.5"
    table = pd.DataFrame({"L1": ROWS.index // 2, "DV": ROWS["DV"], "X": ROWS.index % 2})
    pairs = ROWS["DV"].to_numpy().reshape(-1, 2)
    assert loglike(read(text, table)) == pytest.approx(
        stats.multivariate_normal.logpdf(pairs, [1, 1], SIGMA[:2, :2]).sum()
    )
