"""A unit's gradient and Hessian, from the same weighted draws that estimate its likelihood.

They are taken in local parameters: the shifts, the stretches of the covariance's factor, and the direct
parameters. The manual's page on the method derives the formulas, with these names:

    field    how a local parameter would move a draw that kept its z, as a matrix on (1, z)
    slopes   r, the gradient of the log conditional density along the differenced directions; its mean is 0
    pull     what is left of z after its regression on r
    along    how far a draw does move, along those directions; `behind` is the rest of the field
"""

from typing import NamedTuple

import numpy as np

from ...binding.cohort import Cohort
from .differences import Differences, Request
from .locating import gathered
from .plan import Plan

# Second differences get one draw in so many, but no fewer and no more than these in the whole study
# for each local parameter.
_SECOND_SHARE, _SECOND_IN_ALL = 16, np.array([48, 512])
# For a unit and for the study: along a weak direction, the curvature rests on them.
_SECOND_IF_WEAK = 128, 10_000
_SECOND_TIME = 1e9  # rough nanoseconds, beyond which they stay at their fewest
# Beside a kink, slopes have heavy tails that few draws understate. So what is not linear in them counts more.
_CAUTION = 20.0
_SECOND_FOR_A_STEP = 1000  # in the whole study, at most
BLOCK = 16  # draws, which a kernel evaluates for the price of one
AT_KINKS = 4  # times as many draws, since only the few draws beside a kink show its curvature


class Scores(NamedTuple):
    """For each of some units."""

    gradient: np.ndarray
    hessian: np.ndarray
    errors: np.ndarray  # (units, local parameters, groups): each group's part in the gradient's error
    pull: np.ndarray  # (units, d, d): the gradient in any stretch


