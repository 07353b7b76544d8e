"""What the parts of a kernel share: its arguments, the event table, and the state being solved."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any

from ..model.expression import Expr
from .formulas import Formulas
from .lanes import INT, LANES, REAL, WIDTH, Code, Value
from .program import Program

ARGUMENTS = (  # in the order in which `Runner.run` gives them: its arrays, room for work, and numbers
    *("table", "event_start", "subjects", "row_start", "resolves", "points", "mapping", "base"),
    *("totals", "faults", "rows", "inputs", "seen", "doses", "tape"),
    *("tasks", "draws", "variants", "by_case", "point_size", "input_size", "readout", "tolerance"),
    *("dose_capacity", "tape_capacity"),
    *("done", "steps_left"),  # the kernel counts these: blocks of draws up, and ODE steps down
)
# The first columns of the event table. Those of the program follow.
FIELDS = (
    *("time", "acts", "case", "solver_epoch", "read_epoch"),
    *("reset", "dose", "state", "amount", "rate", "duration", "interval", "steady", "switch", "origin"),
)
DOSE_FIELDS = 4
MAX_OVERLAP = 1000  # doses of a steady state that are pending or running at once


class Fault(IntEnum):
    """Why a draw could not be solved."""

    BAD_DOSE = 1
    NO_STEADY_STATE = 2
    UNDEFINED_RATE = 3
    STEPS = 4
    INFUSED_CHAIN = 5


FAULT_TEXT = {
    Fault.BAD_DOSE: "a dose has a negative or undefined lag, bioavailability, rate or duration",
    Fault.NO_STEADY_STATE: "the doses lead to no steady state (does input exceed elimination, or does a "
    "state only accumulate?)",
    Fault.UNDEFINED_RATE: "the right-hand side of an ODE, or a hazard, is not a valid number",
    Fault.STEPS: "the ODE's solution grows without bound or changes too fast to follow",
    Fault.INFUSED_CHAIN: "transit_rate takes doses that are given at once, but one has a RATE or a duration "
    "(parts.transit takes those too)",
}
FAULT_KINDS = 8  # a fault is reported as kind + FAULT_KINDS * event


class Frame:
    arguments: tuple[str, ...] = ARGUMENTS

    def __init__(self, program: Program) -> None:
        self.program = program
        self.code = code = Code(self.arguments)
        self._table = code.array("table", REAL)
        self.inputs = code.array("inputs", LANES, WIDTH)
        self.start = code.variable(INT)  # the subject's first event
        self.event = code.variable(INT)  # the present one
        self.dose, self.dose_start = code.variable(INT), code.variable(REAL)  # within a sum over doses
        self.variant = code.variable(INT)
        self.amounts = code.scratch(LANES, program.size)
        self.inflow = code.scratch(LANES, program.size)
        self.infusing = code.variable(INT)  # `inflow` is all zero unless this is set
        self.on = code.scratch(REAL, program.size)
        # Lags differ between draws, so each lane has its own time and its own step.
        self.now = code.variable(LANES)
        self.step = code.variable(LANES)
        self.fault = code.variable(LANES)
        self.acted = code.variable(REAL)  # the time of the latest dose row, reset or switch

    def field(self, name: str, event: Value | None = None) -> Value:
        return self._cell(FIELDS.index(name), event)

    def size(self, name: str, event: Value | None = None) -> Value:
        """A dose's amount, rate or duration. Where lanes are different people, each has its own."""
        return self.field(name, event)

    def entering(self, share: Value, event: Value | None = None) -> Value:
        return share * self.size("amount", event)

    def column(self, number: int, event: Value | None) -> Value:
        return self._cell(len(FIELDS) + number, event)

    def leaf(self, node: Expr, position: Value | None = None, event: Value | None = None) -> Value:
        if node.op == "input":
            return self.inputs[node.value if position is None else self.code.cast(position, INT)]
        if node.op == "on":
            return self.on[node.value]
        if node.op == "of_dose":
            return self.dose_start if node.value == "time" else self.of_dose(node, self.dose)
        return self.column(node.value[0], event)

    def of_dose(self, leaf: Expr, dose: Value) -> Value:
        """A dose's amount, or a numbered column on its row."""
        return self.size("amount", dose) if leaf.value == "amount" else self.column(leaf.value, dose)

    def formulas(self, roots: list[Expr]) -> Formulas:
        """Expressions of the solver, which stay as they are until the covariates change."""
        return Formulas(self.code, roots, lambda node: node.op in ("state", "clock", "of_dose"), self.leaf)

    def fail(self, where: Value, kind: Fault) -> None:
        """Mark lanes as failed. The first failure is the one that is kept."""
        report = self.event * FAULT_KINDS + int(kind)
        self.fault.set((where & (self.fault == 0.0)).where(report, self.fault))

    def _cell(self, column: int, event: Any) -> Value:
        width = len(FIELDS) + len(self.program.columns)
        return self._table[(self.event if event is None else event) * width + column]


class Solver:
    """Writes the code that carries the amounts through a stretch without events."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.code = frame, frame.code

    def begin(self) -> None:
        """A subject starts."""

    def refresh(self) -> None:
        """The covariates have changed."""

    def disturb(self) -> None:
        """Something other than `advance` has changed the amounts or the inflow."""

    def advance(self) -> None:
        """Move the amounts from `frame.now` on by `frame.step`."""
        raise NotImplementedError

    def find_steady_state(self, period: Callable[[], None]) -> None:
        """Set the amounts to those that `period`, one dosing interval, leaves as they are."""
        raise NotImplementedError


def dot(left: Any, right: Any) -> Value:
    terms = [a * b for a, b in zip(left, right, strict=True)]
    return sum(terms[1:], terms[0])
