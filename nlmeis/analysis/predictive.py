"""The predictive check: statistics of the observations in bins, beside the same statistics of simulations."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..arguments import whole_number
from ..errors import DataError
from ..model.distributions import Bernoulli, Continuous, Count, Distribution, Ordinal, TimeToEvent
from ..model.specification import Key
from ..sampling.streams import stream
from ..simulation.predictor import row_predictor
from ..simulation.simulate import MAX_REPLICATES
from .bins import binned
from .censoring import Censored
from .fitted import Fitted, tails
from .survival import event_curves

MOST_STRATA = 24
_FEW_NUMBERS = 8  # distinct values, up to which each value of a numeric column is a stratum
_INTERVAL_DRAWS = 256  # simulations of a row, among which to look for one in its interval
Statistics = Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]


class Check(NamedTuple):
    """The table of a predictive check, with what its picture needs besides."""

    table: pd.DataFrame
    endpoint: int
    x: str
    points: pd.DataFrame | None  # of a continuous endpoint: stratum, x, y and censored
    limits: list[float]  # of quantification, where they apply to the plotted values
    corrected: bool
    level: float


def predictive_check(
    fitted: Fitted,
    replicates: int = 500,
    seed: int = 0,
    *,
    endpoint: Key = None,
    x: Hashable | None = None,
    by: Hashable | None = None,
    bins: int | Sequence[float] | None = None,
    corrected: bool = False,
    percentiles: Sequence[float] = (5, 50, 95),
    level: float = 0.95,
) -> Check:
    events, number = fitted.design.events, fitted.endpoint(endpoint)
    distribution, probabilities = fitted.spec.distributions[number], tails(level)
    replicates = whole_number("replicates", replicates, 20, MAX_REPLICATES)
    if corrected and not isinstance(distribution, Continuous):
        raise ValueError("corrected=True is for continuous observations. Stratify with by= instead.")
    if not len(percentiles) or not all(0 < p < 100 for p in percentiles):
        raise ValueError(f"percentiles must lie between 0 and 100, unlike {percentiles!r}.")
    own = events.endpoint[fitted.scored] == number
    rows = fitted.scored[own]
    stratum, strata = _strata(fitted, rows, by)
    if isinstance(distribution, TimeToEvent):
        if x not in (None, "TIME") or bins is not None:
            raise ValueError("Event times are checked on a grid of TIME, so x= and bins= do not apply.")
        labels, found = event_curves(fitted, number, stratum, replicates, seed)
        table = _tabulated(labels.assign(stratum=strata[labels["stratum"]]), found, probabilities)
        return Check(table, number, "TIME", None, [], False, level)

    x = _default_axis(fitted, rows) if x is None else x
    position = _positions(fitted, rows, x)
    groups = [
        (k, members)
        for k in range(len(strata))
        for members in _bins(position, np.flatnonzero(stratum == k), bins)
    ]
    if not groups:
        raise DataError(f"No observation has a value of {x}.")
    # Both sides of the comparison are censored at the narrowest limits, so that they are treated alike.
    censored = Censored(fitted)
    limits = censored.limits[1][own].max(), censored.limits[-1][own].min()
    if limits[0] >= limits[1]:
        raise DataError("The lower and upper limits of quantification overlap, so no value can be compared.")
    scale, shift = _correction(_predictions(fitted, rows), groups) if corrected else (1.0, 0.0)
    statistics = _statistics(distribution, percentiles, limits)

    def summarized(dv: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The statistics (bins times statistics, replicates) of dv (replicates, rows)."""
        shown = np.clip(dv, *limits) * scale + shift
        found = [statistics(dv[:, members], shown[:, members]) for _, members in groups]
        return list(found[0]), np.array([values for each in found for values in each.values()])

    dv = _observed(fitted, censored, own, seed)
    names, observed = summarized(dv[None])
    simulated = [summarized(batch[own].T)[1] for batch in fitted.replicate_batches(replicates, seed)]
    labels = pd.DataFrame(
        (strata[k], np.median(position[members]), *np.sort(position[members])[[0, -1]], len(members), name)
        for k, members in groups
        for name in names
    ).set_axis(["stratum", "x", "x_from", "x_to", "n", "statistic"], axis=1)
    table, points = _tabulated(labels, np.hstack([observed, *simulated]), probabilities), None
    if isinstance(distribution, Continuous):
        y = np.clip(dv, *limits)
        points = pd.DataFrame(
            {"stratum": strata[stratum], "x": position, "y": y * scale + shift, "censored": y != dv}
        )
    drawn = [] if corrected else [limit for limit in limits if np.isfinite(limit)]
    return Check(table, number, str(x), points, drawn, corrected, level)


def _default_axis(fitted: Fitted, rows: np.ndarray) -> str:
    # Baselines and untreated subjects have no time after a dose, and would be left out.
    if fitted.repeats_doses and np.isfinite(fitted.time_after_dose[rows]).all():
        return "TAD"
    return "TIME" if np.ptp(fitted.design.events.time) else "PRED"


