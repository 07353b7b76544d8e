"""The outer loop that every method shares: a trust region around Newton steps."""

from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from .cohort import Undefined
from .integration import Sums
from .newton import Quadratic
from .study import Study

_LEAST_RADIUS, _SMALL_RADIUS, _MOST_RADIUS = 1e-4, 0.01, 1.5
_VISIBLE = 0.02  # a change in log likelihood


class Point(NamedTuple):
    x: np.ndarray
    steps: Any  # that its derivatives were taken with; None if it has none
    sums: Sums
    states: Any  # the cohorts' own record of it
    key: int = 0  # of its draws


# (x, difference steps, a point nearby or None) -> the point; raises Undefined
Objective = Callable[[np.ndarray, np.ndarray, Point | None], Point]


class Optimizer:
    def __init__(self, study: Study, start: np.ndarray, progress: bool) -> None:
        self.coordinates = coordinates = study.design.coordinates
        self._subjects, self._error_sds = len(study.design.events.ids), study.error_sds
        self._free = free = coordinates.free
        self._lower, self._upper = coordinates.lower[free], coordinates.upper[free]
        self._mirrored = coordinates.mirrored[free]
        self._width = self._upper - self._lower
        bounded = np.isfinite(self._lower) | np.isfinite(self._upper)
        self._least = np.maximum(np.abs(start[free]), np.where(bounded & (start[free] != 0), 0.1, 1.0))
        self._unscaled = (start[free] == 0) & ~bounded
        # Derivatives need a little room on both sides.
        margin = 1e-3 * np.minimum(self._least, self._width)
        self.best = start.copy()
        self.best[free] += margin * ((start[free] <= self._lower) * 1.0 - (start[free] >= self._upper))
        self._first_room = np.minimum(self.best[free] - self._lower, self._upper - self.best[free])
        self.history: list[tuple[str, float, np.ndarray]] = []
        self.obstacle: Undefined | None = None  # what the latest step ran into, if anything
        self._held = np.zeros(len(free), bool)
        self._radius, self._saddles, self._overshoots = 1.0, True, 0
        self._latest: Quadratic | None = None
        self._bar: Any = None
        self._progress = progress

    def __enter__(self) -> "Optimizer":
        self._bar = tqdm(desc="fitting", unit=" steps", delay=2.0, leave=False, disable=not self._progress)
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def reopen(self, radius: float = 0.3, saddles: bool = True) -> None:
        """Forget what held the steps back, and allow at least `radius` again."""
        self._radius, self._saddles = max(self._radius, radius), saddles
        self._overshoots, self._latest = 0, None

    def halt(self) -> None:
        """Take no further step worth the name."""
        self._radius = _LEAST_RADIUS

    def holding(self, place: int) -> "Optimizer":
        """One that leaves a free parameter where it is, and keeps its steps to itself."""
        other = copy(self)
        other._held, other.history = np.arange(len(self._free)) == place, []
        other.reopen(1.0)
        return other

    def quadratic(self, point: Point) -> Quadratic:
        if self._latest is None or self._latest.sums is not point.sums:
            if not np.isfinite(point.sums.hessian).all():
                raise Undefined(
                    0, "the likelihood has no derivatives. Start further inside the parameters' range"
                )
            x = point.x[self._free]
            size = np.minimum(np.maximum(np.abs(x), self._least), self._width)
            self._latest = Quadratic(
                x,
                self._lower,
                self._upper,
                self._mirrored,
                self._error_sds,
                size,
                point.sums,
                self._subjects,
                self._held,
                self._saddles,
            )
        return self._latest

    def begin(self, objective: Objective, start: np.ndarray) -> Point:
        """A first point. Its derivatives also tell which difference steps suit the parameters' units."""
        x, self._radius = start[self._free], 1.0
        self.reopen()
        steps = 1e-3 * np.minimum(self._least, np.minimum(x - self._lower, self._upper - x))
        point = objective(start, steps, None)
        for _ in range(12):
            # A start of 0 says nothing of a parameter's size, but one subject's information does.
            spread = np.diag(point.sums.outer) / self._subjects
            size = np.where(spread > 1e-24, np.maximum(spread, 1e-24) ** -0.5, 1.0)
            self._least = np.where(self._unscaled, np.maximum(size, 1.0), self._least)
            steps = self.quadratic(point).difference_steps(x)
            wrong = (point.steps**2 * spread > 0.1) | (self._unscaled & (steps > 1e3 * point.steps))
            if not wrong.any():
                break
            point = objective(start, steps, point)
        return point

    def sliding(self, point: Point) -> np.ndarray:
        """The parameters for which every halving of the way to a bound gains about as much as the last."""
        quadratic = self.quadratic(point)
        straight = quadratic.room**2 * np.diag(quadratic.information) < 0.3 * quadratic.pull_to_bound
        return (quadratic.pull_to_bound > 0.3) & straight | self.vanishing(point)

    def vanishing(self, point: Point, room_before: np.ndarray | None = None) -> np.ndarray:
        """The parameters that are all but at a bound, and still gain by going on."""
        quadratic = self.quadratic(point)
        # A start may be off by any factor; a point that a search has found is not.
        least = 1e-10 * self._first_room if room_before is None else 1e-3 * room_before
        return (quadratic.room < least) & (quadratic.pull_to_bound > 0.3)

    def placed(self, point: Point, free: np.ndarray) -> np.ndarray:
        x = point.x.copy()
        x[self._free] = free
        return x

    def stepped(self, point: Point, radius: float = 0.5) -> np.ndarray:
        """Where one more step leads, for a point so near the maximum that it need not be checked."""
        quadratic = self.quadratic(point)
        step = quadratic.step(min(radius, self._radius))
        step /= max((-step / (0.5 * quadratic.x))[self._error_sds].max(initial=1.0), 1.0)
        return self._moved(point, quadratic, step)

    def _moved(self, point: Point, quadratic: Quadratic, step: np.ndarray) -> np.ndarray:
        x = self.coordinates.folded(self.placed(point, quadratic.moved(step)))
        margin = np.where(self._mirrored, quadratic.margin, 0.0)
        x[self._free] = np.clip(x[self._free], self._lower + margin, self._upper - margin)
        return x

    def record(self, stage: str, point: Point) -> None:
        self.best = point.x
        self.history.append((stage, point.sums.llf, point.x))
        self._bar.set_postfix_str(f"{stage}, -2 log L {-2 * point.sums.llf:.2f}", refresh=False)
        self._bar.update()

    def advance(
        self, objective: Objective, point: Point, slack: float, longest: float = np.inf
    ) -> Point | None:
        """A point that is higher, or lower by less than `slack`. None if there is none to be found."""
        quadratic = self.quadratic(point)
        step, self.obstacle = quadratic.step(min(self._radius, longest)), None
        for attempt in range(8):
            x = self._moved(point, quadratic, step)
            try:
                possible = np.isfinite(self.coordinates.cholesky(x)).all()
                trial = objective(x, quadratic.difference_steps(x[self._free]), point) if possible else None
            except Undefined as error:
                trial, self.obstacle = None, error
            if (
                trial is not None
                and np.isfinite(trial.sums.hessian).all()
                and trial.sums.llf > point.sums.llf - slack
            ):
                self._adjust_radius(point, trial, step, shortened=attempt > 0)
                return trial
            step = 0.3 * step
        return None

    def _adjust_radius(self, point: Point, trial: Point, step: np.ndarray, shortened: bool) -> None:
        quadratic, fall = self.quadratic(point), point.sums.llf - trial.sums.llf
        promised = quadratic.gain > _VISIBLE + quadratic.noise_gain
        overshot = fall > (0.0 if promised else _VISIBLE if trial.key == point.key else np.inf)
        # Where h jumps, even the same draws give a ragged likelihood, on which short steps prove nothing.
        overshot &= quadratic.gain < 1 or fall + point.sums.gradient @ step > 3 * point.sums.llf_se
        self._overshoots = (self._overshoots + overshot) * (quadratic.gain < 1)
        if overshot or shortened:
            least = _LEAST_RADIUS if quadratic.gain < 1 else _SMALL_RADIUS
            self._radius = max(quadratic.length(step) * (0.5 if overshot else 1.0), least)
        else:  # steps around a kink close in only if the radius recovers slowly
            self._radius = min(self._radius * (2.0 if self._overshoots < 3 else 1.2), _MOST_RADIUS)
        if overshot and self._radius <= _SMALL_RADIUS and not quadratic.concave:
            self.reopen(saddles=False)  # no step away from this one gains, so it is noise

    def climb(
        self, stage: str, objective: Objective, point: Point, enough: float, limit: int
    ) -> tuple[Point, bool]:
        """Step until less than `enough` is left to gain, or nothing more can be; and say which."""
        highest, idle = point.sums.llf, 0
        for _ in range(limit):
            self.record(stage, point)
            quadratic = self.quadratic(point)
            if quadratic.gain < enough:
                return point, True
            if self.vanishing(point).any():
                break
            found = self.advance(objective, point, min(point.sums.noise**0.5, 1 + 0.01 * quadratic.gain))
            if found is None:
                break
            point = found
            # Small gains count while the trust region is still opening toward a distant maximum.
            least = 0.0 if quadratic.gain > 10 and self._radius > 1 else 0.1 * enough
            highest, idle = (point.sums.llf, 0) if point.sums.llf > highest + least else (highest, idle + 1)
            if idle == 4:
                break
        return point, False
