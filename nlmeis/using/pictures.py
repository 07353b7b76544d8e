"""Regimens side by side, with the spread between subjects."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..analysis.fitted import tails
from ..analysis.inferring.uncertainty import is_uncertain
from ..analysis.labels import Labels
from ..analysis.plots.canvas import (
    BLUE,
    ORANGE,
    Picture,
    axis,
    finish,
    logarithmic,
    panels,
    plain,
    spans_decades,
)
from ..analysis.predicting.trials import Trial
from ..arguments import finite_numbers, flag
from ..binding.design import Design
from ..data import cells
from ..errors import DataError, ModelError
from ..model.expression import Expr
from ..simulation.designs import only, with_times
from ..simulation.limits import checked_size
from ..simulation.predictor import People, Together
from ..simulation.windows import windowed
from .exposures import checked_windows, output_of
from .targets import regimens_of

_PEOPLE, _SETS, _POINTS, _MOST_EDGES = 1000, 100, 300, 200
_MOST_VALUES = 50_000_000


def _span(design: Design) -> tuple[float, float]:
    """From the first row to the last, or to the end of the last dosing interval."""
    events = design.events
    doses = np.flatnonzero(events.dose & events.is_row)
    repeats = np.zeros(len(events.frame))
    if "ADDL" in events.names:
        repeats = np.nan_to_num(cells.numbers(events.frame[events.names["ADDL"]])[0])
    ends = events.time[doses] + (repeats[events.row[doses]] + 1) * events.interval[doses]
    return events.time[events.start[:-1]].max(), ends.max(initial=events.time.max())


def _curves(
    trial: Trial, design: Design, root: Expr, window: np.ndarray, replicates: int | None, uncertainty: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Times, which crowd after the doses, and each simulated subject's output at them."""
    if len(design.events.ids) > _PEOPLE:
        design = only(design, np.sort(np.random.default_rng(0).permutation(len(design.events.ids))[:_PEOPLE]))
    extended, _, subjects, period = windowed(design, window)
    if period.max() > 1:
        raise DataError("Time starts again within a subject's record. Give a table of one period.")
    events, (start, end) = extended.events, window[0]
    edges = np.unique(np.append(events.time, (events.time + events.duration))[np.tile(events.dose, 2)])
    edges = edges[: len(edges) * (len(edges) <= _MOST_EDGES)]
    near = edges[:, None] + (end - start) / _POINTS * np.array([-1e-6, 0, 0.1, 0.25, 0.5])
    time = np.unique(np.append(near, np.linspace(start, end - 1e-9 * (end - start), _POINTS)))
    time = time[(time >= start) & (time < end)]

    member, times = subjects.repeat(len(time)), np.tile(time, len(subjects))
    before = np.searchsorted(extended.subject + 1j * events.time, member + 1j * times, "right")
    dense, places = with_times(extended, subjects, member, before, times)
    case = np.full(len(dense.events.time), -1)
    case[places] = 0
    predictor = Together(dense, [[root]], case, 1e-6)
    if replicates is None:  # each replicate is only one set of parameters
        sets = min(_SETS, _MOST_VALUES // len(times)) if is_uncertain(uncertainty) else 1
        replicates = max(-(-_PEOPLE // len(subjects)), sets)
    replicates = checked_size(replicates, len(times), _MOST_VALUES)
    population = trial.population(design, replicates, uncertainty)

    def solved(people: People, last: bool) -> tuple[np.ndarray, np.ndarray]:
        found = predictor(*people, threads=trial.running.threads, strict=last).reshape(
            len(subjects), len(time), -1
        )
        return found, np.isnan(found).any(axis=1)

    everyone = slice(0, len(subjects))
    found = population.tried(everyone, population.keys(everyone), solved)[1]
    return time, found.swapaxes(0, 1).reshape(len(time), -1)


def plot_regimens(
    trial: Trial,
    regimens: Any,
    window: Any,
    replicates: int | None,
    output: Any,
    limits: Any,
    level: float,
    log: bool | None,
    uncertainty: Any,
    given: Any,
    labels: Labels,
) -> Picture:
    names = list(regimens) if isinstance(regimens, Mapping) else [""]
    regimens = regimens_of(regimens)
    (lower, upper), root = tails(level), output_of(trial.fitted, output)
    limits, log, shown = finite_numbers("limits", limits), None if log is None else flag("log", log), []
    figure, axes = panels(len(regimens), 3 if len(regimens) != 4 else 2, width=3.6, height=3.0, ax=given)
    designs = [trial.fitted.design_for(x, [root], "prediction", **trial.reading) for x in regimens]
    if window is None:
        starts, ends = zip(*map(_span, designs), strict=True)
        if (window := (max(starts), max(ends)))[0] >= window[1]:
            raise ModelError("These tables do not say how long to draw. Give window=(start, end).")
    if len(window := checked_windows(window)) > 1:
        raise ModelError("A picture takes one window.")
    for ax, name, design in zip(axes, names, designs, strict=True):
        time, curves = _curves(trial, design, root, window, replicates, uncertainty)
        low, median, high = np.quantile(curves, [lower, 0.5, upper], axis=1, method="inverted_cdf")
        shown += [low, high]
        ax.fill_between(time, low, high, color=BLUE, alpha=0.2, lw=0, label=f"{100 * level:g}% of subjects")
        ax.plot(time, median, color=BLUE, linewidth=1.4, label="median")
        for limit in limits:
            ax.axhline(limit, color=ORANGE, linewidth=1, linestyle="--", label="limit")
        ax.set_title(plain(name), fontsize=10)
        ax.set(xlabel=axis(labels, "TIME"), xlim=window[0])
        if given is not None or ax.get_subplotspec().is_first_col():
            ax.set_ylabel(
                axis(labels, output if isinstance(output, str) else "IPRED" if output is None else "output")
            )
        if ax is not axes[0]:
            ax.sharey(axes[0])
    axes[0].autoscale(axis="y")
    if spans_decades(*shown) if log is None else log:
        logarithmic(axes[0], "y")
    finish(figure, axes, given)
    return figure
