"""The densities that a prior is made of. Each is of values (..., parameters), and holds numbers alone."""

from dataclasses import dataclass
from functools import cached_property
from math import isqrt, log, pi
from typing import Any

import numpy as np

from ..arguments import positive
from ..errors import ModelError
from ..listing import Listed
from .unbounded import Unbounded

Matrix = tuple[tuple[float, ...], ...]


def as_tuples(values: Any) -> Any:
    """Nested lists or arrays as tuples, which cannot change and can be compared."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    return tuple(map(as_tuples, values)) if isinstance(values, list | tuple) else values


def correlation_matrices(correlations: np.ndarray, size: int, pairs: Any) -> np.ndarray:
    matrices, (first, second) = np.zeros((*correlations.shape[:-1], size, size)), np.reshape(pairs, (-1, 2)).T
    first, second = first.astype(int), second.astype(int)
    matrices[..., first, second] = matrices[..., second, first] = correlations
    return matrices + np.eye(size)


def all_pairs(size: int) -> tuple[tuple[int, int], ...]:
    """In the order of a lower triangle, row by row."""
    return tuple((first, second) for second in range(size) for first in range(second))


@dataclass(frozen=True)
class Marginal:
    """A continuous distribution of scipy.stats, by its name. `arguments` end with loc and scale."""

    family: str
    arguments: tuple[float, ...]

    def __post_init__(self) -> None:
        from scipy import stats

        if not isinstance(getattr(stats, self.family, None), stats.rv_continuous):
            raise ModelError(f"scipy.stats has no continuous distribution {self.family!r}.")

    def call(self, method: str, *args: Any) -> Any:
        from scipy import stats

        with np.errstate(all="ignore"):
            return getattr(getattr(stats, self.family), method)(*args, *self.arguments)

    @cached_property
    def support(self) -> tuple[float, float]:
        return tuple(map(float, self.call("support")))  # type: ignore[return-value]

    @cached_property
    def widths(self) -> np.ndarray:
        return np.diff(self.call("ppf", [0.25, 0.75]))

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        return self.call("logpdf", x[..., 0])

    def mass(self, lower: float, upper: float) -> float:
        if lower <= self.support[0] and self.support[1] <= upper:
            return 1.0
        return float(abs(np.diff(self._tails(lower, upper)[1])[0]))

    def quantiles(self, levels: np.ndarray, lower: float, upper: float) -> np.ndarray:
        """Of the part between these bounds."""
        inverse, (first, last) = self._tails(lower, upper)
        return np.clip(self.call(inverse, first + levels * (last - first)), lower, upper)

    def _tails(self, lower: float, upper: float) -> tuple[str, np.ndarray]:
        """From the end at which the probabilities keep their digits."""
        below = self.call("cdf", [lower, upper])
        return ("ppf", below) if below[0] < 0.5 else ("isf", self.call("sf", [lower, upper]))

    def __str__(self) -> str:
        *shapes, loc, scale = (f"{value:.4g}" for value in self.arguments)
        words = [*shapes, *[f"loc={loc}"] * (loc != "0"), *[f"scale={scale}"] * (scale != "1")]
        return f"{self.family}({', '.join(words)})"


@dataclass(frozen=True)
class JointNormal:
    """Normal on the scale that is unbounded between `lower` and `upper`."""

    mean: tuple[float, ...]
    factor: Matrix  # lower triangular, of the covariance
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    source: str = "multivariate normal"

    @cached_property
    def scale(self) -> Unbounded:
        return Unbounded(np.array(self.lower), np.array(self.upper))

    @cached_property
    def widths(self) -> np.ndarray:
        plain = np.isinf(self.lower) & np.isinf(self.upper)
        return np.where(plain, np.linalg.norm(self.factor, axis=1), np.inf)

    @cached_property
    def _whiten(self) -> np.ndarray:
        return np.linalg.inv(self.factor)

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        z = (self.scale.of(x) - self.mean) @ self._whiten.T
        terms = 0.5 * (z * z + log(2 * pi)) + np.log(np.diag(self.factor)) + self.scale.log_slopes(x)
        return -terms.sum(axis=-1)

    def draw(self, count: int, parameters: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal((count, parameters))
        return self.scale.values(self.mean + z @ np.transpose(self.factor))

    def __str__(self) -> str:
        return self.source


@dataclass(frozen=True)
class LKJ(Listed):
    """A prior for the correlations of a group of effects, in proportion to det(R) ** (eta - 1).

    Parameters
    ----------
    eta : float
        At 1 every correlation matrix is equally likely. Larger values favour small correlations.

    Examples
    --------
    >>> prior = {("cl", "v"): nl.LKJ(2)}
    """

    _unlisted = ("draw", "logpdf")

    eta: float = 2.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "eta", positive("eta", self.eta))

    def _shapes(self, parameters: int) -> tuple[int, np.ndarray]:
        """The number of effects. Each partial correlation is a symmetric beta variable, of these shapes."""
        size = (1 + isqrt(1 + 8 * parameters)) // 2
        return size, np.array([self.eta + (size - 2 - first) / 2 for first, _ in all_pairs(size)])

    def logpdf(self, x: Any) -> np.ndarray:
        """Of the correlations, in the order of a lower triangle, row by row."""
        from scipy.special import betaln

        x = np.asarray(x, float)
        size, shapes = self._shapes(x.shape[-1])
        matrices = np.nan_to_num(correlation_matrices(x, size, all_pairs(size)), nan=2.0)
        values = np.linalg.eigvalsh(matrices)
        constant = ((2 * shapes - 1) * log(2) + betaln(shapes, shapes)).sum()
        density = (self.eta - 1) * np.log(np.maximum(values, 1e-300)).sum(axis=-1) - constant
        return np.where(values[..., 0] > 0, density, -np.inf)

    def draw(self, count: int, parameters: int, rng: np.random.Generator) -> np.ndarray:
        size, shapes = self._shapes(parameters)
        partial, rows = 2 * rng.beta(shapes, shapes, (count, parameters)) - 1, np.zeros((count, size, size))
        rows += np.eye(size)
        for k, (first, second) in enumerate(all_pairs(size)):
            rows[:, second, first] = rows[:, second, second] * partial[:, k]
            rows[:, second, second] *= np.sqrt(1 - partial[:, k] ** 2)
        return (rows @ rows.mT)[:, *np.transpose(all_pairs(size))]

    def __str__(self) -> str:
        return f"LKJ({self.eta:g})"


@dataclass(frozen=True)
class InverseWishart(Listed):
    """NONMEM's prior for a covariance matrix, as a density of its sds and correlations.

    Parameters
    ----------
    df : float
        The scale is `df` x `mode`.
    mode : tuple of tuples
    pairs : tuple of pairs
        The two rows of each correlation; any other is 0.
    bayesian : bool
        With False it is the penalty that NONMEM's maximizing methods use, which is highest at `mode`.

    Examples
    --------
    >>> prior = {("sd_cl",): nl.nonmem.InverseWishart(10, ((0.09,),), (), bayesian=False)}
    """

    _unlisted = ("draw", "logpdf")

    df: float
    mode: Matrix
    pairs: tuple[tuple[int, int], ...]
    bayesian: bool

    def logpdf(self, x: Any) -> np.ndarray:
        from scipy.special import multigammaln

        x, size, scale = np.asarray(x, float), len(self.mode), self.df * np.array(self.mode)
        sds, correlations = x[..., :size], correlation_matrices(x[..., size:], size, self.pairs)
        values, vectors = np.linalg.eigh(np.nan_to_num(correlations, nan=2.0))
        with np.errstate(all="ignore"):
            inverse = (vectors / values[..., None, :]) @ vectors.mT / sds[..., None] / sds[..., None, :]
            log_sds = np.log(sds).sum(axis=-1)
            log_determinant = 2 * log_sds + np.log(values).sum(axis=-1)
            density = -0.5 * (self.df * log_determinant + (scale * inverse).sum(axis=(-2, -1)))
            if self.bayesian:  # with the Jacobian of the sds and correlations
                density = density - 0.5 * (size + 1) * log_determinant + size * (log(2) + log_sds)
            if self.bayesian and self.df > size - 1:
                density += 0.5 * self.df * np.linalg.slogdet(scale / 2)[1] - multigammaln(self.df / 2, size)
        return np.where(np.isnan(density), -np.inf, density)

    def draw(self, count: int, parameters: int, rng: np.random.Generator) -> np.ndarray:
        from scipy import stats

        size = len(self.mode)
        matrices = stats.invwishart.rvs(self.df, self.df * np.array(self.mode), count, rng)
        matrices, (first, second) = matrices.reshape(count, size, size), np.reshape(self.pairs, (-1, 2)).T
        sds, first, second = np.sqrt(matrices.diagonal(0, 1, 2)), first.astype(int), second.astype(int)
        return np.hstack([sds, matrices[:, first, second] / (sds[:, first] * sds[:, second])])

    def __str__(self) -> str:
        sds = ", ".join(f"{value:.3g}" for value in np.sqrt(np.diag(self.mode)))
        return f"inverse Wishart{'' if self.bayesian else ' penalty'}, df {self.df:g}, around sds {sds}"


Density = Marginal | JointNormal | LKJ | InverseWishart
