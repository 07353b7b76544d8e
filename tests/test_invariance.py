"""No result depends on the units, on a covariate's origin, on labels or on an order that means nothing.

New labels get new random numbers. So a result may move, but only as far as another seed moves it.
"""

from functools import cache

import numpy as np
import pandas as pd
import problems
import pytest
from families import FAMILIES, PLAIN, Coding, fitted, posterior, with_noise

import nlmeis as nl
from nlmeis.model.distributions import Continuous

CHANGES = {
    "units": {"amount": 1e-3, "time": 60.0},
    "origin": {"origin": 1950.0},
    "labels": {"relabelled": True},
    "order": {"shuffled": True},
}
ALL_AT_ONCE = Coding(**{name: value for change in CHANGES.values() for name, value in change.items()})


@cache
def results(name, coding, seed):
    """Tables of numbers from the fit and the calls after it, put back into the plain coding."""
    family, fit = FAMILIES[name], fitted(name, coding=coding, seed=seed)
    assert (fit.converged, fit.at_bound, fit.unidentified) == (True, [], [])
    data = fit.data.set_index("ROW")
    unit = pd.Series(np.where(family.has_unit(data), coding.amount, 1), data.index)
    subject = data.reset_index().groupby("ID")["ROW"].min()  # a name that every coding keeps
    factor = (family.build(coding).params / family.build(PLAIN).params).fillna(1).drop("intercept")

    def by_row(table, with_unit, without=()):
        table = table.set_index("ROW").sort_index()
        return table[with_unit].div(unit[table.index], axis=0).join(table[list(without)])

    def by_subject(table):
        return table.set_axis(subject[table.index]).sort_index()

    # A density changes with the unit of what it is a density of.
    table = fit.table(200, seed)
    exact = table["CENS"].fillna(0) == 0 if "CENS" in table else True
    timed = table["DVID"].isin(family.events(coding)) if "DVID" in table else bool(family.events(coding))
    per_row = exact * np.log(
        unit[table["ROW"]].to_numpy() * np.where(timed & (table["DV"] == 1), coding.time, 1)
    )
    jacobian = pd.Series(np.asarray(per_row), table["ROW"])

    estimates = pd.concat([fit.params, fit.conf_int()], axis=1, keys=["estimate", "limit"]).droplevel(
        1, axis=1
    )
    estimates = estimates.set_axis(["estimate", "lower", "upper"], axis=1).loc[factor.index]
    errors = fitted(name).bse[factor.index] * factor
    found = {
        "params": estimates.sub(fitted(name).params[factor.index] * factor, axis=0).div(errors, axis=0),
        "bse": pd.DataFrame({"observed": fit.bse, "sandwich": np.diag(fit.cov_params("sandwich")) ** 0.5})
        .loc[factor.index]
        .div(errors, axis=0),
        "llf": by_subject((fit.subjects["llf"] + jacobian.groupby(data["ID"]).sum()).to_frame("llf")),
        "table": by_row(table, ["PRED", "IPRED", "EPRED"], ["IWRES", "CWRES", "NPDE"]),
        "predict": by_row(fit.predict(given=fit.data, draws=256, seed=seed), ["PRED", "IPRED_lower"]),
        "shrinkage": fit.shrinkage.to_frame("shrinkage"),
    }
    if "Fit.loo" not in family.refuses:
        found["loo"] = (fit.loo(256, seed).set_index("ROW")["loo"] + jacobian).sort_index().to_frame("loo")
    for effect in fit.model.effects:
        if effect in fit.effects:
            sd = fit.params[effect.replace("eta_", "sd_")]
            found[effect] = by_subject(fit.effects[[effect, f"{effect}_mean", f"{effect}_sd"]]) / sd
    for column, values in fit.individuals(draws=64, seed=seed).filter(like="_mean").items():
        found[f"individuals {column}"] = by_subject((values / values.abs().mean()).to_frame())

    if fit.model.effects and not fit.prior:
        scores = with_noise(fit, 4).screen(["AGE", "ARM", "X0", "X1", "X2", "X3"], forms="linear", seed=seed)
        found["screen"] = scores[["drop"]] ** 0.5

    if name in ("oral", "occasions"):  # each compiles a kernel
        own = fit.exposure(window=(0, 12 * coding.time), given=fit.data).groupby("ID")
        units = {"AUC": coding.amount * coding.time, "CMAX": coding.amount, "TMAX": coding.time}
        found["exposure"] = by_subject(own[list(units)].mean() / pd.Series(units))

    trials = fit.simulate(replicates=100, seed=seed)
    trials["DV"] /= np.where(family.has_unit(trials), coding.amount, 1)
    found["simulate"] = by_subject(trials.groupby("ID")[["DV"]].mean())
    for key in fit.spec.observed:
        rows = data if key is None else data[data["DVID"] == key]
        scale = unit[rows.index[0]]
        corrected = bool(family.has_unit(rows).all()) and isinstance(fit.spec.observed[key], Continuous)
        check = fit.predictive_check(100, seed, endpoint=key, corrected=corrected)
        values = check[["observed", "lower", "median", "upper"]]
        values = values.div(np.where(check["statistic"].str.endswith("%"), scale, 1), axis=0)
        found[f"predictive_check {list(fit.spec.observed).index(key)}"] = values
    return found


