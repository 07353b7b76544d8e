"""The columns that a model reads, with their gaps filled."""

import numpy as np

from . import cells
from .events import Floats, Mask, Needs
from .records import Records
from .rows import Timeline, latest, upcoming
from .table import Table


def read_covariates(
    table: Table, needs: Needs, timeline: Timeline, records: Records
) -> dict[str, np.ndarray]:
    """The columns that could be read, keyed by the model's spelling."""
    # These columns have a meaning of their own for an empty cell, for text or for a clock time.
    interpreted = {
        "TIME": timeline.time,
        "EVID": records.evid,
        "CMT": records.cmt,
        "AMT": records.amount,
        "RATE": records.rate,
        "II": records.interval,
        "ADDL": records.addl,
    }
    roles = {position: name for name, position in table.standard.items()}
    columns: dict[str, np.ndarray] = {}
    for name in needs.columns:
        position = table.find(name)
        if position is None:
            table.lacks(name, "the model reads")
            continue
        if name in table.headers and table.headers[position] != name:
            table.complain(
                f"The model reads {name}, which could be the column with that header or, by columns=, "
                f"{table.headers[position]!r}. Rename one of them."
            )
        role = roles.get(position)
        compared = [text for column, text in needs.compared if column == name]
        if name not in needs.numeric and _is_text(table, position, bool(compared)):
            codes, texts = table.texts(position)
            values = np.array(texts, object)[codes]
            columns[name] = _fill_gaps(table, position, values, codes == texts.index(""), timeline.first)
        elif role in interpreted:
            columns[name] = np.array(interpreted[role], np.float64)
            table.flag(np.isnan(columns[name]), position, "The model needs a number here.")
        elif role in ("SS", "CENS"):
            columns[name] = table.numbers(position, missing=0)
        elif role == "MDV":
            mdv = table.numbers(position)
            columns[name] = np.where(np.isnan(mdv), records.evid != 0, mdv)
        else:
            values = _read_numbers(table, position, name)
            columns[name] = _fill_gaps(table, position, values, np.isnan(values), timeline.first)
        _check_comparisons(table, position, name, compared, columns[name])
    return columns


def _is_text(table: Table, position: int, compared_with_text: bool) -> bool:
    if cells.holds_numbers(table.series(position)):
        return bool(table.series(position).isna().all())  # an empty column arrives as numbers
    if compared_with_text:
        return True
    # Labels such as 01 and 1 stay apart.
    values = [cells.to_number(text) for text in table.texts(position)[1] if text]
    return bool(np.isnan(values).any()) or len(set(values)) < len(values)


def _read_numbers(table: Table, position: int, name: str) -> Floats:
    values, is_text = table.cells(position)
    rule = f'The model computes with it: it must be a number. For text, use nl.column("{name}") == "...".'
    table.flag(is_text, position, rule)
    table.flag(np.isinf(values), position, "It must be finite.")
    return values


def _fill_gaps(table: Table, position: int, values: np.ndarray, gap: Mask, first: Mask) -> np.ndarray:
    """A gap takes the subject's previous value, or else its next."""
    if not gap.any():
        return values
    subject = np.cumsum(first)
    before, after = latest(~gap), upcoming(~gap)
    source = np.where(before >= latest(first), before, np.minimum(after, len(gap) - 1))
    never = gap[source] | (subject[source] != subject)
    table.flag(
        never & first, position, "The model reads this column, but the subject has no value on any row."
    )
    table.notes[f"gaps filled in {table.headers[position]}"] = int(gap.sum())
    return np.where(never, values, values[source])


def _check_comparisons(table: Table, position: int, name: str, texts: list[str], values: np.ndarray) -> None:
    """Refuse a comparison that is false for a reason that the user cannot have meant."""
    for text in texts:
        wanted = cells.canonical(text).casefold()
        start = f"The model compares column {name} with the text {text!r}"
        if values.dtype != object:
            table.complain(f"{start}, but that column holds numbers. Compare it with a number.")
        elif not wanted:
            table.complain(f"{start}, which stands for a missing value. Recode it.")
        else:
            # A model that names both spellings, as of the genotypes Aa and aa, means them to differ.
            near = [value for value in set(values.tolist()) - set(texts) if value.casefold() == wanted]
            rule = f"{start}, which differs only in case or padding. Spell both alike, or recode one."
            table.flag(np.isin(values, near), position, rule)
            if text not in values:  # no error, because a subset or a resample may lack a level
                table.notes[f"rows on which {name} is compared with {text!r}, which it never is"] = len(
                    values
                )
