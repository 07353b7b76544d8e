"""Event times from any hazard: an event happens when the cumulative hazard reaches a random level."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from ...binding.design import Design
from ...errors import ModelError
from ...kernels.lanes import WIDTH
from ...kernels.runner import ranges
from ...model.distributions import TimeToEvent
from ...model.expression import Expr
from ...sampling.streams import branch
from ..chances import chances, row_places
from ..designs import with_times
from ..predictor import People, Predictor

MAX_REPEATS = 10_000  # events expected of one subject
MAX_OCCURRENCES = 20_000_000  # and of all, over the replicates
_ACCURACY = 1e-7  # of the cumulative hazard at an event time, relative
PROBES = 20_000  # times that one call of the kernel tries, which bounds its memory


class Occurrences(NamedTuple):
    """One entry for each simulated event."""

    replicate: np.ndarray
    before: np.ndarray  # the design's event that it precedes
    row: np.ndarray  # the endpoint's first scored event from there on
    time: np.ndarray

    def take(self, which: np.ndarray | slice) -> "Occurrences":
        return Occurrences(*(column[which] for column in self))

    @classmethod
    def joined(cls, parts: Iterable["Occurrences"]) -> "Occurrences":
        whole = np.zeros(0, np.int64)
        none = cls(whole, whole, whole, np.zeros(0))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))


def _levels(keys: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each key, a Poisson process of rate 1 up to its `total`: whose each point is, and where."""
    cells, reached, found = np.arange(len(keys)), np.zeros((len(keys), 1)), []
    for step in count():
        levels = reached - np.log(chances(branch(keys[cells], step), 2 ** min(step, 6))).cumsum(axis=1)
        inside = levels < total[cells, None]
        found.append((cells[np.nonzero(inside)[0]], levels[inside]))
        cells, reached = cells[inside[:, -1]], levels[inside[:, -1], -1:]
        if not len(cells):
            break
    cell, level = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(cell, kind="stable")
    return cell[order], level[order]


