"""What a maximum says of each direction: its variance, or that the objective does not fall along it.

The Hessian only nominates. A direction whose standard error is large is probed: three standard errors should
cost 4.5, whatever the coordinates' units or origins.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .climbing import Objective, Point, climb
from .quadratic import COLLINEAR, SINGULAR

_AT_BOUND, _AT_MIRROR = 0.1, 0.3  # standard errors. An objective is level at a mirror, and far from quadratic
_ON_A_CIRCLE = 0.2  # the scaled curvature that a slight miss gives a ridge of sds whose squares add up
_MOST_PROBES = 6
_FARTHEST = 10.0  # of a probe, on a log scale
_LEVEL, _STEEP = 0.7, 10.0  # falls: as good as none, and so large that the ridge must have curved away
_RIDGE_STEPS = 6
_LEAST_CURVATURE = 1e-4  # scaled, of a flat direction: less is noise, and would leak into the other variances

Value = Callable[[np.ndarray], float]  # the objective near the maximum; -inf where it is undefined


class Identified(NamedTuple):
    covariance: np.ndarray  # with the coordinates at a plain bound held there
    flat: np.ndarray  # (coordinates, n): one standard error along each direction in which nothing falls
    at_bound: np.ndarray
    idle: np.ndarray  # the coordinates whose whole range makes next to no difference


def identified(point: Point, value: Value, objective: Objective) -> Identified:
    """`objective` may be rough. It only follows ridges."""
    local, chart = point.quadratic, point.chart
    curvature, width = np.abs(local.information.diagonal()), local.down + local.up
    span = np.where(width < np.inf, width, local.size)
    idle = (curvature * span + np.abs(point.gradient)) * span < np.where(width < np.inf, 0.1, 1e-6)
    at_bound = (local.room * curvature**0.5 < np.where(chart.mirrored, _AT_MIRROR, _AT_BOUND)) & ~idle
    loose = np.flatnonzero((~at_bound | chart.mirrored) & ~idle)  # at a mirror, a maximum is an ordinary one
    scale = np.sqrt(curvature[loose]) + 1e-9 * local.scale[loose]
    values, vectors = np.linalg.eigh(local.information[np.ix_(loose, loose)] / np.outer(scale, scale))
    axes = np.zeros((len(curvature), len(loose)))
    axes[loose] = vectors / scale[:, None]
    steps = axes / np.sqrt(np.maximum(values, SINGULAR))

    # Large means against the way to a bound, or else against the coordinate's own size.
    large = np.where(
        chart.mirrored, np.inf, np.where(local.room < np.inf, 0.5 * local.room, 0.3 * local.size)
    )
    flat = values < 10 * SINGULAR
    # A noisy Hessian cannot tell flat from weak, but the terms' gradients can.
    if point.terms > len(curvature) + 2:
        spread, noise = (((matrix @ axes) * axes).sum(axis=0) for matrix in (point.outer, point.gradient_cov))
        weak = np.where(chart.mirrored[loose] @ vectors**2 > 0.9, _ON_A_CIRCLE, 1 / COLLINEAR)
        flat |= (values < weak) & (spread < 0.03 * values + 4 * noise) & (spread < 1e-3)
    for k in np.flatnonzero(~flat & (values < 1 / COLLINEAR) & (np.abs(steps) > large[:, None]).any(axis=0))[
        :_MOST_PROBES
    ]:
        flat[k] = _stays_level(point, steps[:, k], value, objective)
    steps[:, flat] = axes[:, flat] / np.sqrt(np.maximum(np.abs(values[flat]), _LEAST_CURVATURE))
    covariance, directions = steps @ steps.T, [steps[:, flat]]

    # On its own, a coordinate is suspect if the terms' gradients all but vanish, as when it has run off.
    rest = steps[:, ~flat] @ steps[:, ~flat].T
    se = np.sqrt(rest.diagonal())
    suspect = (se > 2 * large) & ((local.room < np.inf) | (10 * point.outer.diagonal() < curvature))
    for j in np.flatnonzero(suspect & (2 * rest.diagonal() > covariance.diagonal()))[:_MOST_PROBES]:
        if _stays_level(point, rest[j] / se[j], value, objective):
            directions.append(rest[j, :, None] / se[j])
    return Identified(covariance, np.hstack(directions), at_bound, idle)


def _stays_level(point: Point, error: np.ndarray, value: Value, objective: Objective) -> bool:
    """Whether three of these standard errors, one way or the other, cost next to nothing."""
    local, here = point.quadratic, value(point.x)
    step = 3 * error / max(3 * local.length(error * local.curved) / _FARTHEST, 1.0)
    wide = local.length(error * local.curved) > 1  # so far that a slight error of direction leaves the ridge
    falls = [
        here - value(local.moved(way)) if local.inside(local.target(way)) else np.nan for way in (step, -step)
    ]
    return any(fall < _LEVEL for fall in falls) or any(
        (fall > _STEEP or (wide and fall > 0))
        and _ridge_stays_level(point, way, here - _LEVEL, value, objective)
        for fall, way in zip(falls, (step, -step), strict=True)
    )


def _ridge_stays_level(
    point: Point, step: np.ndarray, least: float, value: Value, objective: Objective
) -> bool:
    """Move the coordinate that leads `step` by as much, in stages, and let the others follow."""
    local = point.quadratic
    # To hold one whose variance comes mostly from elsewhere would let the others return to the maximum.
    owed = np.abs(step) * local.scale / np.sqrt(np.maximum(local.inflation, 1.0)) * ~point.chart.mirrored
    j = int((np.abs(step / local.size) * (owed > 0.7 * owed.max())).argmax())
    held, end = np.arange(len(step)) == j, local.target(step)[j]

    def holding(x: np.ndarray, near: Point, careful: bool) -> Point:
        return replace(objective(x, near, careful), held=held)

    step = step / max(3.0, local.length(step) / 0.7)
    for _ in range(_RIDGE_STEPS):
        try:
            if not local.inside(local.target(step)):
                step = step * held
            before, point = point, climb(holding, holding(local.moved(step), point, False), 0.05, 10).point
        except ArithmeticError:
            return False
        if value(point.x) < least:
            return False
        local, step = point.quadratic, -point.quadratic.step_to(before.x)
        if (point.chart.centre[j] - end) * step[j] > -1e-9 * abs(end * step[j]):
            break
    return True


def widened(point: Point, covariance: np.ndarray, kinked: np.ndarray, value: Value) -> np.ndarray:
    """The covariance, with the errors of coordinates that sit on a kink taken from how the objective falls.

    The curvature of a kink says nothing of that. Two standard errors should cost 2.
    """
    local = point.quadratic
    for j in kinked[(covariance.diagonal()[kinked] > 0)]:
        if (
            local.information[j, j] < 1.5 * point.outer[j, j]
        ):  # a kink far exceeds the spread of the gradients
            continue
        error, factor = covariance[j] / covariance[j, j] ** 0.5, 1.0
        for _ in range(8):
            ends = [2 * factor * error, -2 * factor * error]
            if not all(local.inside(local.target(end)) for end in ends):
                break
            fall = value(point.x) - np.mean([value(local.moved(end)) for end in ends])
            if not fall < (1.3 if factor == 1 else 1.8):
                break
            factor *= (2 / max(fall, 0.1)) ** 0.6
        covariance = covariance + (factor**2 - 1) * np.outer(error, error)
    return covariance
