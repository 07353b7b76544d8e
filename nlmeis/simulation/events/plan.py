"""A table whose records go on past their observed events, and what dropout leaves of its simulations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...binding.design import Design
from ...data import cells
from ...data.names import fold
from ...data.rows import latest
from ...errors import ModelError
from ...model.distributions import TimeToEvent
from ...model.expression import Expr
from .follow_up import Records
from .hazards import Occurrences
from .terminal import Deaths, missed_visits, observed_ends, require_planned_doses, terminal_events

_DATES = ("DATE", "DAT1", "DAT2", "DAT3")


class Slots(NamedTuple):
    """Where rows are added to a table."""

    place: np.ndarray  # among the table's rows; a fraction falls between two
    covariates: np.ndarray  # the row that has those of that time


def _latest(design: Design, after: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From `after` on, the last event of its period that precedes each time; and which events have a next."""
    events, at = design.events, after.copy()
    goes_on = np.append((np.diff(design.subject) == 0) & ~events.reset[1:], False)
    while (early := goes_on[at] & (events.time[at + goes_on[at]] < time)).any():
        at[early] += 1
    return at, goes_on


def ahead_of(design: Design, after: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The event that each of those times precedes, or else the last of its period."""
    at, goes_on = _latest(design, after, time)
    return at + (goes_on[at] & (design.events.time[at] < time))


def slots(design: Design, after: np.ndarray, time: np.ndarray) -> Slots:
    """For rows at these times, each in the period of its event in `after`, and later unless that opens it."""
    events, (at, goes_on) = design.events, _latest(design, after, time)
    previous = latest(events.is_row)[at]
    return Slots(
        events.row[previous] + np.where(time < events.time[at], -0.25, 0.5),
        np.where(goes_on[at], events.before_row[at + goes_on[at]], events.at_row[at]),
    )


def rows_like(design: Design, covariates: np.ndarray, kind: np.ndarray) -> pd.DataFrame:
    """Copies of the rows `covariates`, with the standard columns and the endpoint of the rows `kind`."""
    frame = design.events.frame
    table = frame.iloc[covariates].reset_index(drop=True)
    headers = [header for name, header in design.events.names.items() if name not in ("ID", "OCC")]
    for position, header in enumerate(frame.columns):
        if header in headers or fold(header) == fold(design.spec.by):
            table.isetitem(position, frame.iloc[kind, position].array)
    return table


def on_plain_clock(design: Design, table: pd.DataFrame, time: np.ndarray) -> pd.DataFrame:
    """With these times: in hours, if the design's table had clock times."""
    names = design.events.names
    table[names.get("TIME", "TIME")] = time
    return table.drop(columns=[names[name] for name in _DATES if name in names])


class Ending(NamedTuple):
    """What dropout makes of a planned design's simulations."""

    dv: np.ndarray  # (scored events, replicates)
    unused: np.ndarray  # the same shape: rows that a replicate does not get
    occurrences: Occurrences
    closing: Occurrences  # the rows that end follow-up
    closing_dv: np.ndarray
    time: np.ndarray | None = None  # like `dv`, where each row has its own clock and so moves
    censorings: Occurrences = Occurrences.joined([])  # where a terminal event ends another endpoint's record


class Plan:
    """A design in which the records that were cut short go on. So do their planned doses."""

    def __init__(
        self, design: Design, records: list[Records] | None = None, extra: Sequence[Expr] = ()
    ) -> None:
        ends, visits = missed_visits(design) if records is None else np.zeros((2, 0), np.int64)
        if records is None:
            observed = np.unique(design.events.endpoint[design.events.scored])
            timed = observed[design.spec.endpoints_of(TimeToEvent)[observed]]
            records = [Records(design, number, ended=observed_ends(design) >= 0) for number in timed.tolist()]
        self.records, self.design = records, design
        self.added = np.zeros(len(design.events.frame), bool)  # by row of the planned table
        later = [own.later_visits() for own in records]
        after, when = map(np.concatenate, zip(*later, (ends, design.events.time[visits]), strict=True))
        if len(when):
            kind = np.append(after[: len(after) - len(ends)], visits)
            table = (
                self._moved(after, when) if design.events.own_clocks else self._extended(after, when, kind)
            )
            self.design = Design(design.spec, design.new(table), False, extra, **design.reading)
        if len(visits):
            require_planned_doses(design, self.design)

    def _moved(self, rows: np.ndarray, when: np.ndarray) -> pd.DataFrame:
        events = self.design.events
        table, time = events.frame.copy(), cells.numbers(events.frame[events.names["TIME"]])[0].copy()
        time[events.row[rows]] = when
        table[events.names["TIME"]] = time
        return table

    def _extended(self, after: np.ndarray, when: np.ndarray, kind: np.ndarray) -> pd.DataFrame:
        design, events = self.design, self.design.events
        new, (old, first) = slots(design, after, when), np.unique(events.row, return_index=True)
        time = np.append(events.time[events.origin[first]], when)
        order = np.lexsort((time, np.append(old, new.place)))
        self.added = order >= len(old)
        table = rows_like(
            design, *(np.append(old, rows)[order] for rows in (new.covariates, events.row[kind]))
        )
        return on_plain_clock(design, table, time[order])

    def owners(self, records: Records, rows: np.ndarray) -> np.ndarray:
        """The record of each of these events of the planned design."""
        if self.design.events.own_clocks:
            return pd.Index(records.design.events.row[records.rows]).get_indexer(self.design.events.row[rows])
        return np.searchsorted(records.subjects, self.design.subject[rows])

    def ended(self, dv: np.ndarray, found: Occurrences, seed: int, exact: bool) -> Ending:
        """Cut each replicate where it drops out. The times in `found` must be exact."""
        design, events = self.design, self.design.events
        scored, unused = np.flatnonzero(events.scored), np.zeros(dv.shape, bool)
        seen, closing, closing_dv = np.ones(len(found.time), bool), [], [dv[:0, 0]]
        moved = events.time[scored, None].repeat(dv.shape[1], axis=1) if events.own_clocks else None
        followed = np.full((len(events.ids), dv.shape[1]), -np.inf)  # for terminal events
        for records in self.records if self.added.any() or events.own_clocks else ():
            own = np.flatnonzero(events.endpoint[scored] == records.number)
            rows, who = scored[own], self.owners(records, scored[own])
            until, planned = records.until(dv.shape[1], seed), self.added[events.row[rows]]
            mine = np.flatnonzero(events.endpoint[found.row] == records.number)
            cell = self.owners(records, found.row[mine]), found.replicate[mine]
            seen[mine], when = found.time[mine] <= until[cell], np.full(until.shape, np.inf)
            when[cell] = np.inf if records.repeated else found.time[mine]
            if terminal_events(design)[rows].any():
                followed[records.subjects] = np.maximum(followed[records.subjects], until)
            if moved is not None:
                dv[own], moved[own] = (when <= until)[who], (np.minimum(when, until) if exact else until)[who]
                continue

            time = events.time[rows, None]
            reached = ~planned[:, None] | (time < until[who])
            unused[own] = planned[:, None] & (~reached | np.isnan(dv[own]) | (exact & (dv[own] == 1)))
            latest = np.maximum.reduceat(np.where(reached, time, -np.inf), np.unique(who, True)[1])
            record, replicate = np.nonzero((until > latest) & (when > (until if exact else latest)))
            last = rows[~planned][np.searchsorted(who[~planned], np.arange(len(until)), "right") - 1]
            closing.append(Occurrences(replicate, last[record], last[record], until[record, replicate]))
            closing_dv.append(np.where(when <= until, 1.0, 0.0)[record, replicate])
            # The observed event's time was no visit, so its row goes, unless it carries covariates.
            if exact and len(design.constants) == len(events.columns):
                passed = until > records.end[:, None]
                unused[np.searchsorted(scored, last)] = passed & ~records.at_visits[:, None]
        kept = found.take(seen)
        ending = Ending(dv, unused, kept, Occurrences.joined(closing), np.concatenate(closing_dv), moved)
        return self._terminated(ending, followed, exact) if terminal_events(design).any() else ending

    def _terminated(self, ending: Ending, followed: np.ndarray, exact: bool) -> Ending:
        """Cut the other endpoints at each terminal event, and added visits where follow-up ends."""
        design, events, (dv, unused, found, closing, closing_dv, *_) = self.design, self.design.events, ending
        if not exact and len(self.records) > 1:
            raise ModelError(
                'A terminal event ends the other records of events at its exact time, so events="interval" '
                "cannot apply."
            )
        scored, deaths = np.flatnonzero(events.scored), Deaths(design, found, dv.shape[1])
        subject, endpoint = design.subject[scored], events.endpoint[scored]
        timed = design.spec.endpoints_of(TimeToEvent)[endpoint, None]
        gone = (scored[:, None] >= deaths.before[subject]) & (exact | ~timed)
        late, late_closing, censorings = deaths.precede(found), deaths.precede(closing) & exact, []
        for records in self.records:
            # A record that loses anything was still open, so it gets a row without an event at that time.
            losing = gone & ~unused & (endpoint == records.number)[:, None] & ((dv == 0) | records.repeated)
            is_open = np.zeros(deaths.time.shape, bool)
            np.logical_or.at(is_open, subject, losing)
            for rows, lost in ((found, late), (closing, late_closing)):
                own = lost & (events.endpoint[rows.row] == records.number)
                is_open[design.subject[rows.row[own]], rows.replicate[own]] = True
            who, replicate = cell = np.nonzero(is_open)
            own = scored[endpoint == records.number]
            like = own[np.searchsorted(design.subject[own], who)]
            censorings.append(Occurrences(replicate, deaths.before[cell], like, deaths.time[cell]))
        left = ~timed & (events.time[scored, None] > followed[subject])
        return Ending(
            np.where(gone, np.nan, dv),
            unused | (self.added[events.row[scored], None] & (gone | left)),
            found.take(~late),
            closing.take(~late_closing),
            closing_dv[~late_closing],
            censorings=Occurrences.joined(censorings),
        )
