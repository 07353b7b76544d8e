"""The coordinates in which parameters are sampled. They have no bounds, and any point of them is valid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..binding.coordinates import Coordinates
from ..estimation.estimate import Problem
from ..priors.prior import Factor
from ..priors.unbounded import Unbounded
from ..sampling.skewed import SkewedT

_WIDEST = 1.5  # a first sd on a log scale, where curvature says little of one that is larger


@dataclass(frozen=True, eq=False)
class Space:
    """Of the parameters at `places`, with partial correlations for correlations. The rest stay at `base`."""

    coordinates: Coordinates
    base: np.ndarray
    places: np.ndarray

    @classmethod
    def of_problem(cls, problem: Problem, places: np.ndarray) -> "Space":
        """Spreads come first, since a proposal lets them widen what follows."""
        coordinates = problem.design.coordinates
        kinds = coordinates.free[problem.study.roles.error_sds], coordinates.sd_places, coordinates.angles
        rank = np.select([np.isin(places, own) for own in kinds], [0, 1, 2], 3)
        return cls(coordinates, problem.x, places[np.argsort(rank, kind="stable")])

    @cached_property
    def _scale(self) -> Unbounded:
        bounds = np.array([self.coordinates.lower, self.coordinates.upper])
        bounds[:, self.coordinates.angles] = np.sin(bounds[:, self.coordinates.angles])
        return Unbounded(*bounds[:, self.places])

    @cached_property
    def _angles(self) -> np.ndarray:
        return np.intersect1d(self.places, self.coordinates.angles).astype(int)

    def x(self, u: np.ndarray) -> np.ndarray:
        """The model's coordinates of points (n, places)."""
        x = np.tile(self.base, (len(u), 1))
        x[:, self.places] = self._scale.values(u)
        x[:, self._angles] = np.arcsin(x[:, self._angles])
        return x

    def of(self, values: np.ndarray) -> np.ndarray:
        """The points of values (..., all parameters) on the user's scale."""
        return self._scale.of(self.coordinates.partial_correlations(values)[0][..., self.places])

    def log_slopes(self, values: np.ndarray) -> np.ndarray:
        """Their sum turns a log density of the values into one of the points."""
        partial, slopes = self.coordinates.partial_correlations(values)
        return self._scale.log_slopes(partial[..., self.places]) + slopes[..., self.places]

    @property
    def factor(self) -> Factor:
        """That sum, as terms of a log density."""
        return Factor(self.places, self.log_slopes, True)

    def stepped(self, u: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points after `steps` on the scale with bounds, and the log of Hastings's factor for such a walk.

        A step that would leave the bounds is not taken.
        """
        values = self._scale.values(u)
        other = self._scale.of(values + steps)
        taken = (steps != 0) & np.isfinite(other)
        change = self._scale.log_slopes(values) - self._scale.log_slopes(values + steps)
        return np.where(taken, other, u), np.where(taken, change, 0.0).sum(axis=1)

    def normal(self, values: np.ndarray, cov: np.ndarray) -> SkewedT:
        """What a normal around `values`, with the covariance `cov`, is here to first order."""
        cov = cov[np.ix_(self.places, self.places)]
        errors = np.sqrt(cov.diagonal())
        steps = 1e-5 * np.minimum(errors, np.exp(self.log_slopes(values)))
        moves = np.zeros((len(steps), len(values)))
        moves[range(len(steps)), self.places] = steps
        slopes = (self.of(values + moves) - self.of(values - moves)).T / (2 * steps)
        cov = slopes @ cov @ slopes.T
        bounded = np.isfinite(self._scale.lower) | np.isfinite(self._scale.upper)
        cut = np.where(bounded, np.minimum(_WIDEST / np.sqrt(cov.diagonal()), 1.0), 1.0)
        return SkewedT.plain(self.of(values), cov * np.outer(cut, cut))
