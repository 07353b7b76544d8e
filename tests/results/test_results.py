import numpy as np
import pytest
from estimation.oracles import study

import nlmeis as nl
from nlmeis.results.summary import effect_table


@pytest.mark.parametrize("choose", [np.where, lambda first, a, b: first * a + (1 - first) * b])
def test_an_effect_of_one_class_shrinks_among_that_class_alone(choose):
    first = nl.subpopulation("group", 0.25) == 1
    model = nl.Model(nl.Normal(choose(first, nl.effect("a", 1.0), 30 + nl.effect("b", 2.0)), 0.5))
    data = model.simulate(study([0.0, 1.0], 200))
    means = data.groupby("ID")["DV"].mean()
    # Each mode is the subject's mean, shrunk by sd² / (sd² + 0.5² / 2).
    exact = [
        1 - own.std() * sd / (sd**2 + 0.125) for own, sd in ((means[means < 15], 1), (means[means > 15], 2))
    ]
    np.testing.assert_allclose(model.evaluate(data, method="laplace").shrinkage, exact, atol=1e-4)


def test_only_a_lognormal_parameter_has_a_cv():
    odds = np.exp(1 + nl.effect("f", 0.5))
    model = nl.Model(nl.Normal(odds / (1 + odds) * nl.lognormal("level", 2.0, 0.5), 0.1))
    cv = effect_table(model.evaluate(model.simulate(study([0.0, 1.0], 5)), method="laplace"))["CV%"]
    assert np.isnan(cv["eta_f"]) and cv["eta_level"] == pytest.approx(100 * np.expm1(0.25) ** 0.5)
