"""Finding the modes of many log densities at once, in coordinates whose natural scale is about 1."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ..cache import jit

# (owners (n,), points (n, d)) -> the log densities, their gradients, and positive definite
# approximations of their negated Hessians
Local = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

LONGEST_STEP = 3.0
NEGLIGIBLE = 12.0  # a mode this far below the best one in log mass cannot matter
_SAME = 2.0  # the squared distance, in conditional sds, within which two modes are one
_CONTRACTION = 0.01  # of that distance in one step, at which a climb is plainly bound for the best one
_PATIENCE = 200  # steps of its present gain that a climb may lag by, at first


class Modes(NamedTuple):
    """Where each climb ended, shaped (densities, starts, ...)."""

    point: np.ndarray
    value: np.ndarray  # -inf for a start that was impossible or given up
    gradient: np.ndarray
    curvature: np.ndarray

    def log_mass(self) -> np.ndarray:
        """Laplace's approximation of the log integral around each mode."""
        dim = self.point.shape[-1]
        return self.value + 0.5 * (dim * np.log(2 * np.pi) - np.linalg.slogdet(self.curvature)[1])


def climb(local: Local, starts: np.ndarray, tolerance: float, iterations: int = 100) -> Modes:
    """Levenberg-Marquardt ascent from `starts` (densities, starts, d), until a step would gain less
    than `tolerance`. A climb that joins its density's best one, or lags hopelessly, is given up."""
    count, each, dim = starts.shape
    size, point = count * each, starts.reshape(count * each, dim).copy()
    found = Modes(point, np.full(size, -np.inf), np.zeros((size, dim)), np.tile(np.eye(dim), (size, 1, 1)))
    steps, active, trials = np.zeros((size, 3)), np.arange(size), point.copy()
    for iteration in range(iterations + 1):
        _take(*found, steps, active, trials, *map(np.ascontiguousarray, local(active // each, trials)))
        left = _propose(*found, steps, active, trials, each, tolerance, _PATIENCE / (1 + iteration))
        if not left:
            break
        active, trials = active[:left], trials[:left]
    return Modes(*(a.reshape(count, each, *a.shape[1:]) for a in found))


@jit(error_model="numpy")
def _take(
    point: np.ndarray,
    value: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
    steps: np.ndarray,
    active: np.ndarray,
    trials: np.ndarray,
    heights: np.ndarray,
    slopes: np.ndarray,
    bends: np.ndarray,
) -> None:
    """Move the climbs whose trials are higher. `steps` has each one's damping, promise and length."""
    dim = point.shape[1]
    for row, k in enumerate(active):
        (damping, gain, length), total = (steps[k, 0], steps[k, 1], steps[k, 2]), heights[row]
        for a in range(dim):
            total += slopes[row, a]
            for b in range(dim):
                total += bends[row, a, b]
        better = np.isfinite(total) and heights[row] > value[k]
        steps[k, 0] = damping / 5
        if not better or (heights[row] - value[k] < 0.25 * gain and length < LONGEST_STEP):
            # After a poor step, at least double the curvature along it.
            steps[k, 0] = (2 - better) * (damping + 2 * gain / length**2 * max(1.0, length / LONGEST_STEP))
        if better:
            value[k] = heights[row]
            for a in range(dim):
                point[k, a], gradient[k, a] = trials[row, a], slopes[row, a]
                for b in range(dim):
                    curvature[k, a, b] = bends[row, a, b]


@jit(error_model="numpy")
def _propose(
    point: np.ndarray,
    value: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
    steps: np.ndarray,
    active: np.ndarray,
    trials: np.ndarray,
    each: int,
    tolerance: float,
    patience: float,
) -> int:
    """How many climbs go on. They and their next points are put first in `active` and `trials`."""
    dim, left = point.shape[1], 0
    root, step = np.empty((dim, dim)), np.empty(dim)
    for k in active:
        gain, squares, best = 0.0, 0.0, k - k % each
        for a in range(dim):  # Cholesky's factor, and the forward substitution
            step[a] = gradient[k, a]
            for b in range(a + 1):
                rest = curvature[k, a, b] + steps[k, 0] * (a == b)
                for c in range(b):
                    rest -= root[a, c] * root[b, c]
                root[a, b] = rest / root[b, b] if b < a else np.sqrt(rest)
                step[a] = step[a] - root[a, b] * step[b] if b < a else step[a] / root[a, a]
            gain += 0.5 * step[a] ** 2
        for a in range(dim - 1, -1, -1):
            for b in range(a + 1, dim):
                step[a] -= root[b, a] * step[b]
            step[a] /= root[a, a]
            squares += step[a] ** 2
        for other in range(best, best + each):
            best = other if value[other] > value[best] else best
        if best != k:
            now = ahead = 0.0  # squared distances from the best, in its conditional sds
            for a in range(dim):
                for b in range(dim):
                    first, second = point[k, a] - point[best, a], point[k, b] - point[best, b]
                    now += first * curvature[best, a, b] * second
                    ahead += (first + step[a]) * curvature[best, a, b] * (second + step[b])
            joins = min(now, ahead) < _SAME or (gain > _SAME and ahead < _CONTRACTION * now)
            if joins or value[k] + patience * gain < value[best] - 2 * NEGLIGIBLE:
                value[k] = -np.inf
        if gain > tolerance and value[k] > -np.inf:
            active[left], steps[k, 1], steps[k, 2] = k, gain, np.sqrt(squares)
            for a in range(dim):
                trials[left, a] = point[k, a] + step[a] * min(1.0, LONGEST_STEP / steps[k, 2])
            left += 1
    return left


def search_starts(dim: int) -> np.ndarray:
    """The origin, and points far out along each axis: every half-space that holds much mass has one."""
    return np.vstack([np.zeros(dim), 4 * np.eye(dim), -4 * np.eye(dim)])


def distinct(modes: Modes) -> np.ndarray:
    """Each mode's share of its density's mass: 0 for repeats and for negligible modes."""
    mass = modes.log_mass()
    order = np.argsort(-modes.value, axis=1, kind="stable")
    rows = np.arange(len(mass))
    for rank in range(mass.shape[1] - 1):
        leader, rest = order[:, rank], order[:, rank + 1 :]
        apart = modes.point[rows[:, None], rest] - modes.point[rows, leader][:, None]
        repeat = _distance(apart, modes.curvature[rows, leader][:, None]) < _SAME
        repeat &= np.isfinite(mass[rows, leader])[:, None]
        mass[rows[:, None], rest] = np.where(repeat, -np.inf, mass[rows[:, None], rest])
    mass -= np.maximum(mass.max(axis=1, keepdims=True), -1e300)
    share = np.where(mass > -NEGLIGIBLE, np.exp(mass), 0.0)
    return share / np.maximum(share.sum(axis=1, keepdims=True), 1.0)


@cache
def directions(dim: int) -> np.ndarray:
    """The axes, then each sum of two axes: second differences along these give a Hessian."""
    first, second = np.triu_indices(dim, 1)
    axes = np.eye(dim)
    return np.vstack([axes, axes[first] + axes[second]])


@cache
def _pairs(dim: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(dim, 1)
    return first, second


def hessian_from(bends: np.ndarray, dim: int) -> np.ndarray:
    """The Hessian, from second differences along `directions(dim)` on the last axis."""
    first, second = _pairs(dim)
    hessian = np.empty((*bends.shape[:-1], dim, dim))
    hessian[..., range(dim), range(dim)] = bends[..., :dim]
    mixed = 0.5 * (bends[..., dim:] - bends[..., first] - bends[..., second])
    hessian[..., first, second] = hessian[..., second, first] = mixed
    return hessian


def solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def _distance(apart: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    return ((curvature @ apart[..., None])[..., 0] * apart).sum(axis=-1)


def finite(value: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.isfinite(value + gradient.sum(axis=1) + curvature.sum(axis=(1, 2)))
