"""Every dose passes through the chain, once."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import nlmeis as nl
from nlmeis import parts

GUT, BLOOD = nl.states("gut blood")
N, MTT = nl.param("n", 3.0), nl.param("mtt", 10.0)
RATE = parts.transit_rate(N, MTT)
TIMES = np.array([0.5, 3, 12.5, 20, 37, 110, 130, 400])


def table(doses, times=TIMES):
    rows = [pd.DataFrame(doses).assign(EVID=1), pd.DataFrame({"TIME": times, "EVID": 0})]
    return pd.concat(rows, ignore_index=True).sort_values("TIME", kind="stable").assign(ID=1)


def arrived(starts, n=3.0, mtt=10.0, times=TIMES):
    return 100 * special.gammainc(n, np.maximum(times[:, None] - starts, 0) * n / mtt)


def collected(rate=RATE, **options):
    return nl.Model(nl.Normal(GUT, 1), odes={GUT: rate}, outputs={"flow": rate}, **options)


REPEATED = table({"TIME": [0], "AMT": 100, "II": 12, "ADDL": 9})
STARTS = 12.0 * np.arange(10)


@pytest.mark.parametrize("dosing", [None, {GUT: nl.Dosing(bioavailability=0)}], ids=["plain", "closed"])
@pytest.mark.parametrize(("n", "mtt"), [(1, 10), (1.3, 30), (3, 10), (60, 25)])
def test_ten_doses_are_absorbed_in_full(dosing, n, mtt):
    found = collected(dosing=dosing).predict(REPEATED, {"n": n, "mtt": mtt})
    np.testing.assert_allclose(found["PRED"], arrived(STARTS, n, mtt).sum(axis=1), rtol=1e-5, atol=1e-5)
    flows = 100 * stats.gamma.pdf(TIMES[:, None] - STARTS, n, scale=mtt / n).sum(axis=1)
    np.testing.assert_allclose(found["flow"], flows, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("n", [1, 2.5])
def test_lag_and_bioavailability_apply_to_the_chain(n):
    dosing = nl.Dosing(lag=nl.param("lag", 1.7), bioavailability=nl.param("f", 0.6))
    found = collected(dosing={GUT: dosing}).predict(REPEATED, {"n": n})["PRED"]
    np.testing.assert_allclose(found, 0.6 * arrived(STARTS + 1.7, n).sum(axis=1), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("lag", [0, 5, 300])
def test_no_step_passes_over_a_brief_flow(lag):
    model = collected(dosing={GUT: nl.Dosing(lag=nl.param("lag", lag))})
    for n, mtt in [(1, 0.01), (3, 0.01), (50, 0.05), (200, 0.1), (500, 1)]:
        found = model.predict(table({"TIME": [0], "AMT": 100}, [1000]), {"n": n, "mtt": mtt})
        assert found["PRED"].item() == pytest.approx(100, rel=1e-4)


def test_a_dose_keeps_the_transit_time_that_it_was_given_with():
    mtts = np.array([60, 0.3, 0.3, 5])
    data = table({"TIME": STARTS[:4], "AMT": 100, "MTT": mtts}).assign(MTT=lambda t: t["MTT"].ffill())
    found = collected(parts.transit_rate(N, MTT / 10 * nl.column("MTT"))).predict(data)["PRED"]
    np.testing.assert_allclose(found, arrived(STARTS[:4], mtt=mtts).sum(axis=1), rtol=1e-5, atol=1e-5)


def test_doses_by_another_route_stay_out_of_the_chain_and_a_reset_empties_it():
    data = table({"TIME": [0, 1, 25], "AMT": [100, 7, 100], "CMT": [1, 2, 1]})
    data.loc[2, "EVID"] = 4
    found = nl.Model(nl.Normal(GUT, 1), odes={GUT: RATE, BLOOD: 0}, outputs={"blood": BLOOD}).predict(data)
    expected = np.where(TIMES < 25, *arrived(np.array([0, 25])).T)
    np.testing.assert_allclose(found["PRED"], expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(found["blood"], 7 * ((TIMES > 1) & (TIMES < 25)))


@pytest.mark.parametrize("speed", [0.3, 3000], ids=["mild", "stiff"])
@pytest.mark.parametrize("steady", [0, 1])
def test_it_is_the_chain_of_states_for_a_whole_n(speed, steady):
    data = table({"TIME": [0, 30], "AMT": [100, 50], "II": [12 * steady, 0], "SS": [steady, 0]})
    chain = parts.transit(3, 10)
    found, expected = (
        nl.Model(nl.Normal(GUT, 1), odes=odes | {GUT: rate - speed * GUT}).predict(data)["PRED"]
        for odes, rate in (({}, RATE), (chain.odes, chain.output))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-7)


def test_a_fit_finds_what_the_chain_of_states_finds():
    def model(transit):
        mtt = nl.lognormal("mtt", 8.0) * np.exp(
            nl.effect("mtt", nl.param("iov", 0.01, fixed=True), per="OCC")
        )
        odes, rate = transit(mtt)
        return nl.Model(nl.LogNormal(GUT, 0.1), odes=odes | {GUT: rate - nl.param("k", 0.2) * GUT})

    chained = model(lambda mtt: (parts.transit(3, mtt).odes, parts.transit(3, mtt).output))
    one = table({"TIME": [0], "AMT": 100, "II": 6, "ADDL": 3}, [2, 5, 9, 14, 25, 40]).assign(OCC=1)
    data = chained.simulate(pd.concat([one.assign(ID=k) for k in range(8)]), seed=1)
    found, expected = (m.fit(data) for m in (model(lambda mtt: ({}, parts.transit_rate(3, mtt))), chained))
    assert found.llf == pytest.approx(expected.llf, abs=4 * np.hypot(found.llf_se, expected.llf_se) + 0.01)
    assert ((found.params - expected.params).abs() / expected.bse).max() < 0.1


def test_an_infusion_into_the_chain_is_refused():
    with pytest.raises(nl.ModelError, match="given at once"):
        collected().predict(table({"TIME": [0], "AMT": 100, "RATE": 50}))


def test_a_dose_without_a_compartment_does_not_pass_the_chain_by():
    model = nl.Model(nl.Normal(BLOOD, 1), odes={BLOOD: GUT - 0.2 * BLOOD, GUT: RATE - GUT})
    with pytest.raises(nl.DataError, match="gut"):
        model.predict(REPEATED)
