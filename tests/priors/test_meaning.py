"""A result lends its parameters only to a model in which they mean the same, and its intervals to its fit."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nlmeis as nl
from nlmeis.model.meaning import changed_meaning

AGE, WT, SEX = map(nl.column, ["AGE", "WT", "SEX"])
CL, V, B, C = nl.lognormal("cl", 3), nl.lognormal("v", 30), nl.param("b", 0), nl.param("c", 0)
DATA = pd.DataFrame({"ID": range(6), "AGE": [20, 30, 40, 40, 50, 60], "DV": [1, 3, 2, 4, 6, 5.0]})


def changed(first, second):
    pairs = [own if isinstance(own, tuple) else (own, V) for own in (first, second)]
    ours, theirs = (nl.Model(nl.Normal(nl.compartments(cl=cl, v=v), 1)).spec for cl, v in pairs)
    found = changed_meaning(ours, theirs, [name for name in ours.free_names if name in theirs.free_names])
    return found and set(found.partition(" m")[0].split(", "))


def line(centre):
    return nl.Model(nl.Normal(nl.param("a", 1.0) + B * (AGE - centre), 1.0))


@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        (CL * (AGE / 38) ** B, CL * (AGE / 72) ** B, {"cl", "b"}),
        (CL * WT / 70, CL * WT / 60, {"cl"}),
        (CL * WT, CL * (WT / 70) ** 0.75, {"cl"}),
        (CL * WT**B / 70**B, CL * WT**B / 60**B, {"cl", "b"}),
        (CL * (WT / 70) * (AGE / 38), CL * ((WT / 70) * (AGE / 72)), {"cl"}),
        (CL * (WT / nl.param("ref", 70, fixed=True)), CL * (WT / nl.param("ref", 3, fixed=True)), {"cl"}),
        (CL * np.exp(B * (SEX == "F")), CL * np.exp(C * (SEX == "M")), {"cl"}),
        (CL * (AGE / 40) ** B, CL * np.exp(B * (AGE - 40)), {"b"}),
        (CL * np.exp(B * (AGE < 65)), CL * np.exp(B * (AGE > 65)), {"b"}),
        ((CL * WT / 70, V * WT / 70), (CL * WT / 70, V * WT), {"v"}),
        (CL, CL * (AGE / 40) ** B, None),
        (CL * WT, CL * WT * 0.6 * (1 + B * (AGE - 40)), None),
        (CL * WT / 70, CL * (WT / 70) ** B, None),
        (CL * np.exp(0.75 * np.log(WT / 70)), CL * (WT / 70) ** B, None),
        (CL * (AGE / 40) ** B, CL * (AGE / 40) ** B * np.exp(C * (AGE > 65)), None),
        (CL * (AGE / 40) ** B, CL * np.exp(C * (AGE - 40)), None),
        ((CL * WT / 70, V), (CL, V * WT), None),
    ],
)
def test_other_constants_change_a_meaning_and_other_terms_do_not(first, second, names):
    assert changed(first, second) == changed(second, first) == names


def test_a_value_at_one_age_is_not_borrowed_for_another():
    earlier, new = line(40).fit(DATA), DATA.assign(DV=DATA["DV"] + 1)
    for call in (
        lambda: line(70).fit(new, prior=earlier),
        lambda: line(70).weak_prior(earlier),
        lambda: line(70).simulate(new, uncertainty=earlier),
    ):
        with pytest.raises(nl.ModelError, match=r"a, b may mean .* AGE - 70 where that one has AGE - 40"):
            call()
    assert earlier.model.fit(new, prior=earlier).params["a"] == pytest.approx(4, rel=1e-4)
    assert line(70).fit(new, prior={"b": earlier}).params["a"] == pytest.approx(4.5 + 30 * 0.11, rel=1e-4)


def test_a_fit_takes_no_intervals_of_another_table_or_model():
    fit, prior = line(40).fit(DATA), {"a": stats.norm(0, 30), "b": stats.norm(0, 30)}
    own = line(40).posterior(DATA[::-1], prior, 400, start={"a": 3})
    assert fit.parameter_table(own).loc["a", "se"] == pytest.approx(6**-0.5, rel=0.15)
    for model, data, reason in [(line(40), DATA[1:], "other data"), (line(70), DATA, "another model")]:
        other = model.posterior(data, prior, 100)
        with pytest.raises(nl.ModelError, match=reason):
            fit.parameter_table(other)
        with pytest.raises(nl.ModelError, match=reason):
            fit.derive({"twice": 2 * B}, other)
        with pytest.raises(nl.ModelError, match=reason):
            fit.attainment(DATA, {"AUC": (1, None)}, uncertainty=other)
