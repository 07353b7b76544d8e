"""A table under inspection: its columns by name, the rows in play, and the problems found so far."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import pandas as pd

from ..errors import DataError
from . import cells
from .events import Events, Floats, Ints, Mask
from .names import DOSING, STANDARD, fold, standard_name, suggestion
from .options import Reading

_PROBLEMS_LISTED = 25
_ROWS_LISTED = 5  # per problem
_COLUMNS_LISTED = 30
_VALUES_LISTED = 10
_TELLTALES = {"DV", "AMT", "EVID", "MDV", "CMT", "DVID", "YTYPE", "ADDL", "OBSERVATION", "CENSORING"}
_CHARACTERS_SHOWN = 40


def shown(value: object) -> str:
    """A cell as an error message quotes it."""
    text = cells.canonical(value) if value is not None and value is not pd.NA else ""
    if not text or value is pd.NaT:
        return "missing"
    if len(text) > _CHARACTERS_SHOWN:
        text = text[:_CHARACTERS_SHOWN] + "..."
    return text if cells.NUMBER.fullmatch(text) else repr(text)


def listed(values: Sequence) -> str:
    return ", ".join(map(shown, values[:_VALUES_LISTED])) + ", ..." * (len(values) > _VALUES_LISTED)


class Table:
    """Every array that goes in or out has one entry for each of `rows`.

    A column is given by its standard name or by its position. A check that fails records its problem and
    lets the work go on with a harmless value, so that the user hears of all problems at once.
    """

    def __init__(self, frame: pd.DataFrame, reading: Reading, dosed: bool, fitted: Events | None) -> None:
        """`reading.columns` has standard names as keys. `fitted` is a fit's table, if this is another."""
        self.frame, self.reading, self.fitted = frame, reading, fitted
        self.headers: list[Hashable] = list(frame.columns)
        self.rows: Ints = np.arange(len(frame))
        self.notes: Counter[str] = Counter()
        self._problems: list[str] = []
        self._blamed: dict[int | str, Mask] = {}
        self._series: dict[int, pd.Series] = {}
        self.standard: dict[str, int] = {}
        self._name_columns(() if dosed else DOSING)

    def _name_columns(self, ordinary: tuple[str, ...]) -> None:
        """The `ordinary` names mean nothing to this model, so only columns= gives them their role."""
        chosen = self.reading.columns or {}
        for name, header in chosen.items():
            if header is not None and (position := self._match(header)) is not None:
                self.standard[name] = position
            elif header is not None:
                self.lacks(header, f"columns= gives for {name}")
        # With the names in doubt, every further message would mislead.
        self.raise_problems()

        # C takes no column away, since any cell can be marked.
        taken = [position for role, position in self.standard.items() if role != "C"]
        candidates: dict[str, list[int]] = {}
        for position, header in enumerate(self.headers):
            role = standard_name(header)
            if role is not None and role not in (*chosen, *ordinary) and position not in taken:
                candidates.setdefault(role, []).append(position)
        for role, positions in candidates.items():
            positions = [p for p in positions if fold(self.headers[p]) == role] or positions
            self.standard[role] = self._only(positions, role)

    def _only(self, positions: list[int], name: object) -> int:
        if len(positions) > 1:
            rivals = " and ".join(repr(self.headers[position]) for position in positions)
            self.complain(f"Columns {rivals} could each be {name}. Drop or rename all but one.")
        return positions[0]

    def _match(self, name: Hashable) -> int | None:
        positions = [p for p, header in enumerate(self.headers) if header == name]
        positions = positions or [p for p, header in enumerate(self.headers) if fold(header) == fold(name)]
        return self._only(positions, repr(name)) if positions else None

    def find(self, name: str) -> int | None:
        """The column that a model means by `name`."""
        standard = self.standard.get(fold(name))
        if standard is not None and (name in STANDARD or name not in self.headers):
            return standard
        return self._match(name)

    def unread(self, spelling: re.Pattern[str], read: tuple[str, ...]) -> list[int]:
        """The columns whose header has this spelling, but that are neither standard nor among `read`."""
        found = [p for p, header in enumerate(self.headers) if spelling.fullmatch(fold(header))]
        taken = {*self.standard.values(), *(map(self.find, read) if found else ())}
        return [position for position in found if position not in taken]

    def is_among(self, standard: str, names: tuple[str, ...]) -> bool:
        """Whether one of a model's names means this standard column."""
        return standard in self and any(self.find(name) == self.standard[standard] for name in names)

    def is_named(self, standard: str) -> bool:
        """Whether columns= says what this standard name stands for."""
        return standard in (self.reading.columns or {})

    def means(self, standard: str) -> bool:
        """Whether a column surely has NONMEM's meaning. Other tables have id, time, date or cens too."""
        spelled = self.headers[self.standard[standard]] == standard and bool(
            {"ID", "TIME"} & set(self.headers)
        )
        return spelled or self.is_named(standard) or bool(_TELLTALES & set(map(fold, self.headers)))

    def __contains__(self, name: str) -> bool:
        return name in self.standard

    def __len__(self) -> int:
        return len(self.rows)

    def series(self, column: str | int) -> pd.Series:
        """A whole column, whatever rows are in play."""
        position = self.standard[column] if isinstance(column, str) else column
        if position not in self._series:
            self._series[position] = self.frame.iloc[:, position]
        return self._series[position]

    def keep(self, selection: Ints | Mask) -> None:
        """Reorder the rows in play, or narrow them."""
        self.rows = self.rows[selection]

    def drop(self, unwanted: Mask, note: str) -> None:
        self.notes[note] += int(unwanted.sum())
        self.keep(~unwanted)

    def cells(self, column: str | int) -> tuple[Floats, Mask]:
        """A column's numbers (NaN if missing, absent or text), and where it holds text."""
        if isinstance(column, str) and column not in self:
            return np.full(len(self), np.nan), np.zeros(len(self), bool)
        values, is_text = cells.numbers(self.series(column))
        return values[self.rows], is_text[self.rows]

    def numbers(self, column: str | int, missing: float = np.nan) -> Floats:
        """A column that must hold finite numbers, where it holds anything."""
        if isinstance(column, str) and column not in self:
            return np.full(len(self), missing)
        values, is_text = self.cells(column)
        self.flag(is_text | np.isinf(values), column, "It must be a finite number.")
        return np.where(np.isfinite(values), values, missing)

    def texts(self, column: str | int) -> tuple[Ints, list[str]]:
        """Each row's index into the column's distinct texts, among which "" stands for a missing cell."""
        codes, texts = cells.distinct(self.series(column))
        return codes[self.rows], texts

    def complain(self, problem: str) -> None:
        if problem not in self._problems:
            self._problems.append(problem)

    def lacks(self, name: Hashable, reason: str) -> None:
        """Record that a column is absent; `reason` completes "which ..."."""
        if any(fold(level) == fold(name) for level in self.frame.index.names):
            remedy = " It is in the index: call reset_index()."
        elif name in STANDARD:
            spare = [header for p, header in enumerate(self.headers) if p not in self.standard.values()]
            remedy = suggestion(name, spare)
            remedy += f' If it has another header, pass columns={{"{name}": header}}.'
        else:
            remedy = suggestion(name, self.headers)
        headers = ", ".join(map(str, self.headers[:_COLUMNS_LISTED]))
        more = ", ..." if len(self.headers) > _COLUMNS_LISTED else ""
        self.complain(
            f"There is no column {name!r}, which {reason}.{remedy} The columns are {headers}{more}."
        )

    def flag(self, wrong: Mask, column: str | int, rule: str | Callable[[int], str]) -> None:
        """Record the rows that break a rule. A callable words the rule for the first of them."""
        if not wrong.any():
            return
        # One problem per cell: later ones would be about the stand-in for its value.
        key = self.standard.get(column, column) if isinstance(column, str) else column
        blamed = self._blamed.setdefault(key, np.zeros(len(self.frame), bool))
        found = np.flatnonzero(wrong & ~blamed[self.rows])
        if not len(found):
            return
        rows = self.rows[found]
        blamed[rows] = True
        if isinstance(key, str):
            subject = f"there is no column {key}"
        else:
            subject = f"column {self.headers[key]} is {shown(self.series(key).iloc[rows[0]])}"
        text = f"{self._place(rows[0])}: {subject}. {rule if isinstance(rule, str) else rule(int(found[0]))}"
        if len(rows) > 1:
            text += " Also " + "; ".join(self._place(row) for row in rows[1:_ROWS_LISTED])
            text += f"; and {len(rows) - _ROWS_LISTED} more." if len(rows) > _ROWS_LISTED else "."
        self.complain(text[0].upper() + text[1:])

    def doubt(self, unclear: Mask, column: str | int, rule: str) -> None:
        """Flag rows that have a second reading, unless strict=False asks for the first."""
        if self.reading.strict:
            self.flag(unclear, column, rule)

    def doubt_missing_codes(self, values: Floats, column: str | int) -> None:
        """NONMEM has no missing value, so its tables often write a number that could not occur."""
        coded = (values == -99) | (values == -999)
        if (values >= 0).any() and not (values[~coded] < 0).any():
            self.doubt(
                coded, column, "No other value is negative, so this looks like a code for missing. Clear it."
            )

    def _place(self, row: int) -> str:
        subject = f"subject {shown(self.series('ID').iloc[row])}, " if "ID" in self else ""
        return f"{subject}row {row + 1} (index {self.frame.index[row : row + 1].tolist()[0]!r})"

    def raise_problems(self) -> None:
        count = len(self._problems)
        if count:
            lines = [f"The table has {count} problem{'s' * (count > 1)} (its first data row is row 1):"]
            lines += [f"- {problem}" for problem in self._problems[:_PROBLEMS_LISTED]]
            if count > _PROBLEMS_LISTED:
                lines.append(f"- and {count - _PROBLEMS_LISTED} more.")
            raise DataError("\n".join(lines))


def if_unrelated(name: str) -> str:
    """The remedy for a column that only happens to have a standard name."""
    return f' If the column means something else, pass columns={{"{name}": None}}.'
