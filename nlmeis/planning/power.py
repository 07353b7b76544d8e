"""The power of a likelihood-ratio test, against the number of subjects.

In large samples the statistic is a noncentral chi-square. Its noncentrality is the number of subjects times
twice the Kullback-Leibler divergence from the true model to the nearest reduced one. That one is found by
fitting one large simulated study. Unlike Wald's approximation, this holds under any parametrization.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..analysis.inferring.boundary import null_distribution
from ..analysis.inferring.chi_bar import critical_value
from ..analysis.inferring.nesting import require_nested
from ..analysis.inferring.refitting import printed, refit, require_maximum
from ..arguments import probability
from ..data.schedule import MAX_EVENTS
from ..errors import ConvergenceWarning, DataError, ModelError, warn
from ..estimation.estimate import Problem
from ..estimation.settings import Settings
from ..model.specification import Specification
from ..results.results import Results
from ..sampling.streams import stream
from ..simulation.running import Running
from .exact import Sample
from .protocol import Protocol

_DRAWS = 256  # for each subject of the large study, where a fit's usual precision would be wasted


class Curve(NamedTuple):
    """Power as a function of the noncentrality."""

    df: int
    critical: float
    alpha: float

    def __call__(self, noncentrality: Any) -> Any:
        from scipy.special import chdtrc, chndtr, ndtr

        centre, edge = np.clip(noncentrality, 0.0, 1e4), self.critical**0.5
        # On a bound the test looks one way only. This is exact for one parameter, and without an effect.
        other_way = (chdtrc(self.df, self.critical) - self.alpha) * ndtr(-edge - centre**0.5) / ndtr(-edge)
        return 1 - chndtr(self.critical, self.df, centre) - other_way


@dataclass(frozen=True, eq=False, repr=False)
class Power:
    """The power of a test.

    Attributes
    ----------
    table : DataFrame
        By the number of subjects: the `power` in large samples, and its `mc_se`. With replicates, also the
        share of `simulated` trials that reject, its standard error `simulated_se`, and how many `failed`.
    noncentrality : float
        What one subject adds to the statistic's mean.
    noncentrality_mc_se : float
    reduced_params : Series
        The values at which the reduced model is nearest to the full one.

    Examples
    --------
    >>> power = model.power(model.fix(ka=1.0), data, fit.params, tol=0.05)
    >>> table, subjects = power.table, power.sample_size(0.9)
    """

    table: pd.DataFrame
    noncentrality: float
    noncentrality_mc_se: float
    reduced_params: pd.Series
    _curve: Curve

    def sample_size(self, power: float = 0.8) -> int:
        """The fewest subjects that reach this power, with the arms in their planned proportions.

        Parameters
        ----------
        power : float

        Returns
        -------
        int

        Examples
        --------
        >>> fit.power(model.fix(ka=1.0), tol=0.05).sample_size(0.9) > 12
        True
        """
        from scipy.optimize import brentq

        if probability("power", power) <= self._curve.alpha:
            raise ModelError(f"power must exceed alpha, which is {self._curve.alpha:g}.")
        if not self._has_effect:
            raise ModelError(
                "At these values the models cannot be told apart within Monte Carlo error. Check that params "
                "gives the effect to detect; if it is that small, ask for larger studies with subjects=."
            )
        return ceil(brentq(lambda x: self._curve(x) - power, 0.0, 1e4) / self.noncentrality)

    @property
    def _has_effect(self) -> bool:
        return self.noncentrality > 4 * self.noncentrality_mc_se

    def __repr__(self) -> str:
        curve, note = self._curve, "At these values the models cannot be told apart."
        if self._has_effect and curve.alpha < 0.8:
            share = self.noncentrality_mc_se / self.noncentrality
            note = f"A power of 0.8 takes {self.sample_size():,} subjects (Monte Carlo error {share:.0%})."
        title = f"Power of the likelihood-ratio test at {curve.alpha:g}, with {curve.df} df"
        return printed(title, self.table, note)


def power(
    protocol: Protocol,
    reduced: Specification,
    sizes: list[int],
    alpha: float,
    replicates: int,
    tol: float,
    seed: int,
    running: Running,
) -> Power:
    if len(reduced.free_names) >= len(protocol.spec.free_names):
        raise ModelError("The full model must estimate more parameters: call full.power(reduced, data).")
    room = int(MAX_EVENTS / protocol.events_each)  # subjects, in one table
    if replicates and max(sizes) > room:
        raise DataError(
            f"A simulated trial of {max(sizes):,} subjects would have over {MAX_EVENTS:,} events, the limit. "
            "Leave out replicates=, or give smaller subjects=."
        )
    threads, client, progress = running
    protocol.check(threads)
    true, n = dict(zip(protocol.spec.names, protocol.values, strict=True)), np.array(sizes)
    start = np.array(
        [
            p.init if p.fixed else np.clip(true.get(p.name, p.init), p.lower, p.upper)
            for p in reduced.parameters
        ]
    )
    settings, count, curve = Settings(seed=seed, **protocol.reading), 0, None

    def estimated(spec: Specification, table: pd.DataFrame, values: np.ndarray, optimize: bool) -> Results:
        problem = Problem(spec, table, values, replace(settings, draws=_DRAWS), threads, client)
        return Results(
            spec, table, settings, problem.estimate(optimize, progress, curve is not None), threads
        )

    while True:
        sample = Sample(protocol, tol, stream(seed, "power", count), running, evened=0.0)
        most = min(sample.most, room)
        table = sample.add(count := count or min(sample.first, most))
        null = estimated(reduced, table, start, True)
        require_maximum(null, "Power", "the reduced model's fit of a large simulated study")
        if curve is None:
            full = estimated(protocol.spec, table, protocol.values, False)
            require_nested(full, null)
            mixture = null_distribution(full, null, threads).mixture
            curve = Curve(full.df_model - null.df_model, critical_value(mixture, alpha), alpha)
        each, error = _noncentrality(sample, null)
        errors, start = (curve(n * (each + error)) - curve(n * (each - error))) / 2, null.estimate.values
        if errors.max() <= tol:
            break
        if count == most:
            problem = (
                f"After {count:,} simulated subjects, power is known to {errors.max():.2g}, not {tol:g}."
            )
            warn(problem, ConvergenceWarning)
            break
        count = min(int(count * np.clip(1.2 * (errors.max() / tol) ** 1.5, 2.0, 16.0)), most)

    found = pd.DataFrame({"power": curve(n * each), "mc_se": errors}, pd.Index(sizes, name="subjects"))
    if replicates:
        trials = [(size, stream(seed, "trial", size, k)) for size in sizes for k in range(replicates)]
        trial = partial(_statistic, protocol, reduced, start, settings)
        statistics = np.reshape(running.map(trial, trials, "trials"), (len(n), -1))
        found["simulated"] = share = (statistics > curve.critical).mean(axis=1)
        # Two more of each outcome keep the error from vanishing where all trials agree (Agresti and Coull).
        share = (share * replicates + 2) / (replicates + 4)
        found["simulated_se"] = np.sqrt(share * (1 - share) / (replicates + 4))
        found["failed"] = np.isnan(statistics).sum(axis=1)
    return Power(found, max(each, 0.0), error, null.params, curve)


def _noncentrality(sample: Sample, null: Results) -> tuple[float, float]:
    """Of one subject, and its error. A log ratio is nearly linear in the score, whose mean is 0."""
    scored, subjects = sample.scored, sample.weights.sum()
    ratios = 2 * (scored.llf - null.subjects["llf"].to_numpy())
    mean, errors = sample.controlled(ratios[:, None], scored.score[:, 1] @ sample.axes()[0])
    # The reduced fit misses the nearest model by a chi-square, and its likelihood has an error of its own.
    missed = np.array([null.df_model, np.hypot((2 * null.df_model) ** 0.5, 2 * null.llf_se)]) / len(sample)
    error = np.hypot(np.linalg.norm(errors) / subjects, missed[1])
    return float(mean[0] / subjects - missed[0]), float(error)


def _statistic(
    protocol: Protocol, reduced: Specification, start: np.ndarray, settings: Settings, trial: tuple[int, int]
) -> float:
    """Of one simulated trial; NaN if a fit fails."""
    size, seed = trial
    settings = replace(settings, seed=seed)
    try:
        table = protocol.simulated(protocol.shared_out(size, np.random.default_rng(seed).random()), seed, 1)
        full = refit(protocol.spec, table, settings, protocol.values)
        null = refit(reduced, table, settings, start)
    except (DataError, ModelError):
        return np.nan
    return 2 * (full.llf - null.llf) if full.converged and null.converged else np.nan
