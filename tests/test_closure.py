"""Every public call works on a fit of every family, before and after saving, or says why it cannot apply."""

import inspect
import pickle
from functools import cache
from operator import attrgetter, methodcaller

import numpy as np
import pandas as pd
import pytest
from families import FAMILIES, fitted
from matplotlib.figure import Figure

import nlmeis as nl
from nlmeis.model.memory import remembers_dv
from nlmeis.priors import read_prior

pytestmark = pytest.mark.filterwarnings("error::nlmeis.ConvergenceWarning")


def on_model(call, **options):
    def made(fit):
        return getattr(fit.model, call)(fit.data, fit.params, **fit.settings.reading, **options)

    return made


@cache
def reduced(fit):
    return fit.model.fix(arm=0).fit(fit.data, start=fit, **fit.settings.reading)


def saved(fit):
    fit.save("fit.nlmeis")
    return nl.load("fit.nlmeis")


def integrand(fit):
    log_h = on_model("integrand", subject=0)(fit)
    return log_h(np.zeros((1, fit.effects.shape[1] // 3)))


def new_patient(fit):
    patient = fit.data[fit.data["ID"] == 1].assign(ID="new")
    return fit.predict(patient.drop(columns="DV")).join(fit.predict(patient, patient, draws=64)["IPRED_mean"])


def sampled(fit):
    posterior = fit.model.posterior(fit.data, fit.model.weak_prior(), 100, start=fit, **fit.settings.reading)
    assert (np.abs(posterior.params - fit.params) / posterior.bse).max() < 3
    return saved(posterior).draws


TARGET = {"CMAX": (0, None)}


def measured(fit):
    """Of the first endpoint, or of an effect where the prediction rests on earlier rows."""
    key, distribution = next(iter(fit.spec.observed.items()))
    remembers = remembers_dv([distribution.prediction()])
    return {"window": (0, 2), "output": fit.model.effects[0] if remembers else key}


def first_period(fit):
    return fit.data[fit.data["OCC"] == 1] if "OCC" in fit.data else fit.data


def chosen(fit):
    patient = first_period(fit).query("ID == 1")
    if "AMT" in patient:
        return fit.choose_dose(patient, [1, 2], TARGET, replicates=32, given=fit.data, **measured(fit))
    with pytest.raises(nl.DataError, match="no dose row"):
        fit.choose_dose(patient, [1, 2], TARGET, **measured(fit))
    return [0]


def written(fit):
    fit.write_tables("tables", overwrite=True)
    return pd.read_csv("tables/subjects.csv")


def exported(fit):
    nl.write_nonmem(fit, "run", overwrite=True)
    table = pd.read_csv("run.tab", sep=r"\s+", skiprows=1)
    assert len(table) == len(fit.data)
    return table["PRED"]


def reported(fit):
    fit.report("report.html", overwrite=True)
    with open("report.html", encoding="utf-8") as page:
        return page.read()


ATTRIBUTES = """
    params bse params_mc_se tvalues pvalues llf llf_se jensen_bias ofv nobs df_model aic bic converged
    at_bound unidentified subjects effects levels shrinkage history method data prior log_prior prior_share
"""
# By public name. Each gives something that must be the same after saving.
CALLS = {
    **{f"Fit.{name}": attrgetter(name) for name in ATTRIBUTES.split()},
    "Fit.exact": attrgetter("exact.llf"),
    "Fit.model": lambda fit: repr(fit.model) + fit.model._repr_latex_(),
    "Fit.summary": lambda fit: str(fit.summary()) + fit._repr_html_(),
    "Fit.cov_params": lambda fit: fit.cov_params() + fit.cov_params("sandwich"),
    "Fit.conf_int": methodcaller("conf_int"),
    "Fit.parameter_table": methodcaller("parameter_table"),
    "Fit.derive": lambda fit: fit.derive({"odds": np.exp(fit.model["arm"])}),
    "Fit.wald_test": lambda fit: fit.wald_test("arm = 0").pvalue,
    "Fit.t_test": lambda fit: fit.t_test("arm = 0, age").summary_frame(),
    "Fit.table": methodcaller("table", replicates=50),
    "Fit.individuals": methodcaller("individuals", draws=64),
    "Fit.predict": new_patient,
    "Fit.simulate": methodcaller("simulate", replicates=2, uncertainty=True),
    "Fit.parameter_draws": methodcaller("parameter_draws", 3),
    "Fit.predictive_check": methodcaller("predictive_check", 20, by="ARM"),
    "Fit.loo": methodcaller("loo", draws=256),
    "Fit.laplace_errors": methodcaller("laplace_errors"),
    "Fit.stepping_stones": methodcaller("stepping_stones", [0], draws=256),
    "Fit.adaptive_proposal": lambda fit: type(fit.adaptive_proposal(0, proposals=4, iterations=4)),
    "Fit.save": lambda fit: pickle.loads(pickle.dumps(saved(fit))).params,
    "Model.params": attrgetter("model.params"),
    "Model.effects": attrgetter("model.effects"),
    "Model.states": attrgetter("model.states"),
    "Model.weak_prior": lambda fit: repr(read_prior(fit.spec, fit.model.weak_prior())),
    "Model.fix": lambda fit: fit.model.fix(arm=0).params,
    "Model.replace": lambda fit: repr(fit.model.replace(arm=fit.model["arm"] * 2)),
    "Model.loglike": lambda fit: on_model("loglike")(fit).llf,
    "Model.evaluate": lambda fit: on_model("evaluate", method="laplace")(fit).llf,
    "Model.predict": on_model("predict"),
    "Model.simulate": on_model("simulate"),
    "Model.integrand": integrand,
    "compare": lambda fit: nl.compare(fit, again=fit),
    "load": lambda fit: saved(fit).bse,
}
# These take long, so the families take turns: one makes them before saving, and the next after.
LONG_CALLS = {
    "Model.fit": lambda fit: reduced(fit).params,
    "Fit.lr_test": lambda fit: fit.lr_test(reduced(fit)).pvalue,
    "Fit.profile": lambda fit: fit.profile("arm", alpha=0.5, tol=0.2).conf_int(),
    "Fit.sir": lambda fit: fit.sir(200).resample(2),
    "Model.posterior": sampled,
    "Fit.bootstrap": lambda fit: fit.bootstrap(2).estimates,
    "Fit.write_tables": written,
    "write_nonmem": exported,
    "Fit.report": reported,
    **{f"Fit.plot_{name}": methodcaller(f"plot_{name}") for name in ("gof", "convergence", "weights")},
    "Fit.plot_laplace_errors": methodcaller("plot_laplace_errors"),
    "Fit.plot_effects": methodcaller("plot_effects", ["AGE"]),
    "Fit.plot_individuals": methodcaller("plot_individuals", [0]),
    "Fit.plot_vpc": methodcaller("plot_vpc", 20),
    "plot_data": lambda fit: nl.plot_data(fit.data, by="ARM", **fit.settings.reading),
    "plot_forest": nl.plot_forest,
}
# Each compiles a kernel, so only a few families make them. Those of a fit call those of a model.
USES = {
    "exposure": lambda fit: fit.exposure(replicates=2, given=fit.data, **measured(fit)),
    "attainment": lambda fit: fit.attainment(
        None, TARGET, replicates=2, by="ARM", uncertainty=True, draws=2, **measured(fit)
    ),
    "choose_dose": chosen,
    "plot_regimens": lambda fit: fit.plot_regimens(first_period(fit), replicates=2, **measured(fit)),
}
# Each fits other models. Every family has AGE already, so they try another column.
BUILDING = {
    "Fit.screen": lambda fit, candidates: fit.screen(candidates),
    "Fit.select_covariates": lambda fit, candidates: fit.select_covariates(candidates, 0.9, 0.5).runs["ofv"],
    "Fit.full_model": lambda fit, candidates: fit.full_model(candidates).params,
    "Fit.frem": lambda fit, candidates: fit.frem(["SIZE"]).coefficients,
    "Fit.covariate_effects": lambda fit, _: fit.covariate_effects(["AGE"], {"x": 2 + fit.model["age"] * AGE}),
    "Fit.plot_covariates": lambda fit, _: len(fit.plot_covariates(None, {"x": fit.model["age"] * AGE}).axes),
}
AGE = nl.column("AGE")
IN_REPORT = {f"Fit.plot_{name}" for name in ("gof", "vpc", "convergence", "weights", "laplace_errors")}
# Public names that take no fit: what models are written with, and the parts that other modules read.
NO_CALLS = """
    select_model nca Model.information Model.optimize_times Model.power
    Fit.information Fit.optimize_times Fit.power
    previous regimen
    param effect lognormal logitnormal subpopulation column states compartments linear read_data read_nonmem
    Fit.settings
"""


def test_every_public_call_is_here():
    fit = fitted("regression")
    public = {name for name, value in vars(nl).items() if inspect.isfunction(value)}
    for owner, made in (("Fit", fit), ("Model", fit.model)):
        public |= {f"{owner}.{name}" for name in dir(made) if not name.startswith("_")}
    public -= {f"{owner}.{name}" for owner in ("Fit", "Model") for name in USES}
    assert public - {*CALLS, *LONG_CALLS, *BUILDING, *NO_CALLS.split()} == set()


def assert_drawn(figure):
    assert any(axes.has_data() for axes in figure.axes)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch, without_pixels):
    monkeypatch.chdir(tmp_path)


def outcome(name, call, fit):
    make, reason = (CALLS | LONG_CALLS)[call], FAMILIES[name].refuses.get(call)
    if reason is None:
        return make(fit)
    with pytest.raises((nl.ModelError, nl.DataError), match=reason):
        make(fit)
    return reason


@pytest.mark.parametrize("name", FAMILIES)
def test_a_call_gives_the_same_after_saving(name, subtests):
    fit = fitted(name)
    loaded = saved(fit)
    for call in CALLS:
        with subtests.test(call):
            before, after = outcome(name, call, fit), outcome(name, call, loaded)
            if isinstance(before, pd.DataFrame | pd.Series):
                pd.testing.assert_frame_equal(pd.DataFrame(after), pd.DataFrame(before))
            else:
                np.testing.assert_equal(after, before)


@pytest.mark.parametrize(("turn", "name"), list(enumerate(FAMILIES)), ids=list(FAMILIES))
def test_a_long_call_gives_a_result(turn, name, subtests):
    fit = saved(fitted(name)) if turn % 2 else fitted(name)
    drawn_by_report = IN_REPORT - set(FAMILIES[name].refuses) if fit.model.effects else set()
    for call in (call for call in LONG_CALLS if call not in drawn_by_report):
        with subtests.test(call):
            result = outcome(name, call, fit)
            if isinstance(result, Figure):
                assert_drawn(result)
            elif isinstance(result, str):
                # A report shows why it leaves a picture out, and only a refusal is a reason to.
                for excuse in result.split("Not available.")[1:]:
                    assert any(reason in excuse[:300] for reason in FAMILIES[name].refuses.values()), excuse[
                        :300
                    ]
            else:
                assert np.size(result) and not np.any(pd.isna(result)), result


@pytest.mark.parametrize("name", ["occasions", "mixture", "joint", "markov", "sites"])
def test_a_stored_fit_can_be_put_to_use(name):
    fit = saved(fitted(name))
    for call in USES.values():
        result = call(fit)
        if isinstance(result, Figure):
            assert_drawn(result)
        else:
            assert np.size(result) and not np.any(pd.isna(result)), result


@pytest.mark.parametrize("name", ["occasions", "mixture", "terminal", "sites"])
def test_a_stored_fit_can_be_built_on(name, subtests):
    fit = fitted(name)
    data = fit.data.assign(SIZE=1 + fit.data["ID"] * 5 % 13 / 10)
    fit = saved(fit.model.fit(data, start=fit, threads=1, **fit.settings.reading))
    for call, make in BUILDING.items():
        with subtests.test(call):
            result = make(fit, ["SIZE"])
            assert np.size(result) and not np.any(pd.isna(result)), result
