"""How long subjects would have been followed, had their records not ended in an event.

Ending simulations at the observed events too would drop high-risk subjects early. Such a record is planned
on to the study's end, and each replicate cuts it at a time drawn from those at which others dropped out.
"""

import numpy as np

from ...binding.design import Design
from ...kernels.runner import ranges
from ...sampling.streams import branch, stream
from ..chances import chances, row_places, subject_keys
from .studies import followed_alike
from .terminal import observed_ends


def at_risk(entry: np.ndarray, end: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(entry), times, "right") - np.searchsorted(np.sort(end), times)


def curve(
    when: np.ndarray, entry: np.ndarray, end: np.ndarray, grid: np.ndarray, repeated: bool
) -> np.ndarray:
    """Kaplan and Meier's survival, or for `repeated` events Nelson and Aalen's mean count."""
    times, counts = np.unique(when, return_counts=True)
    hazard = counts / np.maximum(at_risk(entry, end, times), 1)
    steps = np.append(0.0, hazard.cumsum()) if repeated else np.append(1.0, (1 - hazard).cumprod())
    return steps[np.searchsorted(times, grid, "right")]


class Records:
    """Of one time-to-event endpoint: its subjects, or its rows if each has its own clock.

    `stratum` is that of each of its rows. A record belongs to its first row's. The subjects marked as
    `ended` had a terminal event, which cut all of their records short. Without `ended`, observed terminal
    events stand, as in a check: they end follow-up, and are no dropouts.
    """

    def __init__(
        self, design: Design, number: int, stratum: np.ndarray | None = None, ended: np.ndarray | None = None
    ) -> None:
        self.design, self.number, events = design, number, design.events
        self.repeated = getattr(design.spec.distributions[number], "repeated", False)
        self.rows = rows = np.flatnonzero(events.scored & (events.endpoint == number))
        _, first, self.owner = np.unique(rows if events.own_clocks else design.subject[rows], True, True)
        self.subjects, self._places = design.subject[rows[first]], row_places(design, rows)[first]
        self.stratum = np.zeros(len(first), np.int64) if stratum is None else stratum[first]
        self.last = rows[np.append(first[1:], len(rows)) - 1]
        self.entry = design.entry_times()[self.subjects] * (not events.own_clocks)
        self.end = events.time[self.last]
        self.at_visits = np.isin(self.stratum, self.stratum[self.owner[events.cens[rows] != 0]])
        # A spell that is inspected once has no further visit to miss.
        inspected = events.own_clocks & (events.cens[self.last] != 0)
        self.cut_short = (events.dv[self.last] == 1) & ~inspected & (not self.repeated)
        if ended is not None and ended.any():
            self.cut_short |= ended[self.subjects]
            self._places = np.zeros_like(self._places)  # a subject leaves all its records at once
        deaths = observed_ends(design)[self.subjects]
        stands = (deaths >= 0) & (events.endpoint[deaths] != number) & (ended is None)
        self._death = np.where(stands, np.maximum(events.time[deaths], self.end), np.inf)
        self.group = followed_alike(design, self.subjects, self.end, self.cut_short, self.stratum)

    def later_visits(self) -> tuple[np.ndarray, np.ndarray]:
        """The events after which records go on, and until when: the visits of the group's longest."""
        found = [(np.zeros(0, np.int64), np.zeros(0))]
        for k in np.unique(self.group[self.cut_short]):
            own = np.flatnonzero(self.group == k)
            longest = own[np.lexsort((np.bincount(self.owner)[own], self.end[own]))[-1]]
            visits = self.design.events.time[self.rows[self.owner == longest]]
            visits = np.unique(visits if self.at_visits[longest] else visits[-1])
            short = own[self.cut_short[own]]
            done = np.searchsorted(visits, self.end[short], "right")
            found.append((short.repeat(len(visits) - done), visits[ranges(done, len(visits) - done)]))
        records, times = map(np.concatenate, zip(*found, strict=True))
        return self.last[records], times

    def until(self, replicates: int, seed: int) -> np.ndarray:
        """The ends of follow-up (records, replicates)."""
        ends = self.end[:, None].repeat(replicates, axis=1)
        for k in np.unique(self.group[self.cut_short]):
            own, unknown = self.group == k, (self.group == k) & self.cut_short
            dropouts = self.end[own & ~self.cut_short & (self._death > self.end)]
            times = np.unique(dropouts)
            staying = np.append(
                1.0, curve(dropouts, np.full(own.sum(), -np.inf), self.end[own], times, False)
            )
            keys = branch(subject_keys(self.design, self.subjects[unknown], seed), stream("until"))
            keys = branch(keys, self._places[unknown])
            level = staying[np.searchsorted(times, self.end[unknown]), None] * chances(keys, replicates)
            ends[unknown] = np.append(times, self.end[own].max())[np.searchsorted(-staying[1:], -level)]
        return np.minimum(ends, self._death[:, None])
