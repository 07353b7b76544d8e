"""The likelihood of a study with sites. It has the calls of any other, so every search and method can use it.

A plan is that of the subjects at their site's mode. It is moved to each node of the outer rule, and all nodes
share its random numbers, so that the outer integrand is smooth.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...binding.chart import Chart
from ...binding.cohort import Cohort, Undefined
from ...binding.roles import Roles
from ...binding.study import Study
from ...sampling.modes import solve
from ...sampling.streams import stream
from ..integrals.chain import Sums
from ..integrals.drawing import Drawer
from ..integrals.gradients import differentiate
from ..integrals.locating import NEAR, Proposals
from ..integrals.plan import Plan, with_prior
from ..integrals.stencils import positive
from ..methods.likelihood import F, Frozen, Likelihood, as_point
from ..optimizing.climbing import Point
from ..parallel.workers import Step, total
from . import rules
from .derivatives import Louis
from .given import FEW, GivenWorkers, Level, Terms, Weigh, few_draws, sampled, terms, values
from .rules import Peaks, Points

_KEY = stream(0, "sites")
_MOST_STEPS, _FIRST_REACH = 40, 3.0  # to the sites' modes, and the length in z of the first
# A last step to a site's mode is unchecked if it gains less than this for each subject, and in all.
_CLOSE_EACH, _CLOSE = 0.01, 0.5
_SCAN = np.arange(-2.5, 3.0)  # values of z at which other modes are looked for
_OUT_OF_REACH = 16.0  # the squared distance, in conditional sds, of a mode that nodes and draws may miss
_LARGE = 10  # subjects, with which a site's integrand is nearly normal
# A rule's error in the log likelihood, over the root of the number of sites, moves the estimates by up to ten
# times as many standard errors.
_RULE_ERROR = 0.002
_FIRST_ERROR = 0.01  # of the rule that a search starts with, for a site of one subject


class Outer(NamedTuple):
    """What each site's integral adds to its subjects' log likelihood at its mode."""

    llf: np.ndarray
    variance: np.ndarray
    problems: list[str]


class Above(NamedTuple):
    """What a frozen plan knows of the sites."""

    peaks: Peaks
    nodes: int  # along each axis of the rule
    error: float  # by how much the next rule changes the sites' log likelihoods, in all
    chart: Chart | None = None  # of the latest derivatives
    paths: Any = None  # of the modes in that chart
    outer: Outer | None = None  # of a final value
    weigh: Weigh | None = None  # how its method takes the subjects' integrals at other points


@dataclass(frozen=True)
class _Whole(Study):
    """The whole model's design and roles, over the cohorts of the model given the sites' effects."""

    own_roles: Roles

    @property
    def roles(self) -> Roles:
        return self.own_roles


@dataclass(frozen=True)
class Nested(Likelihood):
    level: Level = field(kw_only=True)

    @classmethod
    def of(cls, level: Level, below: Study, workers: Any, start: np.ndarray) -> "Nested":
        places: dict[str, Any] = {
            name: level.free(getattr(below.roles, name)) for name in ("direct", "error_sds", "kinked")
        }
        places["shifts"] = below.roles.shifts.within(level.above.spec)
        whole = _Whole(level.above, below.cohorts, below.censoring, replace(below.roles, **places))
        return cls(whole, workers, start, level=level)

    def for_cohorts(self, x: np.ndarray) -> np.ndarray:
        return self.level.inner(x)

    def given(self, x: np.ndarray, z: np.ndarray) -> Likelihood:
        """The ordinary likelihood of the subjects, with their sites at z."""
        level, study = self.level, self.study
        start = level.inner(self.start, level.above.coordinates.sds(self.start)[level.effects])
        workers: Any = GivenWorkers(self.workers, level.at(x, z))
        below = Study(level.below, study.cohorts, study.censoring)
        return Likelihood(below, workers, start, self.deadline, watch=self.watch)

    def below(self, frozen: F) -> F:
        return replace(frozen, x=self.level.inner(frozen.x))

    def located(
        self,
        x: np.ndarray,
        near: Frozen | None,
        proposals: Proposals,
        tolerance: float,
        precision: float = NEAR,
    ) -> Frozen:
        """Climb to the sites' modes, and with them to their subjects'."""
        level, sizes = self.level, self.level.sites.sizes
        proposals = "explore" if proposals == "known" else proposals  # the sites' climb keeps only one
        precision = min(precision, NEAR / 2) if proposals == "explore" else precision
        inner, origin = level.inner(x), np.zeros((len(sizes), len(level.effects)))
        climb = partial(
            self._climbed, x, near, "keep" if proposals == "keep" else "plain", tolerance, precision
        )
        found = None
        if near is not None:
            with suppress(Undefined):
                found = climb(self._predicted(x, near))
        frozen, peaks = found or climb(origin)
        if proposals == "explore" or precision < NEAR:
            frozen = self.given(x, peaks.z).located(inner, frozen, proposals, tolerance, precision)
        else:
            frozen = self.map(_carried, frozen, level.at(x, peaks.z))[0]
        first = Above(peaks, 2 if sizes.mean() >= _LARGE else 3, _FIRST_ERROR * (sizes**-1.0).sum())
        above = first if near is None else Above(peaks, near.above.nodes, near.above.error)
        laplace = frozen.laplace + peaks.laplace.sum()
        return replace(
            frozen,
            x=x,
            laplace=laplace,
            searched=laplace if proposals == "explore" else frozen.searched,
            above=above,
        )

    def _predicted(self, x: np.ndarray, near: Frozen) -> np.ndarray:
        above, level, z = near.above, self.level, near.above.peaks.z
        if above.chart is not None:
            z = z + np.nan_to_num(above.paths @ (above.chart.of(x) - above.chart.centre))
        return z @ (np.linalg.pinv(level.factor(x), 0.0) @ level.factor(near.x)).T

    def _climbed(
        self,
        x: np.ndarray,
        near: Frozen | None,
        proposals: Proposals,
        tolerance: float,
        precision: float,
        z: np.ndarray,
    ) -> tuple[Frozen, Peaks]:
        """Newton's method for all sites at once, on their subjects' integrals from a few draws."""
        level, to_z = self.level, self.level.factor(x).T @ self.level.to_effects
        close = np.minimum(_CLOSE_EACH * level.sites.sizes, _CLOSE) * max(precision / NEAR, 0.1)
        draws = few_draws(self.study.dim) * (4 if precision < NEAR / 2 else 1)
        # The rows' information can be twice the curvature, unless a site only shifts its subjects' effects.
        roles = self.study.cohorts[0].roles
        searching = proposals == "plain" and precision >= NEAR and level.sites.sizes.mean() >= _LARGE
        exact = not roles.informed or bool(level.to_effects[:, roles.direct].any() and not searching)
        best, step, reach = np.full(len(z), -np.inf), np.zeros(z.shape), np.full(len(z), _FIRST_REACH)
        curvature = np.tile(np.eye(z.shape[1]), (len(z), 1, 1))
        for _ in range(_MOST_STEPS):
            trial, given = z + step, self.given(x, z + step)
            try:
                frozen = given.located(level.inner(x), near, proposals, tolerance)
                args = level.at(x, trial), differentiate, given.request(frozen, exact)
                found: Terms = total(self.map(terms, frozen, *args, FEW, _KEY, draws)[1])
            except Undefined:
                if not step.any():
                    raise
                step /= 4
                continue
            height = found.llf - 0.5 * (trial * trial).sum(axis=1)
            higher = height > best - close
            best[higher], z = height[higher], np.where(higher[:, None], trial, z)
            curvature[higher] = with_prior(positive(-to_z @ found.hessian[higher] @ to_z.T, 0.0))
            step = np.where(higher[:, None], solve(curvature, found.gradient @ to_z.T - z), step / 4)
            arrived = 0.5 * (step[:, None] @ curvature @ step[..., None]).ravel() < close
            if arrived.all():
                break
            length = np.linalg.norm(step, axis=1)
            step /= np.maximum(length / reach, 1.0)[:, None]
            reach *= np.where(length > reach, 3.0, 1.0)
            near = frozen if higher.all() else near  # a step that fell may have left a subject far out
        return frozen, Peaks(z + step * arrived[:, None], curvature)

    def explored(
        self, x: np.ndarray, near: Frozen | None, tolerance: float, allowed: float, precision: float = NEAR
    ) -> Frozen:
        return self.settled(super().explored(x, near, tolerance, allowed, precision), allowed)

    def settled(self, frozen: F, allowed: float) -> F:
        """With the first rule that the next one confirms, or beyond which only noise is left to gain."""
        above, errors = frozen.above, [np.inf, np.inf]
        allowed = min(allowed, _RULE_ERROR) * len(above.peaks.z) ** 0.5
        counts = [n for n in rules.NODES if n ** above.peaks.z.shape[1] <= rules.MOST_POINTS]

        @cache
        def integrals(nodes: int, attempt: int) -> np.ndarray:
            return self.integrals(frozen, nodes, partial(sampled, stream(_KEY, attempt), 1))

        for nodes, finer in pairwise(counts):
            change = integrals(finer, 0) - integrals(nodes, 0)
            if _size(change) > allowed and self.study.dim:  # a heavy draw's part does not come again
                change = np.median([change, integrals(finer, 1) - integrals(nodes, 1), 0 * change], axis=0)
            errors.append(_size(change))
            if errors[-1] <= allowed or errors[-1] > 0.5 * errors[-3]:
                break
        return replace(frozen, above=above._replace(nodes=counts[len(errors) - 3], error=errors[-1]))

    def other_modes(self, frozen: Frozen) -> np.ndarray:
        """The mass of a second mode of each site, over that of its own; 0 if none shows.

        A density with one mode falls on the way out from it along each axis. Climbs start where it rises.
        """
        peaks, weigh = frozen.above.peaks, partial(sampled, _KEY, 1)
        count, dim = peaks.z.shape

        def heights(frozen: Frozen, z: np.ndarray) -> np.ndarray:
            return np.fmax(self.values(frozen, z, weigh), -np.inf) - 0.5 * (z * z).sum(axis=2)

        z = np.tile(peaks.z, (dim, len(_SCAN), 1, 1))
        for axis in range(dim):
            z[axis, :, :, axis] = _SCAN[:, None]
        found = heights(frozen, z.reshape(-1, count, dim)).reshape(dim, len(_SCAN), count)
        side, rises = np.sign(z - peaks.z).sum(axis=3), np.zeros(found.shape, bool)
        rises[:, 1:] = (side[:, :-1] > 0) & (found[:, 1:] > found[:, :-1])
        rises[:, :-1] |= (side[:, 1:] < 0) & (found[:, :-1] > found[:, 1:])
        if not rises.any():
            return np.zeros(count)
        best = np.where(rises, found, -np.inf).reshape(-1, count).argmax(axis=0)
        start = np.where(
            rises.sum(axis=(0, 1))[:, None] > 0, z.reshape(-1, count, dim)[best, range(count)], peaks.z
        )
        try:
            there, others = self._climbed(frozen.x, frozen, "plain", frozen.tolerance, NEAR / 10, start)
        except Undefined:
            return np.zeros(count)
        lead = heights(replace(there, x=frozen.x), others.z[None]) - heights(frozen, peaks.z[None])
        width = np.linalg.slogdet(peaks.curvature)[1] - np.linalg.slogdet(others.curvature)[1]
        apart = (others.z - peaks.z)[:, None]
        distinct = (apart @ peaks.curvature @ apart.mT).ravel() > _OUT_OF_REACH
        return np.where(distinct, np.exp(lead[0] + 0.5 * width), 0.0)

    def values(self, frozen: Frozen, z: np.ndarray, weigh: Weigh) -> np.ndarray:
        """The subjects' log likelihood (points, sites), at z (points, sites, effects)."""
        return total(self.map(values, frozen, [self.level.at(frozen.x, own) for own in z], weigh)[1])

    def changes(self, frozen: Frozen, points: Points, weigh: Weigh) -> np.ndarray:
        """The same at `points`, less its value at the modes."""
        found = self.values(frozen, np.concatenate([frozen.above.peaks.z[None], points.z]), weigh)
        return found[1:] - found[0]

    def integrals(self, frozen: Frozen, nodes: int, weigh: Weigh) -> np.ndarray:
        """Each site's log likelihood by a Gauss-Hermite rule."""
        points = rules.hermite(frozen.above.peaks, nodes)
        return np.logaddexp.reduce(np.fmax(self.values(frozen, points.z, weigh), -np.inf) + points.log_weight)

    def at(
        self, x: np.ndarray, frozen: F, drawer: Drawer, key: int, draws: int | None = None, adds: bool = False
    ) -> F:
        """The subjects' value at the sites' modes, and from fewer draws what the outer integral adds."""
        if (x != frozen.x).any():
            frozen = replace(frozen, **vars(self.located(x, frozen, "keep", frozen.tolerance)))
        peaks = frozen.above.peaks
        frozen = replace(
            self.given(x, peaks.z).at(self.level.inner(x), frozen, drawer, key, draws, adds), x=x
        )
        points = rules.hermite(peaks, frozen.above.nodes)
        changes = np.fmax(self.changes(frozen, points, partial(sampled, key, 1)), -np.inf)
        llf = frozen.sums.llf + np.logaddexp.reduce(changes + points.log_weight).sum()
        return replace(frozen, sums=frozen.sums._replace(llf=llf))

    def derivatives(
        self, frozen: Frozen, drawer: Drawer, key: int, draws: int | None, exact: bool, **options: Any
    ) -> Point:
        exact = exact or not self.study.roles.informed
        options["mends"] = False  # the nodes must share their draws
        point = self.differentiated(frozen, exact, options, differentiate, drawer, key, draws)
        return self.penalized(point if exact else self._for_scoring(point))

    def differentiated(self, frozen: Frozen, exact: bool, options: dict, step: Step, *args: Any) -> Point:
        """`step` differentiates the subjects' integrals."""
        level, above, x = self.level, frozen.above, frozen.x
        request = self.given(x, above.peaks.z).request(self.below(frozen), exact)._replace(**options)
        chart = self.request(replace(frozen, informed=self._informed(frozen)), exact).chart
        points = rules.hermite(above.peaks, above.nodes)
        louis = Louis(level, chart, points)
        for z in points.z:
            moved, results = self.map(terms, frozen, level.at(x, z), step, request, *args)
            louis.add(last := total(results))
        found = louis.result()
        jacobians = level.to_free + found.paths.mT @ level.factor(x).T @ level.to_effects
        moved, results = self.map(_errors, moved, jacobians, level.sites.of_subject)
        sums = Sums(
            found.llf,
            last.variance + above.error**2,
            last.noise,
            last.unevenness,
            found.gradients.sum(axis=0),
            found.hessian,
            found.gradients.T @ found.gradients,
            total(results),
        )
        state = replace(moved, sums=sums, above=above._replace(chart=chart, paths=found.paths))
        return replace(as_point(state, chart), terms=len(found.gradients))

    def _informed(self, frozen: Frozen) -> np.ndarray:
        """Over all the model's effects."""
        own, count = self.level.effects, len(self.level.above.spec.effects)
        informed, others = np.zeros((count, count)), np.delete(np.arange(count), own)
        informed[np.ix_(others, others)] = frozen.informed
        informed[np.ix_(own, own)] = np.eye(len(own)) - np.linalg.inv(frozen.above.peaks.curvature).mean(
            axis=0
        )
        return informed


def _size(errors: np.ndarray) -> float:
    """Of the sites' errors together, whether they are alike or not."""
    return float(max(abs(errors.sum()), np.linalg.norm(errors)))


def _carried(cohort: Cohort, plan: Plan, given: Any) -> tuple[Plan, None]:
    return replace(given.plan(cohort, plan)[1], weights=plan.weights), None


def _errors(cohort: Cohort, plan: Plan, jacobians: np.ndarray, sites: np.ndarray) -> tuple[Plan, np.ndarray]:
    """The parts of the gradient's error in the whole model's coordinates, and their covariance."""
    if plan.errors is None:
        return plan, np.zeros((jacobians.shape[1],) * 2)
    subjects, errors = plan.errors
    site, mapped = sites[cohort.subjects[subjects]], np.empty((len(errors), jacobians.shape[1]))
    for rows in np.array_split(np.arange(len(errors)), 1 + len(errors) * jacobians[0].size // 2**20):
        mapped[rows] = (jacobians[site[rows]] @ errors[rows, :, None])[..., 0]
    return replace(plan, errors=(subjects, mapped)), mapped.T @ mapped
