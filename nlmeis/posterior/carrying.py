"""A subject's draws, made for one population, carried to another by an affine map.

It is the rule of `estimation.integrals.plan.moved`, compiled for many sets of parameters at once: where the
data are firm, draws keep the individual's parameters, and where they say nothing, draws keep z.
"""

from math import log, pi
from typing import NamedTuple

import numba
import numpy as np

from ..cache import jit
from ..estimation.integrals.plan import with_prior
from ..sampling.streams import branch, uniforms
from ..sampling.tmixture import TMixtures


class Carrier(NamedTuple):
    """For some units and points. The first three fields are each unit's, in the old z."""

    proposals: TMixtures
    modes: np.ndarray
    stiffness: np.ndarray  # the data's information
    pull: np.ndarray  # (points, units, d): the slope of log h where the new z is 0
    stretch: np.ndarray  # at each point, the old z is this times the new
    firmness: np.ndarray  # and the information is so many times the old
    factors: np.ndarray  # and the effects are this times the new z

    def draw(
        self, points: np.ndarray, units: np.ndarray, keys: np.ndarray, draws: int, inputs: np.ndarray
    ) -> np.ndarray:
        """Add effects to the last of `inputs` (units, inputs, points x `in_all(draws)`). Gives the log of
        their density over the population's, (units, points, all draws).

        The further draws are from each point's own population. As that widens, it finds mass that the anchor
        never had, such as on a plateau of the likelihood.
        """
        from scipy.special import ndtri

        dim = self.modes.shape[1]
        z, count = np.empty((len(units), dim, len(points), in_all(draws))), in_all(draws)
        z[..., :draws] = self.proposals.points(units, keys, draws * len(points), len(points)).reshape(
            *z.shape[:3], -1
        )
        further = uniforms(branch(keys, 1), dim, (count - draws) * len(points), 1, False)
        z[..., draws:] = ndtri(further).reshape(*z.shape[:3], -1)
        log_density = self.carry(points, units, z, draws, inputs)
        mixed = np.log(np.exp(np.minimum(log_density, 600.0)) * (draws / count) + (1 - draws / count))
        return np.where(log_density < 600.0, mixed, log_density)

    def carry(
        self, points: np.ndarray, units: np.ndarray, z: np.ndarray, own: int, inputs: np.ndarray
    ) -> np.ndarray:
        """As `draw`, for given z (units, d, points, draws), and with the carried proposal's density alone.

        The first `own` draws are in the old z. The others are in the new, and are replaced by the old.
        """
        shape, dim, count, stiffness = (
            (len(points), len(units)),
            z.shape[1],
            z.shape[3],
            self.stiffness[units],
        )
        matrices, centres, volumes = np.empty((*shape, dim, dim)), np.empty((*shape, dim)), np.empty(shape)
        root, modes = np.linalg.cholesky(with_prior(stiffness)), np.ascontiguousarray(self.modes[units])
        stretch, firmness = self.stretch[points], self.firmness[points]
        pull = firmness[:, None, None] * self.pull[np.ix_(points, units)] @ stretch
        given = stiffness, root, np.linalg.inv(root), pull, stretch, firmness
        _affine_maps(*map(np.ascontiguousarray, given), matrices, centres, volumes, modes, z, own)
        flat = z.reshape(len(units), dim, -1)
        log_density = self.proposals.log_density(units, flat).reshape(len(units), len(points), count)
        _carry(
            flat, modes, matrices, centres, np.ascontiguousarray(self.factors[points]), inputs, log_density
        )
        return log_density - volumes.T[..., None] + 0.5 * log(2 * pi) * dim


