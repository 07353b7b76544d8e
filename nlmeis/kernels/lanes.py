"""A small language for vector kernels, on numba's LLVM builder.

Running Python code on `Value`s writes the kernel: operators add instructions, and `with code.when(...)`
or `with code.loop(...)` add control flow. Ordinary `if` and `for` run while the kernel is being written,
so they specialize it to a model. A value of kind LANES holds one number for each of WIDTH draws, which
LLVM splits into whatever vector registers the CPU has.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
from llvmlite import ir


@cache
def cpu() -> tuple[str, str]:
    """The name and features of the CPU that numba compiles for."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        features = "" if name else llvm.get_host_cpu_features().flatten()
    return name or llvm.get_host_cpu_name(), features


# Four of the CPU's vector registers: fewer leave it waiting for results, and more spill to memory.
WIDTH = 32 if "+avx512f" in cpu()[1] else 16
_LONG_BLOCK, _SHORT_BLOCK = 1500, 50  # instructions without a branch

REAL, INT, FLAG = ir.DoubleType(), ir.IntType(64), ir.IntType(1)
LANES, BITS, MASK = (ir.VectorType(kind, WIDTH) for kind in (REAL, INT, FLAG))
_POINTER, _INDEX = ir.PointerType(), ir.IntType(32)
_SIGNATURE = ir.FunctionType(ir.VoidType(), [_POINTER, _POINTER])
_FIRST_LANE = ir.VectorType(_INDEX, WIDTH)([0] * WIDTH)


class _Literal(NamedTuple):
    """A constant as text. llvmlite's own would spell out every lane, which is slow to write and to parse."""

    type: ir.Type
    text: str

    def get_reference(self) -> str:
        return self.text


def _arithmetic(real: str, whole: str, swap: bool = False) -> Any:
    def method(a: "Value", b: Any) -> "Value":
        kind = _common(a, b)
        x, y = (a.code.cast(value, kind).llvm for value in ((b, a) if swap else (a, b)))
        if kind in (INT, BITS):
            return Value(a.code, getattr(a.code.builder, whole)(x, y))
        return Value(a.code, getattr(a.code.builder, real)(x, y, flags=("contract",)))

    return method


def _comparison(symbol: str) -> Any:
    def method(a: "Value", b: Any) -> "Value":
        kind, builder = _common(a, b), a.code.builder
        ordered = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = builder.icmp_signed if kind in (INT, BITS) else ordered
        return Value(a.code, compare(symbol, a.code.cast(a, kind).llvm, a.code.cast(b, kind).llvm))

    return method


def _logical(name: str) -> Any:
    def method(a: "Value", b: Any) -> "Value":
        kind = BITS if a.kind is BITS else MASK if _is_wide(a) or _is_wide(b) else FLAG
        return Value(
            a.code, getattr(a.code.builder, name)(a.code.cast(a, kind).llvm, a.code.cast(b, kind).llvm)
        )

    return method


def _is_wide(value: Any) -> bool:
    return isinstance(value, Value) and isinstance(value.kind, ir.VectorType)


def _common(*values: Any) -> ir.Type:
    kinds = [
        value.kind if isinstance(value, Value) else REAL if isinstance(value, float) else INT
        for value in values
    ]
    if any(isinstance(kind, ir.VectorType) for kind in kinds):
        return BITS if any(kind is BITS for kind in kinds) else LANES
    return REAL if any(kind is REAL for kind in kinds) else INT


