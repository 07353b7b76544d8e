"""A kernel whose lanes are different people, who go through the same events with their own amounts.

A likelihood has many draws of each subject, but a simulation may have one of each of many thousands. This
kernel can also stop at an event and go on from there later, and watch an output between its rows.
"""

from collections.abc import Sequence
from functools import cached_property

from ..model.expression import Expr, depending_on
from ..model.system import System
from .dosing import Course
from .frame import DOSE_FIELDS, Frame
from .kernel import ENTRY, SOLVERS, Writer
from .lanes import INT, LANES, REAL, WIDTH, Code, Value
from .program import Program, Readout, on_the_clock
from .watching import MEASURES, Watcher

ARGUMENTS = (
    *("table", "own", "blocks", "shifts", "points", "input_size", "tolerance", "basis", "threshold"),
    *("faults", "rows", "row_start", "draws", "inputs", "seen", "gathered", "doses", "dose_capacity"),
    *("tape", "tape_capacity"),
    *("before", "after", "saved_size", "pending", "tasks", "done", "steps_left"),
)
SIZES = ("amount", "rate", "duration")  # the first columns of the table `own`. Those of the program follow
OF_DOSES = ("last_dose", "dose_time", "time_after_dose")


class ConvoyProgram(Program):
    """Readout 1 is stored at each row. What is known of the latest dose has columns of its own."""

    order = "F"  # the kernel reads only a copy of a few subjects' rows

    def __init__(self, system: System, inputs: Sequence[Expr], readouts: Sequence[Readout]) -> None:
        super().__init__(system, inputs, readouts)
        # These say where to find something, which is the same place for all lanes.
        placing = depending_on(self.columns, lambda node: node.op in ("occasion", "endpoint"))
        self.shared = [number for node, number in self.columns.items() if node in placing]

    def of_data_alone(self, roots: list[Expr]) -> set[Expr]:
        dosed = depending_on(roots, lambda node: node.op in OF_DOSES)
        return super().of_data_alone(roots) - {node for node in dosed if node.args}

    @cached_property
    def fingerprint(self) -> str:
        return f"{super().fingerprint} {self.shared}"

    @property
    def saved_size(self) -> int:
        """Lanes for what carries a course on, apart from its pending doses."""
        return 2 * self.size + 4 + self.endpoints * len(self.updates)


class WatchProgram(ConvoyProgram):
    """Each case of readout 1 is an output and a threshold. Case 0 opens a window, and case 1 closes it."""

    def __init__(self, system: System, inputs: Sequence[Expr], readouts: Sequence[Readout]) -> None:
        super().__init__(system, inputs, [[on_the_clock(list(x)) for x in cases] for cases in readouts])
        self.solver_columns = len(self.columns)  # they are read between events, as the solver's are


class _Frame(Frame):
    arguments = ARGUMENTS
    program: ConvoyProgram

    def __init__(self, program: ConvoyProgram) -> None:
        super().__init__(program)
        self.block, self._place = self.code.variable(INT), self.code.variable(INT)

    def size(self, name: str, event: Value | None = None) -> Value:
        return self._own(SIZES.index(name), event)

    def entering(self, share: Value, event: Value | None = None) -> Value:
        amount = self.size("amount", event)
        return (amount > 0.0).where(share * amount, 0.0)  # of a held dose, the share may be undefined

    def column(self, number: int, event: Value | None) -> Value:
        if number in self.program.shared:
            return super().column(number, event)
        return self._own(len(SIZES) + number, event)

    def _own(self, column: int, event: Value | None) -> Value:
        width = len(SIZES) + len(self.program.columns)
        self._place.set((self.event if event is None else event) * width + column)
        self.code.call(self._gather)
        return self.code.array("gathered", LANES)[0]

    def _gather(self) -> None:
        code, width = self.code, len(SIZES) + len(self.program.columns)
        place, first = self._place.get(), self.block * WIDTH
        own = code.array("own", REAL)
        shifts = code.array("shifts", INT)
        gathered = code.array("gathered", REAL)
        with code.count(0, WIDTH) as lane:
            gathered[lane] = own[shifts[first + lane] * width + place]


class _Writer(Writer):
    program: ConvoyProgram
    frame: _Frame

    def entry(self) -> None:
        code, frame, argument = self.code, self.frame, self.code.argument
        self.start, done, blocks = code.variable(INT), argument("done"), code.array("blocks", INT)
        self.offset.set(0)
        frame.variant.set(0)
        with code.loop() as leave_if:
            leave_if((done >= argument("tasks")) | (argument("steps_left") <= 0))
            task = done.get()
            done.set(task + 1)
            self.task.set(task)
            frame.block.set(task)
            for k, variable in enumerate((frame.start, self.start, self.stop)):
                variable.set(blocks[3 * task + k])
            argument("inputs").set(argument("points") + 8 * WIDTH * argument("input_size") * task)
            frame.fault.set(0.0)
            with code.when(self.stop > self.start):
                self._watch() if isinstance(self.program, WatchProgram) else self._go_on()
            code.array("faults", LANES, WIDTH)[task] = frame.fault

    def _watch(self) -> None:
        code, frame = self.code, self.frame
        watcher = Watcher(frame, SOLVERS[self.program.method](frame), *self.program.readouts[1][0])

        def record() -> None:
            with code.either(frame.field("case")) as (closing, opening):
                with closing:
                    for k, value in enumerate(watcher.close()):
                        code.array("rows", LANES, WIDTH)[self.row * len(MEASURES) + k] = value
                    self.row.set(self.row + 1)
                with opening:
                    watcher.open()

        self.row.set(code.array("row_start", INT)[self.task])
        Course(frame, watcher).run(self.start, self.stop, record)

    def _go_on(self) -> None:
        """From the state in `before`, unless the course starts here; and leave the new one in `after`."""
        code, frame, program = self.code, self.frame, self.program
        course = Course(frame, SOLVERS[program.method](frame))
        before, after = code.array("before", LANES, WIDTH), code.array("after", LANES, WIDTH)
        size = code.argument("saved_size")
        first, doses = self.task * size, code.array("doses", LANES, WIDTH)
        cells = [(memory, i) for memory in (frame.amounts, frame.on) for i in range(program.size)]
        cells += [(self.memory, i) for i in range(program.endpoints * len(program.updates))]
        variables = [course.clock, course.count, frame.acted, frame.fault]

        def saved(k: int, kind: object) -> Value:
            lanes = before[first + k]
            return lanes if kind is LANES else code.cast(lanes.largest(), kind)

        def resume() -> None:
            with code.when(self.start > frame.start):
                for k, (memory, i) in enumerate(cells):
                    memory[i] = saved(k, memory.kind)
                for k, variable in enumerate(variables, len(cells)):
                    variable.set(saved(k, variable.kind))
                with code.count(0, course.count * DOSE_FIELDS) as j:
                    doses[j] = before[first + program.saved_size + j]
                course.take_up()

        self.row.set(0)
        course.run(self.start, self.stop, self.record, resume)
        self.read(1)
        with code.when(size > 0):
            for k, value in enumerate([*(memory[i] for memory, i in cells), *variables]):
                after[first + k] = value
            code.array("pending", INT)[self.task] = needed = course.count * DOSE_FIELDS
            with code.count(0, needed.at_most(size - program.saved_size)) as j:
                after[first + program.saved_size + j] = doses[j]


def write_convoy(program: ConvoyProgram) -> Code:
    """The code behind `Convoy.run`."""
    writer = _Writer(_Frame(program))
    writer.code.define(ENTRY, writer.entry)
    return writer.code
