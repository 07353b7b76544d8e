"""Simulations in which a rule sets the doses, visit by visit, from what has been observed so far.

The table plans the doses, and the rule sets their amounts. Each leg of the course goes on from the state
that the one before left, so nothing is solved twice.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..arguments import finite_numbers
from ..binding.design import Design
from ..data import cells
from ..data.rows import falling
from ..errors import DataError, ModelError
from ..kernels.convoy_kernel import OF_DOSES, SIZES
from ..kernels.frame import FIELDS
from ..model.distributions import TimeToEvent
from ..model.expression import Expr
from .events.hazards import Occurrences
from .events.plan import Ending, on_plain_clock, rows_like
from .histories import Histories, Orders
from .people import Population
from .predictor import Together
from .replicates import Replicates
from .running import Running
from .shown import Shown
from .simulate import Simulator

Rule: TypeAlias = Callable[[pd.DataFrame, pd.DataFrame], Any]
_TIE = 1e-12  # relative to the time


def checked_visits(rule: Any, visits: Any) -> np.ndarray:
    if not callable(rule) or visits is None:
        raise ModelError("rule= takes a function of (latest, history), and visits= the times to call it at.")
    times = finite_numbers("visits", visits)
    if not len(times) or (np.diff(times) <= 0).any():
        raise ModelError("visits takes one or more times, each later than the one before.")
    return times


def refuse_copied_amounts(design: Design, doses: np.ndarray) -> None:
    """A covariate that repeats the amounts of these doses would not follow them when they change."""
    events = design.events
    for name, values in events.columns.items() if len(doses) else ():
        if (values[events.row[doses]] == events.amount[doses]).all():
            raise ModelError(
                f"The model reads the column {name}, which has the amounts of the doses that are to change, "
                "and would not change with them. Write nl.last_dose in its place. If the two agree only by "
                "chance, put another amount in the table."
            )


def refuse_late_samples(design: Design, visits: np.ndarray) -> None:
    """With ties="peak", a visit's own sample follows the repeat that the rule is to set from it."""
    events = design.events
    repeats = events.dose & ~events.is_row
    tied = repeats[:-1] & (np.diff(events.time) == 0) & (np.diff(design.subject) == 0) & events.reported[1:]
    for event in np.flatnonzero(tied & np.isin(events.time[1:], visits)).tolist():
        raise DataError(
            f'{design.place(event + 1)}: with ties="peak" this sample follows the dose of its visit, so the '
            'rule would not see it. Pass ties="trough".'
        )


def written_out(design: Design, extra: Sequence[Expr]) -> Design:
    """The same course, with a row for each ADDL dose and a column EVID, so that any dose can be held."""
    events, names = design.events, design.events.names
    own = events.is_row
    kept = np.flatnonzero(own | events.dose)
    table, repeats = rows_like(design, events.at_row[kept], events.row[kept]), ~own[kept]
    table = on_plain_clock(design, table, events.time[kept])
    evid = np.where(events.dose, np.where(events.reset, 4, 1), np.where(events.reported, 0, 3))[kept]
    if "EVID" in names:
        evid = np.where(events.reported[kept], np.nan_to_num(cells.numbers(table[names["EVID"]])[0]), evid)
    table[names.get("EVID", "EVID")] = evid.astype(np.int64)
    if repeats.any() or "ADDL" in names:
        changed = {"ADDL": 0, "SS": events.steady[kept], "II": (events.interval * (events.steady > 0))[kept]}
        for name in changed.keys() & names.keys():
            table[names[name]] = changed[name]
    return Design(design.spec, design.new(table), False, extra, **design.reading)


def _legs(visits: np.ndarray, time: np.ndarray, dose: np.ndarray, start: np.ndarray) -> np.ndarray:
    """How many visits precede each event. A visit comes after the rows of its time, but before a dose."""
    leg = np.searchsorted(visits, time + np.where(dose, _TIE, -_TIE) * np.abs(time) + 1e-300 * dose)
    base = np.repeat(np.arange(len(start) - 1) * (len(visits) + 1), np.diff(start))
    return np.maximum.accumulate(leg + base) - base


def _check(design: Design, leg: np.ndarray) -> None:
    events, ruled = design.events, design.events.dose & (leg > 0)
    if design.spec.endpoints_of(TimeToEvent)[events.endpoint[events.scored]].any():
        raise ModelError(
            "A rule cannot be combined with times to events. Leave out their rows; then add them to the "
            "table that the rule made, and simulate that."
        )
    restarts = falling(events.time)
    restarts[events.start[:-1]] = False
    for event in np.flatnonzero(restarts | ((leg > 0) & (events.reset | (events.steady > 0)))).tolist():
        raise DataError(
            f"{design.place(event)}: a rule needs time to run on, and after the first visit, doses without "
            "SS or a reset. Repeat them with ADDL."
        )
    if not ruled.any():
        raise DataError(
            "The table plans no dose between the first visit and its last row, so the rule has none to set."
        )
    for event in np.flatnonzero(ruled & (events.state != events.state[ruled][0])).tolist():
        raise DataError(f"{design.place(event)}: the doses that a rule sets must all enter the same state.")
    refuse_copied_amounts(design, np.flatnonzero(ruled))


