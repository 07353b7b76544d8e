"""Laplace's approximation and the linearizations, as objectives."""

from dataclasses import replace

import numpy as np

from ...binding.cohort import Undefined
from ...errors import ModelError
from ...model.distributions import LogNormal, Normal
from ..integrals.normal import Kind, approximate, differentiate
from ..optimizing.climbing import Climb, Point, climb
from ..parallel.workers import total
from ..settings import Settings
from .likelihood import Frozen, Likelihood, as_point
from .method import Method, Result, Watch
from .rough import Rough

_TOLERANCE, _SOLVER_ERROR = 1e-6, 0.002  # of the ODE solver at most, and what it may do to -2 log L
_PRECISION = 1e-3  # of a mode's log density, before Newton's method takes over


class Approximation(Method):
    def __init__(self, likelihood: Likelihood, settings: Settings) -> None:
        super().__init__(likelihood, settings)
        study = self.study
        if settings.method != "laplace":
            other = [d for d in study.design.spec.distributions if not isinstance(d, Normal | LogNormal)]
            if other or study.censoring[study.design.events.scored].any():
                what = f"{type(other[0]).__name__} observations" if other else "censored rows"
                raise ModelError(
                    f'{settings.method.upper()} is not defined for {what}. Use method="laplace", or the '
                    'exact method="is".'
                )
        self._kind = Kind(settings.method, self._observed() if settings.method in ("fo", "foce") else None)

    def _observed(self) -> np.ndarray:
        """Each event's DV on the scale on which it is normal, and the constant of its log density."""
        events = self.study.design.events
        logged = events.scored & self.study.design.spec.endpoints_of(LogNormal)[events.endpoint]
        logs = np.log(np.where(logged, events.dv, 1.0))
        return np.array([np.where(logged, logs, events.dv), -0.5 * np.log(2 * np.pi) - logs])

    def _explored(self, x: np.ndarray, near: Frozen | None) -> Frozen:
        return self.likelihood.explored(x, near, _TOLERANCE, _SOLVER_ERROR, _PRECISION)

    def _at(self, frozen: Frozen, exact: bool) -> Point:
        """The true Hessian is costly, so steps make do with that of the rough objective while they can."""
        request = self.likelihood.request(frozen, exact)
        found, results = self.likelihood.map(differentiate, frozen, request, self._kind)
        point = self.likelihood.penalized(as_point(replace(found, sums=total(results)), request.chart))
        if exact:
            return point
        rough = Rough(self.likelihood).at(frozen, False)
        return replace(point, hessian=rough.hessian, expected=rough.expected, final=False, exact=False)

    def _objective(self, x: np.ndarray, near: Point, careful: bool) -> Point:
        """Modes are searched for where the Hessian is true, and else followed."""
        frozen = self.likelihood.located(
            x, near.state, "explore" if careful else "plain", near.state.tolerance, _PRECISION
        )
        if careful:  # a point that is no higher needs only its value
            value = total(self.likelihood.map(approximate, frozen, self._kind)[1]).llf
            value += self.likelihood.log_prior(x)
            if value < near.value - 1e-4 and x is not near.x:
                return replace(near, value=value)
        return self._at(frozen, careful)

    def refined(self, near: Climb, watch: Watch) -> Climb:
        try:
            first = self._at(self._explored(near.x, near.point.state), False)
        except Undefined as error:  # where the model ends, or a subject's Hessian turns singular
            return Climb(near.point, False, near.point.x, near.obstacle or error)
        return climb(self._objective, first, 3e-4, 40, watch)

    def derivatives(self, near: Point) -> Point:
        return self._at(self._explored(near.x, near.state), True)

    def result(self, x: np.ndarray, near: Frozen | None) -> Result:
        followed = near and self.likelihood.kept(x, near, near.tolerance, _PRECISION)
        frozen, results = self.likelihood.map(approximate, followed or self._explored(x, near), self._kind)
        return Result(replace(frozen, sums=total(results)), [])
