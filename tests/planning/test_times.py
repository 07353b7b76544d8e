"""Optimal sampling times, against closed forms and the warfarin reference."""

import numpy as np
import pandas as pd
import pytest
from planned_studies import TIMES, in_variances, plan, warfarin

import nlmeis as nl


def test_warfarin_reaches_the_best_known_design():
    table = pd.concat([plan(TIMES).assign(ID=k) for k in range(32)])
    before = table.copy()
    found = warfarin(0.5).optimize_times(table, windows=(0, 120))
    assert in_variances(found.information)[2] > 56.717
    np.testing.assert_allclose(found.times["time"], [0.660, *[5.77] * 4, *[101.9] * 3], rtol=0.01)
    assert found.efficiency == pytest.approx(np.exp((56.7172 - 55.39645) / 8), rel=1e-4)
    again = warfarin(0.5).information(found.data, method="fo")
    pd.testing.assert_frame_equal(again.matrix, found.information.matrix)
    pd.testing.assert_frame_equal(table, before)


def decay():
    mean = nl.param("a", 10) * np.exp(-nl.param("k", 0.25, lower=0) * nl.time)
    return nl.Model(nl.Normal(mean, nl.param("sd", 1, fixed=True)))


TWO = pd.DataFrame({"ID": 1, "TIME": [2.0, 9]})


def test_an_exponential_is_sampled_first_and_one_mean_life_later():
    assert decay().optimize_times(TWO, windows=(1, 20)).data["TIME"].tolist() == pytest.approx(
        [1, 5], abs=0.01
    )


def test_chosen_parameters():
    """With one sample at 0, the variance of k is (1 + exp(2 k t)) / t², least where k t = 1.1089."""
    found = decay().optimize_times(TWO, windows=(0, 20), names=["k"])
    assert found.data["TIME"].tolist() == pytest.approx([0, 1.1089 / 0.25], abs=0.01)


def test_each_form_of_windows():
    by_time = decay().optimize_times(TWO, windows={9: (7, 12)})
    by_column = decay().optimize_times(TWO.assign(LO=[None, 7], HI=[None, 12]), windows=("LO", "HI"))
    by_range = decay().optimize_times(TWO, windows=(7, 12))
    for found in (by_time, by_column, by_range):
        assert found.data["TIME"].tolist() == [2, 7]
        assert found.times.to_dict("records") == [{"planned": 9, "lower": 7, "upper": 12, "time": 7}]


def test_arms_share_their_times_unless_asked():
    table = pd.DataFrame({"ID": [1, 2], "ARM": ["x", "y"], "TIME": 3.0})
    with pytest.raises(nl.ModelError, match="No times within these windows can estimate"):
        decay().optimize_times(table, windows=(0, 20))
    found = decay().optimize_times(table, windows=(0, 20), by="ARM")
    assert sorted(found.times["time"]) == pytest.approx([0, 4], abs=0.01) and found.efficiency == np.inf
    assert found.times["ARM"].tolist() == ["x", "y"]


def test_visits_keep_their_spacing():
    table = pd.DataFrame({"ID": 1, "TIME": [1.0, 2, 8, 9]})
    assert np.diff(decay().optimize_times(table, windows=(0, 20)).data["TIME"]).min() < 0.01
    times = decay().optimize_times(table, windows=(0, 20), spacing=1.5).data["TIME"]

    def determinant(t):
        squares = np.exp(-0.5 * t)
        return squares.sum(axis=-1) * (squares * t**2).sum(axis=-1) - (squares * t).sum(axis=-1) ** 2

    gaps = np.stack(np.meshgrid(0.0, *[np.arange(1.5, 5, 0.1)] * 3), axis=-1)
    assert np.diff(times).min() >= 1.5 - 1e-6
    assert determinant(times.to_numpy()) > 0.9999 * determinant(gaps.cumsum(axis=-1)).max()
    with pytest.raises(nl.ModelError, match="spacing=8 apart"):
        decay().optimize_times(table, windows=(0, 20), spacing=8)


def test_samples_pass_doses_and_find_a_trough():
    cp = nl.compartments(cl=nl.param("cl", 2, lower=0), v=nl.param("v", 20, lower=0))
    model = nl.Model(nl.LogNormal(cp, nl.param("sd", 0.1, fixed=True)))
    table = pd.DataFrame({"ID": 1, "TIME": [0, 3, 12, 15, 24], "AMT": [100, 0, 100, 0, 100]})
    found = model.optimize_times(table, windows=(1, 30))
    grid = np.append(np.linspace(1, 30, 291), [12 - 1e-9, 24 - 1e-9])
    since = grid[:, None] - [0, 12, 24]
    left = np.exp(-0.1 * since) * (since >= 0)
    mean_age = (left * since).sum(axis=1) / left.sum(axis=1)  # the slope of log cp in cl / v
    best = grid[[mean_age.argmin(), mean_age.argmax()]]
    np.testing.assert_allclose(found.data["TIME"][found.data["AMT"] == 0], np.sort(best), atol=1e-3)
    assert found.data["TIME"].is_monotonic_increasing and found.data["AMT"].sum() == 300


def test_the_exact_method_finds_the_optimum_of_a_logistic_curve():
    model = nl.Model(nl.Bernoulli(logit=nl.param("a", -5) + nl.param("b", 1) * nl.time))
    with pytest.raises(nl.ModelError, match='Bernoulli observations. Use method="is"'):
        model.optimize_times(TWO, windows=(0, 10))
    found = model.optimize_times(TWO, method="is", windows=(0, 10))
    best = model.information(TWO.assign(TIME=[5 - 1.5434, 5 + 1.5434]))
    assert found.information.efficiency(best) > 0.98 and found.efficiency > 1.5


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"windows": (5, 1)}, "is no window"),
        ({"windows": (30, 40)}, "No sample"),
        ({"windows": {3: (0, 5)}}, "the time 3, at which"),
        ({"windows": {2: (4, 5)}}, "row 1.*outside its window"),
        ({"windows": ("LO", "HI")}, "names no column"),
        ({"windows": (0, 20), "names": ["sd"]}, "no free parameter 'sd'"),
        ({"windows": (0, 20), "spacing": -1}, "spacing must be"),
    ],
)
def test_bad_options_are_refused(options, reason):
    with pytest.raises((nl.ModelError, nl.DataError), match=reason):
        decay().optimize_times(TWO, **options)


def test_a_sample_cannot_take_a_stale_cell_along():
    model = decay().replace(a=decay()["a"] * nl.column("TAD"))
    with pytest.raises(nl.DataError, match="column TAD changes over time"):
        model.optimize_times(TWO.assign(TAD=[2, 9]), windows=(0, 20))
    model = decay().replace(a=decay()["a"] + nl.effect("a", 1, per="OCC"))
    with pytest.raises(nl.DataError, match="another occasion"):
        model.optimize_times(TWO.assign(OCC=[1, 2]), windows=(0, 20))
