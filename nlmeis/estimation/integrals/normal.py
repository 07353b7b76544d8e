"""Normal approximations of each unit's integral, at its mode.

Laplace takes the true Hessian there. FOCEI takes the expected one, which needs first derivatives only.
FOCE is FOCEI with the error's spread held at effects of 0, and FO also takes the mean's slopes there.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...binding.cohort import Cohort
from ...sampling.modes import climb, directions, hessian_from, solve
from .chain import Sums
from .differences import Request, uncorrelated
from .linear import WithoutInteraction, first_order
from .locating import in_pieces, true_curvature
from .plan import Plan, Weights, carried, normal_moments, shares, with_prior
from .stencils import FIRST_STEP, Points, lanes_for, positive
from .weighing import totals

_FLAT = 0.05  # a curvature, against the population's 1, at which a mode may be about to split in two
_SETTLED = 1e-9  # a Newton step's gain at a smooth mode; more is left at a kink
_STEP = 0.05  # of differences in the local parameters, in one subject's standard errors


class Kind(NamedTuple):
    """Which approximation."""

    method: str
    observed: np.ndarray | None = None  # for those without interaction

    def points(self, origin: Points, offsets: np.ndarray) -> Points:
        """At `offsets` from `origin`, where the effects are 0."""
        if self.observed is None:
            return replace(origin, inputs=origin.inputs + offsets)
        return WithoutInteraction.of(origin, offsets, self.observed)


def _height(
    points: Points, axes: np.ndarray, z: np.ndarray, guess: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """log h - z'z / 2 and its gradient. A `guess` of the curvature keeps steps short where it is steep."""
    root = np.linalg.cholesky(guess)
    value, changes, _ = points.differences(FIRST_STEP * np.linalg.inv(root) @ axes)
    return value - 0.5 * (z * z).sum(axis=1), (root @ changes[..., None])[..., 0] / FIRST_STEP - z


def _polished(
    cohort: Cohort, plan: Plan, units: np.ndarray, z: np.ndarray, kind: Kind
) -> tuple[np.ndarray, ...]:
    """Newton's method with the true Hessian: the points, their heights and curvatures, and which settled."""
    position, guess = plan.position, plan.modes.curvature[units]
    # Gains below an ODE solver's noise cannot be verified, and are taken on trust in one last step.
    settled = 10 * position.tolerance if cohort.runner.program.method == "steps" else _SETTLED
    z, height, curvature, active = z.copy(), np.empty(len(units)), guess.copy(), np.arange(len(units))

    def around(own: np.ndarray, z: np.ndarray) -> Points:
        origin = Points(cohort, units[own], position.origin[units[own]], position.tolerance)
        return kind.points(origin, z @ position.mapping.T)

    def newton(owner: np.ndarray, z: np.ndarray) -> tuple:
        own = curvature[active[owner]]
        return *_height(around(active[owner], z), position.mapping.T[None], z, own), own

    for _ in range(10):
        curvature[active] = true_curvature(around(active, z[active]), position.mapping.T, guess[active])
        found = climb(newton, z[active, None], settled, iterations=4)
        step = solve(curvature[active], found.gradient[:, 0])
        close = (step * found.gradient[:, 0]).sum(axis=1) < 10 * settled
        stuck = (found.point[:, 0] == z[active]).all(axis=1) & ~close
        z[active], height[active] = found.point[:, 0] + step * close[:, None], found.value[:, 0]
        active = active[~close]
        if stuck.sum() == len(active):
            break
    return z, height, curvature, ~np.isin(np.arange(len(units)), active)


