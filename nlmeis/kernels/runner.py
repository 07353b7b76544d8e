"""A program bound to a table of events, ready to run on any draws."""

import ctypes
import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data import Events
from ..model.expression import Expr, walk
from ..model.functions import evaluate
from .compiler import Compiled, compiled
from .frame import ARGUMENTS, DOSE_FIELDS, FIELDS, MAX_OVERLAP
from .lanes import WIDTH
from .memory import check_rows, gaps, predecessors, remembered
from .program import Program
from .threads import stop_if_ended

# Rough nanoseconds for one event and draw, to decide how to share out work.
_COST = {"closed": 1.5, "exponential": 10.0, "steps": 30.0}
STEPS_AT_ONCE = 300_000  # times states. A kernel then returns, so that Ctrl-C is heard
_Arguments = ctypes.c_int64 * len(ARGUMENTS)
_DONE, _STEPS_LEFT = map(ARGUMENTS.index, ("done", "steps_left"))


class Output(NamedTuple):
    totals: np.ndarray  # (tasks, variants, draws): the first expression, summed over rows; NaN after a fault
    faults: np.ndarray  # (tasks, draws), of the first variant
    rows: np.ndarray  # (the tasks' rows, expressions, draws)
    row_start: np.ndarray  # where each task's rows start


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """range(start, start + size) for each pair, joined."""
    ends = np.cumsum(sizes)
    return np.repeat(starts - ends + sizes, sizes) + np.arange(ends[-1] if len(ends) else 0)


