"""Adaptive Gauss-Hermite quadrature. Each subject gets more nodes until its value settles."""

from dataclasses import replace

import numpy as np

from ...binding.cohort import Cohort
from ...errors import ModelError
from ..integrals.drawing import Hermite
from ..integrals.plan import Plan, shares
from ..integrals.weighing import weigh
from ..optimizing.climbing import Climb, Point, climb
from ..parallel.workers import total
from ..settings import Settings
from .likelihood import Frozen, Likelihood
from .method import Method, Result, Watch

NODES = (3, 5, 7, 9, 13, 17, 25, 35, 49, 71, 101, 151)
MAX_POINTS = 2**19  # per subject
_SECOND_NODES = 2048  # with second differences: a few picks from a grid would err alike in all subjects
_PRECISION = 1e-5  # of the modes, in log density
_OUT_OF_REACH = 25.0  # the squared distance, in conditional sds, of a mode that the nodes may miss


def _settle(cohort: Cohort, plan: Plan, allowed: float) -> tuple[Plan, np.ndarray]:
    """Choose each subject's nodes. Gives the summed last changes, and the mass of further modes."""
    count = len(cohort.subjects)
    draws, active = np.ones(count, np.int64), np.ones(count, bool)
    llf, change = np.full(count, np.inf), np.full(count, np.inf)
    for nodes in (n for n in NODES if n**cohort.dim <= MAX_POINTS):
        draws[active] = nodes**cohort.dim
        weights = weigh(
            cohort, replace(plan, draws=np.where(active, draws, 1)), plan.position.x, Hermite(), 0, None
        )[0].weights
        assert weights is not None
        found, share = shares(cohort, weights.log_mean + plan.position.log_prior)
        before, change, llf = (
            change,
            np.where(active, np.abs(found - llf), change),
            np.where(active, found, llf),
        )
        active &= (change > allowed) | (before > 10 * allowed)  # one small change can be luck
        if not active.any():
            break
    mixtures, modes = plan.proposals, plan.modes
    apart = mixtures.center - modes.point[mixtures.owner]
    distance = (apart[:, None] @ modes.curvature[mixtures.owner] @ apart[..., None]).ravel()
    missed = 0.0
    for k in np.flatnonzero(distance > _OUT_OF_REACH).tolist():  # by Laplace's approximation
        unit, centre = mixtures.owner[k : k + 1], mixtures.center[k]
        height = cohort.run(plan.position, unit, centre[None, :, None]).totals.item() - 0.5 * centre @ centre
        width = np.linalg.slogdet(mixtures.covariance()[k] @ modes.curvature[unit[0]])[1]
        missed += share[unit[0]] * np.exp(height - modes.peak[unit[0]] + 0.5 * width)
    return replace(plan, draws=draws), np.array([change.sum(), missed])


class Quadrature(Method):
    def __init__(self, likelihood: Likelihood, settings: Settings) -> None:
        super().__init__(likelihood, settings)
        self.tol = settings.tol or 0.01
        if 7**self.study.dim > MAX_POINTS:
            raise ModelError(
                f'Quadrature handles up to 6 effects per subject, not {self.study.dim}. Use method="is".'
            )

    def _settled(self, x: np.ndarray, near: Frozen | None) -> Result:
        likelihood = self.likelihood
        frozen = likelihood.explored(x, near, 1e-6, 0.1 * self.tol, _PRECISION)
        frozen, results = likelihood.map(_settle, frozen, self.tol / (2 * self.study.subjects))
        (change, missed), problems = total(results), []
        if 2 * change > self.tol:
            problems.append(f'More nodes still change -2 log L by up to {2 * change:.2g}. Use method="is".')
        if 2 * missed > self.tol:
            problems.append('Some subjects have a second mode, which the nodes may miss. Use method="is".')
        return Result(frozen, problems)

    def _at(self, frozen: Frozen, exact: bool) -> Point:
        return replace(
            self.likelihood.derivatives(frozen, Hermite(), 0, None, exact, fewest=_SECOND_NODES),
            variance=(self.tol / 4) ** 2,
        )

    def _objective(self, x: np.ndarray, near: Point, careful: bool) -> Point:
        return self._at(
            self.likelihood.located(x, near.state, "keep", near.state.tolerance, _PRECISION), careful
        )

    def refined(self, near: Climb, watch: Watch) -> Climb:
        for _ in range(5):
            first = self._at(self._settled(near.x, near.point.state).frozen, False)
            near = climb(self._objective, first, 1e-4, 50, watch)
            if near.point.value < first.value + 1.0:  # so the nodes still suit
                return near
        return near._replace(reached=False)

    def derivatives(self, near: Point) -> Point:
        return self._at(self._settled(near.x, near.state).frozen, True)

    def result(self, x: np.ndarray, near: Frozen | None) -> Result:
        frozen, problems, _ = self._settled(x, near)
        return Result(self.likelihood.at(x, frozen, Hermite(), 0), problems)
