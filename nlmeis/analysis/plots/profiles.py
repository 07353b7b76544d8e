"""Each subject's observations, with its own curve, a band around that, and the typical curve."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ...binding.needs import column_name
from ...data import cells
from ...errors import DataError
from ...model.distributions import Count, LogDensity, TimeToEvent
from ...model.expression import walk
from ...simulation.designs import only, with_grid
from ...simulation.predictor import Predictor
from ..checking.strata import stratified
from ..fitted import Fitted
from ..labels import Labels
from ..predicting.predictions import Individuals
from .canvas import BLUE, GREY, INK, Picture, axis, finish, logarithmic, panels, plain, spans_decades

_SHOWN, _COLUMNS, _DRAWS = 12, 4, 512
_MARKERS = ((0, "o", "DV"), (1, "v", "below this limit"), (-1, "^", "above this limit"))


def profiles(
    fitted: Fitted,
    subjects: Any,
    number: int,
    level: float,
    log: bool | None,
    x: Hashable | None,
    by: Any,
    given: Any,
    labels: Labels,
) -> Picture:
    design, events, distribution = fitted.design, fitted.design.events, fitted.spec.distributions[number]
    observed = events.scored & (events.endpoint == number)
    candidates, first = np.unique(design.subject[observed], return_index=True)
    stratum, strata = stratified(fitted, np.flatnonzero(observed)[first], by)
    titles = {} if by is None else dict(zip(candidates, strata[stratum], strict=True))
    if subjects is None:
        groups, each = [candidates[stratum == k] for k in range(len(strata))], max(_SHOWN // len(strata), 1)
        places = np.concatenate(
            [x[np.linspace(0, len(x) - 1, min(len(x), each)).astype(int)] for x in groups]
        )
    else:
        places = np.array(fitted.places(subjects))
    figure, axes = panels(len(places), _COLUMNS, width=2.8, height=2.1, ax=given)

    kept = np.unique(places)
    dense, added = with_grid(only(design, kept), number)
    along = None if x is None or x == events.names.get("TIME") else _column(fitted, x, observed)
    read = dense.events.scored & (dense.events.endpoint == number)
    read[added] = along is None and not _timed_by_column(fitted, number)
    predictor = Predictor(dense, [[distribution.prediction()]], np.where(read, 0, -1), 1e-6)
    mode, few = Individuals(fitted, predictor).at_modes()[:, 0], fitted.among(dense.events.keys)
    *_, lower, upper = Individuals(few, predictor).summaries(level, _DRAWS, 0)[:, 0].T
    curves = np.array([lower, upper, mode, predictor.typical(fitted.values, fitted.threads)[:, 0]])
    timed, survival = bool(dense.events.time.any()) and along is None, isinstance(distribution, TimeToEvent)
    if log is None:
        log = not isinstance(distribution, Count | LogDensity) and spans_decades(events.dv[observed])
        log = log and not (curves[2:] < -1e-6 * events.dv[observed].min()).any()

    for position, (ax, place) in enumerate(zip(axes, places, strict=True)):
        rows = np.flatnonzero(observed & (design.subject == place))
        own, dv = kept[dense.subject[predictor.events]] == place, events.dv[rows]
        if timed:
            at = events.time[rows]
            _curves(ax, dense.events.time[predictor.events[own]], curves[:, own], level)
        else:
            at = np.arange(1.0, len(rows) + 1) if along is None else along[rows]
            order = np.argsort(at, kind="stable")
            _curves(ax, at[order], curves[:, own][:, order], level)
        if survival:
            ax.vlines(at[dv == 1], 0, 1, color=INK, linewidth=1, label="event")
        for cens, marker, label in () if survival else _MARKERS:
            if (kind := events.cens[rows] == cens).any():
                ax.plot(
                    at[kind], dv[kind], marker, color=INK, mfc="none" if cens else INK, ms=3.5, label=label
                )
        if log and (dv > 0).any():
            # A curve that starts from 0 would stretch a log axis without end.
            drawn = np.append(dv, curves[:, own])
            ax.set_ylim(dv[dv > 0].min() / 4, 1.4 * drawn[np.isfinite(drawn)].max())
            logarithmic(ax, "y")
        title = f"ID {plain(events.ids[place])}"
        ax.set_title(f"{title}, {plain(titles[place])}" if place in titles else title, fontsize=9)
        if position % _COLUMNS == 0 or given is not None:
            ax.set_ylabel(
                "P(no event yet)" if survival else axis(labels, "DV", list(fitted.spec.observed)[number])
            )
        if position >= len(places) - _COLUMNS or given is not None:
            ax.set_xlabel(axis(labels, x if x is not None else "TIME" if timed else "observation"))
    shown = f"{len(places)} of {len(candidates):,} subjects" if len(places) < len(candidates) else ""
    finish(figure, axes, given, "Individual fits", plain(fitted.endpoint_label(number)), shown)
    return figure


def _timed_by_column(fitted: Fitted, number: int) -> bool:
    """Whether the model reads time from a column, as a formula does, so that a grid would draw stairs."""
    events, distribution = fitted.design.events, fitted.spec.distributions[number]
    if fitted.spec.states or isinstance(distribution, TimeToEvent):
        return False
    later = np.flatnonzero((np.diff(events.time) > 0) & (np.diff(fitted.design.subject) == 0))
    names = {column_name(node) for node in walk([distribution.prediction()]) if node.op == "column"}
    return any(np.diff(events.columns[name][events.at_row])[later].all() for name in names)


def _column(fitted: Fitted, name: Hashable, observed: np.ndarray) -> np.ndarray:
    """At each event."""
    values = cells.numbers(fitted.covariate(name))[0]
    for event in np.flatnonzero(observed & ~np.isfinite(values)):
        raise DataError(f"{fitted.design.place(int(event))}: column {name} must be a number to serve as x=.")
    return values


def _curves(ax: Any, time: np.ndarray, curves: np.ndarray, level: float) -> None:
    # Time starts again after a reset, and a line back to there would mean nothing.
    breaks = np.flatnonzero(np.diff(time) < 0) + 1
    time, lower, upper, mode, population = np.insert(np.vstack([time, curves]), breaks, np.nan, axis=1)
    label = f"{100 * level:g}% interval of IPRED"
    ax.fill_between(time, lower, upper, color=BLUE, alpha=0.2, linewidth=0, label=label)
    marker = "_" if len(np.unique(time)) == 1 else None  # a line through one point does not show
    ax.plot(time, mode, color=BLUE, linewidth=1.3, marker=marker, ms=14, label="IPRED")
    ax.plot(time, population, color=GREY, linewidth=1, linestyle="--", marker=marker, ms=14, label="PRED")
