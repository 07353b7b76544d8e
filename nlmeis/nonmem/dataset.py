"""$INPUT and $DATA: a file's rows as NM-TRAN hands them to NONMEM."""

import operator
import re
from collections.abc import Iterable
from io import StringIO
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from ..data.schedule import MAX_EVENTS
from ..errors import DataError
from .clock import DATES, hours, translated
from .records import Option, Problem, number, read_records
from .syntax import Line

MAX_ITEMS, MAX_CONDITIONS = 1000, 500
DOSE_ITEMS = ("AMT", "RATE", "SS", "II", "ADDL")
_REFUSED = ("CALL", "CONT", "RAW_", "MRG_", "RPT_", "REPL_", "XVID1", "XVID2", "XVID3", "XVID4", "XVID5")
RESERVED = ("ID", "L1", "L2", "DV", "MDV", "TIME", "EVID", "CMT", "PCMT", *DOSE_ITEMS, *DATES, *_REFUSED)
_OPTIONS = "IGNORE= ACCEPT= NULL= RECORDS|NRECORDS|RECS|NRECS= LAST20= TRANSLATE= MISDAT= REPL= LRECL="
_PASSED_OVER = "NOWIDE WIDE CHECKOUT|CHECKDATA NOREWIND REWIND NOOPEN BLANKOK NOFDATACSV"

