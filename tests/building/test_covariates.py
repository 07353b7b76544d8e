from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import nlmeis as nl
from nlmeis.building import keeping

QUIET = {"threads": 1, "progress": False}
PSN = Path(__file__).parents[2].parent / "shared/nonmem/PsN/test/test_files/scm/pheno_ch.csv"
MODEL = nl.Model(nl.parts.additive(nl.compartments(cl=nl.lognormal("cl", 0.01), v=nl.lognormal("v", 1)), 2))


@cache
def base(method="is"):
    data = nl.datasets.load("phenobarbital")
    return MODEL.fit(data.assign(SEX=np.where(data["ID"] % 3, "girl", "boy")), method, **QUIET)


@cache
def selection():
    return base().select_covariates(["WT", "APGR", "SEX"], forms="linear", **QUIET)


def test_the_steps_and_objectives_are_psns():
    runs = base("focei").select_covariates(["WT", "APGR"], forms={"WT": "linear", "APGR": "categorical"}).runs
    steps = runs[runs["accepted"]]
    assert steps["change"].tolist() == ["start", "add WT on v (linear)", "add WT on cl (linear)"]
    np.testing.assert_allclose(steps["ofv"], [725.602, 629.272, 590.060], atol=0.01)
    apgar = runs[runs["change"] == "add APGR on cl (categorical)"]
    np.testing.assert_allclose(apgar["drop"], [20.132, 18.572, 9.661][: len(apgar)], atol=0.03)
    np.testing.assert_allclose(apgar["pvalue"], stats.chi2.sf(apgar["drop"], 9))


@pytest.mark.skipif(not PSN.exists(), reason="needs ../shared/nonmem")
def test_psns_own_search_admits_no_simulated_covariate():
    data = pd.read_csv(PSN).eval("MDV = 1 * (AMT > 0)")
    candidates = {"cl": ["WGT", "APGR", "CV1"], "v": ["WGT", "CV2", "CVD1"]}
    found = MODEL.fit(data, **QUIET).select_covariates(candidates, forms="linear")
    assert found.selected == [("cl", "WGT"), ("v", "WGT")]


def test_the_exact_search_ends_at_the_exact_objective():
    found = selection()
    assert found.selected == [("cl", "WT"), ("v", "WT")] and found.best.converged
    assert found.best.ofv == pytest.approx(589.82, abs=0.02 + 8 * found.best.llf_se)
    assert found.runs["criterion"][found.runs["accepted"]].iloc[-1] == pytest.approx(found.best.bic, abs=0.3)
    assert "intervals are too narrow" in " ".join(found.summary().split())


def test_backward_steps_remove_what_forward_steps_let_in_but_not_what_is_forced():
    found = base().select_covariates(
        ["WT", "APGR"], 0.5, 1e-4, forced={"cl": ["SEX"]}, forms="power", **QUIET
    )
    steps = found.runs["change"][found.runs["accepted"]]
    assert steps.str.startswith("add APGR").sum() == steps.str.startswith("drop APGR").sum() > 0
    assert found.selected == [("cl", "SEX"), ("cl", "WT"), ("v", "WT")]
    assert "cl_SEX_boy" in found.best.params


def test_a_better_form_replaces_the_one_that_was_tested():
    runs = base().select_covariates({"v": ["WT"]}, **QUIET).runs
    assert runs["change"][runs["accepted"]].iloc[1:].tolist() == [
        "add WT on v (power)",
        "change to WT on v (exponential)",
    ]


def test_a_decision_within_monte_carlo_error_gets_more_draws():
    def tried(alpha):
        return base().select_covariates({"v": ["APGR"]}, alpha, None, forms="power", **QUIET).runs.loc[2]

    clear = tried(0.3)
    assert tried(clear["pvalue"])["mc_error"] < clear["mc_error"] / 2


def test_threads_change_nothing():
    again = base().select_covariates(["WT", "APGR", "SEX"], forms="linear", threads=3)
    pd.testing.assert_frame_equal(again.runs, selection().runs, check_exact=True)


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_stopped_search_resumes_without_fitting_anything_twice(in_folder, tmp_path, monkeypatch):
    whole, made, estimated = selection(), [], keeping._estimated

    def counted(threads, job):
        made.append(job)
        if len(made) == 4:
            raise KeyboardInterrupt
        return estimated(threads, job)

    def search(resume):
        return base().select_covariates(["WT", "APGR", "SEX"], forms="linear", resume=resume, **QUIET)

    monkeypatch.setattr(keeping, "_estimated", counted)
    with pytest.raises(nl.Interrupted) as stop:
        search(tmp_path if in_folder else None)
    assert "stopped before its end" in " ".join(stop.value.selection.summary().split())
    pd.testing.assert_frame_equal(search(tmp_path if in_folder else stop.value.selection).runs, whole.runs)
    assert len(made) == whole.fits + 1


def test_a_changed_table_finds_no_kept_fit(tmp_path):
    other = base().data.eval("DV = DV * 1.01")
    fits = base(), MODEL.fit(other, start=base(), **QUIET)
    first, second = (
        fit.select_covariates({"v": ["WT"]}, forms="power", resume=tmp_path).best for fit in fits
    )
    assert second.params["v"] == pytest.approx(first.params["v"] / 1.01, rel=3e-3)


