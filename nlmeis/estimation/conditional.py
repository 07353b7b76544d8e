"""Each unit's conditional distribution of z: where its modes are, and how it moves with the parameters."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ..sampling.modes import Local, Modes, climb, distinct, search_starts
from ..sampling.streams import uniforms
from ..sampling.tmixture import TMixtures
from .cohort import Cohort
from .stencils import differences, second_order

_SLOPE_STEP = 1e-5  # in z
_BEND_STEP = 0.01  # in conditional sds
_INFORMED = 0.25  # the information on z, against the population's 1
_NEAR = 0.02  # a proposal does not mind a mode that is this much short in log density


class Position(NamedTuple):
    """Where, and how finely, the model is evaluated."""

    x: np.ndarray
    steps: np.ndarray | None  # of the free parameters, for derivatives; None if none are needed
    tolerance: float  # of the ODE solver


@dataclass(frozen=True)
class Conditionals:
    """What is known of a cohort's units at one position. It is replaced, never changed."""

    position: Position
    shifts: np.ndarray
    log_prior: np.ndarray
    mode: np.ndarray
    peak: np.ndarray  # log h - z'z / 2 there
    curvature: np.ndarray
    push: np.ndarray  # (units, d, direct parameters): how each changes the gradient in z
    proposals: TMixtures | None = None  # None: one component at the mode
    draws: np.ndarray | None = None
    mode_masses: np.ndarray | None = None  # straight after a search: each component's share by Laplace

    def follow(self) -> np.ndarray:
        """How draws move with each direct parameter: with the mode, or so as to hold the predictions.

        A shift holds them too, so the noise of the two cancels. A parameter that is nearly confounded with
        a shift needs that, such as the slope on a calendar year.
        """
        if not self.push.any():
            return self.push
        values, vectors = np.linalg.eigh(self.curvature)
        return vectors @ (vectors.mT @ self.push / (values - (values > 1 + _INFORMED))[..., None])

    def mixtures(self) -> TMixtures:
        if self.proposals is not None:
            return self.proposals
        return TMixtures.of(
            np.arange(len(self.mode)), np.ones(len(self.mode)), self.mode, inverse(self.curvature)
        )


def inverse(matrices: np.ndarray) -> np.ndarray:
    inverted = np.linalg.inv(matrices)
    return 0.5 * (inverted + inverted.mT)


def positive(matrices: np.ndarray, least: float) -> np.ndarray:
    """Symmetric matrices with their eigenvalues made at least `least` in size and positive."""
    values, vectors = np.linalg.eigh(np.where(np.isfinite(matrices), matrices, 0.0))
    return (vectors * np.maximum(np.abs(values), least)[..., None, :]) @ vectors.mT


def _with_prior(information: np.ndarray) -> np.ndarray:
    """The curvature of log h - z'z / 2. Its diagonal is raised enough to survive rounding."""
    identity = np.eye(information.shape[-1])
    return information * (1 + 1e-12 * identity) + identity


