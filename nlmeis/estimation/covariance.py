"""The covariance of the estimates, and the parameters that cannot have one."""

from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np

from .cohort import Undefined
from .integrator import Integrator
from .optimizer import Optimizer, Point

_LEVEL = 0.5  # a fall in log likelihood that is as good as none
_PROFILE_STEPS = 20


class Covariance(NamedTuple):
    """Over all parameters, on the user's scale. Rows are NaN for those that are fixed or named here."""

    observed: np.ndarray  # the inverse of the observed information
    sandwich: np.ndarray
    mc_se: np.ndarray
    at_bound: list[str]
    unidentified: list[str]


def _across_kinks(optimizer: Optimizer, integrator: Integrator, point: Point) -> Point:
    """The point with a Hessian that describes the likelihood over a standard error or so.

    A lag or duration without an effect often has its maximum on a sample time. The curvature of that kink
    says nothing of how fast the likelihood falls. It far exceeds the spread of the subjects' gradients, and
    it changes with the step that measures it.
    """
    quadratic, roles = optimizer.quadratic(point), integrator.study.roles
    curvature = -np.diag(point.sums.hessian)
    suspect = np.isin(np.arange(len(curvature)), roles.direct[roles.still :]) & ~quadratic.at_bound
    suspect &= curvature > 1.5 * np.diag(point.sums.outer) + 1 / quadratic.natural**2
    longest = 0.2 * np.minimum(quadratic.room, quadratic.natural)

    def measured(steps: np.ndarray) -> tuple[Point, np.ndarray]:
        """The point with these steps for the suspects, and its curvatures as a share of the first ones."""
        with suppress(Undefined):
            trial = integrator.objective(
                point.x, np.where(suspect, np.minimum(steps, longest), point.steps), point
            )
            if np.isfinite(trial.sums.hessian).all():
                return trial, -np.diag(trial.sums.hessian) / curvature
        return point, np.ones(len(steps))

    if suspect.any():
        suspect &= np.any(
            [np.abs(measured(factor * point.steps)[1] - 1) > 0.2 for factor in (1 / 3, 3)], axis=0
        )
    wide = point
    for _ in range(3):
        if not suspect.any():
            break
        trial, share = measured(1.5 / optimizer.quadratic(wide).scale)
        suspect &= np.abs(share) < 0.7
        wide = trial if suspect.any() else wide
    # Off the kink, the gradient is not that of a maximum.
    return (
        wide._replace(sums=wide.sums._replace(gradient=point.sums.gradient)) if wide is not point else point
    )


def _level(optimizer: Optimizer, integrator: Integrator, point: Point, inverse: np.ndarray) -> np.ndarray:
    """The parameters with a huge error that three such errors do not make unlikely. They should cost 4.5."""
    quadratic, se = optimizer.quadratic(point), np.sqrt(np.abs(np.diag(inverse)))
    regular, level = ~quadratic.at_bound & ~quadratic.unidentified, np.zeros(len(se), bool)
    wide = regular & (se > quadratic.size)
    if not wide.any():
        return level
    here = integrator.rough_llf(point.x, point)

    def cost(step: np.ndarray) -> float:
        end = quadratic.x + step
        return (
            here - integrator.rough_llf(optimizer.placed(point, end), point)
            if quadratic.inside(end)
            else np.nan
        )

    on_ridge = regular & quadratic.confounded & (wide & quadratic.confounded).any()
    for j, way in product(np.flatnonzero(wide | on_ridge).tolist(), (3, -3)):
        if not level[j]:
            alone, together = (
                cost(way * np.eye(len(se))[j] / quadratic.scale[j]),
                cost(way * inverse[j] / se[j]),
            )
            level[j] = alone < _LEVEL or together < _LEVEL
            if on_ridge[j] and not level[j] and not together < 10:  # then the ridge is curved
                level[j] = _profile_holds(optimizer, integrator, point, j, way * se[j], here - _LEVEL)
    return level


def _profile_holds(
    optimizer: Optimizer, integrator: Integrator, point: Point, j: int, distance: float, least: float
) -> bool:
    """Whether the likelihood stays above `least` as parameter j moves by `distance` and the rest follow."""
    holding, left = optimizer.holding(j), distance
    direction = optimizer.quadratic(point).covariance[j]
    for _ in range(_PROFILE_STEPS):
        before = holding.quadratic(point)
        move = np.copysign(min(abs(left), abs(distance) / 3, 0.7 * min(before.size[j], before.room[j])), left)
        x = before.x + direction / direction[j] * move
        x = np.where((before.lower < x) & (x < before.upper), x, before.x)
        try:
            first = integrator.search(optimizer.placed(point, x), before.difference_steps(x), point)
            point = holding.climb("profile", integrator.search, first, 0.05, 10)[0]
        except Undefined:
            return False
        direction, left = point.x[optimizer.coordinates.free] - before.x, left - move
        if point.sums.llf < least or abs(left) < 1e-9 * abs(distance):
            return point.sums.llf >= least
    return False


def covariance(optimizer: Optimizer, integrator: Integrator, point: Point) -> Covariance:
    point = _across_kinks(optimizer, integrator, point)
    coordinates, quadratic = optimizer.coordinates, optimizer.quadratic(point)
    free, at_bound, unidentified = coordinates.free, quadratic.at_bound, quadratic.unidentified.copy()
    inverse = quadratic.covariance_given(at_bound)
    unidentified |= _level(optimizer, integrator, point, inverse) | (np.diag(inverse) < 0)

    jacobian = coordinates.jacobian(point.x)
    response = jacobian @ inverse
    # A correlation depends on the angles before it too, but is tied to its own.
    regular = np.zeros(len(point.x), bool)
    regular[free] = ~at_bound & ~unidentified

    def whole(matrix: np.ndarray) -> np.ndarray:
        full = np.zeros((len(point.x), len(point.x)))
        full[np.ix_(free, free)] = 0.5 * (matrix + matrix.T)
        return np.where(regular & regular[:, None], full, np.nan)

    return Covariance(
        whole(response @ jacobian.T),
        whole(response @ point.sums.outer @ response.T),
        np.sqrt(np.abs(np.diag(whole(response @ point.sums.gradient_cov @ response.T)))),
        [coordinates.names[k] for k in free[at_bound]],
        [coordinates.names[k] for k in free[unidentified & ~at_bound]],
    )
