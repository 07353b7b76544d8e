"""Sampling importance resampling: the posterior around a fit, under its prior or else a flat one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ... import sampling
from ...arguments import probability, whole_number
from ...errors import ModelError
from ...estimation.estimate import Problem
from ...posterior.sample import for_sampling
from ...posterior.sampler import Sampler
from ...posterior.space import Space
from ...posterior.target import Target
from ...results.results import Results
from ...results.summary import estimates_table
from ...sampling.skewed import SkewedMixture
from .refitting import printed, require_maximum

MAX_DRAWS = 10**6
_FEWEST, _PILOT = 64, 400  # draws. A smaller pilot leaves a proposal that wastes most of the rest
_ENOUGH = 200  # effective draws, for five in each 2.5% tail


@dataclass(frozen=True, eq=False, repr=False)
class Resampling:
    """The result of `fit.sir`.

    Attributes
    ----------
    params : Series
        Of the fit.
    names : list of str
        The parameters that were drawn. The others kept their estimates.
    sample : WeightedSample
        Their weighted values.
    failures : int
        How many values within the bounds had a likelihood of zero, or one that could not be computed.
    at_bound : list of str

    Examples
    --------
    >>> sir = fit.sir()
    >>> covariance, limits, values = sir.cov_params(), sir.conf_int(), sir.resample(100)
    """

    params: pd.Series
    names: list[str]
    sample: sampling.WeightedSample
    failures: int  # values within the bounds at which the likelihood was zero or could not be computed
    at_bound: list[str]

    @property
    def ess(self) -> float:
        """The effective sample size."""
        return self.sample.ess

    @property
    def reliable(self) -> bool:
        """Whether the weights can be trusted. Printing the result says why not."""
        return self.sample.reliable and self.ess >= _ENOUGH

    @property
    def bse(self) -> pd.Series:
        """The weighted sds."""
        return pd.Series(np.sqrt(np.diag(self.cov_params())), self.params.index)

    def cov_params(self) -> pd.DataFrame:
        """The weighted covariance.

        Returns
        -------
        DataFrame
        """
        cov = pd.DataFrame(_moments(self.sample)[1], self.names, self.names)
        return cov.reindex(index=self.params.index, columns=self.params.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Equal-tailed intervals.

        Parameters
        ----------
        alpha : float
            They cover 1 - alpha.

        Returns
        -------
        DataFrame
            The limits, in columns 0 and 1.
        """
        probability("alpha", alpha)
        limits = self.sample.quantiles([alpha / 2, 1 - alpha / 2])
        return pd.DataFrame(limits.T, self.names).reindex(self.params.index)

    def resample(self, size: int, seed: int = 0) -> pd.DataFrame:
        """Equally weighted values of all parameters.

        Parameters
        ----------
        size : int
        seed : int
            The same seed gives the same numbers.

        Returns
        -------
        DataFrame
            A row for each set of values.
        """
        points = pd.DataFrame(self.sample.resample(size, seed), columns=self.names)
        return points.reindex(columns=self.params.index).fillna(self.params)

    def __repr__(self) -> str:
        table = estimates_table(self.params, self.bse, self.conf_int())
        notes = [f"Held at a bound: {', '.join(self.at_bound)}."] if self.at_bound else []
        if self.failures:
            notes.append(f"{self.failures:,} draws had no likelihood and got no weight.")
        if not self.reliable:
            doubts = "; ".join(self.sample.doubts) or "too few effective draws"
            notes.append(f"NOT reliable: {doubts}. Take more draws, or use fit.profile.")
        title = f"Importance resampling: {len(self.sample.points):,} draws, {self.ess:,.0f} effective"
        return printed(title, table, *notes)


def sir(fit: Results, draws: int, seed: int, threads: int | None, client: Any, progress: bool) -> Resampling:
    draws = whole_number("draws", draws, _FEWEST, MAX_DRAWS)
    if fit.estimate.problems:
        require_maximum(fit, "Resampling")
    if fit.unidentified:
        raise ModelError(
            f"The data do not identify {', '.join(fit.unidentified)}, so the likelihood is no distribution "
            "to sample from. Fix one of them, or use fit.profile."
        )
    names = [name for name in fit.spec.free_names if name not in fit.at_bound]
    if not names:
        raise ModelError("Every parameter is fixed or at a bound, so there is nothing to sample.")
    problem = Problem(fit.spec, fit.data, fit.estimate.values, for_sampling(fit.settings), threads)
    places = np.array([fit.spec.position(name) for name in names])
    space = Space.of_problem(problem, places)
    with problem.naming_rows():
        first = space.normal(fit.estimate.values, fit.estimate.covariance.observed)
        target = Target(problem, space, first, None, threads, client)
        sampler = Sampler(
            target, SkewedMixture.of([first], np.ones(1)), whole_number("seed", seed, -np.inf), progress
        )
        pilot = max(draws // 4, _PILOT if draws > _ENOUGH else _FEWEST)
        sampler.adapt(pilot, pilot)
        run = sampler.run(draws, "resampling")
        points = space.coordinates.values(space.x(run.points))[:, places]
    return Resampling(fit.params, names, run.weighted(points).announced(), run.undefined, fit.at_bound)


def _moments(sample: sampling.WeightedSample) -> tuple[np.ndarray, np.ndarray]:
    cov = np.cov(sample.points.T, aweights=sample.weights, ddof=0)
    return np.average(sample.points, axis=0, weights=sample.weights), np.atleast_2d(cov)
