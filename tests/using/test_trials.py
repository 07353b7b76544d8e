"""From a regimen through a simulated trial to its exposures, also on a fit that reads ties as NONMEM does."""

import numpy as np
import pandas as pd
import pytest

import nlmeis as nl

CL = nl.lognormal("cl", 2) * np.exp(nl.effect("cl", 0.2, per="OCC"))
MODEL = nl.Model(nl.LogNormal(nl.compartments(cl=CL, v=nl.lognormal("v", 20)), 0.1))
PLAN = nl.regimen(100, every=12, doses=4, times=[12, 24, 48], subjects=3).assign(OCC=1)


def halve(latest, history):
    return np.where(latest["DV"] > 1.5, 50, 100)


def test_a_regimens_troughs_stay_troughs_on_a_fit_with_peak_ties():
    study, trough = MODEL.simulate(PLAN), 5 * np.exp(-1.2)
    told = MODEL.evaluate(study, method="laplace", ties="peak")
    assert told.predict(told.data)["PRED"].iloc[0] == pytest.approx(trough + 5)
    study.attrs = {}  # as from a file
    fit = MODEL.evaluate(study, method="laplace", ties="peak")
    assert fit.predict(PLAN)["PRED"].iloc[0] == pytest.approx(trough)
    assert fit.predict(PLAN, ties="peak")["PRED"].iloc[0] == pytest.approx(trough + 5)
    ruled = {"rule": halve, "visits": [12, 24], "replicates": 4}
    pd.testing.assert_frame_equal(fit.simulate(PLAN, **ruled), MODEL.simulate(PLAN, **ruled))
    with pytest.raises(nl.DataError, match="the rule would not see it"):
        fit.simulate(PLAN, ties="peak", **ruled)


def test_the_subjects_of_a_titrated_trial_are_measured_with_their_own_effects():
    plan = PLAN.assign(OCC=1 + (PLAN["TIME"] > 24), ID=10 * PLAN["ID"])
    trial = MODEL.simulate(plan, replicates=4, rule=halve, visits=[12, 24])
    found = MODEL.exposure(trial, window=(36, 48), simulated=True)
    last, doses = trial.query("TIME == 48"), trial.query("TIME == 36")["AMT"].to_numpy()
    assert len(set(doses)) == 2
    assert found[["ID", "REPLICATE"]].values.tolist() == last[["ID", "REPLICATE"]].values.tolist()
    k, trough = (last["cl_i"] / last["v_i"]).to_numpy(), last["IPRED"].to_numpy()
    assert found["CTROUGH"].to_numpy() == pytest.approx(trough, rel=1e-7)
    assert found["AUC"].to_numpy() == pytest.approx(trough * np.expm1(12 * k) / k, rel=1e-7)

    with pytest.raises(nl.DataError, match="IPRED is not this model's"):
        MODEL.exposure(trial, {"cl": 2.05}, simulated=True)
    with pytest.raises(nl.DataError, match="no column eta_v"):
        MODEL.exposure(trial.drop(columns="eta_v"), simulated=True)
    with pytest.warns(UserWarning, match="simulated=True"):
        MODEL.exposure(trial.query("REPLICATE == 2"), MODEL.params)


def test_simulated_subjects_keep_their_class():
    slow = nl.subpopulation("group", nl.param("p", 0.5, 0, 1)) == 1
    model = nl.Model(nl.LogNormal(nl.compartments(cl=np.where(slow, 1, 4), v=nl.lognormal("v", 20)), 0.1))
    trial = model.simulate(nl.regimen(100, 12, ss=True, times=[2]), replicates=10)
    found = model.exposure(trial, simulated=True)
    assert found["AUC"].to_numpy() == pytest.approx(np.where(found["group"] == 1, 100, 25))
    assert found["group"].nunique() == 2


def test_exposures_of_several_regimens():
    found = MODEL.exposure({amount: nl.regimen(amount, 12, ss=True) for amount in (100, 300)})
    assert dict(zip(found["regimen"], found["AUC"], strict=True)) == pytest.approx({100: 50, 300: 150})


@pytest.mark.parametrize(("by", "keys"), [("CMT", [1, 2]), ("DVID", ["pk", "pd"])])
def test_a_regimen_names_the_endpoints_of_its_samples(by, keys):
    central, gone = nl.states("central gone")
    k = nl.param("k", 0.1)
    observed = dict(zip(keys, [nl.Normal(central, 1), nl.Normal(gone, 1)], strict=True))
    model = nl.Model(observed, by, odes={central: -k * central, gone: k * central})
    table = nl.regimen(100, times=pd.DataFrame({"TIME": [5, 2], by: keys[::-1]}), subjects=2)
    expected = [100 * np.exp(-0.2), -100 * np.expm1(-0.5)] * 2
    assert model.predict(table)["PRED"].tolist() == pytest.approx(expected)
    with pytest.raises(nl.DataError, match="It has TIME, AMT"):
        nl.regimen(100, times=pd.DataFrame({"TIME": [1], "AMT": 5}))


def test_the_area_of_a_log_does_not_pass_for_an_exposure():
    cp = nl.compartments(cl=nl.lognormal("cl", 2), v=20)
    model, table = nl.Model(nl.Normal(np.where(cp > 0, np.log(cp), 0), 0.1)), nl.regimen(100, 12, ss=True)
    with pytest.warns(UserWarning, match="predicts a log"):
        model.exposure(table, model.params)
    assert model.exposure(table, output="cp")["AUC"].item() == pytest.approx(50)


def test_a_new_subject_of_a_known_site_does_not_take_a_neighbours_class():
    rare = nl.subpopulation("group", nl.param("p", 0.1, 0, 1)) == 1
    model = nl.Model(nl.Normal(np.where(rare, 50, 0) + nl.effect("site", 1, level="SITE"), 1))
    known = pd.DataFrame({"ID": [1, 2, 3], "SITE": [1, 1, 2], "TIME": 0, "DV": [52, 52, 0]})
    new = pd.DataFrame({"ID": [1, 9], "SITE": 1, "TIME": 0})
    found = model.exposure(new, model.params, given=known)
    assert found["CAVG"].tolist() == pytest.approx([50 + 4 / 3, 4 / 3], abs=1e-3)
