"""A formula has formulaic's columns, on its own table and on a new one."""

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import nlmeis as nl

rng = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {
        "ID": np.arange(90) // 3,
        "age": rng.uniform(20, 70, 90),
        "Sex": rng.choice(["Female", "Male"], 90),
        "Diet": rng.integers(1, 4, 90),
        "grade": pd.Categorical(rng.choice(["low", "mid", "high"], 90), ["low", "mid", "high"]),
        "smokes": rng.random(90) < 0.5,
        "body mass": rng.uniform(50, 90, 90),
        "DV": rng.normal(3, 1, 90) + rng.normal(0, 1, 30).repeat(3),
    }
)


def predicted(formula, table, new, values):
    model = nl.Model(nl.Normal(nl.linear(formula, table), 1))
    return model.predict(new, dict(zip(model.params.index, values, strict=False)))["PRED"]


@pytest.mark.parametrize(
    "formula",
    [
        "1",
        "(age + Sex + smokes)**2",
        "~ age * Sex + C(Diet)",
        "0 + grade:Sex + age:C(Diet)",
        "grade / center(age) + smokes + C(smokes):age",
        "C(Diet, contr.sum) * C(grade, contr.poly) + C(Sex, Treatment('Male'))",
        "scale(age) + np.log(`body mass`) + I(age > 40) + {age**2} + `body mass`",
        "poly(age, 3):Sex + standardize(`body mass`) + Q('Diet') + C(age > 50)",
        "bs(age, df=5) + bs(`body mass`, degree=1, knots=[70], include_intercept=True)",
        "0 + bs(age, df=5, include_intercept=True) + I(Sex == 'Male'):center(log(age))",
    ],
)
def test_columns_and_names_are_those_of_formulaic(formula):
    spec = formulaic.model_matrix(formula, TABLE).model_spec
    assert tuple(nl.Model(nl.Normal(nl.linear(formula, TABLE), 1)).params.index) == spec.column_names
    values = np.random.default_rng(0).normal(size=len(spec.column_names))
    for new in (TABLE, TABLE[(TABLE["Sex"] == "Male") & (TABLE["Diet"] == 2)]):
        expected = spec.get_model_matrix(new).to_numpy(float) @ values
        np.testing.assert_allclose(predicted(formula, TABLE, new, values), expected, rtol=1e-10)


def test_a_mixed_model_agrees_with_statsmodels_and_is_stored(tmp_path):
    theirs = smf.mixedlm("DV ~ age * Sex + C(Diet)", TABLE, groups="ID").fit(reml=False)
    mean = nl.linear("age * Sex + C(Diet)", TABLE, prefix="b_") + nl.effect("subject")
    nl.Model(nl.parts.additive(mean, 1)).fit(TABLE, method="laplace").save(tmp_path / "fit.nlmeis")
    fit = nl.load(tmp_path / "fit.nlmeis")
    assert fit.llf == pytest.approx(theirs.llf, abs=1e-3)
    gaps = (fit.params["b_" + theirs.fe_params.index].to_numpy() - theirs.fe_params) / theirs.bse_fe
    assert gaps.abs().max() < 0.02
    with pytest.raises(nl.DataError, match="Diet is 4"):
        fit.predict(TABLE.assign(Diet=4))


def test_cells_are_read_as_a_fit_reads_them(tmp_path):
    formula, values = "scale(age) + Sex + C(center)", [1, 2, 3, 4, 5]
    clean = TABLE.assign(center=TABLE["Diet"])
    gaps = clean.iloc[:2].assign(age=".", Sex=["Male", "NA"])
    typed = pd.concat([clean.assign(Sex=clean["Sex"] + " "), gaps]).assign(C=np.nan)
    typed.to_csv(tmp_path / "typed.csv", index=False)
    expected = predicted(formula, clean, clean, values)
    for table in (typed, tmp_path / "typed.csv", typed.convert_dtypes()):
        np.testing.assert_allclose(predicted(formula, table, clean, values), expected)
        assert "C(center)[T.2]" in repr(nl.linear(formula, table))


def test_numbers_as_text_could_be_categories_or_not():
    table = TABLE.astype({"Diet": str})
    with pytest.raises(nl.DataError, match=r"Write C\(Diet\)"):
        nl.linear("Diet", table)
    assert nl.linear("C(Diet)", table) is nl.linear("C(Diet)", TABLE)


@pytest.mark.parametrize(
    ("formula", "new"),
    [("C(age > 0)", {"age": -1}), ("bs(age, df=4)", {"age": 99})],
)
def test_a_value_beyond_what_the_formula_saw_has_no_prediction(formula, new):
    with pytest.raises(nl.ModelError, match="row 1"):
        predicted(formula, TABLE, TABLE.assign(**new), [])


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("DV ~ age", "fixed terms alone"),
        ("age + (1 | ID)", "nl.effect"),
        ("age + age**2", r"write I\(age\*\*2\)"),
        ("log(age)^2", "powers cross terms"),
        ("age + offset(log(age))", "Add an offset"),
        ("factor(Diet)", r"Write C\(x\)"),
        ("height", "height"),
        ("age +", "Cannot read"),
        (".", "Cannot read"),
        ("0", "needs 1 to"),
        ("I(age - age.mean())", "from one row"),
        ("cr(age, df=3)", "from one row"),
        ("C(age):C(Diet):grade:Sex", "needs 1 to 1,000"),
        (None, "is text"),
    ],
)
def test_what_is_no_linear_predictor_is_refused(formula, reason):
    with pytest.raises(nl.ModelError, match=reason):
        nl.linear(formula, TABLE)


def test_a_huge_interaction_is_refused_before_it_is_made():
    table = pd.DataFrame(
        {name: np.arange(200) % count for name, count in zip("ABD", (97, 89, 83), strict=True)}
    )
    with pytest.raises(nl.ModelError, match="692,736 columns or more"):
        nl.linear("C(A) * C(B) * C(D)", table)
