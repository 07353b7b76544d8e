"""When a subject is at risk of an event."""

import numpy as np

from .events import Floats, Ints, Mask, Needs
from .observations import Observations
from .records import Records
from .rows import Timeline, falling, latest, upcoming
from .schedule import Implied
from .table import Table


def follow_up(
    table: Table, needs: Needs, timeline: Timeline, records: Records, observed: Observations
) -> tuple[Floats, list[Implied]]:
    """On each row, the time from which its subject is at risk; and the events that start the hazards then."""
    time, firsts, subject = timeline.time, np.flatnonzero(timeline.first), timeline.subject
    # The last entry serves rows of no endpoint.
    of_events = np.array([*(endpoint.counts_events for endpoint in needs.endpoints), False])
    timed = of_events[observed.endpoint] & np.isin(records.evid, (0, 2))
    if not timed.any():
        return time[firsts][subject], []
    if table.reading.clock == "row":
        rule = 'With clock="row" it is the time since the row\'s own start: a number, and not negative.'
        table.flag(timed & ((time < 0) | timeline.is_clock), "TIME", rule)
        return np.minimum(time[firsts], 0)[subject], _own_clocks(needs, timed & ~timeline.first)
    if needs.needs_dv:
        _refuse_rows_after_the_end(table, needs, timeline, observed)
    entry = _entry(table, needs, timeline, records, observed, timed)[subject]
    return entry, _delayed_hazards(needs, timeline, entry)


def interim_reports(table: Table, needs: Needs, timeline: Timeline, observed: Observations) -> Mask:
    """The rows that say "no event so far" ahead of another row of the same record.

    Such a row opens a record or splits it, which leaves the likelihood as it is, and so must leave BIC.
    """
    interim = np.zeros(len(table), bool)
    for number, endpoint in enumerate(needs.endpoints):
        if endpoint.counts_events and needs.needs_dv and table.reading.clock != "row":
            rows = np.flatnonzero(observed.scored & (observed.endpoint == number))
            interim[rows[:-1]] = (np.diff(timeline.subject[rows]) == 0) & (observed.dv[rows[:-1]] == 0)
    table.notes["interim rows without an event, which count as no observation"] = int(interim.sum())
    return interim


def _entry(
    table: Table, needs: Needs, timeline: Timeline, records: Records, observed: Observations, timed: Mask
) -> Floats:
    time, firsts, evid = timeline.time, np.flatnonzero(timeline.first), records.evid
    followed = np.logical_or.reduceat(timed, firsts)

    def first_of(rows: Mask) -> Ints:
        return np.where(followed, upcoming(rows)[firsts], firsts)

    if table.reading.risk_from == "zero":
        return np.where(followed, np.minimum(time[first_of(timed)], 0), time[firsts])
    opening = firsts if table.reading.risk_from == "first row" else first_of(timed | (evid != 0))
    reports = (timed & observed.scored)[opening]
    entry = np.where(reports, np.minimum(time[opening], 0), time[opening])
    if table.reading.risk_from == "first row":
        return entry

    opens = np.isin(np.arange(len(time)), opening[followed])
    remedy = "To mark the start, open the subject's rows with one of this endpoint that has EVID=2."
    if timeline.is_clock:
        rule = f"Clock times have no time 0, so nothing says since when this event was awaited. {remedy}"
        table.doubt(opens & timed & observed.scored & (observed.dv == 1), "TIME", rule)
        return time[opening]
    says_so = (timed & observed.scored) | (evid == 3) | ((evid == 2) & (timed | (observed.endpoint < 0)))
    rule = (
        'The risk of an event could start at this row or at time 0. Pass risk_from="zero", or "first row" '
        f"for each subject's very first. {remedy}"
    )
    table.doubt(opens & ~says_so & (np.abs(time) > 0), "TIME", rule)
    rule = 'Time starts again after samples of another endpoint. Drop them, or pass risk_from="first row".'
    table.doubt(opens & falling(time) & ~timeline.first, "TIME", rule)
    return entry


def _refuse_rows_after_the_end(
    table: Table, needs: Needs, timeline: Timeline, observed: Observations
) -> None:
    start = latest(timeline.first)
    for number, endpoint in enumerate(needs.endpoints):
        if not endpoint.counts_events:
            continue
        own = observed.scored & (observed.endpoint == number)
        event = np.append(-1, latest(own & (observed.dv == 1))[:-1])  # the latest one above each row
        if not endpoint.repeated:
            rule = (
                "The subject has had its event on an earlier row. If events recur, give nl.TimeToEvent "
                'repeated=True. If each row is timed from its own start, pass clock="row". Else set MDV=1.'
            )
            table.doubt(own & (event >= start), "DV", rule)
        if endpoint.terminal:
            later = (timeline.time > timeline.time[event]) | (latest(timeline.reset) > event)
            rule = "The subject's terminal event came earlier, and ends its observations. Set MDV=1."
            table.flag(observed.scored & (event >= start) & later, "DV", rule)


def _delayed_hazards(needs: Needs, timeline: Timeline, entry: Floats) -> list[Implied]:
    """Where the system starts before the risk does, the cumulative hazards are off until then."""
    early = latest(timeline.time >= entry) < latest(timeline.first)
    opened = np.flatnonzero(early & timeline.opens)  # a reset turns everything on
    entered = np.flatnonzero(early[:-1] & ~early[1:]) + 1
    return [
        implied
        for state in needs.hazards
        for implied in (
            Implied(opened + 1, timeline.time[opened], state, -1),
            Implied(entered, entry[entered], state, 1),
        )
    ]


def _own_clocks(needs: Needs, rows: Mask) -> list[Implied]:
    """Ahead of each of these rows, time goes back to 0 and the cumulative hazards are emptied."""
    following = np.flatnonzero(rows)
    zero = np.zeros(len(following))
    return [
        Implied(following, zero, state, switch, reset=True) for state in needs.hazards for switch in (-1, 1)
    ]
