"""Climbing to each unit's modes, which is where its proposal starts."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from ...binding.cohort import Cohort, Position
from ...kernels.lanes import WIDTH
from ...sampling import modes as climbing
from ...sampling.streams import uniforms
from ...sampling.tmixture import TMixtures
from .plan import Modes, Plan, inverse, moved, predicted, shares, with_prior
from .stencils import Points, lanes_for, positive

NEAR = 0.1  # in log density: a proposal does not mind that its last step to the mode is unchecked
_EXPLORING_TOLERANCE = 0.01  # of the ODE solver: far starts are costly to solve, and only lead to a mode
_BEND_STEP = 0.01  # in conditional sds

# "keep" the proposals; make a "plain" one at each mode that was followed; or "explore" for further modes.
Proposals = Literal["keep", "plain", "explore"]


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


def around(cohort: Cohort, position: Position, units: np.ndarray, z: np.ndarray) -> Points:
    return Points(cohort, units, position.origin[units] + z @ position.mapping.T, position.tolerance)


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


@cache
def scattered(dim: int, count: int, farthest: float) -> np.ndarray:
    """Fixed points (d, count) that cover the population, widening to `farthest` times its spread."""
    from scipy.special import ndtri

    return ndtri(uniforms(np.zeros(1, np.uint64), dim, count, 1, True)[0]) * np.geomspace(1, farthest, count)


def _best_of(cohort: Cohort, position: Position, units: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Each unit's highest among the points z (d, count)."""
    values = cohort.run(position, units, np.broadcast_to(z, (len(units), *z.shape))).totals[:, 0]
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
    by_case = np.minimum(
        np.nan_to_num(by_case / (units_of[:, :, None] * units_of[:, None]), neginf=0.0), 1e150
    )
    information, cross = by_case[:, :, :dim, :dim].sum(axis=1), gathered(cohort, by_case[:, :, dim:, :dim]).mT
    return Modes(found.point[:, 0] + step * close[:, None], best + gain * close, information, cross, by_case)


def _explored(cohort: Cohort, position: Position, units: np.ndarray, z: np.ndarray) -> climbing.Modes:
    """Climbs from z, from the best of some scattered points, and from far along each effect per subject."""
    position = position._replace(tolerance=_EXPLORING_TOLERANCE)
    far = climbing.search_starts(cohort.dim)
    far = far[~far[:, cohort.occasions >= 0].any(axis=1)]
    own = np.stack([z, _best_of(cohort, position, units, scattered(cohort.dim, 32, 1.5))], axis=1)
    starts = np.concatenate([own, np.broadcast_to(far, (len(units), *far.shape))], axis=1)
    return climbing.climb(local_model(cohort, position, units), starts, NEAR / 5, iterations=30)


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
    start = (
        np.zeros((cohort.size, dim))
        if old is None
        else predicted(cohort, old, position, old.modes.information)[0]
    )
    explores = proposals == "explore" and dim > 0
    if explores:
        lanes = lanes_for(cohort, dim) * (2 * dim + 3)
        found = in_pieces(
            cohort, lambda part: _explored(cohort, position, every[part], start[part]), every, lanes, 5
        )
        climbs = climbing.Modes(*map(np.concatenate, zip(*found, strict=True)))
        start = climbs.point[every, climbs.value.argmax(axis=1)]

    def piece(part: slice) -> Modes:
        return _followed(cohort, position, every[part], start[part], scales, precision)

    found = in_pieces(cohort, piece, every, lanes_for(cohort, dim + cohort.roles.owners.shape[1]), 3)
    modes = found[0] if len(found) == 1 else Modes(*map(np.concatenate, zip(*found, strict=True)))
    curvature = modes.curvature
    cov = inverse(curvature)
    laplace, share = shares(cohort, modes.peak + position.log_prior - 0.5 * np.linalg.slogdet(curvature)[1])
    for subject in np.flatnonzero(~np.isfinite(laplace)).tolist():  # one impossible class does no harm
        raise cohort.impossible(position, subject, scattered(dim, 64, 1.5))

    if proposals == "keep" and old is not None:
        plan = moved(cohort, old, position, modes)
    else:
        mixtures = TMixtures.of(every, np.ones(cohort.size), modes.point, cov)
        plan = Plan(
            position, modes, _at_every_mode(mixtures, climbs) if explores else mixtures, modes.information
        )
    informed = np.tensordot(share, cov @ modes.information, 1)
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
