"""The area, extremes and time above a threshold of any output, for every solver.

Between two events an output is smooth. So the solver is taken through the Chebyshev points of a panel, and
the panel is shortened until the polynomial through those values has converged. Areas, turning points and
crossings are then the polynomial's. Each lane has its own panels.
"""

from collections.abc import Callable
from functools import cache
from math import inf

import numpy as np
from numpy.polynomial import chebyshev

from ..model.expression import ZERO, Expr
from ..model.functions import derivatives
from .dose_sums import sum_over_doses
from .formulas import finite
from .frame import Fault, Frame, Solver, dot
from .lanes import INT, LANES, REAL, Value
from .program import CLOCK

MEASURES = ("area", "peak", "peak_time", "least", "last", "above")
_POINTS = 17
_SLOPES, _AREA, _NODES = _POINTS, 2 * _POINTS, 2 * _POINTS + 1  # rows of `basis`, after the coefficients
_EXACT = 1e-10  # the tolerance of a panel, unless the solver's own is wider
_STATES = 1e-3  # of their peaks. A brief rise of the output could fall between points, but its cause shows
_SLACK = 10.0  # of the solver's tolerance, outside windows: a slope needs more digits than a value
_INSTANT = 2e-13  # relative to the time: 0.1 + 0.2 is at time 0.3
_MOST_PANELS = 20_000  # between two events


@cache
def basis() -> np.ndarray:
    """From values at the points to Chebyshev coefficients, slopes there and the area; then the points."""
    nodes = chebyshev.chebpts2(_POINTS)
    series = np.linalg.inv(chebyshev.chebvander(nodes, _POINTS - 1))
    slopes = chebyshev.chebval(nodes, chebyshev.chebder(series)).T
    return np.vstack([series, slopes, chebyshev.chebval(1, chebyshev.chebint(series, lbnd=-1)), nodes])


