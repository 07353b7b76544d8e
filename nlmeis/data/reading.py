"""From a text file, a workbook or a SAS transport file to a DataFrame."""

import csv
import datetime
import os
import re
import zipfile
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import DataError
from .cells import NUMBER
from .names import fold, standard_name
from .spelling import typed_columns

SKIPPED = "nlmeis_notes"  # the key in DataFrame.attrs that counts what the reader skipped or padded

# Tried in this order: commas may be decimal marks between tabs or semicolons, and spaces may pad any of them.
_DELIMITERS = "\t;,| "
_HEADER_WITHIN = 100  # lines
_TABLE_NUMBER = re.compile(r"\s*TABLE NO\.\s*(\d+)")
_NO_HEADER = (
    f"found no header line with column names, such as ID,TIME,DV, above rows of data in the first "
    f"{_HEADER_WITHIN} lines."
)

Rows = list[list[str]]


def read_data(path: str | os.PathLike[str], *, id_column: Hashable = "ID") -> pd.DataFrame:
    """Read a table from delimited UTF-8 text, an Excel workbook (.xlsx) or a SAS transport file (.xpt).

    Fields may be separated by commas, semicolons, tabs or spaces, and numbers may have decimal commas.
    Titles above the header, blank rows and lines that start with # are skipped. `.`, `NA` and empty cells
    are missing.
    `id_column` stays text if numbers would merge two of its values, such as 1.1 and 1.10.
    """
    path = Path(path).expanduser()
    try:
        if path.suffix.lower() == ".xpt":
            return _read_transport(path)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _read_workbook(path, id_column)
        return _read_text(path, id_column)
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: this is not UTF-8 text. Save it as UTF-8 CSV, .xlsx or .xpt.") from error
    except (DataError, csv.Error) as error:
        raise DataError(f"{path}: {error}") from None


def _read_transport(path: Path) -> pd.DataFrame:
    # Not pandas.read_sas, which reads 0 as 5.4e-79 and so would turn every observation into a dose.
    import pyreadstat

    # The format has no row count, so a file that was cut short would read as a smaller study.
    if path.stat().st_size % 80:
        raise DataError("this is not a readable SAS transport file (it does not end on a whole record).")
    with path.open("rb") as file:
        try:
            return pyreadstat.read_xport(file)[0]
        except pyreadstat.ReadstatError as error:
            raise DataError(f"this is not a readable SAS transport file ({error}).") from error


def _read_workbook(path: Path, id_column: Hashable) -> pd.DataFrame:
    try:
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise DataError(f"this is not a readable Excel workbook ({error}).") from error
    tables = {}
    for name, sheet in sheets.items():
        rows = [[_cell_text(cell) for cell in row] for row in sheet.to_numpy().tolist()]
        if (header := _find_header(rows[:_HEADER_WITHIN])) is not None:
            tables[name] = rows, header
    if not tables:
        raise DataError(_NO_HEADER)
    # A sheet that describes the columns may name ID too, but no second standard column beside it.
    ranks = {
        name: (fold(id_column) in map(fold, rows[at]), _standard_count(rows[at]) > 1)
        for name, (rows, at) in tables.items()
    }
    tables = {name: table for name, table in tables.items() if ranks[name] == max(ranks.values())}
    if len(tables) > 1:
        raise DataError(
            f"sheets {', '.join(map(repr, tables))} each hold a table. Choose one with pandas.read_excel."
        )
    [(rows, header)] = tables.values()
    return _assemble(rows[header], enumerate(rows[header + 1 :], header + 2), "", id_column, Counter())


def _cell_text(cell: object) -> str:
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(int(cell) if isinstance(cell, bool) else cell).strip()


