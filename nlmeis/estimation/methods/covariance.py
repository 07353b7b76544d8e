"""The covariance of the estimates, and the parameters that cannot have one."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ...binding.chart import Chart
from ..optimizing.climbing import Point
from ..optimizing.identification import identified, widened
from .rough import Rough

# Of its typical size: a parameter that the data cannot tell from a bound is at it only if so near.
_SMALL = 0.2


class Covariance(NamedTuple):
    """Over all parameters, on the user's scale. Rows are NaN for those that are fixed or named here."""

    observed: np.ndarray  # the inverse of the observed information
    sandwich: np.ndarray
    mc_se: np.ndarray
    at_bound: list[str]
    unidentified: list[str]

    @classmethod
    def unknown(cls, size: int) -> "Covariance":
        nothing = np.full((size, size), np.nan)
        return cls(nothing, nothing, nothing[0], [], [])


def covariance(rough: Rough, point: Point, x: np.ndarray) -> tuple[Covariance, list[str]]:
    """At `x`, which is one small step from `point`. Also remarks for the summary."""
    chart, study = point.chart, rough.likelihood.study
    assert isinstance(chart, Chart)
    coordinates, free = chart.coordinates, chart.coordinates.free

    @cache
    def remembered(x: bytes) -> float:
        return rough.value(np.frombuffer(x), point.state)

    def value(x: np.ndarray) -> float:
        return remembered(x.tobytes())

    found, jacobian = identified(point, value, rough.scoring), chart.jacobian()
    inverse = widened(point, found.covariance, study.roles.kinked, value)
    boundary = _from_boundary(point, jacobian, inverse, found.at_bound)
    room = 1 / (1 / (x - coordinates.lower) + 1 / (coordinates.upper - x))[free]
    jacobian *= np.where(point.quadratic.curved & ~chart.mirrored, room / point.quadratic.room, 1.0)
    response = jacobian @ inverse
    variance = (response * jacobian).sum(axis=1)
    at_bound, unidentified = np.zeros((2, len(point.x)), bool)
    # An error's sd is level toward 0 though its square is well enough known, so the others keep their errors.
    lost = point.logged & (variance > point.quadratic.room**2)
    flat = jacobian @ found.flat
    flat = flat[:, (2 * flat[lost] ** 2 < variance[lost, None]).all(axis=0)]
    unidentified[free] = lost | (2 * (flat**2).sum(axis=1) > variance)
    own, stuck = np.ones(len(point.x), bool), np.zeros(len(point.x), bool)  # own: its coordinate is itself
    for _, places in coordinates.free_blocks:
        own[places] = False
    stuck[free], remarks = found.at_bound, []
    near = np.minimum(point.x - coordinates.lower, coordinates.upper - point.x) < _SMALL * np.maximum(
        rough.likelihood.typical, 0.1
    )
    at_bound |= own & stuck & near
    unidentified |= own & stuck & ~near
    unidentified[free] |= own[free] & found.idle
    for k in np.flatnonzero(unidentified & own & coordinates.mirrored & (unidentified.sum() == 1)):
        # An sd's likelihood can be level from 0 up to its estimate, and yet fall beyond.
        wider = np.where(np.arange(len(x)) == k, 4 * np.maximum(point.x, rough.likelihood.typical), point.x)
        at_bound[k] |= value(wider) < value(point.x) - 2
    for effects, places, factor in chart.kept(found.at_bound | found.idle):
        # What is left of each effect without the directions that have no variance.
        left = np.linalg.norm(factor, axis=1)
        errors = np.sqrt(variance[np.searchsorted(free, np.diag(places))])
        gone = (left < 0.5) | (point.x[np.diag(places)] < 0.3 * errors)
        rows = factor / np.maximum(left, 1e-300)[:, None]
        lined_up = (
            (np.abs(rows @ rows.T) > 1 - 1e-9) & ~np.eye(len(rows), dtype=bool) & np.outer(~gone, ~gone)
        )
        unidentified[places[gone]] = True
        # The data may fail to rule out a singular block that the estimate is far from.
        singular = left[~gone].min(initial=1.0) ** 2 > 1 - _SMALL / 2
        (at_bound if singular else unidentified)[places[lined_up]] = True
        at_bound[np.diag(places)[gone]] = near[np.diag(places)[gone]]
        if singular and factor.shape[1] < (~gone).sum():
            names = ", ".join(study.design.spec.effects[k].name for k in effects[~gone])
            remarks.append(
                f"The covariance of the effects {names} is singular: it has rank {factor.shape[1]}, so some "
                "are combinations of the others. That is a maximum on the boundary."
            )
    regular = np.zeros(len(point.x), bool)
    regular[free] = (~at_bound & ~unidentified)[free]

    def whole(matrix: np.ndarray) -> np.ndarray:
        full = np.zeros((len(point.x), len(point.x)))
        full[np.ix_(free, free)] = 0.5 * (matrix + matrix.T)
        return np.where(regular & regular[:, None], full, np.nan)

    return Covariance(
        whole(response @ jacobian.T + boundary),
        whole(response @ point.outer @ response.T + boundary),
        np.sqrt(np.abs(np.diag(whole(response @ point.gradient_cov @ response.T)))),
        [coordinates.names[k] for k in np.flatnonzero(at_bound)],
        [coordinates.names[k] for k in np.flatnonzero(unidentified & ~at_bound)],
    ), remarks


def _from_boundary(point: Point, jacobian: np.ndarray, inverse: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """What the estimates' covariance gains if no block's rank is taken as known."""
    chart = point.chart
    assert isinstance(chart, Chart)
    free = chart.coordinates.free
    added = (
        jacobian @ (chart.unconstrained(inverse, point.quadratic.information, lost) - inverse) @ jacobian.T
    )
    # That is the error of variances. An sd takes its secant, since the tangent has no limit near 0.
    relative = np.sqrt(np.abs(added.diagonal())) / np.abs(point.x[free])
    factors = np.where(np.isin(free, chart.coordinates.sd_places), 2 / (1 + np.sqrt(1 + 2 * relative)), 1.0)
    return added * np.outer(factors, factors)
