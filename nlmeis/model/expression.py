"""Expressions: nodes that are built with Python's operators and NumPy's functions."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from ..errors import ModelError
from ..listing import Listed
from .graph import Node, depending_on, rewrite, walk
from .notation import formula
from .numpy_calls import from_numpy

__all__ = ["ONE", "ZERO", "Expr", "Operand", "call", "depending_on", "expression", "rewrite", "walk"]


_CONDITIONS = ("lt", "le", "eq", "ne", "matches", "and", "or", "not")


def _binary(op: str, swap: bool = False) -> Any:
    return (lambda a, b: call(op, b, a)) if swap else (lambda a, b: call(op, a, b))


def _comparison(op: str, swap: bool = False) -> Any:
    def compare(a: object, b: object) -> "Expr":
        # Python reads `wt > 70 & (age < 9)` as `wt > (70 & (age < 9))`.
        for side in (a, b):
            joined = isinstance(side, Expr) and side.op in ("and", "or")
            if joined and any(arg.op not in _CONDITIONS for arg in expression(side).args):
                raise ModelError(
                    f"{side!r} is compared as a whole, because & and | bind tighter than a comparison. Put "
                    "each condition in parentheses, as in (WT > 70) & (SEX == 1)."
                )
        return call(op, b, a) if swap else call(op, a, b)

    return compare


def _unary(op: str) -> Any:
    return lambda a: call(op, a)


class Operators:
    """Python's operators and NumPy's functions, as builders of nodes."""

    __slots__ = ()

    def __bool__(self) -> bool:
        raise ModelError(
            "A model expression has no single truth value, so `if`, `and`, `or`, `in` and `max` cannot use "
            "it. Write np.where(condition, a, b), combine conditions in parentheses with & and |, or use "
            "np.maximum and np.isin."
        )

    def __float__(self) -> float:
        raise ModelError(
            "A model expression is not a number. Use NumPy's functions (np.exp, np.floor), not Python's."
        )

    def __round__(self, digits: object = None) -> float:
        return float(self)

    __int__ = __float__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: object) -> "Expr":
        return from_numpy(call, ufunc.__name__ if method == "__call__" else method, inputs, options)

    def __array_function__(self, function: Callable, types: object, args: tuple, options: dict) -> "Expr":
        return from_numpy(call, function.__name__, args, options)

    __hash__ = object.__hash__
    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", swap=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", swap=True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", swap=True)
    __and__, __rand__ = _binary("and"), _binary("and", swap=True)
    __or__, __ror__ = _binary("or"), _binary("or", swap=True)
    __lt__, __gt__ = _comparison("lt"), _comparison("lt", swap=True)
    __le__, __ge__ = _comparison("le"), _comparison("le", swap=True)
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("not")

    def __pos__(self) -> "Expr":
        return expression(self)

    def __xor__(self, other: object) -> NoReturn:
        raise ModelError("In Python, a power is written x**y, not x^y.")

    __rxor__ = __xor__


class Expr(Operators, Node, Listed):
    """One number on each row of a table."""

    __slots__ = ()
    _listed = ("amount",)

    def __repr__(self) -> str:
        return formula(self)

    def amount(self, state: str) -> "Expr":
        """The amount in one state of the `nl.compartments` that this is the concentration of."""
        if self.op != "concentration":
            raise ModelError("Only the direct result of nl.compartments has amounts.")
        prefix, names = self.value.prefix, self.value.states
        name = state if state in names else f"{prefix}{state}"
        if name not in names:
            raise ModelError(f"These compartments have no state {state!r}; they have {', '.join(names)}.")
        return Expr("amount", (self,), name)


class OneState(Operators, tuple):  # type: ignore[misc]
    """What `nl.states` gives for one name: a tuple like any other, which also stands for its only state."""

    __slots__ = ()


Operand = Expr | float


def expression(value: object) -> Expr:
    """`value` as a node."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, OneState):
        return value[0]
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Real | np.bool_) and value == value:
        return Expr("const", value=float(value) + 0.0)
    if value is None or isinstance(value, Real):
        advice = "A model never sees a missing value: gaps in its columns are filled."
    elif isinstance(value, list | tuple) and any(isinstance(item, Expr) for item in value):
        advice = "Use its items one by one, or add them with sum()."
    else:
        advice = 'To use a column of the data, write nl.column("NAME").'
    shown = " ".join(repr(value)[:60].split())
    raise ModelError(
        f"A model is built from numbers and expressions, but got {type(value).__name__} {shown}. {advice}"
    )


ZERO, ONE = expression(0), expression(1)


def call(op: str, *operands: object) -> Expr:
    """Apply an operation, leaving out sums with 0 and products with 1."""
    if op in ("eq", "ne") and any(isinstance(x, str) for x in operands):
        text, other = operands if isinstance(operands[0], str) else operands[::-1]
        if expression(other).op != "column":
            raise ModelError(f"Only a column can be compared with the text {text!r}.")
        match = Expr("matches", value=(expression(other).value, str(text)))
        return match if op == "eq" else ~match
    args = tuple(map(expression, operands))
    neutral = ZERO if op in ("add", "sub") else ONE if op in ("mul", "div", "pow") else None
    if len(args) == 2 and args[1] is neutral:
        return args[0]
    if op in ("add", "mul") and args[0] is neutral:
        return args[1]
    return Expr(op, args)
