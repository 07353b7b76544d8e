"""Likelihoods against sums and integrals that are written out here."""

import numpy as np
import pandas as pd
import pytest
from nonmem.streams import INITIALS, ROWS, from_script, integrated, loglike, pred, read
from scipy import stats

import nlmeis as nl
from nlmeis.model.shifts import find_shifts

MEAN = "M=THETA(1)*EXP(ETA(1))+THETA(2)*X\nW=THETA(3)/2"


def normal(rows, eta):
    return stats.norm(1.5 * np.exp(eta) + 0.4 * rows["X"], 1.25)


def agrees(run, expected):
    for each in (run, from_script(run)):
        assert loglike(each, method="quadrature", tol=1e-6) == pytest.approx(expected, abs=1e-5)


def with_unit_sigma(code, table=ROWS):
    return read(f"$PRED\n{MEAN}\n{code}\n{INITIALS.replace('0.3', '1 FIX')}", table)


@pytest.mark.parametrize(
    ("y", "variance"),
    [
        ("M*(1+EPS(1))+EPS(2)", lambda m: 0.3 * m**2 + 0.2 * m + 0.5),
        ("M*EXP(EPS(1))", lambda m: 0.3 * m**2),  # NONMEM linearizes it
        ("M+EPS(2)*EXP(ETA(1))**0*M**THETA(2)+EPS(3)", lambda m: 0.5 * m**0.8),
    ],
)
def test_the_error_is_linear_in_the_epsilons(y, variance):
    run = read(
        f"$PRED\n{MEAN}\nY={y}\n$THETA 1.5 0.4 2.5\n$OMEGA 0.2\n$SIGMA BLOCK(2) .3 .1 .5\n$SIGMA 0 FIX"
    )

    def likelihood(rows, eta):
        mean = normal(rows, eta).mean()
        return stats.norm(mean, variance(mean) ** 0.5).pdf(rows["DV"])

    agrees(run, integrated(likelihood, 0.2))


@pytest.mark.parametrize(
    ("option", "y"),
    [("LIKE", "EXP(-M)*M**DV/EXP(GAMLN(DV+1))"), ("-2LL", "2*(M-DV*LOG(M)+GAMLN(DV+1))")],
)
def test_y_as_a_likelihood(option, y):
    table = ROWS.assign(DV=ROWS["X"])
    run = read(
        f"$PRED\n{MEAN}\nY={y}\n$THETA 1.5 0.4 1\n$OMEGA 0.2\n$EST METH=1 LAPLACE {option}",
        table,
    )
    assert run.method == "laplace"
    agrees(
        run, integrated(lambda rows, eta: stats.poisson(normal(rows, eta).mean()).pmf(rows["DV"]), 0.2, table)
    )


@pytest.mark.parametrize(
    ("y", "censored", "expected"),
    [
        ("PHI((1.2-M)/W)", True, lambda d: d.cdf(1.2)),
        ("1-PHI((1.2-M)/W)", True, lambda d: d.sf(1.2)),
        ("PHI((M-1.2)/W)+1E-30", True, lambda d: d.sf(1.2)),
        ("PHI((1.2-M)/W)+0.01", False, lambda d: d.cdf(1.2) + 0.01),
        ("PHI((1.2-M)/(2*W))", False, lambda d: stats.norm(d.mean(), 2.5).cdf(1.2)),
        ("(PHI((1.2-M)/W)-PHI(-M/W))/(1-PHI(-M/W))", False, lambda d: (d.cdf(1.2) - d.cdf(0)) / d.sf(0)),
    ],
)
def test_rows_with_f_flag_are_censored_where_they_say_so(y, censored, expected):
    run = with_unit_sigma(f"IF (DV.LT.1.2) THEN\nF_FLAG=1\nY={y}\nELSE\nY=M+W*EPS(1)\nENDIF")
    assert ("CENS" in run.data) == censored

    def likelihood(rows, eta):
        return np.where(rows["DV"] < 1.2, expected(normal(rows, eta)), normal(rows, eta).pdf(rows["DV"]))

    agrees(run, integrated(likelihood, 0.2))


@pytest.mark.parametrize(
    ("code", "share"),
    [
        ("YLO=0.3", lambda d: d.sf(0.3)),
        ("YUP=4.5", lambda d: d.cdf(4.5)),
        ("YLO=THETA(2)\nYUP=5", lambda d: d.cdf(5) - d.cdf(0.4)),
        ("YLO=3.9\nYUP=3.1", lambda d: d.cdf(3.1) + d.sf(3.9)),
    ],
)
def test_ylo_and_yup_truncate(code, share):
    expected = integrated(
        lambda rows, eta: normal(rows, eta).pdf(rows["DV"]) / np.maximum(share(normal(rows, eta)), 1e-300),
        0.2,
    )
    agrees(with_unit_sigma(f"{code}\nY=M+W*EPS(1)"), expected)


