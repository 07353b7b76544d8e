"""Our numbers against those that NONMEM and Monolix recorded. Skipped where the cases are absent."""

import agreement
import numpy as np
import pytest
import reference_cases
from numpy.testing import assert_allclose

from nlmeis.binding.design import Design
from nlmeis.simulation.predictor import Predictor

pytestmark = pytest.mark.skipif(not reference_cases.AVAILABLE, reason="the reference cases are not here")

CLOSEST = ("pheno", "wang2007", "iv2cmt", "infusion_covariates", "oral2cmt_covariates")
UNTABLED = ("ss_lag_iov", "tmdd_ode", "mixture", "ordinal", "count", "time_to_event")
SAMPLED_ONLY = ("plasma_urine", "monolix_theophylline", "monolix_parent_metabolite")
APPROXIMATED = [*(name for name in reference_cases.FITTED if name not in SAMPLED_ONLY), "dosing_lag_reset"]
SLOW = (
    "tmdd_ode",
    "monolix_parent_metabolite",
    "warfarin_pkpd",
    "oral2cmt_covariates",
    "pk_binary",
    "mixture",
)


@pytest.mark.parametrize("form", agreement.FORMS)
@pytest.mark.parametrize("name", [name for name in reference_cases.NAMES if name not in UNTABLED])
@pytest.mark.long
def test_predictions(name, form):
    assert agreement.prediction_error(name, form) < 2e-4  # the tables have five digits


@pytest.mark.parametrize("name", APPROXIMATED)
def test_objective_at_their_estimates(name):
    _, difference = agreement.objective_difference(reference_cases.load(name))
    assert abs(difference) < (0.1 if name == "m3_censoring" else 0.005)  # see the next test


def test_censored_laplace_objective_subject_by_subject():
    case = reference_cases.load("m3_censoring")
    ours = case.model.loglike(case.data, case.runs[1].final, method="laplace").subjects.llf
    constant = np.log(2 * np.pi) * case.data.query("EVID == 0 and CENS == 0").groupby("ID").size()
    difference = -2 * ours - constant - case.expected.groupby("ID").OBJ_laplace.first()
    # Subject 10 has two modes of nearly the same height, each with a nearly singular Hessian.
    assert_allclose(difference.drop(10), 0, atol=0.005)


@pytest.mark.parametrize("name", ["ss_lag_iov", "time_to_event", "dosing_lag_reset"])
def test_objective_as_odes(name):
    _, difference = agreement.objective_difference(reference_cases.load(name, as_odes=True))
    assert abs(difference) < 0.02


@pytest.mark.parametrize("name", CLOSEST)
def test_a_focei_fit_gets_as_low(name):
    case = reference_cases.load(name)
    fit = case.model.fit(case.data, method="focei", progress=False)
    assert fit.converged
    assert fit.ofv < case.description["runs"][0]["ofv"] + 0.1


@pytest.mark.parametrize("name", [name for name in reference_cases.FITTED if name not in SLOW])
@pytest.mark.long
def test_an_exact_fit_is_at_least_as_likely(name):
    fit, _, gain, error = agreement.exact_fit(reference_cases.load(name))
    assert fit.converged
    assert error < 0.25
    assert gain > -4 * error - 1e-3


@pytest.mark.parametrize("name", ["ordinal", "count", "time_to_event"])
def test_exact_likelihood_against_quadrature(name):
    case = reference_cases.load(name)
    found = case.model.loglike(case.data, case.runs[0].final)
    expected = case.description["verification"]["exact_ofv_by_quadrature"]
    assert -2 * found.llf == pytest.approx(expected, abs=8 * found.llf_se + 1e-3)


@pytest.mark.parametrize(
    "name", ["infusion_covariates", "plasma_urine", "m3_censoring", "monolix_parent_metabolite"]
)
def test_exact_likelihood_against_their_importance_sampling(name):
    case = reference_cases.load(name)
    for run, record in zip(case.runs, case.description["runs"], strict=True):
        if "imp" in run.name or "ofv_monte_carlo_se" in record:
            found = case.model.loglike(case.data, run.final, **case.options)
            noise = record.get("ofv_monte_carlo_se") or np.std(record["ofv_last_iterations"], ddof=1)
            assert abs(-2 * found.llf - run.minus_2ll) < 4 * np.hypot(noise, 2 * found.llf_se)
            return
    pytest.fail("The case has no importance-sampling run.")


def test_class_probabilities():
    case = reference_cases.load("mixture")
    found = case.model.loglike(case.data, case.runs[0].final, method="focei")
    assert_allclose(found.subjects.class_1, case.expected.P_CLASS1, atol=1e-4)


@pytest.mark.parametrize(("name", "suffix"), [("warfarin_pkpd", ""), ("tmdd_ode", "_focei")])
def test_the_solvers_error_in_a_fit_is_well_below_the_monte_carlo_error(name, suffix):
    case = reference_cases.load(name)
    spec, modes = case.model.spec, case.expected.groupby("ID").first()
    design = Design(spec, case.data, True)
    densities = [[distribution.log_density()] for distribution in spec.observed.values()]
    rows = np.where(design.events.scored, design.events.endpoint, -1)
    columns = [f"ETA{case.effects.index(effect.name) + 1}{suffix}" for effect in spec.effects]
    at = spec.values(case.runs[-1].final), np.arange(len(modes)), modes[columns].to_numpy()[..., None], 1
    rough, precise = (Predictor(design, densities, rows, tolerance)(*at).sum() for tolerance in (1e-4, 1e-10))
    assert 0 < 2 * abs(rough - precise) < 0.05
