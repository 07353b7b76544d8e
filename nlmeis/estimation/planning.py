"""Proposals and numbers of draws: how they start, and when they change."""

from itertools import count
from typing import Any

import numpy as np

from ..sampling.streams import stream
from . import rounds
from .allocation import MAX_DRAWS, choose_price
from .conditional import Position
from .drawing import Adapted, Chosen
from .integrator import Integrator
from .optimizer import Point
from .settings import Settings
from .study import Study
from .workers import Workers, total

PILOT_DRAWS = 256
NO_ESTIMATES = np.empty((0, 0))  # to watch
_DEFAULT_MOST = 2**20  # draws per subject, unless tol asks for more
_MOST_FOR_ESTIMATES = 2**17
_ADAPTATIONS = 6  # at most
_RUGGED = 0.1  # the share of subjects with poor weights, beyond which the others are suspect too
_OUTDATED = 20.0  # the rise in log likelihood after which proposals are built afresh
_SPOILT = 25.0  # the growth in variance that has the same result


class Planner(Integrator):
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
            rugged = self._poor_count(point) > max(_RUGGED * self.subjects, 1)
            states, forecasts = workers.map(rounds.improve, states, price, next(self._keys), most, rugged)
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
            point = self._plan(point, max(point.sums.llf_se, 1e-9), NO_ESTIMATES)
        return point

    def _has_poor_weights(self, point: Point) -> bool:
        """In a large study, every round finds a few by chance. Those wait for the final plan."""
        if not self._adapts or self._adaptations >= _ADAPTATIONS:
            return False
        return self._poor_count(point) > 0.01 * self.subjects

    def _poor_count(self, point: Point) -> int:
        return total(self.workers.map(rounds.poor_count, point.states)[1])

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
