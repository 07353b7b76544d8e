"""The gradient and Hessian of the log likelihood, from the same weighted draws that estimate it.

As the parameters move, each draw may follow any smooth path: the estimate stays unbiased, and its
derivatives are weighted moments (Fisher's and Louis's identities). The path decides their cost and noise.

Let y be the shifted effects, scaled so that y = z now. A change of the parameters turns the population
into N(m, (I + D)(I + D)'). A draw that kept its z would move by a = m + D z. Ours moves by

    y = z + U K U' a + B (change of the direct parameters).

It stays where it is, which needs no model evaluation, except along the directions U about which the data
say little: there, staying would leave a small difference of large, noisy terms. The diagonal K is near 1
for a subject whose h is flat and smooth along U, and near 0 for the others. B follows the mode, for the
same reason, and the path bends where the mode's does. So the model is differenced only along U and the
direct parameters.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..kernels.lanes import WIDTH
from ..sampling.modes import directions, hessian_from
from .cohort import Cohort, Undefined
from .conditional import Conditionals

_WEAK_STEP = 0.1  # in z; long enough to see the kinks that a lag causes
_JUMP = 0.3
_WEAK = 0.8  # the conditional variance of z, averaged over subjects, beyond which a direction is in U


class Scores(NamedTuple):
    """For each of some units."""

    gradient: np.ndarray
    hessian: np.ndarray  # without the term of `Path.curvature`
    missing: np.ndarray  # the variance of the draws' gradients
    errors: np.ndarray  # (units, parameters, groups): each group's part in the gradient's error
    pull: np.ndarray  # (units, d, 1 + d): the gradient in m and D
    moments: np.ndarray  # of (1, z)


def weak_part(variance: np.ndarray) -> np.ndarray:
    """The mean conditional variance of z, kept only in the directions in which it is large."""
    values, vectors = np.linalg.eigh(variance)
    return (vectors * (values * (values > _WEAK))) @ vectors.T


@cache
def _stencil(count: int) -> np.ndarray:
    """The centre, then both ways along each axis, then both ways along each pair of axes."""
    ways = np.stack([directions(count), -directions(count)], axis=1)
    return np.concatenate([np.zeros((1, count)), ways.reshape(2 * len(ways), count)])


@cache
def _among(count: int, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    """The stencil's points that move only along axes first:last, and each point's likeness among those."""
    sizes = np.abs(_stencil(count))
    own = np.flatnonzero(sizes[:, first:last].sum(axis=1) == sizes.sum(axis=1))
    return own, (sizes[:, None, first:last] == sizes[own, first:last]).all(axis=2).argmax(axis=1)


class Path:
    def __init__(self, cohort: Cohort, state: Conditionals, weak: np.ndarray) -> None:
        """`weak` comes from `weak_part`."""
        x, steps, _ = state.position
        assert steps is not None
        self._cohort, self._state, self._steps = cohort, state, steps
        size = len(steps)
        around = np.tile(x, (len(_stencil(size)), 1))
        around[:, cohort.coordinates.free] += _stencil(size) * steps
        self._shifts, self._priors = cohort.population(around)
        self._factors = cohort.cholesky(around, invertible=True)
        if not np.isfinite(self._factors).all():
            raise Undefined(int(cohort.runner.event[0]), "the correlations are too near to impossible ones")
        self._whiten = np.linalg.inv(self._factors[0])

        def slopes(values: np.ndarray) -> np.ndarray:
            rise = values[1 : 1 + 2 * size : 2] - values[2 : 2 + 2 * size : 2]
            return rise.transpose(*range(1, rise.ndim), 0) / (2 * steps)

        self._mean = self._whiten @ slopes(self._shifts)  # (units, d, parameters)
        self._stretch = (self._whiten @ slopes(self._factors).swapaxes(0, 1)).swapaxes(0, 1)
        self._constant = slopes(self._priors) - self._stretch.trace()
        self._jacobian = _traces(self._stretch)  # the second-order part of the path's log Jacobian
        self._pattern = np.nonzero(cohort.expanded(cohort.coordinates.pattern))
        self._weak = np.zeros((cohort.dim, 0))
        if weak.any():
            values, vectors = np.linalg.eigh(cohort.expanded(weak))
            self._weak = vectors[:, values > _WEAK / 2]
        self._direct = np.eye(size)[cohort.roles.direct]
        self._follow = state.follow()
        self._plan_variants()
        self._bend = np.zeros((cohort.size, 1, cohort.dim))
        if self._follow.any():
            self._bend = self._bends_of_mode()

    def _plan_variants(self) -> None:
        cohort, x, roles, weak = self._cohort, self._state.position.x, self._cohort.roles, self._weak.shape[1]
        self.axes = len(roles.direct) + weak
        self._lengths = np.concatenate([self._steps[roles.direct], np.full(weak, _WEAK_STEP)])
        self._moves = _stencil(self.axes) * self._lengths
        # A variant reuses the solution before it if it differs from that one in spreads alone.
        solved = self._moves[:, roles.still :]
        self.resolves = np.append(True, (solved[1:] != solved[:-1]).any(axis=1))
        self._variants = np.tile(x, (len(self._moves), 1))
        self._variants[:, cohort.coordinates.free[roles.direct]] += self._moves[:, : len(roles.direct)]
        self._held = np.zeros((cohort.size, 1, 1))
        if roles.still < len(roles.direct):
            self._held = (self._state.shifts - cohort.population(self._variants)[0]).swapaxes(0, 1)
        self._cholesky = self._factors[0] * (cohort.coordinates.sds(x) != 0)[cohort.effects, None]

    def _bends_of_mode(self) -> np.ndarray:
        """Each variant's second-order move in z, (units, variants, d).

        On a straight path, a parameter that trades off against an effect along a curve, as EC50 does against
        Emax, has a second derivative that is mostly noise.
        """
        cohort, state, dim = self._cohort, self._state, self._cohort.dim
        own, likeness = _among(self.axes, cohort.roles.still, len(self._direct))
        units, mapping = np.arange(cohort.size), cohort.mapping(self._cholesky)
        root = np.linalg.cholesky(state.curvature)
        sds = np.linalg.inv(root)  # each row is a step of one conditional sd
        points = state.mode[..., None] + np.concatenate([sds.mT, -sds.mT], axis=2)

        def piece(part: slice) -> np.ndarray:
            base, tolerance = self.base(units[part])[:, own], state.position.tolerance
            return cohort.runner.run(cohort.owner[part], points[part], mapping, base, tolerance).totals

        lanes = len(own) * max(2 * dim, WIDTH)
        totals = np.concatenate(cohort.in_pieces(piece, units, lanes, lanes))
        even = 0.5 * (totals[:, 1::2] + totals[:, 2::2]) - totals[:, :1]
        moves = 0.5 * (even[..., :dim] - even[..., dim:])
        # At a kink, the move is no longer small beside the first-order one.
        straight = np.abs(root.mT @ self._follow * self._lengths[: len(self._direct)]).max(axis=(1, 2))
        smooth = np.abs(moves).max(axis=(1, 2)) < 0.1 * straight
        bends = np.zeros((cohort.size, len(own), dim))
        bends[smooth, 1:] = (moves @ sds)[smooth].repeat(2, axis=1)
        return bends[:, likeness]

    def base(self, units: np.ndarray) -> np.ndarray:
        """The kernel's inputs at z = 0, (units, variants, inputs)."""
        direct, weak = np.hsplit(self._moves, [len(self._direct)])
        moved = direct @ self._follow[units].mT + weak @ self._weak.T + self._bend[units]
        return self._cohort.inputs(
            self._variants, units[:, None], self._held[units] + moved @ self._cholesky.T
        )

    def scores(
        self,
        units: np.ndarray,
        z: np.ndarray,
        weights: np.ndarray,
        totals: np.ndarray,
        bounds: np.ndarray,
        full: int,
    ) -> Scores:
        """`totals` has log h for each variant. Only the first `full` draws have those along pairs of axes."""
        count, dim, draws = z.shape
        axes, direct, size, (rows, columns) = self.axes, len(self._direct), len(self._steps), self._pattern
        # Each draw's gradient is linear in its features: 1, z, the slopes of log h, and pull times z.
        changes = _changes(totals[:, : 1 + 2 * axes])
        features = np.empty((count, 1 + dim + axes + len(rows), draws))
        features[:, 0], features[:, 1 : 1 + dim] = 1.0, z
        sloped, crossed = slice(1 + dim, 1 + dim + axes), slice(1 + dim + axes, None)
        np.multiply(
            changes[:, 0::2] - changes[:, 1::2], 0.5 / self._lengths[:, None], out=features[:, sloped]
        )

        # Displacements per parameter, as linear functions of (1, z): (units, directions, 1 + d, parameters).
        behind = np.empty((count, dim, 1 + dim, size))  # what the draw does not follow
        behind[:, :, 0], behind[:, :, 1:] = self._mean[units], self._stretch
        differenced = np.zeros((count, axes, 1 + dim, size))
        differenced[:, :direct, 0] = self._direct
        to_pull = np.tile(np.eye(dim, dim + axes), (count, 1, 1))
        constant, jacobian, pull = self._constant[units], self._jacobian, z
        if axes > direct:
            kept = self._weak * _smoothness(changes[:, 2 * direct :], weights)[:, None]
            to_pull[:, :, :dim] -= kept @ self._weak.T
            to_pull[:, :, dim + direct :] = kept
            pull = to_pull @ features[:, 1 : 1 + dim + axes]
            along = kept.mT @ behind.reshape(count, dim, -1)
            differenced[:, direct:] = along.reshape(count, -1, 1 + dim, size)
            behind -= (self._weak @ along).reshape(behind.shape)
            constant = constant + self._stretch.trace() - behind[:, :, 1:].trace(axis1=1, axis2=2)
            jacobian = _traces(behind[:, :, 1:])
        behind[:, :, 0] -= self._follow[units] @ self._direct
        np.multiply(
            *((pull, z) if len(rows) == dim else (pull[:, rows], z[:, columns])), out=features[:, crossed]
        )

        weighted = features * weights[:, None]
        moments = weighted @ features.mT
        mean, z_moments = moments[:, :, :1], moments[:, : 1 + dim, : 1 + dim]
        groups = weighted @ np.repeat(np.eye(len(bounds) - 1), bounds[1:] - bounds[:-1], axis=0)
        loading = np.empty((count, features.shape[1], size))
        loading[:, 0], loading[:, 1 : 1 + dim] = constant, behind[:, :, 0]
        loading[:, sloped], loading[:, crossed] = differenced[:, :, 0], self._stretch[rows, columns]
        missing = loading.mT @ (moments - mean @ mean.mT) @ loading
        hessian = missing + jacobian

        # What stays behind is bent by D at second order. Along U the path follows that too, or else a nearly
        # singular covariance, whose D is huge, would multiply the noise.
        pulls, terms = to_pull @ moments[:, 1 : 1 + dim + axes, : 1 + dim], (count, dim * (1 + dim), size)
        bent = pulls.mT[:, None] @ self._stretch.swapaxes(0, 1)
        hessian -= (z_moments[:, None] @ behind + 2 * bent).reshape(terms).mT @ behind.reshape(terms)
        if axes:
            heights = totals[..., :full] - self._bend[units] @ z[..., :full]  # the bend also changes φ
            few = features[:, : 1 + dim, :full], weights[:, :full], heights
            hessian += self._model_curvature(*few, differenced)

        pulls[:, :, 1:] -= to_pull[:, :, :dim]
        errors = loading.mT @ (groups - mean * groups[:, :1])
        gradient, hessian = (loading.mT @ mean)[..., 0], 0.5 * (hessian + hessian.mT)
        return Scores(gradient, hessian, missing.diagonal(0, 1, 2), errors, pulls, z_moments)

    def _model_curvature(
        self, points: np.ndarray, weights: np.ndarray, totals: np.ndarray, differenced: np.ndarray
    ) -> np.ndarray:
        """The mean second derivative of log h along the path. It varies little, so few draws do."""
        count, axes, _, size = differenced.shape
        if axes == len(self._direct):  # then the displacements do not depend on z
            points, differenced = points[:, :1], differenced[:, :, :1]
        terms = points.shape[1]
        changes = _changes(totals)
        bends = changes[:, 0::2] + changes[:, 1::2]
        bends += 0.25 * bends**2 * (np.abs(bends) > 0.1 * _JUMP)  # at a jump, what the squared slope lacks
        weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        products = points[:, :, None] * (points * weights[:, None])[:, None]
        bends = hessian_from(products.reshape(count, terms * terms, -1) @ bends.mT, axes)
        bends = (bends / np.outer(self._lengths, self._lengths)).reshape(count, terms, terms, axes, axes)
        differenced = differenced.reshape(count, axes * terms, size)
        return differenced.mT @ bends.transpose(0, 3, 1, 4, 2).reshape(count, axes * terms, -1) @ differenced

    def curvature(self, pull: np.ndarray, share: np.ndarray) -> np.ndarray:
        """What the Hessian owes to m, D and the class priors being curved in the parameters.

        `pull` is each unit's, and `share` is its part of its subject's likelihood.
        """
        pull = self._whiten.T @ (pull * share[:, None, None])
        around = len(self._shifts)
        heights = (self._shifts - self._shifts[0]).reshape(around, -1) @ pull[:, :, 0].ravel()
        heights += (self._factors - self._factors[0]).reshape(around, -1) @ pull[:, :, 1:].sum(axis=0).ravel()
        heights += np.where(share > 0, self._priors - self._priors[0], 0.0) @ share
        bends = heights[1::2] + heights[2::2]
        return hessian_from(bends, len(self._steps)) / np.outer(self._steps, self._steps)


def _traces(matrices: np.ndarray) -> np.ndarray:
    """tr(A_j A_l) for matrices (..., n, n, j)."""
    *lead, n, _, size = matrices.shape
    return matrices.reshape(*lead, n * n, size).mT @ matrices.swapaxes(-2, -3).reshape(*lead, n * n, size)


def _changes(totals: np.ndarray) -> np.ndarray:
    """log h of each variant less that of the first.

    A large change is taken as 2 (h' - h) / (h' + h), which stays right on average where h jumps.
    """
    changes = totals[:, 1:] - totals[:, :1]
    large = ~(np.abs(changes) < _JUMP)
    if large.any():
        changes[large] = np.nan_to_num(2 * np.tanh(0.5 * changes[large]))
    return changes


def _smoothness(changes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """K, from the changes both ways along each weak direction."""
    up, down = changes[:, 0::2], changes[:, 1::2]
    steep, bent = (((a * a) @ weights[..., None])[..., 0] for a in (0.5 * (up - down), up + down))
    return 1 / (1 + ((steep + np.sqrt(bent)) / _WEAK_STEP**2) ** 2)
