"""Rows that depend on other rows' observations."""

import numpy as np
import pytest
from nonmem.streams import ROWS, from_script, integrated, loglike, pred
from scipy import stats

import nlmeis as nl

CODE = "IF (NEWIND.NE.2) LAST=0\nY=THETA(1)+THETA(2)*LAST+ETA(1)+EPS(1)\n{}LAST=DV"
GAPPED = ROWS.assign(MDV=[0, 1, 0, 0, 0, 0, 0, 0])


def likelihood(rows, eta):
    return stats.norm.pdf(rows["DV"], 1.5 + 0.4 * rows["DV"].shift(fill_value=0) + eta, 0.3**0.5)


@pytest.mark.parametrize(("condition", "table"), [("", ROWS), ("IF (MDV.EQ.0) ", GAPPED)])
def test_a_simulation_feeds_a_kept_dv_back(condition, table):
    run, scored = pred(CODE.format(condition), table), table[table.get("MDV", 0 * table["ID"]) == 0]
    for each in (run, from_script(run)):
        assert loglike(each, method="laplace") == pytest.approx(integrated(likelihood, 0.2, scored), abs=1e-5)
        trials = each.model.simulate(each.data, replicates=4000, **each.options)
        second = trials.query("ID == 2 and TIME == 1.5")["DV"]
        assert (
            stats.kstest(second, stats.norm(1.5 * 1.4, np.sqrt(1.4**2 * 0.2 + 1.16 * 0.3)).cdf).pvalue > 1e-4
        )


def test_a_dv_that_is_kept_from_unscored_rows_is_fitted_but_not_simulated():
    run = pred(CODE.format(""), GAPPED)
    fit = run.model.evaluate(run.data, method="laplace", **run.options)
    expected = integrated(lambda rows, eta: likelihood(rows, eta)[rows["MDV"] == 0], 0.2, GAPPED)
    assert fit.llf == pytest.approx(expected, abs=1e-5) == loglike(from_script(run), method="laplace")
    assert fit.table()["NPDE"].isna().all() and fit.table()["CWRES"].notna().all()
    for call in (fit.simulate, fit.predictive_check):
        with pytest.raises(nl.ModelError, match="simulating overwrites"):
            call()
