"""Getting near the highest maximum that the start and the model suggest.

Generators offer other starts wherever a climb may be trapped. Each is climbed, and one rule accepts it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...binding.alternatives import flip_flop_twins, parted_classes, shorter_delays
from ...binding.cohort import Cohort, Undefined
from ..integrals.plan import Plan
from ..optimizing.climbing import Climb, Point, climb
from ..optimizing.quadratic import COLLINEAR
from .rough import Rough
from .scatter import Scatter

_CLEARLY = 2.0  # better, in log likelihood
_EQUIVALENT = 5.0  # twins that are this close are told apart by the start, not by the data
_IN_DOUBT = 20.0  # a difference within which two maxima are compared on every mode
_HOPELESS = 25.0  # the gain per row that residuals of ten sds leave
_SLIDING = 0.3  # the gain, for each factor of e toward a bound, of a likelihood that has no maximum
_FALLEN, _VANISHED = 0.05, 1e-3  # of its start
_RECENT, _STEPS_AHEAD = 4, 10  # steps: that show a climb's pace, and for which it is expected to last
_RESTORED = 5.0  # of a subject's own uncertainty in an effect: a wider spread could not hide in the error
_MOST_STEPS, _MOST_ROUNDS, _MOST_SUSPECTS, _MOST_SCATTERED = 200, 4, 8, 2


class Candidate(NamedTuple):
    x: np.ndarray
    margin: float = _CLEARLY  # by which its maximum must be higher
    twin: bool = False  # whether it is worth a remark if it is about as good


Generator = Callable[[Climb], Iterator[Candidate]]


class Twin(NamedTuple):
    """The maximum on the other side of a flip-flop."""

    climb: Climb
    lead: float  # in log likelihood
    margin: float  # the lead at which it would be taken instead

    @property
    def equivalent(self) -> bool:
        return abs(self.lead) < _EQUIVALENT


class Found(NamedTuple):
    climb: Climb
    twin: Twin | None = None

    def refined(self, refine: Callable[[Climb], Climb]) -> "Found":
        """A rough objective that proves to be off is no judge between twins, so then both are refined."""
        top, twin = refine(self.climb), self.twin
        doubt = abs(top.point.value - self.climb.point.value)
        if twin is not None and doubt > _CLEARLY and abs(twin.lead) < _EQUIVALENT + doubt:
            try:
                other = refine(twin.climb)
            except Undefined:
                return Found(top)
            lead = other.point.value - top.point.value
            if not (other.reached and _apart(other.point, top.point)):
                return Found(top)
            if lead > twin.margin:
                return Found(other, Twin(top, -lead, -twin.margin))
            twin = Twin(other, lead, twin.margin)
        return Found(top, twin)


class Search:
    def __init__(self, rough: Rough, watch: Callable[[Point], object]) -> None:
        self._rough, self._watch, self._study = rough, watch, rough.likelihood.study
        self._start, self._free = rough.likelihood.start, self._study.design.coordinates.free
        self._rows, self._scatter = self._study.design.events.scored.sum(), Scatter(rough.likelihood)

    def run(self, first: Point, warm: bool) -> Found:
        """A `warm` start has already chosen among the maxima that the model is known to have."""
        if (
            first.quadratic.gain > _HOPELESS * self._rows
            and (mended := self._scatter.mended()) is not self._start
        ):
            first = self._rough.scoring(mended)
        found = Found(self._climbed(first))
        known = [] if warm else [self._restored_sds, self._twins, self._delays]
        generators: list[Generator] = [self._wider_errors, self._classes, self._far_values, *known]
        generators.append(self._scattered)
        for _ in range(_MOST_ROUNDS):
            before, (found, used) = found.climb.point.value, self._improved(found, generators)
            if used is None:
                break
            if used != self._far_values and found.climb.point.value < before + _IN_DOUBT:
                generators.remove(used)  # after a greater rise, it has new starts to offer
        refuse_spikes(self._rough, found.climb.point, 1e-10 * self._room(self._start))
        return found

    def _improved(self, found: Found, generators: list[Generator]) -> tuple[Found, Generator | None]:
        """The first candidate that is accepted, and its generator."""
        best = found.climb
        for generator in generators:
            for candidate in generator(best):
                try:
                    least = -np.inf if self._sliding(best.point).any() else best.point.value - _IN_DOUBT
                    other = self._climbed(self._rough.scoring(candidate.x), least, candidate.twin)
                except Undefined:
                    continue
                lead = self._lead(other.point, best.point)
                near = candidate.twin and abs(lead) < _IN_DOUBT and _apart(other.point, best.point)
                # A likelihood that grows without limit toward a bound is no maximum, however high.
                if not self._sliding(other.point).any() and (
                    lead > candidate.margin or self._sliding(best.point).any()
                ):
                    return Found(other, Twin(best, -lead, -candidate.margin) if near else None), generator
                if near:
                    found = Found(found.climb, Twin(other, lead, candidate.margin))
                elif lead > 0 and not _apart(other.point, best.point):  # the same maximum, climbed further
                    found = found._replace(climb=other)
        return found, None

    def _lead(self, other: Point, best: Point) -> float:
        if abs(other.value - best.value) > _IN_DOUBT or not _apart(other, best, 2.0):
            return other.value - best.value
        one, two = (self._rough.value(p.x, p.state, True) + min(p.quadratic.gain, 1.0) for p in (other, best))
        return one - two

    def _climbed(self, point: Point, least: float = -np.inf, near: bool = False) -> Climb:
        """It is given up once it can hardly reach `least`. If it starts `near` its maximum, a quadratic
        tells that, and else its recent pace."""
        floor, values = 1e-10 * self._room(point.x), []

        def watch(point: Point) -> bool:
            self._watch(point)
            values.append(point.value)
            pace = (values[-1] - values[-1 - _RECENT]) / _RECENT if len(values) > _RECENT else np.inf
            hope = min(_STEPS_AHEAD * pace, 2 * point.quadratic.gain if near else np.inf)
            return point.value + hope < least or bool(_vanishing(point, floor).any())

        point = self._widened(point)
        for candidate in self._far_values(Climb(point, False, point.x)):  # steps from a plateau lead anywhere
            point = self._widened(self._rough.scoring(candidate.x))
        found = climb(self._rough.stepped, point, 0.3 + 0.001 * self._study.subjects, _MOST_STEPS, watch)
        if found.reached and self._is_adrift(found.point):  # along a curved ridge, each step promises little
            found = climb(self._rough.stepped, found.point, 0.01, 30, watch)
        return found

    def _widened(self, point: Point) -> Point:
        """After raising any error's sd that is so small that each integrand is a needle."""
        for _ in range(7):
            squares, sds = np.zeros(len(self._free)), self._study.roles.error_sds
            squares[sds] = (point.chart.centre * point.gradient)[
                sds
            ] / self._rows  # of the standardized residuals
            if squares.max(initial=0.0) < 100:
                break
            point = self._rough.scoring(
                point.chart.moved(point.chart.centre * np.sqrt(np.maximum(squares, 1.0)))
            )
        return point

    def _room(self, x: np.ndarray) -> np.ndarray:
        coordinates = self._study.design.coordinates
        return np.minimum(x - coordinates.lower, coordinates.upper - x)[self._free]

    def _sliding(self, point: Point) -> np.ndarray:
        """The errors' sds that are far below their start, and still gain by shrinking."""
        return _vanishing(point, 1e-3 * self._room(self._start)) & np.isin(
            range(len(self._free)), self._study.roles.error_sds
        )

    def _is_adrift(self, point: Point) -> bool:
        """Whether a parameter is on a plateau or a ridge, up which derivatives may never lead."""
        local = point.quadratic
        variance = np.abs(local.covariance.diagonal())
        confounded = (local.inflation > COLLINEAR) & (variance > (0.3 * local.size) ** 2)
        vanished = local.room < _VANISHED * local.size  # as a volume can, once absorption has taken its part
        vanished[self._study.roles.error_sds] = False
        level = (local.scale * local.size < 0.3) | vanished
        return bool(((confounded | level) & ~point.chart.mirrored).any())

    def _best_of(self, point: Point, tries: list[np.ndarray], margin: float) -> Iterator[Candidate]:
        """The highest of these coordinates, if it beats `point` by `margin` without a climb."""
        probes = [point.chart.moved(to) for to in tries if point.quadratic.inside(to)]
        values = [self._rough.value(x, point.state, most_fall=1.0) for x in probes]
        highest = max(values, default=-np.inf)
        if highest > -np.inf and highest > self._rough.value(point.x, point.state) + margin:
            yield Candidate(probes[int(np.argmax(values))], margin)

    def _far_values(self, best: Climb) -> Iterator[Candidate]:
        """Of one parameter that is stuck at a bound, or makes no difference where it is."""
        local, centre, tries = best.point.quadratic, best.point.chart.centre, []
        at_bound = (local.room * local.scale < 0.1) & (local.room < 0.2 * local.size)
        for j in np.flatnonzero((at_bound | (local.scale * local.size < 0.3)) & ~best.point.chart.mirrored)[
            :_MOST_SUSPECTS
        ]:
            inward = centre[j] + np.where(local.down[j] < local.up[j], 1, -1) * local.size[j] * np.array(
                [0.5, 3.0]
            )
            around = [self._start[self._free[j]], *centre[j] * np.array([0.1, 0.3, 3.0, 1e2, 1e4])]
            if (width := local.down[j] + local.up[j]) < np.inf:  # a power of it may be level up to its end
                around += list(centre[j] + local.up[j] - width * 0.1 ** np.arange(1, 9))
            for value in inward if at_bound[j] else around:
                tries.append(np.where(np.arange(len(centre)) == j, value, centre))
        return self._best_of(best.point, tries, _CLEARLY)

    def _wider_errors(self, best: Climb) -> Iterator[Candidate]:
        """An error's sd may slide into a spike at 0, or start so small that nothing shows the way up."""
        point, sds, start = best.point, self._study.roles.error_sds, self._start[self._free]
        centre, sliding = point.chart.centre, self._sliding(point)
        for factor in (10, 100) if sliding.any() else ():
            yield Candidate(point.chart.moved(np.where(sliding, factor * start, centre)))
        information = (centre**2 * point.outer.diagonal())[sds]  # on their logs
        for j in sds[(information > 0) & (information < 0.1 * self._study.subjects)]:
            wide, here = centre.copy(), self._rough.value(point.x, point.state)
            wide[j] = max(centre[j], start[j])
            for times in range(20):  # until it costs
                wide[j] *= 3
                if self._rough.value(point.chart.moved(wide), point.state) < here - _CLEARLY:
                    yield from [Candidate(point.chart.moved(wide), -_CLEARLY)] * (times > 0)
                    break

    def _restored_sds(self, best: Climb) -> Iterator[Candidate]:
        """An error that is far too wide hides the effects, whose sds may fall to a local maximum at 0."""
        x, sds = best.point.x, self._study.design.coordinates.sd_places
        fallen, restored = x[sds] < _FALLEN * self._start[sds], x.copy()
        uncertainty = x[sds] / np.sqrt(np.abs(best.point.chart.informed.diagonal()))  # type: ignore[attr-defined]
        restored[sds[fallen]] = np.clip(_RESTORED * uncertainty, x[sds], self._start[sds])[fallen]
        if fallen.any():
            yield Candidate(restored)

    def _twins(self, best: Climb) -> Iterator[Candidate]:
        design = self._study.design
        for x, nearer in flip_flop_twins(design, best.point.x, self._start):
            yield Candidate(x, -_EQUIVALENT if nearer else _EQUIVALENT, twin=True)

    def _classes(self, best: Climb) -> Iterator[Candidate]:
        if self._study.roles.classes > 1:
            parted = parted_classes(self._study.design, self._study.roles.shifts, best.point.x, self._start)
            yield from (Candidate(x, margin=0.0) for x in parted)

    def _delays(self, best: Climb) -> Iterator[Candidate]:
        """A lag or duration without an effect has a local maximum between any two sample times."""
        kinked, local = self._study.roles.kinked, best.point.quadratic
        if len(kinked):
            yield from (
                Candidate(x)
                for x in shorter_delays(self._study.design, self._start)
                if (x != self._start)[self._free[kinked]].any()
            )
        for j in kinked[local.covariance.diagonal()[kinked] > 0]:
            error = local.covariance[j] / local.covariance[j, j] ** 0.5
            yield from self._best_of(
                best.point, [local.target(count * error) for count in (-3, -2, -1, 1, 2, 3)], 0.0
            )

    def _scattered(self, best: Climb) -> Iterator[Candidate]:
        if self._is_adrift(best.point):
            # Another start may lead to the twin, which must then be far better.
            twinned = any(self._twins(best))
            starts = [x for x in self._scatter.starts if (x != self._start).any()][:_MOST_SCATTERED]
            yield from (Candidate(x, _EQUIVALENT if twinned else _CLEARLY) for x in starts)


