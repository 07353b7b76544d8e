"""The observations as they are, subject by subject."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from ...data import Reading, cells, read_data
from ...data.names import DOSING, standard_name
from ...errors import DataError, ModelError
from ...model.blocks import effect, last_dose, param, time
from ...model.distributions import Normal
from ...model.specification import Specification
from ..checking.bins import spread_out
from ..checking.predictive import NUMBER, positions
from ..checking.strata import stratified
from ..fitted import Fitted
from ..labels import Labels, Texts
from ..predicting.published import Published
from .canvas import BLUE, INK, ORANGE, Picture, axis, dots, finish, logarithmic, panels, plain, spans_decades

_MARKERS = ((1, "v", "below this limit"), (-1, "^", "above this limit"))
_PASSED_OVER = ("DVID", "CMT", "RATE", "DUR")  # a table says these to a model, and there is none
_MOST_ENDPOINTS = 12


def of_table(
    data: Any,
    endpoint: Any,
    x: Any,
    by: Any,
    log: bool | None,
    ax: Any,
    labels: Texts,
    units: Texts,
    reading: dict[str, Any],
) -> Picture:
    fitted, headers = _read(
        data, x == "TAD", replace(Reading(**reading), strict=reading.get("strict", False))
    )
    kinds = {None: fitted.scored}
    for header in (headers[name] for name in ("CMT", "DVID") if name in headers):
        values = fitted.covariate(header).iloc[fitted.scored]
        if values.nunique() > 1:
            column, groups = header, values.groupby(values, dropna=False).indices
            kinds = {_plain(key): fitted.scored[rows] for key, rows in groups.items()}
    if endpoint is not None and endpoint not in kinds:
        raise ModelError(f"No observation has the endpoint {endpoint!r}. The endpoints are: {list(kinds)}.")
    if len(kinds) > _MOST_ENDPOINTS and endpoint is None:
        raise DataError(f"Column {column} gives {len(kinds):,} endpoints. Choose one with endpoint=.")
    chosen = {key: rows for key, rows in kinds.items() if endpoint in (None, key)}
    titles = {key: "" if key is None else f"{column} = {key}" for key in chosen}
    return observations(
        fitted, chosen, titles, x, by, log, ax, Labels(labels, units, fitted.design.events.names)
    )


def _read(data: Any, dosed: bool, options: Reading) -> tuple[Fitted, dict[Any, Any]]:
    """For a model that asks as little of the table as any can. Also the headers of the standard columns."""
    given = {str(standard_name(name)): header for name, header in (options.columns or {}).items()}
    if isinstance(data, str | PathLike):
        data = read_data(data, id_column=given.get("ID") or "ID", encoding=options.encoding)
    present = list(data.columns) if isinstance(data, pd.DataFrame) else []
    headers = {standard_name(header): header for header in present[::-1]} | given
    headers = {name: header for name, header in headers.items() if present.count(header) == 1}
    columns = given | dict.fromkeys(_PASSED_OVER)
    if not dosed and (marks := [headers[name] for name in ("EVID", "AMT") if name in headers]):
        # The doses may be as odd as they like, and time may start again without a reset.
        unscored = np.nan_to_num(cells.numbers(data[marks[0]])[0]) != 0
        data, mdv = data.copy(), headers.get("MDV", "MDV")
        data[mdv] = data[mdv].astype(object).mask(unscored, 1) if "MDV" in headers else 1 * unscored
        columns |= dict.fromkeys((*DOSING, "EVID")) | {"MDV": mdv}
    mean = param("mean", 1.0) + (time if "TIME" in headers else 0) + (last_dose if dosed else 0)
    spec = Specification(Normal(mean + (effect("subject") if "ID" in headers else 0), 1.0))
    return Published(spec, spec.values(), 1, data, **vars(options) | {"columns": columns}), headers


def _plain(key: Any) -> Any:
    return int(key) if isinstance(key, float | np.number) and float(key) % 1 == 0 else key


def observations(
    fitted: Fitted,
    endpoints: Mapping[Any, np.ndarray],
    titles: Mapping[Any, str],
    x: Hashable | None,
    by: Any,
    log: bool | None,
    ax: Any,
    labels: Labels,
) -> Picture:
    """A panel for each stratum of each of `endpoints`, which gives its events."""
    events, stratum = fitted.design.events, np.zeros(len(fitted.design.subject), np.int64)
    every = np.sort(np.concatenate(list(endpoints.values())))
    stratum[every], strata = stratified(fitted, every, by)
    x = x if x is not None else "TIME" if np.ptp(events.time) else NUMBER
    shown = [(key, k) for key, rows in endpoints.items() for k in np.unique(stratum[rows])]
    count = len(shown)
    columns = len(strata) if 1 < len(strata) <= 4 and len(endpoints) > 1 else 2 if count in (2, 4) else 3
    figure, axes = panels(
        count, columns, *((7.0, 4.2) if count == 1 else (4.6, 3.3) if columns == 2 else (3.3, 2.7)), ax=ax
    )
    restarts = np.cumsum(events.reset | (events.dose & (x == "TAD")))
    for key, unordered in endpoints.items():
        rows = unordered[np.lexsort((events.row[unordered], fitted.design.subject[unordered]))]
        # A line joins a subject's observations until time starts again, and against TAD until the next dose.
        ends = np.diff([fitted.design.subject[rows], restarts[rows]]).any(axis=0) | (
            np.diff(events.time[rows]) < 0
        )
        stretch = np.append(0, np.cumsum(ends))
        own = [(k, panel) for (name, k), panel in zip(shown, axes, strict=True) if name is key]
        position = positions(fitted, rows, "PRED_data" if x == "PRED" else x)
        logged = spans_decades(events.dv[rows]) if log is None else log
        for k, panel in own:
            inside = stratum[rows] == k
            _lines(
                panel,
                position[inside],
                events.dv[rows[inside]],
                events.cens[rows[inside]],
                stretch[inside],
            )
            panel.set(xlabel=axis(labels, x), ylabel=axis(labels, "DV", key))
            subjects = len(np.unique(fitted.design.subject[rows[inside]]))
            parts = [titles[key], strata[k] * (by is not None), f"{subjects:,} subject{'s' * (subjects > 1)}"]
            panel.set_title(", ".join(plain(part) for part in parts if part), fontsize=9)
            if panel is not own[0][1]:
                panel.sharex(own[0][1])
                panel.sharey(own[0][1])
        own[0][1].autoscale()
        if logged:
            logarithmic(own[0][1], "y")
    finish(figure, axes, ax, "Observations")
    return figure


def _lines(ax: Any, x: np.ndarray, dv: np.ndarray, cens: np.ndarray, stretch: np.ndarray) -> None:
    order = np.lexsort((x, stretch))
    breaks = np.flatnonzero(np.diff(stretch[order])) + 1
    path = np.insert(np.array([x, dv])[:, order], breaks, np.nan, axis=1)
    crowd = max(len(breaks) / 20, 1.0)
    ax.plot(*path, color=BLUE, linewidth=0.7, alpha=max(0.5 / crowd**0.5, 0.05), rasterized=crowd > 10)
    dots(ax, x[cens == 0], dv[cens == 0], label="observed")
    for side, marker, label in _MARKERS:
        if (cens == side).any():
            ax.plot(x[cens == side], dv[cens == side], marker, color=INK, mfc="none", ms=3.5, label=label)
    if (known := np.isfinite(x)).sum() >= 10 and not cens.any():
        bins = spread_out(x[known], min(known.sum() // 4, 15))
        means = (np.bincount(bins, values[known]) / np.bincount(bins) for values in (x, dv))
        ax.plot(*means, color=ORANGE, linewidth=1.6, label="mean in bins")
