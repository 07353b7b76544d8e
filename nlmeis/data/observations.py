"""Which rows are scored, for which endpoint, and how they are censored."""

from dataclasses import dataclass

import numpy as np

from . import cells
from .events import Floats, Ints, Mask, Needs
from .names import fold, standard_name
from .new_tables import refuse_another_endpoint
from .records import Records, compartment_number
from .responses import numbered
from .table import Table, if_unrelated, shown


@dataclass(frozen=True)
class Observations:
    scored: Mask
    endpoint: Ints
    dv: Floats
    cens: Ints
    limit: Floats


def read_observations(table: Table, needs: Needs, records: Records) -> Observations:
    dv, scored = _read_dv(table, needs, records)
    if needs.endpoints[0].key is None:
        _check_single_endpoint(table, needs, scored)
        if table.fitted is not None:
            refuse_another_endpoint(table, table.fitted, scored)
        endpoint = np.zeros(len(table), np.int64)
    else:
        endpoint = _match_endpoints(table, needs, scored)
    # Later rows may read these, so their words are numbered for a prediction too.
    recalled = np.array([needs.ordered and bool(each.categories) for each in needs.endpoints])
    is_text = table.cells("DV")[1] & (needs.needs_dv | recalled[endpoint])
    for index in np.unique(endpoint[scored & is_text & (endpoint >= 0)]):
        rows = scored & (endpoint == index)
        dv[rows] = numbered(table, needs.endpoints[index], rows)
    return Observations(scored, endpoint, dv, *_read_censoring(table, needs, scored, dv))


def check_support(table: Table, needs: Needs, observed: Observations, columns: dict[str, np.ndarray]) -> None:
    """Refuse what an endpoint's distribution cannot give."""
    dv, cens, bound = observed.dv, observed.cens, observed.limit
    has_columns = all(name in columns for name in needs.columns)
    for index, wanted in enumerate(needs.endpoints):
        rows = observed.scored & (observed.endpoint == index) & np.isfinite(dv)
        if has_columns and rows.any():
            outside = rows.copy()
            with np.errstate(all="ignore"):
                allowed = wanted.allows(dv[rows], {name: values[rows] for name, values in columns.items()})
            outside[rows] = np.logical_not(allowed)
            where = "" if wanted.key is None else f"For {needs.by}={shown(wanted.key)}, "
            table.flag(outside, "DV", f"{where}DV must be {wanted.support}.")
        if wanted.counts_events:
            rule = "Time to event takes only CENS=1 with DV=1: an event since the row before."
            table.flag(rows & (cens != 0) & ~((cens == 1) & (dv == 1)), "CENS", rule + if_unrelated("CENS"))
            table.flag(rows & ~np.isnan(bound), "LIMIT", rule)
            table.notes["events known only to lie between two rows"] += int((rows & (cens == 1)).sum())
        elif not wanted.censoring:
            rule = "This row's distribution cannot be censored or truncated."
            table.flag(rows & (cens != 0), "CENS", rule + if_unrelated("CENS"))
            table.flag(rows & ~np.isnan(bound), "LIMIT", rule + if_unrelated("LIMIT"))
        else:
            table.notes["rows censored below DV"] += int((rows & (cens == 1)).sum())
            table.notes["rows censored above DV"] += int((rows & (cens == -1)).sum())


def _read_dv(table: Table, needs: Needs, records: Records) -> tuple[Floats, Mask]:
    dv, is_text = table.cells("DV")
    has_dv = is_text | ~np.isnan(dv)
    mdv = table.numbers("MDV")
    ignored = (mdv == 1) | (mdv == 101)
    wanted = (mdv == 0) | (mdv == 100)
    table.flag(~np.isnan(mdv) & ~ignored & ~wanted, "MDV", "MDV must be 0, 1, 100 or 101.")
    observed = (records.evid == 0) & ~ignored

    if not needs.needs_dv:
        return dv, observed & has_dv if (observed & has_dv).any() else observed
    if "DV" not in table:
        # A new patient may have no sample yet, unless a column that the fit did not have could hold some.
        known = set() if table.fitted is None else set(map(fold, table.fitted.frame.columns))
        if known and (set(map(fold, table.headers)) <= known or not observed.any()):
            return dv, observed & has_dv
        table.lacks("DV", "holds the observations")
        return dv, observed

    remedy = "Give the observation a row of its own"
    rule = f"Only a row with EVID=0 is scored, so this one needs MDV=1. {remedy}, or set MDV=1."
    table.flag((records.evid > 0) & wanted & has_dv, "MDV", rule)
    if "EVID" not in table:
        rule = f"This row is a dose, so its DV would not be scored. {remedy}, or clear DV."
        table.flag(records.dose & np.isnan(mdv) & has_dv & (dv != 0), "DV", rule)
    table.flag(observed & np.isinf(dv), "DV", "DV must be finite.")
    table.doubt_missing_codes(np.where(observed, dv, np.nan), "DV")
    if "CENS" in table:
        rule = "A censored row needs its limit of quantification in DV."
        table.flag(observed & ~has_dv & (np.abs(table.cells("CENS")[0]) == 1), "DV", rule)
    table.notes["missing DVs not scored"] += int((observed & ~has_dv).sum())
    scored = observed & has_dv
    if not scored.any() and table.fitted is None:
        table.complain("No row can be scored: that takes EVID=0, MDV=0 and a value in DV.")
    if not needs.dosed and not table.is_named("AMT") and "EVID" not in table:
        _doubt_dose_rows(table, needs, scored, dv)
    return dv, scored