class Watcher(Solver):
    """Stands in for `solver`, and measures between `open` and `close`."""

    def __init__(self, frame: Frame, solver: Solver, output: Expr, threshold: Expr) -> None:
        super().__init__(frame)
        code, program = frame.code, frame.program
        self._solver, self._output, self._threshold = solver, output, threshold
        states = [Expr("state", value=i) for i in program.observed]
        # An output such as a change from baseline is known only as well as the terms that it is made of.
        self._terms = sum((abs(x * derivatives([output], x)[0]) for x in states), ZERO)
        self._formulas = frame.formulas([output, threshold, self._terms])
        self._basis = code.array("basis", REAL)
        self._watching, self._order = code.variable(INT), code.variable(INT)
        self._slack = code.variable(REAL)
        self._samples = code.scratch(LANES, (program.size + 1) * _POINTS)  # the output, then each state
        self._sizes = code.scratch(LANES, program.size + 1)
        self._series = code.scratch(LANES, _NODES)  # `basis` times the output
        # The points, and between each two the place where the output turns, or else the first again.
        self._xs, self._ys = (code.scratch(LANES, 2 * _POINTS) for _ in range(2))

        def variables(count: int) -> list:
            return [code.variable(LANES) for _ in range(count)]

        self._area, self._peak, self._peak_time, self._least, self._last, self._above = variables(6)
        self._high, self._high_time, self._size, self._level, self._opening = variables(5)
        self._origin, self._length, self._instant, self._done, self._width = variables(5)
        self._time, self._counts, self._value, self._x, self._start, self._pending = variables(6)
        self._left, self._right, self._first, self._second = variables(4)

    def _tolerance(self) -> Value | float:
        stepping = self.frame.program.method == "steps"
        return self.code.argument("tolerance", REAL).get() if stepping else _EXACT

    def begin(self) -> None:
        self._watching.set(0)
        self._slack.set(_SLACK)
        self._opening.set(inf)
        self._solver.begin()

    def refresh(self) -> None:
        self._solver.refresh()
        self._formulas.refresh()

    def disturb(self) -> None:
        self._solver.disturb()

    def find_steady_state(self, period: Callable[[], None]) -> None:
        watching = self._watching.get()
        self._watching.set(0)
        self._slack.set(1.0)
        self._solver.find_steady_state(period)
        self._slack.set(_SLACK)
        self._watching.set(watching)

    def advance(self) -> None:
        with self.code.either(self._watching) as (watched, plain):
            with watched:
                self.code.call(self._stretch)
            with plain:
                tolerance = self.code.argument("tolerance", REAL)
                given = tolerance.get()
                tolerance.set(given * self._slack)
                self.code.call(self._solver.advance)
                tolerance.set(given)

    def open(self) -> None:
        self._watching.set(1)
        for variable in (self._area, self._above, self._size):
            variable.set(0.0)
        self._peak.set(-inf)
        self._least.set(inf)

    def close(self) -> list[Value]:
        """The `MEASURES`."""
        self._watching.set(0)
        return [self._area, self._peak, self._peak_time, self._least, self._last, self._above]

    def _evaluate(self, root: Expr) -> Value:
        # The ends of a stretch are on this side of any jump in a condition on the time.
        clock = self._origin + self._time.at_most(self._length - self._instant).at_least(self._instant)

        def moving(node: Expr, *args: Callable) -> Value | None:
            if node.op == "over_doses":
                return sum_over_doses(self.frame, node, *args)
            return self.frame.amounts[node.value] if node.op == "state" else clock if node is CLOCK else None

        return self._formulas([root], moving)[0]

    def _node(self, j: Value | int) -> Value:
        return self._basis[_NODES * _POINTS + j]

    def _time_at(self, x: Value) -> Value:
        return self._done + self._width * (0.5 * (x + 1.0))

    def _stretch(self) -> None:
        frame, code, n = self.frame, self.code, self.frame.program.size
        self._origin.set(frame.now)
        self._length.set(frame.step)
        self._instant.set(0.5 * _INSTANT * (abs(frame.now) + frame.step))
        self._done.set(0.0)
        self._time.set(0.0)
        self._high.set(-inf)
        self._level.set(self._evaluate(self._threshold) + code.argument("threshold", REAL))
        self._sizes.write([1e-290] * (n + 1))
        wanted, panels = code.variable(LANES, self._opening), code.variable(INT, 0)
        counts = self._length > 2.0 * self._instant
        with code.loop() as leave_if:
            left = (frame.fault == 0.0).where(self._length - self._done, 0.0)
            leave_if(~(left > 0.0).any())
            self._width.set((wanted < left).where(wanted.at_most(0.5 * left), left))
            self._sample()
            error = self._error()
            rough = error > 1.0  # a value that is not finite passes, and shows in the area
            rejected = rough & (self._width > 8.0 * self._instant)
            with code.when(rejected.any()):
                frame.amounts.write(
                    [rejected.where(self._samples[(i + 1) * _POINTS], frame.amounts[i]) for i in range(n)]
                )
                self._solver.disturb()
            self._counts.set(~rejected & counts & (left > 0.0))
            with code.when(self._counts.any()):
                self._measure(~rough)
            factor = (0.8 / error.sqrt().sqrt().sqrt()).at_least(0.2).at_most(3.0)
            wanted.set((self._width * (factor == factor).where(factor, 3.0)).at_least(4.0 * self._instant))
            opened = ~rejected & counts & (self._done == 0.0)
            # A stretch that was taken whole says little against a longer one.
            whole = (self._width == left) & (factor > 1.0)
            self._opening.set((opened & ~whole).where(wanted, self._opening))
            reached = (self._width == left).where(self._length, self._done + self._width)
            self._done.set(rejected.where(self._done, reached))
            panels.set(panels + 1)
            frame.fail((self._done < self._length) & (panels > _MOST_PANELS), Fault.STEPS)
            code.argument("steps_left").set(code.argument("steps_left") - _POINTS)
        # Of peaks that differ only by the solver's error, as at steady state, the first gives the time.
        higher = self._high - 10.0 * self._tolerance() * abs(self._high) > self._peak
        self._peak_time.set(higher.where(self._origin + self._high_time, self._peak_time))
        self._peak.set(self._peak.at_least(self._high))

    def _sample(self) -> None:
        frame, code = self.frame, self.code
        with code.count(0, _POINTS) as j:
            with code.when(j > 0):
                frame.now.set(self._origin + self._time)
                frame.step.set(self._width * (0.5 * (self._node(j) - self._node(j - 1))))
                code.call(self._solver.advance)
            self._time.set(self._time_at(self._node(j)))
            self._samples[j] = self._evaluate(self._output)
            for i in range(frame.program.size):
                self._samples[(i + 1) * _POINTS + j] = frame.amounts[i]

    def _error(self) -> Value:
        """The last two coefficients, in units of what is allowed."""
        code, terms = self.code, self._evaluate(self._terms)
        noise = (0.1 if self.frame.program.method == "steps" else 1e-3) * finite(terms).where(terms, 0.0)
        error = code.variable(LANES, 0.0)
        with code.count(0, self.frame.program.size + 1) as i:
            odd, even, size = (code.variable(LANES, 0.0) for _ in range(3))
            with code.count(0, _POINTS) as j:
                value = self._samples[i * _POINTS + j]
                odd.set(odd + self._basis[(_POINTS - 2) * _POINTS + j] * value)
                even.set(even + self._basis[(_POINTS - 1) * _POINTS + j] * value)
                size.set(size.at_least(abs(value)))
            self._sizes[i] = self._sizes[i].at_least(size)
            self._size.set(((i == 0) & (self._width > 0.0)).where(self._size.at_least(size), self._size))
            allowed = self._tolerance() * (size + 1e-6 * self._size + noise) + 1e-290
            error.set(error.at_least((abs(odd) + abs(even)) / i.where(_STATES * self._sizes[i], allowed)))
        return error.get()

    def _measure(self, smooth: Value) -> None:
        """Where the output jumps, the polynomial rings, and only the points count."""
        code, counts, xs, ys = self.code, self._counts, self._xs, self._ys
        with code.count(0, _NODES) as row:
            weights = [self._basis[row * _POINTS + j] for j in range(_POINTS)]
            self._series[row] = dot(weights, self._samples.read(_POINTS))
        self._area.set(self._area + counts.where(0.5 * self._width * self._series[_AREA], 0.0))
        self._last.set(counts.where(self._samples[_POINTS - 1], self._last))
        with code.count(0, 2 * _POINTS) as k:
            xs[k], ys[k] = self._node(k / 2), self._samples[k / 2]

        self._order.set(1)
        self._pending.set(0.0)
        with code.count(1, _POINTS) as j:
            slopes = self._series[_SLOPES + j - 1], self._series[_SLOPES + j]
            self._bracket(counts & smooth, self._node(j - 1), self._node(j), *slopes)
        code.call(self._solve)

        self._order.set(0)
        with code.count(1, 2 * _POINTS) as k:
            higher = counts & (ys[k - 1] > self._high)
            self._high.set(higher.where(ys[k - 1], self._high))
            self._high_time.set(higher.where(self._time_at(xs[k - 1]), self._high_time))
            self._least.set(counts.where(self._least.at_most(ys[k - 1]), self._least))
            span = 0.5 * self._width * (xs[k] - xs[k - 1])
            self._above.set(self._above + (counts & (ys[k] > self._level)).where(span, 0.0))
            self._bracket(counts, xs[k - 1], xs[k], ys[k - 1] - self._level, ys[k] - self._level)
        code.call(self._solve)

    def _bracket(self, counts: Value, left: Value, right: Value, first: Value, second: Value) -> None:
        """Note the lanes in which a sign changes. They are solved together, once one has a second change."""
        changes = counts & ((first > 0.0).real() != (second > 0.0).real())
        with self.code.when(changes.any()):
            with self.code.when((changes & self._pending).any()):
                self.code.call(self._solve)
            self._pending.set(changes | self._pending)
            kept = self._start, self._right, self._first, self._second
            for variable, value in zip(kept, (left, right, first, second), strict=True):
                variable.set(changes.where(value, variable))

    def _solve(self) -> None:
        """Find the pending turns if `_order` is 1, and else the crossings of the level."""
        code, pending = self.code, self._pending
        with code.when(pending.any()):
            self._newton()
            with code.either(self._order) as (turn, crossing):
                with turn, code.count(0, _POINTS) as j:
                    here = pending & (self._start == self._node(j))
                    self._xs[2 * j + 1] = here.where(self._x, self._xs[2 * j + 1])
                    self._ys[2 * j + 1] = here.where(self._value, self._ys[2 * j + 1])
                with crossing:  # the whole bracket has been counted as its end is
                    early = 0.5 * self._width * (self._x - self._start) * (self._first > 0.0).where(1.0, -1.0)
                    self._above.set(self._above + pending.where(early, 0.0))
            pending.set(0.0)

    def _newton(self) -> None:
        code, left, right, x = self.code, self._left, self._right, self._x
        steps, active = code.variable(INT, 0), code.variable(LANES, self._pending)
        left.set(self._start)
        x.set(left + (right - left) * self._first / (self._first - self._second))
        with code.loop() as leave_if:
            value, slope, bend = self._polynomial(x.get())
            self._value.set(value)
            excess = self._order.where(slope, value - self._level)
            past = (excess > 0.0).real() == (self._second > 0.0).real()
            left.set(past.where(left, x))
            right.set(past.where(x, right))
            guess = x - excess / self._order.where(bend, slope)
            guess = ((guess >= left) & (guess <= right)).where(guess, 0.5 * (left + right))
            active.set(active & (abs(guess - x) > 1e-11))
            x.set(active.where(guess, x))
            steps.set(steps + 1)
            leave_if(~active.any() | (steps > 40))

    def _polynomial(self, x: Value) -> list[Value]:
        """Its value and two derivatives, by Clenshaw's recurrence."""
        code = self.code
        near, far = ([code.variable(LANES, 0.0) for _ in range(3)] for _ in range(2))

        def recur(constant: Value, factor: float) -> list[Value]:
            sources = [constant, factor * near[0], 2.0 * factor * near[1]]
            return [source + factor * x * a - b for source, a, b in zip(sources, near, far, strict=True)]

        with code.count(1, _POINTS) as k:
            for new, a, b in zip(recur(self._series[_POINTS - k], 2.0), near, far, strict=True):
                b.set(a)
                a.set(new)
        return recur(self._series[0], 1.0)
