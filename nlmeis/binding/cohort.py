"""A share of the subjects, all with the same effects: the piece that is computed, and shipped, as one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ..kernels.frame import FIELDS
from ..kernels.runner import Output, Runner, ranges
from ..kernels.threads import in_threads, pieces
from .coordinates import Coordinates
from .design import fault_of
from .roles import Roles

R = TypeVar("R")


class Undefined(ArithmeticError):
    """A subject's likelihood is zero, infinite or not computable. The arguments are an event and why."""


class Position(NamedTuple):
    """A cohort at one point. A unit's inputs are its `origin` plus `mapping` times z."""

    x: np.ndarray
    tolerance: float  # of the ODE solver
    origin: np.ndarray  # (units, inputs)
    mapping: np.ndarray  # (inputs, d)
    factor: np.ndarray  # of the effects' covariance, with 1 for an sd of 0
    log_prior: np.ndarray  # of each unit's class

    @property
    def shifts(self) -> np.ndarray:
        return self.origin[:, len(self.mapping) - len(self.factor) :]


@dataclass(frozen=True, eq=False)
class Cohort:
    coordinates: Coordinates
    roles: Roles
    runner: Runner
    subjects: np.ndarray  # their places in the study
    ids: pd.Index
    keys: np.ndarray
    constants: dict[Any, np.ndarray]  # see `shifts.Constants`
    effects: np.ndarray
    occasions: np.ndarray
    threads: int
    share: float  # of the study's subjects

    @property
    def size(self) -> int:
        return len(self.subjects) * self.roles.classes

    @property
    def dim(self) -> int:
        return len(self.effects)

    @cached_property
    def owner(self) -> np.ndarray:
        """Each unit's subject."""
        return np.arange(self.size) // self.roles.classes

    def units(self, subjects: np.ndarray) -> np.ndarray:
        return (subjects[:, None] * self.roles.classes + np.arange(self.roles.classes)).ravel()

    @cached_property
    def row_cases(self) -> tuple[np.ndarray, np.ndarray]:
        """The case of each scored row, and where each subject's rows start."""
        runner = self.runner
        cases = runner.table[runner.is_read, FIELDS.index("case")].astype(np.int64)
        return cases * (len(self.roles.owners) > 1), np.cumsum(runner.row_counts) - runner.row_counts

    @cached_property
    def _together(self) -> np.ndarray | None:
        """Which pairs of effects belong to the same occasion. None if they are simply the model's."""
        return self.occasions[:, None] == self.occasions if self.occasions.max(initial=-1) >= 0 else None

    def expanded(self, matrix: np.ndarray) -> np.ndarray:
        """A matrix over the model's effects, repeated for each occasion."""
        if self._together is None:
            return matrix
        return matrix[..., self.effects[:, None], self.effects] * self._together

    def folded(self, matrix: np.ndarray) -> np.ndarray:
        """A matrix over a subject's effects, summed over its occasions."""
        if self._together is None:
            return matrix
        members = np.eye(len(self.coordinates.pattern))[self.effects]
        return members.T @ (matrix * self._together) @ members

    def position(self, x: np.ndarray, tolerance: float) -> Position:
        count = len(self.roles.parameters)
        shifts = self.roles.shifts.values(x, self.constants, len(self.subjects))
        origin = np.zeros((self.size, count + 1 + self.dim))
        mapping = np.zeros((count + 1 + self.dim, self.dim))
        origin[:, :count] = x[self.roles.parameters]
        for k, place in enumerate(self.roles.parameters.tolist()):
            if place in self.constants:
                origin[:, k] = self.constants[place][self.owner]
        origin[:, count] = np.arange(self.size) % self.roles.classes + 1
        origin[:, count + 1 : count + shifts.shape[1]] = shifts[:, :-1]
        factor = self.expanded(self.coordinates.cholesky(x, invertible=True))
        mapping[count + 1 :] = factor * (self.coordinates.sds(x) != 0)[self.effects, None]
        return Position(x, tolerance, origin, mapping, factor, shifts[:, -1])

    def run(self, position: Position, units: np.ndarray, z: np.ndarray, readout: int = 0) -> Output:
        """The kernel at points z (units, d, draws)."""
        base = position.origin[units, None]
        return self.runner.run(self.owner[units], z, position.mapping, base, position.tolerance, readout)

    def log_integrand(self, position: Position, units: np.ndarray, z: np.ndarray) -> np.ndarray:
        """log h at points z (units, d, draws)."""

        def piece(part: slice) -> np.ndarray:
            return self.run(position, units[part], z[part]).totals[:, 0]

        return np.concatenate(self.in_pieces(piece, self.owner[units], z.shape[2], z.shape[2]))

    def in_pieces(
        self, function: Callable[[slice], R], subjects: np.ndarray, draws: Any, memory: Any, extra: Any = 0.0
    ) -> list[R]:
        """Apply `function` to runs of `subjects` in threads. Each takes `draws` evaluations of the model,
        `extra` nanoseconds besides, and `memory` numbers."""

        def quietly(part: slice) -> R:
            with np.errstate(all="ignore"):  # draws far in the tails overflow as a matter of course
                return function(part)

        cost = self.runner.cost[subjects] * draws + extra
        return in_threads(quietly, pieces(cost, memory, self.share), self.threads)

    def impossible(self, position: Position, subject: int, z: np.ndarray) -> Undefined:
        """Why a subject has no likelihood in any class, going by the points z (d, draws)."""
        units = self.units(np.array([subject]))
        if np.isnan(position.log_prior[units]).any():
            event = self.runner.event[self.runner.start[subject]]
            return Undefined(int(event), "the probabilities of the classes are not between 0 and 1")
        return self.undefined(position, units[0], z)

    def undefined(self, position: Position, unit: int, z: np.ndarray) -> Undefined:
        """What is wrong with a unit at points z (d, draws), at all of which log h is not finite."""
        output = self.run(position, np.array([unit]), z[None], readout=1)
        if output.faults.mean() > 0 and (output.faults > 0).mean() >= 0.5:
            return Undefined(*fault_of(self.runner, output.faults[output.faults > 0][0]))
        subject = self.owner[unit : unit + 1]
        rows = ranges(self.runner.start[subject], np.diff(self.runner.start)[subject])
        densities = output.rows[:, 0]
        worst = (~np.isfinite(densities)).sum(axis=1).argmax()
        if np.isfinite(densities).all():
            reason = "the model fails right beside the subject's likeliest effects, so it has no derivatives"
        elif (densities == np.inf).any():
            worst = (densities == np.inf).sum(axis=1).argmax()
            reason = (
                "DV equals a prediction that has no spread, so the likelihood is infinite and has no "
                "maximum. Add an additive error, or mark the row with MDV=1 or as censored"
            )
        elif (densities[worst] == -np.inf).mean() >= 0.5:
            reason = (
                "the model makes this DV impossible, as a prediction of 0 does under a proportional or "
                "log-normal error. Change the error model or the values, or mark the row with MDV=1"
            )
        else:
            reason = (
                "the density of DV is not a number. Look for the log or root of a negative value, 0 / 0, "
                "a probability outside 0 to 1, or ordinal logits that cross"
            )
        return Undefined(int(self.runner.event[rows[self.runner.is_read[rows]][worst]]), reason)