def in_all(draws: int) -> int:
    return draws + -(-draws // 8)


@numba.njit(error_model="numpy")
def _product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for a in range(len(out)):
        for b in range(len(out)):
            total = 0.0
            for k in range(len(out)):
                total += left[a, k] * right[k, b]
            out[a, b] = total


@numba.njit(error_model="numpy")
def _inverse_root(matrix: np.ndarray, out: np.ndarray) -> float:
    """The inverse of the Cholesky factor of I + `matrix`, and the log of its determinant."""
    log_determinant = 0.0
    for a in range(len(out)):
        for b in range(a + 1):
            total = matrix[a, b] + (a == b)
            for k in range(b):
                total -= matrix[a, k] * matrix[b, k]
            matrix[a, b] = total / matrix[b, b] if b < a else np.sqrt(max(total, 1.0))
        for b in range(len(out)):
            total = 1.0 * (a == b)
            for k in range(b, a):
                total -= matrix[a, k] * out[k, b]
            out[a, b] = total / matrix[a, a]
        log_determinant -= np.log(matrix[a, a])
    return log_determinant


@numba.njit(error_model="numpy")
def _orthonormalize(rows: np.ndarray) -> None:
    for a in range(len(rows)):
        for b in range(a + 1):
            total = 0.0
            for k in range(len(rows)):
                total += rows[a, k] * rows[b, k]
            for k in range(len(rows)):
                rows[a, k] = rows[a, k] - total * rows[b, k] if b < a else rows[a, k] / np.sqrt(total)


@jit(error_model="numpy")
def _affine_maps(
    stiffness: np.ndarray,
    root: np.ndarray,
    inverse_root: np.ndarray,
    pull: np.ndarray,
    stretch: np.ndarray,
    firmness: np.ndarray,
    matrices: np.ndarray,
    centres: np.ndarray,
    log_determinants: np.ndarray,
    modes: np.ndarray,
    z: np.ndarray,
    own: int,
) -> None:
    """For each point p and unit u, where the mode goes, and the matrix that carries the draws around it.

    `root` is the Cholesky factor of I + `stiffness`, and `pull` is a slope in the new z. The draws in `z`
    beyond the anchor's `own` are new z, and are replaced by what the map carries there.
    """
    dim = root.shape[1]
    held, first, second, after = np.empty((4, dim, dim))
    back, turned = np.empty((2, dim))
    for p in range(len(stretch)):
        for u in range(len(root)):
            _product(stretch[p].T, stiffness[u], held)
            for a in range(dim):
                for b in range(dim):
                    held[a, b] *= firmness[p]
            _product(held, stretch[p], first)
            log_determinants[p, u] = _inverse_root(first, after)
            _product(after.T, after, first)
            for a in range(dim):
                centres[p, u, a] = 0.0
                for b in range(dim):
                    centres[p, u, a] += first[a, b] * pull[p, u, b]
                    held[a, b] += a == b
                log_determinants[p, u] += np.log(root[u, a, a])
            # Of the maps between the two normal approximations, one that is near to the rule.
            _product(held, inverse_root[u].T, first)
            _product(after, first, second)
            _orthonormalize(second)
            _product(after.T, second, first)
            _product(first, root[u].T, matrices[p, u])
            for i in range(own, z.shape[3]):
                for a in range(dim - 1, -1, -1):
                    back[a] = z[u, a, p, i] - centres[p, u, a]
                    for b in range(a + 1, dim):
                        back[a] -= after[b, a] * back[b]
                    back[a] /= after[a, a]
                for a in range(dim):
                    turned[a] = 0.0
                    for b in range(dim):
                        turned[a] += second[b, a] * back[b]
                for a in range(dim):
                    z[u, a, p, i] = modes[u, a]
                    for b in range(a, dim):
                        z[u, a, p, i] += inverse_root[u, b, a] * turned[b]


@jit(fastmath={"contract"})
def _carry(
    points: np.ndarray,
    modes: np.ndarray,
    matrices: np.ndarray,
    centres: np.ndarray,
    factors: np.ndarray,
    inputs: np.ndarray,
    log_density: np.ndarray,
) -> None:
    """Add the effects of `points` to the last `inputs`, and z'z / 2 to `log_density`."""
    dim, draws, first = points.shape[1], log_density.shape[2], inputs.shape[1] - points.shape[1]
    z = np.empty(dim)
    for u in range(len(points)):
        for p in range(len(factors)):
            for i in range(draws):
                for a in range(dim):
                    total = centres[p, u, a]
                    for b in range(dim):
                        total += matrices[p, u, a, b] * (points[u, b, p * draws + i] - modes[u, b])
                    z[a], effect = total, 0.0
                    for b in range(a + 1):
                        effect += factors[p, a, b] * z[b]
                    inputs[u, first + a, p * draws + i] += effect
                    log_density[u, p, i] += 0.5 * total * total
