"""Likelihoods of event times against their closed forms."""

import numpy as np
import pandas as pd
import pytest
from data.tables import table
from scipy import stats

import nlmeis as nl

RATE = nl.param("rate", 0.01)
# Undefined before time 0, and infinite at it.
WEIBULL, CUMULATIVE = 0.5 * RATE / np.sqrt(nl.time), RATE * np.sqrt(nl.time)
SAMPLE = stats.norm.logpdf(0)


def weibull(event, entry=0):
    return np.log(0.005 / event**0.5) - 0.01 * (event**0.5 - entry**0.5)


def joint(hazard, other=0, **options):
    return nl.Model({1: nl.Normal(other, 1), 2: nl.TimeToEvent(hazard, **options)})


@pytest.mark.parametrize("covariates", ["next", "previous"])
@pytest.mark.parametrize("days", [[], [-28], [14], [-28, -7, 0, 14], [70]], ids=str)
def test_another_endpoints_rows_never_move_the_start_of_risk(days, covariates):
    def llf(model, *rows):
        data = pd.DataFrame(
            [*((day, 1, 0, 0) for day in days), *rows], columns=["TIME", "DVID", "EVID", "DV"]
        )
        data = data.sort_values("TIME", kind="stable").assign(ID=1)
        return model.loglike(data, covariates=covariates).llf - len(days) * SAMPLE

    event, late = (64, 2, 0, 1), (16, 2, 2, np.nan)
    assert llf(joint(RATE), event) == pytest.approx(np.log(0.01) - 0.64)
    assert llf(joint(RATE), late, event) == pytest.approx(np.log(0.01) - 0.48)
    assert llf(joint(WEIBULL), event) == pytest.approx(weibull(64), abs=1e-4)
    assert llf(joint(WEIBULL), late, event) == pytest.approx(weibull(64, 16), abs=1e-4)
    assert llf(joint(WEIBULL, cumulative=CUMULATIVE), event) == pytest.approx(weibull(64))


def test_a_dose_away_from_time_0_leaves_the_start_open():
    model = joint(RATE, 0 * nl.compartments(cl=1, v=10))
    data = table("ID TIME DVID EVID AMT DV; 1 -9 1 0 0 0; 1 -7 1 4 5 .; 1 50 2 0 0 1")
    with pytest.raises(nl.DataError, match="row 2.*risk_from"):
        model.loglike(data)
    for start, days in (("zero", 50), ("first row", 59)):
        assert model.loglike(data, risk_from=start).llf == pytest.approx(SAMPLE + np.log(0.01) - 0.01 * days)
    assert model.loglike(data.replace({"TIME": {-7: 0}})).llf == pytest.approx(SAMPLE + np.log(0.01) - 0.5)


@pytest.mark.parametrize(
    ("model", "text", "reason"),
    [
        (joint(RATE), "ID TIME DVID EVID DV; 1 -28 1 2 .; 1 5 2 0 1", "risk_from"),
        (joint(RATE), "ID TIME DVID EVID DV; 1 14 1 0 1; 1 0 2 3 .; 1 5 2 0 1", "starts again"),
        (joint(RATE), "ID TIME DVID DV; 1 3 2 .; 1 5 2 1", "risk_from"),
        (joint(RATE), "ID TIME DVID DV; 1 2024-01-01 1 0; 1 2024-03-01 2 1", "no time 0"),
        (joint(RATE), "ID TIME DVID DV; 1 8 2 1; 1 16 2 1", 'row 2.*repeated=True.*clock="row"'),
        (joint(RATE), "ID TIME DVID DV; 1 8 2 1; 1 16 2 0", "has had its event"),
        (joint(RATE), "ID TIME DVID DV; 1 8 2 0; 1 4 2 1", 'clock="row"'),
        (
            joint(RATE, cumulative=RATE * nl.time),
            "ID TIME DVID EVID DV; 1 8 2 0 0; 1 0 2 3 .; 1 9 2 0 1",
            "again",
        ),
    ],
)
def test_refusals(model, text, reason):
    with pytest.raises(nl.DataError, match=reason):
        model.loglike(table(text))


@pytest.mark.parametrize("covariates", ["next", "previous"])
@pytest.mark.parametrize("closed", [False, True])
def test_each_row_can_have_its_own_clock(closed, covariates):
    x = nl.column("X")
    model = nl.Model(nl.TimeToEvent(x * WEIBULL, cumulative=x * CUMULATIVE if closed else None))
    data = table("ID TIME X DV; 1 16 1 1; 2 9 3 1; 1 8 2 1; 2 25 3 0; 2 25 5 1; 3 4 1 0")
    times = stats.weibull_min(0.5, scale=(0.01 * data.X) ** -2)
    expected = np.where(data.DV == 1, times.logpdf(data.TIME), times.logsf(data.TIME)).sum()
    options = {"clock": "row", "covariates": covariates}
    for rows in (data, data[::-1]):
        assert model.loglike(rows, **options).llf == pytest.approx(expected, abs=1e-4)
    np.testing.assert_allclose(model.predict(data, **options).PRED, times.sf(data.TIME), atol=1e-6)


def test_rows_with_their_own_clocks_share_the_subjects_frailty():
    model = nl.Model(nl.TimeToEvent(nl.lognormal("rate", 0.1, sd=1.0)))
    found = model.loglike(table("ID TIME DV; 1 16 1; 1 8 1"), clock="row", method="quadrature")
    expected = stats.lognorm(1, scale=0.1).expect(lambda rate: rate**2 * np.exp(-24 * rate))
    assert found.llf == pytest.approx(np.log(expected), abs=1e-3)


@pytest.mark.parametrize("visits", [[], [0.0], [0.0, 1.0, 2.5]], ids=str)
def test_rows_that_open_or_split_a_record_leave_bic_as_it_is(visits):
    ends = [(1, 3.0, 1), (2, 8.0, 0), (3, 5.0, 1), (3, 6.0, 1), (3, 9.0, 0)]
    rows = sorted([*ends, *((subject, time, 0) for subject in (1, 2, 3) for time in visits)])
    model = nl.Model(nl.TimeToEvent(RATE, cumulative=RATE * nl.time, repeated=True))
    fit = model.evaluate(pd.DataFrame(rows, columns=["ID", "TIME", "DV"]))
    assert fit.bic == pytest.approx(-2 * (3 * np.log(0.01) - 0.01 * 20) + np.log(5))
