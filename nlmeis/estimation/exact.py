"""The exact likelihood by importance sampling, with as many draws as the tolerances need."""

from itertools import count
from typing import Any

import numpy as np

from ..sampling.streams import stream
from . import rounds
from .allocation import MAX_DRAWS, choose_price
from .conditional import Position
from .drawing import Adapted, Chosen
from .integrator import Integrator, Likelihood
from .optimizer import Optimizer, Point
from .search import spike
from .settings import Settings
from .stopping import Stopping
from .study import Study
from .workers import Workers, total

PILOT_DRAWS = 256
# The Monte Carlo error of an estimate, in its standard errors. We promise 5%, and that is itself estimated.
ESTIMATE_TOLERANCE = 0.035
_FAINT_TOLERANCE = 0.07  # of the gradient in log sd, for an sd that is too faint to have a standard error
_DEFAULT_MOST = 2**20  # draws per subject, unless tol asks for more
_MOST_FOR_ESTIMATES = 2**17
_MOST_EXCESS = 30.0  # of variance that one plan removes: a noisy Hessian can exaggerate the need
_CLOSE = 4.0  # the gain in log likelihood within which proposals are worth improving
_OUTDATED = 20.0  # the rise after which they are built afresh
_SPOILT = 25.0  # the growth in variance that has the same result
_ADAPTATIONS, _PLANS, _STALLS, _STEPS = 6, 16, 3, 100  # at most
_NO_ESTIMATES = np.empty((0, 0))


