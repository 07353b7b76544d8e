"""Newton steps within bounds, from a gradient and Hessian that may be noisy, indefinite or singular."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .faint import Steadied, steadied
from .integration import Sums

_CONCAVE = 0.02  # the scaled eigenvalue beyond which wrong curvature is not noise
_CLOSEST = 0.003  # in standard errors: how near a parameter may come to its bound


@dataclass(frozen=True)
class Quadratic:
    """The log likelihood around `x`, over the free parameters.

    A parameter that is well away from its bounds moves on a log or logit scale, where likelihoods are
    closer to quadratic. One within a standard error or so moves linearly, so that it can reach the bound
    in a few steps, and leave it: on a log scale, an sd near 0 always looks converged.
    """

    x: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    mirrored: np.ndarray  # may step through their bounds
    error_sds: np.ndarray
    held: np.ndarray  # may not move
    size: np.ndarray  # of each parameter, going by its value and its start
    sums: Sums
    subjects: int
    saddles: bool  # whether upward curvature is believed

    @cached_property
    def _steadied(self) -> Steadied:
        # The spread among few subjects is a poor guide, and draws for few are cheap, so those come first.
        ratio = 10 if self.subjects >= 5 * len(self.x) or self._thorough else 100
        dwarfed = self.error_sds & self._many & (self.sums.missing > ratio * np.diag(self.sums.outer))
        return steadied(self.sums, np.where(dwarfed, self.x, 0.0), self.subjects)

    @property
    def faint(self) -> np.ndarray:
        """The errors' sds that the draws cannot tell from 0."""
        return self._steadied.faint

    @cached_property
    def natural(self) -> np.ndarray:
        """A large change: the parameter's own size, unless the data show that it is far too small."""
        spread, bend = np.diag(self.sums.outer), np.diag(self.sums.hessian)
        # The likelihood is convex in an sd that is too small. Elsewhere, the subjects' gradients agree.
        agreed = (self.sums.gradient**2 > 4 * spread) | self._regular
        shown = np.where(self.mirrored, bend, np.where(agreed, spread, 0.0))
        error = np.where(shown > 1e-40, np.maximum(shown, 1e-40) ** -0.5, 0.0)
        return np.minimum(np.maximum(self.size, error), self.upper - self.lower)

    @cached_property
    def _regular(self) -> np.ndarray:
        """The curvature matches the spread of the subjects' gradients, as it does not on a plateau."""
        spread, curvature = np.diag(self.sums.outer), -np.diag(self.sums.hessian)
        return (curvature < 10 * spread) & (spread < 10 * curvature) & ~self.mirrored

    @cached_property
    def room(self) -> np.ndarray:
        """About the distance to the nearer bound."""
        with np.errstate(divide="ignore"):
            return 1 / (1 / (self.x - self.lower) + 1 / (self.upper - self.x))

    @cached_property
    def pull_to_bound(self) -> np.ndarray:
        """The gain from cutting the way to the nearer bound by a factor of e."""
        toward = np.where(self.x - self.lower < 2 * self.room, -1.0, 1.0)
        return np.where(self.room < np.inf, self.room, 0.0) * toward * self.sums.gradient

    @cached_property
    def _curved(self) -> np.ndarray:
        room = np.where(np.isfinite(self.room), self.room, 0.0)
        far = (room**2 * np.abs(np.diag(self.sums.hessian)) > 2) | (room * np.abs(self.sums.gradient) > 2)
        return far & ~self._steadied.noisy

    @cached_property
    def information(self) -> np.ndarray:
        """The negated Hessian along the paths that the parameters take."""
        bend = np.where(self._curved, 1 / (self.x - self.lower) - 1 / (self.upper - self.x), 0.0)
        return -self._steadied.hessian - np.diag(self.sums.gradient * bend)

    @cached_property
    def scale(self) -> np.ndarray:
        """1 over each parameter's standard error if the others were known."""
        return np.sqrt(np.abs(np.diag(self.information)) + (0.01 / self.natural) ** 2 + self._confined)

    @cached_property
    def _confined(self) -> np.ndarray:
        """A trace of curvature for parameters with two bounds: a slope of noise cannot take them far."""
        return 0.2 / (self.upper - self.lower) ** 2

    def difference_steps(self, x: np.ndarray) -> np.ndarray:
        """Steps for finite differences at a nearby point."""
        spread, curvature = np.diag(self.sums.outer), self.scale**2
        if self.subjects >= 8:  # at a kink, a shorter step would only find a greater curvature, without end
            curvature = np.minimum(curvature, 10 * spread + 1 / self.natural**2)
        sharpest = np.sqrt(curvature + spread)
        longest = 0.02 * np.minimum(self.natural, np.minimum(x - self.lower, self.upper - x))
        return np.clip(0.1 / sharpest, 1e-10 * longest, longest)

    @cached_property
    def _scaled(self) -> np.ndarray:
        return self.information / self._scales

    @cached_property
    def _scales(self) -> np.ndarray:
        return np.outer(self.scale, self.scale)

    @property
    def _scaled_spread(self) -> np.ndarray:
        return self.sums.outer / self._scales

    @cached_property
    def weakest(self) -> float:
        """The least curvature in any direction, against 1 for a parameter on its own."""
        return float(np.abs(np.linalg.eigvalsh(self._scaled)).min(initial=1.0))

    @cached_property
    def flat(self) -> np.ndarray:
        """Scaled directions (parameters, n) along which no subject's likelihood changes.

        A Hessian from draws cannot tell these from merely weak ones, but the subjects' gradients can.
        """
        if self.weakest > 1e-2:
            return np.zeros((len(self.x), 0))
        basis, limit = np.eye(len(self.x)), 1e-13
        if self._many:
            noise = 4 * self._thorough * self.sums.gradient_cov / self._scales
            spreads, basis = np.linalg.eigh(self._scaled_spread - noise)
            bends = np.abs((basis * (self._scaled @ basis)).sum(axis=0))
            # In a direction that is merely weak, the gradients' spread and the curvature agree.
            basis, limit = basis[:, spreads < np.clip(0.03 * bends, 1e-14, 1e-7)], 1e-2
        values, vectors = np.linalg.eigh(basis.T @ self._scaled @ basis)
        return basis @ vectors[:, np.abs(values) < limit]

    @property
    def _many(self) -> bool:
        """Whether there are enough subjects for their gradients to span every direction that is not flat."""
        return self.subjects > len(self.x) + 2

    @property
    def _thorough(self) -> bool:
        """Whether there are so many draws that a signal which their noise still hides cannot matter."""
        return self.sums.variance < 4e-6 * self.subjects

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
        matrix = self._scaled + self.flat @ self.flat.T * 1e3 + np.diag(self._confined / self.scale**2)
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
        sure = (slope**2 > 4 * np.diag(self.sums.gradient_cov)) & (gain > 0.1)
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
    def _indistinct(self) -> np.ndarray:
        """From a bound. The likelihood is level at a mirror, and far from quadratic near one."""
        return (self.room * self.scale < np.where(self.mirrored, 0.3, 0.1)) | self.faint

    @cached_property
    def at_bound(self) -> np.ndarray:
        """Within a fraction of a standard error of a bound, and not merely because that error is huge."""
        return self._indistinct & (self.room < 0.2 * self.size) & ~self._uninformed

    @cached_property
    def _uninformed(self) -> np.ndarray:
        """Those whose whole natural range makes next to no difference."""
        width = self.upper - self.lower
        span, least = np.where(width < np.inf, width, self.natural), np.where(width < np.inf, 0.1, 1e-6)
        return (np.abs(np.diag(self.information)) * span + np.abs(self.sums.gradient)) * span < least

    @cached_property
    def unidentified(self) -> np.ndarray:
        named = ((self.flat**2).sum(axis=1) > 1e-3) | self._uninformed | (self._indistinct & ~self.at_bound)
        inflation = np.abs(np.diag(self.covariance)) * self.scale**2
        named |= inflation > 3e8  # rounding decides such an error
        if not self._many:  # then only the Hessian can tell: nearly singular, and with a huge error
            named |= (inflation > 1e3) & (inflation > (5 * self.natural * self.scale) ** 2)
        return named

    @cached_property
    def confounded(self) -> np.ndarray:
        """Those whose variance owes nearly everything to the others' being unknown."""
        return np.abs(np.diag(self.covariance)) * self.scale**2 > 30

    def covariance_given(self, held: np.ndarray) -> np.ndarray:
        """The inverse information with the `held` parameters and the flat directions kept still."""
        loose = ~held & ~self._uninformed
        block, covariance = np.ix_(loose, loose), np.zeros(self._scaled.shape)
        covariance[block] = np.linalg.pinv(
            (self._scaled + self.flat @ self.flat.T * 1e3)[block], hermitian=True
        )
        return covariance / self._scales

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

    def inside(self, x: np.ndarray) -> bool:
        """Whether free parameters are strictly within their bounds."""
        return bool(((self.lower < x) & (x < self.upper)).all())

    def length(self, step: np.ndarray) -> float:
        return float(np.abs(step / self._reach).max(initial=0.0))

    def moved(self, step: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            growth = np.exp(step / self.room)
            curved = (growth - 1) / (1 / (self.x - self.lower) + growth / (self.upper - self.x))
        return self.x + np.where(self._curved, curved, step)
