"""The predictive check: statistics of the observations in bins, beside the same statistics of simulations."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...arguments import flag, whole_number
from ...binding.sites import refuse_level
from ...data import cells
from ...errors import DataError, ModelError
from ...model.distributions import Bernoulli, Categories, Count, Distribution, TimeToEvent
from ...model.expression import Expr
from ...model.memory import remembers_dv
from ...model.specification import Key
from ...sampling.streams import stream
from ...simulation.events.terminal import History
from ...simulation.limits import MAX_REPLICATES
from ...simulation.predictor import row_predictor
from ...simulation.running import Running
from ..fitted import Fitted, tails
from .bins import between_edges, binned, spread_out
from .censoring import Censored
from .correction import CORRECTABLE, correction
from .strata import stratified
from .survival import event_curves

_INTERVAL_DRAWS = 256  # simulations of a row, among which to look for one in its interval
NUMBER = "number of the observation"
Statistics = Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]


class Check(NamedTuple):
    """The table of a predictive check, with what its picture needs besides."""

    table: pd.DataFrame
    endpoint: int
    x: str
    points: pd.DataFrame | None  # of a continuous endpoint: stratum, x, y and censored
    limits: dict[str, list[float]]  # of quantification by stratum, where they apply to the plotted values
    corrected: bool
    level: float


def predictive_check(
    fitted: Fitted,
    replicates: int = 500,
    seed: int = 0,
    *,
    endpoint: Key = None,
    x: Hashable | None = None,
    by: Hashable | list[Hashable] | None = None,
    bins: int | Sequence[float] | None = None,
    corrected: bool = False,
    percentiles: Sequence[float] = (5, 50, 95),
    level: float = 0.95,
    threads: int | None = None,
    client: Any = None,
    progress: bool = True,
) -> Check:
    events, number = fitted.design.events, fitted.endpoint(endpoint)
    if any(isinstance(name, Expr) for name in (x, *(by if isinstance(by, list) else [by]))):
        raise ModelError("x= and by= take the names of columns, not expressions.")
    distribution, probabilities = fitted.spec.distributions[number], tails(level)
    replicates = whole_number("replicates", replicates, 20, MAX_REPLICATES)
    if flag("corrected", corrected) and not isinstance(distribution, CORRECTABLE):
        family = type(distribution).__name__
        raise ModelError(f"corrected=True cannot move a value of nl.{family}. Stratify with by= instead.")
    percentiles = np.unique(_numbers("percentiles", percentiles)).tolist()
    if not all(0 < p < 100 for p in percentiles) or max(percentiles) < 1:
        raise ModelError(
            f"percentiles must lie between 0 and 100, as (5, 50, 95) do, unlike {percentiles!r}."
        )
    seed, running = whole_number("seed", seed, -np.inf), fitted.running(threads, client, progress)
    distribution.needed()  # refuses one that has no sampler
    if fitted.spec.level and History(fitted.design, number):
        refuse_level(
            fitted.spec, "each one's cannot be drawn by itself given its terminal event, as this check needs"
        )
    own = events.endpoint[fitted.scored] == number
    rows = fitted.scored[own]
    stratum, strata = stratified(fitted, rows, by)
    if isinstance(distribution, TimeToEvent):
        if x not in (None, "TIME") or bins is not None:
            raise ModelError("Event times are checked on a grid of TIME, so x= and bins= do not apply.")
        labels, found = event_curves(fitted, number, stratum, replicates, seed, running)
        table = _tabulated(labels.assign(stratum=strata[labels["stratum"]]), found, probabilities)
        return Check(table, number, "TIME", None, {}, False, level)

    x = _default_axis(fitted, rows) if x is None else x
    position = positions(fitted, rows, x)
    groups = [
        (k, members)
        for k in range(len(strata))
        for members in _bins(position, np.flatnonzero(stratum == k), bins)
    ]
    if not groups:
        raise DataError(f"No observation has a value of {x}.")
    # Both sides of the comparison are censored at the stratum's narrowest limits, so as to be treated alike.
    censored = Censored(fitted)
    limits = np.array([censored.narrowest(np.flatnonzero(own)[stratum == k]) for k in range(len(strata))])
    for name in strata[limits[:, 0] >= limits[:, 1]]:
        raise DataError(f"The lower and upper limits of quantification overlap ({name}). Stratify with by=.")
    scale, shift = np.ones(len(rows)), np.zeros(len(rows))
    if corrected:
        scale, shift = correction(
            distribution, _predictions(fitted, rows), [members for _, members in groups]
        )
    statistics = [_statistics(distribution, percentiles, _words(fitted, rows), *each) for each in limits]
    # A Markov model can have the right share in each category, and still switch too often or too seldom.
    is_markov = isinstance(distribution, Bernoulli | Categories) and _follows_dv(fitted, rows)
    follows = is_markov & (np.diff(fitted.design.subject[rows], prepend=-1) == 0)

    def changes(dv: np.ndarray, later: np.ndarray) -> dict[str, np.ndarray]:
        return {"share that changed": (dv[:, later] != dv[:, later - 1]).mean(axis=1)} if len(later) else {}

    def summarized(dv: np.ndarray) -> list[dict[str, np.ndarray]]:
        """Each bin's statistics (replicates,) of dv (replicates, rows)."""
        shown = np.clip(dv, *limits[stratum].T) * scale + shift
        return [
            statistics[k](dv[:, members], shown[:, members]) | changes(dv, members[follows[members]])
            for k, members in groups
        ]

    def stacked(found: list[dict[str, np.ndarray]]) -> np.ndarray:
        return np.array([values for each in found for values in each.values()])

    dv = _observed(fitted, censored, own, seed, running)
    observed = summarized(dv[None])
    batches = fitted.replicate_batches(fitted.simulator, replicates, seed, running)
    simulated = [stacked(summarized(batch.dv[own].T)) for batch, _ in batches]
    labels = pd.DataFrame(
        (strata[k], np.median(position[members]), *np.sort(position[members])[[0, -1]], len(members), name)
        for (k, members), names in zip(groups, observed, strict=True)
        for name in names
    ).set_axis(["stratum", "x", "x_from", "x_to", "n", "statistic"], axis=1)
    table, points = _tabulated(labels, np.hstack([stacked(observed), *simulated]), probabilities), None
    if not isinstance(distribution, Count):
        y = np.clip(dv, *limits[stratum].T)
        points = pd.DataFrame(
            {"stratum": strata[stratum], "x": position, "y": y * scale + shift, "censored": y != dv}
        )
    drawn = {name: own[np.isfinite(own)].tolist() for name, own in zip(strata, limits, strict=True)}
    return Check(table, number, str(x), points, {} if corrected else drawn, corrected, level)


