"""Climbing to each unit's modes, which is where its proposal starts."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ...binding.cohort import Cohort, Position
from ...kernels.lanes import WIDTH
from ...sampling import modes as climbing
from ...sampling.tmixture import TMixtures
from .plan import Modes, Plan, inverse, joined, moved, predicted, shares, with_prior
from .ridges import bent
from .stencils import Points, around, lanes_for, positive, scattered

NEAR = 0.1  # in log density: a proposal does not mind that its last step to the mode is unchecked
_EXPLORING_TOLERANCE = 0.01  # of the ODE solver: far starts are costly to solve, and only lead to a mode
_BEND_STEP = 0.01  # in conditional sds

# "keep" the proposals, or make new ones: "plain" at the highest mode, at all "known" modes, or at all that
# a search can "explore".
Proposals = Literal["keep", "plain", "known", "explore"]


class Pooled(NamedTuple):
    """Sums over subjects."""

    informed: np.ndarray  # of I - Cov(z | data), by the model's effects
    counts: np.ndarray  # of the terms in it
    direct: np.ndarray  # the information on each direct parameter if the effects were known
    laplace: float  # an approximate log likelihood


def local_model(cohort: Cohort, position: Position, units: np.ndarray) -> climbing.Local:
    """log h - z'z / 2 with its gradient and Gauss-Newton curvature, as `climb` wants them."""
    axes = position.mapping.T[None]

    def local(owner: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        value, gradient, information = around(cohort, position, units[owner], z).expansion(axes)
        return value - 0.5 * (z * z).sum(axis=1), gradient - z, with_prior(information.sum(axis=1))

    return local


def true_curvature(points: Points, axes: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The negated Hessian of log h - z'z / 2, made positive definite. `guess` scales the differences."""
    root = np.linalg.cholesky(guess)
    sds = np.linalg.inv(root)
    whitened = sds @ sds.mT - points.second_order(_BEND_STEP * sds @ axes)[2] / _BEND_STEP**2
    whitened[~np.isfinite(whitened).all(axis=(1, 2))] = np.eye(guess.shape[1])
    return root @ positive(whitened, 1e-4) @ root.mT


def in_pieces(cohort: Cohort, function: object, units: np.ndarray, lanes: float, times: float) -> list:
    """For work on expansions that takes each unit `lanes` at once, about `times` over."""
    subjects, lanes = cohort.owner[units], max(lanes, WIDTH)
    memory = lanes * (5 * cohort.runner.row_counts[subjects] + len(cohort.roles.parameters) + cohort.dim) / 2
    return cohort.in_pieces(function, subjects, 2 * lanes * times, memory)  # type: ignore[arg-type]


def _best_of(cohort: Cohort, position: Position, units: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Each unit's highest among the points z (d, count)."""
    values = cohort.log_integrand(position, units, np.broadcast_to(z, (len(units), *z.shape)))
    return z.T[np.nan_to_num(values - 0.5 * (z * z).sum(axis=0), nan=-np.inf).argmax(axis=1)]


def colour_moves(cohort: Cohort, steps: np.ndarray) -> np.ndarray:
    """How each axis changes the inputs (axes, inputs), given each direct parameter's step."""
    roles = cohort.roles
    members = np.zeros((roles.owners.shape[1], len(steps) + 1))
    members[np.arange(roles.owners.shape[1]), roles.owners] = 1.0
    moves = np.zeros((len(members), len(roles.parameters) + 1 + cohort.dim))
    moves[:, : len(roles.parameters)] = (members[:, :-1] * steps) @ roles.axes.T
    return moves


def gathered(cohort: Cohort, values: np.ndarray) -> np.ndarray:
    """From (units, cases, axes, m) to (units, direct parameters, m)."""
    owners = cohort.roles.owners
    if len(owners) == 1:
        return values[:, 0]
    members = np.arange(len(cohort.roles.direct))[:, None] == owners.ravel()
    return members.astype(float) @ values.reshape(len(values), owners.size, values.shape[-1])


def _followed(
    cohort: Cohort, position: Position, units: np.ndarray, z: np.ndarray, scales: np.ndarray, precision: float
) -> Modes:
    """The modes uphill from z. A unit that is impossible there looks far afield."""
    dim, axes = cohort.dim, np.vstack([position.mapping.T, colour_moves(cohort, scales)])[None]
    best, by_case = (
        np.full(len(units), -np.inf),
        np.zeros((len(units), len(cohort.roles.owners), *axes.shape[1:2] * 2)),
    )

    def local(owner: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        value, gradient, information = around(cohort, position, units[owner], z).expansion(axes)
        value = value - 0.5 * (z * z).sum(axis=1)
        curvature, gradient = with_prior(information[:, :, :dim, :dim].sum(axis=1)), gradient[:, :dim] - z
        higher = climbing.finite(value, gradient, curvature) & (value > best[owner])
        best[owner[higher]], by_case[owner[higher]] = value[higher], information[higher]
        return value, gradient, curvature

    found = climbing.climb(local, z[:, None], precision)
    lost = np.flatnonzero(best == -np.inf)
    if len(lost) and dim:
        start = _best_of(cohort, position, units[lost], scattered(dim, 512, 30.0))[:, None]
        for whole, part in zip(
            found, climbing.climb(lambda o, z: local(lost[o], z), start, precision), strict=True
        ):
            whole[lost] = part
    step = climbing.solve(found.curvature[:, 0], found.gradient[:, 0])
    gain = 0.5 * (step * found.gradient[:, 0]).sum(axis=1)
    close = gain <= precision
    units_of = np.ones((len(cohort.roles.owners), axes.shape[1]))
    units_of[:, dim:] = np.append(scales, 1.0)[cohort.roles.owners]
    by_case /= units_of[:, :, None] * units_of[:, None]
    by_case = np.where(by_case > -np.inf, np.minimum(by_case, 1e150), 0.0)
    information, cross = by_case[:, :, :dim, :dim].sum(axis=1), gathered(cohort, by_case[:, :, dim:, :dim]).mT
    return Modes(found.point[:, 0] + step * close[:, None], best + gain * close, information, cross, by_case)


def _far_starts(cohort: Cohort, position: Position, z: np.ndarray) -> np.ndarray:
    """z, the best of some scattered points, and points far along each effect per subject."""
    far, every = climbing.search_starts(cohort.dim), np.arange(cohort.size)
    far = far[~far[:, cohort.occasions >= 0].any(axis=1)]
    own = np.stack([z, _best_of(cohort, position, every, scattered(cohort.dim, 32, 1.5))], axis=1)
    return np.concatenate([own, np.broadcast_to(far, (cohort.size, *far.shape))], axis=1)


def _known_starts(mixtures: TMixtures, z: np.ndarray) -> np.ndarray:
    """The components' centres. z fills up the rows."""
    starts = np.repeat(z[:, None], np.diff(mixtures.start).max() + 1, axis=1)
    starts[mixtures.owner, 1 + np.arange(len(mixtures.owner)) - mixtures.start[mixtures.owner]] = (
        mixtures.center
    )
    return starts


def _climbs(cohort: Cohort, position: Position, starts: np.ndarray) -> climbing.Modes:
    every = np.arange(cohort.size)

    def piece(part: slice) -> climbing.Modes:
        return climbing.climb(
            local_model(cohort, position, every[part]), starts[part], NEAR / 5, iterations=30
        )

    return joined(in_pieces(cohort, piece, every, lanes_for(cohort, cohort.dim) * starts.shape[1], 5))


def _at_the_mass(cohort: Cohort, plan: Plan, scales: np.ndarray, precision: float) -> Plan:
    """A plan moves as its mode does. So where draws have found far more mass than lies around that, as they
    may beyond a plateau, the mode uphill from the largest component takes over."""
    mixtures, modes = plan.proposals, plan.modes
    units = np.flatnonzero((plan.log_means > modes.log_mass + 1) & (np.diff(mixtures.start) > 1))
    if not len(units):
        return plan
    largest = np.lexsort((mixtures.share, mixtures.owner))[mixtures.start[units + 1] - 1]
    found = _followed(cohort, plan.position, units, mixtures.center[largest], scales, precision)
    better = found.log_mass > modes.log_mass[units] + 1
    stiffness, modes = plan.stiffness.copy(), Modes(*(field.copy() for field in modes))
    for whole, part in zip((stiffness, *modes), (found.information, *found), strict=True):
        whole[units[better]] = part[better]
    return replace(plan, modes=modes, stiffness=stiffness)


def locate(
    cohort: Cohort,
    old: Plan | None,
    x: np.ndarray,
    tolerance: float,
    scales: np.ndarray,
    proposals: Proposals,
    precision: float = NEAR,
) -> tuple[Plan, Pooled]:
    """The plan at `x`. `scales` are changes of the direct parameters that one subject would just notice."""
    position, every, dim = cohort.position(x, tolerance), np.arange(cohort.size), cohort.dim
    if proposals == "keep" and old is not None and old.log_means is not None:
        old = _at_the_mass(cohort, old, scales, precision)
    start = predicted(cohort, old, position, old.modes.information)[0] if old else np.zeros((len(every), dim))
    explores = proposals in ("known", "explore") and dim > 0
    if explores:
        coarse = position._replace(tolerance=_EXPLORING_TOLERANCE)
        if proposals == "known" and old is not None:
            climbs = _climbs(cohort, coarse, _known_starts(moved(cohort, old, position).proposals, start))
        else:
            climbs = _climbs(cohort, coarse, _far_starts(cohort, coarse, start))
        start = climbs.point[every, climbs.value.argmax(axis=1)]

    def piece(part: slice) -> Modes:
        return _followed(cohort, position, every[part], start[part], scales, precision)

    found = in_pieces(cohort, piece, every, lanes_for(cohort, dim + cohort.roles.owners.shape[1]), 3)
    modes = joined(found)
    cov, (laplace, share) = inverse(modes.curvature), shares(cohort, modes.log_mass + position.log_prior)
    for subject in np.flatnonzero(~np.isfinite(laplace)).tolist():  # one impossible class does no harm
        raise cohort.impossible(position, subject, scattered(dim, 64, 1.5))

    if proposals == "keep" and old is not None:
        plan = moved(cohort, old, position, modes)
    else:
        mixtures = TMixtures.of(every, np.ones(cohort.size), modes.point, cov)
        mixtures = _at_every_mode(mixtures, climbs) if explores else mixtures
        plan = Plan(position, modes, mixtures, modes.information, bent(cohort, position, modes))
    informed = np.einsum("u,uab->ab", share, cov @ modes.information)
    direct = share @ gathered(cohort, modes.by_case[:, :, dim:, dim:].diagonal(0, 2, 3)[..., None])[..., 0]
    counts = cohort.folded(np.full((dim, dim), float(len(cohort.subjects))))
    return plan, Pooled(cohort.folded(0.5 * (informed + informed.T)), counts, direct, laplace.sum())


def _at_every_mode(plain: TMixtures, climbs: climbing.Modes) -> TMixtures:
    mass = climbing.distinct(climbs)
    several = np.flatnonzero((mass > 0).sum(axis=1) > 1)
    if not len(several):
        return plain
    owner, start = np.nonzero(mass[several])
    own = several[owner], start
    return plain.replaced(
        several, TMixtures.of(owner, mass[own], climbs.point[own], inverse(climbs.curvature[own]))
    )