def _doubt_dose_rows(table: Table, needs: Needs, scored: Mask, dv: Floats) -> None:
    """A model without doses ignores AMT, and so would score the DV of 0 that dose rows often have."""
    read = {table.find(name) for name in needs.columns} | set(table.standard.values())
    for position, header in enumerate(table.headers):
        if standard_name(header) == "AMT" and position not in read:
            given = scored & (table.cells(position)[0] > 0)
            if (dv[given] == 0).all() and (scored & ~given).any():
                rule = "This looks like a dose, but the model has no compartment to receive it. Drop the row."
                table.doubt(given, position, rule + if_unrelated("AMT"))


def _observed_compartments(table: Table, needs: Needs) -> tuple[Ints, list[str]]:
    """CMT as texts, with the states' names turned into their numbers."""
    codes, texts = table.texts("CMT")
    return codes, [_compartment_key(text, needs) for text in texts]


def _compartment_key(text: str, needs: Needs) -> str:
    return cells.canonical(compartment_number(text, needs.states)) or text


def _default_compartment(needs: Needs) -> str:
    """What CMT=0 observes."""
    if "central" in needs.states:
        return str(needs.states.index("central") + 1)
    return "1" if len(needs.states) == 1 else "0"


def _check_single_endpoint(table: Table, needs: Needs, scored: Mask) -> None:
    for name in dict.fromkeys((needs.by, "DVID", "CMT")):
        position = table.find(name) if name not in ("DVID", "CMT") else table.standard.get(name)
        if position is None or not scored.any():
            continue
        if position == table.standard.get("CMT"):
            codes, texts = _observed_compartments(table, needs)
            texts = [_default_compartment(needs) if text == "0" else text.removeprefix("-") for text in texts]
        else:
            codes, texts = table.texts(position)
        first = texts[codes[scored][0]]
        rule = (
            f"Other observations have {shown(first)}, but the model has one distribution. Keep the rows of "
            f'one endpoint, or give the model a dict of distributions with by="{name}".'
        )
        table.flag(scored & np.array([text != first for text in texts])[codes], position, rule)


def _match_endpoints(table: Table, needs: Needs, scored: Mask) -> Ints:
    position = table.find(needs.by)
    if position is None:
        if needs.needs_dv or scored.any():
            table.lacks(needs.by, "says which of the model's endpoints each observation belongs to")
        return np.full(len(table), -1)
    keys = [cells.canonical(endpoint.key) for endpoint in needs.endpoints]
    if position == table.standard.get("CMT"):
        index = {_compartment_key(key, needs): number for number, key in enumerate(keys)}
        index.setdefault("0", index.get(_default_compartment(needs), -1))
        codes, texts = _observed_compartments(table, needs)
        matches = [index.get(text, index.get(text.removeprefix("-"), -1)) for text in texts]
    else:
        index = {key: number for number, key in enumerate(keys)}
        codes, texts = table.texts(position)
        matches = [index.get(text, -1) for text in texts]
    endpoint = np.array(matches)[codes]
    rule = f"The model has no such endpoint: it has {', '.join(map(shown, keys))}."
    table.flag(scored & (endpoint < 0), position, rule)
    return endpoint


def _read_censoring(table: Table, needs: Needs, scored: Mask, dv: Floats) -> tuple[Ints, Floats]:
    limit = table.reading.limit
    if "CENS" not in table and "LIMIT" not in table:
        return np.zeros(len(table), np.int64), np.full(len(table), np.nan)
    checked = scored & needs.needs_dv
    values, is_text = table.cells("CENS")
    censored = np.abs(values) == 1
    rule = "CENS must be 0, 1 (the value is below DV) or -1 (above DV)."
    table.flag(checked & (is_text | (np.abs(values) > 0) & ~censored), "CENS", rule + if_unrelated("CENS"))
    if "CENS" in table and not table.means("CENS"):
        header = table.headers[table.standard["CENS"]]
        rule = (
            "In NONMEM's layout, 1 says that the value lies below DV, but elsewhere it often marks an "
            f'observed event. For the first, pass columns={{"CENS": {header!r}}}.'
        )
        table.doubt(checked & censored, "CENS", rule + if_unrelated("CENS"))
    cens = np.where(scored & censored, values, 0).astype(np.int64)

    bound, is_text = table.cells("LIMIT")
    table.flag(checked & is_text, "LIMIT", "LIMIT must be a number, or missing for no bound.")
    table.flag(checked & (cens == 1) & (bound >= dv), "LIMIT", "With CENS=1, LIMIT must lie below DV.")
    table.flag(checked & (cens == -1) & (bound <= dv), "LIMIT", "With CENS=-1, LIMIT must lie above DV.")
    bounded = scored & np.isfinite(bound)
    if limit is None:
        rule = (
            'LIMIT has two meanings, so choose one. With limit="interval", as in Monolix, a censored value '
            'lies between LIMIT and DV, and LIMIT means nothing on other rows. With limit="truncate", as in '
            "nlmixr2, the distribution is also cut off at LIMIT and rescaled, on every row that has one."
        )
        table.flag(checked & bounded, "LIMIT", rule + if_unrelated("LIMIT"))
    return cens, np.where(bounded & ((cens != 0) | (limit == "truncate")), bound, np.nan)
