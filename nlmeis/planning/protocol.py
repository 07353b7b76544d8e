"""A planned study: its distinct kinds of subject, how many there are of each, and copies of them."""

from collections.abc import Mapping
from copy import copy
from dataclasses import fields
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from ..arguments import one_of, positive
from ..binding.counting import counted_as_in
from ..binding.design import Design
from ..data import cells
from ..data.names import fold, standard_name, suggestion
from ..errors import DataError, ModelError
from ..kernels.runner import ranges
from ..model.distributions import Continuous, TimeToEvent
from ..model.specification import Specification
from ..simulation.people import Population
from ..simulation.replicates import Limit, refuse_unexplained_limit
from ..simulation.running import Running
from ..simulation.tables import simulate

GroupSize: TypeAlias = float | str | Mapping[Any, float] | pd.Series
_NOT_PLANNED = ("start", "row", "origin", "at_row", "before_row", "dv", "cens")  # among the events' fields


class Recording(NamedTuple):
    """The options of `simulate` that say how observations are recorded."""

    lloq: Limit = None
    uloq: Limit = None
    events: str = "exact"


class Protocol:
    """Subjects whose records are alike are one kind, and the first of them stands for all.

    `group_size` says how many subjects each of the table's stands for. Subjects that differ in one of the
    columns in `apart` are never of one kind.
    """

    def __init__(
        self,
        spec: Specification,
        data: Any,
        values: np.ndarray,
        group_size: GroupSize,
        recording: Recording,
        reading: Mapping[str, Any],
        apart: tuple[str, ...] = (),
    ) -> None:
        _require_regular(spec, values)
        one_of("events", recording.events, ("exact", "interval"))
        self.spec, self.values = counted_as_in(spec, data, reading, scored=False), values
        self.design = design = Design(self.spec, data, False, **reading)
        events = design.events
        if not events.scored.any():
            raise DataError("The table plans no observation: no row has EVID 0 and MDV 0.")
        if reading.get("limit") is None:
            refuse_unexplained_limit(design)
        self._id = events.names.get("ID", "ID")
        if {fold(self._id), "ID"} & set(map(fold, events.columns)):
            raise ModelError("The model reads the column ID, which a planned subject does not keep.")
        self.recording = recording._replace(
            lloq=_limit(design, "lloq", recording.lloq, 1), uloq=_limit(design, "uloq", recording.uloq, -1)
        )
        self.frame, self._given = events.frame, (group_size, self.recording, reading)
        # The table has been read strictly, so a doubt about a copy could only come from simulated values.
        given = {str(standard_name(role)): None for role in reading.get("columns") or {}}
        columns = {role: None for role in given if role not in ("DV", "CENS")} | events.names
        self.reading = {**reading, "strict": False, "columns": columns | {"ID": self._id}}
        if "CENS" not in events.names and "CENS" in map(standard_name, self.frame.columns):
            self.reading["columns"]["CENS"] = None

        limits = [
            x for own in self.recording[:2] for x in (own.values() if isinstance(own, Mapping) else [own])
        ]
        self.kind = _kinds(design, [*apart, *(x for x in limits if isinstance(x, str))])
        self.sizes = np.bincount(self.kind, _group_sizes(design, group_size))
        self.first = np.unique(self.kind, return_index=True)[1]  # the subject that stands for each kind
        self.events_each = np.average(np.diff(events.start)[self.first], weights=self.sizes)  # of a subject
        # The events that are rows of the table, and where each subject's start among them.
        self.listed = np.flatnonzero(events.is_row)
        self.start = np.searchsorted(design.subject[self.listed], np.arange(len(events.ids) + 1))

    def like(self, data: pd.DataFrame) -> "Protocol":
        """Another table of the same subjects, with the same options."""
        return Protocol(self.spec, self.design.new(data), self.values, *self._given)

    def with_frame(self, frame: pd.DataFrame, order: np.ndarray) -> Self:
        """With other cells in the table, and each subject's `listed` events in another order."""
        other = copy(self)
        other.frame, other.listed = frame, self.listed[order]
        return other

    def places(self, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the rows of one subject of each of `kinds`: its place there, and theirs in `listed`."""
        counts = np.diff(self.start)[self.first[kinds]]
        return np.repeat(np.arange(len(kinds)), counts), ranges(self.start[self.first[kinds]], counts)

    def table(self, places: np.ndarray, ids: np.ndarray) -> pd.DataFrame:
        table = self.frame.iloc[self.design.events.row[self.listed[places]]].copy()
        table[self._id] = ids
        return table

    def simulated(self, kinds: np.ndarray, seed: int, threads: int) -> pd.DataFrame:
        """A study with one subject of each of `kinds`, in that order."""
        (owner, places), keys = self.places(kinds), self.design.events.keys
        ids = np.array([f"{keys[i]} (copy {n + 1})" for n, i in enumerate(self.first[kinds])], object)
        return self._simulate(self.table(places, ids[owner]), self.reading, seed, threads)

    def check(self, threads: int) -> None:
        """Raise what simulating would, while the message can still name a row of the user's table."""
        self._simulate(self.design.new(self.frame), self.design.reading, 0, threads)

    def _simulate(self, table: Any, reading: Mapping[str, Any], seed: int, threads: int) -> pd.DataFrame:
        design_for = partial(Design, self.spec, table, False, **reading)
        people = partial(Population, values=self.values, replicates=1, seed=seed)
        return simulate(self.spec, design_for, people, 1, Running(threads), **self.recording._asdict())

    def shared_out(self, count: int, offset: float = 0.5) -> np.ndarray:
        """The kinds of `count` subjects, in proportion to `sizes`. An `offset` below 1 settles the rest."""
        edges = np.cumsum(self.sizes)[:-1] / self.sizes.sum()
        return np.searchsorted(edges, (np.arange(count) + offset) / count, "right")


def _require_regular(spec: Specification, values: np.ndarray) -> None:
    if not spec.free_names:
        raise ModelError("Every parameter is fixed, so a study has nothing to tell.")
    if shared := [effect.name for effect in spec.effects if effect.level]:
        raise ModelError(
            f"The design of a study takes its subjects to be independent, but they share the effect "
            f"{shared[0]}. Simulate and fit the study instead, or leave that effect out with model.replace."
        )
    for parameter, value in zip(spec.parameters, values, strict=True):
        if not parameter.fixed and value in (parameter.lower, parameter.upper):
            raise ModelError(
                f"{parameter.name} is {value:g}, on its bound, where an estimate has no standard error. Give "
                "it a value inside its bounds, or hold it there with model.fix."
            )


def _limit(design: Design, option: str, given: Limit, side: int) -> Limit:
    """The limit of quantification: as given, or else the one at which a table of observations is censored."""
    events, found = design.events, {}
    for number, (key, distribution) in enumerate(design.spec.observed.items()):
        rows = events.scored & (events.endpoint == number)
        censored = np.flatnonzero(rows & (events.cens == side))
        if given is None and isinstance(distribution, Continuous) and len(censored):
            found[key] = limit = float(events.dv[censored[0]])
            if (events.dv[censored] != limit).any() or (side * events.dv[rows] < side * limit).any():
                raise DataError(
                    f"{design.place(censored[0])}, column {events.names['CENS']}: the table has censored "
                    f"values, but no one limit of quantification. Give the planned one as {option}=."
                )
    return found or given


def column(design: Design, option: str, name: Any) -> pd.Series:
    frame = design.events.frame
    if not isinstance(name, str) or list(frame.columns).count(name) != 1:
        raise DataError(f"{option}= names no column: {name!r}.{suggestion(name, frame.columns)}")
    return frame[name]


def _kinds(design: Design, apart: list[str]) -> np.ndarray:
    """Each subject's kind, numbered in order of appearance."""
    events = design.events
    every = {field.name: getattr(events, field.name) for field in fields(events)}
    parts = [a for name, a in every.items() if isinstance(a, np.ndarray) and name not in _NOT_PLANNED]
    parts += [
        values[rows] for values in events.columns.values() for rows in (events.at_row, events.before_row)
    ]
    parts += [cells.distinct(events.frame[name])[0][events.row] for name in apart if name in events.frame]
    # A record that ends in an observed event is followed up as the others were, so all must stay.
    timed = events.scored & design.spec.endpoints_of(TimeToEvent)[events.endpoint]
    parts += [design.subject] * bool((events.dv[timed] == 1).any())
    parts += [np.arange(len(events.row)) - events.start[design.subject]]
    rows = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(parts))), index=False).to_numpy()
    return pd.factorize(np.add.reduceat(rows, events.start[:-1]))[0]


def _group_sizes(design: Design, given: GroupSize) -> np.ndarray:
    events = design.events
    if isinstance(given, Real):
        return np.full(len(events.ids), positive("group_size", given))
    if isinstance(given, Mapping | pd.Series):
        sizes = {cells.canonical(key): positive("group_size", size) for key, size in given.items()}
        for key in sorted(sizes.keys() ^ set(events.keys)):
            fault = "names a subject that the table lacks" if key in sizes else "gives no size for subject"
            raise ModelError(f"group_size= {fault}: {key}.")
        return np.array([sizes[key] for key in events.keys])
    if not isinstance(given, str):
        raise ModelError(f"group_size takes a number, a column's name or a dict by ID, not {given!r}.")
    numbers = cells.numbers(column(design, "group_size", given))[0][events.row]
    own = np.fmax.reduceat(numbers, events.start[:-1])[design.subject]
    for event in np.flatnonzero(~((own > 0) & (own < np.inf)) | (numbers < own)).tolist():
        raise DataError(f"{design.place(event)}, column {given}: a group needs one positive size.")
    return own[events.start[:-1]]
