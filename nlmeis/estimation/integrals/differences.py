"""Derivatives of log h at each draw, along the direct parameters and a few directions of z.

Each variant of a draw is one more evaluation of the model, so the directions are only those in which a draw
must move (see `scores`): where the data say little, and where the effects make up for a direct parameter.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ...binding.chart import Chart
from ...binding.cohort import Cohort
from ...sampling.modes import directions, hessian_from
from .chain import Chain
from .locating import colour_moves
from .plan import Plan
from .stencils import FIRST_STEP

_WEAK = 0.5  # the share of a direction's variance that the data remove below which draws follow it
# Central steps, in conditional sds of one subject. A kink must fall within the step of enough draws.
_SMOOTH_STEP, _KINK_STEP = 7e-4, 0.1
_LEAST_INFORMATION = 1e-3  # a smooth step in z is as long as if there were at least this much
WIDEST = 15.0  # a scale, over its parameter's size. Differences take a thousandth of a scale
_JUMP = 0.3  # a change of log h over one step that is no longer small


class Request(NamedTuple):
    """Which derivatives are wanted."""

    chart: Chart
    informed: np.ndarray  # the mean of I - Cov(z | data)
    scales: np.ndarray  # of the direct parameters: their sds if one subject's effects were known
    subjects: int
    cost: float  # rough nanoseconds for one draw of them all
    exact: bool  # whether the Hessian takes second differences of the model, or else its information
    fewest: int = 0  # draws of a unit that get those, if it has as many
    precise: bool = True  # whether the Hessian is to give standard errors, and not only a step
    mends: bool = False  # whether a proposal that proves worse than in its trial is improved and used again
    chain: Callable[[Cohort, Chart], Chain] = Chain

    def floors(self, direct: np.ndarray) -> np.ndarray:
        """The least information, in units of the scales, that keeps a step short for a parameter's size."""
        room = np.minimum(self.chart.centre - self.chart.lower, self.chart.upper - self.chart.centre)
        return np.maximum((self.scales / (WIDEST * np.minimum(self.chart.size, room)[direct])) ** 2, 1e-4)

    def within_bounds(self, direct: np.ndarray) -> np.ndarray:
        """The scales, but no more than the parameters' sizes or their ways to a bound."""
        chart = self.chart
        room = np.minimum(chart.centre - chart.lower, chart.upper - chart.centre)
        return np.minimum(self.scales, np.minimum(chart.size, room)[direct])


class Stencil(NamedTuple):
    offsets: np.ndarray  # (variants, axes), in the order of evaluation
    resolves: np.ndarray  # whether a variant needs other states than the one before it
    back: np.ndarray  # the variants in the order of their construction


@cache
def _stencil(solved: tuple[bool, ...], order: int) -> Stencil:
    """Order 0: up each axis. Order 1: also down. Order 2: also both ways along each pair of axes."""
    count = len(solved)
    along = directions(count) if order == 2 else np.eye(count)
    offsets = np.vstack([np.zeros((1, count)), along, *[-along] * (order > 0)])
    moves = offsets[:, np.array(solved, bool)]
    sequence = np.lexsort([np.arange(len(moves)), *moves.T, moves.any(axis=1)])
    moves = moves[sequence]
    return Stencil(
        offsets[sequence], np.append(True, (moves[1:] != moves[:-1]).any(axis=1)), np.argsort(sequence)
    )


