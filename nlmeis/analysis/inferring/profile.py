"""Profile-likelihood intervals: where -2 log L, with the other parameters refitted, has risen by a cut-off.

The search works on the root of that rise, which is a straight line for a normal likelihood and close to
one for most others. So a limit takes two to four fits, and a local line smooths their Monte Carlo error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import hypot, inf, nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...arguments import probability
from ...errors import ModelError
from ...estimation.estimate import Problem
from ...estimation.parallel.cluster import gathered
from ...estimation.settings import Settings
from ...results.deviances import Deviance, clearly_negative, deviance
from ...results.results import Results
from .refitting import at_precision, printed, refit, require_maximum

_MOST_FITS = 25  # for one limit
_GROWTH = 4.0  # of the distance from the estimate, in one step
_FARTHEST = 1e4  # in first steps; a profile that has not risen by then is flat
_CLOSE = 0.02  # of the root's target; the rest is interpolated
_JUMP = 2e-3  # of the distance; in so narrow a bracket, a continuous profile would have come close
_MARGIN = 0.05  # of a bracket, kept free at each end so that it shrinks from both


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """The result of `fit.profile`.

    Attributes
    ----------
    alpha : float
    table : DataFrame
        Each parameter's limits, their Monte Carlo errors and a note.
    points : DataFrame
        Every refit.

    Examples
    --------
    >>> lower, upper = fit.profile("add").conf_int().loc["add"]
    """

    alpha: float
    table: pd.DataFrame
    points: pd.DataFrame

    def conf_int(self) -> pd.DataFrame:
        """The intervals.

        Returns
        -------
        DataFrame
            The limits, in columns 0 and 1.
        """
        return self.table[["lower", "upper"]].set_axis([0, 1], axis=1)

    def __repr__(self) -> str:
        return printed(f"{100 * (1 - self.alpha):g}% profile-likelihood intervals", self.table)


class _Point(NamedTuple):
    distance: float  # from the estimate
    value: float
    rise: float  # of -2 log L; infinite where the model cannot be fitted
    se: float
    converged: bool
    values: np.ndarray

    @property
    def root(self) -> float:
        return max(self.rise, 0.0) ** 0.5


class _Limit(NamedTuple):
    value: float
    mc_se: float
    note: str
    points: list[_Point]


def profile(
    fit: Results,
    names: str | Sequence[str] | None,
    alpha: float,
    tol: float | None,
    threads: int | None,
    client: Any,
    progress: bool,
) -> Profile:
    from scipy.special import ndtri

    probability("alpha", alpha)
    require_maximum(fit, "A profile")
    names = fit.spec.free_names if names is None else names
    names = [names] if isinstance(names, str) else [*dict.fromkeys(names)]
    for name in names:
        if fit.spec.parameters[fit.spec.position(name)].fixed:
            raise ModelError(f"Parameter {name!r} is fixed, so it has no profile.")
    # The cut-off does not grow with the study, so unlike a fit's tolerance, this one stops growing.
    usual = float(np.clip(0.05 * (len(fit.subjects) / 200) ** 0.5, 0.05, 0.2))
    settings = at_precision(fit, usual if tol is None else tol)
    top = deviance(
        fit,
        Problem(fit.spec, fit.data, fit.estimate.values, settings, threads, client, fit.estimate).loglike(),
    )
    search = partial(_limit, fit, settings, top, -float(ndtri(alpha / 2)))
    sides = [(name, way) for name in names for way in (-1, 1)]
    limits = gathered(search, sides, client, threads, "profiling" if progress else None)

    rows, points = [], []
    for name, low, high in zip(names, limits[::2], limits[1::2], strict=True):
        note = "; ".join(f"{side}: {x.note}" for side, x in (("lower", low), ("upper", high)) if x.note)
        rows.append((fit.params[name], low.value, high.value, low.mc_se, high.mc_se, note))
        own = [
            *sorted(low.points[1:], key=lambda p: -p.distance),
            *sorted(high.points, key=lambda p: p.distance),
        ]
        points += [(name, p.value, p.rise, p.se, p.converged) for p in own]
    return Profile(
        alpha,
        pd.DataFrame(rows, names, ["estimate", "lower", "upper", "lower_mc_se", "upper_mc_se", "note"]),
        pd.DataFrame(points, columns=["parameter", "value", "rise", "mc_se", "converged"]),
    )


def _limit(fit: Results, settings: Settings, top: Deviance, target: float, side: tuple[str, int]) -> _Limit:
    """Step outward until a point is beyond the cut-off, then narrow the bracket around it."""
    name, way = side
    parameter = fit.spec.parameters[fit.spec.position(name)]
    estimate, bound = fit.params[name], parameter.upper if way > 0 else parameter.lower
    room, size = abs(bound - estimate), max(abs(estimate), abs(parameter.init)) or 1.0
    first = target * fit.bse[name] if fit.bse[name] > 0 else 0.3 * size
    points = [_Point(0.0, estimate, 0.0, 0.0, True, fit.params.to_numpy())]
    # Models often break down on a bound, so it is tried only after a point short of it.
    distance = min(first, 0.8 * room)
    for _ in range(_MOST_FITS):
        if points[-1].distance == room and points[-1].root < target:
            return _Limit(bound, 0.0, "at the bound", points)
        value = bound if distance == room else estimate + way * distance
        latest = _refitted(fit, settings, top, name, value, points)._replace(distance=distance)
        points.append(latest)
        if clearly_negative(latest.rise, latest.se):
            better = dict(zip(fit.spec.names, latest.values.tolist(), strict=True))
            raise ModelError(
                f"The fit is at a local maximum: at {name} = {value:.4g}, -2 log L is lower by "
                f"{-latest.rise:.3g}. Fit again with start={better}."
            )
        inside = max((p for p in points if p.root < target), key=lambda p: p.distance)
        outside = min((p for p in points if p.root >= target), key=lambda p: p.distance, default=None)
        crossing, slope = _crossing(points, inside, outside, target)
        blur = latest.se / (2 * target)  # the Monte Carlo error of the root
        close = abs(latest.root - target) < _CLOSE * target + 2 * blur
        short = abs(crossing - distance) < min(0.1 * distance, 0.2 * (room - distance))  # to interpolate over
        if close and short and slope > 0:
            if latest.converged:
                return _Limit(estimate + way * crossing, blur / slope, "", points)
            break
        if outside is None:
            if distance > _FARTHEST * max(first, 0.01 * size):
                return _Limit(bound, 0.0, f"flat, and below the cut-off at {value:.3g}", points)
            distance = min(crossing, _GROWTH * inside.distance, room)
        elif (width := outside.distance - inside.distance) >= _JUMP * outside.distance:
            distance = min(
                max(crossing, inside.distance + _MARGIN * width), outside.distance - _MARGIN * width
            )
        elif outside.distance == room:
            return _Limit(bound, 0.0, "at the bound", points)
        elif outside.converged:
            return _Limit(estimate + way * crossing, width / 2, "the profile jumps there", points)
        else:
            break
    return _Limit(nan, nan, f"no converged fit beyond {estimate + way * inside.distance:.4g}", points)


def _crossing(
    points: list[_Point], inside: _Point, outside: _Point | None, target: float
) -> tuple[float, float]:
    """Where the root meets its target and how steeply, on a line from the point that is nearest to it."""
    usable = sorted((p for p in points if p.rise < inf), key=lambda p: abs(p.root - target))
    near = usable[0]
    # A neighbour within the noise says nothing of the slope.
    apart = [
        p for p in usable if abs(p.root - near.root) > 5 * near.se / target and p.distance != near.distance
    ]
    slope = (apart[0].root - near.root) / (apart[0].distance - near.distance) if apart else 0.0
    crossing = near.distance + (target - near.root) / slope if slope > 0 else inf
    if outside is not None and not inside.distance <= crossing <= outside.distance:
        crossing = (inside.distance + outside.distance) / 2
    return crossing, slope


def _refitted(
    fit: Results, settings: Settings, top: Deviance, name: str, value: float, points: list[_Point]
) -> _Point:
    """With `name` held at `value`, from the nearest of `points`."""
    spec = fit.spec.changed(fixed=fit.spec.fixed | {name: value})
    near = min((p for p in points if p.converged), key=lambda p: abs(p.value - value))
    initial = spec.values()
    warm = np.where([parameter.fixed for parameter in spec.parameters], initial, near.values)
    try:
        found = refit(spec, fit.data, settings, warm, initial, earlier=fit.estimate)
    except ModelError:
        return _Point(nan, value, inf, 0.0, False, warm)
    here = deviance(found, found.estimate.evaluation)
    penalty = 2 * (fit.log_prior - float(fit.prior.log_density(fit.spec, found.estimate.values)))
    rise, se = here.value - top.value + penalty, hypot(here.se, top.se)
    return _Point(nan, value, rise, se, found.converged, found.estimate.values)
