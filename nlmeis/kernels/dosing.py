"""A subject's course of events: doses, infusions, lags, resets and steady states, for every solver.

All draws go through the same events, but a lagged dose arrives at its own time in each. So a dose that
is not over at once joins a list, and each lane steps to its own next arrival or end of infusion.
"""

from collections.abc import Callable
from functools import partial
from math import inf

from ..model.expression import ONE, ZERO, walk
from .formulas import emit, finite, floor
from .frame import DOSE_FIELDS, Fault, Frame, Solver
from .lanes import INT, LANES, REAL, WIDTH, Value

_START, _END, _RATE, _EVENT = range(DOSE_FIELDS)  # _END is inf until the dose arrives
_TIE = 1e-13  # relative: 0.1 + 0.2 is at time 0.3
_SHORTEST = 1e-9  # relative: a shorter infusion is a bolus


class Course:
    def __init__(self, frame: Frame, solver: Solver) -> None:
        self.frame, self.solver, self.code = frame, solver, frame.code
        code, program = frame.code, frame.program
        self._doses = code.array("doses", LANES, WIDTH)
        self._dose_events = code.array("doses", INT, WIDTH)
        self._first, self.count = code.variable(INT), code.variable(INT)  # the part of the list in force
        self.clock, self._target = code.variable(REAL), code.variable(REAL)
        self._next, self._lag = code.variable(LANES), code.variable(LANES)
        self._delivering = code.variable(REAL)
        self._rules = {
            name: [rule.get(name, default) for rule in program.dosing]
            for name, default in (("bioavailability", ONE), ("rate", ZERO), ("duration", ZERO))
        }
        self._values = {name: code.scratch(LANES, program.compartments) for name in self._rules}
        # Cumulative hazards and NONMEM's output compartments only collect, so they have no steady state.
        read = {node.value for node in walk(program.rates) if node.op == "state"}
        self._collectors = sorted({*program.switched, *range(program.compartments, program.size)} - read)

    def run(
        self, start: Value, stop: Value, record: Callable[[], None], resume: Callable[[], None] = lambda: None
    ) -> None:
        """Go through the events from `start` to `stop`, calling `record` at each row that is read.

        `resume` may put back the state that an earlier run left, and then calls `take_up`.
        """
        frame, code = self.frame, self.code
        steps_left = code.argument("steps_left")  # an event is a step, or a long course could not be stopped
        steps_left.set(steps_left - (stop - start))
        frame.event.set(start)
        frame.amounts.write([0.0] * frame.program.size)
        self._first.set(0)
        self._delivering.set(1.0)
        self.solver.begin()
        code.call(self._reset)
        resume()
        epoch = code.variable(REAL, frame.field("solver_epoch"))
        with code.count(start, stop, frame.event):
            with code.when(frame.field("solver_epoch") != epoch):
                epoch.set(frame.field("solver_epoch"))
                code.call(self._refresh)
            self._target.set(frame.field("time"))
            with code.when(self._target > self.clock):
                code.call(self._advance)
            with code.when(frame.field("acts")):
                code.call(self._act)
            with code.when(frame.field("case") >= 0.0):
                record()
            if frame.program.switched:
                with code.when(frame.field("switch") < 0.0):
                    self._switch_off()

    def take_up(self) -> None:
        self.code.call(self._refresh)

    def _state(self, event: Value | None = None) -> Value:
        return self.code.cast(self.frame.field("state", event), INT)

    def _refresh(self) -> None:
        for name, roots in self._rules.items():
            self._values[name].write(emit(self.code, roots, self.frame.leaf))
        self.solver.refresh()
        with self.code.when(self.count > 0):
            self.code.call(self._settle)

    def _reset(self) -> None:
        frame = self.frame
        frame.amounts.write(emit(self.code, frame.program.initial, frame.leaf))
        frame.on.write([1.0] * frame.program.size)
        self.clock.set(frame.field("time"))
        frame.acted.set(self.clock)
        self.count.set(0)
        self.code.call(self._settle)
        self.code.call(self._refresh)

    def _act(self) -> None:
        frame, code = self.frame, self.code
        frame.acted.set(self.clock)
        with code.when(frame.field("reset")):
            code.call(self._reset)
        if frame.program.switched:
            with code.when((frame.field("switch") > 0.0) | frame.field("dose")):
                frame.on[self._state()] = 1.0
                code.call(self._refresh)
        if frame.program.compartments:
            with code.when(frame.field("dose")):
                self._dose()
        self.solver.disturb()

    def _switch_off(self) -> None:
        state = self._state()
        self.frame.amounts[state] = 0.0
        self.frame.on[state] = 0.0
        with self.code.count(0, self.count) as i, self.code.when(self._state(self._event_of(i)) == state):
            self._doses[i * DOSE_FIELDS + _END] = -inf
        self.code.call(self._refresh)
        self.solver.disturb()

    def _event_of(self, i: Value) -> Value:
        return self._dose_events[i * DOSE_FIELDS + _EVENT]

    def _dose(self) -> None:
        frame, code, state = self.frame, self.code, self._state()
        self._lag.set(0.0)
        origin = code.cast(frame.field("origin"), INT)  # the dose row's lag serves its ADDL copies too
        for number, rule in enumerate(frame.program.dosing):
            if "lag" in rule:
                with code.when((state == number) & (frame.field("amount") > 0.0)):
                    (lag,) = emit(code, [rule["lag"]], partial(frame.leaf, event=origin))
                    frame.fail(~((lag >= 0.0) & finite(lag)), Fault.BAD_DOSE)
                    self._lag.set((frame.fault == 0.0).where(lag, 0.0))
        with code.either(frame.field("steady")) as (steady, single):
            with steady:
                code.call(self._steady_state)
            with single:
                slow = (self._lag > 0.0).any() | frame.field("rate") | frame.field("duration")
                with code.either(slow) as (listed, at_once):
                    with listed:
                        self._push(self.clock + self._lag)
                    with at_once:
                        amount = frame.entering(self._values["bioavailability"][state])
                        frame.fail(~(amount >= 0.0), Fault.BAD_DOSE)
                        frame.amounts[state] = frame.amounts[state] + amount

    def _push(self, start: Value) -> None:
        slot = self.count * DOSE_FIELDS
        self._doses[slot + _START], self._doses[slot + _END], self._doses[slot + _RATE] = start, inf, 0.0
        self._dose_events[slot + _EVENT] = self.frame.event
        self.count.set(self.count + 1)
        self.frame.now.set(self.clock)
        self.code.call(self._arrive)

    def _settle(self) -> None:
        self.frame.now.set(self.clock)
        self.code.call(self._arrive)

    def _arrive(self) -> None:
        """Start and end what is due in each lane, and find the inflow and each lane's next stop."""
        frame, code, doses = self.frame, self.code, self._doses
        frame.inflow.write([0.0] * frame.program.size)
        frame.infusing.set(0)
        self._next.set(inf)
        kept = code.variable(INT, self._first)
        with code.count(self._first, self.count) as i:
            event, now = self._event_of(i), frame.now.get()
            state = self._state(event)
            start, end, rate = (doses[i * DOSE_FIELDS + field] for field in (_START, _END, _RATE))
            waiting = end == inf
            arrives = waiting & (start - now <= _TIE * (abs(now) + abs(start)))
            waiting = waiting & ~arrives

            amount, duration, modelled = self._size(event, state)
            frame.fail(arrives & ~((amount >= 0.0) & (duration >= 0.0) & finite(duration)), Fault.BAD_DOSE)
            bolus = ~(duration > _SHORTEST * abs(start))
            frame.amounts[state] = frame.amounts[state] + (arrives & bolus).where(
                amount * self._delivering, 0.0
            )
            end = arrives.where(bolus.where(-inf, start + duration), end)
            rate = arrives.where(amount / (end - start), rate)
            running = ~waiting & (end > now) & (frame.fault == 0.0)
            if any("rate" in rule for rule in frame.program.dosing):
                # A modelled rate follows the covariates while it runs, until the amount is used up.
                changed = running & ~arrives & (frame.field("rate", event) == -1.0)
                frame.fail(changed & ~(modelled > 0.0), Fault.BAD_DOSE)
                changed = changed & (modelled > 0.0) & (abs(modelled - rate) > 1e-12 * rate)
                end = changed.where(now + (end - now) * rate / modelled, end)
                rate = changed.where(modelled, rate)

            with code.when((waiting | running).any()):
                slot = kept * DOSE_FIELDS
                doses[slot + _START], doses[slot + _RATE] = start, rate
                doses[slot + _END] = waiting.where(inf, running.where(end, -inf))
                self._dose_events[slot + _EVENT] = event
                kept.set(kept + 1)
                self._next.set(self._next.at_most(waiting.where(start, running.where(end, inf))))
                frame.inflow[state] = frame.inflow[state] + running.where(rate, 0.0)
                frame.infusing.set(running.any() | frame.infusing)
        self.count.set(kept)
        self.solver.disturb()

    def _size(self, event: Value, state: Value) -> tuple[Value, Value, Value]:
        """The amount that enters, the time that takes, and the model's rate."""
        frame = self.frame
        given, interval = frame.field("amount", event), frame.field("interval", event)
        rate, share = frame.size("rate", event), self._values["bioavailability"][state]
        modelled = self._values["rate"][state]
        speed = (rate == -1.0).where(modelled, rate)
        # An endless infusion has no amount: it runs for one whole interval.
        amount = (given > 0.0).where(frame.entering(share, event), speed * interval)
        fixed = (rate == -2.0).where(self._values["duration"][state], frame.size("duration", event))
        duration = ((rate > 0.0) | (rate == -1.0)).where(amount / speed, fixed)
        return amount, (given > 0.0).where(duration, interval), modelled

    def _advance(self) -> None:
        """Move every lane from the clock to the target."""
        frame, code = self.frame, self.code
        frame.now.set(self.clock)
        with code.loop() as leave_if:
            stop = self._next.at_most(self._target)
            frame.step.set(stop - frame.now)
            self.solver.advance()
            leave_if(self.count == self._first)
            frame.now.set(stop)
            code.call(self._arrive)
            leave_if(~(stop < self._target).any())
        self.clock.set(self._target)

    def _steady_state(self) -> None:
        frame, code, size = self.frame, self.code, self.frame.program.size
        before = code.scratch(LANES, size)
        before.write(frame.amounts.read(size))
        if any("lag" in rule for rule in frame.program.dosing):
            # A dose that tied with the end of the interval but not with its start would be given twice.
            interval = frame.field("interval")
            whole = floor(self._lag / interval + 0.5) * interval
            tied = abs(self._lag - whole) <= 4.0 * _TIE * (abs(self.clock) + interval + whole)
            self._lag.set(tied.where(whole, self._lag))
        adds = frame.field("steady") == 2.0
        self._first.set(adds.where(self.count, 0))
        self.solver.find_steady_state(lambda: code.call(self._period))
        for i in range(size):
            if i in self._collectors:
                frame.fail(self._state() == i, Fault.NO_STEADY_STATE)
                frame.amounts[i] = before[i]
            else:
                frame.amounts[i] = adds.where(before[i], 0.0) + frame.amounts[i]
        with code.when(frame.field("amount") == 0.0):
            self.count.set(self._first)
        self._first.set(0)
        code.call(self._settle)

    def _period(self) -> None:
        """One interval of an endless train of this dose. It starts and ends just after a dose row."""
        frame, code = self.frame, self.code
        time, interval = frame.field("time"), frame.field("interval")
        self.count.set(self._first)
        self._delivering.set(0.0)  # what arrived earlier is in the amounts already
        earlier = code.variable(REAL, -1.0)
        with code.loop() as leave_if:
            listed = self.count.get()
            self._push((frame.fault == 0.0).where(time + self._lag - earlier * interval, time))
            full = self.count + 1 >= code.argument("dose_capacity")
            frame.fail(full & (self._doses[listed * DOSE_FIELDS + _END] > -inf), Fault.NO_STEADY_STATE)
            leave_if((self.count == listed) | full)
            earlier.set(earlier + 1.0)
        self._delivering.set(1.0)
        self._target.set(time + interval)
        code.call(self._advance)
        self.clock.set(time)
        for i in self._collectors:
            frame.amounts[i] = 0.0
        with code.count(self._first, self.count) as i:
            for field in (_START, _END):
                self._doses[i * DOSE_FIELDS + field] = self._doses[i * DOSE_FIELDS + field] - interval
