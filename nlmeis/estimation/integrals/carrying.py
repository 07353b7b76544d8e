"""Proposals as a plain table, from which a later call takes them up instead of searching and trying anew.

A row is a component. Its unit is known by a digest of the kernel and the subject's events, so a resampled
subject finds its own, and no other data or structure finds any.
"""

from math import isqrt

import numpy as np

from ...binding.cohort import Cohort
from ...kernels.frame import FIELDS
from ...kernels.runner import ranges
from ...sampling.streams import branch, stream
from ...sampling.tmixture import TMixtures
from .plan import Modes, Plan, Weights, normal_moments, shares

# A row starts with a digest, the subject's key, its Laplace mass, its trial's draws, log mean, variance and
# effective draws, and the component's share. Vectors and matrices follow, padded to the most effects.
_NUMBERS, _VECTORS, _MATRICES = 8, 4, 3


def _digests(cohort: Cohort) -> np.ndarray:
    """Of each unit, as whole numbers that a float holds."""
    runner = cohort.runner
    rows = np.arange(len(runner.table)) - runner.start[:-1].repeat(np.diff(runner.start))
    keys = branch(rows.astype(np.uint64), stream(runner.program.fingerprint, cohort.dim))
    for number, column in enumerate(runner.table.T):
        if number >= len(FIELDS) or FIELDS[number] not in ("origin", "solver_epoch", "read_epoch"):
            keys = branch(keys, (column + 0.0).view(np.uint64))
    subjects = np.add.reduceat(keys, runner.start[:-1])
    return (branch(subjects[cohort.owner], np.arange(cohort.size) % cohort.roles.classes) >> 11).astype(float)


def table_of(cohort: Cohort, plan: Plan, dim: int) -> tuple[Plan, np.ndarray]:
    """This cohort's rows, with room for `dim` effects. A ridge is no component, so its cohort has none."""
    mixtures, weights, modes = plan.proposals, plan.weights, plan.modes
    assert weights is not None
    tried = weights.draws, weights.log_mean, weights.variance, weights.ess
    mass = modes.log_mass + plan.position.log_prior
    own, used = mixtures.owner, slice(cohort.dim)
    numbers = np.column_stack([_digests(cohort), cohort.keys[cohort.owner] >> 11, mass, *tried])[own]
    vectors, matrices = np.zeros((len(own), _VECTORS, dim)), np.zeros((len(own), _MATRICES, dim, dim))
    vectors[..., used] = np.stack(
        [mixtures.center, mixtures.skew, modes.point[own], plan.position.shifts[own]], axis=1
    )
    for k, matrix in enumerate((mixtures.factor, modes.information[own], plan.position.factor)):
        matrices[:, k, used, used] = matrix
    rows = np.column_stack([numbers, mixtures.share, *(x.reshape(len(x), -1) for x in (vectors, matrices))])
    return plan, rows[:0] if plan.ridged.any() else rows


def merged(tables: list[np.ndarray]) -> np.ndarray:
    """Sorted by digest. Of the subjects whose events are the same, one is kept."""
    table = np.concatenate(tables)
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    return table[table[:, 1] == table[np.searchsorted(table[:, 0], table[:, 0]), 1]]


def _width(table: np.ndarray) -> int:
    """The effects that its rows have room for."""
    return (isqrt(_VECTORS**2 + 4 * _MATRICES * (table.shape[1] - _NUMBERS)) - _VECTORS) // (2 * _MATRICES)


def taken_up(cohort: Cohort, _: None, x: np.ndarray, table: np.ndarray) -> tuple[Plan | None, float]:
    """A plan that is ready to be located at `x`, and its Laplace log likelihood as it was. That is NaN if
    the table lacks a unit."""
    digests, dim = _digests(cohort), cohort.dim
    first, last = (np.searchsorted(table[:, 0], digests, side) for side in ("left", "right"))
    if (first == last).any():
        return None, np.nan
    rows, start = table[ranges(first, last - first)], np.append(0, np.cumsum(last - first))
    width, own = _width(table), start[:-1]
    numbers, vectors, matrices = np.split(rows, [_NUMBERS, _NUMBERS + _VECTORS * width], axis=1)
    centre, skew, mode, shifts = vectors.reshape(-1, _VECTORS, width)[..., :dim].swapaxes(0, 1).copy()
    matrices = matrices.reshape(-1, _MATRICES, width, width)[..., :dim, :dim]
    factor, information, population = matrices.swapaxes(0, 1)
    (mass, draws, log_mean, variance, ess), position = numbers[own, 2:-1].T, cohort.position(x, 0.0)
    position.shifts[:] = shifts[own]
    cross, none = np.zeros((cohort.size, dim, len(cohort.roles.direct))), np.zeros(cohort.size, np.int64)
    modes = Modes(mode[own], mass, information[own], cross, np.zeros(0))
    moments = normal_moments(modes.point, modes.curvature)
    plan = Plan(
        position._replace(factor=population[0]),
        modes,
        TMixtures(start, numbers[:, -1].copy(), centre, factor.copy(), skew),
        modes.information,
        ridged=none > 0,
        weights=Weights(
            np.arange(cohort.size), draws.astype(np.int64), log_mean, variance, ess, none, 0.0 * none, moments
        ),
    )
    return plan, shares(cohort, mass)[0].sum()