def _apart(one: Point, other: Point, errors: float = 4.5) -> bool:
    """Whether two maxima differ by more than so many standard errors."""
    step = one.quadratic.step_to(other.x)
    return bool(step @ one.quadratic.information @ step > errors**2)


def _vanishing(point: Point, floor: np.ndarray) -> np.ndarray:
    return (point.quadratic.room < floor) & (point.quadratic.pull_to_bound > _SLIDING) & ~point.chart.mirrored


def refuse_spikes(rough: Rough, point: Point, floor: np.ndarray) -> None:
    """Raise if a parameter is within `floor` of its bound, and still gains by going on."""
    for j in np.flatnonzero(_vanishing(point, floor)):
        name = rough.likelihood.study.design.spec.free_names[j]
        raise Undefined(
            max(rough.likelihood.map(_densest_row, point.state)[1])[1],
            f"the model fits DV exactly, so the likelihood grows without limit as {name} nears its bound and "
            f"has no maximum. Fix {name} or raise its lower bound, or mark such rows with MDV=1 or as "
            "censored",
        )


def _densest_row(cohort: Cohort, plan: Plan) -> tuple[Plan, tuple[float, int]]:
    """The highest log density of a row at the modes, and its event."""
    units = np.arange(0, cohort.size, cohort.roles.classes)
    rows = np.nan_to_num(cohort.run(plan.position, units, plan.modes.point[units, :, None], 1).rows[:, 0, 0])
    return plan, max(
        zip(rows.tolist(), cohort.runner.event[cohort.runner.is_read].tolist(), strict=True),
        default=(-np.inf, 0),
    )
