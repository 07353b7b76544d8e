"""Simulated people, packed into the lanes of a kernel wherever their subjects have the same schedule."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..sampling.streams import branch
from .compiler import compiled
from .convoy_kernel import ARGUMENTS, SIZES, ConvoyProgram, WatchProgram, write_convoy
from .frame import DOSE_FIELDS, FAULT_KINDS, FIELDS
from .lanes import WIDTH
from .runner import STEPS_AT_ONCE, Runner, bits, ranges
from .threads import in_threads, pieces, stop_if_ended
from .watching import MEASURES, basis

_CASE, _ACTS, _EPOCH, _ORIGIN = map(FIELDS.index, ("case", "acts", "solver_epoch", "origin"))
_SIZES = [FIELDS.index(name) for name in SIZES]
_PANELS = 50  # what watching costs, against solving


class Lanes(NamedTuple):
    """Where people stand. A block's spare lanes repeat one of its own."""

    subjects: np.ndarray
    place: np.ndarray  # (subjects, replicates): WIDTH times the block, plus the lane
    group: np.ndarray  # of each block, the schedule that it follows
    shifts: np.ndarray  # (blocks, WIDTH): from those events to the lanes' own rows
    points: np.ndarray  # (blocks, inputs, WIDTH)


class Leg(NamedTuple):
    rows: np.ndarray  # (the subjects' rows, expressions, replicates)
    faults: np.ndarray  # (subjects, replicates), as `Runner.run` reports them
    saved: np.ndarray  # the state of each block, to go on from


