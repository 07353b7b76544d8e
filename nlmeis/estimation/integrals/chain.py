"""From each unit's derivatives in its local parameters to the study's, by the chain rule."""

from typing import NamedTuple

import numpy as np

from ...binding.chart import Chart
from ...binding.cohort import Cohort


class Sums(NamedTuple):
    """Over subjects. The derivatives are in a chart's coordinates, and are empty unless asked for."""

    llf: float
    variance: float  # Monte Carlo, of llf
    noise: float  # the same if the draws were independent
    unevenness: float  # of the weights: the sum of log(draws / effective draws)
    gradient: np.ndarray = np.zeros(0)
    hessian: np.ndarray = np.zeros((0, 0))
    outer: np.ndarray = np.zeros((0, 0))  # of the subjects' gradients with themselves
    gradient_cov: np.ndarray = np.zeros((0, 0))  # Monte Carlo


class Chained(NamedTuple):
    """For some subjects."""

    gradient: np.ndarray
    hessian: np.ndarray  # without the term of `Chain.curvature`
    outer: np.ndarray
    apart: np.ndarray  # each task's gradient, less its subject's
    weights: np.ndarray  # (units, shifts and prior): the gradient in those


class Chain:
    """Local parameters are the moving shifts, the chart's slots, and the direct parameters.

    Only the shifts differ between units, so a hundred covariates cost no evaluation of the model.
    """

    def __init__(self, cohort: Cohort, chart: Chart) -> None:
        self._cohort, self._slots, self._moving = cohort, chart.slots, cohort.roles.shifts.moving
        jacobian, self.curvature = cohort.roles.shifts.derivatives(
            chart.x, cohort.constants, len(cohort.subjects)
        )
        self._roots, jacobian = jacobian.shape[1], np.where(np.isfinite(jacobian), jacobian, 0.0)
        self._shifts, self._prior = jacobian[:, self._moving], jacobian[:, -1]

    def _placed(self, common: np.ndarray) -> np.ndarray:
        """From the slots and the direct parameters to all free ones, along the last axis."""
        placed = np.zeros((*common.shape[:-1], self._prior.shape[1]))
        placed[..., self._slots] = common[..., : len(self._slots)]
        placed[..., self._cohort.roles.direct] += common[..., len(self._slots) :]
        return placed

    def vectors(self, units: np.ndarray, local: np.ndarray) -> np.ndarray:
        """From (tasks, n, local parameters) to (tasks, n, free parameters)."""
        count = len(self._moving)
        return local[..., :count] @ self._shifts[units] + self._placed(local[..., count:])

    def __call__(
        self, units: np.ndarray, share: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
    ) -> Chained:
        """Tasks are sorted by unit. Each has a `share` of its subject's likelihood."""
        count, subjects, shifts = len(self._moving), self._cohort.owner[units], self._shifts[units]
        if not share.all():
            gradient, hessian = (
                np.where(share[:, None] > 0, gradient, 0.0),
                np.where(share[:, None, None] > 0, hessian, 0.0),
            )
        own = by_subject = self.vectors(units, gradient[:, None])[:, 0] + self._prior[units]
        rows, shape = hessian[:, :count] * share[:, None, None], (len(units) * count, own.shape[1])
        flat, shifted = shifts.reshape(shape), self.vectors(units, rows).reshape(shape)
        across = self._placed(rows[..., count:]).reshape(shape)
        common = np.einsum("u,uab->ab", share, hessian[:, count:, count:])
        total = flat.T @ shifted + across.T @ flat + self._placed(self._placed(common).T)
        weights, apart = np.zeros((len(units), self._roots)), np.zeros(own.shape)
        weights[:, self._moving], weights[:, -1] = share[:, None] * gradient[:, :count], share
        if len(units) > subjects[-1] - subjects[0] + 1:
            by_subject = np.add.reduceat(share[:, None] * own, starts(subjects))
            apart = own - by_subject[subjects - subjects[0]]
            total += (share[:, None] * apart).T @ apart
            weights = np.add.reduceat(weights, starts(units))
        return Chained(by_subject.sum(axis=0), total, by_subject.T @ by_subject, apart, weights)


def starts(labels: np.ndarray) -> np.ndarray:
    """Where each run of equal labels begins."""
    return np.concatenate([[True], labels[1:] != labels[:-1]]).nonzero()[0]
