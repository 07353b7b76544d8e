"""Starting values scattered around the user's, and ranked by a likelihood that needs no modes."""

from functools import cached_property

import numpy as np

from ...binding.cohort import Cohort
from ...sampling.streams import uniforms
from ..integrals.stencils import scattered
from ..parallel.workers import total
from .likelihood import Likelihood

_CANDIDATES, _JUDGES, _DRAWS = 64, 24, 32  # starts, the subjects that judge them, and the draws of each
_TOLERANCE = 0.01  # of the ODE solver
_WIDE, _NARROW = 20.0, 4.0  # factors: around the user's start, and then around the best one found


class Scatter:
    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood, self._start = likelihood, likelihood.start
        self._coordinates = likelihood.study.design.coordinates

    @cached_property
    def _varied(self) -> np.ndarray:
        """Sds stay, or the widest would always win."""
        structural = np.delete(self._coordinates.free, self._likelihood.study.roles.error_sds)
        return np.setdiff1d(structural, [*self._coordinates.sd_places, *self._coordinates.angles])

    @cached_property
    def starts(self) -> list[np.ndarray]:
        """The user's start and others, the most promising first."""
        if not len(self._varied):
            return [self._start]
        best, *others = self._ranked(self._start, _WIDE)
        return [self._ranked(best, _NARROW)[0], *others]

    def mended(self) -> np.ndarray:
        """The best start, with each of the user's values put back that does not double the misfit."""
        x = self.starts[0]
        (height,) = self._heights(x[None])
        for k in self._varied:
            back = np.where(np.arange(len(x)) == k, self._start, x)
            if self._heights(back[None])[0] >= height - abs(height):
                x = back
        return self._start if (x == self._start).all() else x

    def _ranked(self, centre: np.ndarray, factor: float) -> list[np.ndarray]:
        varied, xs = self._varied, np.tile(centre, (_CANDIDATES, 1))
        powers = 2 * uniforms(np.zeros(1, np.uint64), len(varied), _CANDIDATES, 1, True)[0].T - 1
        bounds = self._coordinates.lower[varied], self._coordinates.upper[varied]
        xs[1:, varied] = _stretched(centre[varied], *bounds, factor ** powers[1:])
        return list(xs[np.argsort(-self._heights(xs), kind="stable")])

    def _heights(self, xs: np.ndarray) -> np.ndarray:
        keys = np.concatenate([cohort.keys for cohort in self._likelihood.study.cohorts])
        xs = self._likelihood.for_cohorts(xs)
        return total(self._likelihood.workers.map(_crude_llf, None, xs, np.sort(keys)[:_JUDGES][-1])[1])


def _stretched(x: np.ndarray, lower: np.ndarray, upper: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """x times `factors`. Where that would cross a bound, the way to the bound is divided instead."""
    scaled = x * factors
    shrink = np.minimum(factors, 1 / factors)
    scaled = np.where(scaled <= lower, lower + (x - lower) * shrink, scaled)
    return np.where(scaled >= upper, upper - (upper - x) * shrink, scaled)


def _crude_llf(cohort: Cohort, state: None, xs: np.ndarray, last_judge: int) -> tuple[None, np.ndarray]:
    """At each of `xs`, from a few draws of the population, for the subjects with keys up to `last_judge`."""
    units = np.flatnonzero(cohort.keys[cohort.owner] <= last_judge)
    if not len(units):
        return state, np.zeros(len(xs))
    positions = [cohort.position(x, _TOLERANCE) for x in xs]  # they have the same sds
    origin = np.concatenate([p.origin[units] for p in positions])
    z = np.broadcast_to(scattered(cohort.dim, _DRAWS, 1.5), (len(origin), cohort.dim, _DRAWS))
    subjects, mapping = np.tile(cohort.owner[units], len(xs)), positions[0].mapping

    def piece(part: slice) -> np.ndarray:
        return cohort.runner.run(subjects[part], z[part], mapping, origin[part, None], _TOLERANCE).totals[
            :, 0
        ]

    values = np.concatenate(cohort.in_pieces(piece, subjects, _DRAWS, _DRAWS))
    values += np.concatenate([p.log_prior[units, None] for p in positions])
    by_subject = np.where(values < np.inf, values, -np.inf).reshape(
        len(xs), -1, _DRAWS * cohort.roles.classes
    )
    return state, np.logaddexp.reduce(by_subject, axis=2).sum(axis=1)
