"""A mixture with occasions, two endpoints and text IDs, in shuffled rows. Within a class it is linear."""

import numpy as np
import pandas as pd
from scipy import linalg, stats

import nlmeis as nl

PRIOR, LEVELS = np.array([0.4, 0.6]), np.array([0.0, 4.0])


def combined_fit():
    rows = [
        (f"s{i}", occasion, endpoint, x)
        for i in range(9)
        for occasion in "bca"[: 1 + i % 3]
        for endpoint in ("pk", "pd")
        for x in (0, 1)
    ]
    design = pd.DataFrame(rows, columns=["ID", "OCC", "DVID", "X"]).sample(frac=1, random_state=1)
    level = np.where(nl.subpopulation("group", PRIOR[0]) == 1, *LEVELS)
    a = level + nl.effect("a", 1.0) + nl.effect("a", 0.7, per="OCC")
    b = nl.param("b", 1.0) + nl.effect("b", 0.6)
    observed = {"pk": nl.Normal(a + b * nl.column("X"), 0.5), "pd": nl.Normal(2 * b, 0.3)}
    model = nl.Model(observed, correlated=[["b", "a"]]).fix(corr_b_a=0.5)
    return model.evaluate(model.simulate(design, seed=1))


def test_tables_match_the_closed_form():
    fit = combined_fit()
    table, individuals, loo = fit.table(), fit.individuals(), fit.loo()
    errors = []
    for subject, rows in table.groupby("ID"):
        pk, y, occasions = (rows["DVID"] == "pk").to_numpy(), rows["DV"].to_numpy(), sorted(set(rows["OCC"]))
        z = np.column_stack([pk, np.where(pk, rows["X"], 2), *(pk & (rows["OCC"] == o) for o in occasions)])
        omega = linalg.block_diag([[1, 0.3], [0.3, 0.36]], 0.49 * np.eye(len(occasions)))
        cov, means = z @ omega @ z.T + np.diag(np.where(pk, 0.25, 0.09)), z[:, 1] + np.outer(LEVELS, pk)

        def terms(kept, y=y, cov=cov, means=means):
            return PRIOR * stats.multivariate_normal(cov=cov[np.ix_(kept, kept)]).pdf((y - means)[:, kept])

        every = np.arange(len(y))
        mean = means[terms(every).argmax()]
        mode = omega @ z.T @ np.linalg.solve(cov, y - mean)
        np.testing.assert_allclose(rows["PRED"], means[1])
        np.testing.assert_allclose(rows["IPRED"], mean + z @ mode, atol=1e-6)
        unit = np.where(pk, 0.5, 0.3)
        cwres = linalg.solve(linalg.sqrtm(cov / np.outer(unit, unit)), (y - mean) / unit)
        np.testing.assert_allclose(rows["CWRES"], cwres, atol=1e-4)
        np.testing.assert_allclose(individuals.loc[subject, "b"], 1 + mode[1], atol=1e-6)
        by_occasion = fit.effects.loc[subject, [f"eta_a_OCC[{o}]" for o in occasions]]
        np.testing.assert_allclose(by_occasion, mode[2:], atol=1e-6)
        exact = [np.log(terms(every).sum() / terms(np.delete(every, k)).sum()) for k in every]
        errors += list((loo["loo"][rows.index] - exact) / loo["loo_se"][rows.index])
    assert np.abs(errors).max() < stats.t.isf(1e-3 / len(errors), 15)  # each error rests on 16 groups