class _Course:
    """Everybody's state, and the doses that the rule has set so far."""

    def __init__(
        self, simulator: Simulator, population: Population, visits: np.ndarray, running: Running
    ) -> None:
        design, events = simulator.design, simulator.design.events
        self._leg = _legs(visits, events.time, events.dose, events.start)
        _check(design, self._leg)
        self._threads = running.threads
        self._saved: np.ndarray | None = None
        # With amounts that all differ, the kernel's table expects a change at every dose.
        unlike = copy(design)
        unlike.events = replace(
            events, dose_amount=events.dose_amount + np.cumsum(events.dose) * (self._leg > 0)
        )
        self._predictor = Together(unlike, simulator.cases, simulator.case, simulator.tolerance)
        convoy, runner = self._predictor.convoy, self._predictor.runner
        self._predictor.convoy = replace(convoy, own=convoy.own.repeat(population.replicates, axis=0))
        self._lanes = self._predictor.lanes(*simulator.people(population, running))

        self._time = runner.table[:, FIELDS.index("time")]
        self._dose = runner.table[:, FIELDS.index("dose")] > 0
        subject = design.subject[runner.event] * (len(visits) + 1)
        self._keys = subject + _legs(visits, self._time, self._dose, runner.start)
        self._firsts = np.unique(subject)
        self._columns = {x.op: len(SIZES) + k for x, k in runner.program.columns.items() if x.op in OF_DOSES}
        self.leg_of_row = self._leg[simulator.rows]

        before = np.bincount(design.subject, self._leg == 0).astype(int)  # events ahead of the first visit
        last = events.start[:-1] + np.maximum(before - 1, 0)
        dosed = (self._leg[last] == 0) * events.dose_amount[last]
        # The amount and the time of the latest dose that was given.
        self.amount = dosed[:, None].repeat(population.replicates, axis=1)
        self._when = events.dose_time[last, None].repeat(population.replicates, axis=1)
        self.given = events.amount[simulator.rows, None].repeat(population.replicates, axis=1)
        self._row = np.searchsorted(simulator.rows, runner.event)

    def _edges(self, leg: int) -> tuple[np.ndarray, np.ndarray]:
        return self._keys.searchsorted(self._firsts + leg), self._keys.searchsorted(self._firsts + leg + 1)

    def prescribe(self, leg: int, orders: Orders) -> None:
        own, (low, high) = self._predictor.convoy.own, self._edges(leg)
        began = np.zeros(self.amount.shape, bool)
        for k in range((high - low).max()):
            who = np.flatnonzero(low + k < high)
            rows = low[who] + k
            time, dose = self._time[rows, None], self._dose[rows]
            if dose.any():
                late = time - self._when[who] - orders.interval[who]
                slack = 1e3 * _TIE * (np.abs(time) + orders.interval[who])
                due = dose[:, None] & (orders.amount[who] > 0) & ((late >= -slack) | (self.amount[who] == 0))
                if (due & began[who] & (late > slack) & (orders.interval[who] > 0)).any():
                    raise ModelError(
                        "The rule's II is no multiple of the time between the table's doses. Plan doses as "
                        "often as the rule may want them."
                    )
                began[who] |= due
                self.amount[who] = np.where(due, orders.amount[who], self.amount[who])
                self._when[who] = np.where(due, time, self._when[who])
                self.given[self._row[rows[dose]]] = amounts = (due * orders.amount[who])[dose]
                own[:, rows[dose], SIZES.index("amount")] = amounts.T
            for name, column in self._columns.items():
                when = self._when[who] if name == "dose_time" else time - self._when[who]
                own[:, rows, column] = (self.amount[who] if name == "last_dose" else when).T

    def go_on(self, leg: int) -> np.ndarray:
        """What the simulator needs on the rows of this leg."""
        predictor = self._predictor
        rows, faults, self._saved = predictor.convoy.run(
            self._lanes, predictor.tolerance, self._threads, leg=self._edges(leg), saved=self._saved
        )
        return predictor.checked(rows, faults)


def follow(
    rule: Rule,
    visits: np.ndarray,
    simulator: Simulator,
    population: Population,
    tables: Replicates,
    names: list[str],
    running: Running,
) -> pd.DataFrame:
    """The simulated table, with the doses that were given. One that was held has EVID 2 and AMT 0."""
    design, replicates = simulator.design, population.replicates
    course, events = _Course(simulator, population, visits, running), design.events
    order = np.argsort(course.leg_of_row, kind="stable")
    edges = np.searchsorted(course.leg_of_row[order], np.arange(len(visits) + 2))
    histories = Histories(design, simulator.rows[order], names, replicates)
    keys, memory = population.keys(slice(0, len(events.ids))), simulator.blank(len(events.ids), replicates)
    sides = simulator.sides(np.atleast_2d(population.values)[0])
    dv, shown = np.empty((len(order), replicates)), np.empty((len(order), len(names), replicates))
    for leg in running.bar("visits", range(len(visits) + 1)):
        if leg:
            course.prescribe(leg, histories.ask(rule, visits[leg - 1], course.amount))
        rows = order[edges[leg] : edges[leg + 1]]
        owner = design.subject[simulator.rows[rows]]
        noise = simulator.noise(rows, keys[owner], replicates)
        outlook = simulator.read(rows, course.go_on(leg), noise, sides, owner, memory)
        dv[rows], shown[rows] = simulator.sample(outlook, sides), outlook.shown
        histories.add(course.given[rows], *tables.reported(simulator.rows[rows], dv[rows]), outlook.shown)

    scored, none = dv[events.scored[simulator.rows]], Occurrences.joined([])
    ending = Ending(scored, np.zeros(scored.shape, bool), none, none, np.zeros(0))
    table = tables(ending, Shown(names, simulator.rows, shown, None))
    given = course.given.T.ravel()  # `written_out` left the rows in the order of the events
    held = np.tile((events.dose & (events.amount > 0))[simulator.rows], replicates) & (given == 0)
    table[events.names["AMT"]] = given
    table[events.names["EVID"]] = np.where(held, 2, table[events.names["EVID"]])
    for name in {"RATE", "DUR"} & events.names.keys():
        size = events.rate if name == "RATE" else events.duration
        if size.any():
            table[events.names[name]] = np.tile(size[simulator.rows], replicates) * ~held
    return table