_SEPARATOR = re.compile(r" *[,\t] *| +")
_ITEM = re.compile(r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))(?:[EeDd]([+-]?[0-9]+)|([+-][0-9]+))?")
_CONDITION = re.compile(r"(\w++)\s*+(\.[A-Za-z]{2,3}\.|[=/<>]=|[=<>])?\s*+(\S+)")
_AS_TEXT = {"": True, "=": True, "==": True, ".EQ.": True, "/=": False, ".NE.": False}
_AS_NUMBERS = {".EQN.": "eq", ".NEN.": "ne", ".LT.": "lt", ".LE.": "le", ".GT.": "gt", ".GE.": "ge"}
_AS_NUMBERS |= {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


class Label(NamedTuple):
    name: str  # the reserved one, if it has two
    synonym: str
    dropped: bool
    line: Line
    given: str  # `name`, before L1 has become ID


def read_labels(problem: Problem) -> list[Label]:
    labels: list[Label] = []
    problem.needs("INPUT")
    for option in problem.options("INPUT"):
        given = [name for name in (option.name, option.value.upper()) if name]
        if option.grouped or not all(re.fullmatch(r"[A-Z][A-Z0-9_]*", name) for name in given or [""]):
            raise option.line.error("$INPUT takes labels, such as WT, CONC=DV or DATE=DROP.")
        if len(labels) == MAX_ITEMS:
            raise option.line.error(f"$INPUT has more than {MAX_ITEMS:,} items, the limit.")
        names = [name for name in given if name not in ("DROP", "SKIP")]
        ordered = sorted(names, key=lambda name: name not in RESERVED) or [""]
        labels.append(Label(ordered[0], ordered[-1], names != given, option.line, ordered[0]))
    kept = [label for label in labels if not label.dropped]
    if "L1" in [label.name for label in kept]:  # which then tells the subjects apart, in place of ID
        swap = {"L1": "ID", "ID": "ID_GIVEN"}
        labels = [label._replace(name=swap.get(label.name, label.name)) for label in labels]
    seen: set[str] = set()
    for label in kept:
        if seen & {label.name, label.synonym}:
            raise label.line.error(f"Two items are named {label.synonym}.")
        seen |= {label.name, label.synonym}
    return labels


def data_path(problem: Problem, folder: Path) -> Path:
    """The file that $DATA names, perhaps as Windows would: with backslashes, and in any letter case."""
    record = problem.needs("DATA")
    name = "".join(item.text for item in record.items()[:1])
    path = folder
    try:
        for part in PureWindowsPath(name).parts:
            options = [path / part.replace("\\", "/")]
            if not options[0].exists() and path.is_dir():
                options = [other for other in path.iterdir() if other.name.lower() == part.lower()]
            (path,) = options
        if path.is_file():
            return path
    except (OSError, ValueError):
        pass
    raise DataError(
        *record.head.error(
            f"$DATA names no one file that exists: {name}. Pass data=, or name it after the control stream."
        ).args
    )


def as_text(frame: pd.DataFrame, problem: Problem) -> StringIO:
    """A DataFrame as the file that it stands for."""
    places = {str(name).upper(): place for place, name in enumerate(frame.columns)}
    wanted = {place: label for place, label in enumerate(read_labels(problem)) if not label.dropped}
    met = {place: places.get(label.synonym, places.get(label.name)) for place, label in wanted.items()}
    for place, label in wanted.items():
        if None not in met.values() and met[place] != place:
            raise DataError(
                f"$INPUT takes columns by position, and {label.synonym} is number {place + 1}. The DataFrame "
                "has it elsewhere. Put its columns in the order of $INPUT, or rename them."
            )
    cells = frame.map(lambda x: "" if pd.isna(x) else re.sub(r"[\s,]", "_", str(x).removesuffix(".0")))
    return StringIO("".join(",".join(row) + "\n" for row in cells.to_numpy()))


def read_dataset(source: str | PathLike | TextIO, records: str) -> pd.DataFrame:
    """Read a data file as NONMEM does.

    Parameters
    ----------
    source : path or open text file
        It stands in for the file that `$DATA` names.
    records : str
        The `$INPUT` and `$DATA` records.

    Returns
    -------
    DataFrame
        The rows that are kept, as numbers, under the reserved name of each item that has two.

    Examples
    --------
    >>> data = nl.nonmem.read_dataset("study.csv", "$INPUT ID TIME CONC=DV \\n $DATA study.csv IGNORE=@")
    """
    return dataset(Problem(1, read_records("$PROBLEM\n" + records, "records")), source)


def dataset(problem: Problem, source: str | PathLike | TextIO) -> pd.DataFrame:
    if isinstance(source, str | PathLike):
        # An item that is used is a number, so the encoding of the others does not matter.
        with open(source, encoding="utf-8-sig", errors="replace") as file:
            return dataset(problem, file)
    labels = read_labels(problem)
    problem.needs("DATA")
    options = [
        option
        for position, record in enumerate(problem.all("DATA"))
        for option in record.options(f"{_OPTIONS} {_PASSED_OVER}", skip=not position)
    ]
    for option in options:
        if option.name not in ("", *re.findall(r"\w+", f"{_OPTIONS} {_PASSED_OVER}")):
            raise option.line.unsupported(f"The option {option.name} of $DATA")
    rows = _Rows(source, labels, options)
    rows.filter(options)
    frame = rows.numbers({option.name: option for option in options})
    for option in options:
        if option.name == "MISDAT":
            frame = frame.replace(number(option.value, option.line), 0.0)
    for label in labels:
        if label.name in _REFUSED and not label.dropped and frame[label.name].any():
            raise label.line.unsupported(f"The data item {label.name}")
    if "ID" in frame and frame["ID"][subject_starts(frame)].duplicated().any():
        frame = frame.assign(ID_GIVEN=frame["ID"], ID=subject_starts(frame).cumsum())
    for option in options:
        if option.name == "REPL":
            frame = repeated(frame, option)
    whole = (frame % 1 == 0).all() & (frame.abs() < 2**53).all() & ~frame.columns.isin(["TIME", "DV"])
    return frame.astype(dict.fromkeys(frame.columns[whole], np.int64))


def subject_starts(frame: pd.DataFrame) -> np.ndarray:
    ids = frame["ID"].to_numpy() if "ID" in frame else np.zeros(len(frame))
    return np.append(True, ids[1:] != ids[:-1])


def repeated(frame: pd.DataFrame, times: Option) -> pd.DataFrame:
    """Copies of all subjects, with new IDs."""
    count = times.whole(MAX_EVENTS // len(frame))
    if count < 2:
        return frame
    copies = frame.iloc[np.tile(np.arange(len(frame)), count)].reset_index(drop=True)
    return copies.assign(ID=np.tile(subject_starts(frame), count).cumsum())


class _Rows:
    """The items as text, indexed by their lines in the file."""

    def __init__(self, file: TextIO, labels: list[Label], options: list[Option]) -> None:
        self.labels, self.path = labels, getattr(file, "name", "The table")
        marks = [option.value for option in options if option.name == "IGNORE" and not option.grouped]
        if any(len(mark) != 1 for mark in marks):
            raise options[0].line.error("IGNORE takes one character, or conditions in parentheses.")
        comment = re.compile("|".join(r"\s*[A-Za-z@#]" if m == "@" else re.escape(m) for m in marks or "#"))
        columns = next((_fixed_columns(option) for option in options if not option.name), None)
        rows = {}
        for position, line in enumerate(file, 1):
            if line.strip(" \t\r\n\x1a") and not comment.match(line):
                cells = _cut(line, columns) if columns else _SEPARATOR.split(line.strip(" \r\n"), len(labels))
                rows[position] = cells[: len(labels)] + [""] * (len(labels) - len(cells))
        self.cells = pd.DataFrame(list(rows.values()), list(rows), range(len(labels)), object)

    def _column(self, name: str, line: Line) -> int:
        places = [k for k, label in enumerate(self.labels) if name.upper() in (label.name, label.synonym)]
        if not places:
            raise line.error(f"$INPUT has no item {name}.")
        return min(places, key=lambda k: self.labels[k].dropped)

    def _numbers(self, place: int, cells: pd.Series) -> pd.Series:
        return self._checked(place, cells.map({text: _number(text) for text in cells.unique()}).astype(float))

    def _checked(self, place: int, values: pd.Series) -> pd.Series:
        for line in values.index[~np.isfinite(values)]:
            raise DataError(
                f"{self.path}, line {line}, item {place + 1} ({self.labels[place].synonym}): "
                f"{self.cells[place][line][:20]!r} cannot be read. $DATA skips a header with IGNORE=@, and "
                "$INPUT skips an item with =DROP."
            )
        return values

    def filter(self, options: list[Option]) -> None:
        for option in options:
            if option.name == "RECORDS" and option.value[:1].isdigit():
                self.cells = self.cells[: option.whole()]
            elif option.name == "RECORDS":
                subject = option.value.upper() in ("IR", "INDREC", "INDIVIDUALRECORD")
                cells = self.cells[self._column("ID" if subject else option.value, option.line)]
                self.cells = self.cells[(cells != cells.shift()).cumsum() == 1]
        for kind in ("IGNORE", "ACCEPT"):
            lists = [option for option in options if option.name == kind and option.grouped]
            if sum(option.value.count(",") + 1 for option in lists) > MAX_CONDITIONS:
                raise lists[0].line.error(f"{kind} has more than {MAX_CONDITIONS} conditions, the limit.")
            unmet = self.cells  # a row that has met one condition may hold anything in its other items
            for option in lists:
                for condition in filter(None, map(str.strip, option.value.split(","))):
                    unmet = unmet[~self._meets(unmet, condition, option.line)]
            self.cells = self.cells.drop(unmet.index) if kind == "ACCEPT" and lists else unmet
        if self.cells.empty:
            raise DataError(f"{self.path} has no row that $DATA keeps.")

    def _meets(self, rows: pd.DataFrame, condition: str, line: Line) -> pd.Series:
        match = _CONDITION.fullmatch(condition)
        if not match or (sign := (match[2] or "").upper()) not in (*_AS_TEXT, *_AS_NUMBERS):
            raise line.error(f"{condition[:30]!r} is not a condition, such as DOSE.GT.10.")
        place, value = self._column(match[1], line), match[3].strip("'\"")
        if sign in _AS_TEXT:
            return (rows[place] == value) == _AS_TEXT[sign]
        return getattr(operator, _AS_NUMBERS[sign])(self._numbers(place, rows[place]), number(value, line))

    def numbers(self, options: dict[str, Option]) -> pd.DataFrame:
        cells = self.cells
        if "NULL" in options:
            cells = cells.mask(cells.isin(["", "."]), options["NULL"].value)
        places = {label.name: k for k, label in enumerate(self.labels) if not label.dropped}
        dates = {label.name: k for k, label in enumerate(self.labels) if label.name in DATES}
        clocks = [name for name in ("TIME", "II") if name in places and _has_colon(cells[places[name]])]
        frame = pd.DataFrame(
            {
                name: self._checked(k, cells[k].map(_hours)) if name in clocks else self._numbers(k, cells[k])
                for name, k in places.items()
                if name not in DATES
            },
            cells.index,
        )
        if "TIME" in frame and (dates or "TIME" in clocks):
            for name, k in list(dates.items())[:1]:
                frame["TIME"] += self._checked(k, hours(cells[k], name, options.get("LAST20")))
            opens = subject_starts(frame) | np.isin(frame.get("EVID", 0), (3, 4))
            origin = frame["TIME"].groupby(opens.cumsum()).transform("first")
            frame["TIME"] = (frame["TIME"] - origin).round(2)
        if "II" in clocks:
            frame["II"] = frame["II"].round(2)
        return translated(frame, options.get("TRANSLATE")).reset_index(drop=True)


def _has_colon(cells: Iterable[str]) -> bool:
    return any(":" in text for text in cells)


def _number(text: str) -> float:
    """As Fortran reads it: 2-1 is 0.2, and nothing is 0."""
    if text in ("", ".", "+", "-"):
        return 0.0
    match = _ITEM.fullmatch(text)
    return float(f"{match[1]}e{match[2] or match[3] or 0}") if match else np.nan


def _hours(text: str) -> float:
    return sum(_number(part) / 60**place for place, part in enumerate(text.split(":", 2)))


def _fixed_columns(option: Option) -> list[tuple[int, int, int]]:
    """The start, end and decimals of each field of a Fortran format, such as 2(F8.2,1X),3E12.4."""
    text, columns, at = "".join(option.value.upper().split()), [], 0
    while len(text) < 10_000 and (group := re.search(r"(\d{0,3})\(([^()]*)\)", text)):
        text = text[: group.start()] + ",".join([group[2]] * int(group[1] or 1)) + text[group.end() :]
    for code in text.split(","):
        match = re.fullmatch(r"(\d{0,3})(?:X|[FED](\d{1,3})\.(\d{1,2}))", code)
        if not match or at > 100_000:
            raise option.line.unsupported(f"The format code {code[:20]}")
        for _ in range(int(match[1] or 1)):
            columns += [(at, at + int(match[2]), int(match[3]))] if match[2] else []
            at += int(match[2] or 1)
    return columns


def _cut(line: str, columns: list[tuple[int, int, int]]) -> list[str]:
    cells = [(line[start:end].strip(), decimals) for start, end, decimals in columns]
    return [f"{cell}e-{decimals}" if cell.lstrip("+-").isdigit() else cell for cell, decimals in cells]