@dataclass(frozen=True)
class Convoy:
    runner: Runner
    group: np.ndarray  # of each subject, the number of its schedule
    first: np.ndarray  # of each schedule, the first subject who has it
    schedules: Runner  # the events of those subjects
    own: np.ndarray  # (1 or replicates, events, SIZES and the program's columns)
    stored: np.ndarray  # how many rows are stored before each event

    @classmethod
    def of(cls, runner: Runner) -> "Convoy":
        watches = isinstance(runner.program, WatchProgram)
        runner = _without_idle_events(runner) if watches else runner
        table, (group, first) = runner.table, _alike(runner)
        own = np.ascontiguousarray(table[:, [*_SIZES, *range(len(FIELDS), table.shape[1])]])[None]
        stored = np.append(0, np.cumsum(table[:, _CASE] == 1 if watches else runner.is_read))
        schedules = runner.take(first)
        schedules = replace(schedules, table=np.ascontiguousarray(schedules.table))
        return cls(runner, group, first, schedules, own, stored)

    def lanes(self, subjects: np.ndarray, inputs: np.ndarray) -> Lanes:
        """`inputs` are (subjects, inputs, replicates)."""
        start, replicates = self.runner.start, inputs.shape[2]
        order = np.argsort(self.group[subjects], kind="stable")
        groups, counts = np.unique(self.group[subjects], return_counts=True)
        blocks = -(-counts * replicates // WIDTH)
        place = np.empty((len(subjects), replicates), np.int64)
        place[order] = ranges(WIDTH * (np.cumsum(blocks) - blocks), counts * replicates).reshape(place.shape)
        person = np.full((blocks.sum(), WIDTH), -1)
        person.ravel()[place.ravel()] = np.arange(place.size)
        member, replicate = np.divmod(np.where(person < 0, person[:, :1], person), replicates)
        group = groups.repeat(blocks)
        shifts = (
            start[subjects[member]]
            - self.schedules.start[group, None]
            + replicate % len(self.own) * start[-1]
        )
        points = np.ascontiguousarray(inputs[member, :, replicate].swapaxes(1, 2))
        return Lanes(subjects, place, group, shifts, points)

    def run(
        self,
        lanes: Lanes,
        tolerance: float,
        threads: int,
        threshold: float = np.inf,
        leg: tuple[np.ndarray, np.ndarray] | None = None,
        saved: np.ndarray | None = None,
    ) -> Leg:
        """All events; or for each subject of the table those from leg[0] to leg[1], going on from `saved`."""
        runner, program, count = self.runner, self.runner.program, len(lanes.group)
        assert isinstance(program, ConvoyProgram)
        leader, first = self.first[lanes.group], self.schedules.start[lanes.group]
        low, high = leg or (runner.start[:-1], runner.start[1:])
        sizes, watches = self.stored[high] - self.stored[low], isinstance(program, WatchProgram)
        row_start = np.append(0, np.cumsum(sizes[leader]))
        width = len(MEASURES) if watches else max(map(len, program.readouts[1]))
        saved = np.zeros((count, program.saved_size if leg else 0, WIDTH)) if saved is None else saved
        arrays = {
            "table": self.schedules.table,
            "own": self.own,
            "blocks": np.stack(
                [first, *(first + (x - runner.start[:-1])[leader] for x in (low, high))], axis=1
            ),
            "shifts": lanes.shifts,
            "points": lanes.points,
            "basis": basis(),
            "faults": np.empty((count, WIDTH)),
            "rows": np.empty((row_start[-1], width, WIDTH)),
            "row_start": row_start,
            "before": saved,
            "after": saved.copy(),
            "pending": np.zeros(count, np.int64),
        }
        numbers = {"input_size": lanes.points.shape[1], "saved_size": saved.shape[1], "draws": WIDTH}
        numbers |= {"tolerance": bits(tolerance), "threshold": bits(threshold)}
        kernel, (seen, capacity) = compiled(program, write_convoy), self.schedules.work_sizes

        def piece(part: slice) -> None:
            work = np.empty(8 + kernel.scratch_size + (1 + seen + (capacity + 1) * DOSE_FIELDS) * WIDTH)
            scratch = -(-work.ctypes.data // 64) * 64
            gathered = scratch + 8 * kernel.scratch_size
            values = {name: array.ctypes.data for name, array in arrays.items()} | numbers
            values |= {"gathered": gathered, "seen": gathered + 8 * WIDTH, "dose_capacity": capacity}
            values["tape"] = gathered  # of capacity 0, since no variant repeats the steps
            values |= {"doses": gathered + 8 * WIDTH * (1 + seen), "done": part.start, "tasks": part.stop}
            arguments = np.array([values.get(name, 0) for name in ARGUMENTS], np.int64)
            while arguments[ARGUMENTS.index("done")] < part.stop:
                stop_if_ended()
                arguments[ARGUMENTS.index("steps_left")] = STEPS_AT_ONCE // max(program.size, 1)
                kernel.call(arguments.ctypes.data, scratch)

        cost = runner.cost / np.diff(runner.start) * (high - low + 1) * WIDTH * (_PANELS if watches else 1)
        in_threads(piece, pieces(cost[leader], 0.0), threads)
        if leg and (short := program.saved_size + arrays["pending"].max() - saved.shape[1]) > 0:
            roomier = np.pad(saved, [(0, 0), (0, max(short, saved.shape[1] // 2)), (0, 0)])
            return self.run(lanes, tolerance, threads, threshold, leg=leg, saved=roomier)

        block, lane = np.divmod(lanes.place, WIDTH)
        sizes = sizes[lanes.subjects]
        owner, k = np.repeat(np.arange(len(sizes)), sizes), ranges(0 * sizes, sizes)
        cells = (row_start[block] * width * WIDTH + lane)[owner] + (k * width * WIDTH)[:, None]
        rows = arrays["rows"].take(cells[:, None] + np.arange(width)[:, None] * WIDTH)
        faults = arrays["faults"].take(lanes.place)
        shifts = runner.start[lanes.subjects] - self.schedules.start[self.group[lanes.subjects]]
        return Leg(rows, faults + (faults > 0) * FAULT_KINDS * shifts[:, None], arrays["after"])


def _without_idle_events(runner: Runner) -> Runner:
    """A row that changes nothing would only cut panels short, and keep subjects apart."""
    table = runner.table
    kept = (table[:, _ACTS] != 0) | (table[:, _CASE] >= 0) | (np.diff(table[:, _EPOCH], append=np.inf) != 0)
    kept[runner.start[:-1]] = True
    if kept.all():
        return runner
    place = np.append(0, np.cumsum(kept))
    table = table[kept]
    table[:, _ORIGIN] = place[table[:, _ORIGIN].astype(np.int64)]
    return replace(runner, table=table, start=place[runner.start], event=runner.event[kept])


def _alike(runner: Runner) -> tuple[np.ndarray, np.ndarray]:
    """One number for subjects whose events differ only in sizes and covariates; and the first of each."""
    assert isinstance(runner.program, ConvoyProgram)
    table, start, sizes = runner.table, runner.start[:-1], np.diff(runner.start)
    first = start.repeat(sizes)
    keys = (np.arange(len(table)) - first).astype(np.uint64)
    for number in [*range(len(FIELDS)), *(len(FIELDS) + k for k in runner.program.shared)]:
        column = table[:, number]
        if number in _SIZES:
            column = np.minimum(column, 0) + (column > 0)
        elif number == _ORIGIN:
            column = (column - first) * table[:, _ACTS]
        elif number in (_EPOCH, FIELDS.index("read_epoch")):
            column = column - column[first]
        if (column != column[0]).any():
            keys = branch(keys, (column + 0.0).view(np.uint64))
    hashes = np.add.reduceat(branch(keys, 0), start)  # 64 bits: a collision is as good as impossible
    _, firsts, group = np.unique(hashes, return_index=True, return_inverse=True)
    return group, firsts
