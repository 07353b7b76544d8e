"""What a fit found, labelled by name."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import one_of, probability
from ..binding.design import Design
from ..errors import ModelError
from ..estimation.estimate import Estimate, Problem
from ..estimation.evaluation import Evaluation
from ..estimation.settings import Settings
from ..listing import Listed
from ..model.blocks import Effect
from ..model.classes import effects_in_class
from ..model.specification import Specification
from ..priors import Prior
from ..priors.influence import prior_share
from . import wald
from .rank import flat_directions

_NO_SPREAD = 1e-4  # a sandwich variance this far below the observed one rests on nothing


@dataclass(frozen=True, eq=False, repr=False)
class Results(Listed):
    """The first four fields are all that a fit stores. Everything else is computed from them."""

    _unlisted = (
        *("spec", "estimate", "threads", "client", "where"),
        *("problem", "exact_on", "has_data", "site_of", "informed_modes", "refuse_prior"),
    )

    spec: Specification
    data: pd.DataFrame  # a copy of the table that was fitted
    settings: Settings
    estimate: Estimate
    threads: int | None = None  # where later calls compute, unless they are told otherwise
    client: Any = None

    def where(self, threads: int | None = None, client: Any = None) -> tuple[int | None, Any]:
        """The threads and client of a later call: its own, or else the fit's. A closed client is left out."""
        if threads is None and client is None and getattr(self.client, "status", None) == "running":
            client = self.client
        return self.threads if threads is None else threads, client

    def _labelled(self, values: np.ndarray) -> pd.Series:
        return pd.Series(values, index=list(self.spec.names), copy=True)

    @property
    def method(self) -> str:
        """The `method` that was fitted by."""
        return self.settings.method

    @property
    def params(self) -> pd.Series:
        """The estimates, with the fixed parameters."""
        return self._labelled(self.estimate.values)

    @property
    def bse(self) -> pd.Series:
        """Standard errors; NaN for a parameter that is fixed, at a bound or unidentified."""
        return self._labelled(np.sqrt(np.diag(self.estimate.covariance.observed)))

    @property
    def params_mc_se(self) -> pd.Series:
        """The Monte Carlo standard errors of the estimates."""
        return self._labelled(self.estimate.covariance.mc_se)

    def cov_params(self, kind: str = "observed") -> pd.DataFrame:
        """The covariance of the estimates.

        Parameters
        ----------
        kind : str
            From the "observed" information, or the robust "sandwich".

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> robust_se = np.sqrt(np.diag(fit.cov_params("sandwich")))
        """
        one_of("kind", kind, ("observed", "sandwich"))
        if kind == "sandwich":
            self._require_replication()
        names = list(self.spec.names)
        return pd.DataFrame(getattr(self.estimate.covariance, kind), index=names, columns=names, copy=True)

    def _require_replication(self) -> None:
        """The subjects' scores sum to 0, so those of too few subjects have no spread in some direction."""
        se = self.bse.dropna()
        own, covariance = np.ix_(*[self.bse.notna().to_numpy()] * 2), self.estimate.covariance
        observed, sandwich = (
            cov[own] / np.outer(se, se) for cov in (covariance.observed, covariance.sandwich)
        )
        units, count = "subjects", self.has_data.sum()
        if self.spec.level:
            units, count = f"values of {self.spec.level}", (self.levels["subjects"] > 0).sum()
        if count <= len(se):
            raise ModelError(
                f"The sandwich needs more {units} than parameters, and this fit has {count} "
                f'for {len(se)}. Use kind="observed".'
            )
        ratios, directions = np.linalg.eig(np.linalg.solve(observed, sandwich))
        for weak in np.abs(directions.T[ratios.real < _NO_SPREAD]):
            raise ModelError(
                f"Too few {units} inform {', '.join(se.index[weak > 0.5 * weak.max()])} for the sandwich to "
                'see any spread there. Use kind="observed".'
            )

    def conf_int(self, alpha: float = 0.05, *, cov_p: Any = None) -> pd.DataFrame:
        """Wald intervals: on the log scale from one bound, or the logit between two.

        Parameters
        ----------
        alpha : float
            The intervals cover 1 - alpha.
        cov_p : DataFrame or array, optional
            The estimates' covariance, such as `fit.cov_params("sandwich")`. By default the observed one.

        Returns
        -------
        DataFrame
            The limits, in columns 0 and 1.

        Examples
        --------
        >>> lower, upper = fit.conf_int(alpha=0.1).loc["cl"]
        """
        from scipy.special import ndtri

        se = self.bse
        if cov_p is not None:
            se[:] = np.sqrt(wald.in_order(cov_p, self.spec.names).diagonal())
        half = ndtri(1 - probability("alpha", alpha) / 2) * se
        limits = list(map(wald.interval, self.prior.confined(self.spec), self.params, half))
        return pd.DataFrame(np.reshape(limits, (-1, 2)), half.index, [0, 1])

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Of Wald tests that each parameter is 0; NaN where 0 is not inside its bounds, as for an sd."""
        from scipy.special import ndtr

        inside = np.array([p.lower < 0 < p.upper for p in self.spec.parameters], bool)
        return (2 * ndtr(-self.tvalues.abs())).where(inside)

    def wald_test(self, r_matrix: Any, **options: Any) -> Any:
        """statsmodels' Wald test of linear constraints, all together.

        Parameters
        ----------
        r_matrix, **options
            As in `t_test`.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            With `statistic` and `pvalue`.

        Examples
        --------
        >>> bool(fit.wald_test("cl = 5, v = 30").pvalue < 0.001)
        True
        """
        options = {"scalar": True, **wald.without_gaps(options, self.spec.names)}
        return self._testable(r_matrix).wald_test(r_matrix, **options)

    def t_test(self, r_matrix: Any, **options: Any) -> Any:
        """statsmodels' test of each linear constraint by itself, against the normal distribution.

        Parameters
        ----------
        r_matrix : str, array or tuple
            Such as "a - b = 0, c = 1", or a row of coefficients of `params` for each constraint.
        **options
            statsmodels' own, such as `cov_p=fit.cov_params("sandwich")`.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
            With `effect`, `sd`, `tvalue`, `pvalue`, `conf_int()` and `summary_frame()`.

        Examples
        --------
        >>> table = fit.t_test("cl = 3, v = 30").summary_frame()
        """
        return self._testable(r_matrix).t_test(r_matrix, **wald.without_gaps(options, self.spec.names))

    def _testable(self, r_matrix: Any) -> Any:
        cov = self.estimate.covariance.observed
        return wald.testable(list(self.spec.parameters), self.estimate.values, cov, r_matrix)

    @property
    def llf(self) -> float:
        """The log likelihood with every constant, from fresh draws and without bias correction."""
        return self.estimate.evaluation.llf

    @property
    def llf_se(self) -> float:
        """The Monte Carlo standard error of `llf`."""
        return self.estimate.evaluation.llf_se

    @property
    def jensen_bias(self) -> float:
        """An estimate of E[llf] - log L, which is never positive."""
        return self.estimate.evaluation.jensen_bias

    @property
    def prior(self) -> Prior:
        """The priors that were used. It is empty, and false, for a fit by maximum likelihood."""
        return self.settings.prior

    @property
    def log_prior(self) -> float:
        """The prior's log density at the estimates, which maximize it plus `llf`."""
        return float(self.prior.log_density(self.spec, self.estimate.values))

    @property
    def prior_share(self) -> pd.Series:
        """The share of each estimate's information that comes from the prior, from 0 to 1."""
        estimate = self.estimate
        return self._labelled(
            prior_share(self.prior, self.spec, estimate.values, estimate.covariance.observed)
        )

    def refuse_prior(self, what: str) -> None:
        """Raise if the fit has a prior, for `what` needs the maximum of the likelihood alone."""
        if self.prior:
            raise ModelError(
                f"{what} does not apply to a fit with a prior. Fit without one, or use model.posterior, "
                "which gives intervals, and the evidence for nl.compare."
            )

    @property
    def ofv(self) -> float:
        """NONMEM's objective function value."""
        return -2 * self.llf - self.estimate.ofv_constant

    @property
    def nobs(self) -> int:
        """The number of scored observations. "No event so far" counts only where it ends a record."""
        return self.estimate.nobs

    @cached_property
    def has_data(self) -> np.ndarray:
        """Which of `subjects` have a scored observation. The others count in no statistic."""
        events = Design(self.spec, self.data, True, **self.settings.reading).events
        return np.logical_or.reduceat(events.scored, events.start[:-1])

    @cached_property
    def df_model(self) -> int:
        """The rank: the free parameters, less the directions in which the likelihood is flat."""
        among = {k: p for k, p in enumerate(self.spec.parameters) if p.name in self.unidentified}
        if not among:
            return len(self.spec.free_names)
        # A correlation is idle beside an sd that is estimated at 0, and is a parameter all the same.
        inside = self.params.mask(self.params.index.isin(self.at_bound), self.spec.values()).to_numpy()
        settings = Settings("laplace", **self.settings.reading)
        problem = Problem(self.spec, self.data, self.estimate.values, settings, self.threads)
        return len(self.spec.free_names) - flat_directions(problem, inside, among)

    @property
    def aic(self) -> float:
        """-2 log L plus twice `df_model`."""
        self.refuse_prior("AIC")
        return -2 * self.llf + 2 * self.df_model

    @property
    def bic(self) -> float:
        """With the number of observations as the sample size."""
        self.refuse_prior("BIC")
        return -2 * self.llf + log(self.nobs) * self.df_model

    @property
    def converged(self) -> bool:
        """Whether the estimates are at a maximum, and every tolerance was met. `summary` says why not."""
        return self.estimate.optimized and not self.estimate.problems

    @property
    def at_bound(self) -> list[str]:
        """The parameters that are estimated at a bound. They have no standard error."""
        return list(self.estimate.covariance.at_bound)

    @property
    def unidentified(self) -> list[str]:
        """The parameters that the data cannot tell. They have no standard error."""
        return list(self.estimate.covariance.unidentified)

    @property
    def subjects(self) -> pd.DataFrame:
        """Each subject's llf, llf_se, draws, ess and failed draws; for a mixture, its class probabilities."""
        return self.estimate.evaluation.subjects.copy()

    @property
    def effects(self) -> pd.DataFrame:
        """Each effect's conditional mode (eta_cl), mean (eta_cl_mean) and sd (eta_cl_sd), by subject."""
        effects = self.estimate.evaluation.effects.copy()
        effects.attrs["shrinkage"] = self.shrinkage.to_dict()
        return effects

    @cached_property
    def site_of(self) -> pd.Series | None:
        """Each subject's value in the column of the level above it. None without a level."""
        if not self.spec.level or not (
            sites := Design(self.spec, self.data, True, **self.settings.reading).sites
        ):
            return None
        return pd.Series(sites.labels[sites.of_subject], self.estimate.evaluation.subjects.index)

    @property
    def levels(self) -> pd.DataFrame:
        """A row for each site, study or litter: each value of the column that an effect has as its `level`.

        Returns
        -------
        DataFrame
            Its number of `subjects` with data, its `llf` and `llf_se`, and the conditional mode, mean and sd
            of each of its effects, named as in `effects`. It is empty if the model has no level.

        Examples
        --------
        >>> fit.levels.empty
        True
        """
        if (sites := self.site_of) is None:
            return pd.DataFrame()
        subjects, names = self.subjects, [f"eta_{e.name}" for e in self.spec.effects if e.level]
        sums = pd.DataFrame(
            {"subjects": self.has_data, "llf": subjects["llf"], "llf_se": subjects["llf_se"] ** 2}
        )
        sums = sums.groupby(sites).agg(lambda column: column.sum(skipna=False))
        sums["llf_se"] **= 0.5
        columns = [name + suffix for suffix in ("", "_mean", "_sd") for name in names]
        return sums.join(self.estimate.evaluation.effects[columns].groupby(sites).first())

    def informed_modes(self, effect: Effect) -> np.ndarray:
        """An effect's modes (subjects, occasions); NaN where a subject's data say nothing of it.

        That is so without observations, on placebo, or in a class of a mixture that lacks the effect.
        """
        evaluation, name, sd = self.estimate.evaluation, f"eta_{effect.name}", self.params[effect.sd.name]
        every = evaluation.effects.columns[: evaluation.effects.shape[1] // 3]
        columns = [c for c in every if c == name or (effect.per and c.startswith(f"{name}["))]
        modes, sds = (evaluation.effects[[c + suffix for c in columns]].to_numpy() for suffix in ("", "_sd"))
        silent = (np.abs(modes) < 1e-6 * sd) & (sds > 0.8 * sd)
        if classes := self.spec.class_names:
            acts = np.array([effect in effects_in_class(self.spec, k + 1) for k in range(len(classes))])
            silent |= ~acts[evaluation.subjects[classes].to_numpy().argmax(axis=1), None]
        return np.where(silent | ~self.has_data[:, None], np.nan, modes)

    @property
    def shrinkage(self) -> pd.Series:
        """For each effect, 1 less the sd of its `informed_modes` over its sd in the population."""
        found = {}
        for effect in self.spec.effects:
            modes, sd = self.informed_modes(effect), self.params[effect.sd.name]
            if effect.level:  # each site counts once
                modes = pd.DataFrame(modes, self.subjects.index).groupby(self.site_of).first().to_numpy()
            modes = modes[~np.isnan(modes)]
            found[f"eta_{effect.name}"] = 1 - modes.std(ddof=1) / sd if len(modes) > 1 and sd > 0 else np.nan
        return pd.Series(found, dtype=float)

    @property
    def history(self) -> pd.DataFrame:
        """The parameters and the log likelihood at each step of the optimizer."""
        return self.estimate.history.copy()

    def problem(self, data: Any = None, threads: int | None = None, **changes: Any) -> Problem:
        """The model at its estimates, compiled for this table or another, with changed `settings`."""
        if changes.get("method", self.method) != self.method:
            changes = {"proposal": None, "scheme": "N3", "draws": None, "tol": None} | changes
        table = self.data if data is None else data
        settings, threads = replace(self.settings, **changes), self.where(threads)[0]
        return Problem(self.spec, table, self.estimate.values, settings, threads, earlier=self.estimate)

    @property
    def exact(self) -> Evaluation:
        """The exact likelihood at these estimates, whatever method found them."""
        return self.exact_on(None, None)

    def exact_on(self, threads: int | None, client: Any) -> Evaluation:
        """`exact`, which is computed once, there."""
        if self.method == "is":
            return self.estimate.evaluation
        if "_exact" not in vars(self):
            settings, where = replace(self.settings, method="is", tol=None), self.where(threads, client)
            vars(self)["_exact"] = Problem(
                self.spec, self.data, self.estimate.values, settings, *where
            ).loglike()
        return vars(self)["_exact"]

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "client"}
