"""The coordinates in which parameters are estimated.

They are the parameters themselves, except that each free correlation becomes the angle whose sine is a
partial correlation. Any angles give a valid matrix, so every constraint is a plain bound.
"""

from itertools import combinations

import numpy as np

from ..errors import ModelError
from ..model.expression import walk
from ..model.specification import Specification, correlation_name
from ..sampling.tmixture import triangular


class Coordinates:
    def __init__(self, spec: Specification) -> None:
        self.names = spec.names
        self.free = np.array([i for i, p in enumerate(spec.parameters) if not p.fixed], np.int64)
        self.lower = np.array([p.lower for p in spec.parameters])
        self.upper = np.array([p.upper for p in spec.parameters])
        self.sd_places = np.array([spec.position(effect.sd.name) for effect in spec.effects], np.int64)
        pairs = {
            frozenset(pair): spec.position(correlation_name(*pair))
            for group in spec.groups
            for pair in combinations(group, 2)
        }
        # Effects with a fixed correlation lead their group, so that it constrains no later angle.
        tied = [effect for pair, k in pairs.items() if spec.parameters[k].fixed for effect in pair]
        groups = [sorted(group, key=lambda effect: -tied.count(effect)) for group in spec.groups]
        order = [effect for group in groups for effect in group]
        self._places = np.array([order.index(effect) for effect in spec.effects], np.int64)
        self._reordered = order != list(spec.effects)
        # (row, column, parameter) of each correlation, in the order in which Cholesky's method meets them
        self._correlations = [
            (order.index(second), order.index(first), pairs[frozenset((first, second))])
            for group in groups
            for row, second in enumerate(group)
            for first in group[:row]
        ]
        self.angles = [k for _, _, k in self._correlations if not spec.parameters[k].fixed]
        self.is_angle = np.isin(range(len(self.names)), self.angles)
        table = np.array(self._correlations, np.int64).reshape(-1, 3)
        free = self.is_angle[table[:, 2]]
        self._angle_cells = tuple(table[free].T)
        # The correlations of one column that are all free, or all fixed, are worked out together.
        self._columns = [
            (column, table[own, 0], table[own, 2], is_free)
            for column in range(len(order))
            for is_free in (False, True)
            if (own := (table[:, 1] == column) & (free == is_free)).any()
        ]
        self.lower[self.angles], self.upper[self.angles] = -np.pi / 2, np.pi / 2
        self.pattern = np.eye(len(self.sd_places), dtype=bool)  # where the Cholesky factor can be non-zero
        for row, column, _ in self._correlations:
            self.pattern[row, column] = True
        # Beyond a bound of these lies a mirror image of the inside: see `folded`.
        held = [spec.parameters[k].init for _, _, k in self._correlations if k not in self.angles]
        used = [spec.position(node.value.name) for node in spec.nodes if node.op == "param"]
        self.mirrored = np.zeros(len(self.names), bool)
        self.mirrored[self.sd_places] = not any(held)
        self.mirrored &= (self.lower == 0) & (self.upper == np.inf) & ~np.isin(range(len(self.names)), used)
        self.mirrored[self.angles] = not held
        self.pairs = np.array(
            [
                (spec.effects.index(a), spec.effects.index(b), spec.position(name))
                for name, a, b in spec.correlations()
            ],
            np.int64,
        ).reshape(-1, 3)  # the two effects of each correlation, and its place
        # An sd that makes a large difference, whatever the units: 1 for an effect under an exponential.
        logged = walk(node.args[0] for node in spec.nodes if node.op == "exp")
        effects = {node.value for node in logged if node.op == "effect"}
        self.large_sds = np.array([1.0 if effect in effects else np.inf for effect in spec.effects])
        self.free_blocks = [block for block in self._blocks(spec) if self._is_free(block)]

    def _blocks(self, spec: Specification) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each group of correlated effects, and the places of its parameters: sds on the diagonal."""
        places = np.diag(self.sd_places)
        first, second, correlation = self.pairs.T
        places[first, second] = places[second, first] = correlation
        groups = [[spec.effects.index(effect) for effect in group] for group in spec.groups if len(group) > 1]
        return [(np.array(group), places[np.ix_(group, group)]) for group in groups]

    def _is_free(self, block: tuple[np.ndarray, np.ndarray]) -> bool:
        """Whether a group can have any covariance, and none of its parameters has another use."""
        places = block[1]
        shared = (self.sd_places == np.diag(places)[:, None]).sum() > len(places)
        return bool(np.isin(places, self.free).all() and self.mirrored[places].all() and not shared)

    def confine(self, lower: np.ndarray, upper: np.ndarray, kinked: np.ndarray) -> None:
        """Draw the bounds in to a prior's. Those parameters lose their mirror, as do the `kinked` ones."""
        lower, upper = lower.copy(), upper.copy()
        for _, column, k in self._correlations:
            if k in self.angles:  # only a correlation with a group's first effect is its angle's sine
                own = self.pattern[column].sum() == 1
                lower[k], upper[k] = np.arcsin([lower[k], upper[k]] if own else [-1.0, 1.0])
        changed = kinked | (lower > self.lower) | (upper < self.upper)
        self.lower, self.upper, self.mirrored = lower, upper, self.mirrored & ~changed
        if changed[self.angles].any():  # a mirror turns the signs of correlations
            self.mirrored[:] = False
        self.free_blocks = [block for block in self.free_blocks if self._is_free(block)]

    def partial_correlations(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values with each free correlation as its angle's sine, and its log derivative in that."""
        if not self.angles:
            return values, np.zeros(values.shape)
        rows, partial, slopes = self._unit_rows(values, False), values.copy(), np.zeros(values.shape)
        left = np.sqrt(np.cumsum(rows[..., ::-1] ** 2, axis=-1))[..., ::-1]  # of each row's length
        row, column, k = self._angle_cells
        partial[..., k] = rows[..., row, column] / left[..., row, column]
        slopes[..., k] = np.log(rows[..., column, column] * left[..., row, column])
        return partial, slopes

    def sds(self, x: np.ndarray) -> np.ndarray:
        return x[..., self.sd_places]

    def cholesky(self, x: np.ndarray, invertible: bool = False) -> np.ndarray:
        """The effects' Cholesky factor for points (..., parameters). `invertible` takes an sd of 0 as 1."""
        sds, rows = self.sds(x), self._unit_rows(x)
        if self._reordered:
            rows = triangular(rows[..., self._places, :])
        return (sds + (sds == 0) if invertible else sds)[..., None] * rows

    def values(self, x: np.ndarray) -> np.ndarray:
        """The parameters on the user's scale."""
        values, rows, (row, column, k) = x.copy(), self._unit_rows(x), self._angle_cells
        values[..., k] = np.clip((rows @ rows.mT)[..., row, column], -1, 1)
        return values

    def of(self, values: np.ndarray) -> np.ndarray:
        """The coordinates of parameter values."""
        x, rows = values.copy(), self._unit_rows(values, False)
        if not np.isfinite(rows).all() and not x[self.angles].any():
            rows = self._unit_rows(x)  # a 0 that fixed ones rule out becomes a partial correlation of 0
        if not np.isfinite(rows).all():
            names = ", ".join(self.names[k] for _, _, k in self._correlations)
            raise ModelError(f"No effects can have these correlations together: {names}.")
        x = self._with_angles(x, rows)
        x[self.angles] = np.clip(x[self.angles], 1e-6 - np.pi / 2, np.pi / 2 - 1e-6)  # so that z is defined
        for _, _, k in self._correlations:
            if k not in self.angles and abs(x[k]) == 1:
                raise ModelError(
                    f"{self.names[k]} is fixed at {x[k]:g}. Use one effect in both places instead."
                )
        return x

    def folded(self, x: np.ndarray) -> np.ndarray:
        """The point within bounds that gives the same covariance.

        A negative sd is a positive one whose correlations have the other sign. An optimizer that stopped
        at 0 instead would be trapped there whenever the way up needs that sign.
        """
        if ((x >= self.lower) & (x <= self.upper)).all():
            return x
        rows = self._unit_rows(x) * np.copysign(1.0, self.sds(x))[np.argsort(self._places), None]
        x = self._with_angles(x.copy(), rows * np.copysign(1.0, np.diag(rows)))
        x[self.sd_places] = np.abs(self.sds(x))
        return x

    def _with_angles(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        for row, column, k in self._correlations:
            if k in self.angles:
                x[k] = np.arctan2(rows[row, column], np.linalg.norm(rows[row, column + 1 :]))
        return x

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        """d values / d coordinates, among the free parameters."""
        jacobian, steps = np.eye(len(x)), 1e-6 * np.eye(len(x))[self.angles]
        if self.angles:
            jacobian[:, self.angles] = (self.values(x + steps) - self.values(x - steps)).T / 2e-6
        return jacobian[np.ix_(self.free, self.free)]

    def _unit_rows(self, x: np.ndarray, angles: bool = True) -> np.ndarray:
        """The Cholesky factor of the correlation matrix. Without `angles`, x has the correlations instead."""
        rows = np.zeros((*x.shape[:-1], *self.pattern.shape))
        rows[...] = np.eye(len(self.pattern))
        for column, row, k, is_free in self._columns:
            left = rows[..., row, row]  # the length that each row has not used up
            if angles and is_free:
                sine, cosine = np.sin(x[..., k]), np.cos(x[..., k])
            else:
                known = (rows[..., row, :column] @ rows[..., column, :column, None])[..., 0]
                sine = (x[..., k] - known) / np.maximum(rows[..., column, column, None] * left, 1e-7)
                cosine = np.where(np.abs(sine) < 1 + 1e-7, np.sqrt(np.maximum(1 - sine**2, 0)), np.nan)
            rows[..., row, column], rows[..., row, row] = left * sine, left * cosine
        return rows
