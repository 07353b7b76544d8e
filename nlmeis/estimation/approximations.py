"""Laplace's approximation and FOCEI, which differ only in the curvature that they take at the mode.

Laplace takes the true Hessian. FOCEI takes the expected one, which needs first derivatives only.
"""

from dataclasses import replace

import numpy as np

from ..errors import ModelError
from ..model.distributions import LogNormal, Normal
from ..sampling.modes import climb, directions, hessian_from, solve
from .cohort import Cohort
from .conditional import (
    Conditionals,
    Position,
    carried,
    inverse,
    local_model,
    locate,
    positive,
    true_curvature,
)
from .integration import Integrals, Sums
from .integrator import Integrator, Likelihood
from .optimizer import Optimizer, Point
from .rounds import Round
from .settings import Settings
from .study import Study
from .workers import Workers, total

_POINTS_AT_ONCE = 20_000
_DELICATE = 1e-3  # the least scaled curvature of the log likelihood
_FLAT = 0.05  # a curvature, against the population's 1
_SETTLED = 1e-9  # a Newton step's gain at a smooth mode; more is left at a kink


def _at_modes(
    cohort: Cohort, near: Round | None, position: Position, search: bool
) -> tuple[Conditionals, np.ndarray]:
    """The highest modes, found precisely and with their true curvature; and which of them are smooth."""
    state = locate(cohort, near and near.conditionals, position, search, precision=1e-3)
    units = np.flatnonzero(np.isfinite(state.peak))
    z, curvature, smooth = state.mode.copy(), state.curvature.copy(), np.zeros(cohort.size, bool)
    z[units], height, curvature[units], smooth[units] = _polished(cohort, state, units, z[units])
    values, vectors = np.linalg.eigh(curvature[units])
    for flat in np.flatnonzero((values[:, :1] < _FLAT).any(axis=1)):  # may be about to split in two
        starts = z[units[flat]] + 0.5 * np.outer([1, -1], vectors[flat, :, 0])
        found, heights, bends, settled = _polished(cohort, state, units[[flat, flat]], starts)
        if heights.max() > height[flat]:
            z[units[flat]], curvature[units[flat]], smooth[units[flat]] = (
                a[heights.argmax()] for a in (found, bends, settled)
            )
    return replace(state, mode=z, curvature=curvature, proposals=None), smooth


