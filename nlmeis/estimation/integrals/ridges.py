"""Draws that follow a thin, curved ridge, which precise data leave among more effects than they can tell.

Straight components would have to be thousands. So only the loose coordinates are drawn freely. Each draw then
climbs to its own mode in the firm ones, and is drawn around that.
"""

import numpy as np

from ...binding.cohort import Cohort, Position
from ...sampling.modes import climb, solve
from ...sampling.streams import branch
from ...sampling.tmixture import TMixtures
from .plan import Modes, Plan, inverse, with_prior
from .stencils import around, scattered

COST = 64  # of such a draw at most, in plain ones
_FIRM = 100.0  # a curvature, against the population's 1
_OFF_THE_RIDGE = 50.0  # the fall in log density that most plain draws must show
_PROBES = 16
_PLAIN = 8  # one in so many draws comes from the unit's mixture, which covers its other modes
_INERTIA, _WIDENED = 8.0, 1.2  # the draws that the mode's spread counts as, and a factor on the variances


def bent(cohort: Cohort, position: Position, modes: Modes) -> np.ndarray:
    """The units whose normal approximation mostly misses their mass."""
    found, curvature = np.zeros(cohort.size, bool), modes.curvature
    units = np.flatnonzero(curvature.trace(0, 1, 2) > _FIRM * _OFF_THE_RIDGE)
    if len(units):
        values, frames = np.linalg.eigh(curvature[units])
        z = modes.point[units, :, None] + frames / np.sqrt(values[:, None]) @ scattered(
            cohort.dim, _PROBES, 1.0
        )
        falls = modes.peak[units, None] - cohort.log_integrand(position, units, z) + 0.5 * (z * z).sum(axis=1)
        found[units] = ((falls > _OFF_THE_RIDGE + cohort.dim).mean(axis=1) > 0.6) & (values[:, 0] < _FIRM)
    return found


def along_ridges(
    cohort: Cohort, plan: Plan, units: np.ndarray, keys: np.ndarray, z: np.ndarray, groups: int, qmc: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Points (units, d, draws) and their log densities. Some stay as they are in `z`, the mixture's."""
    (count, dim, draws), every = z.shape, np.arange(len(units))
    values, frames = np.linalg.eigh(plan.modes.curvature[units])
    loose, (mean, cov) = values < _FIRM, _moments(plan, units)
    # In the frames' loose coordinates, and in standardized firm ones.
    cov = np.where(loose[:, :, None] & loose[:, None], frames.mT @ cov @ frames, np.eye(dim))
    straight = TMixtures.of(every, np.ones(count), (mean[:, None] @ frames)[:, 0] * loose, cov)
    plain = ((np.arange(draws) + (keys % _PLAIN).astype(np.int64)[:, None]) % _PLAIN == 0)[..., None]
    given = z.mT @ frames
    points = np.where(plain, given, straight.points(every, branch(keys, 1), draws, groups, qmc).mT)
    starts = np.where(loose[:, None], points, plan.modes.point[units, None] @ frames)
    centres, roots = _conditional_modes(cohort, plan.position, units, frames, loose, starts)
    drawn = centres + solve(roots.mT, points * ~loose[:, None])
    points = np.where(plain & ~loose[:, None], ((given - centres)[:, :, None] @ roots)[:, :, 0], points)
    z = np.ascontiguousarray(frames @ np.where(plain, given, drawn).mT)
    own = straight.log_density(every, np.ascontiguousarray(points.mT)) + np.log(roots.diagonal(0, 2, 3)).sum(
        2
    )
    return z, np.logaddexp(own + np.log(_PLAIN - 1), plan.proposals.log_density(units, z)) - np.log(_PLAIN)


def _moments(plan: Plan, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of z: the mode's, moved toward those of the latest draws."""
    mean, cov = plan.modes.point[units], inverse(plan.modes.curvature[units])
    if plan.weights is not None:
        ess, moments = plan.weights.ess[units, None], plan.weights.moments[units]
        trust, first = ess / (ess + _INERTIA), moments[:, 0, 1:]
        mean = mean + trust * (first - mean)
        cov = cov + trust[..., None] * (moments[:, 1:, 1:] - first[:, :, None] * first[:, None] - cov)
    return mean, _WIDENED * cov


def _conditional_modes(
    cohort: Cohort,
    position: Position,
    units: np.ndarray,
    frames: np.ndarray,
    loose: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """From `starts` (units, draws, d) in the `frames`. Also the Cholesky factors of the curvatures there.

    A climb that falls short only makes its draw a light one.
    """
    (count, draws, dim), first = starts.shape, loose.sum(axis=1).min()
    axes, flat = (frames * ~loose[:, None])[..., first:], starts.reshape(-1, dim)

    def local(owner: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own = owner // draws
        z = (frames[own] @ flat[owner, :, None] + axes[own] @ moves[..., None])[..., 0]
        found = around(cohort, position, units[own], z).expansion((position.mapping @ axes).mT[own])
        value, gradient = (
            found.value - 0.5 * (z * z).sum(axis=1),
            found.gradient - (z[:, None] @ axes[own])[:, 0],
        )
        return value, gradient, with_prior(found.information.sum(axis=1))

    found = climb(local, np.zeros((len(flat), 1, dim - first)), 0.3, iterations=12)
    step, centres = solve(found.curvature, found.gradient), flat.copy()
    centres[:, first:] += (found.point + step * ((step * found.gradient).sum(2, keepdims=True) < 4))[:, 0]
    roots = np.tile(np.eye(dim), (len(flat), 1, 1))
    roots[:, first:, first:] = np.linalg.cholesky(found.curvature[:, 0])
    return centres.reshape(starts.shape), roots.reshape(count, draws, dim, dim)
