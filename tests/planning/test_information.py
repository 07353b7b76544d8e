"""The expected information, against closed forms, enumeration and published references."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from families import FAMILIES, PLAIN, Coding
from hypothesis import given, settings
from hypothesis import strategies as st
from planned_studies import KNEE, TIMES, WARFARIN, in_variances, knee, plan, warfarin
from scipy import special, stats

import nlmeis as nl

pytestmark = pytest.mark.filterwarnings("error::nlmeis.ConvergenceWarning")


def assert_within_error(found, expected, errors, rounding=0.0):
    assert (np.abs(found - expected) <= 4 * errors + rounding * np.abs(expected)).all(axis=None), (
        found,
        errors,
    )


def test_warfarin_by_first_order():
    found = warfarin().information(plan(TIMES), method="fo", group_size=32)
    se, _, logdet = in_variances(found)
    np.testing.assert_allclose(se[WARFARIN.index], WARFARIN["fo"], rtol=1e-6)
    assert logdet == pytest.approx(52.44799, abs=1e-5)
    np.testing.assert_allclose(
        found.shrinkage[["eta_cl", "eta_v", "eta_ka"]], [0.0123, 0.0910, 0.0152], atol=1e-4
    )
    assert found.logdet_mc_se == 0 and "first order" in repr(found)


def test_warfarin_exactly():
    found = warfarin().information(plan(TIMES), group_size=32)
    se, errors, logdet = in_variances(found)
    assert (errors / se).max() <= 0.01
    # The reference's quadrature and its own Monte Carlo error leave it 0.3% open.
    assert_within_error(se[WARFARIN.index], WARFARIN["is"], errors[WARFARIN.index], 0.003)
    assert abs(logdet - 52.280) < 4 * np.hypot(found.logdet_mc_se, 0.009) < 52.448 - 52.280


def test_ordinal_data_against_enumeration():
    model, table = knee()
    found = model.information(table, group_size=127, tol=0.012)
    se, errors, logdet = in_variances(found)
    assert_within_error(se[KNEE.index], KNEE, errors[KNEE.index])
    assert abs(logdet - 1.043514) < 4 * found.logdet_mc_se < 0.25


def line():
    slope = nl.param("b", 0.5) + nl.effect("b", 0.3)
    mean = nl.param("a", 2) + nl.effect("a", 0.8) + slope * nl.column("X")
    return nl.Model(nl.Normal(mean, nl.param("sd", 0.4, lower=0)), correlated={("a", "b"): 0.4})


def normal_information(moments, params):
    """Of a multivariate normal, whose `moments` are a function of named parameters."""
    inverse, slopes = np.linalg.inv(moments(**params)[1]), []
    for name in params.index:
        up, down = (moments(**params + step * (params.index == name)) for step in (1e-6, -1e-6))
        slopes.append([(a - b) / 2e-6 for a, b in zip(up, down, strict=True)])
    return np.array(
        [[m @ inverse @ n + np.trace(inverse @ v @ inverse @ w) / 2 for n, w in slopes] for m, v in slopes]
    )


def of_line(x):
    def moments(a, b, sd, sd_a, sd_b, corr_a_b):
        z, cross = np.vander(x, 2, increasing=True), corr_a_b * sd_a * sd_b
        return z @ [a, b], z @ [[sd_a**2, cross], [cross, sd_b**2]] @ z.T + sd**2 * np.eye(len(x))

    return normal_information(moments, line().params)


ARMS = pd.DataFrame(
    {"ID": [*"aaa", *"bbbb"], "X": [0.0, 1, 2, -1, 0, 3, 5], "N": [30, None, None, *[2.5] * 4]}
)


@pytest.mark.parametrize("method", ["is", "fo"])
def test_a_linear_model_with_arms_of_two_sizes(method):
    found = line().information(ARMS, method=method, group_size="N")
    expected = 30 * of_line(ARMS["X"][:3]) + 2.5 * of_line(ARMS["X"][3:])
    scale = np.sqrt(np.outer(*[np.diag(expected)] * 2))
    assert (np.abs(found.matrix - expected) <= 4 * found.matrix_mc_se + 1e-6 * scale).all(axis=None)
    assert found.subjects == 32.5 and (found.matrix_mc_se / scale).max(axis=None) < 0.02
    by_id = line().information(ARMS, method=method, group_size={"b": 2.5, "a": 30})
    pd.testing.assert_frame_equal(by_id.matrix, found.matrix)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.integers(-4, 4), min_size=1, max_size=4), min_size=1, max_size=5))
def test_information_adds_up_over_subjects(subjects):
    table = pd.DataFrame([(k, x) for k, own in enumerate(subjects * 2) for x in own], columns=["ID", "X"])
    expected = 2 * sum(of_line(np.array(own, float)) for own in subjects)
    np.testing.assert_allclose(line().information(table, method="fo").matrix, expected, atol=1e-5)


def test_shrinkage_has_its_closed_form_and_passes_over_placebo():
    model = nl.Model(
        nl.Normal((nl.param("a", 1) + nl.effect("a", 0.5)) * nl.column("X"), nl.param("sd", 1, lower=0))
    )
    table = pd.DataFrame({"ID": [1, 1, 2, 2], "X": [1.0, 1, 0, 0]})
    for method in ("fo", "is"):
        found = model.information(table, method=method, tol=0.05).shrinkage["eta_a"]
        assert found == pytest.approx(1 - (0.5 / 1.5) ** 0.5, abs=0.002)


def test_censored_values_without_effects():
    model = nl.Model(nl.Normal(nl.param("mean", 1), nl.param("sd", 2, lower=0)))
    table = pd.DataFrame({"DV": [0]})
    t, found = 0.25, model.information(table, lloq=1.5, tol=0.02)
    pdf, below = stats.norm.pdf(t), stats.norm.cdf(t)
    above = [
        [1 - below + t * pdf, (t * t + 1) * pdf],
        [(t * t + 1) * pdf, 2 * (1 - below) + (t**3 + t) * pdf],
    ]
    assert_within_error(
        found.matrix, (above + np.outer(*[[1, t]] * 2) * pdf**2 / below) / 4, found.matrix_mc_se
    )

    observed = pd.DataFrame({"DV": [1.5, 3], "CENS": [1, 0]})
    pd.testing.assert_frame_equal(model.information(observed, tol=0.02, group_size=0.5).matrix, found.matrix)
    with pytest.raises(nl.DataError, match="no one limit.*lloq="):
        model.information(observed.assign(DV=[1.5, 1]))


@pytest.mark.parametrize("events", ["exact", "interval"])
def test_events_at_a_constant_hazard(events):
    model, chance = nl.Model(nl.TimeToEvent(nl.param("rate", 0.3, lower=0))), 1 - np.exp(-0.3 * 4)
    found = model.information(pd.DataFrame({"ID": [1], "TIME": [4.0]}), events=events, tol=0.02)
    expected = chance / 0.3**2 if events == "exact" else 4**2 * (1 - chance) / chance
    assert_within_error(found.matrix, expected, found.matrix_mc_se, 1e-4)


def test_a_mixture_against_enumeration():
    def log_chances(share, low, gap, sd_u):
        z, weights = special.roots_hermitenorm(40)
        p = special.expit(low + np.array([0, gap])[:, None] + sd_u * z)
        return np.log(
            [[share, 1 - share] @ stats.binom.pmf(k, 12, p) @ weights / weights.sum() for k in range(13)]
        )

    second = nl.subpopulation("group", nl.param("share", 0.3, 0, 1)) == 2
    logit = nl.param("low", -2) + nl.param("gap", 3.5) * second + nl.effect("u", 0.5)
    model = nl.Model(nl.Binomial(12, logit=logit))
    found, params = model.information(pd.DataFrame({"ID": [1]}), tol=0.03), model.params
    moved = (
        [log_chances(**params + h * (params.index == name)) for h in (1e-5, -1e-5)] for name in params.index
    )
    scores = np.array([(up - down) / 2e-5 for up, down in moved])
    assert_within_error(
        found.matrix, scores * np.exp(log_chances(**params)) @ scores.T, found.matrix_mc_se, 0.002
    )


def test_effects_per_occasion():
    level = nl.param("a", 1) + nl.effect("a", 0.7) + nl.effect("a", 0.4, per="OCC")
    model, occasion = nl.Model(nl.Normal(level, nl.param("sd", 0.3, lower=0))), np.array([1, 1, 2, 2, 3])

    def moments(a, sd, sd_a, sd_a_OCC):
        return np.full(5, a), sd_a**2 + sd_a_OCC**2 * np.equal.outer(occasion, occasion) + sd**2 * np.eye(5)

    expected = np.sqrt(np.diag(np.linalg.inv(normal_information(moments, model.params))))
    for method in ("fo", "is"):
        found = model.information(pd.DataFrame({"ID": 1, "OCC": occasion}), method=method, tol=0.03)
        assert_within_error(found.bse, expected, found.bse_mc_se, 1e-6)


@pytest.mark.parametrize("method", ["is", "fo"])
def test_what_a_design_cannot_estimate_has_no_standard_error(method):
    mean = nl.param("a", 2) * nl.param("k", 3) + nl.effect("a", 0.5) + nl.param("b", 1) * nl.column("X")
    model = nl.Model(nl.Normal(mean + nl.param("drug", 1) * nl.column("TRT"), nl.param("sd", 0.4, lower=0)))
    table = pd.DataFrame({"ID": 1, "X": [0.0, 1, 2], "TRT": 0})
    found = model.information(table, method=method, tol=0.03)
    assert found.unidentified == ["a", "k", "drug"] and found.logdet == -np.inf
    assert found.bse.isna().tolist() == [name in found.unidentified for name in model.params.index]
    assert_within_error(found.bse[["b"]], 0.4 / 2**0.5, found.bse_mc_se[["b"]], 1e-6)
    assert "cannot estimate a, k, drug" in repr(found)


def test_prior_information_is_added():
    model = line()
    alone, earlier = (model.information(ARMS, method="fo", group_size=n) for n in (10, 5))
    added = model.information(ARMS, method="fo", group_size=10, prior=earlier)
    np.testing.assert_allclose(added.matrix, 1.5 * alone.matrix, atol=1e-9)
    assert added.efficiency(alone) == pytest.approx(1.5) == added.efficiency(alone, ["b", "sd"])

    normal = model.information(ARMS, method="fo", group_size=10, prior={"b": stats.norm(0, 0.1)})
    np.testing.assert_allclose(
        normal.matrix - alone.matrix, np.diag(100.0 * (model.params.index == "b")), atol=1e-4
    )

    data = model.simulate(pd.DataFrame(product(range(60), [0.0, 1, 3]), columns=["ID", "X"]))
    fit = model.fit(data)
    before, after = (model.information(ARMS, fit.params, "fo", prior=prior) for prior in (None, fit))
    np.testing.assert_allclose(
        np.linalg.inv(after.matrix - before.matrix), fit.cov_params(), rtol=1e-4, atol=1e-8
    )


@pytest.mark.parametrize("name", ["oral", "occasions", "regression"])
def test_first_order_does_not_depend_on_the_coding(name):
    family, coding = FAMILIES[name], Coding(1e-3, 60.0, 1950.0, relabelled=True, shuffled=True)
    plain, coded = (
        family.build(own).information(family.coded(family.simulated(0), own), method="fo")
        for own in (PLAIN, coding)
    )
    np.testing.assert_allclose(coded.rse.drop("intercept"), plain.rse.drop("intercept"), rtol=1e-6)


def test_the_threads_change_nothing_and_the_table_stays():
    table = ARMS.copy()
    one, two = (line().information(table, tol=0.05, threads=n) for n in (1, 2))
    pd.testing.assert_frame_equal(one.matrix, two.matrix)
    pd.testing.assert_frame_equal(table, ARMS)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"method": "laplace"}, 'method must be "is" or "fo"'),
        ({"group_size": 0}, "group_size must be a positive"),
        ({"group_size": {"a": 3}}, "no size for subject: b"),
        ({"group_size": "X"}, "Subject a, row 1.*column X"),
        ({"groupsize": 3}, "Did you mean 'group_size'"),
        ({"params": {"sd_a": 0}}, "sd_a is 0, on its bound"),
        ({"method": "fo", "lloq": 1}, "not defined for censored values"),
        ({"prior": {"a": stats.uniform(5, 1)}}, "rules out the planned values of a"),
    ],
)
def test_bad_options_are_refused(options, reason):
    with pytest.raises((nl.ModelError, nl.DataError), match=reason):
        line().information(ARMS, **options)


def test_what_has_no_information_is_refused():
    for method in ("is", "fo"):
        with pytest.raises(nl.ModelError, match="no spread"):
            warfarin().information(plan([0, 2, 8]), method=method, tol=0.1)
    shared = line().replace(b=line()["b"] + nl.effect("site", 0.2, level="SITE"))
    with pytest.raises(nl.ModelError, match="independent, but they share"):
        shared.information(ARMS.assign(SITE=1))
    with pytest.raises(nl.ModelError, match="same values"):
        line().information(ARMS, method="fo").efficiency(line().information(ARMS, {"a": 1}, "fo"))
