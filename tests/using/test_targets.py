"""Regimens, the attainment of targets and the choice of a dose, against normal probabilities."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import nlmeis as nl
from nlmeis.estimation.conditionals import Conditionals

CP = nl.compartments(cl=nl.lognormal("cl", 4, sd=0.3) * nl.column("WT") / 70, v=30)
MODEL = nl.Model(nl.LogNormal(CP, nl.param("sd", 0.2, lower=0)))
PEOPLE = pd.DataFrame({"WT": [35, 70, 70]})


def steady(amount, subjects=PEOPLE):
    return nl.regimen(amount, 12, ss=True, subjects=subjects)


def test_a_regimen_is_an_ordinary_table():
    table = nl.regimen(100, 12, 3, duration=1, cmt="central", times=[12, 0, -1])
    assert table.drop(columns="CMT").to_dict("list") == {
        "ID": [1] * 4,
        "TIME": [-1, 0, 0, 12],
        "AMT": [0, 100, 0, 0],
        "EVID": [0, 1, 0, 0],
        "II": [0, 12, 0, 0],
        "ADDL": [0, 2, 0, 0],
        "DUR": [0, 1, 0, 0],
    }
    peak = 25 * -np.expm1(-4 / 30)
    assert MODEL.predict(table.assign(WT=70))["PRED"].tolist() == pytest.approx(
        [0, 0, peak * np.exp(-44 / 30)]
    )
    known = pd.DataFrame({"WT": [10, 20.0], "DOSE": [5, 6]}, pd.Index(["a", "b"], name="ID"))
    assert nl.regimen("DOSE", subjects=known)[["ID", "AMT"]].to_numpy().tolist() == [["a", 5], ["b", 6]]
    resampled = known.iloc[[1, 1, 0]]
    table = nl.regimen(2 * resampled["WT"], subjects=resampled)
    assert table[["ID", "AMT", "WT"]].to_numpy().tolist() == [[1, 40, 20], [2, 40, 20], [3, 20, 10]]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"doses": 2}, "need every"),
        ({"amount": 0}, "positive number"),
        ({"amount": PEOPLE["WT"][::-1], "subjects": PEOPLE}, "index of subjects"),
        ({"duration": 1, "rate": 2}, "not both"),
        ({"times": [1, np.nan]}, "finite numbers"),
        ({"subjects": PEOPLE.assign(TIME=0)}, "has the column TIME"),
        ({"subjects": 10**7, "times": [1]}, "the limit"),
    ],
)
def test_a_regimen_is_refused(options, reason):
    with pytest.raises((nl.ModelError, nl.DataError), match=reason):
        nl.regimen(**{"amount": 1} | options)


def test_attainment_and_its_interval():
    sets = pd.DataFrame({"cl": 4 * np.exp(0.1 * stats.norm.ppf(np.arange(1, 40) / 40))})
    regimens = {amount: steady(amount) for amount in (100, 150)}
    found = MODEL.attainment(regimens, {"AUC": (40, None)}, by="WT", uncertainty=sets, draws=39)
    assert found[["regimen", "WT"]].to_numpy().tolist() == [[100, 35], [100, 70], [150, 35], [150, 70]]
    margin = np.log(found["regimen"] / (4 * found["WT"] / 70) / 40)
    for column, shift in {"probability": 0, "lower": -0.1645, "upper": 0.1645}.items():
        p = stats.norm.cdf((margin + shift) / 0.3)
        error = np.sqrt(p * (1 - p) / (2000 * found["WT"] / 35))
        assert (abs(found[column] - p) < 4 * error).all()
        assert column != "probability" or np.allclose(found["mc_se"], error, rtol=0.3)
    same = MODEL.attainment(regimens[100], lambda table: table["AUC"] >= 40, by="WT")
    assert same["probability"].tolist() == pytest.approx(found["probability"][:2].tolist())


def test_the_dose_for_a_patient_matches_quadrature():
    samples = pd.DataFrame({"ID": [1, 1, 2, 2], "TIME": [0, 10] * 2, "AMT": [100, 0] * 2, "WT": 70})
    samples["DV"] = [None, 0.4, None, 1.6]
    table, amounts = steady(1, PEOPLE[1:]), [250, 50, 100, 150, 200]
    found = MODEL.choose_dose(table, amounts, {"AUC": (30, 45)}, given=samples)
    modes = MODEL.exposure(table, given=samples)["AUC"]
    for (_, own), level, mode in zip(found.groupby("ID"), (0.4, 1.6), modes, strict=True):

        def density(eta, level=level):
            residual = np.log(level * 30 / 100) + 4 * np.exp(eta) / 3
            return np.exp(-0.5 * (eta / 0.3) ** 2 - 0.5 * (residual / 0.2) ** 2)

        p = [integrate.quad(density, *np.log(amount / 4 / np.array([45, 30])))[0] for amount in own["AMT"]]
        p = np.array(p) / integrate.quad(density, -3, 3)[0]
        assert (abs(own["probability"] - p) < 4.5 * np.sqrt(p * (1 - p) / 4000) + 1e-3).all()
        assert own["best"].tolist() == (p == p.max()).tolist()
        grid = np.linspace(-2, 2, 40001)
        assert mode == pytest.approx(1 / 4 / np.exp(grid[density(grid).argmax()]), rel=2e-3)
    assert not MODEL.choose_dose(table, [1, 2], {"AUC": (30, 45)}, given=samples)["best"].any()


def test_only_the_last_dose_row_is_chosen():
    table = pd.concat([nl.regimen(300), nl.regimen(1, start=12)]).assign(WT=70)
    peak = (300 * np.exp(-1.6) + 50) / 30
    found = MODEL.fix(sd_cl=0).choose_dose(
        table, [40, 50, 60], {"CMAX": (peak - 0.01, peak + 0.01)}, None, (12, 24)
    )
    assert found["probability"].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"target": {"AUCC": (1, 2)}}, "Did you mean 'AUC'"),
        ({"target": {"TABOVE": (1, 2)}}, "needs threshold"),
        ({"target": {"AUC": 3}}, "a lower and an upper limit"),
        ({"target": lambda table: table["AUC"]}, "True or False"),
        ({"by": "TIME"}, "no column with one value"),
    ],
)
def test_a_target_is_refused(options, reason):
    with pytest.raises((nl.ModelError, nl.DataError), match=reason):
        MODEL.attainment(steady(100), **{"target": {"AUC": (1, 2)}} | options)


def test_the_picture_has_the_median_and_band_of_each_regimen():
    regimens = {"$low$": nl.regimen(100, 12, 2).assign(WT=70), "high": nl.regimen(200).assign(WT=70)}
    low, high = MODEL.plot_regimens(regimens, limits=[1]).axes
    time, median = high.lines[0].get_data()
    assert low.get_xlim() == (0, 24) and low.get_ylim() == high.get_ylim()
    np.testing.assert_allclose(np.log(200 / 30 / median), 4 / 30 * time, rtol=0.05, atol=1e-12)
    time, edge = high.collections[0].get_paths()[0].vertices.T
    rates = np.log(200 / 30 / edge[time > 1]) / time[time > 1] * 30 / 4
    np.testing.assert_allclose(np.log([rates.min(), rates.max()]), [-0.493, 0.493], atol=0.08)


def test_regimens_share_a_patients_conditioning(monkeypatch):
    samples = pd.DataFrame({"ID": 1, "TIME": [0, 10], "AMT": [100, 0], "WT": 70, "DV": [None, 0.9]})
    regimens = {amount: steady(amount, PEOPLE[1:2]) for amount in (110, 130)}
    options = {"given": samples, "uncertainty": pd.DataFrame({"cl": [3, 4, 5]}), "draws": 3}
    apart = pd.concat([MODEL.attainment(x, {"AUC": (30, None)}, **options) for x in regimens.values()])
    made, make = [], Conditionals.__init__
    monkeypatch.setattr(Conditionals, "__init__", lambda *given: made.append(make(*given)))
    together = MODEL.attainment(regimens, {"AUC": (30, None)}, **options)
    assert together.drop(columns="regimen").equals(apart.reset_index(drop=True))
    assert len(made) == 3 and (together["lower"] < together["upper"]).all()


def test_a_limit_on_a_covariate_joins_those_on_the_measures():
    found = MODEL.attainment(steady(100), {"AUC": (25, None), "WT": (50, None)}, MODEL.params, by="WT")
    assert found["probability"][0] == 0 and abs(found["probability"][1] - 0.5) < 4 * found["mc_se"][1]


def test_the_interval_of_a_large_table_rests_on_fewer_replicates_than_its_centre():
    sets = pd.DataFrame({"cl": 4 * np.exp(0.02 * stats.norm.ppf(np.arange(1, 20) / 20))})
    crowd = steady(100, pd.DataFrame({"WT": [70] * 2000}))
    (row,) = MODEL.attainment(crowd, {"AUC": (25, None)}, uncertainty=sets, draws=19).itertuples()
    change = stats.norm.cdf(0.02 * 1.645 / 0.3) - 0.5
    assert abs(row.probability - 0.5) < 4 * 0.5 / 20_000**0.5
    for found in (row.probability - row.lower, row.upper - row.probability):
        assert abs(found - change) < 4 * (change / 2000) ** 0.5


def test_only_the_patients_at_hand_are_conditioned_at_each_set_of_parameters(monkeypatch):
    data = MODEL.simulate(nl.regimen(100, times=[10], subjects=PEOPLE.iloc[[0, 1, 2, 0, 1]]))
    fit = MODEL.evaluate(data.rename(columns={"DV": "y"}), columns={"DV": "y"})
    own, plan = fit.data.query("ID == 2"), steady(100, pd.DataFrame({"ID": [2], "WT": 70}))
    sizes, make, options = [], Conditionals.__init__, {"uncertainty": pd.DataFrame({"cl": [3, 5]})}

    def noted(self, problem):
        sizes.append(len(problem.design.events.ids))
        make(self, problem)

    monkeypatch.setattr(Conditionals, "__init__", noted)
    found, alone = (fit.exposure(plan, replicates=2, given=x, **options) for x in (fit.data, own))
    assert found.equals(alone) and sizes == [1] * 4


def test_a_chosen_dose_has_the_interval_of_its_parameters():
    sets, table = pd.DataFrame({"cl": np.linspace(3.1, 4.9, 19)}), steady(1, PEOPLE[2:])
    found = MODEL.choose_dose(table, [100, 150], {"AUC": (30, None)}, uncertainty=sets, draws=19)
    exact = stats.norm.cdf(np.log(np.outer([100, 150], 1 / np.array([4.9, 4, 3.1])) / 30) / 0.3)
    np.testing.assert_allclose(found[["lower", "probability", "upper"]], exact, atol=4 * 0.5 / 4000**0.5)
    assert found["best"].tolist() == [False, True]
