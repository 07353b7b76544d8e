"""The exact likelihood by importance sampling, with as many draws as the tolerances need."""

from typing import NamedTuple

import numpy as np

from ..sampling.streams import stream
from .conditional import Position
from .integrator import Likelihood
from .optimizer import Optimizer, Point
from .planning import NO_ESTIMATES, Planner
from .spikes import spike
from .stopping import Stopping

# The Monte Carlo error of an estimate, in its standard errors. We promise 5%, and that is itself estimated.
ESTIMATE_TOLERANCE = 0.035
_FAINT_TOLERANCE = 0.07  # of the gradient in log sd, for an sd that is too faint to have a standard error
_MOST_EXCESS = 30.0  # of variance that one plan removes: a noisy Hessian can exaggerate the need
_CLOSE = 4.0  # the gain in log likelihood within which proposals are worth improving
_PLANS, _STALLS, _STEPS = 16, 3, 100  # at most


class Needs(NamedTuple):
    """What a point's draws leave to be desired."""

    precise: bool  # nothing
    sharpen: bool  # the next round should have better proposals or more draws
    blind: bool  # the weights are too poor to say where to step, or how many draws it takes
    watched: np.ndarray  # the estimates to buy draws for


_FAR = Needs(False, False, False, NO_ESTIMATES)  # from the maximum, where any draws will do


class Exact(Planner):
    """Each round of `polish` judges its draws, plans the next ones, and takes a step."""

    def _begin(self, optimizer: Optimizer, x: np.ndarray, near: Point) -> Point:
        """A point with derivatives, from proposals that are built afresh."""
        steps = optimizer.quadratic(near).difference_steps(x[optimizer.coordinates.free])
        optimizer.reopen()
        point = self._pilot(Position(x, steps, self.tolerance), near.states)
        if self.settings.draws and self._adapts:
            point = self.objective(x, steps, self._plan_for_fixed_draws(point))
        self._built_at, self._least_variance = max(point.sums.llf, near.sums.llf), point.sums.variance
        return point

    def _needs(self, optimizer: Optimizer, point: Point, gain: float, highest: float) -> Needs:
        watched, excess = _watched(optimizer, point)
        poor = self._has_poor_weights(point)
        precise = bool(self.settings.draws) or (excess <= 1 and not poor)
        # Draws are bought for the estimates only when their noise is what holds the steps back.
        rising = gain > 0.1 + 2 * optimizer.quadratic(point).noise_gain and point.sums.llf > highest
        sharpen = not (self._matched and (precise or (rising and not poor)))
        blind = sharpen and poor and point.sums.llf_se > 5 * self.tol
        return Needs(precise, sharpen, blind, NO_ESTIMATES if blind or rising or gain > 1 else watched)

    def polish(self, optimizer: Optimizer, x: np.ndarray, near: Point, optimize: bool) -> tuple[Point, bool]:
        point, stopping, stalls = self._begin(optimizer, x, near), Stopping(self.dim > 0), 0
        room, highest = optimizer.quadratic(point).room, -np.inf
        for _ in range(_STEPS):
            optimizer.record("refine", point)
            if (vanishing := optimizer.vanishing(point, room)).any():
                raise spike(self, point, vanishing)
            gain = optimizer.quadratic(point).gain if optimize else 0.0
            close = gain < _CLOSE + optimizer.quadratic(point).noise_gain
            if close and self._is_stale(point):
                point = self._begin(optimizer, point.x, point)
                continue

            needs = self._needs(optimizer, point, gain, highest) if close else _FAR
            highest = max(highest, point.sums.llf)
            if not needs.precise:
                stopping.restart()
            elif stopping.reached(optimizer, point, gain, rugged=self._adaptations > 0):
                return point, True
            if needs.sharpen:
                if self._plans == _PLANS:
                    break
                point = self._sharpened(point, needs.watched)

            steps = optimize and not needs.blind
            found = self._stepped(optimizer, point) if steps else None
            if steps and found is None:  # one heavy weight may have flattered this point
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
                near = self._plan(near, self.tol, NO_ESTIMATES)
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
