"""One to three compartments with an optional depot, solved in their eigenvectors.

Dividing each amount by the root of its volume makes the rate matrix symmetric. Jacobi rotations then
diagonalize it with no trouble where rate constants coincide.
"""

from collections.abc import Callable
from itertools import combinations
from math import factorial
from typing import Any

from ..model.expression import Expr
from ..model.functions import polynomial
from .formulas import emit, exp
from .frame import Fault, Frame, Solver, dot
from .lanes import LANES, Value


def _convolved(first: Any, second: Value, gap: Value, inverse_gap: Value, step: Value) -> Value:
    """(first - second) / gap for two decays whose rates differ by `gap`, also where it nearly vanishes."""
    x, result = gap * step, step.code.variable(LANES, (first - second) * inverse_gap)
    close = abs(x) < 0.02
    with step.code.when(close.any()):
        series = polynomial(x, [(-1) ** k / factorial(k + 1) for k in range(6)]) * step * first
        result.set(close.where(series, result))
    return result.get()


class _Block:
    def __init__(self, frame: Frame, first: int, arguments: dict[str, Expr]) -> None:
        self.frame, self.code, self.arguments = frame, frame.code, arguments
        self.depot = first if "ka" in arguments else None
        self.central = first + ("ka" in arguments)
        self.size = size = 1 + ("q" in arguments) + ("q2" in arguments)
        # The last decay rate is that of the depot.
        self.rates, self.inverse_rates = (self.code.scratch(LANES, size + 1) for _ in range(2))
        self.inverse_gaps = self.code.scratch(LANES, size)
        # What the latest step did, which serves again while doses or samples come at equal intervals.
        self.step, self.decays, self.shares = (self.code.scratch(LANES, n) for n in (1, size + 1, size))
        self.to_modes, self.from_modes = (self.code.scratch(LANES, size * size) for _ in range(2))

    def refresh(self) -> None:
        names: list[str] = [
            name for name in ("ka", "cl", "v", "q", "vp", "q2", "vp2") if name in self.arguments
        ]
        values = emit(self.code, [self.arguments[name] for name in names], self.frame.leaf)
        given = dict(zip(names, values, strict=True))
        rates = [given["cl"] / given["v"]] if self.size == 1 else self._diagonalize(given)
        if self.depot is not None:
            self.inverse_gaps.write([1.0 / (given["ka"] - rate) for rate in rates])
            rates.append(given["ka"])
        self.rates.write(rates)
        self.step[0] = -1.0
        self.inverse_rates.write([1.0 / rate for rate in rates])

    def _diagonalize(self, given: dict[str, Value]) -> list[Value]:
        n, code = self.size, self.code
        flows = [given[name] for name in ("cl", "q", "q2")[:n]]
        roots = [given[name].sqrt() for name in ("v", "vp", "vp2")[:n]]
        scales = [1.0 / root for root in roots]
        matrix, vectors = code.scratch(LANES, n * n), code.scratch(LANES, n * n)
        matrix.write([0.0] * n * n)
        vectors.write([float(i == j) for i in range(n) for j in range(n)])
        matrix[0] = sum(flows[1:], flows[0]) * scales[0] * scales[0]
        for j in range(1, n):
            matrix[j * n + j] = flows[j] * scales[j] * scales[j]
            matrix[j] = matrix[j * n] = -flows[j] * scales[0] * scales[j]
        with code.count(0, 1 if n == 2 else 4):  # convergence is quadratic: four sweeps reach rounding
            for p, q in combinations(range(n), 2):
                off, spread = matrix[p * n + q], matrix[q * n + q] - matrix[p * n + p]
                reach = abs(spread) + (spread * spread + 4.0 * off * off).sqrt() + 1e-300
                tangent = (spread < 0.0).where(-2.0, 2.0) * off / reach
                cosine = 1.0 / (1.0 + tangent * tangent).sqrt()
                sine = tangent * cosine
                matrix[p * n + p] = matrix[p * n + p] - tangent * off
                matrix[q * n + q] = matrix[q * n + q] + tangent * off
                matrix[p * n + q] = matrix[q * n + p] = 0.0
                for k in range(n):
                    a, b = vectors[k * n + p], vectors[k * n + q]
                    vectors[k * n + p], vectors[k * n + q] = cosine * a - sine * b, sine * a + cosine * b
                    if k not in (p, q):
                        a, b = matrix[k * n + p], matrix[k * n + q]
                        matrix[k * n + p] = matrix[p * n + k] = cosine * a - sine * b
                        matrix[k * n + q] = matrix[q * n + k] = sine * a + cosine * b
        self.to_modes.write([vectors[i * n + j] * scales[i] for j in range(n) for i in range(n)])
        self.from_modes.write([vectors[i * n + j] * roots[i] for i in range(n) for j in range(n)])
        return [matrix[j * n + j] for j in range(n)]

    def _apply(self, matrix: Any, vector: list[Value]) -> list[Value]:
        n = self.size
        return vector if n == 1 else [dot([matrix[i * n + j] for j in range(n)], vector) for i in range(n)]

    def _modes(self, memory: Any) -> list[Value]:
        return self._apply(self.to_modes, [memory[self.central + i] for i in range(self.size)])

    def _store(self, modes: list[Value]) -> None:
        for i, amount in enumerate(self._apply(self.from_modes, modes)):
            self.frame.amounts[self.central + i] = amount

    def _decays(self, step: Value) -> list[Value]:
        return [exp(-step * self.rates[j]) for j in range(self.size + (self.depot is not None))]

    def _into(self, mode: int, central: Value) -> Value:
        return central if self.size == 1 else self.to_modes[mode * self.size] * central

    def _absorbed(self, decays: list[Value], step: Value) -> list[Value]:
        """What each mode holds after a flow into the centre that starts at 1 and decays as the depot."""
        gaps = [self.rates[self.size] - self.rates[j] for j in range(self.size)]
        return [
            self._into(j, _convolved(decays[j], decays[-1], gap, self.inverse_gaps[j], step))
            for j, gap in enumerate(gaps)
        ]

    def _filled(self, decays: list[Value], step: Value) -> list[Value]:
        """What each mode, and the depot, holds after a constant flow of 1."""
        return [_convolved(1.0, e, self.rates[j], self.inverse_rates[j], step) for j, e in enumerate(decays)]

    def _prepare_step(self) -> None:
        self.step[0] = step = self.frame.step.get()
        self.decays.write(decays := self._decays(step))
        if self.depot is not None:
            self.shares.write(self._absorbed(decays, step))

    def advance(self, infusing: bool) -> None:
        frame, step = self.frame, self.frame.step.get()
        with self.code.when((step != self.step[0]).any()):
            self.code.call(self._prepare_step)
        decays = self.decays.read(self.size + (self.depot is not None))
        modes = [mode * decay for mode, decay in zip(self._modes(frame.amounts), decays, strict=False)]
        if infusing:
            filled, flows = self._filled(decays, step), self._modes(frame.inflow)
            if self.depot is not None:
                flows = [flow + self._into(j, frame.inflow[self.depot]) for j, flow in enumerate(flows)]
            modes = [mode + flow * share for mode, flow, share in zip(modes, flows, filled, strict=False)]
        if self.depot is not None:
            depot = frame.amounts[self.depot]
            flow, depot = self.rates[self.size] * depot, depot * decays[-1]
            if infusing:
                flow, depot = flow - frame.inflow[self.depot], depot + frame.inflow[self.depot] * filled[-1]
            modes = [mode + flow * self.shares[j] for j, mode in enumerate(modes)]
            frame.amounts[self.depot] = depot
        self._store(modes)

    def accumulate(self) -> None:
        """From the amounts after one interval, those after endless intervals: a geometric series."""
        frame, step = self.frame, self.code.cast(self.frame.field("interval"), LANES)
        decays = self._decays(step)
        lost = [self.rates[j] * share for j, share in enumerate(self._filled(decays, step))]
        modes = self._modes(frame.amounts)

        def repeated(once: Value, loss: Value) -> Value:
            frame.fail((once != 0.0) & (loss <= 1e-12), Fault.NO_STEADY_STATE)
            return once / loss.at_least(1e-12)

        if self.depot is not None:
            frame.amounts[self.depot] = repeated(frame.amounts[self.depot], lost[-1])
            flow = self.rates[self.size] * frame.amounts[self.depot]
            modes = [
                mode + flow * share for mode, share in zip(modes, self._absorbed(decays, step), strict=True)
            ]
        self._store([repeated(mode, loss) for mode, loss in zip(modes, lost, strict=False)])


class ClosedForm(Solver):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self._blocks = [_Block(frame, first, arguments) for first, arguments in frame.program.blocks]

    def refresh(self) -> None:
        for block in self._blocks:
            block.refresh()

    def advance(self) -> None:
        with self.code.either(self.frame.infusing) as branches:
            for branch, infusing in zip(branches, (True, False), strict=True):
                with branch:
                    for block in self._blocks:
                        block.advance(infusing)

    def find_steady_state(self, period: Callable[[], None]) -> None:
        self.frame.amounts.write([0.0] * self.frame.program.size)
        period()
        for block in self._blocks:
            block.accumulate()