def test_each_endpoint_gets_its_distribution():
    table = ROWS.assign(DVID=[1, 2, 1, 3, 2, 1, 3, 1])
    run = with_unit_sigma("Y=M+W*DVID*EPS(1)\nIF (DVID==3) THEN\nF_FLAG=2\nY=(DV-M)**2\nENDIF", table)
    assert [type(x) for x in run.model.spec.observed.values()] == [nl.Normal, nl.Normal, nl.LogDensity]

    def likelihood(rows, eta):
        residual = rows["DV"] - normal(rows, eta).mean()
        return np.where(
            rows["DVID"] == 3, np.exp(-(residual**2) / 2), stats.norm(0, 1.25 * rows["DVID"]).pdf(residual)
        )

    agrees(run, integrated(likelihood, 0.2, table))


def test_a_mixture():
    code = "IF (MIXNUM.EQ.1) M=THETA(1)\nIF (MIXNUM.EQ.2) M=THETA(3)\nIF (MIXNUM.EQ.3) M=0\nY=M+ETA(1)+EPS(1)"
    run = pred(code, more="$MIX\nNSPOP=3\nP(1)=THETA(2)\nP(2)=0.5\nP(3)=0.5-THETA(2)")

    def likelihood(rows, eta):
        return sum(
            p * stats.norm(m + eta, 0.3**0.5).pdf(rows["DV"]).prod()
            for p, m in ((0.4, 1.5), (0.5, 2.5), (0.1, 0))
        )

    agrees(run, integrated(likelihood, 0.2))


def linear(covariance):
    return sum(
        stats.multivariate_normal([1.5] * len(x), covariance(x) + 0.3 * np.eye(len(x))).logpdf(x["DV"])
        for _, x in ROWS.groupby("ID")
    )


@pytest.mark.parametrize(
    ("code", "per", "occasion"),
    [
        (
            "IF (X.EQ.1) A=ETA(1)+TIME*ETA(2)\nIF (X.EQ.2) A=ETA(3)+TIME*ETA(4)",
            "X",
            lambda x: x["X"].where(x["X"].isin([1, 2])),
        ),
        (
            "Q=0\nIF (TIME>1) Q=1\nA=(1-Q)*(ETA(1)+TIME*ETA(2))+Q*(ETA(3)+TIME*ETA(4))",
            None,
            lambda x: x["TIME"] > 1,
        ),
    ],
)
def test_same_blocks_become_effects_per_occasion(code, per, occasion):
    run = read(
        f"$PRED\n{code}\nY=1.5+A+EPS(1)\n$OMEGA BLOCK(2) .4 .1 .2 FIX\n$OMEGA BLOCK(2) SAME\n$SIGMA .3"
    )
    assert {effect.per for effect in run.model.spec.effects} == {per or "OCCASION"}

    def covariance(rows):
        design, own = np.c_[np.ones(len(rows)), rows["TIME"]], occasion(rows).to_numpy(float)
        return design @ [[0.4, 0.1], [0.1, 0.2]] @ design.T * (own[:, None] == own)

    assert (
        loglike(run, method="laplace")
        == loglike(from_script(run), method="laplace")
        == pytest.approx(linear(covariance))
    )


def test_same_for_etas_that_act_together_shares_their_sd():
    run = read("$PRED\nY=1.5+ETA(1)+X*ETA(2)+EPS(1)\n$OMEGA BLOCK(1) .4\n$OMEGA BLOCK(1) SAME\n$SIGMA .3")
    assert list(run.model.params.index) == ["sd_EPS1", "sd_ETA1"]
    assert loglike(run, method="laplace") == pytest.approx(
        linear(lambda x: 0.4 * (1 + np.outer(x["X"], x["X"])))
    )


def test_without_epsilons_the_data_are_one_subjects():
    run = read("$PRED\nY=THETA(1)+ERR(1)\n$THETA 1\n$OMEGA 1\n$EST", ROWS.drop(columns="ID"))
    fit = run.model.fit(run.data, **run.options)
    assert list(fit.params) == pytest.approx([ROWS["DV"].mean(), ROWS["DV"].std(ddof=0)], rel=1e-3)
    run.write(fit, "out")
    assert pd.read_csv("out/run1.ext", sep=r"\s+", skiprows=1).columns[2] == "OMEGA(1,1)"