class Scorer:
    def __init__(self, cohort: Cohort, plan: Plan, request: Request) -> None:
        self._cohort, self._modes, self._request = cohort, plan.modes, request
        self.differences = Differences(cohort, plan, request)
        self._shifts = np.linalg.inv(plan.position.factor)[:, cohort.roles.shifts.moving].T
        self._stretches = stretches = cohort.expanded(request.chart.stretches)
        self._pattern = np.nonzero(stretches.any(axis=0))
        self._first, self._last = first, last = len(self._shifts), len(self._shifts) + len(stretches)
        self.size = last + len(cohort.roles.direct)
        self._fields = np.zeros((self.size, cohort.dim, 1 + cohort.dim))
        self._fields[:first, :, 0], self._fields[first:last, :, 1:] = self._shifts, stretches

    def second_draws(self, draws: np.ndarray | int) -> np.ndarray:
        """How many of a unit's draws get second differences."""
        request, (least, most) = self._request, _SECOND_IN_ALL * max(self.size, 10) // self._request.subjects
        wanted = np.clip(draws // _SECOND_SHARE, least, most) * (AT_KINKS if self._cohort.roles.kinks else 1)
        if not request.precise:
            wanted = np.minimum(wanted, _SECOND_FOR_A_STEP // request.subjects)
        elif self.differences.weak:
            wanted = np.maximum(wanted, min(_SECOND_IF_WEAK[0], _SECOND_IF_WEAK[1] // request.subjects))
        wanted = np.minimum(
            wanted, max(least, int(_SECOND_TIME / (request.cost * self.differences.second_variants)))
        )
        return (
            np.minimum(np.maximum(np.maximum(wanted, request.fewest) // BLOCK, 1) * BLOCK, draws)
            * request.exact
        )

    def __call__(
        self,
        units: np.ndarray,
        z: np.ndarray,
        log_h: np.ndarray,
        weights: np.ndarray,
        by_case: np.ndarray,
        bounds: np.ndarray,
        moments: np.ndarray,
    ) -> Scores:
        """`by_case` comes from `Differences.slopes`, and `moments` are those of (1, z)."""
        cohort, first, last, stretches = self._cohort, self._first, self._last, self._stretches
        directions, (count, dim, draws) = self.differences.directions[units], z.shape
        followed, weighted = directions.shape[2], weights[:, None]
        by_case *= (weights > 1e-14)[:, None, None]  # a slope can be astronomical where there is no weight
        pull, direct = z, gathered(cohort, by_case[:, :, followed:])
        response, steady = np.zeros((count, dim, followed)), np.zeros((count, self.size, followed))
        slopes = by_case[:, :, :followed].sum(axis=1) - directions.mT @ z
        mean_slopes, spread = slopes @ weighted.mT, np.zeros((count, followed, followed))
        if followed:
            # One more draw from the normal approximation keeps the regression sound when few have weight.
            extra = (weights * weights).sum(axis=1)[:, None, None] + 1e-12
            centred = slopes - mean_slopes
            loaded = (centred * weighted).mT
            spread = centred @ loaded + extra * (self.differences.information[units] + np.eye(followed))
            products = [
                z @ loaded - extra * directions,
                direct @ loaded + extra * self._modes.cross[units].mT @ directions,
            ]
            damped = spread
            if cohort.roles.kinks:
                information = np.concatenate(
                    [self._modes.information[units] @ directions, self._modes.cross[units]], axis=2
                )
                left = np.concatenate([slopes + directions.mT @ z, direct], axis=1) + information.mT @ z
                left -= left @ weighted.mT
                left = _CAUTION * (left * weighted) @ left[:, :followed].mT
                damped, products[1] = (
                    spread + left[:, :followed],
                    products[1] + left[:, followed:] * self.differences.moving[:, None],
                )
            found = -np.linalg.solve(damped, np.concatenate(products, axis=1).mT).mT
            response, steady[:, last:] = found[:, :dim], found[:, dim:]
            pull = z + response @ slopes
        mean_pull, rest = pull @ weighted.mT, np.eye(dim) - directions @ response.mT
        steady[:, first:last] = (mean_pull.mT[:, None] @ stretches)[:, :, 0] @ response

        scores, (rows, columns) = np.empty((count, self.size, draws)), self._pattern
        np.matmul(self._shifts, pull, out=scores[:, :first])
        np.matmul(stretches[:, rows, columns], pull[:, rows] * z[:, columns], out=scores[:, first:last])
        scores[:, last:] = direct
        if followed:
            scores[:, first:] += steady[:, first:] @ slopes
        gradient = scores @ weighted.mT
        scores -= gradient
        loaded = scores * weighted
        hessian, errors = loaded @ scores.mT, np.add.reduceat(loaded, bounds[:-1], axis=2)
        gradient = gradient[..., 0]
        gradient[:, first:last] -= rest.mT.reshape(count, -1) @ stretches.reshape(len(stretches), dim * dim).T

        pulls = np.concatenate(
            [mean_pull, (pull * weighted) @ z.mT + mean_pull @ (response @ mean_slopes).mT - rest.mT], axis=2
        )
        along = response.mT[:, None] @ self._fields
        along[..., 0] += steady
        hessian -= self._population_information(self._fields - directions[:, None] @ along, moments, pulls)
        if by_case.shape[2]:
            bends, points = self._linearized(units, z, weights, by_case), np.zeros((count, 0, 1 + dim))
            deviations = bends[:, :, None][:, :, :0]
            if self._request.exact:
                bends, deviations, points = self._measured(units, z, log_h, weights, slopes, spread)
            self._add_model_curvature(hessian, along, moments, bends, deviations, points)
        return Scores(gradient, 0.5 * (hessian + hessian.mT), errors, pulls[..., 1:])

    def _population_information(
        self, behind: np.ndarray, moments: np.ndarray, pulls: np.ndarray
    ) -> np.ndarray:
        """The negated second derivative of the population's log density and of the path's log Jacobian."""
        partner = behind @ moments[:, None]
        partner[..., 1:] += behind[..., 1:].mT
        partner[:, self._first : self._last] += 2 * self._stretches.mT @ pulls[:, None]
        shape = *behind.shape[:2], behind.shape[2] * behind.shape[3]
        return partner.reshape(shape) @ behind.reshape(shape).mT

    def _linearized(
        self, units: np.ndarray, z: np.ndarray, weights: np.ndarray, by_case: np.ndarray
    ) -> np.ndarray:
        """Each case's second derivatives, from its information at the mode and what that leaves over."""
        followed, owners = self.differences.directions.shape[2], self._cohort.roles.owners
        across, among = self.differences.expected(units)
        left = by_case + across @ z[:, None]
        left -= left @ weights[:, None, :, None]
        left[:, :, followed:] *= np.append(self.differences.moving, False)[owners, None]
        return -(among + (left * weights[:, None, None]) @ left.mT)

    def _measured(
        self,
        units: np.ndarray,
        z: np.ndarray,
        log_h: np.ndarray,
        weights: np.ndarray,
        slopes: np.ndarray,
        spread: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each case's mean second derivatives, some draws' weighted deviations, and their (1, z)."""
        count, wanted = len(units), int(self.second_draws(z.shape[2]))
        if resampled := wanted < z.shape[2]:
            # Systematic resampling in the order of the misfit, on which an error's curvature depends.
            order, rows = np.argsort(log_h, axis=1), np.arange(count)[:, None]
            offsets = self._cohort.keys[self._cohort.owner[units], None] * 2.0**-64
            heights = np.cumsum(weights[rows, order], axis=1).clip(max=1.0) + rows
            picks = np.searchsorted(heights.ravel(), (np.arange(wanted) + offsets) / wanted + rows)
            picks = order[rows, (picks - z.shape[2] * rows).clip(0, z.shape[2] - 1)][:, None]
            z, slopes = np.take_along_axis(z, picks, 2), np.take_along_axis(slopes, picks, 2)
            weights = np.full((count, wanted), 1 / wanted)
        weights = _calibrated(weights, slopes, spread / wanted, resampled)[:, None, :, None, None]
        bends = self.differences.bends(units, z)
        mean = (bends * weights).sum(axis=2)
        return (
            mean,
            (bends - mean[:, :, None]) * weights,
            np.concatenate([np.ones((count, 1, wanted)), z], axis=1).mT,
        )

    def _add_model_curvature(
        self,
        hessian: np.ndarray,
        along: np.ndarray,
        moments: np.ndarray,
        bends: np.ndarray,
        deviations: np.ndarray,
        points: np.ndarray,
    ) -> None:
        """The mean second derivative of log h along the path."""
        cohort, last, (count, size, followed, terms) = self._cohort, self._last, along.shape
        owners = cohort.roles.owners
        if len(owners) == 1:
            hessian[:, last:, last:] += bends[:, 0, followed:, followed:]
        else:
            direct = np.zeros((count, size - last + 1, size - last + 1))
            np.add.at(
                direct,
                (np.arange(count)[:, None, None, None], owners[:, :, None], owners[:, None]),
                bends[:, :, followed:, followed:],
            )
            hessian[:, last:, last:] += direct[:, :-1, :-1]
        if not followed:
            return
        # The mean's share is a sum over the terms of (1, z), and the deviations' a sum over their draws.
        left = np.concatenate([np.broadcast_to(np.eye(terms), moments.shape), points], axis=1)
        moves = along.transpose(0, 3, 2, 1).reshape(count, terms, followed * size)
        first, second = (
            (y @ moves).reshape(count, -1, followed, size)
            for y in (left, np.concatenate([moments, points], axis=1))
        )
        both = np.concatenate(
            [np.repeat(bends[:, :, None, :, :followed], terms, axis=2), deviations[..., :followed]], axis=2
        )
        shape = count, left.shape[1] * followed, size
        hessian += first.reshape(shape).mT @ (both[:, :, :, :followed].sum(axis=1) @ second).reshape(shape)
        across = (both[:, :, :, followed:] * left[:, None, :, :1, None]).swapaxes(2, 3)
        across = gathered(cohort, across.reshape(count, *owners.shape, shape[1]))
        hessian[:, last:] += 2 * across @ second.reshape(shape)  # the caller makes it symmetric


def _calibrated(weights: np.ndarray, slopes: np.ndarray, ridge: np.ndarray, independent: bool) -> np.ndarray:
    """Weights under which the slopes average 0. On a curved ridge, second derivatives are mostly a multiple
    of them.

    That is a regression, whose bias would not average out over subjects. So each `independent` draw is
    corrected by the regression on the others.
    """
    mean = slopes @ weights[..., None]
    centred = slopes - mean
    loads = np.linalg.solve((centred * weights[:, None]) @ centred.mT + ridge, centred)
    calibrated = weights * (1 - (mean.mT @ loads)[:, 0])
    if independent:
        leverage = weights * (1 + (loads * centred).sum(axis=1))
        own = weights**2 * (loads * slopes).sum(axis=1) / np.maximum(1 - leverage, 0.2)
        fitted = own.sum(axis=1, keepdims=True) + ((centred @ own[..., None]).mT @ loads)[:, 0]
        calibrated += own - weights * fitted
    return calibrated
