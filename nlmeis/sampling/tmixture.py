"""Defensive mixtures with t tails, one for each of many integrals.

A component is an affine image of independent Student t variables, each with its own skew. Unlike a
multivariate t, that keeps the structure of Sobol points, and with an odd df its density needs no exp or log.
Every mixture also gives a fixed share to the standard component (centre 0, identity factor), which bounds the
weights of any bounded function times the standard normal density.
"""

from dataclasses import dataclass
from functools import cached_property
from math import lgamma, log, pi

import numba.extending
import numpy as np

from ..cache import jit
from .hyperbola import MOST_SKEW, SKEWNESS, skewed, unskewed
from .quantiles import invert_t
from .streams import branch, group_bounds, uniforms

DEFENSIVE_SHARE = 1 / 64
_TILE = 256
_PROBE = 3**0.5  # in sds: the outer nodes of a three-point Gauss rule
_AXIS_INERTIA = 40.0  # the draws that tell an axis's own spread and skew as well as its mode does


def triangular(factors: np.ndarray) -> np.ndarray:
    """The Cholesky factors of factors @ factors', without the loss of digits in forming that product."""
    lower = np.asarray(np.linalg.qr(factors.mT, mode="r")).mT
    return lower * np.copysign(1.0, lower.diagonal(axis1=-2, axis2=-1))[..., None, :]


@numba.extending.register_jitable
def _doublings(dim: int) -> int:
    """Of df + 1, from 12. Heavy tails cost each axis a share of the draws, so many axes get lighter ones."""
    return int(dim > 10) + int(dim > 40)


@numba.extending.register_jitable
def degrees_of_freedom(dim: int) -> int:
    return 12 * 2 ** _doublings(dim) - 1


def _width(dim: int) -> float:
    """The t scale for a target of sd 1. Extra width guards the tails, but its cost multiplies over axes."""
    return 1 - 0.44 / degrees_of_freedom(dim) + 0.11 * min(1.0, 4 / max(dim, 1))


