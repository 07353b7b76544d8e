"""Random event tables: every solver against an independent oracle, and tables that must be equivalent."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import oracle
from kernels.solving import METHODS, model_of, solve, table
from numpy.testing import assert_allclose

import nlmeis as nl
from nlmeis.kernels import runner
from nlmeis.kernels.lanes import WIDTH

SIZE, LAG = nl.column("SIZE"), nl.column("LAG")
SPEED, DELAY = (np.exp(nl.effect(name)) for name in ("speed", "delay"))
CP = nl.compartments(cl=6 * SIZE * SPEED, v=10, ka=1.3 / SIZE, q=4 * SPEED, vp=5 * SIZE)
DOSING = {
    "depot": nl.Dosing(LAG * DELAY, 0.7 * SIZE, 30 * SIZE * SPEED, 2 * SIZE * DELAY),
    "central": nl.Dosing(LAG / DELAY, SPEED / SIZE, 11 / SIZE, 7 * SPEED),
}
MODEL = model_of(CP, dosing=DOSING)
AMOUNTS = [CP.amount(state) for state in MODEL.states]
EFFECTS = {"speed": [0, 0.3, -0.2], "delay": [0, -0.9, 0.7]}
BLANK = dict.fromkeys(("EVID", "AMT", "CMT", "RATE", "DUR", "SS", "II", "ADDL", "LAG"), 0) | {"SIZE": 1.0}


def kinetics(row, speed, delay):
    size, speed, delay = row["SIZE"], np.exp(speed), np.exp(delay)
    ka, k10, k12, k21 = 1.3 / size, 0.6 * size * speed, 0.4 * speed, 0.8 * speed / size
    rules = {
        "lag": [row["LAG"] * delay, row["LAG"] / delay, 0],
        "f": [0.7 * size, speed / size, 1],
        "rate": [30 * size * speed, 11 / size],
        "duration": [2 * size * delay, 7 * speed],
    }
    return np.array([[-ka, 0, 0], [ka, -k10 - k12, k21], [0, k12, -k21]]), rules


@st.composite
def doses(draw, steady=(0, 0, 1, 2), repeats=(0, 0, 1, 3), endless=True):
    row = {"EVID": 1, "AMT": draw(st.sampled_from([100, 35])), "CMT": draw(st.integers(1, 3))}
    modelled = [{"RATE": -1}, {"RATE": -2}] * (row["CMT"] < 3)
    row |= draw(st.sampled_from([{}, {}, {"RATE": 50}, {"RATE": 7}, {"DUR": 4}, {"DUR": 9.5}, *modelled]))
    row |= {"LAG": draw(st.sampled_from([0, 0, 0.5, 2, 4, 13.3])), "SS": draw(st.sampled_from(steady))}
    row["ADDL"] = draw(st.sampled_from(repeats))
    if endless and row["SS"] == 1 and row.get("RATE", 0) not in (0, -2) and draw(st.booleans()):
        return row | {"AMT": 0, "ADDL": 0}
    return row | {"II": draw(st.sampled_from([4, 6.1, 12])) if row["SS"] or row["ADDL"] else 0}


@st.composite
def tables(draw, switches=False, changing=True, dose=None):
    """Times are on a grid, so that rows, arrivals and ends of infusions often coincide."""
    dose = doses() if dose is None else dose
    kinds = [st.just({}), st.just({}), dose, dose, st.just({"EVID": 2})]
    resets = [st.just({"EVID": 3}), dose.map(lambda row: row | {"EVID": 4})]
    kinds += [st.sampled_from(resets).flatmap(lambda kind: kind)]
    if switches:
        kinds += [st.just({"EVID": 2, "CMT": cmt}) for cmt in (-2, -2, 2)]
    events = [draw(dose), *draw(st.lists(st.sampled_from(kinds).flatmap(lambda kind: kind), max_size=7))]
    time, rows = draw(st.sampled_from([0, -3, 1000.1])), []
    for event in [*events, {}, {}]:
        for row in [event, {}] if event else [event]:
            restarts = rows and row.get("EVID", 0) >= 3 and draw(st.booleans())
            time = (
                rows[0]["TIME"] if restarts else round(time + draw(st.sampled_from([2, 0, 0.5, 4, 7.3])), 6)
            )
            size = draw(st.sampled_from([1, 1, 0.8, 1.4])) if changing else 1
            rows.append(BLANK | row | {"ID": 1, "TIME": time, "SIZE": size})
    return pd.DataFrame(rows)


def amounts(data, method=None, **reading):
    return solve(MODEL, data, AMOUNTS, EFFECTS, method=method, ties="peak", **reading)


def assert_same(found, expected):
    assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def assert_as_the_oracle(data, covariates, methods):
    lanes = [partial(kinetics, speed=a, delay=b) for a, b in zip(*EFFECTS.values(), strict=True)]
    expected = np.stack([oracle.amounts(data, lane, 3, covariates) for lane in lanes], axis=-1)
    for method in methods:
        assert_same(amounts(data, method, covariates=covariates), expected)


CONVENTIONS, ANY_METHOD = st.sampled_from(["next", "previous"]), st.sampled_from(METHODS)


@settings(max_examples=40)
@given(tables(), CONVENTIONS)
def test_every_solver_follows_the_rules(data, covariates):
    assert_as_the_oracle(data, covariates, METHODS)


@settings(max_examples=20)
@given(tables(switches=True), CONVENTIONS)
def test_a_compartment_is_switched_off_and_on(data, covariates):
    assert_as_the_oracle(data, covariates, ("exponential", "steps"))


def with_samples(*rows):
    return table(np.arange(0, 40, 1.5), *(BLANK | row for row in rows)).assign(SIZE=1.0)


@settings(max_examples=20)
@given(doses(steady=[0, 1], repeats=[1, 5], endless=False), ANY_METHOD)
def test_addl_equals_the_doses_written_out(dose, method):
    single = dose | {"ADDL": 0, "II": 0, "SS": 0}
    first = dose | {"ADDL": 0} if dose["SS"] else single
    copies = [single | {"TIME": (k + 1) * dose["II"]} for k in range(dose["ADDL"])]
    assert_same(amounts(with_samples(dose), method), amounts(with_samples(first, *copies), method))


@settings(max_examples=20)
@given(doses(steady=[1], repeats=[0], endless=False), ANY_METHOD)
def test_steady_state_equals_a_long_train(dose, method):
    train = dose | {"SS": 0, "ADDL": 40, "TIME": -40 * dose["II"]}
    assert_same(amounts(with_samples(dose), method), amounts(with_samples(train), method))


@settings(max_examples=30)
@given(tables(), st.integers(0, 100), st.floats(0, 1), CONVENTIONS, ANY_METHOD)
def test_an_inserted_row_changes_nothing(data, place, share, covariates, method):
    gaps = np.flatnonzero(data.TIME.diff() >= 0)
    later = gaps[place % len(gaps)]
    start, end = data.TIME[later - 1], data.TIME[later]
    size = data.SIZE[later if covariates == "next" else later - 1]
    row = BLANK | {"ID": 1, "EVID": 2, "TIME": min(start + share * (end - start), end), "SIZE": size}
    longer = pd.concat([data[:later], pd.DataFrame([row], index=[-1]), data[later:]])
    original = longer.index[longer.EVID.isin([0, 2])] >= 0
    found = amounts(longer, method, covariates=covariates)[original]
    assert_same(found, amounts(data, method, covariates=covariates))


@pytest.mark.parametrize("method", METHODS)
def test_subjects_do_not_affect_each_other(method):
    first = with_samples({"EVID": 1, "AMT": 1e6, "CMT": 1, "RATE": 10, "LAG": 30, "SS": 1, "II": 1e6})
    second = with_samples({"EVID": 1, "AMT": 1, "CMT": 2, "LAG": 1}).assign(ID=2)
    together = amounts(pd.concat([first, second]), method)
    np.testing.assert_array_equal(together, np.concatenate([amounts(first, method), amounts(second, method)]))


@pytest.mark.parametrize("method", METHODS)
def test_two_thousand_lagged_infusions_reach_the_steady_state(method):
    dose = BLANK | {"EVID": 1, "AMT": 100, "CMT": 1, "RATE": 7, "LAG": 13.3, "II": 6.1}
    train = with_samples(dose | {"ADDL": 1999, "TIME": -1999 * 6.1})
    assert_same(amounts(train, method), amounts(with_samples(dose | {"SS": 1}), method))


def test_a_lagged_bolus_is_in_a_sample_at_its_time_despite_rounding():
    data = table([0.3], BLANK | {"EVID": 1, "TIME": 0.1, "AMT": 100, "CMT": 2, "LAG": 0.2}).assign(SIZE=1.0)
    assert amounts(data)[0, 1, 0] == pytest.approx(100)


@pytest.mark.parametrize("steady", [{}, {"SS": 1, "II": 12}])
@pytest.mark.parametrize("bad", [{"LAG": -1}, {"SIZE": -1}, {"SIZE": -1, "RATE": -2}])
def test_an_impossible_dose_is_an_error_that_names_its_row(bad, steady):
    data = with_samples({"EVID": 1, "AMT": 100, "CMT": 1} | steady).assign(SIZE=1.0)
    data.loc[0, list(bad)] = list(bad.values())
    with pytest.raises(nl.ModelError, match=r"Subject 1, row 1 .*negative or undefined lag"):
        amounts(data)


def test_a_long_course_returns_now_and_then_so_that_it_can_be_stopped(monkeypatch):
    cp, pauses = nl.compartments(cl=nl.lognormal("cl", 2), v=10), []
    data, effects = table([200], {"AMT": 1, "II": 1, "ADDL": 199}), {"cl": np.linspace(-1, 1, 128)}
    whole = solve(model_of(cp), data, [cp], effects)
    monkeypatch.setattr(runner, "STEPS_AT_ONCE", 100)
    monkeypatch.setattr(runner, "stop_if_ended", lambda: pauses.append(1))
    assert (solve(model_of(cp), data, [cp], effects) == whole).all() and len(pauses) == 128 // WIDTH
