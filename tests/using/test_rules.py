"""Dosing rules against a plain loop over subjects, and against simulations of the doses that they gave."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import nlmeis as nl
from nlmeis.kernels.convoy import Convoy

VISITS = [24.0, 48, 72, 96, 120]
PEOPLE = pd.DataFrame({"WT": [45, 60, 70, 85, 100.0]})
TABLE = nl.regimen(100, 12, 12, times=[*VISITS, 140], subjects=PEOPLE)


def saturable():
    """Its lag outlasts some dosing intervals, and its bioavailability falls with the dose."""
    depot, central = nl.states("depot central")
    vmax = nl.lognormal("vmax", 12, sd=0.4) * nl.column("WT") / 70
    odes = {depot: -depot, central: depot - nl.parts.michaelis_menten(central / 30, vmax, 2)}
    dosing = nl.Dosing(lag=nl.lognormal("lag", 9, sd=0.4), bioavailability=1 / (1 + nl.last_dose / 900))
    return nl.Model(nl.LogNormal(central / 30, 0.15), odes=odes, dosing={depot: dosing})


def titrate(latest, history):
    level = latest["DV"]
    highs = (history["DV"] > 6).groupby([history["REPLICATE"], history["ID"]]).sum()
    return {
        "AMT": np.select([level > 6, level < 2], [0, 1.5 * latest["AMT"]], latest["AMT"]),
        "STOP": highs >= 2,
    }


def loop(vmax, lag, errors):
    def rates(_, x):
        return [-x[0], x[0] - vmax * x[1] / (60 + x[1])]

    now, x, level, amount, highs, pending, doses, levels = 0.0, [0, 0], 100, 100, 0, [], [], []
    for time in [*range(0, 140, 12), 140]:
        for until, arriving in [*(dose for dose in pending if now <= dose[0] < time), (time, 0)]:
            x = solve_ivp(rates, (now, until), x, "DOP853", rtol=1e-11, atol=1e-11).y[:, -1]
            x[0] += arriving / (1 + level / 900)  # a lagged dose has the bioavailability of its arrival
            now = until + 1e-12 * (arriving > 0)
        if time in (*VISITS, 140):
            levels.append(x[1] / 30 * errors[len(levels)])
            highs += levels[-1] > 6
            amount = 0 if levels[-1] > 6 or highs >= 2 else 1.5 * level if levels[-1] < 2 else level
            level = amount or level
        doses.append(amount)
        pending += [(time + lag, amount)] * (amount > 0)
    return doses[:-1], levels


def test_a_titration_matches_a_loop_over_subjects():
    trial = saturable().simulate(TABLE, replicates=8, seed=2, rule=titrate, visits=VISITS)
    fixed = saturable().simulate(TABLE, replicates=8, seed=2).query("EVID == 0")
    for key, own in trial.groupby(["REPLICATE", "ID"]):
        same = fixed.groupby(["REPLICATE", "ID"]).get_group(key)
        errors = (same["DV"] / same["IPRED"]).fillna(1).to_numpy()
        doses, levels = loop(same["vmax_i"].iloc[0], same["lag_i"].iloc[0], errors)
        assert own.query("EVID != 0")["AMT"].tolist() == doses
        np.testing.assert_allclose(own["DV"].dropna(), levels, rtol=2e-5, atol=1e-6)
    last = trial.query("TIME == 132")
    assert (last["EVID"] == 2).any() and (last["AMT"] > 200).any() and (trial["lag_i"] > 12).any()


def test_each_event_is_solved_once_and_earlier_values_stay(monkeypatch):
    solved, seen, run = [], [], Convoy.run

    def counted(self, lanes, *args, leg, **options):
        found = run(self, lanes, *args, leg=leg, **options)
        solved.append(tuple(int(edge[0]) for edge in leg))
        return found

    def rule(latest, history):
        seen.append(history.copy())
        return titrate(latest, history)

    monkeypatch.setattr(Convoy, "run", counted)
    trial = saturable().simulate(TABLE, replicates=3, rule=rule, visits=VISITS, lloq=1)
    starts, stops = np.array(list(dict.fromkeys(solved))).T
    assert len(starts) == len(VISITS) + 1 and (starts[1:] == stops[:-1]).all()
    for visit, history in zip(VISITS, seen, strict=True):
        final = trial[(trial["TIME"] < visit) | ((trial["TIME"] == visit) & (trial["EVID"] == 0))]
        history = history.sort_values(["REPLICATE", "ID"], kind="stable")
        columns = ["REPLICATE", "ID", "TIME", "AMT", "DV", "CENS", "IPRED", "WT"]
        np.testing.assert_array_equal(history[columns], final[columns])


def with_memory():
    cp = nl.compartments(cl=nl.lognormal("cl", 3) * np.exp(nl.effect("cl", 0.2, per="OCC")), v=30)
    toxicity = nl.Bernoulli(logit=cp - 3 + 2 * nl.previous(nl.dv) + nl.previous(cp) / 4)
    observed = {"pk": nl.Normal(cp, 0.3, ar1=0.98), "tox": toxicity}
    table = TABLE.assign(OCC=1 + (TABLE["TIME"] > 50), DVID="pk", DUR=TABLE["EVID"] * 30)
    table = pd.concat([table, table.query("EVID == 0").assign(DVID="tox")])
    return nl.Model(observed, outputs={"age": nl.time_after_dose}), table.sort_values(["ID", "TIME"])


def with_transit():
    central = nl.states("central")
    odes = {central: nl.parts.transit_rate(3, 20 * nl.column("WT") / 70) - nl.lognormal("k", 0.1) * central}
    return nl.Model(nl.LogNormal(central / 30, 0.1), odes=odes), TABLE


@pytest.mark.parametrize("case", [with_memory, with_transit])
def test_the_doses_that_were_given_make_the_same_trial_again(case):
    def rule(latest, history):
        high = latest["DV_tox"] == 1 if "DV_tox" in latest else latest["DV"] > 2.5
        return latest.assign(AMT=latest["AMT"].mask(high, 0) * 1.2, II=np.where(latest["ID"] == 2, 24, 12))

    model, table = case()
    trial = model.simulate(table, rule=rule, visits=VISITS[:2] + VISITS[3:], seed=1)
    assert (trial["EVID"] == 2).any() and np.diff(trial.query("ID == 2 and AMT > 0")["TIME"])[1:].min() >= 24
    again = model.simulate(trial.loc[:, :"DV"], seed=1)
    again["IPRED"] = again["IPRED"].where(again["EVID"] == 0)
    pd.testing.assert_frame_equal(again, trial, rtol=1e-5)


def test_a_rule_that_changes_nothing_gives_the_planned_trial():
    table = pd.concat([TABLE, nl.regimen(50, 24, 4, ss=True, times=[30, 90]).assign(ID=9, WT=70)])
    table = table.fillna({"SS": 0})
    planned = saturable().simulate(table, replicates=2).dropna(subset="DV")
    ruled = saturable().simulate(table, replicates=2, rule=lambda latest, _: latest["AMT"], visits=[1, 100])
    np.testing.assert_allclose(ruled["DV"].dropna(), planned["DV"], rtol=1e-6)


@pytest.mark.parametrize(
    ("answer", "visits", "reason"),
    [
        (np.nan, [24], "Subject 1, replicate 1, at the visit at 24: the rule's AMT must be a number"),
        (None, [24], "AMT must be a number"),
        ([1, 2], [24], "one for each of the 5 rows"),
        (pd.Series(1.0, index=range(1, 6)), [24], "needs the index of `latest`"),
        ({"AMT": 1, "HOLD": 1}, [24], "may add II and STOP"),
        ({"AMT": 1, "II": 18}, [24], "no multiple"),
        (1, [48, 24], "each later"),
        (1, None, "visits= the times"),
        (1, [200], "none to set"),
    ],
)
def test_refusals(answer, visits, reason):
    with pytest.raises((nl.ModelError, nl.DataError), match=reason):
        saturable().simulate(TABLE, rule=lambda *_: answer, visits=visits)


def test_a_column_that_copies_the_dose_is_refused():
    model = nl.Model(nl.LogNormal(nl.compartments(cl=3, v=30, bioavailability=50 / nl.column("DOSE")), 0.1))
    with pytest.raises(nl.ModelError, match="nl.last_dose in its place"):
        model.simulate(TABLE.assign(DOSE=100), rule=titrate, visits=VISITS)
