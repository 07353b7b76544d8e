"""The shape of the log likelihood at one point: its scales, its flat directions, and its bounds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .faint import Steadied, steadied
from .integration import Sums

_DIFFERENCE, _LONGEST_DIFFERENCE = 0.1, 0.02  # in standard errors, and as a share of the parameter's size
_INDISTINCT, _INDISTINCT_MIRRORED = 0.1, 0.3  # standard errors from a bound
_THOROUGH = 4e-6  # Monte Carlo variance of the log likelihood, per subject
_STIFF = 1e3  # the scaled curvature that keeps a flat direction still


@dataclass(frozen=True)
class Landscape:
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
    size: np.ndarray  # of each parameter, going by its value and its start
    sums: Sums
    subjects: int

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
        longest = _LONGEST_DIFFERENCE * np.minimum(self.natural, np.minimum(x - self.lower, self.upper - x))
        return np.clip(_DIFFERENCE / sharpest, 1e-10 * longest, longest)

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
        return self.sums.variance < _THOROUGH * self.subjects

    @cached_property
    def _indistinct(self) -> np.ndarray:
        """From a bound. The likelihood is level at a mirror, and far from quadratic near one."""
        return (
            self.room * self.scale < np.where(self.mirrored, _INDISTINCT_MIRRORED, _INDISTINCT)
        ) | self.faint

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

    def covariance_given(self, held: np.ndarray) -> np.ndarray:
        """The inverse information with the `held` parameters and the flat directions kept still."""
        loose = ~held & ~self._uninformed
        block, covariance = np.ix_(loose, loose), np.zeros(self._scaled.shape)
        covariance[block] = np.linalg.pinv(self._stiffened[block], hermitian=True)
        return covariance / self._scales

    def inside(self, x: np.ndarray) -> bool:
        """Whether free parameters are strictly within their bounds."""
        return bool(((self.lower < x) & (x < self.upper)).all())

    @cached_property
    def _stiffened(self) -> np.ndarray:
        return self._scaled + self.flat @ self.flat.T * _STIFF

    def moved(self, step: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            growth = np.exp(step / self.room)
            curved = (growth - 1) / (1 / (self.x - self.lower) + growth / (self.upper - self.x))
        return self.x + np.where(self._curved, curved, step)
