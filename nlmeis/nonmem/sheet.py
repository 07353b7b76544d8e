"""A run's table, with the columns that are computed for its model, and the rows on which values matter."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from ..model.blocks import column
from ..model.expression import Expr, Operand, depending_on, expression, walk
from ..model.functions import PRIMITIVES, evaluate, expand
from .algebra import made_of, make, substitute
from .dataset import subject_starts

_ALL = np.uint64(2**64 - 1)


def values_of(root: Expr, columns: Any, rows: int) -> np.ndarray:
    root = expand([root])[root]
    values = evaluate(walk([root]), lambda node: np.asarray(columns[node.value], float))
    return np.broadcast_to(values[root], rows)


def lagged_values(
    formulas: Mapping[str, Expr],
    columns: Any,
    first: np.ndarray,
    start: Mapping[str, np.ndarray] | None = None,
) -> dict[str, np.ndarray]:
    """Each formula's value on the subject's previous row. `start` has each subject's first, by default 0."""
    expanded = expand(formulas.values())
    roots = [expanded[formula] for formula in formulas.values()]
    moving = depending_on(roots, lambda node: node.op == "column" and node.value in formulas)
    order = walk(roots, stop=lambda node: node not in moving)
    known = {node: values_of(node, columns, len(first)) for node in order if node not in moving}
    # Stand-ins for what is known on all rows, so that it is not computed again for each.
    leaves = {node: Expr("known", value=k) for k, node in enumerate(known)}
    for node in (node for node in order if node in moving):
        leaves[node] = Expr(node.op, tuple(leaves[arg] for arg in node.args), node.value)
    arrays: dict[Any, np.ndarray] = dict(enumerate(known.values()))
    rows, last, order = np.flatnonzero(first), np.append(first[1:], True), [leaves[node] for node in order]
    for name in formulas:
        arrays[name] = np.zeros(len(first))
        arrays[name][rows] = 0 if start is None else start[name]
    while len(rows := rows[~last[rows]]):  # the same row of all subjects at once
        values = evaluate(order, lambda node, rows=rows: arrays[node.value][rows])  # type: ignore[misc]
        rows = rows + 1
        for name, root in zip(formulas, roots, strict=True):
            arrays[name][rows] = values[leaves[root]]
    return {name: arrays[name] for name in formulas}


def computed(data: pd.DataFrame, columns: Mapping[str, Operand], lagged: bool = False) -> pd.DataFrame:
    """Add columns that are expressions of the others.

    Parameters
    ----------
    data : DataFrame
    columns : dict of expressions
    lagged : bool
        Take each value from the subject's previous row, and 0 on its first. The expressions may then read
        the new columns too.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> doses_before = nl.column("DOSES") + (nl.column("AMT") > 0)
    >>> data = nl.nonmem.computed(data, {"DOSES": doses_before}, lagged=True)
    """
    formulas = {name: expression(formula) for name, formula in columns.items()}
    if lagged:
        new = lagged_values(formulas, data, subject_starts(data))
    else:
        new = {name: values_of(formula, data, len(data)) for name, formula in formulas.items()}
    # A value that cannot be computed stays unusable, where NaN would be filled in as a gap.
    return data.assign(**{name: np.where(np.isnan(x), np.inf, x) for name, x in new.items()})


