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

_LANES = 64  # small matrices side by side, along a last axis, so that their arithmetic is in vectors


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
        shape, dim, count = (len(points), len(units)), z.shape[1], z.shape[3]
        stiffness = self.stiffness[units]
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


@numba.njit(error_model="numpy", fastmath={"contract"}, inline="always")
def _dot(left: np.ndarray, a: int, right: np.ndarray, b: int, count: int, total: np.ndarray) -> None:
    """Of the first `count` entries of two rows."""
    for i in range(len(total)):
        total[i] = 0.0
    for k in range(count):
        for i in range(len(total)):
            total[i] += left[a, k, i] * right[b, k, i]


@numba.njit(error_model="numpy", fastmath={"contract"})
def _product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """`left` times the transpose of `right`."""
    for a in range(len(out)):
        for b in range(len(out)):
            for i in range(out.shape[2]):
                out[a, b, i] = 0.0
            for k in range(len(out)):
                for i in range(out.shape[2]):
                    out[a, b, i] += left[a, k, i] * right[b, k, i]


@numba.njit(error_model="numpy", fastmath={"contract"})
def _inverse_root(matrix: np.ndarray, out: np.ndarray, total: np.ndarray) -> None:
    """`matrix` becomes the Cholesky factor of I + `matrix`, and `out` the transpose of its inverse."""
    out[:] = 0.0
    for a in range(len(out)):
        for b in range(a):
            _dot(matrix, a, matrix, b, b, total)
            for i in range(len(total)):
                matrix[a, b, i] = (matrix[a, b, i] - total[i]) / matrix[b, b, i]
        _dot(matrix, a, matrix, a, a, total)
        for i in range(len(total)):
            matrix[a, a, i] = np.sqrt(max(matrix[a, a, i] + 1 - total[i], 1.0))
        for b in range(a + 1):
            _dot(matrix, a, out, b, a, total)
            for i in range(len(total)):
                out[b, a, i] = ((a == b) - total[i]) / matrix[a, a, i]


@numba.njit(error_model="numpy", fastmath={"contract"})
def _orthonormalize(rows: np.ndarray, total: np.ndarray) -> None:
    for a in range(len(rows)):
        for b in range(a):
            _dot(rows, a, rows, b, len(rows), total)
            for k in range(len(rows)):
                for i in range(len(total)):
                    rows[a, k, i] -= total[i] * rows[b, k, i]
        _dot(rows, a, rows, a, len(rows), total)
        for i in range(len(total)):
            total[i] = 1 / np.sqrt(total[i])
        for k in range(len(rows)):
            for i in range(len(total)):
                rows[a, k, i] *= total[i]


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
    dim, pairs = root.shape[1], len(stretch) * len(root)
    lanes = max(min(_LANES, pairs), 1)
    work, (back, turned), total = np.empty((10, dim, dim, lanes)), np.empty((2, dim)), np.empty(lanes)
    wide, firm, before, undone, flipped = work[0], work[1], work[2], work[3], work[4]
    held, first, second, new_root, after = work[5], work[6], work[7], work[8], work[9]
    for start in range(0, pairs, lanes):
        for i in range(lanes):
            p, u = divmod(min(start + i, pairs - 1), len(root))
            for a in range(dim):
                for b in range(dim):
                    wide[a, b, i], firm[a, b, i] = stretch[p, b, a], firmness[p] * stiffness[u, b, a]
                    before[a, b, i], undone[a, b, i] = root[u, a, b], inverse_root[u, a, b]
        _product(wide, firm, held)
        _product(held, wide, new_root)
        _inverse_root(new_root, after, total)
        # Of the maps between the two normal approximations, one that is near to the rule.
        for a in range(dim):
            for i in range(lanes):
                held[a, a, i] += 1
            for b in range(dim):
                for i in range(lanes):
                    flipped[a, b, i] = after[b, a, i]
        _product(undone, held, first)
        _product(flipped, first, second)
        _orthonormalize(second, total)
        _product(before, second, first)
        _product(after, first, held)
        for i in range(min(lanes, pairs - start)):
            p, u = divmod(start + i, len(root))
            log_determinants[p, u] = 0.0
            for a in range(dim):
                log_determinants[p, u] += np.log(root[u, a, a] / new_root[a, a, i])
                back[a] = 0.0
                for b in range(a + 1):
                    back[a] += after[b, a, i] * pull[p, u, b]
            for a in range(dim):
                centre = 0.0
                for b in range(dim):
                    centre += after[a, b, i] * back[b]
                    matrices[p, u, a, b] = held[a, b, i]
                centres[p, u, a] = centre
            for j in range(own, z.shape[3]):
                for a in range(dim):
                    back[a] = 0.0
                    for b in range(a, dim):
                        back[a] += new_root[b, a, i] * (z[u, b, p, j] - centres[p, u, b])
                for a in range(dim):
                    turned[a] = 0.0
                    for b in range(dim):
                        turned[a] += second[b, a, i] * back[b]
                for a in range(dim):
                    z[u, a, p, j] = modes[u, a]
                    for b in range(a, dim):
                        z[u, a, p, j] += inverse_root[u, b, a] * turned[b]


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