class Exact(Integrator):
    """Proposals start at the modes, move to the weighted moments, and then grow where that pays.

    Each change of proposals or of their draws takes a new key, so no draws judge a choice that they made.
    """

    def __init__(self, study: Study, settings: Settings, workers: Workers) -> None:
        super().__init__(study, settings, workers)
        self.tol = settings.tol or 0.1 * max(self.subjects / 200, 1.0) ** 0.5
        self.tolerance = 1e-4 if self.dim else 1e-7
        self._most = MAX_DRAWS if settings.tol else _DEFAULT_MOST
        self._adapts = bool(self.dim) and (settings.proposal is None or isinstance(settings.proposal, dict))
        self._drawer: Adapted | Chosen = Adapted(settings.qmc, 4 if self.subjects >= 8 else 16)
        if settings.proposal is not None or settings.scheme != "N3":
            self._drawer = Chosen(settings.proposal, settings.scheme, settings.qmc)
        self._keys = (stream(settings.seed, "round", number) for number in count())
        self._key, self._matched, self._adaptations = next(self._keys), False, 0
        self._plans, self._built_at, self._least_variance = 0, -np.inf, np.inf

    def _pilot(self, position: Position, states: Any) -> Point:
        """Search for every mode, and try the proposals that they give."""
        states, variance = self.move(states, position, search=True)
        position = self.calibrate_solver(states, position, 0.1 * self.tol)
        self._matched, self._adaptations = not self._adapts, 0
        draws = PILOT_DRAWS if self._adapts else self.settings.draws or PILOT_DRAWS
        return self.weigh(states, position, variance, self._drawer, self._key, draws)

    def _objective(self, x: np.ndarray, steps: Any, near: Point | None, draws: int | None = None) -> Point:
        position = Position(x, steps, self.tolerance)
        states, variance = self.move(near and near.states, position)
        return self.weigh(states, position, variance, self._drawer, self._key, draws)

    def objective(self, x: np.ndarray, steps: np.ndarray, near: Point | None) -> Point:
        return self._objective(x, steps, near, self.settings.draws)

    def _match(self, point: Point) -> Point:
        self._key, self._matched = next(self._keys), True
        return point._replace(states=self.workers.map(rounds.match, point.states)[0])

    def _plan(self, point: Point, tol: float, watched: np.ndarray) -> Point:
        """Improve proposals and add draws, from what the point's draws have shown."""
        workers, fixed = self.workers, self.settings.draws
        most = self._most if tol < np.inf else _MOST_FOR_ESTIMATES
        gain = point.sums.variance / max(point.sums.noise, 1e-300)
        states, forecasts = workers.map(rounds.forecast, point.states, gain, (tol / 2) ** 2, watched, most)
        if self._adapts and self._adaptations < _ADAPTATIONS:
            price = choose_price(total(forecasts), self.subjects)
            states, forecasts = workers.map(rounds.improve, states, price, next(self._keys), most)
            self._adaptations += 1
        if self.settings.tol == tol and total(forecasts)[-1, 0] > 1e3:
            raise ValueError(f"tol={tol:g} would need more than the limit of {most:,} draws per subject.")
        if not fixed:
            states = workers.map(
                rounds.allocate, states, choose_price(total(forecasts), self.subjects), most
            )[0]
        self._key = next(self._keys)
        return point._replace(states=states)

    def _plan_for_fixed_draws(self, point: Point) -> Point:
        """With the draws given, proposals are made good enough to halve the error if draws could be added."""
        assert self.settings.draws
        point, draws = self._match(point), min(max(self.settings.draws, PILOT_DRAWS), 4096)
        for _ in range(2 if draws > PILOT_DRAWS else 1):
            point = self._objective(point.x, None, point, draws)
            point = self._plan(point, max(point.sums.llf_se, 1e-9), _NO_ESTIMATES)
        return point

    def _has_poor_weights(self, point: Point) -> bool:
        """In a large study, every round finds a few by chance. Those wait for the final plan."""
        if not self._adapts or self._adaptations >= _ADAPTATIONS:
            return False
        return total(self.workers.map(rounds.poor_count, point.states)[1]) > 0.01 * self.subjects

    def _begin(self, optimizer: Optimizer, x: np.ndarray, near: Point) -> Point:
        """A point with derivatives, from proposals that are built afresh."""
        steps = optimizer.quadratic(near).difference_steps(x[optimizer.coordinates.free])
        optimizer.reopen()
        point = self._pilot(Position(x, steps, self.tolerance), near.states)
        if self.settings.draws and self._adapts:
            point = self.objective(x, steps, self._plan_for_fixed_draws(point))
        self._built_at, self._least_variance = max(point.sums.llf, near.sums.llf), point.sums.variance
        return point

    def _is_stale(self, point: Point) -> bool:
        """Whether the fit has moved on so far that its proposals no longer suit."""
        self._least_variance = min(self._least_variance, point.sums.variance)
        spoilt = point.sums.variance > max(_SPOILT * self._least_variance, (self.tol / 2) ** 2)
        risen = point.sums.llf - self._built_at
        return bool(self.dim) and (spoilt and risen > 0.1 if self._plans else risen > _OUTDATED)

    def _sharpened(self, point: Point, watched: np.ndarray) -> Point:
        """The point with better proposals or more draws for its next round."""
        if not self._matched:
            return self._match(point)
        self._plans += 1
        return self._plan(point, np.inf, watched)

    def polish(self, optimizer: Optimizer, x: np.ndarray, near: Point, optimize: bool) -> tuple[Point, bool]:
        point, stopping, stalls = self._begin(optimizer, x, near), Stopping(self.dim > 0), 0
        room, highest = optimizer.quadratic(point).room, -np.inf
        for _ in range(_STEPS):
            optimizer.record("refine", point)
            if (vanishing := optimizer.vanishing(point, room)).any():
                raise spike(self, point, vanishing)
            quadratic = optimizer.quadratic(point)
            gain = quadratic.gain if optimize else 0.0
            close = gain < _CLOSE + quadratic.noise_gain
            if close and self._is_stale(point):
                point = self._begin(optimizer, point.x, point)
                continue

            watched, excess = _watched(optimizer, point)
            poor = self._has_poor_weights(point)
            precise = bool(self.settings.draws) or (excess <= 1 and not poor)
            if close and precise:
                stopping.add(quadratic, gain)
                if stopping.one_step_short(rugged=self._adaptations > 0):
                    return point, True
                if stopping.circling():
                    optimizer.halt()
                    return point, True
            else:
                stopping.restart()

            # Draws are bought for the estimates only when their noise is what holds the steps back.
            rising = gain > 0.1 + 2 * quadratic.noise_gain and point.sums.llf > highest
            highest = max(highest, point.sums.llf)
            if close and not (self._matched and (precise or (rising and not poor))):
                if self._plans == _PLANS:
                    break
                # Poor weights say little of the draws that are needed, and nothing of where to step.
                blind = poor and point.sums.llf_se > 5 * self.tol
                point = self._sharpened(point, _NO_ESTIMATES if blind or rising or gain > 1 else watched)
                if blind:
                    point = self.objective(point.x, point.steps, point)
                    continue
            found = self._stepped(optimizer, point) if optimize else None
            if found is None and optimize:  # one heavy weight may have flattered this point
                stalls, self._key = stalls + 1, next(self._keys)
                if stalls == _STALLS:
                    break
            point = found or self.objective(point.x, point.steps, point)
        return point, False

    def _stepped(self, optimizer: Optimizer, point: Point) -> Point | None:
        longest = 0.3 if self._adaptations else np.inf  # a long step would spoil adapted proposals
        slack = 0.02 + 6 * point.sums.llf_se if self.dim else 1e-9
        return optimizer.advance(self.objective, point, slack, longest)

    def likelihood(self, x: np.ndarray, near: Point | None) -> Likelihood:
        fixed = self.settings.draws
        near = near or self._pilot(Position(x, None, self.tolerance), None)
        if not self._matched and fixed:
            near = self._plan_for_fixed_draws(near)
        elif not self._matched:
            enough = 2 * near.sums.llf_se < 0.7 * self.tol and not self._has_poor_weights(near)
            near = self._match(near) if enough else self._objective(x, None, self._match(near))
        for attempt in range(_PLANS):
            if self.dim and not fixed:
                near = self._plan(near, self.tol, _NO_ESTIMATES)
            # Fresh draws: those that an optimizer or a plan has seen would flatter the result.
            self._key = stream(self.settings.seed, "final", attempt)
            near = self._objective(x, None, near, fixed)
            error = 2 * near.sums.llf_se
            if fixed or error <= self.tol:
                return self.reported(near.states, [])
        problem = (
            f"The Monte Carlo error of -2 log L is {error:.3g}, above the {self.tol:.3g} wanted, even with "
            f"up to {self._most:,} draws per subject. Look at the subjects with the worst weights; a larger "
            "tol= accepts the error."
        )
        return self.reported(near.states, [problem])


def _watched(optimizer: Optimizer, point: Point) -> tuple[np.ndarray, float]:
    """For each regular estimate, the map from the gradient to its change in allowed errors.

    Also the largest Monte Carlo variance in those units.
    """
    quadratic, jacobian = optimizer.quadratic(point), optimizer.coordinates.jacobian(point.x)
    response = jacobian @ quadratic.covariance_given(quadratic.at_bound | quadratic.faint)
    variance = (response * jacobian).sum(axis=1)
    # Where the Hessian is no covariance, or one of no use, more draws would be wasted.
    regular = (variance > 0) & (variance < (0.3 * (quadratic.upper - quadratic.lower)) ** 2)
    regular &= ~quadratic.at_bound & ~quadratic.unidentified
    watched = response[regular] / (ESTIMATE_TOLERANCE * np.sqrt(variance[regular, None]))
    watched = np.vstack([watched, np.diag(quadratic.x / _FAINT_TOLERANCE)[quadratic.faint]])
    excess = ((watched @ point.sums.gradient_cov) * watched).sum(axis=1).max(initial=0.0)
    return watched / max(excess / _MOST_EXCESS, 1.0) ** 0.5, excess