def size(values):
    return np.sqrt((values**2).mean()).fillna(0)


def moved(name, coding):
    """The results that this coding moves by more than Monte Carlo error."""
    plain, reseeded, coded = results(name, PLAIN, 0), results(name, PLAIN, 1), results(name, coding, 0)
    assert list(coded) == list(plain)
    found = []
    for call, table in plain.items():
        if not table.isna().equals(coded[call].isna()):
            found.append(f"{call}: other rows, or other gaps")
            continue
        spread = 1 if call in ("params", "bse", "shrinkage") else size(table - table.mean())
        # One other seed says little where there are few numbers, so a twentieth of their spread is let pass.
        allowed = 3 * size(reseeded[call] - table) + 0.05 * spread + 1e-3 * size(table)
        excess = size(coded[call] - table) / allowed
        found += [
            f"{call} {column}: {ratio:.1f} times too far" for column, ratio in excess.items() if ratio > 1
        ]
    return found


@pytest.mark.parametrize("name", FAMILIES)
def test_the_coding_of_a_study_changes_no_result(name):
    if found := moved(name, ALL_AT_ONCE):
        causes = {cause: moved(name, Coding(**change)) for cause, change in CHANGES.items()}
        pytest.fail(f"{found}\nOne change at a time: {causes}")


@pytest.mark.parametrize("name", [*FAMILIES, "warfarin_pk"])
def test_a_subject_s_result_does_not_depend_on_who_shares_its_cohort(name, monkeypatch):
    """A cluster splits the subjects otherwise. Those of warfarin_pk have proposals of many components."""
    fit = fitted(name) if name in FAMILIES else nl.Model.fit(*problems.load(name))
    reading = FAMILIES[name].reading if name in FAMILIES else {}
    together = fit.model.loglike(fit.data, fit.params, **reading)
    monkeypatch.setattr("nlmeis.binding.study.COHORT_SIZE", 7)
    apart = fit.model.loglike(fit.data, fit.params, **reading)
    pd.testing.assert_frame_equal(apart.subjects, together.subjects, rtol=1e-5)


def test_the_coding_of_a_study_changes_no_posterior():
    plain, coded = (posterior("borrowing", coding=coding) for coding in (PLAIN, ALL_AT_ONCE))
    assert plain.reliable and coded.reliable
    jacobian = len(plain.data) * np.log(ALL_AT_ONCE.amount)
    error = np.hypot(plain.log_evidence_se, coded.log_evidence_se)
    assert abs(coded.log_evidence + jacobian - plain.log_evidence) < 4 * error < 0.3
    build, names = FAMILIES["borrowing"].build, plain.ess.index.drop("intercept")
    factor = (build(ALL_AT_ONCE).params / build(PLAIN).params).fillna(1)
    gaps = (coded.params / factor - plain.params) / plain.bse / (1 / plain.ess + 1 / coded.ess) ** 0.5
    assert (gaps[names].abs() < 4).all()


@pytest.mark.parametrize(
    "name", ["censored", *(pytest.param(x, marks=pytest.mark.long) for x in ("mixture", "sites"))]
)
def test_the_coding_of_a_study_changes_no_step_among_covariates(name):
    fits = (with_noise(fitted(name, coding=coding), 3) for coding in (PLAIN, ALL_AT_ONCE))
    plain, coded = (fit.select_covariates(["X0", "X1", "X2"], 0.6, 0.3, forms="linear").runs for fit in fits)
    errors = np.hypot(plain["mc_error"].max(), coded["mc_error"].max())
    plain, coded = (runs[runs["accepted"]][1:] for runs in (plain, coded))
    assert len(plain) and coded["change"].tolist() == plain["change"].tolist()
    np.testing.assert_allclose(coded["drop"], plain["drop"], atol=0.1 + 4 * errors)


@pytest.mark.long
@pytest.mark.parametrize("name", ["oral", "censored", "occasions"])
def test_the_coding_of_a_study_changes_no_selected_structure(name):
    """The path may differ, since a model at the edge of being identified can fall to either side."""
    truths = [fitted(name, coding=coding) for coding in (PLAIN, ALL_AT_ONCE)]
    plain, coded = (nl.select_model(fit.data, ["ARM"], threads=1, progress=False) for fit in truths)
    assert coded.selected == plain.selected
    assert set(coded.best.params.index.str.replace("untreated", "drug")) == set(plain.best.params.index)
    errors = np.linalg.norm([fit.llf_se for fit in (*truths, plain.best, coded.best)])
    assert coded.best.bic - truths[1].bic == pytest.approx(
        plain.best.bic - truths[0].bic, abs=0.1 + 8 * errors
    )


def test_a_change_that_matters_is_noticed(monkeypatch):
    plain = type(FAMILIES["regression"]).coded
    coding = Coding(origin=1.0)

    def with_one_subject_raised(family, table, coding):
        return plain(family, table.assign(DV=table["DV"] + coding.origin * (table["ID"] == 3)), coding)

    monkeypatch.setattr(type(FAMILIES["regression"]), "coded", with_one_subject_raised)
    assert {"params", "table", "predict", "llf"} <= {line.split()[0] for line in moved("regression", coding)}
