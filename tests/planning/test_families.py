"""The design of a study works for every family of models, or says why it cannot."""

import numpy as np
import pytest
from families import FAMILIES, fitted

import nlmeis as nl


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.long
def test_the_expected_errors_are_those_of_a_fit(name):
    family, fit = FAMILIES[name], fitted(name)
    options = {"tol": 0.1, "threads": 1, **family.reading, **family.simulation}
    if fit.spec.level:
        with pytest.raises(nl.ModelError, match="takes its subjects to be independent"):
            fit.information(**options)
        return
    if name == "lagged":  # now and then a sample precedes the drug, and its log is not a number
        options["lloq"] = 0.01
    found = fit.information(prior=fit.prior or None, **options)
    # One study's observed information scatters around the expected one.
    ratios = np.log(found.bse / fit.bse).dropna()
    assert len(ratios) == len(found.bse) and abs(ratios.median()) < 0.15 and ratios.abs().max() < 0.7
