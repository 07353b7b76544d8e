"""One table of model families, for the tests of invariance, closure and self-consistency.

A new feature of the language joins all three by a function here that is marked `@family`. It writes a model
at its true values, in any `Coding` of the study. The data are simulated from it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

import nlmeis as nl


@dataclass(frozen=True)
class Coding:
    """How a study is written down, which must not change what is learned from it."""

    amount: float = 1.0  # multiplies doses and continuous observations
    time: float = 1.0  # multiplies times
    origin: float = 0.0  # is added to AGE
    relabelled: bool = (
        False  # subjects, sites, arms, occasions and endpoints get names that sort the other way
    )
    shuffled: bool = False

    def label(self, name):
        return LABELS[name] if self.relabelled else name


LABELS = {"control": "untreated", "drug": "active", "pk": "plasma", "pd": "effect", "death": "survival"}
LABELS |= {"share": "fraction", "visits": "admissions", "choice": "preference"}
PLAIN = Coding()


@dataclass(frozen=True, eq=False)
class Family:
    build: Callable[[Coding], nl.Model]
    design: pd.DataFrame
    continuous: bool | tuple[str, ...] = True  # whether DV has a unit; or the endpoints on which it does
    ordered: bool = True  # whether the order of a subject's rows means something
    simulation: dict = field(default_factory=dict)  # options of `simulate`
    reading: dict = field(default_factory=dict)  # options of every call that takes the table
    prior: Callable[[Coding, int], dict] = lambda coding, study: None  # of each study's fit
    refuses: dict = field(default_factory=dict)  # the calls that cannot apply, with a part of the reason

    def has_unit(self, table):
        if isinstance(self.continuous, bool):
            return pd.Series(self.continuous, table.index)
        return table["DVID"].isin([*self.continuous, *map(LABELS.get, self.continuous)])

    def events(self, coding):
        """The endpoints whose rows are event times."""
        observed = self.build(coding).spec.observed
        return [key for key, distribution in observed.items() if isinstance(distribution, nl.TimeToEvent)]

    @cache  # noqa: B019  # as the families are never discarded
    def simulated(self, seed):
        table = self.build(PLAIN).simulate(self.design, seed=seed, **self.simulation, **self.reading)
        table = table.drop(columns=[name for name in table if name not in (*self.design, "DV", "CENS")])
        return table.reset_index(drop=True).assign(ROW=np.arange(len(table)))

    def coded(self, table, coding):
        table = table.copy()
        factors = {"AMT": coding.amount, "TIME": coding.time, "II": coding.time}
        factors["DV"] = factors["LIMIT"] = np.where(self.has_unit(table), coding.amount, 1)
        for column in set(factors) & set(table):
            table[column] = table[column] * factors[column]
        table["AGE"] += coding.origin
        if coding.shuffled:
            rng = np.random.default_rng(0)
            place = rng.random(len(table))
            order = np.argsort(place[table["ID"]] if self.ordered else place, kind="stable")
            table = table.iloc[order].reset_index(drop=True)
        if coding.relabelled:
            for column in {"ARM", "DVID"} & set(table):
                table[column] = table[column].map(LABELS)
            for column in {"ID", "OCC", "SITE"} & set(table):
                table[column] = [f"{column.lower()}-{900 - number}" for number in table[column]]
        return table


FAMILIES: dict[str, Family] = {}


def family(design, **traits):
    def join(build):
        FAMILIES[build.__name__] = Family(build, design, **traits)
        return build

    return join


@cache
def fitted(name, study=0, coding=PLAIN, seed=0):
    """The default fit of one simulated study of a family."""
    own = FAMILIES[name]
    data = own.coded(own.simulated(study), coding)
    options = own.reading | {"prior": own.prior(coding, study), "seed": seed}
    return own.build(coding).fit(data, threads=1, progress=False, **options)


@cache
def posterior(name, study=0, coding=PLAIN):
    """Of a family whose prior covers every parameter."""
    fit = fitted(name, study, coding)
    return fit.model.posterior(fit.data, fit.prior, 400, start=fit, threads=1, progress=False)


def with_noise(fit, count, seed=0):
    """The same fit, whose table also has X0, X1 and so on: covariates that explain nothing."""
    subject = fit.data.groupby("ID")["ROW"].transform("min")  # a name that every coding keeps
    noise = np.random.default_rng(seed).normal(size=(subject.max() + 1, count))[subject]
    data = fit.data.assign(**{f"X{k}": noise[:, k] for k in range(count)})
    return type(fit)(fit.spec, data, fit.settings, fit.estimate, threads=1)


def study(subjects, *rows):
    """The same rows for each subject. Each of `rows` is a dict of columns."""
    people = pd.DataFrame({"ID": np.arange(subjects), "AGE": 30 + np.arange(subjects) * 7 % 41})
    people["ARM"] = np.where(people["ID"] % 2, "drug", "control")
    visits = pd.concat(map(pd.DataFrame, rows), ignore_index=True)
    visits = visits.sort_values([key for key in ("OCC", "TIME") if key in visits], kind="stable")
    return people.merge(visits.fillna({"AMT": 0, "EVID": 0, "II": 0, "ADDL": 0}), how="cross")


def linear(coding, at_50):
    """The linear predictor that every family has. Its intercept alone depends on the origin of AGE."""
    intercept = nl.param("intercept", at_50 - 0.01 * (50 + coding.origin))
    treated = nl.column("ARM") == coding.label("drug")
    return intercept + nl.param("age", 0.01) * nl.column("AGE") + nl.param("arm", -0.4) * treated


def positive(name, value):
    return nl.param(name, value, lower=0)


def rate(coding, per_hour, sd=0.3):
    return np.exp(linear(coding, np.log(per_hour / coding.time)) + (nl.effect("rate", sd) if sd else 0))


def concentration(coding, factor=1, **more):
    return nl.compartments(cl=rate(coding, 3) * factor, v=nl.lognormal("v", 20), **more)


def log_odds(coding):
    trend = nl.param("trend", -0.3 / coding.time) * nl.time
    return linear(coding, 1.0) + trend + nl.effect("subject", 1.0)


DOSE, SAMPLES = {"TIME": [0.0], "AMT": 100.0}, {"TIME": [1.0, 2, 4, 8, 16]}
DOSED, VISITS = study(24, DOSE, SAMPLES), study(60, {"TIME": [0.0, 1, 2, 3, 4, 5]})
NO_EFFECTS = dict.fromkeys(
    ["Fit.stepping_stones", "Fit.adaptive_proposal", "Fit.plot_effects", "Fit.plot_weights"], "has no effects"
)
NO_RESIDUALS = {"Fit.plot_gof": "Event times have no residuals"}
DISCRETE = {"continuous": False, "ordered": False}


@family(study(24, DOSE | {"II": 12.0, "ADDL": 1}, {"TIME": [0.5, 2, 6, 12, 14, 30]}))
def oral(coding):
    cp = concentration(coding, ka=positive("ka", 1.2 / coding.time))
    return nl.Model(nl.parts.combined(cp, 0.15 * coding.amount, 0.1), correlated=[["rate", "v"]])


@family(study(16, DOSE | {"II": 4.0, "ADDL": 1}, SAMPLES))
def saturable_after_transit(coding):
    central = nl.states("central")
    inflow = nl.parts.transit_rate(positive("n", 2.5), positive("mtt", 3 * coding.time))
    km = nl.param("km", 10 * coding.amount, fixed=True)
    loss = nl.parts.michaelis_menten(central / 20, rate(coding, 30 * coding.amount), km)
    return nl.Model(nl.LogNormal(central / 20, positive("sd", 0.1)), odes={central: inflow - loss})


@family(DOSED)
def lagged(coding):
    lag = nl.lognormal("lag", 0.4 * coding.time)  # now and then beyond the first sample
    cp = nl.compartments(
        cl=rate(coding, 3, sd=0), v=20, ka=nl.param("ka", 1 / coding.time, fixed=True), lag=lag
    )
    return nl.Model(nl.LogNormal(cp, positive("sd", 0.1)))


@family(DOSED, simulation={"lloq": 0.8})
def censored(coding):
    return nl.Model(nl.LogNormal(concentration(coding), positive("sd", 0.15)))


@family(DOSED.assign(LIMIT=0.5, DV=np.where(DOSED["AMT"] > 0, np.nan, 1.0)), reading={"limit": "truncate"})
def truncated(coding):
    return nl.Model(nl.Normal(concentration(coding), positive("add", 0.3 * coding.amount)))


@family(study(24, DOSE | {"DVID": "pk"}, SAMPLES | {"DVID": "pk"}, {"TIME": [0.0, 3, 10], "DVID": "pd"}))
def endpoints(coding):
    cp = concentration(coding)
    response = nl.param("base", 20 * coding.amount) - nl.param("slope", 2) * cp
    return nl.Model(
        {
            coding.label("pk"): nl.LogNormal(cp, positive("sd", 0.15)),
            coding.label("pd"): nl.StudentT(response, positive("scale", coding.amount), 5),
        }
    )


@family(
    study(
        24,
        *(DOSE | {"EVID": 4, "OCC": period} for period in (1, 2)),
        *({"TIME": [1.0, 4, 12], "OCC": period} for period in (1, 2)),
    )
)
def occasions(coding):
    cp = nl.compartments(cl=rate(coding, 3) * np.exp(nl.effect("rate", 0.2, per="OCC")), v=positive("v", 20))
    return nl.Model(nl.parts.proportional(cp, 0.1))


@family(study(40, DOSE, {"TIME": [1.0, 4, 12]}))
def mixture(coding):
    poor = nl.subpopulation("group", nl.param("share", 0.35, 0, 1)) == 1
    cl = rate(coding, 3, sd=0.2) * np.where(poor, nl.param("poor", 0.3, 0, 1), 1)
    return nl.Model(nl.LogNormal(nl.compartments(cl=cl, v=positive("v", 20)), positive("sd", 0.1)))


@family(VISITS, **DISCRETE)
def binary(coding):
    return nl.Model(nl.Bernoulli(logit=log_odds(coding)))


@family(VISITS[VISITS["ID"] < 30], **DISCRETE)
def counts(coding):
    return nl.Model(nl.NegativeBinomial(3 * np.exp(log_odds(coding)), positive("dispersion", 0.3)))


@family(VISITS[VISITS["ID"] < 40], **DISCRETE)
def ordinal(coding):
    model = nl.Model(nl.Ordinal([log_odds(coding), log_odds(coding) - positive("gap", 1.2)]))
    return model.replace(eta_subject=nl.parts.student_t(model["eta_subject"], 5))


POINTS = {"X": [0.0, 1, 2]}
CHOICES = study(50, POINTS | {"DVID": "visits"}, POINTS | {"DVID": "choice"})


@family(CHOICES, **DISCRETE)
def zeros_and_choices(coding):
    level = linear(coding, 1.5) + nl.parts.box_cox(nl.effect("subject", 0.5), 0.3)
    visits = nl.ZeroInflated(nl.Poisson(np.exp(level)), nl.param("never", 0.3, 0, 1))
    choice = nl.Categorical([level - 1, nl.linear("center(X)", CHOICES)], first=1)
    return nl.Model({coding.label("visits"): visits, coding.label("choice"): choice})


@family(
    study(20, *(POINTS | {"DVID": key} for key in ("pk", "pd", "share"))),
    continuous=("pk", "pd"),
    ordered=False,
)
def skewed(coding):
    size = np.exp(linear(coding, 1.0) + nl.effect("size", 0.4)) * np.interp(nl.column("X"), [0, 2], [1, 9])
    unit, power = nl.param("unit", coding.amount, fixed=True), nl.param("power", 0.4)
    return nl.Model(
        {
            coding.label("pk"): nl.BoxCox(size * unit, nl.param("sd", 0.4, fixed=True) * unit**power, power),
            coding.label("pd"): nl.Gamma(size * unit, positive("shape", 8)),
            coding.label("share"): nl.Beta(size / (size + 10), positive("precision", 15)),
        }
    )


@family(study(80, {"TIME": [10.0]}), continuous=False, refuses=NO_EFFECTS | NO_RESIDUALS)
def one_event(coding):
    shape = positive("shape", 1.4)
    return nl.Model(
        nl.TimeToEvent(rate(coding, 0.1, sd=0) * shape * (nl.time / (10 * coding.time)) ** (shape - 1))
    )


@family(study(40, {"TIME": [10.0]}), continuous=False, refuses=NO_RESIDUALS)
def repeated_events(coding):
    return nl.Model(nl.TimeToEvent(rate(coding, 0.5, sd=0.6), repeated=True))


@family(
    study(50, DOSE | {"DVID": "pk"}, {"TIME": [1.0, 4, 12], "DVID": "pk"}, {"TIME": [16.0], "DVID": "death"}),
    continuous=("pk",),
)
def joint(coding):
    cp = nl.compartments(cl=rate(coding, 3), v=positive("v", 20))
    hazard = positive("risk", 0.025 / coding.amount / coding.time) * cp
    return nl.Model(
        {
            coding.label("pk"): nl.LogNormal(cp, positive("sd", 0.15)),
            coding.label("death"): nl.TimeToEvent(hazard),
        }
    )


@family(study(24, {"X": [0.0, 1, 2, 3, 4]}), ordered=False)
def regression(coding):
    slope = nl.param("slope", 0.5 * coding.amount) + nl.effect("slope", 0.2 * coding.amount)
    level = linear(coding, 2.0) * nl.param("unit", coding.amount, fixed=True)
    mean = level + nl.effect("level", 0.6 * coding.amount) + slope * nl.column("X")
    return nl.Model(nl.Normal(mean, positive("add", 0.3 * coding.amount)), correlated=[["level", "slope"]])


def earlier_study(coding, study):
    """Its estimates miss the true values as far as their errors say, so intervals cover as they should."""
    errors = np.array([0.3, 0.01, 0.3, 0.05, 0.3, 0.3, 0.1])
    misses = errors * np.random.default_rng(study).standard_normal(len(errors))
    line = np.array([[1, -50 - coding.origin], [0, 1]])  # from the level at 50 years, and the slope
    mean, factor = line @ (misses[:2] + [2.0, 0.01]), line * errors[:2]
    cov = stats.Covariance.from_cholesky(np.linalg.cholesky(factor @ factor.T))
    prior = {("intercept", "age"): stats.multivariate_normal(mean, cov), ("level", "slope"): nl.LKJ(2)}
    prior["arm"] = stats.norm(misses[2] - 0.4, errors[2])
    prior["slope"] = stats.norm((misses[3] + 0.5) * coding.amount, errors[3] * coding.amount)
    for k, (name, sd) in enumerate({"sd_level": 0.6, "sd_slope": 0.2, "add": 0.3}.items(), 4):
        prior[name] = stats.lognorm(errors[k], scale=sd * np.exp(misses[k]) * coding.amount)
    return prior


NEED_THE_MAXIMUM = ["Fit.aic", "Fit.bic", "Fit.lr_test", "Fit.bootstrap"]


@family(
    FAMILIES["regression"].design,
    ordered=False,
    prior=earlier_study,
    refuses=dict.fromkeys(NEED_THE_MAXIMUM, "does not apply to a fit with a prior"),
)
def borrowing(coding):
    return regression(coding)


@family(study(30, {"X": [1.0, 2]}), ordered=False, refuses=NO_EFFECTS)
def own_density(coding):
    mean = nl.param("unit", coding.amount, fixed=True) * np.exp(linear(coding, 1.0)) * nl.column("X")
    return nl.Model(
        nl.LogDensity(lambda y: -y / mean - np.log(mean), sampler=lambda u: -mean * np.log(u), mean=mean)
    )


NO_LOO = {"Fit.loo": "none can be left out"}


@family(VISITS, continuous=False, refuses=NO_LOO | {"Fit.predict": "it must be given"})
def markov(coding):
    return nl.Model(nl.Bernoulli(logit=log_odds(coding) + nl.param("stay", 1.0) * (nl.previous(nl.dv) - 0.5)))


@family(study(24, DOSE, {"TIME": [0.5, 1, 1.5, 2, 4, 5, 8, 16]}), refuses=NO_LOO)
def serial_errors(coding):
    fading = positive("fading", 0.7 / coding.time)
    cp = nl.compartments(cl=rate(coding, 3), v=positive("v", 20))
    return nl.Model(nl.LogNormal(cp, positive("sd", 0.15), ar1=np.exp(-fading)))


@family(
    study(60, {"TIME": [0.0, 3, 6, 9], "DVID": "pd"}, {"TIME": [10.0], "DVID": "death"}), continuous=("pd",)
)
def terminal(coding):
    hazard = rate(coding, 0.08, sd=0.7)
    size = hazard * coding.time * positive("size", 100 * coding.amount)
    return nl.Model(
        {
            coding.label("pd"): nl.LogNormal(size, positive("sd", 0.2)),
            coding.label("death"): nl.TimeToEvent(hazard, terminal=True),
        }
    )


SITES = study(48, DOSE, {"TIME": [1.0, 4, 12]}).assign(SITE=lambda table: table["ID"] // 3)
NOT_BY_SUBJECT = ["Fit.loo", "Fit.stepping_stones", "Fit.adaptive_proposal", "Model.integrand"]


@family(SITES, refuses=dict.fromkeys(NOT_BY_SUBJECT, "one SITE share effects"))
def sites(coding):
    cl = rate(coding, 3, sd=0.2) * np.exp(nl.effect("rate", 0.3, level="SITE"))
    return nl.Model(nl.LogNormal(nl.compartments(cl=cl, v=positive("v", 20)), positive("sd", 0.1)))
