"""What every distribution of DV provides."""

from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from math import inf
from typing import ClassVar, Self

import numpy as np

from ...listing import Listed
from ..expression import ONE, Expr, call, expression
from ..functions import (
    UNDEFINED,
    maximum,
    sqrt,
)

# Pairs (value, weight): a row's Fisher information is the sum of weight * grad(value) grad(value)'.
Information = list[tuple[Expr, Expr]]
Arrays = Mapping[str, np.ndarray]
MOST_COUNTS = 1e15  # whole numbers are exact below this

# What an argument must be, by its name. Any other must be finite.
_RANGES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], str]] = {
    "p": (lambda p: (p >= 0) & (p <= 1), "between 0 and 1"),
    "n": (
        lambda n: (n >= 0) & (n <= MOST_COUNTS) & (np.abs(n - np.round(n)) < 1e-9),
        "a whole number, 0 or more",
    ),
    "logit": (lambda x: x == x, "a number"),
    # Before a lag has passed, a concentration is 0 and its log is -inf.
    "mean": (lambda x: x < inf, "a finite number"),
    "median": (lambda x: (x > -1e-6) & (x < inf), "0 or more"),
    "df": (lambda x: (x > 0) & (x < inf), "positive"),
    "dispersion": (lambda x: (x >= 0) & (x < inf), "0 or more"),
}
Requirements = Iterator[tuple[str, np.ndarray, str]]


class Censoring(IntEnum):
    """What a row says about the observation."""

    NONE = 0
    BELOW = 1  # below DV
    ABOVE = 2  # above DV
    BETWEEN = 3  # between DV and LIMIT
    BETWEEN_TRUNCATED = 4  # the same, given that it is on DV's side of LIMIT
    TRUNCATED = 5  # equal to DV, given that it is on DV's side of LIMIT


class Distribution(Listed):
    """The base of the distributions. `arguments` holds every expression that one depends on."""

    _listed = ()

    arguments: dict[str, Expr]
    support: ClassVar[str] = "a finite number"
    spread: ClassVar[tuple[str, ...]] = ()  # the arguments that do not move the centre
    nominal: ClassVar[bool] = False  # whether its `categories` have no order

    def __init__(self, optional: Mapping[str, object] | None = None, **arguments: object) -> None:
        arguments |= {name: value for name, value in (optional or {}).items() if value is not None}
        self.arguments = {name: expression(value) for name, value in arguments.items()}

    @classmethod
    def of(cls, arguments: Mapping[str, Expr]) -> Self:
        """The distribution that has exactly these `arguments`."""
        made = object.__new__(cls)
        made.arguments = dict(arguments)
        return made

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.arguments.items())})"

    @property
    def categories(self) -> range:
        """The values of DV, if they stand for categories that a table may name."""
        return range(0)

    def prediction(self) -> Expr:
        return self.arguments["mean"]

    def variance(self) -> Expr:
        return UNDEFINED

    def log_density(self) -> Expr:
        raise NotImplementedError

    def information(self) -> Information | None:
        return None

    def score(self, censoring: Censoring) -> tuple[Expr, Information | None]:
        """A row's log likelihood and its information."""
        return self.log_density(), self.information()

    def allows(self, dv: np.ndarray) -> np.ndarray:
        return np.isfinite(dv)

    def needed(self) -> dict[str, Expr]:
        """The expressions whose values `quantile` takes."""
        return self.arguments

    def requirements(self, values: Arrays) -> Requirements:
        """For the values of `needed`: a name, where its value is valid, and what it must be."""
        for name, value in values.items():
            holds, rule = _RANGES.get(name.rstrip("0123456789"), (np.isfinite, "a finite number"))
            yield name, holds(value), rule

    def quantile(self, u: np.ndarray, values: Arrays) -> np.ndarray:
        """The DV for each uniform number. Each draw takes one, so that no draw depends on another."""
        raise NotImplementedError


class Count(Distribution):
    """DV is a whole number."""

    support = "a whole number, 0 or more"

    def allows(self, dv: np.ndarray) -> np.ndarray:
        return np.isfinite(dv) & (dv >= 0) & (dv == np.floor(dv))


def bounded(logit: Expr) -> Expr:
    """Finite, so that it has differences."""
    return call("clip", logit, -700, 700)


def as_residual(log_probability: Expr) -> tuple[Expr, Information]:
    """A log probability, with the information that it has as half a squared residual."""
    return log_probability, [(sqrt(maximum(-2 * log_probability, 0)), ONE)]
