"""Random models on random tables get a result or one of our errors."""

import operator
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nlmeis as nl

CP = nl.compartments(cl=nl.lognormal("cl", 2), v=10, ka=nl.column("X") + 1)
LEAVES = [
    *(nl.param("a", 0.5), nl.lognormal("b", 2), nl.effect("c", per="OCC"), nl.subpopulation("g", 0.4)),
    *(nl.column("X"), nl.time, nl.time_after_dose, CP),
]
EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.builds(lambda f, a: f(a), st.sampled_from([np.exp, np.log, np.sqrt, np.tanh, abs]), inner)
        | st.builds(
            lambda f, a, b: f(a, b),
            st.sampled_from(
                [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, np.maximum]
            ),
            inner,
            inner | st.sampled_from([0, 1, -2, 1e30]),
        )
    ),
    max_leaves=4,
)
FAMILIES = [
    *(nl.Normal, nl.LogNormal, nl.NegativeBinomial),
    lambda a, b: nl.StudentT(a, 1, b),
    lambda a, b: nl.Bernoulli(a),
    lambda a, b: nl.Binomial(3, logit=a + b),
    lambda a, b: nl.Poisson(a),
    lambda a, b: nl.Ordinal([a, a - b], first=0),
    lambda a, b: nl.TimeToEvent(a * b),
    lambda a, b: nl.TimeToEvent(a, repeated=True),
    lambda a, b: nl.LogDensity(lambda y: -y / a - np.log(a), sampler=lambda u: -a * np.log(u), mean=a),
]
DISTRIBUTIONS = st.builds(lambda f, a, b: f(a, b), st.sampled_from(FAMILIES), EXPRESSIONS, EXPRESSIONS)
ROWS = st.fixed_dictionaries(
    {
        "ID": st.sampled_from([1, 2]),
        "TIME": st.sampled_from([0.5, 0, 3, 40]),
        "X": st.sampled_from([0.5, 2, 0, np.nan]),
        "OCC": st.sampled_from([1, 2]),
        "DVID": st.sampled_from([0, 1]),
        "DV": st.sampled_from([1, 0, np.nan]),
        "MDV": st.sampled_from([0, 0, 1]),
    }
)


def test_a_result_or_a_clear_error():
    simulated = []

    @settings(max_examples=12)
    @given(
        st.lists(DISTRIBUTIONS, min_size=1, max_size=2), st.lists(ROWS, min_size=1, max_size=8), st.booleans()
    )
    def check(distributions, rows, exact):
        simulated.append(is_simulated(distributions, rows, exact))

    check()
    assert any(simulated)  # or refusing everything would pass


def test_a_lognormal_median_of_0_is_simulated_as_0_which_a_fit_refuses():
    rows = [{"ID": 1, "TIME": time, "X": 1, "OCC": 1, "DVID": 0, "DV": 1, "MDV": 0} for time in (0, 3)]
    assert is_simulated([nl.LogNormal(CP, 0.2)], rows, exact=False)


def is_simulated(distributions, rows, exact):
    model = nl.Model(dict(enumerate(distributions)))
    table = pd.DataFrame(rows).assign(DVID=lambda t: t["DVID"] % len(distributions))
    if model.states or "time_after_dose" in repr(model):
        table = pd.concat([pd.DataFrame({"ID": [1, 2], "TIME": 0, "AMT": 10, "X": 1, "OCC": 1}), table])
    table = table.sort_values(["ID", "TIME"], kind="stable")

    with suppress(nl.DataError, nl.ModelError):
        found = model.predict(table)
        assert np.isfinite(found["PRED"][(found["MDV"] == 0) & found["DV"].notna()]).all()
    with suppress(nl.DataError, nl.ModelError):
        found = model.loglike(table, draws=64)
        assert np.isfinite(found.llf) and (np.isfinite(found.llf_se) or "is unknown" in found.problems[0])
    try:
        simulated = model.simulate(table, replicates=2, events="exact" if exact else "interval")
    except (nl.DataError, nl.ModelError):
        return False
    for _, replicate in simulated.groupby("REPLICATE"):
        assert not np.isinf(replicate["DV"]).any() and replicate["DV"].notna().any()
        on_log_scale = [key for key, each in enumerate(distributions) if isinstance(each, nl.LogNormal)]
        zeros = replicate[
            replicate["DVID"].isin(on_log_scale) & (replicate["DV"] == 0) & replicate["IPRED"].notna()
        ]
        if len(zeros):  # a median of 0, as before a lag, can be simulated but has no density
            assert (zeros["IPRED"] == 0).all()
            with pytest.raises(nl.DataError, match="DV must be positive"):
                model.loglike(replicate, draws=64)
            continue
        with suppress(nl.ModelError):  # any other replicate is a valid table
            assert np.isfinite(model.loglike(replicate, draws=64).llf)
    return True
