"""Standard errors and intervals, of parameters and of functions of them, from any source of uncertainty."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...arguments import one_of, probability
from ...errors import ModelError
from ...results import wald
from ...results.posterior import PosteriorResults
from ...results.results import Results
from .bootstrap import Bootstrap
from .profile import Profile
from .sir import Resampling
from .uncertainty import require_estimates, require_own, require_reliable

Function = Callable[[np.ndarray], np.ndarray]  # from (sets, parameters) to (sets, quantities)
_STEP = 1e-4  # of a difference, in standard errors


class Intervals(NamedTuple):
    table: pd.DataFrame  # estimate, se, lower and upper
    notes: pd.Series
    description: str


def of_parameters(fit: Results, uncertainty: Any, alpha: float | None) -> Intervals:
    if not isinstance(uncertainty, Profile):
        return of_function(fit, lambda values: values, list(fit.spec.names), uncertainty, alpha)
    own = uncertainty.table
    require_estimates(fit, own["estimate"], "profile")
    if alpha not in (None, uncertainty.alpha):
        raise ModelError(f"The profile has alpha={uncertainty.alpha:g}. For {alpha!r}, make another.")
    table = pd.DataFrame({"estimate": fit.params, "se": fit.bse}).join(own[["lower", "upper"]])
    description = f"{100 * (1 - uncertainty.alpha):g}% profile-likelihood intervals, beside Wald's errors"
    return Intervals(table, own["note"].reindex(table.index, fill_value=""), description)


def of_function(
    fit: Results, function: Function, names: list[str], source: Any, alpha: float | None
) -> Intervals:
    alpha = 0.05 if alpha is None else probability("alpha", alpha)
    estimate, notes = pd.Series(function(fit.estimate.values[None])[0], names), pd.Series("", names)
    if source is None or source is True or isinstance(source, str):
        kind = source if isinstance(source, str) else "observed"
        one_of("uncertainty", kind, ("observed", "sandwich"))
        found, origin = _wald(fit, function, kind, alpha), f"Wald intervals, from the {kind} covariance"
    else:
        sets, weights, origin = _sets(fit, source)
        values = pd.DataFrame(
            function(sets.reindex(columns=fit.spec.names).fillna(fit.params).to_numpy()), columns=names
        )
        # A replicate that did not identify a parameter says nothing of what depends on it.
        for name in sets.columns[sets.isna().any()]:
            values.loc[np.array(sets[name].isna()), _depending(fit, function, [name])] = np.nan
        if isinstance(source, Bootstrap):
            own = replace(source, params=estimate, estimates=values)
            found = np.column_stack([own.bse, own.conf_int(alpha)])
            counts = values.count()[lambda count: count < len(source.estimates)]
            notes[counts.index] = [f"{count} of {len(source.estimates)} replicates" for count in counts]
        else:
            found = _weighted(values.to_numpy(), weights, alpha)
        held = [name for name in fit.spec.free_names if name not in sets]
        found[_depending(fit, function, held) | ~_depending(fit, function, fit.spec.free_names)] = np.nan
    table = pd.DataFrame(np.column_stack([estimate, found]), names, ["estimate", "se", "lower", "upper"])
    return Intervals(table, notes, f"{100 * (1 - alpha):g}% {origin}")


def _depending(fit: Results, function: Function, names: Any) -> np.ndarray:
    """Which quantities change with any of these parameters."""
    values, moves = fit.estimate.values, np.eye(len(fit.params))[fit.params.index.isin(names)]
    found = function(values + np.vstack([0 * values, moves, -moves]) * 1e-3 * (np.abs(values) + 1e-3))
    return (found[1:] != found[0]).any(axis=0)


def _wald(fit: Results, function: Function, kind: str, alpha: float) -> np.ndarray:
    """The delta method's error, and each quantity at the limits of the direction that moves it most.

    That direction is followed on the scales of `conf_int`, so a function of one parameter gets that one's
    limits, a product or ratio of positive ones gets those of its log, and no limit is an impossible value.
    """
    from scipy.special import ndtri

    values, known = fit.estimate.values, fit.bse.notna().to_numpy()
    cov = np.nan_to_num(fit.cov_params(kind).to_numpy())
    sizes = _STEP * np.where(known, fit.bse, 1.0)
    steps = np.diag(sizes * known)
    with np.errstate(all="ignore"):
        slopes = (function(values + steps) - function(values - steps)) / (2 * sizes[:, None])
        se = np.sqrt((slopes * (cov @ slopes)).sum(axis=0))
        moves = ndtri(1 - alpha / 2) * np.nan_to_num(cov @ slopes / se)
    ends = np.array(list(map(wald.interval, fit.spec.parameters, values, moves)))
    ends = np.where(moves[:, None] == 0, values[:, None, None], ends)
    limits = np.array([function(side.T).diagonal() for side in ends.swapaxes(0, 1)])
    # A quantity that turns round within that reach has no such limits.
    estimate = function(values[None])[0]
    limits[:, ~((limits[0] <= estimate) & (estimate <= limits[1]))] = np.nan
    unknown = _depending(fit, function, [name for name in fit.spec.free_names if np.isnan(fit.bse[name])])
    return np.where(unknown | ~(se > 0), np.nan, [se, *limits]).T


def _sets(fit: Results, source: Any) -> tuple[pd.DataFrame, np.ndarray, str]:
    """Values of the parameters that vary, their weights, and what the intervals are called."""
    require_reliable(source)
    require_own(fit, source)
    if isinstance(source, Resampling):
        sets = pd.DataFrame(source.sample.points, columns=source.names)
        origin = f"intervals from importance resampling ({source.ess:,.0f} effective draws)"
        return sets, source.sample.weights, origin
    if isinstance(source, Bootstrap):
        sets = source.estimates.drop(index=source.failures.index)
        origin = f"percentile intervals from {len(sets):,} bootstrap replicates"
    elif isinstance(source, PosteriorResults):
        sets, origin = source.draws, "credible intervals from the posterior"
    else:
        raise ModelError(
            'uncertainty= takes "observed", "sandwich", a posterior, or the result of fit.bootstrap or '
            f"fit.sir, and for the parameters themselves that of fit.profile. "
            f"This is a {type(source).__name__}."
        )
    return sets, np.ones(len(sets)), origin


def _weighted(values: np.ndarray, weights: np.ndarray, alpha: float) -> np.ndarray:
    values, weights = values[weights > 0], weights[weights > 0]
    squares = (values - np.average(values, axis=0, weights=weights)) ** 2
    limits = np.quantile(values, [alpha / 2, 1 - alpha / 2], axis=0, weights=weights, method="inverted_cdf")
    return np.column_stack([np.average(squares, axis=0, weights=weights) ** 0.5, *limits])
