"""Simulated values written into copies of the table, each of which can be fitted."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..binding.design import Design
from ..data import cells
from ..data.names import fold, suggestion
from ..data.rows import upcoming
from ..errors import DataError, ModelError
from ..model.distributions import Continuous, TimeToEvent
from .events.hazards import Occurrences
from .events.plan import Ending, ahead_of, rows_like, slots
from .predict import side_by_side
from .shown import Shown

# A limit of quantification: a number, a column's name, or a dict of those by endpoint.
Limit = float | str | Mapping[Any, float | str] | None


def refuse_unexplained_limit(design: Design) -> None:
    events = design.events
    if "LIMIT" in events.names:
        limits, _ = cells.numbers(events.frame[events.names["LIMIT"]])
        bounded = events.scored & np.isfinite(limits[events.row])
        if bounded.any():
            raise DataError(
                f"{design.place(int(bounded.argmax()))}: column LIMIT has two meanings; choose one. With "
                'limit="truncate", simulated values stay on the prediction\'s side of it. With '
                'limit="interval" it only bounds censored values, and is cleared.'
            )


class Replicates:
    """With `exact`, each event gets a row of its own. Otherwise it is reported, censored, on the next row."""

    def __init__(self, design: Design, lloq: Limit, uloq: Limit, exact: bool) -> None:
        self.design, self.exact, events = design, exact, design.events
        self._scored = np.flatnonzero(events.scored)
        self._timed = design.spec.endpoints_of(TimeToEvent)[events.endpoint[self._scored]]
        self._lower, self._upper = self._limits("lloq", lloq), self._limits("uloq", uloq)
        self._refuse(self._lower >= self._upper, "lloq must lie below uloq.")
        for name in events.columns:
            if fold(name) in ("DV", "CENS") or name in (events.names.get("DV"), "REPLICATE"):
                raise ModelError(f"The model reads the column {name}, which simulating overwrites.")

    def _refuse(self, wrong: np.ndarray, rule: str, part: np.ndarray | slice = slice(None)) -> None:
        if wrong.any():
            raise DataError(f"{self.design.place(self._scored[part][wrong.any(axis=1).argmax()])}: {rule}")

    def _limits(self, option: str, given: Limit) -> np.ndarray:
        """The limit at each scored event, as a column; NaN for none."""
        events, observed = self.design.events, self.design.spec.observed
        limits = np.full((len(self._scored), 1), np.nan)
        if given is None:
            return limits
        continuous = [key for key, d in observed.items() if isinstance(d, Continuous)]
        if not isinstance(given, Mapping) and (len(continuous) != 1):
            raise ModelError(
                f"The model has {len(continuous)} endpoints that can be censored, so {option}= takes a dict."
                if continuous
                else f"{option}= needs an endpoint that can be censored, and the model has none."
            )
        for key, limit in (given if isinstance(given, Mapping) else {continuous[0]: given}).items():
            if key not in continuous:
                raise ModelError(f"{option}= names {key!r}, which is no endpoint that can be censored.")
            own = events.endpoint[self._scored] == list(observed).index(key)
            if isinstance(limit, str):
                if limit not in events.frame:
                    raise DataError(f"{option}= names no column: {limit!r}.{suggestion(limit, events.frame)}")
                numbers, is_text = (
                    a[events.row[self._scored], None] for a in cells.numbers(events.frame[limit])
                )
                self._refuse(
                    own[:, None] & is_text, f"column {limit} must be a number, or missing for no limit."
                )
                limits[own] = numbers[own]
            elif isinstance(limit, Real) and np.isfinite(float(limit)):
                limits[own] = float(limit)
            else:
                raise ModelError(f"{option} must be a finite number or the name of a column, not {limit!r}.")
        return limits

    def __call__(self, ending: Ending, shown: Shown) -> pd.DataFrame:
        """Rows that never count, such as blank ones, are left out."""
        events, replicates = self.design.events, ending.dv.shape[1]
        dv, cens = self._censored(ending.dv, slice(None))
        rows = np.unique(events.row)
        place = np.searchsorted(rows, events.row[self._scored])
        columns = {
            "DV": np.full((replicates, len(rows)), np.nan),
            "CENS": np.zeros((replicates, len(rows)), int),
        }
        columns["DV"][:, place], columns["CENS"][:, place] = dv.T, cens.T
        if ending.time is not None:
            columns["TIME"] = np.tile(
                cells.numbers(events.frame[events.names["TIME"]])[0][rows], (replicates, 1)
            )
            columns["TIME"][:, place] = ending.time.T
        new = {name: values.ravel() for name, values in columns.items()}
        new["REPLICATE"] = np.repeat(np.arange(1, replicates + 1), len(rows))
        used = np.ones((replicates, len(rows)), bool)
        used[:, place] = ~ending.unused.T
        old, new = np.tile(rows, replicates)[used.ravel()], {k: v[used.ravel()] for k, v in new.items()}
        if (self.exact and self._timed.any() and ending.time is None) or ending.unused.any():
            table, new, old, moved, when = self._with_events(old, new, ending)
        else:
            table, (moved, when) = events.frame.iloc[old].reset_index(drop=True), self._moved(ending, place)
        beside = shown.on(self.design, old, new["REPLICATE"] - 1, moved, when)
        table = side_by_side(table, pd.DataFrame({"REPLICATE": new.pop("REPLICATE")}))

        asked = ~np.isnan(self._lower) | ~np.isnan(self._upper) | (self._timed[:, None] & (not self.exact))
        if "CENS" not in events.names and not asked.any():
            del new["CENS"]
        if "LIMIT" in events.names and not events.truncate:
            new["LIMIT"] = np.full(len(table), np.nan)  # it bounded the censored values that were replaced
        for name, values in new.items():
            if name in ("DV", "CENS") and name not in events.names and name in table:
                raise DataError(
                    f"The simulated {name} would overwrite a column {name} that means something else."
                )
            if (header := events.names.get(name, name)) in table:
                table[header] = values
            else:
                table.insert(table.shape[1] - 1, header, values)
        return side_by_side(table, beside)

    def _moved(self, ending: Ending, place: np.ndarray) -> tuple[np.ndarray, Occurrences]:
        """The rows that have moved on their own clocks, and when to. `place` is each scored event's row."""
        if ending.time is None:
            return place[:0], Occurrences.joined([])
        row, replicate = np.nonzero(ending.time != self.design.events.time[self._scored, None])
        when = Occurrences(replicate, self._scored[row], self._scored[row], ending.time[row, replicate])
        return replicate * len(np.unique(self.design.events.row)) + place[row], when

    def reported(self, events: np.ndarray, dv: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """DV and CENS as the table will have them, on any of its events."""
        scored, dv, cens = self.design.events.scored[events], dv.copy(), np.zeros(dv.shape)
        dv[scored], cens[scored] = self._censored(dv[scored], np.searchsorted(self._scored, events[scored]))
        return dv, cens

    def _censored(self, dv: np.ndarray, part: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        events, scored = self.design.events, self._scored[part]
        lower, upper = self._lower[part], self._upper[part]
        cens = (dv < lower).astype(np.int8) - (dv > upper)
        reported = np.where(cens > 0, lower, np.where(cens < 0, upper, dv))
        if events.truncate:
            limit = events.limit[scored, None]
            self._refuse(
                (cens != 0) & ((cens * (dv - limit) < 0) | (reported == limit)),
                "a censored value does not lie between LIMIT and the limit of quantification, so the table "
                "cannot express it. Clear LIMIT, or simulate without lloq= and uloq=.",
                part,
            )
        happened = self._timed[part, None] & (dv == 1)
        if not self.exact or events.own_clocks:
            return reported, cens + (happened & (not self.exact))
        repeated = np.array([getattr(d, "repeated", False) for d in self.design.spec.distributions])
        goes_on = repeated[events.endpoint[scored], None]
        return np.where(happened, np.where(goes_on, 0.0, np.nan), reported), cens

    def _with_events(
        self, old: np.ndarray, new: dict[str, np.ndarray], ending: Ending
    ) -> tuple[pd.DataFrame, dict[str, np.ndarray], np.ndarray, np.ndarray, Occurrences]:
        """Add a row for each event and dropout: of its endpoint's kind, with the covariates of its time.

        Also gives the row that each is like, and where and when the added ones are.
        """
        events, closing, happened = self.design.events, ending.closing, ending.closing_dv
        found = ending.occurrences if self.exact else Occurrences.joined([])
        occurred = np.append(np.ones(len(found.time)), np.zeros(len(ending.censorings.time)))
        found = Occurrences.joined([found, ending.censorings])
        following = upcoming(events.is_row)[found.before]
        ends, both = slots(self.design, closing.before, closing.time), Occurrences.joined([found, closing])
        added = {
            "DV": np.append(occurred, happened),
            "CENS": np.append(np.zeros(len(found.time)), happened).astype(int),
            "REPLICATE": both.replicate + 1,
        }
        new = {name: np.append(added[name], values) for name, values in new.items()}
        new["TIME"] = np.append(both.time, cells.numbers(events.frame[events.names["TIME"]])[0][old])
        place = np.concatenate([events.row[following] - 0.5, ends.place, old])
        order = np.lexsort((new["TIME"], place, new["REPLICATE"]))
        covariates = np.concatenate([events.before_row[found.before], ends.covariates, old])
        like = np.append(events.row[both.row], old)[order]
        table = rows_like(self.design, covariates[order], like)
        when = both._replace(
            before=np.append(found.before, ahead_of(self.design, closing.before, closing.time))
        )
        new = {name: values[order] for name, values in new.items()}
        return table, new, like, np.argsort(order)[: len(both.time)], when
