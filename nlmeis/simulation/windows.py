"""A design with events that open and close windows of time, and the doses that fall after its last row."""

from typing import NamedTuple

import numpy as np

from ..binding.design import Design
from ..data import cells
from ..data.rows import falling, latest, upcoming
from ..data.schedule import MAX_EVENTS
from ..errors import DataError
from ..kernels.runner import ranges
from .designs import copied

# Events at one time, in their order. Doses at a window's start count, and those at its end do not.
_CLOSING, _OWN, _REPEAT, _OPENING = range(4)


class Windowed(NamedTuple):
    """A period is a part of a subject's record in which time does not start again. Each has every window."""

    design: Design
    case: np.ndarray  # 0 where a window opens, 1 where it closes, and else -1
    subject: np.ndarray  # of each period
    period: np.ndarray  # its number within the subject, from 1


def windowed(design: Design, windows: np.ndarray) -> Windowed:
    """`windows` has a row of start and end for each, in the order of time."""
    events, everyone = design.events, np.arange(len(design.events.ids))
    opens = falling(events.time)
    opens[events.start[:-1]] = True
    first, period = np.flatnonzero(opens), np.cumsum(opens) - 1
    _check_start(design, first, windows[0, 0])

    own = np.flatnonzero(events.time < windows[-1, 1])
    repeated, when = _further_doses(design, first, period, windows[-1, 1])
    source = np.concatenate([own, repeated, first.repeat(windows.size)])
    time = np.concatenate([events.time[own], when, np.tile(windows.ravel(), len(first))])
    edges = np.tile([_OPENING, _CLOSING], len(first) * len(windows))
    kind = np.concatenate([np.full(len(own), _OWN), np.full(len(when), _REPEAT), edges])
    order = np.argsort(kind, kind="stable")
    order = order[np.argsort((period[source] + 1j * time)[order], kind="stable")]  # quick on sorted runs
    source, time, kind = source[order], time[order], kind[order]

    # An added event has the covariates that hold until the next of the table's, or those of the last.
    new, begins = kind != _OWN, np.diff(period[source], prepend=-1) > 0
    last = np.append(first[1:], len(period))[period[source[new]]] - 1
    after = np.where(kind == _CLOSING, np.nextafter(time, -np.inf), time)[new]
    following = np.searchsorted(period + 1j * events.time, period[source[new]] + 1j * after, "right")
    rows = np.where(following > last, events.at_row[last], events.before_row[np.minimum(following, last)])
    changes = {"time": time[new], "at_row": rows, "before_row": rows, "dose": kind[new] == _REPEAT}
    changes["reset"] = (begins & events.reset[source])[new]
    made = copied(design, everyone, design.subject[source], source, new, **changes)

    place = np.zeros(len(period), np.int64)
    place[source[~new]] = np.flatnonzero(~new)
    extended = made.events
    extended.origin[kind == _REPEAT] = place[source[kind == _REPEAT]]
    dosed = latest(extended.dose | extended.reset | begins)
    extended.dose_time[:], extended.dose_amount[:] = time[dosed], (extended.amount * extended.dose)[dosed]
    subject = design.subject[first]
    number = 1 + np.arange(len(first)) - np.searchsorted(subject, subject)
    return Windowed(made, np.select([kind == _OPENING, kind == _CLOSING], [0, 1], -1), subject, number)


def _check_start(design: Design, first: np.ndarray, start: float) -> None:
    """Before its first row, a system is known only if it is empty until a dose."""
    events, system = design.events, design.system
    known = np.where(
        np.isin(first, events.start), np.minimum(events.entry, events.time)[first], events.time[first]
    )
    dose = np.minimum(upcoming(events.dose)[first], len(events.time) - 1)
    steady = (events.steady[dose] > 0) & (events.time[dose] == events.time[first])
    empty = system.unforced() and system.size == system.compartments
    for event in first[(start < known) & (steady | (not empty))]:
        raise DataError(
            f"{design.place(event)}: the record starts at TIME {events.time[event]:g}, so nothing is known "
            f"of a window that starts at {start:g}."
        )


def _further_doses(
    design: Design, first: np.ndarray, period: np.ndarray, until: float
) -> tuple[np.ndarray, np.ndarray]:
    """ADDL doses after a period's last row, which its events leave out: their rows' events, and times."""
    events = design.events
    doses = np.flatnonzero(events.dose & (events.interval > 0) & events.is_row)
    if "ADDL" not in events.names or not len(doses):
        return doses[:0], np.zeros(0)

    def uncancelled(by: np.ndarray) -> np.ndarray:
        return upcoming(np.append(by, True))[doses + 1] >= np.append(first[1:], len(period))[period[doses]]

    goes_on = uncancelled(events.reset | (events.steady == 1))
    for state in np.unique(events.state[events.switch < 0]):
        goes_on &= (events.state[doses] != state) | uncancelled((events.switch < 0) & (events.state == state))
    asked = np.nan_to_num(cells.numbers(events.frame[events.names["ADDL"]])[0][events.row[doses]])
    given = np.bincount(events.origin, events.dose)[doses].astype(np.int64)
    due = np.minimum(asked + 1, np.ceil((until - events.time[doses]) / events.interval[doses]))
    counts = (np.maximum(due - given, 0) * goes_on).astype(np.int64)
    if len(period) + counts.sum() > MAX_EVENTS:
        raise DataError(f"Repeat doses bring the table to over {MAX_EVENTS:,} events, the limit. Use SS=1.")
    repeated = doses.repeat(counts)
    when = events.time[repeated] + ranges(given, counts) * events.interval[repeated]
    return repeated[when < until], when[when < until]