def test_ratios_are_those_of_the_coefficients():
    full = base().full_model({"cl": ["WT", "SEX"]})
    table, limits = full.covariate_effects({"WT": [2.6], "SEX": "boy"}), full.conf_int(0.1)
    assert table["reference"].tolist() == ["1.3", "girl"]
    for (_, row), name, size in zip(table.iterrows(), ["cl_WT", "cl_SEX_boy"], [np.log(2), 1], strict=True):
        expected = np.exp(size * np.array([full.params[name], *limits.loc[name]]))
        np.testing.assert_allclose(row[["ratio", "lower", "upper"]].astype(float), expected, rtol=1e-5)
    # At steady state the area is the dose over the clearance.
    areas = full.covariate_effects({"WT": [2.6], "SEX": "boy"}, ["AUC"], regimen=nl.regimen(5, 12, ss=True))
    np.testing.assert_allclose(
        areas[["ratio", "upper", "lower"]], 1 / table[["ratio", "lower", "upper"]], 1e-4
    )
    (ax,) = full.plot_covariates(labels={"cl": "Clearance"}).axes
    assert ax.get_yticklabels()[0].get_text() == "Clearance" and len(ax.get_yticklabels()) == 4
    with pytest.raises(nl.ModelError, match="no value 'Boy'"):
        full.covariate_effects({"SEX": "Boy"})


def test_the_intervals_of_ratios_can_come_from_draws():
    full = base().full_model({"cl": ["WT"]})
    draws = full.parameter_draws(39).assign(cl_WT=np.linspace(0.05, 1.95, 39))  # the k-th of them is k / 20
    table = full.covariate_effects({"WT": 2.6}, uncertainty=draws, draws=39)
    np.testing.assert_allclose(
        table[["ratio", "lower", "upper"]], 2 ** np.array([[full.params["cl_WT"], 0.1, 1.9]])
    )
    with pytest.raises(nl.ModelError, match="does not vary cl_WT"):
        full.covariate_effects(uncertainty=base())


def test_a_fraction_gets_its_covariates_on_the_logit_scale():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"ID": np.arange(240) // 4, "X": rng.normal(size=60).repeat(4)})
    logit = data["X"] + 0.3 * rng.normal(size=60).repeat(4)
    data["DV"] = 1 / (1 + np.exp(-logit)) + 0.02 * rng.normal(size=240)
    full = nl.Model(nl.parts.additive(nl.logitnormal("f", 0.5), 0.05)).fit(data, **QUIET).full_model(["X"])
    assert full.params["f_X"] == pytest.approx(1, abs=4 * full.bse["f_X"]) and full.bse["f_X"] < 0.06


def test_frem_is_the_full_model_and_does_without_some_covariates():
    model = nl.Model(MODEL.spec.distributions[0], correlated=[["cl", "v"]])
    full = model.fit(base().data, start=base(), **QUIET).full_model(["WT", "SEX"])
    found, names = base().frem(["WT", "SEX"]), ["cl_WT", "cl_SEX_boy", "v_WT", "v_SEX_boy"]
    assert (abs(found.coefficients["estimate"].to_numpy() - full.params[names]) < 0.2 * full.bse[names]).all()
    np.testing.assert_allclose(found.coefficients["se"], full.bse[names], rtol=0.15)
    ours, theirs = found.covariate_effects(adjusted=True), full.covariate_effects()
    np.testing.assert_allclose(ours["ratio"], theirs["ratio"][ours.index], rtol=0.03)

    data = base().data
    sparse = MODEL.fit(data.assign(WT=data["WT"].mask(data["ID"] % 4 == 0)), start=base(), **QUIET).frem(
        ["WT"]
    )
    assert sparse.fit.nobs == base().nobs + data["ID"][data["ID"] % 4 > 0].nunique()
    estimate, se = sparse.coefficients.loc[("v", "log WT")]
    assert abs(estimate - full.params["v_WT"]) < 2 * se and full.bse["v_WT"] < se < 0.12


def test_compare_has_the_run_record():
    runs = nl.compare(base=base(), weight=selection().best).runs
    assert set(runs) == set(selection().runs) - {"accepted", "pvalue"}
    assert runs.loc["weight", ["parent", "change", "parameters"]].tolist() == ["base", "add cl_WT, v_WT", 7]
    assert runs.loc["weight", "drop"] == pytest.approx(723.39 - 589.82, abs=0.5)


def test_frem_has_slopes_and_errors_at_a_singular_block():
    cp = nl.compartments(ka=nl.lognormal("ka", 1.0, 0.5), cl=nl.lognormal("cl", 2), v=nl.lognormal("v", 25))
    fit = nl.Model(nl.parts.additive(cp, 1.0)).fit(nl.datasets.load("theophylline"))
    frem, full, names = fit.frem(["WT"]), fit.full_model(["WT"]), ["ka_WT", "cl_WT", "v_WT"]
    assert "singular" in str(frem)
    slopes, errors = frem.coefficients.to_numpy().T
    # The full model has no correlations, so the two agree closely and not exactly.
    assert (np.abs(slopes - full.params[names]) < 0.1 * errors).all()
    assert errors == pytest.approx(full.bse[names].to_numpy(), rel=0.1)


def test_a_model_that_the_search_came_back_to_counts_once():
    found = selection()
    revisited = found.runs["change"] == "drop WT on cl (linear)"  # which is the model after the first step
    assert revisited.sum() == 1
    assert f"chosen among {found.runs['ofv'].nunique()}," in found.summary()
    assert found.runs["ofv"].nunique() < len(found.runs)