@dataclass(frozen=True)
class Runner:
    program: Program
    table: np.ndarray
    start: np.ndarray  # subject i has the table's rows start[i]:start[i + 1]
    event: np.ndarray  # the event that each of them came from

    @classmethod
    def bind(
        cls, program: Program, events: Events, case: np.ndarray, slots: Mapping, late: np.ndarray
    ) -> "Runner":
        """`case` says which of a readout's cases applies at each event, or -1 for none.

        `slots` gives, for each effect per occasion, its place among the inputs on each row of the data.
        `late` marks the first events of subjects whose system has been running since time 0.
        """
        check_rows(events, case, program.recalls)
        if program.updates:  # a scored row that is not read still leaves its values, in a case of its own
            passed = remembered(events) & (case < 0) & np.isin(events.endpoint, events.endpoint[case >= 0])
            case = np.where(passed, program.cases, case)
        first = np.zeros(len(case), bool)
        first[events.start[:-1]] = True
        table = np.empty((len(case), len(FIELDS) + len(program.columns)), order="F")  # filled by columns
        given = {"case": case, "acts": events.reset | events.dose | (events.switch != 0)}
        for position, name in enumerate(FIELDS):
            table[:, position] = given[name] if name in given else getattr(events, name, 0)
        # Any interval will do for an endless infusion; a long one settles in few repeats.
        endless = (events.steady > 0) & (events.interval == 0)
        if endless.any():
            spans = np.maximum.reduceat(events.time, events.start[:-1]) - events.time[events.start[:-1]]
            spans = np.repeat(np.where(spans > 0, spans, 1.0), np.diff(events.start))
            table[endless, FIELDS.index("interval")] = spans[endless]

        columns = list(program.columns)
        table[:, len(FIELDS) :] = data_columns(columns, events, slots, events.at_row, slice(None))
        solver = slice(len(FIELDS), len(FIELDS) + program.solver_columns)
        event = np.arange(len(case))
        start, split = events.start, late
        if program.solver_columns or late.any():
            # Where other values hold before an event than at it, a silent event ends the interval first.
            latest = event - ~first
            before = data_columns(columns[: program.solver_columns], events, slots, events.before_row, latest)
            split = ~first & (before != table[:, solver]).any(axis=1) & (events.time > events.time[latest])
            split |= late
        if split.any():
            event, place = np.repeat(event, 1 + split), np.cumsum(1 + split) - 1
            table, silent = table[event], place[split] - 1
            table[silent, 1 : len(FIELDS)] = 0.0
            table[silent, FIELDS.index("case")] = -1.0
            table[silent, solver] = before[split]
            table[place[late] - 1, FIELDS.index("time")] = 0.0
            table[place, FIELDS.index("origin")] = place[events.origin]
            start = np.append((place - late)[start[:-1]], len(table))

        steady = {node.value[0] for node in walk(program.reads) if node.op == "data" and not node.value[1]}
        for name, watched in (("solver_epoch", solver), ("read_epoch", [len(FIELDS) + j for j in steady])):
            values = table[:, watched]
            table[1:, FIELDS.index(name)] = np.cumsum((values[1:] != values[:-1]).any(axis=1))
        return cls(program, np.asarray(table, order=program.order), start, event)

    def take(self, subjects: np.ndarray) -> "Runner":
        sizes = np.diff(self.start)[subjects]
        kept = ranges(self.start[subjects], sizes)
        table = self.table[kept]
        table[:, FIELDS.index("origin")] += np.arange(len(kept)) - kept
        return replace(self, table=table, start=np.append(0, np.cumsum(sizes)), event=self.event[kept])

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    @cached_property
    def _compiled(self) -> Compiled:
        return compiled(self.program)

    @cached_property
    def is_read(self) -> np.ndarray:
        case = self.table[:, FIELDS.index("case")]
        return (case >= 0) & (case < self.program.cases)

    @cached_property
    def row_counts(self) -> np.ndarray:
        return np.add.reduceat(self.is_read.astype(np.int64), self.start[:-1])

    @cached_property
    def cost(self) -> np.ndarray:
        """Rough nanoseconds for one draw of each subject."""
        return np.diff(self.start) * (1.0 + _COST[self.program.method] * self.program.size / 2)

    @cached_property
    def work_sizes(self) -> tuple[int, int]:
        """Lanes for the observed states of one subject, and room for its pending doses."""
        doses = np.add.reduceat(self.table[:, FIELDS.index("dose")], self.start[:-1]).max()
        capacity = int(doses) + 2 + MAX_OVERLAP * bool(self.table[:, FIELDS.index("steady")].any())
        rows = np.add.reduceat(1 * (self.table[:, FIELDS.index("case")] >= 0), self.start[:-1])
        return int(rows.max()) * len(self.program.observed), capacity

    @cached_property
    def _widths(self) -> list[int]:
        return [max(map(len, cases), default=0) for cases in self.program.readouts]

    @cached_property
    def _tape_capacity(self) -> int:
        """Room for the ODE steps of one subject, which later variants repeat."""
        return (self.program.method == "steps") * (8192 + 64 * int(np.diff(self.start).max()))

    def run(
        self,
        subjects: np.ndarray,
        points: np.ndarray,
        mapping: np.ndarray,
        base: np.ndarray,
        tolerance: float,
        readout: int = 0,
        resolves: np.ndarray | None = None,
        by_case: bool = False,
    ) -> Output:
        """Evaluate a readout with the inputs base[task, variant] + mapping @ points[task, :, draw].

        A variant for which `resolves` is 0 keeps the states of the one before it. With `by_case`, each
        variant has a total for each case. `tolerance` is the ODE solver's.
        """
        tasks, point_size, wanted = points.shape
        draws = -(-wanted // WIDTH) * WIDTH
        if draws > wanted:
            points = np.concatenate([points, np.repeat(points[..., :1], draws - wanted, axis=2)], axis=2)
        variants, size = base.shape[1:]
        cases = self.program.cases if by_case else 1
        row_start = np.zeros(tasks + 1, np.int64)
        if readout:
            np.cumsum(self.row_counts[subjects], out=row_start[1:])
        totals, faults = np.empty((tasks, variants * cases, draws)), np.empty((tasks, draws))
        rows = np.empty((row_start[-1], self._widths[readout], draws))
        (seen, capacity), kernel = self.work_sizes, self._compiled
        tape, lanes = self._tape_capacity * (variants > 1), 2 * size + seen + (capacity + 1) * DOSE_FIELDS
        arrays = (
            self.table,
            *(np.ascontiguousarray(x, np.int64) for x in (self.start, subjects, row_start)),
            np.ones(variants, np.int64) if resolves is None else resolves.astype(np.int64),
            *(np.ascontiguousarray(x, np.float64) for x in (points, mapping, base)),
            *(totals, faults, rows),
        )
        work = np.empty(8 + kernel.scratch_size + lanes * WIDTH + tape + 1)
        scratch = -(-address(work) // 64) * 64  # vectors that straddle cache lines load slowly
        inputs = scratch + 8 * kernel.scratch_size
        arguments = _Arguments(
            *map(address, arrays),
            *(inputs + 8 * WIDTH * offset for offset in (0, 2 * size, 2 * size + seen, lanes)),
            *(tasks, draws, variants, by_case, point_size, size, readout, bits(tolerance), capacity, tape),
        )
        while arguments[_DONE] < tasks * draws // WIDTH:
            stop_if_ended()
            arguments[_STEPS_LEFT] = STEPS_AT_ONCE // max(self.program.size, 1)
            kernel.call(arguments, scratch)
        return Output(totals[..., :wanted], faults[:, :wanted], rows[..., :wanted], row_start)


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]


def column_value(node: Expr, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """A column, or its comparison with a text."""
    return columns[node.value] if node.op == "column" else (columns[node.value[0]] == node.value[1]) * 1.0


def data_columns(
    roots: list[Expr], events: Events, slots: Mapping, rows: np.ndarray, latest: np.ndarray | slice
) -> np.ndarray:
    """Expressions of the data at each event: covariates from `rows`, the latest dose as of `latest`."""

    def leaf(node: Expr) -> np.ndarray:
        match node.op:
            case "column" | "matches":
                return column_value(node, events.columns)[rows]
            case "occasion":
                return slots[node.value][rows]
            case "opens":
                return predecessors(events) < 0
            case "gap":
                return gaps(events)
            case "remembered":
                return remembered(events)
            case "last_dose":
                return events.dose_amount[latest]
            case "dose_time":
                return events.dose_time[latest]
            case "time_after_dose":
                return events.time - events.dose_time[latest]
        return getattr(events, node.op)

    values = evaluate(walk(roots), leaf)
    return np.array([values[root] for root in roots], float).reshape(len(roots), len(rows)).T
