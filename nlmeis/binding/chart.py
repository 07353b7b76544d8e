"""Coordinates around one point, in which the optimizer steps and derivatives are taken.

They are the model's own coordinates, except in a block of effects whose covariance is wholly free. There the
factor C becomes C Q L: Q turns to the directions that the data inform best first, and the triangular L starts
as the identity. A singular block is then an ordinary maximum, with zeros at the end of L's diagonal, and no
linear change of the effects (such as another origin of time) changes the problem.
"""

from functools import cached_property

import numpy as np

from ..sampling.modes import directions, hessian_from
from ..sampling.tmixture import triangular
from .coordinates import Coordinates

# The information that all subjects together keep on any direction of z. It costs at most half as much in log
# likelihood, and keeps the covariance invertible and its differences above rounding.
_LEAST_INFORMATION = 1e-4
_MOST_GROWTH = 100.0  # of an sd that is too small to matter, in one step
_ANGLE_MARGIN = 1e-3  # from a right angle, in a block with fixed entries
_STEP = 1e-4  # of differences in such a block's angles, and relative in its sds


class Chart:
    """`informed` is the mean of I - Cov(z | data) over the subjects. `typical` are the parameters' sizes."""

    def __init__(
        self,
        coordinates: Coordinates,
        x: np.ndarray,
        informed: np.ndarray,
        subjects: int,
        typical: np.ndarray,
    ) -> None:
        self.coordinates, self.x, self.subjects, self.informed = coordinates, x, subjects, informed
        self.factor = coordinates.cholesky(x, invertible=True)
        centre, lower, upper = x.copy(), coordinates.lower.copy(), coordinates.upper.copy()
        size = np.maximum(np.abs(x), typical)
        # For each sd: the information on its effect, whatever the others are.
        information = np.zeros(len(x))
        np.add.at(information, coordinates.sd_places, np.diag(informed))
        self._sds = np.flatnonzero(
            np.bincount(coordinates.sd_places, minlength=len(x)) * coordinates.mirrored
        )
        self._least_sds = x[self._sds] * self._floor(information[self._sds])
        large = np.full(len(x), np.inf)
        np.minimum.at(large, coordinates.sd_places, coordinates.large_sds)
        size[self._sds] = x[self._sds] * _growth(information[self._sds], (large / x)[self._sds])
        self._blocks, self._informed = [], []
        for effects, places in coordinates.free_blocks:
            values, turn = np.linalg.eigh(-informed[np.ix_(effects, effects)])
            rows, columns = np.tril_indices(len(effects))
            own = places[rows, columns]
            loadings = np.abs(self.factor[np.ix_(effects, effects)] @ turn)
            most = (coordinates.large_sds[effects, None] / loadings).min(axis=0)
            centre[own], size[own] = rows == columns, _growth(-values, most)[rows]
            lower[own], upper[own] = np.where(rows == columns, 0.0, -np.inf), np.inf
            self._informed.append(-values)
            self._blocks.append((effects, places, turn, self._floor(-values)))
        free = coordinates.free
        self.centre, self.lower, self.upper = centre[free], lower[free], upper[free]
        self.size, self.mirrored = np.minimum(size, upper - lower)[free], coordinates.mirrored[free]
        plain = coordinates.is_angle.copy()  # what moves the covariance outside the free blocks
        plain[coordinates.sd_places] = True
        for _, places in coordinates.free_blocks:
            plain[places] = False
        self._plain = free[plain[free]]
        self.guessed = (np.abs(x) <= 2 * typical)[free] & ~self.mirrored

    def _floor(self, information: np.ndarray) -> np.ndarray:
        """The share of its size to which a direction may shrink."""
        return np.sqrt(_LEAST_INFORMATION / np.maximum(self.subjects * information, _LEAST_INFORMATION))

    def moved(self, to: np.ndarray) -> np.ndarray:
        """The model's coordinates of the point that has these here."""
        coordinates, x = self.coordinates, self.x.copy()
        x[coordinates.free] = to
        found = []
        for effects, places, turn, floor in self._blocks:
            left, sizes, _ = np.linalg.svd(np.tril(x[places]) / floor[:, None])
            factor = self.factor[np.ix_(effects, effects)] @ (turn * floor) @ (left * np.maximum(sizes, 1.0))
            found.append((places, _sds_and_angles(triangular(factor))))
            x[places] = self.x[places]
        x = coordinates.folded(x)
        x[self._sds] = np.maximum(x[self._sds], self._least_sds)
        x[coordinates.angles] = x[coordinates.angles].clip(
            _ANGLE_MARGIN - np.pi / 2, np.pi / 2 - _ANGLE_MARGIN
        )
        for places, values in found:
            x[places] = values
        return x

    def of(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `moved`."""
        to = x.copy()
        for effects, places, turn, _ in self._blocks:
            block = np.ix_(effects, effects)
            lower = triangular(
                turn.T @ np.linalg.solve(self.factor[block], self.coordinates.cholesky(x)[block])
            )
            to[places] = lower + np.tril(lower, -1).T
        return to[self.coordinates.free]

    @cached_property
    def slots(self) -> np.ndarray:
        """The coordinates that move the covariance: first those outside the free blocks."""
        inside = [places[np.tril_indices(len(places))] for _, places, _, _ in self._blocks]
        return np.searchsorted(self.coordinates.free, np.concatenate([self._plain, *inside]))

    @cached_property
    def _plain_steps(self) -> np.ndarray:
        return _STEP * np.where(self.coordinates.is_angle, 1.0, self.x)[self._plain]

    def _plain_stretches(self, moves: np.ndarray) -> np.ndarray:
        x = np.tile(self.x, (len(moves), 1))
        x[:, self._plain] += moves
        return np.linalg.solve(self.factor, self.coordinates.cholesky(x, invertible=True) - self.factor)

    @cached_property
    def stretches(self) -> np.ndarray:
        """For each slot, the D for which the factor changes by C D."""
        steps = np.diag(self._plain_steps)
        up, down = self._plain_stretches(np.vstack([steps, -steps])).reshape(
            2, len(steps), *self.factor.shape
        )
        found = [(up - down) / (2 * self._plain_steps[:, None, None])]
        for effects, _, turn, _ in self._blocks:
            rows, columns = np.tril_indices(len(effects))
            found.append(np.zeros((len(rows), *self.factor.shape)))
            found[-1][:, effects[:, None], effects] = turn.T[rows, :, None] * turn.T[columns, None]
        return np.concatenate(found)

    def stretched(self, moves: np.ndarray) -> np.ndarray:
        """The whole D of each of some finite `moves` (n, slots)."""
        plain = len(self._plain)
        return self._plain_stretches(moves[:, :plain]) + np.tensordot(
            moves[:, plain:], self.stretches[plain:], 1
        )

    def values(self, moves: np.ndarray) -> np.ndarray:
        """The parameters on the user's scale after small `moves` (n, coordinates), smoothly."""
        coordinates, x, plain = self.coordinates, np.tile(self.x, (len(moves), 1)), len(self._plain)
        x[:, coordinates.free] += moves
        values = coordinates.values(x) if coordinates.angles else x
        for effects, places, _, _ in self._blocks:
            stretch = np.tensordot(moves[:, self.slots[plain:]], self.stretches[plain:], 1)
            rows = self.factor[effects] + self.factor[effects] @ stretch
            sds = np.linalg.norm(rows, axis=2)
            values[:, places] = rows @ rows.mT / (sds[:, :, None] * sds[:, None])
            values[:, np.diag(places)] = sds
        return values

    def curvature(self, gradient: np.ndarray) -> np.ndarray:
        """What a Hessian over the slots owes to the factor's being curved in angles. `gradient` is in D."""
        hessian, count = np.zeros((len(self.slots),) * 2), len(self._plain)
        if self.coordinates.is_angle[self._plain].any():
            moves = directions(count) * self._plain_steps
            bends = np.tensordot(self._plain_stretches(moves) + self._plain_stretches(-moves), gradient)
            hessian[:count, :count] = hessian_from(bends, count) / np.outer(*[self._plain_steps] * 2)
        return hessian

    def jacobian(self) -> np.ndarray:
        """How the free parameters, on the user's scale, change with these coordinates."""
        coordinates, factor = self.coordinates, self.factor
        sds = np.linalg.norm(factor, axis=1)
        rows = factor / sds[:, None]
        change = rows @ (self.stretches + self.stretches.mT) @ rows.T  # of the covariance, over the sds
        growth, (first, second, places) = 0.5 * change.diagonal(0, 1, 2), coordinates.pairs.T
        columns = np.zeros((len(self.x), len(self.slots)))
        columns[coordinates.sd_places] = (growth * sds).T
        correlations = (rows[first] * rows[second]).sum(axis=1)
        columns[places] = (change[:, first, second] - correlations * (growth[:, first] + growth[:, second])).T
        jacobian = np.eye(len(self.centre))
        jacobian[:, self.slots] = columns[coordinates.free]
        return jacobian

    def kept(self, lost: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each free block that has a `lost` coordinate on its diagonal: its effects, the places of its
        parameters, and its factor without those columns, in units of the sds."""
        found = []
        for effects, places, turn, _ in self._blocks:
            gone = lost[np.searchsorted(self.coordinates.free, np.diag(places))]
            factor = self.factor[np.ix_(effects, effects)] / self.x[np.diag(places), None]
            found += [(effects, places, factor @ turn[:, ~gone])] if gone.any() else []
        return found

    def unconstrained(self, covariance: np.ndarray, information: np.ndarray, lost: np.ndarray) -> np.ndarray:
        """The estimates' covariance without the assumption that the effects' is as singular as its estimate.

        The boundary adds the curvature of a `lost` direction's sd to each coordinate in its row of L. The
        data alone give those about the information of a normal approximation.
        """
        added = np.zeros(covariance.shape)
        for (_, places, _, _), informed in zip(self._blocks, self._informed, strict=True):
            slots = np.searchsorted(self.coordinates.free, places)
            for row in np.flatnonzero(lost[np.diag(slots)] & (informed > 0)):
                boundary = max(information[slots[row, row], slots[row, row]], 0.0)
                for column, j in enumerate(slots[row, : row + 1]):
                    own = self.subjects * informed[row] * informed[column] * (1 + (row == column))
                    follows = covariance[j, j] > 0 and not lost[slots[column, column]]
                    way = covariance[j] / covariance[j, j] if follows else np.arange(len(lost)) == j
                    added += np.outer(way, way) * boundary / (own * (own + boundary))
        return covariance + added


def _growth(information: np.ndarray, most: np.ndarray) -> np.ndarray:
    """The factor that would make a direction matter. On a plateau, information is no guide to it."""
    return np.minimum(np.maximum(information, _MOST_GROWTH**-2) ** -0.5, np.maximum(most, 1.0))


def _sds_and_angles(factor: np.ndarray) -> np.ndarray:
    """A symmetric matrix with a Cholesky factor's sds on its diagonal, and its angles elsewhere."""
    tails = np.sqrt(np.cumsum(factor[:, ::-1] ** 2, axis=1))[:, ::-1]
    angles = np.tril(np.arctan2(factor, np.roll(tails, -1, axis=1)), -1)
    return angles + angles.T + np.diag(tails[:, 0])