def _numbers(option: str, values: Any) -> np.ndarray:
    try:
        numbers = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if numbers.ndim != 1 or not len(numbers) or np.isnan(numbers).any():
        raise ModelError(f"{option}= takes a list of numbers, not {values!r}.")
    return numbers


def _quantiles(values: np.ndarray, probabilities: Sequence[float]) -> np.ndarray:
    """Of each row, as NumPy's are, but -inf where they touch the log of a 0."""
    values, place = np.sort(values, axis=1), np.multiply(probabilities, values.shape[1] - 1)
    low, high = values[:, np.floor(place).astype(int)], values[:, np.ceil(place).astype(int)]
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(low), low, low + place % 1 * (high - low)).T


def _default_axis(fitted: Fitted, rows: np.ndarray) -> str:
    # Baselines and untreated subjects have no time after a dose, and would be left out.
    if fitted.repeats_doses and np.isfinite(fitted.time_after_dose[rows]).all():
        return "TAD"
    if np.ptp(fitted.design.events.time[fitted.fit.has_data[fitted.design.subject]]):
        return "TIME"
    return NUMBER if _follows_dv(fitted, rows) else "PRED"


def _follows_dv(fitted: Fitted, rows: np.ndarray) -> bool:
    return remembers_dv([fitted.spec.distributions[fitted.design.events.endpoint[rows[0]]].prediction()])


def _observed(fitted: Fitted, censored: Censored, own: np.ndarray, seed: int, running: Running) -> np.ndarray:
    """DV on the scored rows `own`: infinite beyond a limit, and a simulated value within an interval."""
    dv = fitted.design.events.dv[fitted.scored]
    dv[censored.side > 0], dv[censored.side < 0] = -np.inf, np.inf
    if (censored.interval & own).any():
        rng, first = np.random.default_rng(stream(seed, "intervals")), 0
        for simulated in fitted.subject_batches(_INTERVAL_DRAWS, seed, running):
            for row, values in enumerate(simulated, first):
                if censored.interval[row]:
                    censored.shuffle(row, values, rng)
                    dv[row] = values[0]
            first += len(simulated)
    return dv[own]


