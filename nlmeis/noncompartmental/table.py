"""The noncompartmental table, with a note wherever a number needs one."""

from collections.abc import Sequence
from functools import partial
from math import inf, isnan
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import flag, one_of
from ..bars import progress_bar
from ..errors import DataError, ModelError
from .curves import Slope, areas, back_to_zero, terminal_slope, until
from .profiles import Profile, Profiles

_COLUMNS = """
    DOSE ROUTE CMAX TMAX CLAST TLAST AUCLAST AUCINF AUC_EXTRAP AUCTAU LAMBDA_Z HALF_LIFE POINTS R2_ADJ
    CL VZ MRT N N_CENSORED RELIABLE NOTES
"""
_LEAST_R2, _LEAST_SPAN, _MOST_EXTRAPOLATED = 0.8, 2.0, 20.0  # adjusted; in half-lives; in percent
# Earlier doses count for nothing below this share of CMAX, or after these half-lives.
_CARRIED, _WASHOUT = 0.05, 5.0


def nca(
    data: Any,
    method: str = "log",
    *,
    by: str | Sequence[str] = (),
    endpoint: Any = None,
    route: str | None = None,
    window: tuple[float, float] | None = None,
    progress: bool = True,
    **reading: Any,
) -> pd.DataFrame:
    """Noncompartmental analysis of observed or simulated concentrations.

    Parameters
    ----------
    data : DataFrame or path
    method : "log" or "linear"
        Trapezoids that are linear up and logarithmic down, or linear throughout.
    by : str or list of str
        Columns that split a subject's samples, as OCC and resets always do. They are kept in the result.
    endpoint : optional
        The DVID (or else the CMT) to analyse, if the table has several.
    route : "bolus" or "extravascular", optional
        Of the doses that are no infusions. It is needed only where the table leaves it open.
    window : (start, end), optional
        Only samples between these values of TIME count.
    progress : bool
        Whether to show a bar after two seconds.
    **reading
        The options of `fit` that say what the table means, such as `columns`.

    Returns
    -------
    DataFrame
        A row for each subject, replicate and occasion, with CMAX, TMAX, AUCLAST, AUCINF, LAMBDA_Z, HALF_LIFE,
        CL and more. Times count from the dose. RELIABLE says whether the terminal slope can be trusted, and
        NOTES why not, and what was done with censored values.

    Examples
    --------
    >>> float(nl.nca(nl.datasets.load("theophylline"))["AUCLAST"][0].round(2))
    147.23
    """
    one_of("method", method, ("log", "linear"))
    one_of("route", route, (None, "bolus", "extravascular"))
    if not isinstance(by, str | list | tuple):
        raise ModelError(f"by takes a column's name or a list of them, not {by!r}.")
    window = (-inf, inf) if window is None else window
    pair = isinstance(window, tuple | list) and len(window) == 2 and all(isinstance(x, Real) for x in window)
    if not (pair and window[0] < window[1]):
        raise ModelError(f"window takes a start and a later end, not {window!r}.")

    profiles = Profiles(data, [by] if isinstance(by, str) else list(by), endpoint, window, reading)
    bar = partial(progress_bar, shown=flag("progress", progress), total=len(profiles.labels))
    every = list(bar("profiles", items=profiles))
    routes = _routes(profiles, every, route)
    rows = [
        _analysed(profile, own, method == "log")
        for profile, own in bar("areas", items=zip(every, routes, strict=True))
    ]
    found = pd.DataFrame(rows, columns=_COLUMNS.split())
    labels = profiles.labels.rename(columns=lambda name: f"{name}_data" if name in found else name)
    return pd.concat([labels, found], axis=1)


def _routes(profiles: Profiles, every: list[Profile], given: str | None) -> list[str]:
    """A dose into another compartment is extravascular, and so are doses after which samples mostly rise."""
    routes = [
        "" if isnan(p.dosing.amount) else "infusion" if p.dosing.duration != 0 else given for p in every
    ]
    for observed in (False, True, None):
        own = [k for k, p in enumerate(every) if routes[k] is None and p.dosing.observed is observed]
        after = [p.value[~p.before & (p.time <= (p.dosing.last or inf))] for p in (every[k] for k in own)]
        falling = [values.argmax() == 0 for values in after if len(values) > 1]
        bolus = observed is not False and 4 * sum(falling) >= len(falling)
        for k in own:
            if bolus and observed is None and not (every[k].time[~every[k].before] == 0).any():
                raise DataError(
                    f"{profiles.place(every[k])}: the area before the first sample depends on the dose's "
                    'route, which the table leaves open. Pass route="bolus" or route="extravascular".'
                )
            routes[k] = "bolus" if bolus else "extravascular"
    return [str(route) for route in routes]


