"""Any method, for a study with sites. It gives the subjects' integrals, under an outer one over each site."""

from dataclasses import replace
from functools import partial

import numpy as np

from ...binding.cohort import Cohort
from ...sampling.streams import branch, stream
from ..integrals import normal
from ..integrals.drawing import Hermite
from ..integrals.plan import Plan
from ..integrals.weighing import drawn
from ..methods.approximations import Approximation
from ..methods.exact import Exact
from ..methods.likelihood import Frozen
from ..methods.method import Method, Result, Watch
from ..optimizing.climbing import Climb, Point
from ..settings import Settings
from . import rules
from .given import Weigh, sampled
from .nested import Nested, Outer

_INNER_SHARE = 0.7  # of the allowed variance, that the subjects' integrals at the modes may take
_PRECISION = 0.01  # of the modes that are reported, in log density
_LAST_STEP = 0.015  # the share of a level's sd by which an unchecked step may move it
_MOST_ROUNDS = 7  # of outer draws, each with twice as many as the one before
_MOST_RISK = 0.01  # the share of the sites' integrals, in all, that is undefined or lies at other modes
_RULE_ERROR = 0.001, 0.01  # as in `nested`: the aim where a rule gives the value, and what is worth a warning


class _Approximated(Approximation):
    """Of the subjects' integrals. Steps need the true Hessian, since the nodes' path comes from it."""

    likelihood: Nested

    def _at(self, frozen: Frozen, exact: bool) -> Point:
        point = self.likelihood.differentiated(frozen, True, {}, normal.differentiate, self._kind)
        return self.likelihood.penalized(point)

    def _objective(self, x: np.ndarray, near: Point, careful: bool) -> Point:
        return self._at(self.likelihood.located(x, near.state, "explore", near.state.tolerance), True)


