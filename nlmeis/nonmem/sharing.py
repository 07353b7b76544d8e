"""Observations that share their epsilons, as those of one L2 record do."""

import numpy as np

from ..model.blocks import DV, column
from ..model.expression import ZERO, Expr, expression
from ..model.memory import previous
from .algebra import make
from .parameters import Parameters
from .sheet import Sheet
from .syntax import Line

MAX_RECORD = 6  # observations


class Sharing:
    """`item` numbers the records, and `normal` is the condition of the rows whose Y has epsilons.

    `rows` is that of the rows which depend on each other, and is 0 if a record's errors are independent.
    """

    def __init__(
        self, sheet: Sheet, item: Expr, normal: Expr, y: Expr, parameters: Parameters, line: Line
    ) -> None:
        self.parameters, self.rows, self.depth = parameters, ZERO, 0
        self.record = np.cumsum(sheet.first | (np.diff(sheet.values(item), prepend=0) != 0))
        rows = sheet.rows(normal)
        sizes = np.bincount(self.record, rows).astype(int)[self.record]
        if sizes.max() < 2:
            return
        reach, linked = sheet.reach([(y, rows)]), 1 * (parameters.sigma_matrix() != 0)
        acts = (
            np.array([reach.get(x.node, False) & rows for x in parameters.epsilons]).reshape(-1, len(rows)).T
        )
        counts = np.add.reduceat(1 * acts, np.flatnonzero(np.diff(self.record, prepend=0)))[self.record - 1]
        if not ((counts - acts) @ linked * acts).any():
            return
        for row in np.flatnonzero(rows & (sizes > (counts > 0) @ linked.diagonal())):
            raise line.error(
                f"The record of row {row + 1} has more observations than epsilons, so their errors would "
                "determine each other."
            )
        if sizes.max() > MAX_RECORD:
            raise line.error(f"A record has more than {MAX_RECORD} observations, the limit.")
        self.rows, self.depth = normal, sizes.max() - 1
        same = sheet.add("RECORD_BEFORE", item, lagged=True) == item
        earlier = sheet.unused("EARLIER_IN_RECORD")
        sheet.compute({earlier: same * column(earlier) + normal}, lagged=True)
        sheet.compute({earlier: same * column(earlier)})
        self.earlier = column(earlier)

    def given_earlier(self, mean: Expr, slopes: list[Expr]) -> tuple[Expr, Expr]:
        """A row's mean and sd, given the record's earlier rows, by Cholesky's method."""
        used = [k for k, slope in enumerate(slopes) if slope is not ZERO]
        rows = [[DV - mean, *(slopes[k] for k in used)]]
        for _ in range(self.depth):
            rows.append([x if x.op == "const" else previous(x) for x in rows[-1]])
        # Rows of another record stand in as independent ones, with a residual of 0.
        inside = [expression(1), *(self.earlier >= back for back in range(1, len(rows)))][::-1]
        rows = [[make("where", ok, x, 0) for x in row] for ok, row in zip(inside, rows[::-1], strict=True)]

        def covariance(a: list[Expr], b: list[Expr]) -> Expr:
            return _dot(a[1:], [_dot([self.parameters.sigma(j, k) for k in used], b[1:]) for j in used])

        factor: list[list[Expr]] = []
        whitened: list[Expr] = []
        for ok, row in zip(inside, rows, strict=True):
            own: list[Expr] = []
            for other, above in zip(rows, factor, strict=False):
                own.append((covariance(row, other) - _dot(own, above)) / above[-1])
            shift, sd = _dot(own, whitened), make("sqrt", covariance(row, row) - _dot(own, own))
            factor.append([*own, make("where", ok, sd, 1)])
            whitened.append((row[0] - shift) / factor[-1][-1])
        return mean + shift, sd


def _dot(a: list[Expr], b: list[Expr]) -> Expr:
    return sum((make("mul", x, y) for x, y in zip(a, b, strict=False)), ZERO)