def _tabulated(labels: pd.DataFrame, values: np.ndarray, probabilities: list[float]) -> pd.DataFrame:
    """`values` has the observed statistics in its first column, and each replicate's in the others."""
    observed = values[:, 0]
    lower, upper, median = _quantiles(values[:, 1:], [*probabilities, 0.5])
    outside = (observed < lower) | (observed > upper)
    return labels.assign(observed=observed, lower=lower, median=median, upper=upper, outside=outside)


def _predictions(fitted: Fitted, rows: np.ndarray) -> np.ndarray:
    if _follows_dv(fitted, rows):
        raise ModelError(
            'PRED follows the observed values here, and simulations have their own, so x="PRED" and '
            "corrected=True cannot apply."
        )
    predictor = row_predictor(fitted.design, [])
    return predictor.typical(fitted.values, fitted.threads)[np.searchsorted(predictor.events, rows), 0]


def positions(fitted: Fitted, rows: np.ndarray, x: Hashable) -> np.ndarray:
    if x == "PRED":
        return _predictions(fitted, rows)
    if x == NUMBER:
        subject = fitted.design.subject[rows]
        return 1.0 + np.arange(len(rows)) - np.searchsorted(subject, subject)
    if x == "TIME" or (x == "TAD" and fitted.design.events.dose.any()):
        return (fitted.design.events.time if x == "TIME" else fitted.time_after_dose)[rows]
    # A column whose name is taken goes by the name that it has in `table`.
    hidden = x in ("TAD_data", "PRED_data") and x not in list(fitted.design.events.frame.columns)
    column = fitted.covariate(str(x).removesuffix("_data") if hidden else x)
    if not pd.api.types.is_numeric_dtype(column):
        raise DataError(f"Column {x} does not hold numbers, so it cannot be x=. Stratify by it with by=.")
    return column.to_numpy(float, na_value=np.nan)[rows]


def _bins(position: np.ndarray, members: np.ndarray, bins: int | Sequence[float] | None) -> list[np.ndarray]:
    """The members of each bin. Rows without a position, such as those before any dose, are in none."""
    members = members[np.isfinite(position[members])]
    if not len(members):
        return []
    if bins is None:
        number = spread_out(position[members], int(np.clip(len(members) // 12, 1, 12)))
    elif np.ndim(bins):
        number = between_edges(position[members], _numbers("bins", bins))
    else:
        number = binned(position[members], whole_number("bins", bins, 1, 1000))
    return [members[number == k] for k in np.unique(number)]


def _words(fitted: Fitted, rows: np.ndarray) -> dict[float, str]:
    """What follows a category's number in a label, where the table has text for it."""
    events = fitted.design.events
    numbers, first = np.unique(events.dv[rows], return_index=True)
    written = events.frame[events.names["DV"]].iloc[events.row[rows[first]]]
    is_text = cells.numbers(written)[1]
    return {k: f" ({str(text).strip()})" for k, text in zip(numbers[is_text], written[is_text], strict=True)}


def _statistics(
    distribution: Distribution, percentiles: Sequence[float], words: dict[float, str], *limits: float
) -> Statistics:
    """A function of a bin's values (replicates, rows), as they are and as they are shown."""

    def statistics(dv: np.ndarray, shown: np.ndarray) -> dict[str, np.ndarray]:
        if isinstance(distribution, Bernoulli | Categories):
            listed = [1] if isinstance(distribution, Bernoulli) else distribution.categories
            return {f"share of DV = {k}{words.get(k, '')}": (dv == k).mean(axis=1) for k in listed}
        if isinstance(distribution, Count):
            return {"mean": dv.mean(axis=1), "sd": dv.std(axis=1), "share of DV = 0": (dv == 0).mean(axis=1)}
        quantiles = _quantiles(shown, [p / 100 for p in percentiles])
        found = {f"{p:g}%": values for p, values in zip(percentiles, quantiles, strict=True)}
        if np.isfinite(limits[0]):
            found["share below the limit"] = (dv < limits[0]).mean(axis=1)
        if np.isfinite(limits[1]):
            found["share above the limit"] = (dv > limits[1]).mean(axis=1)
        return found

    return statistics