def _precise_modes(
    cohort: Cohort, plan: Plan, units: np.ndarray, kind: Kind
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The modes, their true curvatures, and which of them are smooth."""
    z, height, curvature, smooth = _polished(cohort, plan, units, plan.modes.point[units], kind)
    values, vectors = np.linalg.eigh(curvature)
    for k in np.flatnonzero((values[:, :1] < _FLAT).any(axis=1)):
        found, heights, bends, settled = _polished(
            cohort, plan, units[[k, k]], z[k] + 0.5 * np.outer([1, -1], vectors[k, :, 0]), kind
        )
        if heights.max() > height[k]:
            z[k], curvature[k], smooth[k] = (part[heights.argmax()] for part in (found, bends, settled))
    return z, curvature, smooth


def _values(
    cohort: Cohort,
    plan: Plan,
    units: np.ndarray,
    kind: Kind,
    moves: np.ndarray,
    stretches: np.ndarray,
    corrections: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The approximate log integrals (units, variants), and the modes and curvatures where nothing has moved.

    In each variant, the inputs have changed by `moves` and the factor C has become C times `stretches`.
    """
    position, dim, count = plan.position, cohort.dim, len(moves)
    mode, curvature, smooth = _precise_modes(cohort, plan, units, kind)
    offsets = moves[:, len(position.mapping) - dim :] @ np.linalg.inv(position.factor).T
    information = (curvature - np.eye(dim))[:, None]
    turned = with_prior(stretches.mT @ positive(information, 0.0) @ stretches).reshape(
        len(units) * count, dim, dim
    )
    direct = moves[:, : len(cohort.roles.parameters)] @ cohort.roles.axes
    z = mode[:, None] - (np.linalg.solve(curvature, plan.modes.cross[units]) @ direct.T).mT
    z = carried(z, information, stretches, offsets).reshape(len(units) * count, dim)
    response = np.linalg.inv(with_prior(stretches.mT @ information @ stretches)) * smooth[:, None, None, None]
    owner, origin = np.repeat(units, count), (position.origin[units, None] + moves).reshape(len(z), -1)
    axes = np.tile((position.mapping @ stretches).mT, (len(units), 1, 1))

    def points(z: np.ndarray) -> Points:
        return kind.points(Points(cohort, owner, origin, position.tolerance), (z[:, None] @ axes)[:, 0])

    for _ in range(0 if kind.method == "fo" else corrections):
        z = z + np.nan_to_num(
            (response.reshape(len(z), dim, dim) @ _height(points(z), axes, z, turned)[1][..., None])[..., 0]
        )
    if kind.method == "fo":
        z = np.zeros(z.shape)
        value, bends = first_order(points(z), axes)
    elif kind.method == "laplace":
        value, bends = (
            points(z).differences(axes[:1, :0]).value,
            true_curvature(points(z), axes, turned),
        )
    else:
        value, _, found = points(z).expansion(axes)
        bends = with_prior(found.sum(axis=1))
    values = (value - 0.5 * (z * z).sum(axis=1) - 0.5 * np.linalg.slogdet(bends)[1]).reshape(
        len(units), count
    )
    return np.where(np.isnan(values), -np.inf, values), mode, curvature


def _all_values(
    cohort: Cohort, plan: Plan, kind: Kind, moves: np.ndarray, stretches: np.ndarray, corrections: int
) -> tuple[Plan, np.ndarray]:
    """The plan with the approximation as its weights, and every variant's values."""
    units, dim = np.flatnonzero(np.isfinite(plan.modes.peak)), cohort.dim
    lanes = lanes_for(cohort, dim * (dim + 1) if kind.method == "laplace" else dim)
    at_once = max(int(2**14 / lanes), 1)

    def piece(part: slice) -> tuple[np.ndarray, ...]:
        found = [
            _values(
                cohort,
                plan,
                units[part],
                kind,
                moves[k : k + at_once],
                stretches[k : k + at_once],
                corrections,
            )
            for k in range(0, len(moves), at_once)
        ]
        return np.hstack([values for values, _, _ in found]), *found[0][1:]

    values, mode, curvature = (
        np.full((cohort.size, len(moves)), -np.inf),
        plan.modes.point.copy(),
        plan.modes.curvature,
    )
    if len(units):
        found = in_pieces(
            cohort, piece, units, lanes * min(len(moves), at_once), 2 * -(-len(moves) // at_once)
        )
        values[units], mode[units], curvature[units] = map(np.concatenate, zip(*found, strict=True))
    moments = normal_moments(mode, curvature)
    none, counts = np.zeros(cohort.size), np.zeros(cohort.size, np.int64)
    weights = Weights(
        np.arange(cohort.size), counts, values[:, 0], none, none + np.nan, counts, none, moments
    )
    return replace(plan, modes=plan.modes._replace(point=mode), weights=weights), values


def approximate(cohort: Cohort, plan: Plan, kind: Kind) -> tuple[Plan, Sums]:
    """The value at the plan's position."""
    plan = _all_values(
        cohort, plan, kind, np.zeros((1, len(plan.position.mapping))), np.eye(cohort.dim)[None], 1
    )[0]
    assert plan.weights is not None
    return plan, Sums(totals(cohort, plan, plan.weights)[0].llf, 0.0, 0.0, 0.0)


def _basis(cohort: Cohort, plan: Plan, request: Request) -> np.ndarray:
    """Steps in the local parameters, a row each. The shifts and direct parameters make up for each other."""
    roles, chart, modes, dim = cohort.roles, request.chart, plan.modes, cohort.dim
    whiten = np.linalg.inv(plan.position.factor)[:, roles.shifts.moving]
    first, count = whiten.shape[1], len(roles.direct)
    room = np.minimum(chart.centre - chart.lower, chart.upper - chart.centre)
    size = np.minimum(chart.size, np.where(chart.mirrored, np.inf, room))
    # One subject's information, less what its effects take up.
    across = np.concatenate([modes.information @ whiten, modes.cross], axis=2)
    joint = np.zeros((first + count + 1,) * 2)
    joint[:first, :-1] = whiten.T @ across.mean(axis=0)
    joint[:-1, :first] = joint[:first, :-1].T.copy()
    among = np.nan_to_num(modes.by_case[:, :, dim:, dim:].mean(axis=0))
    np.add.at(joint, (first + roles.owners[:, :, None], first + roles.owners[:, None]), among)
    joint = joint[:-1, :-1] - (across.mT @ np.linalg.solve(modes.curvature, across)).mean(axis=0)
    longest = np.maximum(request.within_bounds(roles.direct), size[roles.direct] / 2) / 2
    kinked = np.isin(roles.direct, roles.kinked)
    longest[kinked] = np.minimum(longest, request.scales / 2)[kinked] / max(request.subjects**0.5 / 4, 1.0)
    scale = np.concatenate([np.linalg.norm(whiten, axis=0) ** -1 * 100, longest])
    steps = uncorrelated(positive(joint * np.outer(scale, scale), 0.0) + np.eye(len(scale))) * scale
    own = np.r_[:first, first + len(chart.slots) : first + len(chart.slots) + count]
    basis = np.diag(np.concatenate([np.zeros(first), size[chart.slots] / 2, np.zeros(count)]))
    basis[np.ix_(own, own)] = steps
    return _STEP * basis


def differentiate(cohort: Cohort, plan: Plan, request: Request, kind: Kind) -> tuple[Plan, Sums]:
    """Central differences in the local parameters. Only an exact request gives the Hessian mixed terms."""
    roles, chart, position, dim = cohort.roles, request.chart, plan.position, cohort.dim
    basis, first = _basis(cohort, plan, request), len(roles.shifts.moving)
    size, last = len(basis), first + len(chart.slots)
    along = directions(size) @ basis if request.exact else basis
    offsets = np.vstack([np.zeros(size), along, -along])
    moves = np.zeros((len(offsets), len(position.mapping)))
    moves[:, : len(roles.parameters)] = offsets[:, last:] @ roles.axes.T
    moves[:, len(roles.parameters) + 1 + np.array(roles.shifts.moving, np.int64)] = offsets[:, :first]
    stretches = np.eye(dim) + cohort.expanded(chart.stretched(offsets[:, first:last]))
    plan, values = _all_values(cohort, plan, kind, moves, stretches, 1 + request.exact)
    assert plan.weights is not None
    for unit, variant in np.argwhere(np.isfinite(values[:, :1]) & ~np.isfinite(values)).tolist():
        beside = position._replace(origin=position.origin + moves[variant])
        raise cohort.undefined(beside, unit, plan.modes.point[unit, :, None])
    up, down = np.split(values[:, 1:] - values[:, :1], 2, axis=1)
    hessian = hessian_from(up + down, size) if request.exact else (up + down)[:, None] * np.eye(size)
    chain, share = request.chain(cohort, chart), shares(cohort, values[:, 0] + position.log_prior)[1]
    back = np.linalg.inv(basis)
    found = chain(np.arange(cohort.size), share, (up - down)[:, :size] @ back.T / 2, back @ hessian @ back.T)
    llf, hessian = totals(cohort, plan, plan.weights)[0].llf, found.hessian + chain.curvature(found.weights)
    return plan, Sums(llf, 0.0, 0.0, 0.0, found.gradient, hessian, found.outer, np.zeros(hessian.shape))