def _polished(
    cohort: Cohort, state: Conditionals, units: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Newton's method with the true Hessian: the points, their heights and curvatures, and which settled."""
    x, _, tolerance = state.position
    local = local_model(cohort, x, tolerance, units, informed=False)
    # Gains below an ODE solver's noise cannot be verified, and are taken on trust in one last step.
    settled = 10 * tolerance if cohort.runner.program.method == "steps" else _SETTLED
    z, height, curvature = z.copy(), np.empty(len(units)), state.curvature[units]
    rough = np.arange(len(units))

    def newton(owner: np.ndarray, points: np.ndarray) -> tuple:
        return *local(rough[owner], points)[:2], curvature[rough[owner]]

    for _ in range(10):
        curvature[rough] = true_curvature(
            cohort, x, tolerance, units[rough], z[rough], state.curvature[units[rough]]
        )
        found = climb(newton, z[rough, None], settled, iterations=4)
        step = solve(curvature[rough], found.gradient[:, 0])
        close = (step * found.gradient[:, 0]).sum(axis=1) < 10 * settled
        stuck = (found.point[:, 0] == z[rough]).all(axis=1) & ~close
        z[rough], height[rough] = found.point[:, 0] + step * close[:, None], found.value[:, 0]
        rough = rough[~close]
        if stuck.sum() == len(rough):
            break
    return z, height, curvature, ~np.isin(np.arange(len(units)), rough)


def _unit_values(
    cohort: Cohort, state: Conditionals, smooth: np.ndarray, xs: np.ndarray, method: str, corrections: int
) -> np.ndarray:
    """The approximate log likelihood (points, units) at parameters close to the state's."""
    shifts, log_prior = cohort.population(xs)
    tolerance, count = state.position.tolerance, len(xs)
    # Unit by unit, so that a subject's stencils can share blocks of lanes.
    z = carried(cohort, state, xs, shifts)[0].swapaxes(0, 1).reshape(count * cohort.size, cohort.dim)
    units, x = np.repeat(np.arange(cohort.size), count), np.tile(xs, (cohort.size, 1))
    every = np.arange(len(units))
    local, response = (
        local_model(cohort, x, tolerance, units, informed=False),
        inverse(state.curvature)[units],
    )
    for _ in range(corrections):
        z = z + np.nan_to_num((response @ local(every, z)[1][..., None])[..., 0]) * smooth[units, None]
    if method == "focei":
        value, _, curvature = local_model(cohort, x, tolerance, units)(every, z)
    else:
        value = local(every, z)[0]
        curvature = true_curvature(cohort, x, tolerance, units, z, positive(state.curvature, 1.0)[units])
    values = (value - 0.5 * np.linalg.slogdet(curvature)[1]).reshape(cohort.size, count).T + log_prior
    return np.where(np.isfinite(state.peak) & ~np.isnan(values), values, -np.inf)


def differentiate(
    cohort: Cohort, near: Round, position: Position, method: str, search: bool, basis: np.ndarray | None
) -> tuple[Round, Sums]:
    """Central differences in the parameters. Only a `basis` of steps gives the Hessian mixed terms."""
    state, smooth = _at_modes(cohort, near, position, search)
    steps, free = position.steps, cohort.coordinates.free
    assert steps is not None
    size, full = len(free), basis is not None
    basis = np.diag(steps) if basis is None else basis
    back = np.linalg.inv(basis * (1 / steps)) / steps[:, None]
    along = directions(size) if full else np.eye(size)
    offsets = np.zeros((len(along), len(position.x)))
    offsets[:, free] = along @ basis
    xs = position.x + np.concatenate([np.zeros((1, len(position.x))), offsets, -offsets])
    parts = np.array_split(xs, -(-len(xs) * cohort.size // _POINTS_AT_ONCE))
    values = np.concatenate([_unit_values(cohort, state, smooth, part, method, 1 + full) for part in parts])
    values = np.logaddexp.reduce(values.reshape(len(xs), -1, cohort.roles.classes), axis=2)
    up, down = values[1 : 1 + len(along)] - values[0], values[1 + len(along) :] - values[0]
    gradients = back @ (up - down)[:size] / 2
    bends = (up + down).sum(axis=1)
    hessian = back @ (hessian_from(bends, size) if full else np.diag(bends)) @ back.T
    none = np.zeros((size, size))
    return Round(state), Sums(
        values[0].sum(),
        0.0,
        1e-8,
        gradients.sum(axis=1),
        hessian,
        gradients @ gradients.T,
        none,
        np.zeros(size),
    )


def evaluate(cohort: Cohort, near: Round | None, position: Position, method: str) -> tuple[Round, float]:
    state, smooth = _at_modes(cohort, near, position, search=True)
    (llf,) = _unit_values(cohort, state, smooth, position.x[None], method, 2)
    by_class = llf.reshape(-1, cohort.roles.classes)
    share = np.exp(by_class - np.logaddexp.reduce(by_class, axis=1, keepdims=True)).ravel()
    for unit in np.flatnonzero(np.isnan(share)).tolist():
        raise cohort.undefined(position.x, unit, state.mode[unit, :, None], position.tolerance)
    points = np.column_stack([np.ones(cohort.size), state.mode])
    moments = points[:, :, None] * points[:, None]
    moments[:, 1:, 1:] += inverse(state.curvature)
    none, counts = np.zeros(cohort.size), np.zeros(cohort.size, np.int64)
    integrals = Integrals(llf, share, none, none, counts, none + np.nan, counts, none, moments, none)
    return Round(state, integrals), np.logaddexp.reduce(by_class, axis=1).sum()


class Approximation(Integrator):
    def __init__(self, study: Study, settings: Settings, workers: Workers) -> None:
        super().__init__(study, settings, workers)
        self.tolerance = 1e-6
        if settings.method == "focei":
            other = [d for d in study.design.spec.distributions if not isinstance(d, Normal | LogNormal)]
            if other or study.censoring[study.design.events.scored].any():
                what = f"{type(other[0]).__name__} observations" if other else "censored rows"
                raise ModelError(
                    f'FOCEI is not defined for {what}. Use method="laplace", or the exact method="is".'
                )

    def objective(self, x: np.ndarray, steps: np.ndarray, near: Point | None, full: bool = True) -> Point:
        """Modes are searched for at the first point and at those with a full Hessian, and else followed."""
        assert near is not None
        basis = self._basis(x, steps, near) if full else None
        position, search = Position(x, steps, self.tolerance), full or x is near.x
        states, sums = self.workers.map(
            differentiate, near.states, position, self.settings.method, search, basis
        )
        return Point(x, steps, total(sums), states)

    def _basis(self, x: np.ndarray, steps: np.ndarray, near: Point) -> np.ndarray:
        """Steps along each parameter; or, where some are nearly confounded, along the Hessian's axes."""
        coordinates = self.study.design.coordinates
        scale = np.sqrt(np.abs(np.diag(near.sums.hessian))) + 1e-3 * _DELICATE / steps
        values, vectors = np.linalg.eigh(near.sums.hessian / np.outer(scale, scale))
        if np.abs(values).min(initial=1.0) > _DELICATE:
            return np.diag(steps)
        basis = (0.1 * vectors / np.sqrt(np.abs(values) + 1e-14)).T / scale
        room = np.minimum(x - coordinates.lower, coordinates.upper - x)[coordinates.free]
        longest = np.maximum(0.02 * np.minimum(room, np.abs(x[coordinates.free])), steps)
        return basis / np.maximum(np.abs(basis / longest).max(axis=1, keepdims=True), 1.0)

    def _if_higher(self, x: np.ndarray, steps: np.ndarray, near: Point | None) -> Point:
        """A full Hessian is costly, so a point that is no higher gets only its value."""
        assert near is not None
        position = Position(x, None, self.tolerance)
        llf = total(self.workers.map(evaluate, near.states, position, self.settings.method)[1])
        return (
            self.objective(x, steps, near)
            if llf > near.sums.llf - 1e-4
            else near._replace(sums=near.sums._replace(llf=llf))
        )

    def _quasi_newton(self, x: np.ndarray, steps: np.ndarray, near: Point | None) -> Point:
        """The Hessian comes from `near`, corrected by the change in the gradient (symmetric rank one)."""
        assert near is not None
        point, hessian = self.objective(x, steps, near, full=False), near.sums.hessian
        moved = (x - near.x)[self.study.design.coordinates.free]
        surprise = point.sums.gradient - near.sums.gradient - hessian @ moved
        if abs(surprise @ moved) > 0.05 * np.linalg.norm(surprise * steps) * np.linalg.norm(moved / steps):
            hessian = hessian + np.outer(surprise, surprise) / (surprise @ moved)
        # The diagonal is known, so only the correlations are kept.
        diagonal = np.diag(point.sums.hessian)
        ratio = np.sqrt(np.abs(diagonal) / np.maximum(np.abs(np.diag(hessian)), 1e-300))
        hessian = hessian * np.outer(ratio, ratio) if (ratio < 1e3).all() else np.diag(diagonal)
        np.fill_diagonal(hessian, diagonal)
        return point._replace(sums=point.sums._replace(hessian=hessian))

    def polish(self, optimizer: Optimizer, x: np.ndarray, near: Point, optimize: bool) -> tuple[Point, bool]:
        free = optimizer.coordinates.free
        self.calibrate_solver(near.states, Position(x, None, self.tolerance), 0.002)
        steps = optimizer.quadratic(near).difference_steps(x[free])
        # Updates from gradients alone cannot keep a nearly singular Hessian in shape.
        delicate = optimizer.quadratic(near).weakest < _DELICATE
        if optimize and not delicate:
            first = self._quasi_newton(x, steps, near._replace(x=x))
            if not np.isfinite(first.sums.hessian).all():
                return near, False
            near, reached = optimizer.climb("refine", self._quasi_newton, first, 1e-3, 30)
            x = optimizer.stepped(near) if reached else near.x
            steps = optimizer.quadratic(near).difference_steps(x[free])
        point = self.objective(x, steps, near)
        if optimize and not np.isfinite(point.sums.hessian).all():
            return near, False  # Laplace's value has a spike wherever a subject's Hessian turns singular
        if optimize:
            point = optimizer.climb("refine", self._if_higher, point, 3e-4, 30 if delicate else 6)[0]
        return point, optimizer.quadratic(point).gain < 0.01

    def likelihood(self, x: np.ndarray, near: Point | None) -> Likelihood:
        position = Position(x, None, self.tolerance)
        if near is None and self.study.design.system.method == "steps":
            position = self.calibrate_solver(self.move(None, position)[0], position, 0.002)
        return self.reported(
            self.workers.map(evaluate, near and near.states, position, self.settings.method)[0], []
        )