def _expansion(
    cohort: Cohort, units: np.ndarray, centres: np.ndarray, steps: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """log h, its gradient and a positive semidefinite curvature, per unit of `steps`."""
    if cohort.roles.informed:
        found = differences(cohort, units, centres, _SLOPE_STEP * steps, tolerance, informed=True)
        return found.value, found.slope / _SLOPE_STEP, found.information / _SLOPE_STEP**2
    value, slope, hessian = second_order(cohort, units, centres, 1e-3 * steps, tolerance)
    return value, slope * 1e3, positive(hessian * 1e6, 0.0)


def local_model(
    cohort: Cohort, x: np.ndarray, tolerance: float, units: np.ndarray | None = None, informed: bool = True
) -> Local:
    """log h - z'z / 2 with its gradient and Gauss-Newton curvature, as `climb` wants them.

    `x` is one point, or one for each of `units`. Without `informed`, the curvature is not computed.
    """
    members = np.arange(cohort.size) if units is None else units
    origin = cohort.inputs(x, members)
    axes = cohort.mapping(cohort.cholesky(x)).mT
    axes = np.broadcast_to(axes, (len(members), *axes.shape[-2:]))

    def local(owner: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        steps = axes[owner]
        centres = origin[owner] + (z[:, None] @ steps)[:, 0]
        if informed:
            value, slope, information = _expansion(cohort, members[owner], centres, steps, tolerance)
        else:
            value, slope, _, information = differences(
                cohort, members[owner], centres, _SLOPE_STEP * steps, tolerance
            )
            slope = slope / _SLOPE_STEP
        return value - 0.5 * (z * z).sum(axis=1), slope - z, _with_prior(information)

    return local


def true_curvature(
    cohort: Cohort, x: np.ndarray, tolerance: float, units: np.ndarray, z: np.ndarray, guess: np.ndarray
) -> np.ndarray:
    """The negated Hessian of log h - z'z / 2, made positive definite. `guess` scales the differences."""
    root = np.linalg.cholesky(guess)
    mapping = cohort.mapping(cohort.cholesky(x))
    centres = cohort.inputs(x, units) + (mapping @ z[..., None])[..., 0]
    axes = np.linalg.inv(root)
    hessian = second_order(cohort, units, centres, _BEND_STEP * axes @ mapping.mT, tolerance)[2]
    whitened = axes @ axes.mT - hessian / _BEND_STEP**2
    whitened[~np.isfinite(whitened).all(axis=(1, 2))] = np.eye(cohort.dim)
    return root @ positive(whitened, 1e-4) @ root.mT


@cache
def scattered_effects(dim: int, count: int) -> np.ndarray:
    """Fixed points (d, count) that cover the population, from its centre to far out."""
    from scipy.special import ndtri

    points = ndtri(uniforms(np.zeros(1, np.uint64), dim, count, 1, True)[0])
    return points * np.geomspace(1.0, 1.5 if count <= 64 else 30.0, count)


def _best_scattered(cohort: Cohort, position: Position, units: np.ndarray, count: int) -> np.ndarray:
    """Each unit's best of some fixed points."""
    z = np.broadcast_to(scattered_effects(cohort.dim, count), (len(units), cohort.dim, count))
    values = cohort.log_integrand(position.x, units, z, position.tolerance) - 0.5 * (z[0] ** 2).sum(axis=0)
    return z[0].T[np.nan_to_num(values, nan=-np.inf).argmax(axis=1)]


def find_modes(cohort: Cohort, position: Position, starts: np.ndarray, precision: float) -> Modes:
    """Climb from `starts` (units, starts, d). A unit that is impossible at all of them looks far afield."""
    x, _, tolerance = position
    modes = climb(local_model(cohort, x, tolerance), starts, precision)
    lost = np.flatnonzero(modes.value.max(axis=1) == -np.inf)
    if len(lost):
        start = _best_scattered(cohort, position, lost, 512)[:, None]
        rescued = climb(local_model(cohort, x, tolerance, lost), start, precision)
        for whole, part in zip(modes, rescued, strict=True):
            whole[lost, :1] = part
        # One impossible class does no harm while the subject has another.
        hopeless = modes.value.reshape(len(cohort.subjects), -1).max(axis=1) == -np.inf
        if hopeless.any():
            unit = int(hopeless.argmax()) * cohort.roles.classes
            raise cohort.undefined(x, unit, scattered_effects(cohort.dim, 64), tolerance)
    return modes


def best_of(modes: Modes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The highest mode of each unit, its value and its curvature."""
    best = np.arange(len(modes.value)), modes.value.argmax(axis=1)
    return modes.point[best], modes.value[best], modes.curvature[best]


def carried(
    cohort: Cohort, old: Conditionals, x: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The modes at other parameters, a linear map of z around them, and the curvatures.

    The modes and curvatures are exact for normal conditionals.
    `x` and `shifts` may have a leading axis of points.
    """
    before = np.linalg.inv(cohort.cholesky(old.position.x, invertible=True))
    stretch = (before @ cohort.cholesky(x, invertible=True))[..., None, :, :]
    identity = np.eye(cohort.dim)
    information = old.curvature - identity
    change = (x - old.position.x)[..., cohort.coordinates.free[cohort.roles.direct]]
    pull = old.curvature @ old.mode[..., None] + old.push @ change[..., None, :, None]
    pull -= information @ before @ (shifts - old.shifts)[..., None]
    right = np.concatenate([stretch.mT @ pull, identity + stretch.mT @ information], axis=-1)
    curvature = _with_prior(stretch.mT @ information @ stretch)
    solved = np.linalg.solve(curvature, right)
    return solved[..., 0], solved[..., 1:], curvature


def locate(
    cohort: Cohort, old: Conditionals | None, position: Position, search: bool, precision: float = _NEAR
) -> Conditionals:
    """The conditionals at `position`. `search` looks for further modes, and builds new proposals on them."""
    x, units = position.x, np.arange(cohort.size)
    (shifts,), (log_prior,) = cohort.population(x[None])
    starts = [np.zeros((cohort.size, cohort.dim))]
    if old is not None:
        starts = [np.nan_to_num(carried(cohort, old, x, shifts)[0])]
    if search and cohort.dim:
        starts += [np.broadcast_to(start, starts[0].shape) for start in search_starts(cohort.dim)]
        starts.append(_best_scattered(cohort, position, units, 32))
    modes = find_modes(cohort, position, np.stack(starts, axis=1), precision)
    mode, peak, curvature = best_of(modes)
    push = _push(cohort, position, shifts, mode)
    new = Conditionals(
        position, shifts, log_prior, mode, peak, curvature, push, draws=old.draws if old else None
    )
    if search and cohort.dim:
        share = distinct(modes)
        share[units, modes.value.argmax(axis=1)] += 1e-300
        owner, start = np.nonzero(share)
        cov = inverse(modes.curvature[owner, start])
        proposals = TMixtures.of(owner, share[owner, start], modes.point[owner, start], cov)
        return replace(new, proposals=proposals, mode_masses=share[owner, start])
    if not search and old is not None and old.proposals is not None:
        return replace(new, proposals=_moved_proposals(cohort, old, new))
    return new


def _moved_proposals(cohort: Cohort, old: Conditionals, new: Conditionals) -> TMixtures:
    """They move as predicted, not with the modes that were found: where h jumps, so do those."""
    assert old.proposals is not None
    components = np.diff(old.proposals.start)
    # Many components trace a curved ridge of the likelihood, which a straight move would leave. They
    # keep the individual's parameters, as if the data were far more informative than the mode suggests.
    firmness = np.where(components > 3, 100.0, 1.0)[:, None, None]
    information = firmness * (old.curvature - np.eye(cohort.dim))
    firm = replace(old, curvature=_with_prior(information), push=firmness * old.push)
    centre, matrix, curvature = carried(cohort, firm, new.position.x, new.shifts)
    lone, root = components == 1, np.linalg.cholesky(old.curvature).mT
    if cohort.roles.still < len(cohort.roles.direct):
        # What a direct parameter does is predicted only to first order. A mode that describes its
        # component well is then the better guide.
        first = old.proposals.start[:-1]
        offset = root @ (old.proposals.center[first] - old.mode)[..., None]
        widths = np.linalg.norm(root @ old.proposals.factor[first], axis=2)
        plain = lone & (np.abs(offset) < 0.5).all(axis=(1, 2)) & (np.abs(np.log(widths)) < 0.25).all(axis=1)
        centre[plain], curvature[plain] = new.mode[plain], new.curvature[plain]
    matrix[lone] = np.linalg.solve(np.linalg.cholesky(curvature[lone]).mT, root[lone])
    return old.proposals.moved(centre - (matrix @ old.mode[..., None])[..., 0], matrix)


def _push(cohort: Cohort, position: Position, shifts: np.ndarray, mode: np.ndarray) -> np.ndarray:
    """How each direct parameter changes the gradient in z at the modes, with the shifted effects held."""
    roles, dim, x = cohort.roles, cohort.dim, position.x
    push = np.zeros((cohort.size, dim, len(roles.direct)))
    moving = roles.direct[roles.still :]
    if position.steps is None or not len(moving) or not dim:
        return push
    units, steps = np.arange(cohort.size), position.steps[moving]
    nearby = x + np.eye(len(x))[cohort.coordinates.free[moving]] * steps[:, None]
    held = cohort.inputs(nearby[:, None], units, shifts - cohort.population(nearby)[0]).swapaxes(0, 1)
    origin, axes = cohort.inputs(x, units), cohort.mapping(cohort.cholesky(x)).T
    # A parameter's step is a small part of its standard error, and is made large enough to compare with z.
    both = np.concatenate(
        [np.broadcast_to(axes, (len(units), *axes.shape)), 30 * (held - origin[:, None])], axis=1
    )
    information = _expansion(cohort, units, origin + mode @ axes, both, position.tolerance)[2]
    information = np.where(np.isfinite(information).all(axis=(1, 2), keepdims=True), information, 0.0)
    push[..., roles.still :] = -information[:, :dim, dim:] / (30 * steps)
    return push
