"""Any system of ODEs, by adaptive steps that all lanes share.

A step is stiff when it is long against the fastest diagonal entry of the Jacobian. Errors are measured
against each state's own size, so that units do not matter. A later variant of a draw repeats the steps
of the first one, which keeps the differences between variants smooth.
"""

from collections.abc import Callable
from functools import reduce
from math import inf
from typing import Any

from ..model.expression import Expr, walk
from ..model.system import jacobian, nonlinear_states
from .dose_sums import sum_over_doses
from .fixed_point import iterate
from .formulas import finite
from .frame import Fault, Frame, Solver
from .lanes import INT, LANES, REAL, Value
from .runge_kutta import Step, Vector, dormand_prince, elimination_order, rodas
from .timing import ELAPSED, ORIGIN, Timing

MAX_STEPS = 50_000  # between two events
ROUGH = 2e-3  # a tolerance from which an answer is not worth a long wait: it gets ROUGH_STEPS
ROUGH_STEPS = 400
THOROUGH = 1e-6  # a tolerance above which steps sample a smooth input less densely, and may pass over it
_STIFF = 3.0  # about where the explicit method becomes unstable
# The share of its peak below which a state is no longer followed in relative terms. One that is neither
# observed nor read nonlinearly, such as a depot, matters only by what it passes on.
_FLOOR, _PASSIVE_FLOOR = 1e-7, 1.0
_SHARED_FLOOR = 1e-20  # of the largest state: tiny, because that may be in quite other units
_ONSET = 1e-6  # the share of a stretch within which a state may leave 0 in any manner
_INSTANT = 1e-14  # relative to the time: just beyond its rounding
_INLINE = 60  # operations in the rates, up to which each stage gets its own copy


