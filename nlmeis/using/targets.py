"""The probability that exposures attain a target, and the dose that makes it highest."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..analysis.fitted import tails
from ..analysis.inferring.uncertainty import parameter_sets, require_own
from ..analysis.predicting.trials import Trial
from ..arguments import positive, whole_number
from ..data import cells
from ..data.names import suggestion
from ..errors import DataError, ModelError
from ..simulation.limits import MAX_REPLICATES, MAX_ROWS, checked_size
from ..simulation.people import Population
from ..simulation.rules import refuse_copied_amounts
from ..simulation.running import ALONE, Running
from .exposures import MEASURES, Exposures

Target: TypeAlias = Mapping[str, tuple[float | None, float | None]] | Callable[[pd.DataFrame], Any]
_IN_A_GROUP, _IN_ALL, _FEWEST = 2000, 200_000, 10  # simulated subjects by default; replicates at least
_ROUGH = (
    1e-5  # the solver's tolerance for an interval, which moves a share far less than Monte Carlo error does
)


def _attained(target: Target, table: pd.DataFrame) -> np.ndarray:
    if callable(target):
        answer = target(table)
        hits = np.asarray(answer.reindex(table.index) if isinstance(answer, pd.Series) else answer)
        if hits.dtype != bool or hits.shape != (len(table),):
            raise ModelError("target must return True or False for each row of the table of exposures.")
        return hits
    return _within(target, table)


def _within(target: Any, table: Any) -> np.ndarray:
    """`table` is a DataFrame, or a dict of arrays."""
    if not isinstance(target, Mapping) or not target:
        raise ModelError('target takes limits, such as {"AUC": (400, 600)}, or a function of the exposures.')
    hits: Any = True
    for name, limits in target.items():
        if name not in table:
            advice = " It needs threshold=." if name == "TABOVE" else suggestion(name, table)
            raise ModelError(f"The exposures have no column {name!r}.{advice}")
        pair = isinstance(limits, tuple | list) and len(limits) == 2
        low, high = (
            default if x is None else x
            for x, default in zip(limits if pair else "??", (-np.inf, np.inf), strict=True)
        )
        if not (isinstance(low, Real) and isinstance(high, Real) and low <= high):
            raise ModelError(f"The target for {name} is a lower and an upper limit, each a number or None.")
        low, high = float(low), float(high)
        # A whole window above the threshold may add up to just less than its length.
        hits &= (table[name] >= low - 1e-12 * abs(low)) & (table[name] <= high + 1e-12 * abs(high))
    return np.asarray(hits)


def _hits(exposures: Exposures, target: Target, population: Population, running: Running) -> np.ndarray:
    """(the exposures' rows, replicates). Limits on the measures alone need no table."""
    if isinstance(target, Mapping) and target.keys() <= set(MEASURES):
        return exposures.simulated(population, running, partial(_piece_within, exposures, target))
    table = exposures.table(exposures.simulated(population, running), True)
    return _attained(target, table).reshape(population.replicates, -1).T


def _piece_within(exposures: Exposures, target: Target, found: np.ndarray) -> np.ndarray:
    return _within(target, exposures.measures(found))


class _Groups:
    """The rows of a table's exposures, by some columns, and by period and window."""

    def __init__(self, exposures: Exposures, by: Any) -> None:
        named = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
        known = pd.concat([exposures.labels, exposures.covariates], axis=1)
        for name in (name for name in named if not isinstance(name, Hashable) or name not in known):
            raise DataError(
                f"by= names {name!r}, which is no column with one value for each subject."
                + suggestion(name, known)
            )
        known = known.loc[:, ~known.columns.duplicated()]
        keys = list(dict.fromkeys([*named, *exposures.labels.columns[1:]]))
        self.exposures, self.code, self.labels = exposures, np.zeros(len(known), np.int64), known.iloc[:1, :0]
        if keys:
            self.code = known.groupby(keys, dropna=False, observed=True).ngroup().to_numpy()
            self.labels = known[keys].iloc[np.unique(self.code, return_index=True)[1]]
        self.labels, self.sizes = self.labels.reset_index(drop=True), np.bincount(self.code)
        self._order = np.argsort(self.code, kind="stable")

    def enough(self, fewest: int = _FEWEST) -> int:
        """Replicates. Subjects that share a site do not make up for few of those."""
        fewest = _FEWEST if self.exposures.design.sites else fewest
        return max(min(-(-_IN_A_GROUP // self.sizes.min()), _IN_ALL // len(self.code)), fewest)

    def shares(self, target: Target, population: Population, running: Running) -> np.ndarray:
        """(groups, replicates)."""
        hits = _hits(self.exposures, target, population, running)[self._order]
        counts = np.add.reduceat(hits, np.cumsum(self.sizes) - self.sizes, dtype=np.int32)
        return counts / self.sizes[:, None]

    def table(self, shares: np.ndarray) -> pd.DataFrame:
        """Replicates are independent, as the subjects of one are not if they share a site."""
        se = shares.std(axis=1, ddof=1) / shares.shape[1] ** 0.5
        return self.labels.assign(probability=shares.mean(axis=1), mc_se=se)


Regimen: TypeAlias = tuple[_Groups, int]  # with its number of replicates


def _replicates(replicates: int, rows: int) -> int:
    return checked_size(whole_number("replicates", replicates, 2, MAX_REPLICATES), rows, MAX_ROWS)


def regimens_of(data: Any) -> list:
    """One table, or those of a dict."""
    if isinstance(data, Mapping) and not data:
        raise ModelError("The dict of regimens is empty.")
    return list(data.values()) if isinstance(data, Mapping) else [data]


def by_regimen(data: Any, results: list[pd.DataFrame]) -> pd.DataFrame:
    """The result for one table, or those for a dict of them, one below the other."""
    if not isinstance(data, Mapping):
        return results[0]
    table = pd.concat(results, ignore_index=True).rename(columns={"regimen": "regimen_data"})
    table.insert(
        0, "regimen", [name for name, own in zip(data, results, strict=True) for _ in range(len(own))]
    )
    return table


def attainment(
    trial: Trial,
    data: Any,
    target: Target,
    measured: dict[str, Any],
    replicates: int | None,
    by: Any,
    uncertainty: Any,
    draws: int,
    level: float,
) -> pd.DataFrame:
    """The same random numbers make the people at each set of parameters, so only those move the interval."""
    probabilities, sets = tails(level), _sets(trial, uncertainty, draws)

    def regimens(fewest: int, **options: Any) -> list[Regimen]:
        each = [_Groups(Exposures(trial, x, **measured, **options), by) for x in regimens_of(data)]
        if replicates is None:
            return [(x, checked_size(x.enough(fewest), len(x.code), MAX_ROWS)) for x in each]
        return [(x, _replicates(replicates, len(x.code))) for x in each]

    each = regimens(_FEWEST)
    shares = _shares(trial, each, target, trial.fitted.values)
    tables = [groups.table(own) for (groups, _), own in zip(each, shares, strict=True)]
    if sets.ndim == 2:
        # An interval needs only what the parameters change, and in a large table one replicate shows that.
        _add_intervals(tables, trial, regimens(1, tolerance=_ROUGH), target, sets, probabilities)
    return by_regimen(data, tables)


def _sets(trial: Trial, uncertainty: Any, draws: int) -> np.ndarray:
    draws = whole_number("draws", draws, 2, MAX_REPLICATES)
    if hasattr(trial.fitted, "fit"):
        require_own(trial.fitted.fit, uncertainty)
    return parameter_sets(trial.fitted, uncertainty, draws, trial.seed)


def _add_intervals(
    tables: list[pd.DataFrame],
    trial: Trial,
    each: list[Regimen],
    target: Target,
    sets: np.ndarray,
    probabilities: Any,
) -> None:
    given = trial.given and trial.given.among([k for x, _ in each for k in x.exposures.design.events.keys])
    one = partial(_probabilities, replace(trial, given=given, running=ALONE), each, target)
    found = trial.running.map(one, [trial.fitted.values, *sets], "attainment")
    for table, centre, *others in zip(tables, *found, strict=True):
        # The k-th of n values stands at k / (n + 1). The usual rule gives intervals that are too short.
        limits = np.quantile(others, probabilities, axis=0, method="weibull")
        table["lower"], table["upper"] = np.clip(limits + (table["probability"].to_numpy() - centre), 0, 1)


def _shares(trial: Trial, regimens: list[Regimen], target: Target, values: np.ndarray) -> list:
    """For each regimen: (groups, replicates)."""
    populations = trial.populations([(x.exposures.design, count) for x, count in regimens], values)
    return [x.shares(target, own, trial.running) for (x, _), own in zip(regimens, populations, strict=True)]


def _probabilities(trial: Trial, regimens: list[Regimen], target: Target, values: np.ndarray) -> list:
    return [shares.mean(axis=1) for shares in _shares(trial, regimens, target, values)]


def choose_dose(
    trial: Trial,
    data: Any,
    amounts: Any,
    target: Target,
    measured: dict[str, Any],
    replicates: int,
    uncertainty: Any,
    draws: int,
    level: float,
) -> pd.DataFrame:
    """Every amount is tried on the same draws of the patient."""
    probabilities, sets = tails(level), _sets(trial, uncertainty, draws)
    listed = list(amounts) if pd.api.types.is_list_like(amounts) else []
    allowed = sorted({positive("Each of amounts", amount) for amount in listed})
    if not allowed:
        raise ModelError(f"amounts takes a list of the doses that are allowed, not {amounts!r}.")
    planned = Exposures(trial, data, **measured)
    design, events = planned.design, planned.design.events
    if planned.labels.shape[1] > 1:
        raise ModelError("A dose is chosen for one window, in a record whose time does not start again.")
    last = np.full(len(events.ids), -1)
    np.maximum.at(last, design.subject[events.dose], events.origin[events.dose])
    for subject in events.ids[(last < 0) | (events.amount[last] == 0)]:
        raise DataError(f"Subject {subject} has no dose row whose AMT could be chosen.")
    for event in last[events.time[last] >= planned.windows[0, 1]]:
        raise DataError(f"{design.place(event)}: this dose is to be chosen, but it comes after the window.")
    refuse_copied_amounts(design, last)
    population = trial.population(design, _replicates(replicates, len(last)))
    header, tables, each = events.names["AMT"], [], []
    for amount in trial.running.bar("amounts", allowed):
        table, column = events.frame.copy(), cells.numbers(events.frame[header])[0].copy()
        column[events.row[last]] = amount
        table[header] = column
        groups = _Groups(Exposures(trial, table, **measured), planned.labels.columns[0])
        tables.append(groups.table(groups.shares(target, population, trial.running)))
        tables[-1].insert(1, "AMT", amount)
        if sets.ndim == 2:
            each.append((groups, population.replicates))
    if each:
        _add_intervals(tables, trial, each, target, sets, probabilities)
    probability = np.array([table["probability"] for table in tables])
    best = (np.arange(len(allowed))[:, None] == probability.argmax(axis=0)) & (probability > 0)
    order = np.arange(probability.size).reshape(probability.shape).T.ravel()
    return pd.concat(tables).assign(best=best.ravel()).iloc[order].reset_index(drop=True)