def _read_text(path: Path, id_column: Hashable) -> pd.DataFrame:
    lines = path.read_text(encoding="utf-8-sig").rstrip("\x1a").split("\n")
    readings = []
    for delimiter in _DELIMITERS:
        top = [next(_split([line], delimiter))[1] for line in lines[:_HEADER_WITHIN]]
        if (header := _find_header(top)) is not None:
            readings.append((top[header], header, delimiter))
    if not readings:
        raise DataError(_NO_HEADER)
    # Split at its decimal commas, a row of data between spaces can pass for a header, but not a standard one.
    names, header, delimiter = max(readings, key=lambda reading: _standard_count(reading[0]) > 1)

    notes: Counter[str] = Counter()
    body = lines[header + 1 :]
    # If every row starts with #, that is how the IDs are written.
    has_comments = any(line.strip() and not line.lstrip().startswith("#") for line in body)
    tables = {title[1] for line in lines if (title := _TABLE_NUMBER.match(line))}
    if len(tables) > 1:
        raise DataError(f"this file holds {len(tables)} NONMEM tables. Put each in a file of its own.")
    for index, line in enumerate(body):
        if line == lines[header] or _TABLE_NUMBER.match(line):
            body[index] = ""
        elif has_comments and line.lstrip().startswith("#") and not line.lstrip().startswith("#N/A"):
            body[index] = ""
            notes["lines skipped that start with #"] += 1
    return _assemble(names, _split(body, delimiter, header + 2), delimiter, id_column, notes)


def _split(lines: list[str], delimiter: str, first_number: int = 1) -> Iterator[tuple[int, list[str]]]:
    """The fields of each row, after the number of the line on which it starts."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    done = 0
    for row in reader:
        # A quoted remark may hold line breaks, but a line in it with a row's worth of fields is a lost row.
        if reader.line_num > done + 1 and any(
            line.count(delimiter) >= len(row) - 1 for field in row for line in field.split("\n")[1:]
        ):
            raise DataError(f"line {first_number + done} opens a quotation mark and does not close it.")
        yield first_number + done, [field.strip() for field in row]
        done = reader.line_num


def _standard_count(row: list[str]) -> int:
    return len({standard_name(cell) for cell in row} - {None})


def _find_header(rows: Rows) -> int | None:
    """The index of the row that best names the columns of the rows below it."""
    numeric = [sum(bool(NUMBER.fullmatch(cell.replace(",", "."))) for cell in row) for row in rows]
    widths = Counter(len(row) for row in rows if any(row))
    scores = {}
    for index, row in enumerate(rows):
        widths -= Counter([len(row)] if any(row) else [])
        words = sum(map(bool, row)) - numeric[index]
        if words < 2:
            continue
        standard = _standard_count(row)
        width = widths.most_common(1)[0][0] if widths else len(row)
        if width >= 2 and (standard >= 2 or (widths and not numeric[index])):
            scores[index] = (standard, len(row) == width, words, -index)
    if not scores:
        return None
    header = max(scores, key=scores.__getitem__)
    # Whatever stands above the header is skipped, so it must not be data.
    is_data = any(2 * numeric[index] > len(rows[header]) for index in range(header))
    return None if is_data else header


def _assemble(
    header: list[str],
    lines: Iterable[tuple[int, list[str]]],
    delimiter: str,
    id_column: Hashable,
    notes: Counter[str],
) -> pd.DataFrame:
    if header[0] == "#" and delimiter == " ":
        header = header[1:]
    width = len(header)
    named = max(index for index, name in enumerate(header) if name) + 1
    rows: Rows = []
    numbers = []
    for number, row in lines:
        if not any(row):
            continue
        # Between spaces an empty field leaves no trace, so nothing says which one a short row lacks.
        if any(row[width:]) or (len(row) < width and delimiter == " "):
            raise DataError(
                f"line {number} has {len(row)} fields, but the header has {width}. Write . for a missing "
                "value, and quote a value that holds the separator."
                + " From R, write the table with row.names=FALSE."
                * (not rows and len(row) == width + 1)
            )
        if len(row) < named:
            notes["short rows padded with missing values"] += 1
        rows.append(row if len(row) == width else (row + [""] * width)[:width])
        numbers.append(number)
    grid = np.array(rows, object).reshape(len(rows), width)
    kept = [index for index, name in enumerate(header) if name or any(grid[:, index])]
    names = [header[index].removeprefix("#").strip() or f"Unnamed: {index}" for index in kept]
    is_id = [fold(name) == fold(id_column) for name in names]
    frame = pd.DataFrame(dict(enumerate(typed_columns(grid[:, kept], names, is_id, numbers, delimiter))))
    frame.columns = pd.Index(names)
    if notes:
        frame.attrs[SKIPPED] = dict(notes)
    return frame