class Adaptive(Solver):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        code, program = frame.code, frame.program
        self._n = n = program.size
        self._timing = timing = Timing(program.rates)
        self._jacobian = jacobian(timing.rates)
        self._order = elimination_order(n, self._jacobian)
        if self._order is None:  # too dense for the stiff method
            self._jacobian = {}
        self._formulas = frame.formulas(
            [*timing.rates, *self._jacobian.values(), *timing.drift, *timing.waits, *timing.periods]
        )
        self._sensitive = {*program.observed, *nonlinear_states(program.rates)}
        self._tolerance = code.argument("tolerance", REAL)
        self._first, self._new, self._last, self._floor, self._point, self._found, self._early = (
            code.scratch(LANES, n) for _ in range(7)
        )
        # A stretch is the part of `frame.step` up to the next jump of a rate. Times count from its origin.
        self._origin, self._stretch, self._instant, self._singular = (code.variable(LANES) for _ in range(4))
        self._time, self._step, self._error, self._stage_time = (code.variable(LANES) for _ in range(4))
        self._span, self._suggested, self._opening, self._done = (code.variable(REAL) for _ in range(4))
        self._disturbed, self._attempts = code.variable(INT), code.variable(INT)
        # Each entry is a step as a share of what was left, negative if stiff; 0 ends a steady state.
        self._tape, self._capacity = code.array("tape", REAL), code.argument("tape_capacity")
        self._position, self._recorded = code.variable(INT), code.variable(INT)

    def begin(self) -> None:
        # A cumulative hazard has no unit, so its floor is known.
        self._floor.write([1e-200 if i < self.frame.program.compartments else 0.01 for i in range(self._n)])
        self._suggested.set(inf)
        self._opening.set(inf)
        self._position.set(0)
        self._recorded.set((self.frame.variant == 0).where(0, self._recorded))

    def refresh(self) -> None:
        self._formulas.refresh()
        self.disturb()

    def disturb(self) -> None:
        self._disturbed.set(1)

    def _evaluate(self, roots: list[Expr], x: Vector, time: Value) -> Vector:
        clock = {ORIGIN: self._origin, ELAPSED: time}

        def moving(node: Expr, *args: Any) -> Value | None:
            if node.op == "over_doses":
                return sum_over_doses(self.frame, node, *args)
            return x[node.value] if node.op == "state" else clock.get(node)

        return self._formulas(roots, moving)

    def _rates(self, x: Vector, time: Value) -> Vector:
        if self._timing.waits:  # the end of a stretch is still on this side of its jump
            time = time.at_most((self._stretch - self._instant).at_least(self._instant))
        rates = self._evaluate(self._timing.rates, x, time)
        return [rate + self.frame.inflow[i] for i, rate in enumerate(rates)]

    def _rates_at_point(self) -> None:
        self._found.write(self._rates(self._point.read(self._n), self._stage_time))

    def _slope(self, x: Vector, time: Value) -> Vector:
        if len(walk(self._timing.rates)) <= _INLINE:
            return self._rates(x, time)
        self._point.write(x)
        self._stage_time.set(time)
        self.code.call(self._rates_at_point)
        return self._found.read(self._n)

    def _start(self) -> tuple[Vector, Vector, Value, Value]:
        return self.frame.amounts.read(self._n), self._first.read(self._n), self._time.get(), self._step.get()

    def _explicit_step(self) -> None:
        self._judge(dormand_prince(self._slope, *self._start()))

    def _stiff_step(self) -> None:
        if self._order is None:
            return
        x, first, time, step = self._start()
        # A fractional power has an infinite derivative at 0; the error estimate covers leaving it out.
        values = self._evaluate(
            [*self._jacobian.values(), *self._timing.drift], x, self._linearization_time()
        )
        values = [finite(value).where(value, 0.0) for value in values]
        drift = values[-self._n :] if self._timing.drifts else None
        slopes = dict(zip(self._jacobian, values, strict=False))
        self._judge(rodas(self._slope, x, first, time, step, slopes, drift, self._order))
        # With a small error estimate, an implicit step can cross a pole, or run past the depletion of a
        # state onto an unstable branch. So growth is followed closely, at both ends of the step.
        diagonal = [key for key in self._jacobian if key[0] == key[1]]
        at_end = self._evaluate(
            [self._jacobian[key] for key in diagonal], self._new.read(self._n), time + step
        )
        rates = [*(slopes[key] for key in diagonal), *(finite(rate).where(rate, 0.0) for rate in at_end)]
        growth = reduce(Value.at_least, rates, self.code.cast(0.0, LANES))
        leaps = (growth * step > 1.0) & (self.frame.fault == 0.0)
        self._error.set(leaps.where(self._error.at_least(1.0), self._error))

    def _judge(self, step: Step) -> None:
        new, errors, last = step
        self._new.write(new)
        self._last.write(last)
        worst = self.code.cast(0.0, LANES)
        for i, error in enumerate(errors):
            # The slope's term lets a state that leaves 0 abruptly get started.
            speed = abs(last[i])
            if self._timing.drifts:
                # From a singular start, the estimate means nothing and the huge slope excuses nothing.
                error = self._at_singularity().where(new[i] - self.frame.amounts[i], error)
                speed = speed.at_most((self._done < _ONSET * self._span).where(self._early[i], inf))
            size = abs(new[i]).at_least(abs(self.frame.amounts[i])) + _ONSET * self._span * speed
            worst = worst + _squared(error / (size + self._floor[i]))
        self._error.set((self.frame.fault == 0.0).where((worst < inf).where(worst, inf), 0.0))

    def _raise_floors(self, least: Value | float = 0.0) -> None:
        for i in range(self.frame.program.compartments):
            share = _FLOOR if i in self._sensitive else _PASSIVE_FLOOR
            self._floor[i] = self._floor[i].at_least(share * abs(self.frame.amounts[i]) + least)

    def _is_stiff(self) -> Value:
        diagonal = [value for (i, j), value in self._jacobian.items() if i == j]
        rates = map(
            abs, self._evaluate(diagonal, self.frame.amounts.read(self._n), self._linearization_time())
        )
        fastest = reduce(Value.at_least, rates, self.code.cast(0.0, LANES))
        return ((fastest * self._step > _STIFF) & (self.frame.fault == 0.0)).any()

    def _replaying(self) -> Value:
        return (self.frame.variant > 0) & (self._position < self._recorded)

    def _remember(self, entry: Value | float) -> None:
        with self.code.when((self.frame.variant == 0) & (self._position < self._capacity)):
            self._tape[self._position] = entry
            self._recorded.set(self._position + 1)
        self._position.set((self._position + 1).at_most(self._capacity))

    def advance(self) -> None:
        frame, code = self.frame, self.code
        left = code.variable(LANES, frame.step)
        self._origin.set(frame.now)
        self._attempts.set(0)
        with code.loop() as leave_if:
            self._instant.set(_INSTANT * (abs(frame.now) + frame.step))
            self._stretch.set(left)
            for wait in self._evaluate(self._timing.waits, [], self._instant):
                self._stretch.set(
                    (wait > 0.0).where(self._stretch.at_most(wait + self._instant), self._stretch)
                )
            self._integrate()
            self._origin.set(self._origin + self._stretch)
            left.set(left - self._stretch)
            leave_if(~((left > 0.0) & (frame.fault == 0.0)).any())

    def _find_first_slope(self) -> None:
        frame, x = self.frame, self.frame.amounts.read(self._n)
        first = self._slope(x, self._instant)  # an instant late, to be past any jump
        self._first.write(first)
        frame.fail(~finite(sum(first[1:], first[0])) & (self._stretch > 0.0), Fault.UNDEFINED_RATE)
        if self._timing.drifts:
            # A Weibull rate can start at infinity. Any large stand-in could cancel in the error estimate.
            self._singular.set(0.0)
            for i, early in enumerate(self._slope(x, self._instant + _ONSET * self._stretch)):
                self._early[i] = speed = (early != 0.0).where(abs(early), inf)
                singular = abs(first[i]) > 2.0 * speed
                self._first[i] = singular.where(0.0, first[i])
                self._singular.set(singular | self._singular)

    def _at_singularity(self) -> Value:
        return (self._time == 0.0) & self._singular

    def _linearization_time(self) -> Value:
        """The start of the step; or its end, if the rates are singular at the start."""
        time = self._time.at_least(self._instant)
        return self._at_singularity().where(self._step, time) if self._timing.drifts else time

    def _longest_step(self) -> Callable[[], Value | float]:
        """Steps must sample a smooth input to notice it. Such inputs widen with the time since a dose."""
        if not self._timing.drifts:
            return lambda: inf
        start = (self._origin - self.frame.acted).largest()
        periods = self._evaluate(self._timing.periods, [], self._instant)
        period = reduce(Value.at_most, periods, self.code.cast(inf, LANES))
        shortest = -(-period).largest()

        haste = (self._tolerance / THOROUGH).at_least(1.0).sqrt().sqrt()

        def longest() -> Value:
            age = start + self._done
            sampling = 0.2 * age + (age + 1e-3 * self._span).at_most(self._span / 64.0)
            return (haste * sampling).at_most(shortest / 8.0)

        return longest

    def _integrate(self) -> None:
        frame, code, n, done, steps = self.frame, self.code, self._n, self._done, self._attempts
        self._span.set((frame.fault == 0.0).where(self._stretch, 0.0).largest())
        pace = code.variable(LANES, self._stretch / self._span)
        done.set(0.0)
        sizes = map(abs, frame.amounts.read(frame.program.compartments))
        self._raise_floors(_SHARED_FLOOR * reduce(Value.at_least, sizes, code.cast(0.0, LANES)))
        with code.when(self._disturbed | self._timing.uses_time):
            self._find_first_slope()
        with code.when(self._disturbed):
            self._suggested.set(self._suggested.at_most(self._opening))
        longest = self._longest_step()
        with code.loop() as leave_if:
            left = self._span - done
            leave_if(~(left > 0.0))
            taped = self._tape[self._position]
            replaying = self._replaying() & (taped != 0.0)
            wanted = self._suggested.at_most(longest())
            own = (wanted < left).where(wanted.at_most(0.5 * left), left)
            size = replaying.where(abs(taped) * left, own)
            self._step.set(size * pace)
            self._time.set(done * pace)
            stiff = replaying.where(taped < 0.0, self._is_stiff())
            with code.either(stiff) as (implicit, explicit):
                with implicit:
                    code.call(self._stiff_step)
                with explicit:
                    code.call(self._explicit_step)
            error = self._error.largest().sqrt() / self._tolerance
            steps.set(steps + 1)
            code.argument("steps_left").set(code.argument("steps_left") - 1)
            suggested = size * (0.85 / error.sqrt().sqrt()).at_least(0.1).at_most(5.0)
            with code.either(error <= replaying.where(4.0, 1.0)) as (accepted, rejected):
                with accepted:
                    frame.amounts.write(self._new.read(n))
                    self._first.write(self._last.read(n))
                    self._raise_floors()
                    self._remember(stiff.where(-1.0, 1.0) * size / left)
                    done.set((size == left).where(self._span, done + size))
                    # A step that an event cut short says little against a longer one.
                    cut = (size < self._suggested) & (error < 0.1) & (self._suggested < inf)
                    self._suggested.set(cut.where(suggested.at_least(self._suggested), suggested))
                    self._opening.set(self._disturbed.where(self._suggested, self._opening))
                    self._disturbed.set(0)
                with rejected:
                    self._suggested.set(suggested)
                    self._position.set(replaying.where(self._capacity, self._position))
            vanishing = (size <= 1e-15 * done + 1e-290) & (error > 1.0)
            most = code.cast((self._tolerance < ROUGH).where(float(MAX_STEPS), float(ROUGH_STEPS)), INT)
            with code.when(vanishing | (steps > most)):
                frame.fail(vanishing & (self._error == inf), Fault.UNDEFINED_RATE)
                frame.fail(self._error >= 0.01 * self._error.largest(), Fault.STEPS)
                self._suggested.set(left)
                steps.set(steps.at_most(most - most / 50))

    def find_steady_state(self, period: Callable[[], None]) -> None:
        def finished(remaining: Value) -> Value:
            as_taped = (self._tape[self._position] == 0.0) & (remaining <= 30.0)
            return self._replaying().where(as_taped, remaining <= 1.0)

        iterate(self.frame, period, 3.0 * self._tolerance, finished)
        self._remember(0.0)


def _squared(x: Value) -> Value:
    return x * x