class Sheet:
    """`steps` lists the calls of `computed` that lead from the data set to `frame`."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.everywhere = frame, np.ones(len(frame), bool)
        self.steps: list[tuple[dict[str, Expr], bool]] = []

    def __contains__(self, name: str) -> bool:
        return name in self.frame

    def item(self, name: str) -> Expr:
        """A data item, which is 0 if the table lacks it."""
        return column(name) if name in self else expression(0)

    def values(self, root: Expr) -> np.ndarray:
        return values_of(root, self.frame, len(self.frame))

    def rows(self, condition: Expr) -> np.ndarray:
        return self.values(condition) != 0

    @cached_property
    def first(self) -> np.ndarray:
        return subject_starts(self.frame)

    def unused(self, name: str, taken: Iterable[str] = ()) -> str:
        names = (name + f"_{k}" * (k > 1) for k in count(1))
        return next(name for name in names if name not in self and name not in taken)

    def compute(self, formulas: dict[str, Expr], lagged: bool = False) -> None:
        self.steps.append((substitute(formulas, {}), lagged))
        self.frame = computed(self.frame, *self.steps[-1])

    def add(self, name: str, formula: Expr, lagged: bool = False) -> Expr:
        self.compute({(name := self.unused(name)): formula}, lagged)
        return column(name)

    def change(self, name: str, formula: Expr) -> dict[Expr, Expr]:
        """Give an item new values. The result says where its old ones are."""
        if name not in self:
            self.add(name, formula)
        if (self.values(formula) == self.frame[name]).all():
            return {}
        self.compute({(old := self.unused(f"{name}_GIVEN")): column(name), name: formula})
        return {column(name): column(old)}

    @cached_property
    def newind(self) -> Expr:
        """0 on the table's first row, 1 on another subject's first, and otherwise 2."""
        new = self.add("NEWIND", expression(2), lagged=True)
        self.compute({new.value: make("maximum", new, column("ID") != float(self.frame["ID"].iloc[0]))})
        return new

    def reach(self, roots: Iterable[tuple[Expr, np.ndarray]]) -> dict[Expr, np.ndarray]:
        """The rows on which each leaf, and each largest expression of the data, acts on one of `roots`.

        Each root comes with the rows on which it is used. A comparison that the data do not settle is tried
        both ways, in 64 random combinations, which are the bits of one number for each row.
        """
        used: dict[Expr, Any] = {}
        for root, rows in roots:
            used[root] = used.get(root, np.uint64(0)) | rows * _ALL
        of_data, rng = made_of(used, "column"), np.random.default_rng(0)
        order = walk(used, stop=of_data.__contains__)
        truth: dict[Any, Any] = {}

        def holds(condition: Expr) -> Any:
            for node in walk([condition], stop=lambda n: n in truth or n in of_data or n.op not in _LOGIC):
                if node not in truth:
                    truth[node] = self.rows(node) * _ALL if node in of_data else _guess(node, truth, rng)
            return truth[condition]

        reached = {}
        for node in reversed(order):
            bits = used.pop(node)
            if node in of_data or not node.args:
                reached[node] = np.broadcast_to(bits != 0, len(self.frame))
                continue
            shares = [bits] * len(node.args)
            if node.op == "where":
                shares[1:] = bits & holds(node.args[0]), bits & ~holds(node.args[0])
            elif node.op in ("mul", "and"):  # by an indicator
                pairs = zip(node.args, node.args[::-1], strict=True)
                shares = [bits & holds(b) if b in of_data and a not in of_data else bits for a, b in pairs]
            for arg, share in zip(node.args, shares, strict=True):
                used[arg] = used[arg] | share if arg in used else share
        return reached


_LOGIC = ("and", "or", "not")


def _guess(node: Expr, truth: dict[Any, Any], rng: np.random.Generator) -> Any:
    """Whether a condition holds in each of 64 trials. Opposite comparisons get opposite answers."""
    if node.op in _LOGIC:
        parts = [truth[arg] for arg in node.args]
        if node.op == "not":
            return ~parts[0]
        return parts[0] & parts[1] if node.op == "and" else parts[0] | parts[1]
    if sorted(arg.op for arg in node.args) == ["const", "subpopulation"] and node.op in PRIMITIVES:
        met = evaluate([*node.args, node], lambda mixture: np.arange(64) % (len(mixture.args) + 1) + 1)
        return np.packbits(met[node] != 0).view(np.uint64)[0]
    key = {"le": ("lt", *node.args[::-1]), "ne": ("eq", *node.args)}.get(node.op, (node.op, *node.args))
    bits = truth.setdefault(
        (key[0], *map(id, key[1:])) if node.args else node, rng.integers(_ALL, dtype=np.uint64)
    )
    return ~bits if node.op in ("le", "ne") else bits