def _usable(profile: Profile, notes: list[str]) -> tuple[np.ndarray, np.ndarray, float | None]:
    """The times and values from the dose on, and the last value before it."""
    time, before, below = profile.time, profile.before, profile.cens == 1
    leading, value = below & (np.cumsum(~below & ~before) == 0), np.where(below, 0.0, profile.value)
    kept = ~before & (leading | ~below)
    time, same = np.unique(time[kept], return_inverse=True)
    counted = {
        "below the limit before the first measured value, taken as 0": leading.sum(),
        "below the limit later, left out": (below & ~leading).sum(),
        "above the limit, taken at it, so CMAX and the areas are too low": (profile.cens == -1).sum(),
        "before the dose, left out": max(before.sum() - 1, 0),
        "at the time of another sample, averaged with it": kept.sum() - len(time),
        "negative": (value[kept] < 0).sum(),
    }
    notes += [f"{count} {what}" for what, count in counted.items() if count]
    return (
        time,
        np.bincount(same, value[kept]) / np.bincount(same),
        value[before][-1] if before.any() else None,
    )


def _analysed(profile: Profile, route: str, logarithmic: bool) -> dict[str, Any]:
    notes: list[str] = []
    time, value, baseline = _usable(profile, notes)
    row: dict[str, Any] = {"DOSE": profile.dosing.amount, "ROUTE": route, "N": len(profile.time), "POINTS": 0}
    row["N_CENSORED"] = np.count_nonzero(profile.cens)
    if route == "bolus" and len(time) > 1 and time[0] == 0 and value[0] < _CARRIED * value[1]:
        baseline, time, value = value[0], time[1:], value[1:]  # listed below the dose, but drawn before it
    if not (value > 0).any():
        nothing = {"CMAX": value.max(), "AUCLAST": 0.0} if len(value) else {}
        return row | nothing | {"RELIABLE": False, "NOTES": "; ".join([*notes, "no positive value"])}

    peak, last = int(value.argmax()), np.flatnonzero(value > 0)[-1]
    row |= {"CMAX": value[peak], "TMAX": time[peak], "CLAST": value[last], "TLAST": time[last]}
    late = np.flatnonzero((value > 0) & (time >= profile.dosing.ends))
    if len(late):
        top = late[value[late].argmax()]
        late = late[late >= top + (route != "bolus" and (top == peak or profile.dosing.last > 0))]
    slope = terminal_slope(time[late], value[late])
    row |= {"LAMBDA_Z": slope.rate, "HALF_LIFE": slope.half_life, "POINTS": slope.points, "R2_ADJ": slope.r2}
    row |= _areas(profile, route, time[: last + 1], value[: last + 1], baseline, slope, logarithmic, notes)

    doubts = {
        "no terminal slope: that takes 3 falling values after the peak": not slope.points,
        f"the terminal slope fits badly (adjusted R² {slope.r2:.2f})": slope.r2 < _LEAST_R2,
        f"the terminal slope spans only {slope.span:.1f} half-lives": slope.span < _LEAST_SPAN,
        f"{row['AUC_EXTRAP']:.0f}% of AUCINF is extrapolated": row["AUC_EXTRAP"] > _MOST_EXTRAPOLATED,
    }
    notes += [doubt for doubt, applies in doubts.items() if applies]
    return row | {"RELIABLE": not any(doubts.values()), "NOTES": "; ".join(notes)}


def _areas(
    profile: Profile,
    route: str,
    time: np.ndarray,
    value: np.ndarray,
    baseline: float | None,
    slope: Slope,
    logarithmic: bool,
    notes: list[str],
) -> dict[str, float]:
    """And what follows from them. The last value is positive."""
    dosing = profile.dosing
    baseline = value[0] if time[0] == 0 and route != "bolus" else baseline
    if dosing.since == inf or baseline is None or dosing.steady:
        single = dosing.since == inf or dosing.since > _WASHOUT * slope.half_life
    else:
        single = baseline <= _CARRIED * value.max()
    if route and time[0] > 0:
        if route == "bolus":
            baseline = np.nan if dosing.last else back_to_zero(time, value)
        elif baseline is None and single:
            baseline = 0.0
        elif baseline is None:  # at steady state an interval starts where it ends
            baseline = until(time, value, dosing.interval, slope, logarithmic)[0] if dosing.steady else np.nan
        if not isnan(baseline):
            time, value = np.append(0.0, time), np.append(baseline, value)
    if time[0] != 0:
        notes.append("the areas start at the first sample, since the value at the dose is unknown")

    area, moment = areas(time, value, logarithmic)
    tail = value[-1] / slope.rate
    found = {"AUCLAST": area, "AUCINF": area + tail, "AUC_EXTRAP": 100 * tail / (area + tail)}
    if dosing.interval and time[0] == 0:
        found["AUCTAU"] = until(time, value, dosing.interval, slope, logarithmic)[1]
    if dosing.last > 0:
        notes.append(
            "further doses fall among the samples, so there is no CL; choose an interval with window="
        )
    elif dosing.steady and "AUCTAU" in found:
        found["CL"] = dosing.amount / found["AUCTAU"]
    elif not single:
        notes.append("earlier doses may still count, so there is no CL")
    elif time[0] == 0:
        found["CL"] = dosing.amount / found["AUCINF"]
        found["MRT"] = (moment + tail * (time[-1] + 1 / slope.rate)) / found["AUCINF"] - dosing.duration / 2
    return found | {"VZ": found.get("CL", np.nan) / slope.rate}