class WithSites(Method):
    likelihood: Nested

    def __init__(self, kind: type[Method], likelihood: Nested, settings: Settings) -> None:
        super().__init__(likelihood, settings)
        self._kind = kind
        self._steps = (_Approximated if kind is Approximation else kind)(likelihood, settings)

    def refined(self, near: Climb, watch: Watch) -> Climb:
        """The errors come from before the last step, and change about twice as fast as the level's sds."""
        top, level = self._steps.refined(near, watch), self.likelihood.level
        before, after = (level.above.coordinates.sds(x)[level.effects] for x in (top.point.x, top.x))
        if top.reached and (np.abs(after - before) > _LAST_STEP * before).any():
            again = self._steps.refined(top, watch)
            return again if again.reached else top
        return top

    def derivatives(self, near: Point) -> Point:
        return self._steps.derivatives(near)

    def result(self, x: np.ndarray, near: Frozen | None) -> Result:
        likelihood = self.likelihood
        if near is None:
            start = likelihood.located(x, None, "plain", 1e-5, _PRECISION)
        else:
            start = likelihood.located(x, near, "keep", near.tolerance, _PRECISION)
            start = replace(replace(near, **vars(start)), sums=near.sums)
        method = self._kind(likelihood.given(x, start.above.peaks.z), self.settings)
        if isinstance(method, Exact):
            allowed, method.tol = (method.tol / 2) ** 2, method.tol * _INNER_SHARE**0.5
        frozen, problems, _ = method.result(likelihood.level.inner(x), likelihood.below(start))
        frozen = replace(frozen, x=x, above=start.above)
        if near is None or not isinstance(method, Exact):
            frozen = likelihood.settled(frozen, np.inf if isinstance(method, Exact) else _RULE_ERROR[0])
        weigh: Weigh
        if isinstance(method, Exact):
            weigh = partial(sampled, stream(self.settings.seed, "moments"), 2)
            outer = self._drawn(frozen, max(allowed - frozen.sums.variance, (1 - _INNER_SHARE) * allowed))
        else:
            weigh = partial(_approximate, method._kind) if isinstance(method, Approximation) else _by_nodes
            outer = self._by_rule(frozen, weigh)
        if frozen.above.error > _RULE_ERROR[1] * len(outer.llf) ** 0.5 and (near or not outer.variance.any()):
            problems = [*problems, self._far_from_normal(frozen)]
        if (others := likelihood.other_modes(frozen)).sum() > _MOST_RISK:
            problems = [*problems, self._second_mode(others)]
        llf, variance = frozen.sums.llf + outer.llf.sum(), frozen.sums.variance + outer.variance.sum()
        sums, above = (
            frozen.sums._replace(llf=llf, variance=variance),
            frozen.above._replace(outer=outer, weigh=weigh),
        )
        return Result(replace(frozen, sums=sums, above=above), problems + outer.problems)

    def _far_from_normal(self, frozen: Frozen) -> str:
        return (
            f"The effects of {self.study.design.spec.level} are too far from normal, given the data, for the "
            f"nodes of their integral: more nodes change -2 log L by up to {2 * frozen.above.error:.2g}."
        )

    def _second_mode(self, others: np.ndarray) -> str:
        return (
            f"The effects of {self._named(others)} have a second mode, which their integral may miss, so the "
            "likelihood may be too low. Write the model so that no two values of them predict alike."
        )

    def _by_rule(self, frozen: Frozen, weigh: Weigh) -> Outer:
        points = rules.hermite(frozen.above.peaks, rules.NODES[rules.NODES.index(frozen.above.nodes) + 1])
        changes = self.likelihood.changes(frozen, points, weigh)
        llf = np.logaddexp.reduce(np.fmax(changes, -np.inf) + points.log_weight)
        return Outer(
            llf, np.zeros(len(llf)), self._undefined((points.normal * np.isnan(changes)).sum(axis=0))
        )

    def _drawn(self, frozen: Frozen, allowed: float) -> Outer:
        """By importance sampling, in independent groups. Rounds are added until the variance is `allowed`."""
        likelihood, peaks = self.likelihood, frozen.above.peaks
        keys, groups = likelihood.level.sites.keys, 4 if len(peaks.z) >= 8 else 16
        # Sums over rounds, each times its share: the estimate, the normal's, their covariance, and the risk.
        means, covariance, risk, weight = (
            np.zeros((2, len(keys))),
            np.zeros((2, 2, len(keys))),
            np.zeros(len(keys)),
            0.0,
        )
        # Where a site is far from normal its weights are skewed, and few of them would understate the error.
        first = int(frozen.above.nodes > 3) if self.study.dim else 2 * (frozen.above.nodes > 2)
        for number in range(first, _MOST_ROUNDS):
            share, found = 3.0**number, []
            for group in range(groups):
                key = stream(self.settings.seed, "sites", number, group)
                points = rules.random(peaks, branch(keys, key), 2 ** (number + 1))
                changes = likelihood.changes(frozen, points, partial(sampled, key, 2 ** (number // 2)))
                masses = np.exp(np.fmax(changes, -np.inf) + points.log_weight - peaks.laplace)
                found.append([masses.sum(axis=0), points.normal.sum(axis=0)])
                risk += share * (points.normal * np.isnan(changes)).sum(axis=0) / groups
            apart, weight = found - np.mean(found, axis=0), weight + share
            means += share * np.mean(found, axis=0)
            covariance += share**2 * np.einsum("gas,gbs->abs", apart, apart) / (groups * (groups - 1))
            # The normal approximation is a control variate, as far as the integrand resembles it.
            plain, normals = means / weight
            slopes = np.array(
                [np.ones(len(keys)), -np.minimum(2 * plain, 1.0) / np.maximum(normals / 2, 1.0)]
            )
            estimate = plain + slopes[1] * (normals - 1)
            variance = np.einsum("as,abs,bs->s", slopes, covariance, slopes) / (weight * estimate) ** 2
            if variance.sum() <= allowed:
                break
        problems = self._undefined(risk / weight)
        if not variance.sum() <= allowed:
            problems.append(
                f"The integrals over the level's effects leave a Monte Carlo error of "
                f"{2 * variance.sum() ** 0.5:.3g} in -2 log L, most of all that of {self._named(variance)}. "
                "A larger tol= accepts the error."
            )
        return Outer(peaks.laplace + np.log(estimate), variance, problems)

    def _undefined(self, risk: np.ndarray) -> list[str]:
        problem = (
            f"The model is undefined at likely values of the effects of {self._named(risk)}, enough to move "
            "the result. Look for the log or root of a value that they can make negative."
        )
        return [problem] * bool(risk.sum() > _MOST_RISK)

    def _named(self, measure: np.ndarray) -> str:
        labels = self.likelihood.level.sites.labels
        return f"{labels.name} {labels[measure.argmax()]}"


def _approximate(kind: normal.Kind, cohort: Cohort, plan: Plan) -> Plan:
    return normal.approximate(cohort, plan, kind)[0]


def _by_nodes(cohort: Cohort, plan: Plan) -> Plan:
    return replace(plan, weights=drawn(cohort, plan, Hermite(), 0, None))
