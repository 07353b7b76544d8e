"""A later call takes up a fit's proposals where they are its own subjects', and its answer stays exact."""

import numpy as np
import problems
import pytest

import nlmeis as nl
from nlmeis.estimation.estimate import Problem


@pytest.fixture(scope="module")
def fit():
    model, data = problems.load("warfarin_pk")
    return model.fit(data)


def carried(fit, data, model=None):
    spec, values = (model or fit.model).spec, fit.estimate.values
    problem = Problem(spec, data, values, fit.settings, 1, earlier=fit.estimate)
    with problem.naming_rows():
        return problem.likelihood.carried is not None


def test_a_warm_start_gives_the_exact_answer(fit):
    assert carried(fit, fit.data)
    assert not problems.misses("warfarin_pk", fit.model.fit(fit.data, start=fit, seed=1))


def test_subjects_are_known_by_their_events_and_not_by_their_ids(fit):
    data = fit.data
    assert carried(fit, data[data.ID > 9].assign(ID=lambda table: 100 - table.ID))
    changed = data.assign(DV=data.DV.where(data.index != data.index[-1], 2 * data.DV))
    assert not carried(fit, changed)


def test_another_structure_takes_up_nothing(fit):
    add, prop = nl.param("add", 0.5, lower=0), nl.param("prop", 0.1, lower=0)
    cp = nl.compartments(**{name: fit.model[name] for name in ("ka", "cl", "v", "lag")})
    other = nl.Model(nl.Normal(cp, add + prop * cp))
    assert other.spec.names == fit.model.spec.names
    assert not carried(fit, fit.data, other)


def test_a_stored_fit_goes_on_as_the_fit_does(fit, tmp_path):
    fit.save(tmp_path / "fit")
    first, second = (f.model.fit(f.data, start=f, seed=2) for f in (fit, nl.load(tmp_path / "fit")))
    assert first.llf == second.llf
    np.testing.assert_array_equal(first.params, second.params)
