import numpy as np
import pandas as pd
import problems
import pytest
import uncertainty
from hypothesis import given, settings
from hypothesis import strategies as st

import nlmeis as nl

DATA = uncertainty.line_data(0, subjects=12, sd_b0=1.0).assign(
    ARM=lambda d: np.where(d.ID < 3, "low", "high")
)
MEAN = nl.Model(nl.Normal(nl.param("mean", 1), 1.0))


def test_a_replicate_is_the_fit_of_the_subjects_drawn():
    found, means = MEAN.fit(DATA).bootstrap(200), DATA.groupby("ID").DV.mean()
    np.testing.assert_allclose(found.estimates["mean"], found.counts @ means / 12, atol=1e-4)
    assert found.bse["mean"] == pytest.approx(means.std(ddof=0) / 12**0.5, rel=4 / 400**0.5)
    ordered = np.sort(found.estimates["mean"])
    low, high = found.conf_int().loc["mean"]
    assert ordered[4] <= low <= ordered[5] and ordered[-6] <= high <= ordered[-5]


def test_a_subject_drawn_twice_counts_as_two():
    model, data = problems.load("theophylline")
    renamed = data.assign(ID="S" + data.ID.astype(str)).rename(columns={"ID": "who"})
    fit = model.fit(renamed, columns={"ID": "who"})
    found = fit.bootstrap(2)
    drawn = found.counts.columns.repeat(found.counts.loc[2])
    table = pd.concat(data[int(name[1:]) == data.ID].assign(ID=k) for k, name in enumerate(drawn))
    direct = model.fit(table, start=fit)  # which keeps to the same flip-flop twin
    assert ((found.estimates.loc[2] - direct.params).abs() < 4 * 2**0.5 * 0.05 * direct.bse).all()
    assert fit.data.equals(renamed)


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_strata_keep_their_sizes_and_row_order_changes_nothing(seed):
    first, second = (
        MEAN.fit(data).bootstrap(5, "ARM", seed) for data in (DATA, DATA.sample(frac=1, random_state=seed))
    )
    assert (first.counts[[0, 1, 2]].sum(axis=1) == 3).all() and (first.counts.sum(axis=1) == 12).all()
    pd.testing.assert_frame_equal(first.estimates, second.estimates)


def test_failures_are_counted_and_left_out():
    # Without this row there is no dose to fit.
    dose = pd.DataFrame({"ID": [0], "AMT": 1.0, "ARM": DATA.ARM.iloc[0]})
    data = pd.concat([dose, DATA]).assign(TIME=0.0, KIND=lambda rows: rows.ID > 0)
    fit = nl.Model(nl.Normal(nl.param("mean", 1) + nl.compartments(cl=1, v=1), 1.0)).fit(data)
    found = fit.bootstrap(80)
    without = found.counts.index[found.counts[0] == 0]
    assert len(without) and list(found.failures.index) == list(without)
    assert found.estimates.loc[without].isna().all(axis=None) and found.conf_int().notna().all(axis=None)
    assert f"{len(without)} failed" in repr(found)
    assert fit.bootstrap(20, strata=["ARM", "KIND"]).failures.empty


def test_an_unidentified_estimate_is_not_counted_as_known():
    model = nl.Model(nl.Normal(nl.param("mean", 1) + nl.param("rare", 0) * nl.column("RARE"), 1.0))
    found = model.fit(DATA.assign(RARE=1.0 * (DATA.ID == 0))).bootstrap(20)
    assert found.estimates.rare.isna().equals(found.counts[0] == 0) and "not identified" in repr(found)
    product = nl.Model(nl.Normal(nl.param("a", 1) * nl.param("b", 1), 1.0)).fit(DATA).bootstrap(5)
    assert product.conf_int().isna().all(axis=None)


@pytest.mark.parametrize(
    ("strata", "message"),
    [("TIME", "Subject 0, row 1: column TIME changes"), ("ARMS", "no column 'ARMS'.*ARM"), ("ID", "alone")],
)
def test_wrong_strata_are_refused(strata, message):
    with pytest.raises(nl.DataError, match=message):
        MEAN.fit(DATA).bootstrap(5, strata)


def test_a_model_that_reads_id_is_refused():
    fit = nl.Model(nl.Normal(nl.param("slope", 1) * nl.column("ID"), 1.0)).fit(DATA)
    with pytest.raises(nl.ModelError, match="renumbers"):
        fit.bootstrap(5)


def test_an_interval_needs_enough_replicates_to_reach_its_tails():
    data = pd.DataFrame({"ID": range(30), "DV": np.random.default_rng(0).normal(size=30)})
    found = nl.Model(nl.Normal(nl.param("mean", 0), 1)).fit(data).bootstrap(19, threads=1)
    assert found.conf_int(0.05).isna().all(axis=None)
    assert list(found.conf_int(0.1).loc["mean"]) == list(found.estimates["mean"].agg(["min", "max"]))