class Value:
    """A number, a truth value, or a vector of either, inside the kernel."""

    def __init__(self, code: "Code", value: ir.Value) -> None:
        self.code, self._llvm = code, value
        self.kind = next(kind for kind in (LANES, REAL, INT, MASK, FLAG, BITS) if kind == value.type)

    @property
    def llvm(self) -> Any:
        return self._llvm

    __add__, __radd__ = _arithmetic("fadd", "add"), _arithmetic("fadd", "add", swap=True)
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __mul__, __rmul__ = _arithmetic("fmul", "mul"), _arithmetic("fmul", "mul", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv"), _arithmetic("fdiv", "sdiv", swap=True)
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __and__, __or__ = _logical("and_"), _logical("or_")

    def __neg__(self) -> "Value":
        return Value(self.code, self.code.builder.fneg(self.real().llvm))

    def __invert__(self) -> "Value":
        return _logical("xor")(self, 1)

    def __abs__(self) -> "Value":
        return self._intrinsic("fabs")

    def __bool__(self) -> bool:
        raise TypeError("A kernel's value is not known while the kernel is written; use code.when.")

    def real(self) -> "Value":
        return self.code.cast(self, _common(self, 0.0))

    def sqrt(self) -> "Value":
        return self._intrinsic("sqrt")

    def where(self, a: Any, b: Any) -> "Value":
        """`a` where this value is true, and `b` elsewhere."""
        kind = LANES if _is_wide(self) else _common(a, b)
        condition = self.code.cast(self, MASK if _is_wide(self) else FLAG)
        chosen = self.code.builder.select(
            condition.llvm, self.code.cast(a, kind).llvm, self.code.cast(b, kind).llvm
        )
        return Value(self.code, chosen)

    def at_least(self, floor: Any) -> "Value":
        """The larger of the two; NaN if this value is NaN."""
        return (self < floor).where(floor, self)

    def at_most(self, ceiling: Any) -> "Value":
        return (self > ceiling).where(ceiling, self)

    def any(self) -> "Value":
        packed = self.code.builder.bitcast(self.code.cast(self, MASK).llvm, ir.IntType(WIDTH))
        return Value(self.code, self.code.builder.icmp_unsigned("!=", packed, ir.IntType(WIDTH)(0)))

    def largest(self) -> "Value":
        """The largest lane. No lane may be NaN."""
        builder, rest, size = self.code.builder, self.llvm, WIDTH
        while size > 1:
            size //= 2
            picks = (ir.VectorType(_INDEX, size)(list(range(start, start + size))) for start in (0, size))
            low, high = (builder.shuffle_vector(rest, rest, pick) for pick in picks)
            rest = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return Value(self.code, builder.extract_element(rest, _INDEX(0)))

    def view(self, kind: ir.Type) -> "Value":
        """The same bits as another kind."""
        return Value(self.code, self.code.builder.bitcast(self.llvm, kind))

    def _intrinsic(self, name: str) -> "Value":
        x, module = self.real(), self.code.module
        name = f"llvm.{name}.{f'v{WIDTH}' if x.kind is LANES else ''}f64"
        function = module.globals.get(name) or ir.Function(module, ir.FunctionType(x.kind, [x.kind]), name)
        return Value(self.code, self.code.builder.call(function, [x.llvm]))


class Memory:
    """An array of one kind. Indexing reads it at once."""

    def __init__(self, code: "Code", kind: ir.Type, address: Callable[[], Any], stride: int = 1) -> None:
        self.code, self.kind, self._address, self._stride = code, kind, address, stride

    def _pointer(self, index: Any) -> Any:
        offset = self.code.cast(index if self._stride == 1 else index * self._stride, INT)
        return self.code.builder.gep(self._address(), [offset.llvm], source_etype=REAL)

    def __getitem__(self, index: Any) -> Value:
        return Value(self.code, self.code.builder.load(self._pointer(index), typ=self.kind, align=8))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.code.builder.store(self.code.cast(value, self.kind).llvm, self._pointer(index), align=8)

    def read(self, count: int) -> list[Value]:
        return [self[i] for i in range(count)]

    def write(self, values: Sequence[Any]) -> None:
        for i, value in enumerate(values):
            self[i] = value


class Variable(Value):
    """A value that can be set, and that routines share. Each use reads it anew; `get` takes a copy."""

    def __init__(self, memory: Memory, index: int = 0) -> None:
        self.code, self.kind, self._memory, self._index = memory.code, memory.kind, memory, index

    @property
    def llvm(self) -> Any:
        return self.get().llvm

    def get(self) -> Value:
        return self._memory[self._index]

    def set(self, value: Any) -> None:
        self._memory[self._index] = value


class Code:
    """A module under construction. Its routines take the call's arguments and a scratch buffer."""

    builder: ir.IRBuilder

    def __init__(self, arguments: Sequence[str]) -> None:
        self.module = ir.Module()
        self.scratch_size = 0
        self._arguments = list(arguments)
        self._routines: dict[Callable, ir.Function] = {}
        self._longest_block = _LONG_BLOCK

    def define(self, name: str, body: Callable[[], None]) -> ir.Function:
        function = ir.Function(self.module, _SIGNATURE, self.module.get_unique_name(name))
        function.attributes.add("nounwind")
        for argument in function.args:
            argument.add_attribute("noalias")
        caller, self.builder = getattr(self, "builder", None), ir.IRBuilder(function.append_basic_block())
        body()
        self.builder.ret_void()
        self.builder = caller
        return function

    def call(self, body: Callable[[], None]) -> None:
        """Call `body` as a routine, whose code is written only once."""
        if body not in self._routines:
            self._routines[body] = self.define(body.__name__, body)
            self._routines[body].linkage = "internal"
        self.builder.call(self._routines[body], self.builder.function.args)

    def _cut_long_block(self) -> None:
        """LLVM's time grows with the square of a block's length, so a large model gets short blocks.

        The branch between them is never taken, but LLVM cannot know that and so keeps them apart.
        """
        builder = self.builder
        if len(builder.block.instructions) > self._longest_block:
            self._longest_block = _SHORT_BLOCK
            never = builder.icmp_unsigned("==", builder.function.args[0], _POINTER(None))
            with builder.if_then(never, likely=False):
                builder.ret_void()

    def argument(self, name: str, kind: ir.Type = INT) -> Variable:
        """A number that the caller passes."""
        return Variable(
            Memory(self, kind, lambda: self.builder.function.args[0]), self._arguments.index(name)
        )

    def array(self, name: str, kind: ir.Type, stride: int = 1) -> Memory:
        """An array that the caller passes. An index counts `stride` numbers."""
        return Memory(self, kind, lambda: self.builder.inttoptr(self.argument(name).llvm, _POINTER), stride)

    def scratch(self, kind: ir.Type, count: int) -> Memory:
        start, stride = self.scratch_size, WIDTH if kind is LANES else 1
        self.scratch_size += -(-count * stride // 8) * 8

        def address() -> Any:
            return self.builder.gep(self.builder.function.args[1], [INT(start)], source_etype=REAL)

        return Memory(self, kind, address, stride)

    def variable(self, kind: ir.Type, initial: Any = None) -> Variable:
        variable = Variable(self.scratch(kind, 1))
        if initial is not None:
            variable.set(initial)
        return variable

    def cast(self, value: Any, kind: ir.Type) -> Value:
        self._cut_long_block()  # here, because nearly every instruction casts its operands
        builder = self.builder
        element = getattr(kind, "element", kind)
        if not isinstance(value, Value):
            text = f"0x{struct.pack('>d', value).hex()}" if element is REAL else str(int(value))
            return Value(self, _Literal(kind, text if kind is element else f"splat ({element} {text})"))
        if value.kind is kind:
            return value
        if kind is not element and not _is_wide(value):
            first = builder.insert_element(kind(ir.Undefined), self.cast(value, element).llvm, _INDEX(0))
            return Value(self, builder.shuffle_vector(first, first, _FIRST_LANE))
        if element is FLAG:
            return value != 0
        if value.kind in (FLAG, MASK):
            return Value(self, builder.select(value.llvm, self.cast(1, kind).llvm, self.cast(0, kind).llvm))
        return Value(self, (builder.sitofp if element is REAL else builder.fptosi)(value.llvm, kind))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(self.cast(condition, FLAG).llvm):
            yield

    @contextmanager
    def either(self, condition: Value) -> Iterator[tuple[Any, Any]]:
        """Gives two context managers: for the true case, and for the false one."""
        with self.builder.if_else(self.cast(condition, FLAG).llvm) as branches:
            yield branches

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop. Gives a function that leaves it if its argument is true."""
        builder = self.builder
        top, done = builder.append_basic_block(), builder.append_basic_block()

        def leave_if(condition: Value) -> None:
            rest = builder.append_basic_block()
            builder.cbranch(self.cast(condition, FLAG).llvm, done, rest)
            builder.position_at_end(rest)

        builder.branch(top)
        builder.position_at_end(top)
        yield leave_if
        builder.branch(top)
        builder.position_at_end(done)

    @contextmanager
    def count(self, start: Any, stop: Any, counter: Variable | None = None) -> Iterator[Value]:
        """A loop over range(start, stop)."""
        counter = self.variable(INT) if counter is None else counter
        counter.set(start)
        with self.loop() as leave_if:
            index = counter.get()
            leave_if(index >= stop)
            yield index
            counter.set(index + 1)