class Differences:
    """The axes are a unit's `directions` of z, and then those of `Roles.owners`."""

    def __init__(self, cohort: Cohort, plan: Plan, request: Request) -> None:
        self._cohort, self._position, self._request = cohort, plan.position, request
        roles, modes, dim = cohort.roles, plan.modes, cohort.dim
        # An effect per occasion costs a direction for each, so it must be weaker to be worth them.
        repeats = np.bincount(cohort.effects)[cohort.effects] ** 0.5
        values, vectors = np.linalg.eigh(cohort.expanded(request.informed) * repeats)
        weak, self.moving = int((values < _WEAK).sum()), roles.moving
        self.weak = weak
        count = min(weak + int(self.moving.sum()), dim)
        self.directions = np.broadcast_to(vectors[:, :count], (cohort.size, dim, count))
        if 0 < count < dim:  # along each, the unit's other effects make up for the change as far as they can
            ridged = modes.curvature - (1 - _LEAST_INFORMATION) * np.eye(dim)
            pushes = (modes.curvature, self.directions[..., :weak]), (ridged, modes.cross[..., self.moving])
            making_up = np.concatenate([np.linalg.solve(*push) for push in pushes], axis=2)
            self.directions = np.linalg.qr(making_up)[0]
        self._by_case = modes.by_case
        self.information = self.directions.mT @ modes.information @ self.directions
        self._solved = (*[True] * count, *roles.solved.tolist())
        self.variants = len(_stencil(self._solved, int(roles.jumps)).offsets)
        self.second_variants = 1 + len(self._solved) * (len(self._solved) + 1)

    def expected(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each case's information at the mode: between the axes and z, and among the axes."""
        dim, followed, axes = self._cohort.dim, self.directions.shape[2], self._cohort.roles.owners.shape[1]
        turn = np.zeros((len(units), 1, dim + axes, followed + axes))
        turn[:, 0, :dim, :followed], turn[:, 0, dim:, followed:] = self.directions[units], np.eye(axes)
        information = turn.mT @ self._by_case[units]
        return information[..., :dim], information @ turn

    def _steps(self, units: np.ndarray, order: int) -> np.ndarray:
        """A row for each step (units, axes, axes), with the direct parameters in units of their scales."""
        roles, request, followed = self._cohort.roles, self._request, self.directions.shape[2]
        information = np.abs(self.information[units].diagonal(0, 1, 2))
        size, kinks = _SMOOTH_STEP if order else FIRST_STEP, order and (roles.kinks or len(roles.kinked))
        if len(roles.owners) == 1 and self.moving.any() and not kinks:
            scales = np.append(np.ones(followed), request.scales)
            floor = np.append(np.full(followed, _LEAST_INFORMATION), request.floors(roles.direct))
            among = self.expected(units)[1][:, 0] * np.outer(scales, scales)
            return size * uncorrelated(among + np.diag(floor), np.argsort(self._solved, kind="stable"))
        lengths = np.full((len(units), len(self._solved)), size)
        lengths[:, :followed] /= np.sqrt(information + _LEAST_INFORMATION)
        if order and roles.kinks:
            lengths[:, :followed] = _KINK_STEP / np.sqrt(information + 1)
        if kinks:  # a kink that all draws share is smoothed over a small part of a standard error
            share = min(_KINK_STEP / request.subjects**0.5, 0.05) * request.within_bounds(roles.direct)
            own = np.append(np.where(np.isin(roles.direct, roles.kinked), share / request.scales, size), 0.0)
            lengths[:, followed:] = own[roles.owners].max(axis=0)
        return lengths[..., None] * np.eye(len(self._solved))

    def _changes(self, units: np.ndarray, z: np.ndarray, order: int) -> tuple[np.ndarray, ...]:
        """log h; its changes (units, cases, variants, draws); and each case's map from steps to axes."""
        cohort, position, owners = self._cohort, self._position, self._cohort.roles.owners
        stencil, steps, scales = (
            _stencil(self._solved, order),
            self._steps(units, order),
            self._request.scales,
        )
        followed, cases, offsets = self.directions.shape[2], len(owners), stencil.offsets @ steps
        base = position.origin[units, None] + offsets[..., followed:] @ colour_moves(cohort, scales)
        base += offsets[..., :followed] @ self.directions[units].mT @ position.mapping.T
        totals = cohort.runner.run(
            cohort.owner[units], z, position.mapping, base, position.tolerance, 0, stencil.resolves, cases > 1
        ).totals.reshape(len(units), -1, cases, z.shape[2])
        changes = (totals[:, stencil.back[1:]] - totals[:, :1]).swapaxes(1, 2)
        if order and (large := ~(np.abs(changes) < _JUMP)).any():
            # As 2 (h' - h) / (h' + h), a change is right on average even where h jumps (Barker's identity).
            changes[large] = 2 * np.tanh(0.5 * changes[large])
        if (failed := ~np.isfinite(changes)).any():  # half of a central difference would be taken for a bend
            changes[failed | np.roll(failed, (order > 0) * failed.shape[2] // 2, axis=2)] = 0.0
        lengths = np.hstack([np.ones((cases, followed)), np.append(scales, 1.0)[owners]])
        return totals[:, 0].sum(axis=1), changes, np.linalg.inv(steps)[:, None] / lengths[..., None]

    def slopes(self, units: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log h, and each case's slopes (units, cases, axes, draws)."""
        central = self._cohort.roles.jumps
        log_h, changes, back = self._changes(units, z, int(central))
        return log_h, back @ (0.5 * np.subtract(*np.split(changes, 2, axis=2)) if central else changes)

    def bends(self, units: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Each case's second derivatives (units, cases, draws, axes, axes)."""
        _, changes, back = self._changes(units, z, 2)
        bends = np.add(*np.split(changes, 2, axis=2)).mT
        if self._cohort.roles.jumps:  # what the squared slope lacks at a jump
            bends += 0.25 * bends**2 * (np.abs(bends) > 0.1 * _JUMP)
        return back[:, :, None] @ hessian_from(bends, back.shape[2]) @ back.mT[:, :, None]


def uncorrelated(information: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """Steps of one sd, a row each, in which the axes that come earlier in `order` make up for the later.

    Differences along nearly confounded axes, such as an intercept and a slope on the calendar year, would
    lose the little that tells them apart to truncation.
    """
    order = np.arange(information.shape[-1]) if order is None else order
    information = information * (1 + 1e-9 * np.eye(len(order)))
    back = np.argsort(order)
    steps = np.linalg.inv(np.linalg.cholesky(information[..., order[:, None], order]))
    return np.tril(steps)[..., back[:, None], back]
