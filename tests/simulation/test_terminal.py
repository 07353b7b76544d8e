"""Terminal events, against what quadrature says of those who are still alive."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nlmeis as nl
from nlmeis.binding.design import Design
from nlmeis.simulation.events.follow_up import Records

VISITS, END, Z = [0.0, 2, 4, 6, 8], 9.0, 4.0
ETA = nl.effect("level", 1.0)
MARKER = nl.Normal(nl.param("level", 10.0) + ETA, nl.param("sd", 0.3, lower=0))
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def event(name, rate, **options):
    return nl.TimeToEvent(nl.param(name, rate, lower=0) * np.exp(ETA), **options)


MODEL = nl.Model({"size": MARKER, "death": event("risk", 0.15, terminal=True)})


def planned(subjects, ends=("death",)):
    rows = pd.DataFrame({"TIME": VISITS + [END] * len(ends), "DVID": ["size"] * len(VISITS) + list(ends)})
    return pd.DataFrame({"ID": range(subjects)}).merge(rows, how="cross")


def alive(time, rate=0.15):
    return WEIGHTS * np.exp(-rate * np.exp(NODES) * time)


def one_study(model, table, seed, **options):
    return model.simulate(table, seed=seed, **options).drop(columns="REPLICATE").dropna(subset="DV")


def assert_survivors(trials, subjects, rate=0.15, error=1.0):
    for time, scans in trials[trials["DVID"] == "size"].dropna(subset="DV").groupby("TIME")["DV"]:
        share = min(alive(time, rate).sum(), 1)
        assert (
            abs(len(scans) / subjects - share) <= Z * error * (share * (1 - share) / subjects) ** 0.5 + 1e-12
        )
        assert abs(scans.mean() - 10 - alive(time, rate) @ NODES / share) < Z * stats.sem(scans)


@pytest.mark.parametrize("events", ["exact", "interval"])
def test_only_the_living_are_observed(events):
    trial = one_study(MODEL, planned(4000), 1, events=events)
    assert_survivors(trial, 4000)
    assert (trial.groupby("ID").tail(1)["DVID"] == "death").all()
    assert (trial["DVID"] == "death").sum() == 4000


@pytest.mark.parametrize("events", ["exact", "interval"])
def test_those_who_died_in_the_data_get_the_visits_that_they_missed(events):
    observed = one_study(MODEL, planned(200), 2, events=events)
    trials = MODEL.simulate(observed, replicates=20, seed=3, events=events)
    assert_survivors(trials, 4000)
    assert np.isfinite(MODEL.loglike(trials[trials["REPLICATE"] == 7], method="laplace").llf)


def test_added_visits_end_where_follow_up_does():
    table = planned(300)
    table.loc[(table["ID"] % 2 == 0) & (table["DVID"] == "death"), "TIME"] = 5.0
    table = table[(table["ID"] % 2 == 1) | (table["TIME"] <= 5)]
    trials = MODEL.simulate(one_study(MODEL, table, 4), replicates=5).dropna(subset="DV")
    assert (trials.groupby(["REPLICATE", "ID"]).tail(1)["DVID"] == "death").all()


def test_each_study_keeps_its_own_visits():
    short = planned(100).eval("TIME = 0.35 * TIME").assign(STUDY="short")
    table = pd.concat([short, planned(100).eval("ID = ID + 100").assign(STUDY="long")], ignore_index=True)
    trials = MODEL.simulate(one_study(MODEL, table, 8), replicates=5)
    for study, scans in trials[trials["DVID"] == "size"].groupby("STUDY")["TIME"]:
        assert set(scans) == set(table.query(f"STUDY == '{study}' and DVID == 'size'")["TIME"])


def test_a_terminal_event_ends_the_records_of_other_events():
    endpoints = {"death": event("risk", 0.1, terminal=True), "left": event("leaving", 0.05, terminal=True)}
    model = nl.Model({"size": MARKER, **endpoints, "fit": event("fits", 0.4, repeated=True)})
    first = one_study(model, planned(3000, ["death", "left", "fit"]), 5)
    for trial in (first, one_study(model, first, 6)):
        assert_survivors(trial, 3000)
        ends = trial[trial["DVID"] != "size"].groupby(["ID", "DVID"])["TIME"].max().unstack()
        assert len(ends) == 3000 and (ends.nunique(axis=1) == 1).all() and ends.notna().all(axis=None)
        counts = trial.pivot_table("DV", "ID", "DVID", "sum")
        for name, rate in (("death", 0.1), ("left", 0.05), ("fit", 0.4)):
            expected = rate / 0.15 * (1 - alive(END).sum())
            assert abs(counts[name].mean() - expected) < Z * stats.sem(counts[name])
    with pytest.raises(nl.ModelError, match="exact time"):
        model.simulate(first, events="interval")


def test_checks_accept_the_true_model_only_if_it_knows_that_the_dead_are_not_observed():
    data = one_study(MODEL, planned(400), 7)
    unaware = nl.Model({"size": MARKER, "death": event("risk", 0.15)})
    right, wrong = (model.evaluate(data, method="laplace") for model in (MODEL, unaware))
    assert right.llf == pytest.approx(wrong.llf)
    assert not right.predictive_check(400, endpoint="size", level=0.995)["outside"].any()
    assert wrong.predictive_check(400, endpoint="size", level=0.995)["outside"].mean() > 0.5
    assert stats.kstest(right.table(400)["NPDE"].dropna(), "norm").pvalue > 1e-3


def test_a_check_of_another_event_follows_each_subject_until_its_observed_death():
    model = nl.Model({"death": event("risk", 0.15, terminal=True), "relapse": event("relapses", 0.2)})
    data = one_study(model, planned(300, ["death", "relapse"]).query("DVID != 'size'"), 9)
    until = Records(Design(model.spec, data, True), 1).until(5, 0)
    np.testing.assert_allclose(until.T, np.tile(data.query("DVID == 'death'")["TIME"], (5, 1)))


def test_what_a_terminal_event_rules_out_is_refused():
    with pytest.raises(nl.ModelError, match="cannot be repeated"):
        event("risk", 0.1, terminal=True, repeated=True)
    late = pd.DataFrame({"ID": 1, "TIME": [1.0, 2], "DVID": ["death", "size"], "DV": 1.0})
    with pytest.raises(nl.DataError, match="terminal event came earlier"):
        MODEL.loglike(late)
    with pytest.raises(nl.ModelError, match="terminal=True"):
        nl.Model(event("risk", 0.1, terminal=True)).loglike(late.drop(columns="DVID"), clock="row")


def test_doses_that_an_event_cut_off_are_not_guessed():
    cp = nl.compartments(cl=nl.lognormal("cl", 1.0), v=10)
    model = nl.Model({"size": nl.Normal(cp, 0.1), "death": nl.TimeToEvent(0.02 * cp, terminal=True)})
    doses = pd.DataFrame({"ID": range(30)}).merge(pd.DataFrame({"TIME": [0.0, 5], "AMT": 100}), how="cross")
    table = pd.concat([doses, planned(30)]).sort_values(["ID", "TIME"], kind="stable")
    trial = model.simulate(table).drop(columns="REPLICATE")
    assert len(model.simulate(trial))
    died = trial["TIME"].where((trial["DVID"] == "death") & (trial["DV"] == 1)).groupby(trial["ID"])
    with pytest.raises(nl.DataError, match="planned doses"):
        model.simulate(trial[~(trial["TIME"] > died.transform("min"))])


def test_a_survivor_is_forecast_from_the_last_visit():
    seen = pd.DataFrame({"ID": 1, "TIME": [0, 4], "DVID": ["size", "death"], "DV": [10.5, 0]})
    ahead = pd.DataFrame({"ID": 1, "TIME": [4, 7], "DVID": "death", "EVID": [2, 0]})
    effects = np.linspace(-3, 3, 601)
    rates = 0.15 * np.exp(effects)
    weights = stats.norm.pdf(effects) * stats.norm.pdf(0.5, effects, 0.3) * np.exp(-4 * rates)
    found = MODEL.predict(ahead, given=seen)
    expected = [1, np.average(np.exp(-3 * rates), weights=weights)]
    np.testing.assert_allclose(found["IPRED_mean"], expected, atol=Z * found["IPRED_sd"].max() / 1024**0.5)