@dataclass(frozen=True)
class TMixtures:
    """Components are stored flat: mixture i has those from start[i] up to start[i + 1]."""

    start: np.ndarray
    share: np.ndarray  # sums to 1 - DEFENSIVE_SHARE in each mixture
    center: np.ndarray
    factor: np.ndarray  # lower triangular
    skew: np.ndarray  # along its columns

    @classmethod
    def of(
        cls,
        owner: np.ndarray,
        mass: np.ndarray,
        center: np.ndarray,
        cov: np.ndarray,
        skew: np.ndarray | None = None,
    ) -> "TMixtures":
        """Mixtures that cover normal pieces. `owner` is sorted, and names every mixture at least once."""
        sizes = np.bincount(owner)
        start = np.concatenate([[0], np.cumsum(sizes)])
        # Whole numbers of draws per component add no noise, and a small mode still gets some.
        grain = (2 ** np.ceil(np.log2(np.maximum(4 * sizes, 1 / DEFENSIVE_SHARE))))[owner]
        spare = grain * (1 - DEFENSIVE_SHARE) - sizes[owner]
        cumulative = np.cumsum(np.round(2**40 * mass / np.bincount(owner, mass)[owner]).astype(np.int64))
        before = np.concatenate([[0], cumulative[:-1]])
        edges = np.round((np.stack([before, cumulative]) - before[start[owner]]) / 2**40 * spare)
        share, factor = (1 + edges[1] - edges[0]) / grain, _width(center.shape[1]) * np.linalg.cholesky(cov)
        return cls(start, share, center, factor, np.zeros(center.shape) if skew is None else skew)

    @cached_property
    def owner(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.start) - 1), np.diff(self.start))

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, ...]:
        """Start, centre, inverse factor, skew and height, with the standard component appended."""
        dim = self.center.shape[1]
        share = np.append(self.share, DEFENSIVE_SHARE)
        center, skew = (np.concatenate([x, np.zeros((1, dim))]) for x in (self.center, self.skew))
        factor = np.concatenate([self.factor, np.eye(dim)[None]])
        height = share / factor.diagonal(axis1=1, axis2=2).prod(axis=1)
        return self.start, center, np.linalg.inv(factor), skew, height

    def draw(
        self, index: np.ndarray, keys: np.ndarray, draws: int, groups: int, qmc: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Points (index, d, draws) from the mixtures `index`, and their log densities.

        Each group shares its draws out among the components, and the denominator is the whole mixture.
        """
        points = self.points(index, keys, draws, groups, qmc)
        return points, self.log_density(index, points)

    def points(
        self, index: np.ndarray, keys: np.ndarray, draws: int, groups: int, qmc: bool = True
    ) -> np.ndarray:
        bounds = group_bounds(draws, groups)
        points = uniforms(keys, self.center.shape[1], draws, groups, qmc)
        offsets = uniforms(branch(keys, 0), 1, len(bounds) - 1, 1, False)
        invert_t(degrees_of_freedom(self.center.shape[1]), points.reshape(-1))
        _place(index, bounds, offsets, self.start, self.share, self.center, self.factor, self.skew, points)
        return points

    def log_density(self, index: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The log density of the mixtures `index` at `points` (index, d, draws)."""
        density = np.zeros((len(index), points.shape[2]))
        _mixture_density(index, *self._arrays, points, density)
        df = degrees_of_freedom(points.shape[1])
        return np.log(density) + points.shape[1] * (lgamma((df + 1) / 2) - lgamma(df / 2) - log(df * pi) / 2)

    def refit(
        self, index: np.ndarray, points: np.ndarray, weights: np.ndarray, inertia: float, skews: bool = False
    ) -> "TMixtures":
        """The mixtures `index` after one EM step toward weighted points.

        Each old component keeps its shape as if that came from `inertia` draws, and its centre as if from the
        root of that, so one that few points reach hardly moves. Fewer draws tell each axis's own spread and
        skew, whose misfits multiply over many axes.
        """
        old, dim, density = self.take(index), points.shape[1], np.zeros(weights.shape)
        _mixture_density(np.arange(len(index)), *old._arrays, points, density)
        sums = np.zeros((len(old.share), dim + 1, dim + 1))
        cubes, squares = np.zeros(old.center.shape), np.zeros(len(old.share))
        _moments(*old._arrays, points, weights / density, sums, cubes, squares)
        mass = sums[:, :1, 0] + 1e-100
        effective, sums = mass**2 / (squares[:, None] + 1e-100), sums / mass[:, None]
        trust, own = (effective / (effective + x) for x in (inertia, min(inertia, _AXIS_INERTIA)))
        # All in the old components' own coordinates.
        shift, before = sums[:, 0, 1:], _width(dim) ** -2
        seen = sums[:, 1:, 1:] - shift[:, :, None] * shift[:, None, :]
        variances = np.maximum(seen.diagonal(0, 1, 2), 1e-12)
        rest = (own - trust) * variances + (1 - own) * before
        cov = old.factor @ (trust[..., None] * seen + rest[..., None] * np.eye(dim)) @ old.factor.mT
        skew = (cubes / mass - shift * (3 * variances + shift * shift)) / (SKEWNESS * variances**1.5)
        skew = old.skew + skews * own * (skew.clip(-MOST_SKEW, MOST_SKEW) - old.skew)
        shift = (old.factor @ shift[..., None])[..., 0] * effective / (effective + inertia**0.5)
        return TMixtures.of(old.owner, mass[:, 0], old.center + shift, cov, skew)

    def probes(self, axes: np.ndarray) -> np.ndarray:
        """Each component's centre, and points up and then down these of its axes (components, d, points)."""
        ways = self.factor[..., axes] * (_PROBE / _width(self.center.shape[1]))
        return self.center[..., None] + np.concatenate([0 * ways[..., :1], ways, -ways], axis=2)

    def shaped(self, axes: np.ndarray, heights: np.ndarray) -> "TMixtures":
        """For components at modes: with the spreads and skews that log densities at the `probes` show."""
        falls = np.nan_to_num(heights[:, :1] - heights[:, 1:], nan=_PROBE**2 / 2)
        up, down = np.split((_PROBE / np.sqrt(2 * np.maximum(falls, 1e-9))).clip(0.5, 2.0), 2, axis=1)
        # A cubic term in the log density parts the two sides by a third of the probe times the skewness.
        skewness, factor, skew = 6 / _PROBE * (up - down) / (up + down), self.factor.copy(), self.skew.copy()
        factor[..., axes] *= (up + down)[:, None] / 2
        skew[:, axes] = (skewness / SKEWNESS).clip(-MOST_SKEW, MOST_SKEW)
        center = self.center + (factor[..., axes] @ (SKEWNESS / 2 * skew[:, axes, None]))[..., 0]
        return TMixtures(self.start, self.share, center, factor, skew)

    def covariance(self) -> np.ndarray:
        """The covariance of the normal piece that each component covers."""
        return self.factor @ self.factor.mT / _width(self.center.shape[1]) ** 2

    def moved(self, offset: np.ndarray, matrix: np.ndarray) -> "TMixtures":
        """Each mixture carried along its own map, x -> offset + matrix x."""
        offset, matrix = offset[self.owner], matrix[self.owner]
        center = offset + (matrix @ self.center[..., None])[..., 0]
        return TMixtures(self.start, self.share, center, triangular(matrix @ self.factor), self.skew)

    def take(self, index: np.ndarray) -> "TMixtures":
        sizes = np.diff(self.start)[index]
        start = np.concatenate([[0], np.cumsum(sizes)])
        kept = np.repeat(self.start[index] - start[:-1], sizes) + np.arange(start[-1])
        return TMixtures(start, self.share[kept], self.center[kept], self.factor[kept], self.skew[kept])

    def replaced(self, index: np.ndarray, *others: "TMixtures") -> "TMixtures":
        """These mixtures, with those of `others` in the places `index`."""
        parts = self, *others
        both = TMixtures(
            np.cumsum(np.concatenate([[0], *(np.diff(part.start) for part in parts)])),
            np.concatenate([part.share for part in parts]),
            np.concatenate([part.center for part in parts]),
            np.concatenate([part.factor for part in parts]),
            np.concatenate([part.skew for part in parts]),
        )
        order = np.arange(len(self.start) - 1)
        order[index] = len(order) + np.arange(len(index))
        return both.take(order)


@jit(fastmath=True)
def _place(
    index: np.ndarray,
    bounds: np.ndarray,
    offsets: np.ndarray,
    start: np.ndarray,
    share: np.ndarray,
    center: np.ndarray,
    factor: np.ndarray,
    skew: np.ndarray,
    points: np.ndarray,
) -> None:
    """Move standard t points onto the components, in runs chosen by systematic sampling."""
    dim = points.shape[1]
    for task in range(len(index)):
        for group in range(len(bounds) - 1):
            low, size, cumulative = bounds[group], bounds[group + 1] - bounds[group], 0.0
            for k in range(start[index[task]], start[index[task] + 1]):
                cumulative += share[k]
                high = bounds[group] + int(size * cumulative + offsets[task, 0, group])
                for a in range(dim):
                    target, own = points[task, a, low:high], skew[k, a]
                    for i in range(len(target) if own else 0):
                        target[i] = skewed(target[i], own)
                for a in range(dim - 1, -1, -1):  # last first, so that it can be done in place
                    target, origin, slope = points[task, a, low:high], center[k, a], factor[k, a, a]
                    for i in range(len(target)):
                        target[i] = origin + slope * target[i]
                    for b in range(a):
                        source, slope = points[task, b, low:high], factor[k, a, b]
                        for i in range(len(target)):
                            target[i] += slope * source[i]
                low = high


@jit(fastmath={"contract", "arcp"}, error_model="numpy")
def _add_density(
    center: np.ndarray,
    inverse: np.ndarray,
    skew: np.ndarray,
    height: float,
    points: np.ndarray,
    low: int,
    work: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add one component's density to `total`, for the points from `low` on. `work` is left with the points in
    its own coordinates, from the third row on."""
    product, slopes, size, narrow = work[0], work[1], len(total), 1 / degrees_of_freedom(len(center))
    for i in range(size):
        product[i] = 1.0
    for i in range(size):
        slopes[i] = height
    for a in range(len(center)):
        x, origin = work[2 + a], 0.0
        for b in range(a + 1):
            origin -= inverse[a, b] * center[b]
        source, slope = points[a, low:], inverse[a, a]
        for i in range(size):
            x[i] = origin + slope * source[i]
        for b in range(0, a, 2):  # two at a time halves the stores
            first, second, slope = points[b, low:], points[b + 1, low:], inverse[a, b]
            other = inverse[a, b + 1] if b + 1 < a else 0.0
            for i in range(size):
                x[i] += slope * first[i] + other * second[i]
        own = skew[a]
        if own != 0:
            for i in range(size):
                t, slope = unskewed(x[i], own)
                product[i] *= 1.0 + narrow * t * t
                slopes[i] *= slope
        else:
            for i in range(size):
                product[i] *= 1.0 + narrow * x[i] * x[i]
    for _ in range(_doublings(len(center))):  # these and the sixth power below make the power (df + 1) / 2
        for i in range(size):
            product[i] *= product[i]
    for i in range(size):
        cube = product[i] * product[i] * product[i]
        total[i] += slopes[i] / (cube * cube)


@jit()
def _mixture_density(
    index: np.ndarray,
    start: np.ndarray,
    center: np.ndarray,
    inverse: np.ndarray,
    skew: np.ndarray,
    height: np.ndarray,
    points: np.ndarray,
    density: np.ndarray,
) -> None:
    work = np.empty((2 + points.shape[1], _TILE))
    for task in range(len(index)):
        for low in range(0, points.shape[2], _TILE):
            for position in range(start[index[task]], start[index[task] + 1] + 1):
                k = position if position < start[index[task] + 1] else len(height) - 1
                total = density[task, low : low + _TILE]
                _add_density(center[k], inverse[k], skew[k], height[k], points[task], low, work, total)


@jit(fastmath=True)
def _moments(
    start: np.ndarray,
    center: np.ndarray,
    inverse: np.ndarray,
    skew: np.ndarray,
    height: np.ndarray,
    points: np.ndarray,
    scaled_weights: np.ndarray,
    sums: np.ndarray,
    cubes: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Weighted sums over each component's part of the points, in its own coordinates x: of (1, x) times its
    transpose, and of x cubed."""
    dim = points.shape[1]
    work, parts = np.empty((2 + dim, _TILE)), np.empty(_TILE)
    terms = work[1:]
    for task in range(len(start) - 1):
        for low in range(0, points.shape[2], _TILE):
            weights = scaled_weights[task, low : low + _TILE]
            part = parts[: len(weights)]
            for k in range(start[task], start[task + 1]):
                for i in range(len(part)):
                    part[i] = 0.0
                _add_density(center[k], inverse[k], skew[k], height[k], points[task], low, work, part)
                total = 0.0
                for i in range(len(part)):
                    part[i] = max(part[i] * weights[i], 1e-120)
                    terms[0, i] = 1.0
                    total += part[i] * part[i]
                squares[k] += total
                for a in range(dim):
                    x, total = terms[a + 1], 0.0
                    for i in range(len(part)):
                        total += part[i] * x[i] * x[i] * x[i]
                    cubes[k, a] += total
                for a in range(dim + 1):
                    for b in range(a + 1):
                        total = 0.0
                        for i in range(len(part)):
                            total += part[i] * terms[a, i] * terms[b, i]
                        sums[k, a, b] += total
                        sums[k, b, a] = sums[k, a, b]
