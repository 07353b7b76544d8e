"""Derivatives of log h at single points, from differences that sit side by side in a kernel's lanes.

A difference and its centre always share a block of lanes, and so one sequence of ODE steps.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from ...binding.cohort import Cohort, Position
from ...cache import jit
from ...kernels.lanes import WIDTH
from ...kernels.runner import Output, ranges
from ...sampling.modes import directions, hessian_from
from ...sampling.streams import uniforms

FIRST_STEP = 1e-6  # of one-sided differences, in units of an axis
_SECOND_STEP = 1e-3  # of central ones, for a likelihood without information pairs
_TERMS = 128  # of the information, that are summed at once


class Expansion(NamedTuple):
    """Of log h, in units of the axes."""

    value: np.ndarray
    gradient: np.ndarray
    information: np.ndarray  # (points, cases, axes, axes), positive semidefinite


@dataclass(frozen=True)
class Points:
    """Inputs (points, inputs) of a cohort's units. The points of one unit follow each other."""

    cohort: Cohort
    units: np.ndarray
    inputs: np.ndarray
    tolerance: float

    def _run(self, steps: np.ndarray, readout: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, Output]:
        cohort, size = self.cohort, steps.shape[2]
        task, lane, owners, packed = _packed(
            cohort.owner[self.units], np.ascontiguousarray(self.inputs), np.array(steps, order="C")
        )
        output = cohort.runner.run(
            owners, packed, np.eye(size), np.zeros((len(owners), 1, size)), self.tolerance, readout
        )
        return task, lane, owners, output

    def by_row(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Readout 1 on each point's rows (rows, expressions), and its changes (rows, steps, expressions)."""
        task, lane, _, output = self._run(steps, 1)
        counts, (block, place) = (
            np.diff(output.row_start)[task],
            np.divmod(np.arange(steps.shape[1]), WIDTH - 2),
        )
        rows, first = ranges(output.row_start[task], counts)[:, None], np.repeat(lane, counts)[:, None]
        centres, failed = first + block * WIDTH, np.repeat(output.faults[task, lane] > 0, counts)
        values = np.where(failed[:, None], np.nan, output.rows[rows, :, first][:, 0])
        return values, output.rows[rows, :, centres + 1 + place] - output.rows[rows, :, centres]

    def differences(self, steps: np.ndarray, readout: int = 0) -> Expansion:
        """The change over each of `steps` (points or 1, steps, inputs). Readout 1 adds the information."""
        cohort, count, (row_cases, first_rows) = self.cohort, steps.shape[1], self.cohort.row_cases
        task, lane, owners, output = self._run(steps, readout)
        shape = len(task), len(cohort.roles.owners), readout * count, readout * count
        found = Expansion(np.empty(len(task)), np.empty((len(task), count)), np.zeros(shape))
        _collect(
            task, lane, output.totals, output.rows, output.row_start, row_cases, first_rows[owners], *found
        )
        return found

    def second_order(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The value, gradient and Hessian by central differences, in units of the steps."""
        count, along = steps.shape[1], directions(steps.shape[1]) @ steps
        # Each pair of opposite steps is adjacent, so that it stays in one block.
        both = np.stack([along, -along], axis=2).reshape(len(along), 2 * along.shape[1], along.shape[2])
        value, changes, _ = self.differences(both)
        up, down = changes[:, 0::2], changes[:, 1::2]
        return value, 0.5 * (up - down)[:, :count], hessian_from(up + down, count)

    def expansion(self, axes: np.ndarray) -> Expansion:
        """With Gauss-Newton's information where the distributions give it, and else the observed one."""
        if self.cohort.roles.informed:
            value, changes, information = self.differences(FIRST_STEP * axes, readout=1)
            # A one-sided difference includes half the curvature, which beside a tiny error is no trifle.
            changes = changes + 0.5 * information.diagonal(0, 2, 3).sum(axis=1)
            return Expansion(value, changes / FIRST_STEP, information / FIRST_STEP**2)
        value, gradient, hessian = self.second_order(_SECOND_STEP * axes)
        return Expansion(value, gradient / _SECOND_STEP, positive(hessian / _SECOND_STEP**2, 0.0)[:, None])


def around(cohort: Cohort, position: Position, units: np.ndarray, z: np.ndarray) -> Points:
    return Points(cohort, units, position.origin[units] + z @ position.mapping.T, position.tolerance)


@cache
def scattered(dim: int, count: int, farthest: float) -> np.ndarray:
    """Fixed points (d, count) that cover the population, widening to `farthest` times its spread."""
    from scipy.special import ndtri

    return ndtri(uniforms(np.zeros(1, np.uint64), dim, count, 1, True)[0]) * np.geomspace(1, farthest, count)


def positive(matrices: np.ndarray, least: float) -> np.ndarray:
    """Symmetric matrices with their eigenvalues made positive, and at least `least`."""
    values, vectors = np.linalg.eigh(np.where(np.isfinite(matrices), matrices, 0.0))
    return (vectors * np.maximum(np.abs(values), least)[..., None, :]) @ vectors.mT


def lanes_for(cohort: Cohort, axes: int) -> float:
    """About how many lanes one expansion takes."""
    steps = axes if cohort.roles.informed else axes * (axes + 1)
    return WIDTH / (WIDTH // (steps + 1)) if steps < WIDTH else WIDTH * -(-steps // (WIDTH - 2))


@jit()
def _packed(
    subjects: np.ndarray, centres: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each point's task and first lane, and each task's subject and inputs. Spare lanes repeat a centre."""
    points, count, size = len(centres), steps.shape[1], steps.shape[2]
    sharing, blocks = max(WIDTH // (count + 1), 1), max(-(-count // (WIDTH - 2)), 1)
    task, lane, owners = np.empty(points, np.int64), np.empty(points, np.int64), np.empty(points, np.int64)
    tasks = used = 0
    for p in range(points):
        if p == 0 or subjects[p] != subjects[p - 1] or used == sharing:
            owners[tasks] = subjects[p]
            tasks, used = tasks + 1, 0
        task[p], lane[p] = tasks - 1, used * (count + 1)
        used += 1
    inputs = np.empty((tasks, size, blocks * WIDTH))
    for p in range(points):
        for i in range(size):
            for j in range(lane[p], blocks * WIDTH):
                inputs[task[p], i, j] = centres[p, i]
            for k in range(count):
                own = lane[p] + k // (WIDTH - 2) * WIDTH + 1 + k % (WIDTH - 2)
                inputs[task[p], i, own] += steps[p % len(steps), k, i]
    return task, lane, owners[:tasks], inputs


@jit(fastmath={"reassoc", "contract"})
def _collect(
    task: np.ndarray,
    lane: np.ndarray,
    totals: np.ndarray,
    rows: np.ndarray,
    row_start: np.ndarray,
    row_cases: np.ndarray,
    first_rows: np.ndarray,
    value: np.ndarray,
    changes: np.ndarray,
    information: np.ndarray,
) -> None:
    count, terms = changes.shape[1], 0
    moves, weighted = np.empty((count, _TERMS + rows.shape[1])), np.empty((count, _TERMS + rows.shape[1]))
    for p, t in enumerate(task):
        value[p], first, last = totals[t, 0, lane[p]], row_start[t], row_start[t + 1]
        cases = row_cases[first_rows[t] :]
        for k in range(count):
            centre = lane[p] + k // (WIDTH - 2) * WIDTH
            changes[p, k] = totals[t, 0, centre + 1 + k % (WIDTH - 2)] - totals[t, 0, centre]
        for row in range(first, last):
            for pair in range(1, rows.shape[1], 2):
                centre, place, line, weight = lane[p], 1, rows[row, pair], rows[row, pair + 1, lane[p]]
                for a in range(count):
                    moves[a, terms] = move = line[centre + place] - line[centre]
                    weighted[a, terms] = weight * move if move != 0.0 else 0.0
                    centre, place = (centre, place + 1) if place < WIDTH - 2 else (centre + WIDTH, 1)
                terms += 1
            if terms >= _TERMS or row + 1 == last or cases[row - first + 1] != cases[row - first]:
                own = information[p, cases[row - first]]
                for a in range(count):
                    for b in range(a + 1):
                        total = own[a, b]
                        for j in range(terms):
                            total += weighted[a, j] * moves[b, j]
                        own[a, b] = own[b, a] = total
                terms = 0