class Hazard:
    """Simulates one time-to-event endpoint. Follow-up ends at a subject's last row of that endpoint."""

    def __init__(self, design: Design, endpoint: int, distribution: TimeToEvent) -> None:
        self.design, self.repeated, events = design, distribution.repeated, design.events
        if self.repeated and events.own_clocks:
            raise ModelError(
                'With clock="row" each row ends in its event, so simulate without repeated=True.'
            )
        self._formula = "cumulative" in distribution.arguments
        self._cases = [[distribution.cumulative(), distribution.arguments["hazard"]]]
        self.rows = np.flatnonzero(events.scored & (events.endpoint == endpoint))
        last = np.full(len(events.ids), -1)
        np.maximum.at(last, design.subject[self.rows], self.rows)
        followed = np.arange(len(events.time)) <= last[design.subject]
        self.predictor = Predictor(design, self._cases, np.where(followed, 0, -1))

    def draw(self, keys: np.ndarray, people: People, exact: bool) -> Occurrences:
        """The events of these people, a key each. Unless `exact`, their times are only interpolated."""
        events, counts = self.design.events, self.predictor.runner.row_counts[people.subjects]
        followed, ends = ranges(events.start[people.subjects], counts), np.cumsum(counts)
        opens = np.isin(followed, events.start)
        reached = self.predictor(*people)[:, 0]
        if events.own_clocks:
            return self._spells(keys, people, exact, followed, reached)
        if self._formula:  # it may be anything before time 0, where another endpoint has rows
            reached[events.time[followed] <= 0] = 0
        earlier = np.where(opens[:, None], 0.0, np.roll(reached, 1, axis=0))
        self._require(
            reached >= earlier - 1e-6 * (1 + earlier), followed, "is negative, falls or is not a number"
        )

        total: np.ndarray = np.zeros(people.classes.shape)
        total[counts > 0] = np.maximum(reached[ends[counts > 0] - 1], 0)
        if self.repeated:
            self._require(reached <= MAX_REPEATS, followed, f"implies over {MAX_REPEATS:,} events, the limit")
            if total.sum(axis=1).mean() * len(events.ids) > MAX_OCCURRENCES:
                raise ModelError(
                    f"The hazard implies over {MAX_OCCURRENCES:,} events in all, the limit. Simulate fewer."
                )
            cell, level = _levels(
                branch(keys.repeat(total.shape[1]), np.arange(total.size) % total.shape[1]), total.ravel()
            )
        else:
            level = -np.log(chances(keys, total.shape[1])).ravel()
            cell = np.flatnonzero(level < total.ravel())
            level = level[cell]
        person, replicate = np.divmod(cell, reached.shape[1])

        low, high = (ends - counts)[person], ends[person] - 1
        while (low < high).any():  # np.searchsorted, on a different stretch for each event
            middle = (low + high) // 2
            short = reached[middle, replicate] < level
            low, high = np.where(short, middle + 1, low), np.where(short, high, middle)
        before = followed[low]
        stop = events.time[before]
        start = np.minimum(np.where(opens[low], 0.0, events.time[before - 1]), stop)
        start = np.maximum(start, 0.0) if self._formula else start
        share = (level - earlier[low, replicate]) / (reached - earlier)[low, replicate]
        time = start + (stop - start) * np.where(share > 0, share, 0.5)
        found = Occurrences(replicate, before, self.rows[np.searchsorted(self.rows, before)], time)
        return self._exact(people, found, level, start, stop) if exact else found

    def _spells(
        self, keys: np.ndarray, people: People, exact: bool, followed: np.ndarray, reached: np.ndarray
    ) -> Occurrences:
        """At most one event for each row, which is at risk from its own time 0."""
        own = np.isin(followed, self.rows)
        rows, reached = followed[own], reached[own]
        self._require(reached >= -1e-6, rows, "is negative or is not a number")
        person = np.searchsorted(people.subjects, self.design.subject[rows])
        level = -np.log(chances(branch(keys[person], row_places(self.design, rows)), reached.shape[1]))
        spell, replicate = cell = np.nonzero(level < reached)
        stop = self.design.events.time[rows[spell]]
        found = Occurrences(replicate, rows[spell], rows[spell], stop * level[cell] / reached[cell])
        return self._exact(people, found, level[cell], 0 * stop, stop) if exact else found

    def _exact(
        self, people: People, found: Occurrences, level: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> Occurrences:
        """Each event is where the cumulative hazard reaches its `level`, between `low` and `high`."""
        for first in range(0, len(level), PROBES):
            self._refine(people, found, level, low, high, np.arange(first, min(first + PROBES, len(level))))
        return found

    def _require(self, holds: np.ndarray, events: np.ndarray, otherwise: str) -> None:
        if not holds.all():
            place = self.design.place(events[holds.all(axis=1).argmin()])
            raise ModelError(f"{place}: at these parameter values, the cumulative hazard {otherwise}.")

    def _refine(
        self,
        people: People,
        found: Occurrences,
        level: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        pending: np.ndarray,
    ) -> None:
        """Newton's method on `found.time`, kept between `low` and `high`."""
        for step in range(200):
            time = found.time[pending]
            reached, hazard = at_times(self.design, self._cases, 0, people, found.take(pending)).T
            excess = reached - level[pending]
            low[pending] = a = np.where(excess < 0, time, low[pending])
            high[pending] = b = np.where(excess < 0, high[pending], time)
            with np.errstate(all="ignore"):
                newton = time - excess / hazard
            settled = (np.abs(excess) <= _ACCURACY * level[pending]) | (b - a <= 1e-10 * np.abs(b))
            # A hazard with jumps can make Newton's method cycle, so later steps take turns with bisection.
            usable = (a < newton) & (newton < b) & (step < 8 or step % 2 == 1)
            found.time[pending] = np.where(usable, newton, np.where(settled, time, (a + b) / 2))
            pending = pending[~settled]
            if not len(pending):
                return


def at_times(
    design: Design, cases: Sequence[Sequence[Expr]], case: np.ndarray | int, people: People, when: Occurrences
) -> np.ndarray:
    """A `case` of expressions at each of these times: (times, expressions).

    Replicates that fill a vector share a solve.
    """
    draws, replicate = people.classes.shape[1], when.replicate
    person = np.searchsorted(people.subjects, design.subject[when.before])
    pairs, task = np.unique(person * draws + replicate // WIDTH * WIDTH, return_inverse=True)
    owner, first = np.divmod(pairs, draws)
    lanes = np.minimum(first[:, None] + np.arange(min(WIDTH, draws)), draws - 1)
    probed, places = with_times(design, people.subjects[owner], task, when.before, when.time)
    every = np.full(len(probed.events.time), -1)
    every[places], probed.events.endpoint[places] = case, design.events.endpoint[when.row]
    predictor = Predictor(probed, cases, every)
    values = predictor(
        people.values if people.values.ndim == 1 else people.values[lanes],
        np.arange(len(owner)),
        np.take_along_axis(people.effects[owner], lanes[:, None], axis=2),
        people.classes[owner[:, None], lanes],
    )
    return values[np.searchsorted(predictor.events, places), :, replicate % WIDTH]
