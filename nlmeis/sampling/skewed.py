"""A mixture of skewed t distributions that learns its shape, and its number of parts, from weighted draws."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import lgamma, log, pi

import numpy as np

from .hyperbola import MOST_SKEW, SKEWNESS, skewed, unskewed
from .quantiles import invert_t
from .streams import uniforms
from .tmixture import degrees_of_freedom

# Each part has a multivariate t for a twin, whose heavy tails bound the weights.
_TWIN, _TWIN_DF, _TWIN_WIDTH = 0.04, 3.0, 1.2
_STRAY_WIDTH = 3.0
_LEAST_SHARE, _NEGLIGIBLE = 0.02, 1e-6
_MOST_PARTS = 8
_STEEPER = 1.15  # than the draws show, which are scarce where a funnel is widest
_MOST_FUNNEL, _REACH = 0.4, 3.5  # a slope, and the sds within which it holds


def effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def relative(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, or are all 0."""
    weights = np.exp(log_weights - max(log_weights.max(), -1e300))
    return weights / max(weights.sum(), 1.0)


@dataclass(frozen=True, eq=False)
class SkewedT:
    """Independent t variables, brought to about these moments, and each bent along a hyperbola.

    A coordinate's log spread may rise with the earlier ones, as that of a mean does with an sd.
    """

    mean: np.ndarray
    cov: np.ndarray
    skew: np.ndarray
    funnel: np.ndarray  # strictly lower triangular: those slopes, among the whitened coordinates

    @classmethod
    def plain(cls, mean: np.ndarray, cov: np.ndarray) -> "SkewedT":
        return cls(mean, cov, np.zeros(len(mean)), np.zeros(cov.shape))

    @cached_property
    def _shape(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        sds = np.sqrt(self.cov.diagonal())
        factor = np.linalg.cholesky(self.cov / np.outer(sds, sds) + 1e-12 * np.eye(len(sds)))
        return sds, factor, np.linalg.inv(factor)

    @cached_property
    def _generations(self) -> list[np.ndarray]:
        """The coordinates whose spreads vary, in sets that depend on earlier sets alone."""
        depth = np.zeros(len(self.mean), int)
        for j, slopes in enumerate(self.funnel):
            depth[j] = 1 + depth[slopes != 0].max(initial=-1)
        return [np.flatnonzero(depth == own) for own in range(1, depth.max() + 1)]

    def placed(self, z: np.ndarray) -> np.ndarray:
        """The points that standard ones become."""
        sds, factor, _ = self._shape
        z = z.copy()
        for own in self._generations:
            z[:, own] *= np.exp(_log_spreads(z, self.funnel[own]))
        return self.mean + sds * skewed(z @ factor.T, self.skew)

    def standardized(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `placed`, and the log of the volume that `placed` gives to a unit of it."""
        sds, factor, whiten = self._shape
        y, slopes = unskewed((points - self.mean) / sds, self.skew)
        spreads = _log_spreads(z := y @ whiten.T, self.funnel)
        volume = (spreads - np.log(slopes)).sum(axis=1) + np.log(sds * factor.diagonal()).sum()
        return z * np.exp(-spreads), volume

    def drawn(self, u: np.ndarray) -> np.ndarray:
        """Draws, from uniform ones (n, 1 + d). The first picks the twin, and its radius."""
        from scipy.special import gammaincinv, ndtri, stdtrit

        twin, share = u[:, 0] < _TWIN, _stray(u.shape[1] - 1)
        strays = u[:, 1:] < share
        z = np.ascontiguousarray(np.where(strays, u[:, 1:] / share, (u[:, 1:] - share) / (1 - share)))
        z = z.clip(2.0**-33, 1 - 2.0**-33)
        far = z[strays]
        invert_t(degrees_of_freedom(z.shape[1]), z.reshape(-1))
        z[strays] = _STRAY_WIDTH * stdtrit(_TWIN_DF, far)
        radius = np.sqrt(_TWIN_DF / 2 / gammaincinv(_TWIN_DF / 2, u[twin, :1] / _TWIN))
        z[twin] = _TWIN_WIDTH * radius * ndtri(u[twin, 1:])
        return self.placed(z)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        (z, volume), dim = self.standardized(points), len(self.mean)
        near = log(1 - _stray(dim)) + _log_t(z * z, degrees_of_freedom(dim), 1)
        far = log(_stray(dim) / _STRAY_WIDTH) + _log_t((z / _STRAY_WIDTH) ** 2, _TWIN_DF, 1)
        main = (far + np.log1p(np.exp(near - far))).sum(axis=1)
        twin = _log_t((z * z).sum(axis=1) / _TWIN_WIDTH**2, _TWIN_DF, dim) - dim * log(_TWIN_WIDTH)
        return np.logaddexp(log(1 - _TWIN) + main, log(_TWIN) + twin) - volume

    def normal_log_density(self, points: np.ndarray) -> np.ndarray:
        """That of standard normal points, once they are `placed`."""
        z, volume = self.standardized(points)
        return -0.5 * (z * z + log(2 * pi)).sum(axis=1) - volume

    def fitted(self, points: np.ndarray, weights: np.ndarray, worth: float = np.inf) -> "SkewedT":
        """Each kind of moment moves toward that of the draws as far as its change stands out from noise.

        Draws from chains are `worth` fewer independent ones than their weights show.
        """
        size, dim = min(effective_size(weights), worth), len(self.mean)
        if size < 4:
            return self
        (sds, factor, whiten), weights = self._shape, weights / weights.sum()
        z, root = ((points - self.mean) / sds) @ whiten.T, sds[:, None] * factor
        shift = weights @ z
        z -= shift
        change, apart = (z.T * weights) @ z - np.eye(dim), ~np.eye(dim, dtype=bool)
        variances = 1 + np.maximum(
            _shrunk(change.diagonal(), 2 / size), 0.7 * change.diagonal()
        )  # too wide is safer
        own = np.sqrt(np.maximum(1 + change.diagonal(), 1e-300))
        correlations = np.eye(dim)
        correlations[apart] = _shrunk((change / np.outer(own, own))[apart], 1 / size) * size / (size + 2)
        spread = np.sqrt(variances.clip(0.03, 30))
        cov = root @ (correlations * np.outer(spread, spread)) @ root.T
        scores = (z @ root.T / np.sqrt(cov.diagonal())).clip(-5, 5)
        skew = (weights @ (scores * scores * scores) / SKEWNESS).clip(-MOST_SKEW, MOST_SKEW)
        skew = self.skew + _shrunk(skew - self.skew, 6 / SKEWNESS**2 / size)
        found = SkewedT(self.mean + root @ _shrunk(shift, 1 / size), 0.5 * (cov + cov.T), skew, 0 * cov)
        z = found.standardized(points)[0].clip(-_REACH, _REACH)
        slopes = np.tril((((z * z - 1) / 2).T * weights) @ z, -1)
        clear = slopes**2 * size > np.log(dim)  # few pairs have any, so only those that stand out
        return replace(found, funnel=(_STEEPER * slopes * clear).clip(-_MOST_FUNNEL, _MOST_FUNNEL))


def _stray(dim: int) -> float:
    """The chance that one coordinate strays far by itself, as the log of an sd that may be 0 does."""
    return 0.15 / (dim + 2)


def _log_t(squares: np.ndarray, df: float, dim: int) -> np.ndarray:
    constant = lgamma((df + dim) / 2) - lgamma(df / 2) - dim / 2 * log(df * pi)
    return constant - (df + dim) / 2 * np.log1p(squares / df)


def _log_spreads(z: np.ndarray, funnel: np.ndarray) -> np.ndarray:
    return z.clip(-_REACH, _REACH) @ funnel.T - (funnel * funnel).sum(axis=-1)


def _shrunk(changes: np.ndarray, noise: float) -> np.ndarray:
    """James and Stein's rule, for changes that each have the variance `noise`."""
    return changes * max(1 - noise * changes.size / max(changes @ changes, 1e-300), 0.1)


@dataclass(frozen=True, eq=False)
class SkewedMixture:
    parts: tuple[SkewedT, ...]
    shares: np.ndarray

    @classmethod
    def of(cls, parts: list[SkewedT], mass: np.ndarray) -> "SkewedMixture":
        """A part with little mass gets more than its share, so that its mass comes to be known."""
        kept = np.flatnonzero(mass > _NEGLIGIBLE * mass.sum())
        shares = np.maximum(mass[kept] / mass.sum(), _LEAST_SHARE)
        return cls(tuple(parts[k] for k in kept), shares / shares.sum())

    def draw(self, count: int, groups: int, key: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Independent groups of Sobol points, their log density, and the part that is densest at each."""
        u = uniforms(np.array([key], np.uint64), len(self.parts[0].mean) + 2, count, groups, True)[0].T
        points, source = np.empty(u[:, 2:].shape), np.searchsorted(self.shares.cumsum()[:-1], u[:, 0])
        for k, part in enumerate(self.parts):
            points[source == k] = part.drawn(u[source == k, 1:])
        terms = self._terms(points)
        return points, np.logaddexp.reduce(terms), terms.argmax(axis=0)

    def _terms(self, points: np.ndarray) -> np.ndarray:
        return np.log(self.shares)[:, None] + [part.log_density(points) for part in self.parts]

    def labels(self, points: np.ndarray) -> np.ndarray:
        """The part that is densest at each point."""
        return self._terms(points).argmax(axis=0) if len(self.parts) > 1 else np.zeros(len(points), int)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self._terms(points))

    def fitted(self, points: np.ndarray, weights: np.ndarray, steps: int = 3) -> "SkewedMixture":
        """By steps of EM."""
        found = self
        for _ in range(steps if len(self.parts) > 1 else 1):
            terms = found._terms(points)
            own = np.exp(terms - np.logaddexp.reduce(terms)) * weights
            parts = [part.fitted(points, w) for part, w in zip(found.parts, own, strict=True)]
            found = SkewedMixture.of(parts, own.sum(axis=1))
        return found

    def grown(self, points: np.ndarray, weights: np.ndarray, log_target: np.ndarray) -> "SkewedMixture":
        """With one more part where this one is too thin, if that gains more than fitting to noise would."""
        size, dim = effective_size(weights), points.shape[1]
        if len(self.parts) >= _MOST_PARTS or size < 8 * dim * (len(self.parts) + 1):
            return self
        terms, weights = self._terms(points), weights / weights.sum()
        before = np.logaddexp.reduce(terms)
        lack = weights * relative(log_target - before)
        # The points around the worst one, since others that are as bad may lie on the far side.
        parent = self.parts[terms[:, lack.argmax()].argmax()]
        z = parent.standardized(points)[0]
        near = np.exp(-0.5 * ((z - z[lack.argmax()]) ** 2).sum(axis=1) / (1 + dim / 4)) * np.sqrt(
            lack * weights
        )
        new = SkewedT.plain(near @ points / near.sum(), 0.7 * parent.cov)
        larger = SkewedMixture.of([*self.parts, new], np.append(self.shares, 0.2)).fitted(points, weights, 8)
        gain = weights @ (larger.log_density(points) - before)
        return larger if gain > 0.01 + dim * (dim + 5) / 4 / size else self