def test_the_estimator_sees_the_shifts_of_effects():
    run = pred("TV=THETA(1)\nIF (X>1) TV=TV*2\nMU_1=LOG(TV)+THETA(2)*X\nY=EXP(MU_1+ETA(1))*(1+EPS(1))")
    nodes = run.model.spec.nodes
    effects = [node for node in nodes if node.op == "effect"]
    (shift,), _ = find_shifts(run.model.spec.arguments(), effects, lambda _: True, lambda _: True, {})
    assert {"THETA1", "THETA2"} == {
        x.value.name for x in nl.model.expression.walk([shift]) if x.op == "param"
    }


def test_a_run_that_only_simulates_takes_y_as_it_is_written():
    table = pd.DataFrame({"ID": range(2000), "DV": 0})
    run = read(
        "$PRED\nIF (ICALL.EQ.4) Y=THETA(1)*EXP(ETA(1))*EXP(EPS(1))\n" + INITIALS + "\n$SIM (1) ONLYSIM", table
    )
    logs = np.log(run.model.simulate(run.data, **run.options)["DV"])
    assert stats.kstest(logs, stats.norm(np.log(1.5), 0.5**0.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("steps", "method", "estimates"),
    [
        ("", None, False),
        ("$EST", "fo", True),
        ("$ESTM METH=COND MAX=0", "foce", False),
        ("$EST METHOD 1 INTER\n$EST MAXEVAL=0", "focei", True),
        ("$EST METHOD=1 LAPLACIAN INTER\n$EST NOLAPLACE NOINTER", "foce", True),
        ("$EST METHOD=CHAIN FILE=a.chn\n$EST METHOD=IMP EONLY=1", "is", False),
        ("$DESIGN GROUPSIZE=4", "fo", False),
    ],
)
def test_the_method_is_that_of_the_last_step(steps, method, estimates):
    run = pred("Y=THETA(1)+ETA(1)+EPS(1)", more=steps)
    assert (run.method, run.steps.estimates) == (method, estimates)
    assert run.data["ID"].nunique() == (12 if "DESIGN" in steps else 3)


def test_a_later_problem_takes_the_code_of_the_first():
    later = "$EST\n$PROBLEM 2\n$THETA 7 1 1\n$OMEGA 1\n$SIGMA 1\n$EST\n$PROBLEM 3\n$MSFI a.msf\n$TABLE ID"
    assert pred("Y=THETA(1)+ETA(1)+EPS(1)", more=later).model.params["THETA1"] == 7
    assert [nl.read_nonmem("run1.mod", problem=k).model.params["THETA1"] for k in (1, 3)] == [1.5, 7]


NEW = """$PRIOR NWPRI
$THETAP 1 FIX 2 FIX
$THETAPV BLOCK(2) 4 1 9 FIX
$OMEGAP BLOCK(2) .3 .1 .2 FIX
$OMEGAPD 5 FIX"""
OLD = """$PRIOR NWPRI NTHETA=2 NETA=2 NTHP=2 NETP=2
$THETA 1 FIX 2 FIX 5 FIX
$OMEGA BLOCK(2) 4 1 9 FIX
$OMEGA BLOCK(2) .3 .1 .2 FIX"""


@pytest.mark.parametrize("records", [NEW, OLD])
def test_nwpri_is_a_normal_and_an_inverse_wishart(records):
    text = "$PRED\nY=THETA(1)+ETA(1)+X*(THETA(2)+ETA(2))+EPS(1)\n"
    text += f"$THETA 1 1\n$OMEGA BLOCK(2) 1 .1 1\n$SIGMA 1\n{records}"
    assert "prior" not in read(f"{text}\n$EST NOPRIOR=1").options
    sampled, penalty = (
        from_script(read(f"{text}\n$EST METHOD={x}")).options["prior"] for x in ("BAYES", "1")
    )
    thetas, block = sampled
    assert (thetas, block) == (("THETA1", "THETA2"), ("sd_ETA1", "sd_ETA2", "corr_ETA1_ETA2"))
    assert sampled[thetas].logpdf([0, 5]) == pytest.approx(
        stats.multivariate_normal([1, 2], [[4, 1], [1, 9]]).logpdf([0, 5])
    )

    mode, (a, b, r) = np.array([[0.3, 0.1], [0.1, 0.2]]), (0.7, 0.4, -0.3)
    density = stats.invwishart(5, 5 * mode).logpdf([[a * a, r * a * b], [r * a * b, b * b]])
    assert sampled[block].logpdf([a, b, r]) == pytest.approx(density + np.log(2 * a * 2 * b * a * b))
    top = np.array([0.3**0.5, 0.2**0.5, 0.1 / 0.06**0.5])
    assert (
        penalty[block].logpdf(top + 1e-3 * np.r_[np.eye(3), -np.eye(3)]) < penalty[block].logpdf(top)
    ).all()
