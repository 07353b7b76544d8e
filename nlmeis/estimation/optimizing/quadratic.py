"""The objective's local model, from a gradient and Hessian that may be noisy, indefinite or singular."""

from functools import cached_property

import numpy as np

from .objective import Local

_CURVED = 2.0  # the change in the objective, over the way to a bound, that puts a coordinate on a log scale
_CLOSEST = 0.003  # in standard errors: how near a coordinate may come to its bound
_LONGEST_LOG_STEP = 2.0
# A trace of curvature on each log scale. Along a ridge without end, it keeps steps from chasing tiny gains.
_LOG_RIDGE = 0.05
_SADDLE = 0.02  # the scaled upward curvature that is more than noise
COLLINEAR = 30.0  # the inflation of a variance that marks a ridge
SINGULAR = 1e-12  # the scaled curvature that rounding alone can make
_SURE = 0.4  # conditional standard errors, that any coordinate may move at once
_ROUNDING = 3e-8  # of a scaled gradient that comes from differences
_UNRESOLVED = (
    0.05  # the variance of a step, in squared standard errors, beyond which its noise is not followed
)


class Quadratic:
    """A coordinate that is well away from its bounds moves on a log or logit scale, where likelihoods are
    closer to quadratic. One within a standard error or so moves linearly, so that it can reach the bound in a
    step, and leave it: on a log scale, an sd near 0 always looks converged.
    """

    def __init__(self, point: Local) -> None:
        self.point, chart, gradient = point, point.chart, point.gradient
        self.down, self.up = chart.centre - chart.lower, chart.upper - chart.centre
        self.room = room = 1 / (1 / self.down + 1 / self.up)  # about the distance to the nearer bound
        bounded, curvature, spread = room < np.inf, -point.hessian.diagonal(), point.outer.diagonal()
        near = np.where(bounded, room, 0.0)
        self.curved = np.maximum(near * near * np.abs(curvature), near * np.abs(gradient)) > _CURVED
        self.curved |= point.logged
        bend = np.where(self.curved & ~np.asarray(point.expected), 1 / self.down - 1 / self.up, 0.0)
        self.information = -point.hessian - np.diag(gradient * bend)
        # A start may be far too small. The terms' gradients then show the size, as they do not on a plateau.
        shown = np.where((10 * spread > np.abs(curvature)) & chart.guessed, spread, np.inf) ** -0.5
        self.size = np.minimum(
            np.maximum(chart.size, np.where(shown < np.inf, shown, 0.0)), self.down + self.up
        )
        self._ridge = np.where(
            bounded & (self.curved | ~chart.mirrored),
            _LOG_RIDGE / np.where(self.curved, room, self.size) ** 2,
            0.0,
        )
        self.scale = np.sqrt(
            np.abs(self.information.diagonal())
            + self._ridge
            + (np.where(chart.mirrored, 1e-3, 1e-6) / self.size) ** 2
        )
        linear = np.maximum(10 * room, 1 / self.scale)  # right at a bound, a standard error is no long way
        self.reach = np.where(self.curved, room, np.minimum(self.size, linear))
        # Beside a mirror the objective is quartic, so a nearly singular Hessian there leads far astray.
        steepness = max(float(np.linalg.norm(gradient / self.scale)), _SURE)
        self.reach = np.where(
            chart.mirrored & ~self.curved, np.minimum(self.reach, steepness / self.scale), self.reach
        )
        self._scales = self.scale[:, None] * self.scale

    @property
    def pull_to_bound(self) -> np.ndarray:
        """The gain from cutting the way to the nearer bound by a factor of e."""
        return (
            np.where(self.room < np.inf, self.room, 0.0)
            * np.where(self.down < self.up, -1, 1)
            * self.point.gradient
        )

    @cached_property
    def _newton(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        """A positive matrix and a slope, both scaled, whose Newton step is the one to take; which coordinates
        it holds; and whether the objective is concave in the others.

        Coordinates that their gradient pushes against a bound are held, since curvature there says nothing.
        """
        point, (low, high) = self.point, self._limits
        held = (point.gradient * (low == 0) < 0) | (point.gradient * (high == 0) > 0) | point.held
        matrix, slope = (self.information + np.diag(self._ridge)) / self._scales, point.gradient / self.scale
        if held.any():
            matrix, slope = matrix * np.outer(~held, ~held) + np.diag(held), slope * ~held
        values, vectors = np.linalg.eigh(matrix)
        sizes, along = np.maximum(np.abs(values), SINGULAR), vectors.T @ slope
        noise = ((point.gradient_cov / self._scales) @ vectors * vectors).sum(axis=0) + _ROUNDING**2
        along[((noise > _UNRESOLVED * sizes) & (along**2 < 4 * noise)) | (sizes < 10 * SINGULAR)] = 0.0
        # Near a saddle the gradient is small, so go at least one standard error uphill.
        # A stand-in for the Hessian is believed only at a mirror.
        convex = (values < -_SADDLE - 3 * np.sqrt(noise)) & (
            point.exact | (point.chart.mirrored @ vectors**2 > 0.9)
        )
        convex &= point.saddles
        along = np.where(convex, np.copysign(np.maximum(np.abs(along), np.sqrt(sizes)), along), along)
        return (vectors * sizes) @ vectors.T, vectors @ along, held, not convex.any()

    @cached_property
    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        margin = 1.01 * _CLOSEST / np.maximum(self.scale, 3 * np.abs(self.point.gradient))
        limited, ways = ~(self.curved | self.point.chart.mirrored), (self.down, self.up)
        down, up = (np.where(limited, np.where(way > 2 * margin, way - margin, 0.0), np.inf) for way in ways)
        return -down, up

    def _solved(self, damping: float) -> np.ndarray:
        """The best step within the limits."""
        (matrix, slope, held, _), (low, high) = self._newton, self._limits
        if damping:
            matrix = matrix + np.diag(damping / (self.reach * self.scale) ** 2)
        step, loose = np.linalg.solve(matrix, slope) / self.scale * ~held, ~held
        while (beyond := (step < low) | (step > high)).any():
            pushed = beyond & (step * slope > 0)  # by their own gradient, so they are pinned first
            loose, step = loose & ~(pushed if pushed.any() else beyond), np.clip(step, low, high)
            right = slope[loose] - matrix[np.ix_(loose, ~loose)] @ (step * self.scale)[~loose]
            step[loose] = np.linalg.solve(matrix[np.ix_(loose, loose)], right) / self.scale[loose]
        return step

    @cached_property
    def full_step(self) -> np.ndarray:
        return self._solved(0.0)

    @property
    def concave(self) -> bool:
        return self._newton[3]

    @cached_property
    def covariance(self) -> np.ndarray:
        """The inverse of the matrix that steps use, without the coordinates that it holds."""
        matrix, _, held, _ = self._newton
        return np.linalg.inv(matrix) / self._scales * np.outer(~held, ~held)

    @property
    def inflation(self) -> np.ndarray:
        """Each variance, over what it would be if the other coordinates were known."""
        return np.abs(self.covariance.diagonal()) * self.scale**2

    def promised(self, step: np.ndarray) -> float:
        """What a step should add to the objective."""
        (matrix, slope, _, _), scaled = self._newton, step * self.scale
        return float(scaled @ (slope - 0.5 * matrix @ scaled))

    @cached_property
    def gain(self) -> float:
        """What is left to gain, as far as the coordinates can sensibly go at a saddle."""
        return self.promised(self.full_step if self.concave else self.step(1.0))

    @cached_property
    def noise_gain(self) -> float:
        """What random error alone can make of `gain` at the maximum: four times its mean there."""
        return min(
            2.0 * float((self.covariance * self.point.gradient_cov).sum()), 2 * _UNRESOLVED * len(self.scale)
        )

    @property
    def nears_bound(self) -> bool:
        """Whether the maximum may lie on a bound that this point is not at. No quadratic tells that."""
        moves = np.abs(self.full_step) > 0.2 * self.room
        return bool((moves & ~self.curved & (self.room * self.scale > 0.1)).any())

    def length(self, step: np.ndarray) -> float:
        return float(np.abs(step / self.reach).max(initial=0.0))

    def step(self, radius: float) -> np.ndarray:
        """A step whose `length` is at most `radius`, damped if need be."""

        radius = max(radius, 1e-12)

        def excess(step: np.ndarray) -> float:
            return max(self.length(step) / radius, self.length(step * self.curved) / _LONGEST_LOG_STEP)

        step = self.full_step
        if excess(step) > 1.5:
            damping = max(0.003 * np.abs(self.point.gradient * self.reach).max() / radius, 1e-30)
            while excess(step := self._solved(damping)) < 0.1 and damping > 1e-30:
                damping /= 16  # a steep direction has hidden a long and level one
            while excess(step) > 1.5 and damping < 1e30:
                step = self._solved(damping := 4 * damping)
        return step / max(excess(step), 1.0)

    def target(self, step: np.ndarray) -> np.ndarray:
        """The coordinates that a step leads to."""
        growth = np.exp(step / self.room)
        return self.point.chart.centre + np.where(
            self.curved, (growth - 1) / (1 / self.down + growth / self.up), step
        )

    def moved(self, step: np.ndarray) -> np.ndarray:
        return self.point.chart.moved(self.target(step))

    def step_to(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `moved`."""
        change = self.point.chart.of(x) - self.point.chart.centre
        return np.where(
            self.curved, self.room * (np.log1p(change / self.down) - np.log1p(-change / self.up)), change
        )

    def inside(self, to: np.ndarray) -> bool:
        return bool(((self.point.chart.lower < to) & (to < self.point.chart.upper)).all())
