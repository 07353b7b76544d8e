"""The likelihood of a study with sites: for each, the mean over draws of its effects of its subjects'."""

from dataclasses import dataclass

import numpy as np

from ..estimation.levels.nested import Nested
from ..sampling.skewed import SkewedT
from ..sampling.streams import branch, stream
from ..sampling.tmixture import TMixtures
from .carrying import Carrier, in_all
from .space import Space
from .together import Together, Values, summarized

_INNER_NOISE, _OUTER_NOISE = 0.3, 0.3  # in one draw of a site: from its subjects, and a guess at its own
_LEAST_INNER, _MOST_INNER = 4, 2**12


@dataclass(frozen=True, eq=False)
class BySite:
    """The most `draws` of any subject are those of each site."""

    likelihood: Nested
    subjects: Together
    space: Space
    paths: np.ndarray  # (sites, effects, coordinates of the space): how the modes' z move

    @classmethod
    def of(cls, likelihood: Nested, subjects: Together, space: Space, part: SkewedT) -> "BySite":
        frozen, level = subjects.frozen, likelihood.level
        steps, z = 0.5 * np.sqrt(part.cov.diagonal()), frozen.above.peaks.z
        paths = np.zeros((*z.shape, len(steps)))
        for j, x in enumerate(space.x(part.mean + np.diag(steps))):
            if (level.factor(x) == level.factor(frozen.x)).all():  # else the carrier knows what happens
                paths[..., j] = (
                    likelihood.located(x, frozen, "keep", frozen.tolerance).above.peaks.z - z
                ) / steps[j]
        return cls(likelihood, subjects, space, paths)

    @property
    def _members(self) -> np.ndarray:
        """Each subject's site, in the order of the cohorts."""
        return np.concatenate(
            [self.likelihood.level.sites.of_subject[c.subjects] for c in self.subjects.cohorts]
        )

    @property
    def noise(self) -> np.ndarray:
        return np.full(len(self._members), _OUTER_NOISE * len(self.paths) / len(self._members))

    def __call__(self, x: np.ndarray, draws: np.ndarray, key: int) -> Values:
        level, members, count = self.likelihood.level, self._members, in_all(int(draws.max()))
        sites, dim = self.paths.shape[:2]
        effects, keys = np.zeros((sites, dim, len(x) * count)), branch(level.sites.keys, stream(key, "sites"))
        log_density = self._carrier(x).draw(
            np.arange(len(x)), np.arange(sites), keys, int(draws.max()), effects
        )
        given = {place: effects[level.sites.of_subject, k].T for k, place in enumerate(level.places)}
        roots = np.sqrt(self.subjects.noise)
        inner = (roots * np.bincount(members, roots)[members] / _INNER_NOISE).clip(_LEAST_INNER, _MOST_INNER)
        inner = (2 ** np.ceil(np.log2(inner))).astype(int)
        llf, _, failed = self.subjects.by_subject(np.repeat(level.inner(x), count, axis=0), inner, key, given)
        log_h = np.zeros((sites, len(llf)))
        np.add.at(log_h, members, llf.T)
        llf, noise, _ = summarized(log_h.reshape(log_density.shape) - log_density)
        noise = np.repeat(noise.sum(axis=1, keepdims=True) / len(members), len(members), axis=1)
        return Values(llf.sum(axis=1), noise, np.median(failed.sum(axis=1).reshape(len(x), count), axis=1))

    def _carrier(self, x: np.ndarray) -> Carrier:
        level, anchor, coordinates = self.likelihood.level, self.subjects.frozen, self.space.coordinates
        (z, curvature), own = anchor.above.peaks, level.effects
        factors = coordinates.cholesky(np.vstack([anchor.x, x]), invertible=True)[:, own[:, None], own]
        u = self.space.of(coordinates.values(np.vstack([anchor.x, x])))
        pull = (curvature @ (z[..., None] + self.paths @ (u[1:] - u[0]).T)).transpose(2, 0, 1)
        proposals = TMixtures.of(np.arange(len(z)), np.ones(len(z)), z, np.linalg.inv(curvature))
        stretch = np.linalg.solve(factors[0], factors[1:])
        factors = factors[1:] * (coordinates.sds(x) != 0)[:, own, None]
        return Carrier(proposals, z, curvature - np.eye(len(own)), pull, stretch, np.ones(len(x)), factors)