def _observed(fitted: Fitted, censored: Censored, own: np.ndarray, seed: int) -> np.ndarray:
    """DV on the scored rows `own`: infinite beyond a limit, and a simulated value within an interval."""
    dv = fitted.design.events.dv[fitted.scored]
    dv[censored.side > 0], dv[censored.side < 0] = -np.inf, np.inf
    if (censored.interval & own).any():
        rng, first = np.random.default_rng(stream(seed, "intervals")), 0
        for simulated in fitted.subject_batches(_INTERVAL_DRAWS, seed):
            for row, values in enumerate(simulated, first):
                if censored.interval[row]:
                    censored.shuffle(row, values, rng)
                    dv[row] = values[0]
            first += len(simulated)
    return dv[own]


def _tabulated(labels: pd.DataFrame, values: np.ndarray, probabilities: list[float]) -> pd.DataFrame:
    """`values` has the observed statistics in its first column, and each replicate's in the others."""
    observed = values[:, 0]
    lower, upper, median = np.quantile(values[:, 1:], [*probabilities, 0.5], axis=1)
    outside = (observed < lower) | (observed > upper)
    return labels.assign(observed=observed, lower=lower, median=median, upper=upper, outside=outside)


def _strata(fitted: Fitted, rows: np.ndarray, by: Hashable | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's stratum, and their names. Numbers with many values are split at their quartiles."""
    if by is None:
        return np.zeros(len(rows), np.int64), np.array(["all"], object)
    values = fitted.covariate(by).iloc[rows]
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > _FEW_NUMBERS:
        values = pd.qcut(values, 4, duplicates="drop")
    codes, labels = pd.factorize(values, sort=True, use_na_sentinel=False)
    if len(labels) > MOST_STRATA:
        raise DataError(f"Column {by} would give {len(labels):,} strata, and the limit is {MOST_STRATA}.")

    def name(label: object) -> str:
        if isinstance(label, pd.Interval):
            return f"{by} {label.left:.4g} to {label.right:.4g}"
        text = f"{label:.12g}" if isinstance(label, float) else label
        return f"{by} missing" if pd.isna(label) else f"{by} = {text}"

    return codes, np.array([name(label) for label in labels], object)


def _predictions(fitted: Fitted, rows: np.ndarray) -> np.ndarray:
    predictor = row_predictor(fitted.design, [])
    return predictor.typical(fitted.values, fitted.threads)[np.searchsorted(predictor.events, rows), 0]


def _positions(fitted: Fitted, rows: np.ndarray, x: Hashable) -> np.ndarray:
    if x == "PRED":
        return _predictions(fitted, rows)
    if x in ("TIME", "TAD"):
        return (fitted.design.events.time if x == "TIME" else fitted.time_after_dose)[rows]
    column = fitted.covariate(x)
    if not pd.api.types.is_numeric_dtype(column):
        raise DataError(f"Column {x} does not hold numbers, so it cannot be x=. Stratify by it with by=.")
    return column.to_numpy(float, na_value=np.nan)[rows]


def _bins(position: np.ndarray, members: np.ndarray, bins: int | Sequence[float] | None) -> list[np.ndarray]:
    """The members of each bin. Rows without a position, such as those before any dose, are in none."""
    members = members[np.isfinite(position[members])]
    if not len(members):
        return []
    if bins is None:
        number = binned(position[members], int(np.clip(len(members) // 12, 1, 12)))
    elif np.ndim(bins):
        number = np.searchsorted(np.sort(np.asarray(bins, float)), position[members])
    else:
        number = binned(position[members], whole_number("bins", bins, 1, 1000))
    return [members[number == k] for k in np.unique(number)]


def _correction(
    prediction: np.ndarray, groups: list[tuple[int, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The factor and the shift that move each row's typical prediction to its bin's median.

    Predictions that can be negative, as logged ones can, have no ratio and are shifted instead.
    """
    target = prediction.copy()
    for _, members in groups:
        target[members] = np.median(prediction[members])
    ones = np.ones(len(target))
    if prediction.min() < 0:
        return ones, target - prediction
    scale = np.divide(target, prediction, out=ones, where=(prediction > 0) & (target > 0))
    return scale, np.zeros(len(target))


def _statistics(
    distribution: Distribution, percentiles: Sequence[float], limits: tuple[float, float]
) -> Statistics:
    """A function of a bin's values (replicates, rows), as they are and as they are shown."""

    def statistics(dv: np.ndarray, shown: np.ndarray) -> dict[str, np.ndarray]:
        if isinstance(distribution, Bernoulli):
            return {"share of DV = 1": dv.mean(axis=1)}
        if isinstance(distribution, Ordinal):
            return {
                f"share of DV = {k}": (dv == k).mean(axis=1) for k in range(len(distribution.arguments) + 1)
            }
        if isinstance(distribution, Count):
            return {"mean": dv.mean(axis=1), "sd": dv.std(axis=1), "share of DV = 0": (dv == 0).mean(axis=1)}
        quantiles = np.percentile(np.sort(shown, axis=1), percentiles, axis=1)  # quicker on sorted rows
        found = {f"{p:g}%": values for p, values in zip(percentiles, quantiles, strict=True)}
        if np.isfinite(limits[0]):
            found["share below the limit"] = (dv < limits[0]).mean(axis=1)
        if np.isfinite(limits[1]):
            found["share above the limit"] = (dv > limits[1]).mean(axis=1)
        return found

    return statistics
