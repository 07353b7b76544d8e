"""A study's likelihood under a frozen plan: the one way in which every method reaches the integrals."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from time import monotonic
from typing import Any, TypeVar

import numpy as np

from ...binding.chart import Chart
from ...binding.cohort import Cohort, Undefined
from ...binding.study import Study
from ...kernels.adaptive import ROUGH, THOROUGH
from ...priors.penalty import Penalty, positive_part
from ..integrals.carrying import merged, table_of, taken_up
from ..integrals.chain import Sums
from ..integrals.differences import WIDEST, Request
from ..integrals.drawing import Drawer
from ..integrals.gradients import differentiate
from ..integrals.locating import NEAR, Pooled, Proposals, locate
from ..integrals.plan import Plan
from ..integrals.stencils import FIRST_STEP
from ..integrals.weighing import weigh
from ..optimizing.climbing import Point
from ..parallel.workers import Step, Workers, total

OUTDATED = 20.0  # a change in log likelihood after which modes are searched for again
_FINEST_TOLERANCE = 1e-10  # of the ODE solver
# The mean square of the draws' gradients has about so many times their mean's relative error.
_CURVATURE_NOISE = 10.0
_SLIGHT = 0.03  # a gain in log likelihood that the Monte Carlo error hides


class OutOfTime(Exception):
    """The time that the user allowed has passed."""


@dataclass(frozen=True, eq=False)
class Frozen:
    """The plans of all cohorts, located at `x`. On a cluster they stay with the workers."""

    x: np.ndarray
    tolerance: float  # of the ODE solver
    plans: Any
    informed: np.ndarray  # the mean of I - Cov(z | data)
    scales: np.ndarray  # of the direct parameters: their sds if one subject's effects were known
    laplace: float
    searched: float  # its value where every mode was last searched for
    sums: Sums = Sums(0.0, 0.0, 0.0, 0.0)  # of the latest draws
    above: Any = None  # what is known of the sites, if the model has a level above the subject


F = TypeVar("F", bound=Frozen)


@dataclass(frozen=True)
class Likelihood:
    study: Study
    workers: Workers
    start: np.ndarray
    deadline: float = inf
    penalty: Penalty | None = None  # a prior, which the objective adds to the log likelihood
    earlier: np.ndarray | None = None  # another call's proposals, as `carrying` has them
    watch: Callable[[], object] | None = None  # called before each pass over the subjects

    @cached_property
    def typical(self) -> np.ndarray:
        """Each parameter's size, as far as its start tells."""
        coordinates = self.study.design.coordinates
        bounded = np.isfinite(coordinates.lower) | np.isfinite(coordinates.upper)
        return np.where(bounded & (self.start != 0), np.abs(self.start), np.maximum(np.abs(self.start), 1.0))

    def for_cohorts(self, x: np.ndarray) -> np.ndarray:
        """Points in the coordinates that the cohorts have."""
        return x

    def map(self, step: Step, frozen: F, *args: Any) -> tuple[F, list[Any]]:
        """`step(cohort, plan, *args)` gives each cohort's next plan, and a small result."""
        plans, results = self._map(step, frozen.plans, *args)
        return replace(frozen, plans=plans), results

    def _map(self, step: Step, plans: Any, *args: Any) -> tuple[Any, list[Any]]:
        if monotonic() > self.deadline:
            raise OutOfTime
        if self.watch:
            self.watch()
        return self.workers.map(step, plans, *args)

    def located(
        self,
        x: np.ndarray,
        near: Frozen | None,
        proposals: Proposals,
        tolerance: float,
        precision: float = NEAR,
    ) -> Frozen:
        """Climb to the modes at `x`, from those of `near`."""
        coordinates, subjects = self.study.design.coordinates, self.study.subjects
        direct = coordinates.free[self.study.roles.direct]
        room = np.minimum(x - coordinates.lower, coordinates.upper - x)[direct]
        size = np.where(
            room < inf, np.where(room > 0, room, 1.0), np.maximum(np.abs(x), self.typical)[direct]
        )
        scales, plans = size, near and near.plans
        if near is not None:
            scales = np.where(near.scales < inf, np.minimum(near.scales, WIDEST * size), size)
        for _ in range(4):  # a start tells little of the step that suits a parameter's unit
            plans, results = self._map(locate, plans, x, tolerance, scales, proposals, precision)
            pooled: Pooled = total(results)
            steps, scales = (
                FIRST_STEP * scales,
                np.clip((pooled.direct / subjects) ** -0.5, 1e-6 * scales, WIDEST * size),
            )
            if (steps <= 0.01 * scales).all():
                break
        searched = near.searched if near and proposals != "plain" else -inf
        searched = pooled.laplace if proposals == "explore" else searched
        informed = pooled.informed / np.maximum(pooled.counts, 1.0)
        return Frozen(x, tolerance, plans, informed, scales, pooled.laplace, searched)

    @cached_property
    def carried(self) -> Frozen | None:
        """The earlier proposals at the start, if every subject has one that is still good."""
        if self.earlier is None:
            return None
        plans, masses = self._map(taken_up, None, self.start, self.earlier)
        if np.isnan(searched := sum(masses)):
            return None
        scales = np.full(len(self.study.roles.direct), inf)
        near = Frozen(self.start, ROUGH, plans, np.zeros(0), scales, searched, searched)
        return self.kept(self.start, near, ROUGH / 2)

    def kept(self, x: np.ndarray, near: Frozen, tolerance: float, precision: float = NEAR) -> Frozen | None:
        """With the proposals of `near`, unless other modes may have come to matter on the way."""
        with suppress(Undefined):
            found = self.located(x, near, "keep", tolerance, precision)
            return found if abs(found.laplace - found.searched) < OUTDATED else None
        return None

    def table(self, frozen: Frozen) -> np.ndarray:
        """The proposals, for a later call's `earlier`."""
        return merged(self.map(table_of, frozen, self.study.dim)[1])

    def at(
        self, x: np.ndarray, frozen: F, drawer: Drawer, key: int, draws: int | None = None, adds: bool = False
    ) -> F:
        """The value at any `x`, without a climb. It is unbiased, and smooth in `x` for one `key`."""
        frozen, results = self.map(weigh, frozen, x, drawer, key, draws, adds)
        return replace(frozen, x=x, sums=total(results))

    def request(self, frozen: Frozen, exact: bool) -> Request:
        study = self.study
        chart = Chart(study.design.coordinates, frozen.x, frozen.informed, study.subjects, self.typical)
        if not np.isfinite(chart.stretches).all():
            raise Undefined(0, "the correlations are too near to impossible ones")
        return Request(chart, frozen.informed, frozen.scales, study.subjects, study.cost, exact)

    def derivatives(
        self, frozen: Frozen, drawer: Drawer, key: int, draws: int | None, exact: bool, **options: Any
    ) -> Point:
        """The value, gradient and Hessian where `frozen` was located. See `Request` for the rest."""
        request = self.request(frozen, exact or not self.study.roles.informed)._replace(**options)
        frozen, results = self.map(differentiate, frozen, request, drawer, key, draws)
        point = as_point(replace(frozen, sums=total(results)), request.chart)
        return self.penalized(self._steadied(point) if request.exact else self._for_scoring(point))

    def log_prior(self, x: np.ndarray) -> float:
        return self.penalty.value(x) if self.penalty else 0.0

    def penalized(self, point: Point) -> Point:
        """With the prior, whose information also counts as that of further subjects would."""
        if self.penalty is None:
            return point
        value, gradient, hessian = self.penalty.expansion(point.chart)  # type: ignore[arg-type]
        if not np.isfinite(hessian).all():
            raise Undefined(0, "the prior is 0, or has no derivatives")
        return replace(
            point,
            value=point.value + value,
            gradient=point.gradient + gradient,
            hessian=point.hessian + hessian,
            outer=point.outer + positive_part(-hessian),
        )

    def _steadied(self, point: Point) -> Point:
        """Where effects can stand in for an error, as with one sample a subject, each draw tells far more of
        its sd than the data do. Its curvature is then a small difference of two noisy terms, and the spread
        of the subjects' gradients estimates the same information with far less noise."""
        roles, outer = self.study.roles, point.outer
        if not len(roles.error_sds) or self.study.subjects < 5 * len(outer):
            return point
        scale, noise = np.sqrt(outer.diagonal()) + 1e-150, np.zeros(len(outer))
        noise[roles.direct] = (
            _CURVATURE_NOISE * np.sqrt(point.gradient_cov.diagonal()[roles.direct]) / point.state.scales
        )
        spread = np.linalg.inv(outer / np.outer(scale, scale) + 1e-6 * np.eye(len(outer)))
        noisy = np.isin(range(len(outer)), roles.error_sds) & (noise * spread.diagonal() > scale**2)
        # Far from the maximum the two differ, and noise is no matter.
        noisy &= point.gradient**2 < 10 * scale**2
        if not noisy.any():
            return point
        # In coordinates where the others make up for these, only what is left tells of them.
        left, basis = np.linalg.inv(spread[np.ix_(noisy, noisy)]), np.eye(len(outer))
        basis[np.ix_(~noisy, noisy)] = (
            -spread[np.ix_(~noisy, noisy)] @ left * scale[noisy] / scale[~noisy, None]
        )
        hessian = point.hessian * np.outer(~noisy, ~noisy)
        hessian[np.ix_(noisy, noisy)] = -left * np.outer(scale[noisy], scale[noisy])
        # Near 0 the likelihood is a parabola in such an sd, so half its slope on a log scale is all that is
        # left to gain. Once that is slight it stays, for on the way to 0 the integrands turn into needles.
        along = np.linalg.inv(basis) * point.chart.centre
        fall, error = -point.gradient @ along, np.sqrt(((point.gradient_cov @ along) * along).sum(axis=0))
        spent = noisy & (fall > 0) & (fall < 2 * _SLIGHT + error)
        spent &= ((outer @ along) * along).sum(axis=0) < _SLIGHT + error**2  # or noise could hide a slope
        hessian, expected = basis.T @ hessian @ basis, noisy | point.expected
        return replace(point, hessian=hessian, expected=expected, logged=noisy, held=spent | point.held)

    def _for_scoring(self, point: Point) -> Point:
        """With the curvature for which one step takes an error's sd to the size of its residuals."""
        roles, hessian = self.study.roles, point.hessian.copy()
        expected, sds = np.zeros(len(hessian), bool), roles.error_sds
        expected[roles.direct] = True
        excess = 2 * point.gradient[sds] / (point.chart.centre[sds] * np.abs(hessian[sds, sds]) + 1e-300)
        excess = np.clip(excess, -0.98, 1e12) + 1e-12
        factors = np.ones(len(hessian))
        factors[sds] = np.sqrt(excess / np.log1p(excess))
        return replace(
            point, hessian=hessian * np.outer(factors, factors), expected=expected, final=False, exact=False
        )

    def explored(
        self, x: np.ndarray, near: Frozen | None, tolerance: float, allowed: float, precision: float = NEAR
    ) -> Frozen:
        """At every mode, and `solved`."""
        return self.solved(self.located(x, near, "explore", tolerance, precision), allowed, precision)

    def solved(self, frozen: Frozen, allowed: float, precision: float = NEAR) -> Frozen:
        """With a tolerance so fine that the solver moves -2 log L by under `allowed`."""
        x, tolerance = frozen.x, frozen.tolerance
        while self.study.design.system.method == "steps" and tolerance > _FINEST_TOLERANCE:
            bias, squares = total(self.map(_solver_error, frozen, tolerance)[1])
            error = 2 * max(abs(bias), squares**0.5)
            if error <= allowed:
                break
            tolerance = max(tolerance / max(3.0, 2 * error / allowed), _FINEST_TOLERANCE)
        return (
            frozen if tolerance == frozen.tolerance else self.located(x, frozen, "keep", tolerance, precision)
        )


def as_point(frozen: Frozen, chart: Chart) -> Point:
    sums = frozen.sums
    if not np.isfinite(sums.hessian).all():
        raise Undefined(0, "the likelihood has no derivatives. Start further inside the parameters' range")
    return Point(
        frozen.x,
        chart,
        sums.llf,
        sums.gradient,
        sums.hessian,
        sums.outer,
        sums.variance,
        sums.gradient_cov,
        chart.subjects,
        state=frozen,
    )


def _solver_error(cohort: Cohort, plan: Plan, tolerance: float) -> tuple[Plan, np.ndarray]:
    """How log h at the modes changes under a much finer ODE tolerance: the sum, and the sum of squares."""
    units, z = np.arange(cohort.size), plan.modes.point[..., None]
    coarse, fine = (
        cohort.log_integrand(plan.position._replace(tolerance=t), units, z)
        for t in (tolerance, min(tolerance / 30, THOROUGH))
    )
    change = np.where(np.isfinite(coarse - fine), coarse - fine, 0.0)
    return plan, np.array([change.sum(), (change**2).sum()])
