"""`Model`, `Fit` and `Posterior`, with the calls that estimate. Each job's folder adds its methods."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from inspect import signature
from os import PathLike
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from .analysis.methods.bayesian import Bayesian
from .analysis.methods.inference import Inference
from .analysis.methods.predictions import ModelPredictions
from .analysis.reporting.publication import Publication
from .arguments import flag, whole_number
from .binding.counting import counted_as_in
from .building.methods import Building
from .data import Reading
from .errors import ConvergenceWarning, ModelError, warn
from .estimation.conditionals import integrand, subject_place
from .estimation.estimate import Problem
from .estimation.evaluation import Evaluation
from .estimation.settings import Settings
from .model.blocks import Dosing
from .model.distributions import Distribution
from .model.expression import Expr, Operand
from .model.methods import Table, Values
from .model.specification import Specification
from .planning.calls import Planning
from .planning.fitted import FitPlanning
from .posterior.sample import FEWEST_DRAWS, MOST_DRAWS, sample
from .priors import read_prior, weak_prior
from .priors.drawing import proper
from .priors.given import warn_of_reuse
from .results import storage
from .results.posterior import verdict
from .results.results import Results
from .results.summary import Summary, summarize
from .using.calls import ModelUses
from .using.fitted import FitUses

Call = TypeVar("Call", bound=Callable)


def _warn(problems: list[str]) -> None:
    if problems:
        warn(" ".join(problems), ConvergenceWarning)


def _settings(spec: Specification, arguments: Mapping[str, Any]) -> Settings:
    arguments = {**arguments, "prior": read_prior(spec, arguments.get("prior"))}
    return Settings(**{f.name: arguments[f.name] for f in fields(Settings) if f.name in arguments})


def _with_options_of(fit: Callable) -> Callable[[Call], Call]:
    """For `help` and tab completion, show the options of `fit` in the place of `*args, **options`."""

    def decorate(call: Any) -> Any:
        own, (_, _, *options) = signature(call), signature(fit).parameters.values()
        call.__signature__ = own.replace(parameters=[*list(own.parameters.values())[:-2], *options])
        return call

    return decorate


def _options(*args: Any, **options: Any) -> dict[str, Any]:
    """Every option of `fit` by its name, with its default unless it is given."""
    bound = signature(Model.fit).bind(None, None, *args, **options)
    bound.apply_defaults()
    return dict(list(bound.arguments.items())[2:])


class _OfModel:
    spec: Specification

    @property
    def data(self) -> pd.DataFrame:
        """A copy of the table that was fitted. Changing it does not change the fit."""
        return vars(self)["data"].copy()

    @data.setter
    def data(self, table: pd.DataFrame) -> None:  # only the constructor gets here: a fit is frozen
        vars(self)["data"] = table

    @property
    def model(self) -> "Model":
        """The model. Its `params` are still the starting values."""
        return Model.of(self.spec)


class Fit(_OfModel, Building, FitUses, FitPlanning, Inference, Publication, Results):
    """A fitted model: the result of `model.fit`, `model.evaluate` or `nl.load`.

    Attributes
    ----------
    settings
        The options that it was fitted with. `settings.reading` is a dict of those that say what a table
        means.

    Examples
    --------
    >>> fit.converged, fit.params.round(1)["ka"].item()
    (True, 1.6)
    """

    def summary(self) -> Summary:
        """Estimates, errors, the likelihood, and whether the fit converged.

        Returns
        -------
        str

        Examples
        --------
        >>> text = fit.summary()
        """
        return summarize(self)

    def __repr__(self) -> str:
        return str(self.summary())


class Posterior(_OfModel, Bayesian):
    """Draws of a model's parameters given its data and a prior: the result of `model.posterior`.

    Attributes
    ----------
    settings
        As on a fit.

    Examples
    --------
    >>> chance = (posterior.draws["cl"] > 3).mean()
    """


def load(path: str | PathLike, proposal: Any = None) -> Any:
    """Open a saved fit or posterior. It runs no code from the file.

    Parameters
    ----------
    path : str or path
    proposal : optional
        One of your own that the fit used. It is code, so it was not stored.

    Returns
    -------
    Fit or Posterior

    Examples
    --------
    >>> fit.save("run1.nlmeis")
    >>> nl.load("run1.nlmeis").llf == fit.llf
    True
    """
    return storage.load((Fit, Posterior), path, proposal)


class Model(ModelPredictions, ModelUses, Planning):
    """A population model. It never changes; `fix` and `replace` give a new one.

    Parameters
    ----------
    observed : distribution, or a dict of them
        That of DV. The keys of a dict are the values of the column `by`.
    by : str
    odes : dict, optional
        Each state's derivative.
    initial : dict, optional
        Each state's starting amount.
    dosing : dict, optional
        An `nl.Dosing` for each state that needs one.
    correlated : list of lists, or dict, optional
        Groups of correlated effects. A dict gives each group's starting correlations.
    outputs : dict, optional
        Expressions by name, for tables.

    Examples
    --------
    >>> cp = nl.compartments(cl=nl.lognormal("cl", 2), v=nl.lognormal("v", 25))
    >>> nl.Model(nl.parts.additive(cp, 1.0), correlated=[["cl", "v"]]).effects
    ('eta_cl', 'eta_v')
    """

    def __init__(
        self,
        observed: Distribution | Mapping[Any, Distribution],
        by: str = "DVID",
        odes: Mapping[Expr, Operand] | None = None,
        initial: Mapping[Any, Operand] | None = None,
        dosing: Mapping[Any, Dosing] | None = None,
        correlated: Sequence[Sequence[str]] | Mapping[tuple[str, ...], Any] | None = None,
        outputs: Mapping[str, Operand] | None = None,
    ) -> None:
        self.spec = Specification(observed, by, odes, initial, dosing, correlated, outputs)

    def fit(
        self,
        data: Table,
        method: str = "is",
        seed: int = 0,
        start: Values | Results = None,
        columns: Mapping[str, Any] | None = None,
        proposal: Any = None,
        scheme: Any = "N3",
        draws: int | None = None,
        tol: float | None = None,
        threads: int | None = None,
        *,
        qmc: bool = True,
        prior: Any = None,
        covariates: str = "next",
        limit: str | None = None,
        ties: str = "trough",
        gaps: str | None = None,
        risk_from: str | None = None,
        clock: str = "subject",
        strict: bool = True,
        encoding: str | None = None,
        max_time: float | None = None,
        client: Any = None,
        progress: bool = True,
    ) -> Fit:
        """Estimate the parameters by maximum likelihood.

        Parameters
        ----------
        data : DataFrame or path
            With NONMEM's columns.
        method : str
            "is" (exact, by importance sampling), "laplace", "focei", "foce", "fo" or "quadrature".
        seed : int
            The same seed gives the same numbers.
        start : dict, Series or Fit, optional
            Starting values, or a fit to take those with the same names from.
        columns : dict, optional
            From standard names to the table's headers, as in {"ID": "Subject"}.
        proposal, scheme, qmc : optional
            How the effects are drawn; see the manual's page on fitting.
        draws : int, optional
            A fixed number of draws for each subject, in place of `tol`.
        tol : float, optional
            The Monte Carlo standard error of -2 log L to reach: 0.1, and more beyond 200 subjects.
        threads : int, optional
            By default every core. The number changes no result.
        prior : dict, Fit or Posterior, optional
            Frozen SciPy distributions by name. The estimates then maximize likelihood times prior.
        covariates : str
            Whether a covariate has its "next" or its "previous" row's value between two rows.
        limit : str, optional
            What the column LIMIT means: the other end of an "interval", or where to "truncate".
        ties : str
            Whether a sample at the time of a repeat dose is a "trough" or a "peak".
        gaps : str, optional
            "carry" fills every gap in a covariate, and not only those that the table settles.
        risk_from : str, optional
            Where the risk of an event starts: at "zero", or at the "first row".
        clock : str
            Whether event times run on one clock for each "subject", or for each "row".
        strict : bool
            Whether to refuse a table that has two readings.
        encoding : str, optional
            Of a file that is not UTF-8.
        max_time : float, optional
            After so many seconds, return the best estimates so far, not converged.
        client : dask.distributed.Client, optional
            A cluster to compute on.
        progress : bool
            Whether to show a bar after two seconds.

        Returns
        -------
        Fit

        Examples
        --------
        >>> model.fit(data, start={"cl": 3}).converged
        True
        """
        settings = _settings(self.spec, locals())
        spec = counted_as_in(self.spec, data, settings.reading)
        values = settings.prior.admitted(spec, self._start(start))
        earlier = start.estimate if isinstance(start, Results) else None
        problem = Problem(spec, data, values, settings, threads, client, earlier)
        warn_of_reuse(prior, problem.design.events.frame)
        estimate = problem.estimate(True, progress, earlier is not None)
        _warn(estimate.problems)
        settings = replace(settings, max_time=None)
        return Fit(spec, problem.design.events.frame, settings, estimate, threads, client)

    def posterior(
        self,
        data: Table,
        prior: Any,
        draws: int = 1000,
        seed: int = 0,
        *,
        start: Values | Results = None,
        threads: int | None = None,
        client: Any = None,
        progress: bool = True,
        **reading: Any,
    ) -> Posterior:
        """The exact posterior of the parameters, and the evidence.

        Parameters
        ----------
        data : DataFrame or path
        prior : dict, fit or posterior
            As in `fit`, for every free parameter. `weak_prior` fills in the others.
        draws : int
            Sampling goes on until each parameter has this many effective draws.
        seed, start, threads, client, progress, **reading
            As in `fit`. `reading` takes the options that say what the table means.

        Returns
        -------
        Posterior
            With `draws`, `ess`, `log_evidence`, `log_evidence_se`, `reliable` and `summary()`.

        Examples
        --------
        >>> posterior = fit.model.posterior(fit.data, fit.model.weak_prior(), draws=400)
        >>> limits = posterior.conf_int()
        """
        reading = vars(Reading(**reading))
        settings = Settings(seed=seed, prior=proper(read_prior(self.spec, prior), self.spec), **reading)
        spec = counted_as_in(self.spec, data, reading)
        wanted = whole_number("draws", draws, FEWEST_DRAWS, MOST_DRAWS)
        values, shown = settings.prior.admitted(spec, self._start(start)), flag("progress", progress)
        found, table = sample(spec, data, values, settings, wanted, threads, client, shown)
        warn_of_reuse(prior, table)
        _warn([verdict(found)] if found.problems else [])
        return Posterior(spec, table, settings, found, threads, client)

    def weak_prior(self, prior: Any = None) -> dict[Any, Any]:
        """Weakly informative priors, from the starting values, which must be of the right size.

        Parameters
        ----------
        prior : dict, fit or posterior, optional
            Priors to keep, as `fit` takes them.

        Returns
        -------
        dict
            For `prior=`: those, and one for each other free parameter.

        Examples
        --------
        >>> from scipy import stats
        >>> prior = fit.model.weak_prior({"cl": stats.lognorm(0.2, scale=3)})
        """
        return weak_prior(self.spec, prior)

    @_with_options_of(fit)
    def evaluate(self, data: Table, params: Values = None, *args: Any, **options: Any) -> Fit:
        """A fit at these values, without optimizing.

        Parameters
        ----------
        data : DataFrame or path
        params : dict or Series, optional
            By default the starting values.
        *args, **options
            Those of `fit`, from `method` on. `start` gives what `params` leaves out. `max_time` does
            nothing here.

        Returns
        -------
        Fit
            With errors, tables and pictures, as any other.

        Examples
        --------
        >>> published = model.evaluate(data, fit.params, method="focei")
        """
        given = _options(*args, **options)
        problem = self._problem(data, params, **given)
        estimate = problem.estimate(False, flag("progress", given["progress"]))
        _warn(estimate.problems)
        frame, settings = problem.design.events.frame, replace(problem.settings, max_time=None)
        return Fit(problem.design.spec, frame, settings, estimate, given["threads"], given["client"])

    @_with_options_of(fit)
    def loglike(self, data: Table, params: Values = None, *args: Any, **options: Any) -> Evaluation:
        """The log likelihood at these values.

        Parameters
        ----------
        data, params, *args, **options
            As in `evaluate`.

        Returns
        -------
        Evaluation
            With `llf`, its Monte Carlo error `llf_se`, and each subject's share.

        Examples
        --------
        >>> round(model.loglike(data, fit.params, tol=0.01).llf)
        -180
        """
        given = _options(*args, **options)
        evaluation = self._problem(data, params, **given).loglike(shown=flag("progress", given["progress"]))
        _warn(evaluation.problems)
        return evaluation

    def integrand(
        self, data: Table, params: Values, subject: Any, **options: Any
    ) -> Callable[[Any], np.ndarray]:
        """One subject's log h(z), whose mean under N(0, I) is its likelihood.

        The effects are the lower Cholesky factor of their covariance times z. For a mixture, h is summed over
        the classes.

        Parameters
        ----------
        data, params
            As in `evaluate`.
        subject : ID
        **options
            Those of `evaluate`.

        Returns
        -------
        function
            From points (M, d) to their values of log h.

        Examples
        --------
        >>> model.integrand(data, fit.params, subject=1)(np.zeros((5, 3))).shape
        (5,)
        """
        problem = self._problem(data, params, **options)
        return integrand(problem, subject_place(problem, subject))

    def _problem(self, data: Table, params: Values, *args: Any, **options: Any) -> Problem:
        given = _options(*args, **options)
        settings = _settings(self.spec, given)
        values = self.spec.values(params)
        if given["start"] is not None:
            named = [name in ({} if params is None else params) for name in self.spec.names]
            values = np.where(named, values, self._start(given["start"]))
        spec = counted_as_in(self.spec, data, settings.reading)
        return Problem(spec, data, values, settings, given["threads"], given["client"])

    def _start(self, start: Values | Results) -> np.ndarray:
        if isinstance(start, Results):
            shared = [p for p in self.spec.parameters if not p.fixed and p.name in start.spec.names]
            start = {p.name: min(max(start.params[p.name], p.lower), p.upper) for p in shared}
        given = dict(start) if isinstance(start, Mapping | pd.Series) else {}
        for parameter in self.spec.parameters:
            if parameter.fixed and (value := given.get(parameter.name, parameter.init)) != parameter.init:
                raise ModelError(
                    f"start= gives {parameter.name} = {value}, but it is fixed at {parameter.init:g}. "
                    "Leave it out, or use model.fix."
                )
        return self.spec.values(start)
