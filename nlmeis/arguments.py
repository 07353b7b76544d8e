"""Checks on the options of calls."""

from math import inf
from numbers import Real
from typing import Any

from .errors import ModelError


def whole_number(name: str, value: Any, least: float = 1, most: float = inf) -> int:
    """`value` as an int. A float such as 1e4 will do."""
    whole = isinstance(value, Real) and value % 1 == 0
    if not (whole and least <= int(value) <= most):
        span = f" from {least:,} to {most:,}" if most < inf else f" of at least {least:,}" * (least > -inf)
        raise ModelError(f"{name} must be a whole number{span}, not {value!r}.")
    return int(value)


def probability(name: str, value: float) -> float:
    if not 0 < value < 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}.")
    return value
