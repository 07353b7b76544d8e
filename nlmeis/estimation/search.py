"""Getting near the maximum with a cheap objective, and out of the traps that poor starting values set.

Those are a bound, plateau or ridge that hides better values, the other maxima of a compartment model,
and a spike of infinite likelihood where an error's sd vanishes.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .cohort import Undefined
from .integrator import Integrator
from .optimizer import Optimizer, Point
from .restarts import flip_flop_twins, shorter_delays
from .scatter import Scatter
from .spikes import spike

_CLEARLY, _FAR_BETTER = 2.0, 20.0  # better, in log likelihood
_MOST_SUSPECTS, _MOST_TRIPLINGS = 8, 20
_HOPELESS = 25.0  # the gain per row that residuals of ten sds leave
_SCATTERED_CLIMBS = 2


class Found(NamedTuple):
    point: Point
    near: bool  # a maximum
    drift: int  # how many parameters are on a plateau or a ridge

    @property
    def llf(self) -> float:
        return self.point.sums.llf


class Search:
    def __init__(self, optimizer: Optimizer, integrator: Integrator) -> None:
        self._optimizer, self._integrator, self._start = optimizer, integrator, optimizer.best
        self._design, self._roles = integrator.study.design, integrator.study.roles
        self._scatter, self._tried = Scatter(integrator, self._start), set[bytes]()
        self._rows = self._design.events.scored.sum()

    def run(self) -> Found:
        """The best point that climbs from the start, and from the ways out of each trap, can find."""
        optimizer, start = self._optimizer, self._start
        point = optimizer.begin(self._integrator.search, start)
        if optimizer.quadratic(point).gain > _HOPELESS * self._rows:
            start = self._scatter.mended()
        best = self._off_spikes(start, self._climbed(start, point if (start == self._start).all() else None))
        best = self._from_above(start, best)
        # A lag or duration without an effect has a local maximum between any two sample times.
        direct = optimizer.coordinates.free[self._roles.direct]
        shorter = [x for x in shorter_delays(self._design, start) if (x != start)[direct].any()]
        delays = iter(shorter)
        for _ in range(3):
            better = next(self._improvements(best, delays), None)
            if better is None:
                break
            best = better
        for x in shorter:
            best = self._beyond_sample_times(best, int((x != start)[optimizer.coordinates.free].argmax()))
        optimizer.best = best.point.x
        return best

    def _improvements(self, best: Found, delays: Iterator[np.ndarray]) -> Iterator[Found]:
        def climbs(starts: Iterable[np.ndarray], margin: float) -> Iterator[Found]:
            for x in starts:
                try:
                    other = self._climbed(x)
                except Undefined:
                    continue
                if other.llf > best.llf + margin and not self._optimizer.sliding(other.point).any():
                    yield other

        yield from climbs(self._better_probe(best.point), _CLEARLY)
        for twin in climbs(flip_flop_twins(self._design, best.point.x), -_FAR_BETTER):
            if self._integrator.careful_llf(twin.point) > self._integrator.careful_llf(best.point):
                yield twin
        yield from climbs(delays, _CLEARLY)
        if best.drift:
            others = [x for x in self._scatter.starts if x.tobytes() not in self._tried]
            for other in climbs(others[:_SCATTERED_CLIMBS], _CLEARLY):
                # Where nothing cures the drift, a start far from the user's must be far better.
                if other.drift < best.drift or other.llf > best.llf + _FAR_BETTER:
                    yield other

    def _beyond_sample_times(self, found: Found, j: int) -> Found:
        """A higher maximum within a few standard errors of parameter j, beyond a sample time; or `found`."""
        point, quadratic = found.point, self._optimizer.quadratic(found.point)
        if quadratic.covariance[j, j] > 0:
            step = quadratic.covariance[j] / quadratic.covariance[j, j] ** 0.5
            tries = [quadratic.x + count * step for count in (-3, -2, -1, 1, 2, 3)]
            for x in self._highest(point, tries, 0.0):
                with suppress(Undefined):
                    return max(found, self._climbed(x), key=lambda other: other.llf)
        return found

    def _drift(self, point: Point) -> int:
        """The parameters that derivatives may never lead up. A ridge that is truly quadratic has none."""
        quadratic = self._optimizer.quadratic(point)
        se = np.sqrt(np.abs(np.diag(quadratic.covariance)))
        lost = quadratic.unidentified & ~quadratic.mirrored
        loose = quadratic.confounded & (se > 0.3 * quadratic.size) & ~quadratic.mirrored
        if loose.any() and not lost.any():
            j = (loose * se / quadratic.size).argmax()
            ends = [quadratic.moved(count * quadratic.covariance[j] / se[j]) for count in (2, -2)]
            if all(map(quadratic.inside, ends)):
                values = [self._integrator.rough_llf(self._optimizer.placed(point, x), point) for x in ends]
                loose &= not 1 < point.sums.llf - np.mean(values) < 4  # two standard errors should cost 2
        return int((lost | loose).sum())

    def _climbed(self, x: np.ndarray, first: Point | None = None) -> Found:
        self._tried.add(x.tobytes())
        point = self._widened(x, first)
        for better in self._better_probe(point):  # steps from a plateau lead anywhere
            point = self._widened(better)
        enough = 0.5 + 0.001 * self._integrator.subjects
        point, near = self._optimizer.climb("search", self._integrator.search, point, enough, 200)
        drift = self._drift(point)
        if near and drift:  # along a curved ridge, each step promises little
            point = self._optimizer.climb("search", self._integrator.search, point, 0.02, 30)[0]
            drift = self._drift(point)
        return Found(point, near, drift)

    def _off_spikes(self, start: np.ndarray, found: Found) -> Found:
        """While an error's sd slides to its bound, start it wider."""
        optimizer, free = self._optimizer, start[self._optimizer.coordinates.free]
        for factor in (10, 100):
            sliding, quadratic = optimizer.sliding(found.point), optimizer.quadratic(found.point)
            if not sliding.any():
                break
            wider = np.minimum(
                quadratic.lower + factor * (free - quadratic.lower), 0.5 * (free + quadratic.upper)
            )
            found = self._climbed(optimizer.placed(found.point, np.where(sliding, wider, quadratic.x)))
        if (vanishing := optimizer.vanishing(found.point)).any():
            raise spike(self._integrator, found.point, vanishing)
        return found

    def _from_above(self, start: np.ndarray, found: Found) -> Found:
        """Climb again if an error's sd started too small to matter, where nothing shows the way up."""
        optimizer, point = self._optimizer, found.point
        x = optimizer.quadratic(point).x
        information = x**2 * np.diag(point.sums.outer)  # on its log
        suspects = (
            self._integrator.study.error_sds & (information > 0) & (information < self._integrator.subjects)
        )
        wide = x.copy()
        for j in np.flatnonzero(suspects):
            trial = x.copy()
            for _ in range(_MOST_TRIPLINGS):
                trial[j] *= 3
                if self._integrator.rough_llf(optimizer.placed(point, trial), point) < found.llf - _CLEARLY:
                    wide[j] = trial[j]
                    break
        low = wide > 3.01 * np.maximum(x, start[optimizer.coordinates.free])
        if low.any():
            with suppress(Undefined):
                other = self._climbed(optimizer.placed(point, np.where(low, wide, x)))
                if other.llf > found.llf - _CLEARLY:
                    return other
        return found

    def _widened(self, x: np.ndarray, first: Point | None = None) -> Point:
        """The first point, after raising an error's sd that is so small that each integrand is a needle."""
        optimizer, sds = self._optimizer, self._integrator.study.error_sds
        point = first or optimizer.begin(self._integrator.search, x)
        for _ in range(7):
            quadratic = optimizer.quadratic(point)
            # An sd's gradient gives the mean square of the standardized residuals.
            squares = np.where(sds, quadratic.x * point.sums.gradient / self._rows, 0.0)
            if squares.max(initial=0.0) < 100:
                break
            x = optimizer.placed(point, quadratic.x * np.sqrt(np.maximum(squares, 1.0)))
            point = optimizer.begin(self._integrator.search, x)
        return point

    def _better_probe(self, point: Point) -> list[np.ndarray]:
        """A far value of one stuck parameter that is clearly better, if there is one."""
        quadratic = self._optimizer.quadratic(point)
        stuck = quadratic.at_bound | (quadratic.scale * quadratic.size < 0.3)
        tries = [quadratic.x + share * step for step in quadratic.steps_along_flat() for share in (1, 3)]
        for j in np.flatnonzero(stuck)[:_MOST_SUSPECTS]:
            here = quadratic.x[j]
            inward = np.sign(quadratic.upper[j] - here - quadratic.room[j] * 2) or 1
            away = here + inward * quadratic.natural[j] * np.array([0.5, 3.0])
            for value in away if quadratic.at_bound[j] else here * np.array([0.1, 0.3, 3.0, 1e2, 1e4]):
                tries.append(np.where(np.arange(len(stuck)) == j, value, quadratic.x))
        return self._highest(point, tries, _CLEARLY)

    def _highest(self, point: Point, tries: list[np.ndarray], margin: float) -> list[np.ndarray]:
        """The best of these values of the free parameters, if it beats `point` by `margin`."""
        quadratic = self._optimizer.quadratic(point)
        probes = [self._optimizer.placed(point, x) for x in tries if quadratic.inside(x)]
        values = [self._integrator.rough_llf(x, point) for x in probes]
        better = probes and max(values) > point.sums.llf + margin
        return [probes[int(np.argmax(values))]] if better else []
