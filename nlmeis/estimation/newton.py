"""Newton steps within bounds, from a gradient and Hessian that may be noisy, indefinite or singular."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .landscape import Landscape

_CONCAVE = 0.02  # the scaled eigenvalue beyond which wrong curvature is not noise
_CLOSEST = 0.003  # in standard errors: how near a parameter may come to its bound
_FAINT_GAIN = 0.1  # in log likelihood: the least for which a faint sd moves
_CONFOUNDED, _SINGULAR = 30.0, 3e8  # a variance, over what it would be if the other parameters were known


@dataclass(frozen=True)
class Quadratic(Landscape):
    """Where a step leads, what it should gain, and the covariance that its matrix gives."""

    held: np.ndarray  # may not move
    saddles: bool  # whether upward curvature is believed

    def steps_along_flat(self) -> list[np.ndarray]:
        """Steps from the subjects' gradients alone, in the flat directions on which they agree."""
        slopes = self.sums.gradient / self.scale @ self.flat
        spreads = (self.flat * (self._scaled_spread @ self.flat)).sum(axis=0)
        agreed = np.flatnonzero((slopes**2 > 2 * spreads) & (spreads > 0))
        return [self.flat[:, k] / self.scale * slopes[k] / spreads[k] for k in agreed]

    def _solve(
        self, low: np.ndarray, high: np.ndarray, damping: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        """The step within [low, high], the inverse of the matrix used, and whether that was concave."""
        matrix = self._stiffened + np.diag(self._confined / self.scale**2)
        slope = self.sums.gradient / self.scale
        low, high, damping = low * self.scale, high * self.scale, damping / self.scale**2
        step, loose, inverse = np.zeros(len(slope)), ~self.held, np.zeros(matrix.shape)
        concave = True
        while loose.any():
            block = np.ix_(loose, loose)
            values, vectors = np.linalg.eigh(matrix[block])
            sizes = np.maximum(np.abs(values), 1e-14)
            along = vectors.T @ (slope[loose] - matrix[np.ix_(loose, ~loose)] @ step[~loose])
            # Near a saddle the gradient is small, so go at least one standard error uphill.
            convex = (values < -_CONCAVE) & self.saddles
            along = np.where(convex, np.copysign(np.maximum(np.abs(along), np.sqrt(sizes)), along), along)
            inverse[:], concave = 0.0, not convex.any()
            inverse[block] = np.linalg.inv((vectors * sizes) @ vectors.T + np.diag(damping[loose]))
            step[loose] = inverse[block] @ (vectors @ along)
            clipped = np.clip(step, low, high)
            if (clipped == step).all():
                break
            # Those that their own gradient pushes out are pinned first.
            pushed = (clipped != step) & ((step - clipped) * slope > 0)
            loose &= ~(pushed if pushed.any() else clipped != step)
            step, inverse[:], concave = clipped, 0.0, True
        return step / self.scale, inverse / self._scales, concave

    def _limits(self, share: float) -> np.ndarray:
        """The linear movers may use up `share` of the way to a bound."""
        ways = (self.x - self.lower, self.upper - self.x)
        down, up = (np.clip(way - self.margin, 0, share * way) for way in ways)
        unlimited = self._curved | self.mirrored
        limits = np.where(unlimited, [[-np.inf], [np.inf]], [-down, up])
        if not self._steadied.noisy.any():
            return limits
        # A gradient sinks further into its noise as such an sd shrinks, so there would be no way back.
        slope = self.sums.gradient
        gain = np.where(slope > 0, 0.5 * slope**2 / (self._steadied.information + 1e-300), self.pull_to_bound)
        sure = (slope**2 > 4 * np.diag(self.sums.gradient_cov)) & (gain > _FAINT_GAIN)
        cautious = np.where(self.faint & ~sure, 0.0, [-0.4 * self.x, 0.5 * self.x])
        return np.where(self._steadied.noisy, cautious, limits)

    @cached_property
    def margin(self) -> np.ndarray:
        """How near each parameter may come to a bound. Derivatives need a little room."""
        return np.minimum(
            _CLOSEST / np.maximum(self.scale, 3 * np.abs(self.sums.gradient)), 1e-3 * self.natural
        )

    @cached_property
    def _full(self) -> tuple[np.ndarray, np.ndarray, bool]:
        low, high = self._limits(1.0)
        return self._solve(low, high, np.zeros(len(self.x)))

    @property
    def covariance(self) -> np.ndarray:
        """Without the flat directions and the parameters that are pinned at a bound."""
        return self._full[1]

    @property
    def concave(self) -> bool:
        return self._full[2]

    @cached_property
    def unidentified(self) -> np.ndarray:
        named = ((self.flat**2).sum(axis=1) > 1e-3) | self._uninformed | (self._indistinct & ~self.at_bound)
        inflation = np.abs(np.diag(self.covariance)) * self.scale**2
        named |= inflation > _SINGULAR  # rounding decides such an error
        if not self._many:  # then only the Hessian can tell: nearly singular, and with a huge error
            named |= (inflation > 1e3) & (inflation > (5 * self.natural * self.scale) ** 2)
        return named

    @cached_property
    def confounded(self) -> np.ndarray:
        """Those whose variance owes nearly everything to the others' being unknown."""
        return np.abs(np.diag(self.covariance)) * self.scale**2 > _CONFOUNDED

    @cached_property
    def gain(self) -> float:
        """What the full step is expected to add to the log likelihood."""
        step = self._full[0]
        if not self.concave:  # then the model rises without end, but the parameters have only so far to go
            step = step / max(np.abs(step / self.natural).max(), 1.0)
        return float(abs(self.sums.gradient @ step - 0.5 * step @ self.information @ step))

    @cached_property
    def noise_gain(self) -> float:
        """What Monte Carlo error alone can make of `gain` at the maximum: four times its mean there."""
        return 2.0 * float((self.covariance * self.sums.gradient_cov).sum())

    @cached_property
    def _reach(self) -> np.ndarray:
        # Right at a bound, a standard error is no long way.
        linear = np.maximum(
            10 * self.room, np.minimum(1 / self.scale, np.where(self._regular, np.inf, 100 * self.room))
        )
        return np.minimum(self.natural, np.where(self._curved, self.room, linear))

    def step(self, radius: float) -> np.ndarray:
        """A step whose `length` is at most `radius`, damped if need be."""
        low, high = self._limits(min(0.97, 2 * radius))
        step = self._full[0]
        if (step < low).any() or (step > high).any():
            step = self._solve(low, high, np.zeros(len(step)))[0]
        damping = 1e-3
        while self.length(step) > 1.5 * radius and damping < 1e30:
            pull = np.abs(self.sums.gradient * self._reach).max() / radius
            damping = max(4 * damping, 0.01 * pull)
            step = self._solve(low, high, damping / self._reach**2)[0]
        return step * radius / max(self.length(step), radius)

    def length(self, step: np.ndarray) -> float:
        return float(np.abs(step / self._reach).max(initial=0.0))
