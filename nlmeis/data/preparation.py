"""From a table to the events of one model."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError, ModelError
from .censoring import doubt_censoring
from .covariates import read_covariates
from .events import Events, Needs
from .names import fold, standard_name
from .new_tables import NewTable, columns_as_fitted, doubt_another_unit
from .observations import check_support, read_observations
from .options import Reading
from .reading import SKIPPED, read_data
from .records import read_records
from .risk import follow_up, interim_reports
from .rows import drop_ignored_rows, latest, order_rows
from .schedule import MAX_EVENTS, schedule
from .studies import doubt_reused_ids
from .table import Table

_OF_OBSERVATIONS = ("DV", "MDV", "CENS", "LIMIT")


def prepare(data: pd.DataFrame | str | os.PathLike[str] | NewTable, needs: Needs, **options: Any) -> Events:
    """Check a table against a model's needs and pack it, or raise one DataError that lists its problems.

    `options` are the fields of `Reading`.
    """
    reading = Reading(**options)
    own_clocks = reading.clock == "row"
    if own_clocks and (needs.dosed or not any(endpoint.counts_events for endpoint in needs.endpoints)):
        raise ModelError('clock="row" is for time to event, in a model without compartments or doses.')
    table = _open(data, needs, reading)
    drop_ignored_rows(table, needs)
    if not len(table):
        raise DataError("The table has no rows" + (" that count." if len(table.frame) else "."))

    timeline = order_rows(table, needs)
    doubt_reused_ids(table, needs, timeline)
    if table.fitted is not None and needs.uses_time:
        doubt_another_unit(table, table.fitted)
    records = read_records(table, needs)
    observed = read_observations(table, needs, records)
    values, incomplete = read_covariates(table, needs, timeline, records, observed)
    if needs.needs_dv:
        check_support(table, needs, observed, values)
        doubt_censoring(table, needs, timeline, observed)
    entry, implied = follow_up(table, needs, timeline, records, observed)
    table.raise_problems()
    counted = observed.scored & ~interim_reports(table, needs, timeline, observed)

    events = schedule(table, timeline, records, implied)
    source, is_row, time = events.source, events.is_row, events.time
    own_event = np.flatnonzero(is_row)
    first = timeline.first[source] & is_row
    reset, dose = events.reset, events.dose
    amount = records.amount[source] * dose
    last_dose = latest(dose | first | reset)
    from_previous = reading.covariates == "previous" and not own_clocks
    before_row = table.rows[events.following - (~first & from_previous)]
    return Events(
        frame=table.frame,
        names={name: table.headers[position] for name, position in table.standard.items()},
        ids=_ids(table, table.rows[timeline.first]),
        keys=timeline.keys,
        start=np.append(np.flatnonzero(first), len(source)),
        row=table.rows[source],
        origin=own_event[source],
        time=time,
        reset=reset,
        entry=entry[source],
        own_clocks=own_clocks,
        dose=dose,
        state=events.state,
        amount=amount,
        rate=records.rate[source],
        duration=records.duration[source],
        interval=records.interval[source],
        steady=records.steady[source] * is_row,
        switch=events.switch,
        reported=((records.evid == 0) | (records.evid == 2))[source] & is_row,
        scored=observed.scored[source] & is_row,
        counted=counted[source] & is_row,
        endpoint=np.where(incomplete, -1, observed.endpoint)[source],
        dv=observed.dv[source],
        cens=observed.cens[source],
        limit=observed.limit[source],
        truncate=reading.limit == "truncate",
        columns={name: _by_frame_row(table, column) for name, column in values.items()},
        at_row=np.where(is_row, table.rows[source], before_row),
        before_row=before_row,
        dose_time=time[last_dose],
        dose_amount=amount[last_dose],
        notes={note: count for note, count in table.notes.items() if count},
    )


def _open(data: object, needs: Needs, reading: Reading) -> Table:
    data, fitted, own = (
        (data.data, data.fitted, data.columns) if isinstance(data, NewTable) else (data, None, None)
    )
    columns, own = (
        {str(standard_name(name)): header for name, header in (given or {}).items()}
        for given in (reading.columns, own)
    )
    if isinstance(data, str | os.PathLike):
        data = read_data(data, id_column=(columns | own).get("ID") or "ID", encoding=reading.encoding)
    if not isinstance(data, pd.DataFrame):
        raise DataError(f"The data must be a pandas DataFrame or a path, not a {type(data).__name__}.")
    if len(data) > MAX_EVENTS:
        raise DataError(f"The table has {len(data):,} rows, and the limit is {MAX_EVENTS:,}.")
    if fitted is not None:
        columns = columns_as_fitted(data, fitted, columns) | own
    if not needs.needs_dv:
        unused = (*_OF_OBSERVATIONS, *["ID"] * (not needs.needs_id))
        headers = set(map(fold, data.columns))
        columns |= {role: None for role in unused if role in columns and fold(columns[role]) not in headers}
    table = Table(data.copy(), replace(reading, columns=columns), needs.dosed, fitted)
    table.notes.update(data.attrs.get(SKIPPED, {}))
    return table


def _ids(table: Table, rows: np.ndarray) -> pd.Index:
    if "ID" not in table:  # each row stands alone
        return pd.Index(rows + 1, name="ID")
    return pd.Index(table.series("ID").array[rows], name=table.headers[table.standard["ID"]])


def _by_frame_row(table: Table, values: np.ndarray) -> np.ndarray:
    # No event points at a dropped row, so any value will do there; a real one adds no new label.
    spread = np.full(len(table.frame), values[0], values.dtype)
    spread[table.rows] = values
    return spread
