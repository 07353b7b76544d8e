"""A fit's subjects, with what the analyses of them share. Each part is computed when it is first needed."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..arguments import probability
from ..binding.design import Design
from ..binding.needs import Reads
from ..data import NewTable, Reading, cells
from ..data.names import suggestion
from ..data.reading import TIES
from ..data.rows import latest
from ..errors import DataError, ModelError
from ..estimation.conditionals import Conditionals, subject_place
from ..estimation.estimate import Problem
from ..estimation.evaluation import Evaluation
from ..kernels.lanes import WIDTH
from ..kernels.threads import thread_count
from ..model.distributions import Distribution
from ..model.expression import Expr, expression, walk
from ..model.specification import Key
from ..results.results import Results
from ..sampling.streams import stream
from ..simulation.designs import only
from ..simulation.predictor import typical_classes
from ..simulation.running import Running
from ..simulation.simulate import Drawn, Simulator

_NUMBERS = 4_000_000  # simulated values held at once
_MODEL_PARTS = ("param", "effect", "state", "concentration", "subpopulation")


class Fitted:
    """The model at a fit's estimates, conditioned on the fitted table or on the observations in `data`.

    `reading` has the table options in which `data` differs from the fit's.
    """

    def __init__(self, fit: Results, data: Any = None, **reading: Any) -> None:
        self._reading = reading
        self.fit, self.spec, self.values, self._data = fit, fit.spec, fit.estimate.values, data
        self.threads = thread_count(fit.threads)

    def where(self, threads: int | None = None, client: Any = None) -> tuple[int | None, Any]:
        return self.fit.where(threads, client)

    def running(self, threads: int | None = None, client: Any = None, progress: bool = True) -> Running:
        return Running.of(*self.where(threads, client), progress)

    def given(self, data: Any, **reading: Any) -> "Fitted":
        """The same model, conditioned on the observations in `data`."""
        same = self._data is None and isinstance(data, pd.DataFrame) and data.equals(self.fit.data)
        return self if same else Fitted(self.fit, data, **reading)

    def among(self, keys: Sequence[str]) -> "Fitted":
        """Conditioned on the subjects with these `events.keys` alone, if that spares most of the work."""
        design, events = self.design, self.design.events
        kept = pd.Index(events.keys).isin(keys)[design.subject]
        # Subjects of a site inform each other, and without IDs, other rows would be other subjects.
        if kept.mean() > 0.5 or not events.scored[kept].any() or design.sites or "ID" not in events.names:
            return self
        # The whole table has settled what these rows mean.
        return self.given(events.frame.iloc[np.unique(events.row[kept])], **self._reading | {"strict": False})

    def drawn(self, count: int, seed: int) -> np.ndarray:
        """The parameters of so many replicates. A posterior has a set for each."""
        return self.values

    def each(self, count: int, seed: int) -> list["Fitted"]:
        """The same subjects at each set of parameters that their intervals cover. A posterior has `count`."""
        return [self]

    @cached_property
    def problem(self) -> Problem:
        # Whatever found the estimates, the default sampler is the one that describes the subjects best.
        table, reading = (None, {}) if self._data is None else self.new_table(self._data, self._reading)
        default: dict[str, Any] = dict.fromkeys(["proposal", "draws", "tol"]) | {
            "method": "is",
            "scheme": "N3",
        }
        return self.fit.problem(table, **default | reading)

    @cached_property
    def design(self) -> Design:
        if self._data is None:
            return self.problem.design
        table, reading = self.new_table(self._data, self._reading)
        return Design(self.spec, table, True, **reading)

    def new_table(self, data: Any, changes: dict[str, Any]) -> tuple[NewTable, dict[str, Any]]:
        """Another table, and the fit's table options with these changes. Headers add to the fit's."""
        own = self.fit.settings.reading
        for name in changes.keys() - own.keys():
            raise ModelError(f"There is no option {name!r}.{suggestion(name, own)}")
        table = NewTable(data, self._as_fitted.events, Reading(columns=changes.get("columns")).columns)
        # A regimen's troughs stay troughs, unless the fit was told to read a regimen otherwise.
        says = TIES in getattr(data, "attrs", ()) and TIES not in self.fit.data.attrs
        written = {"ties": data.attrs[TIES]} if says else {}
        return table, own | written | changes | {"columns": own["columns"]}

    @cached_property
    def _as_fitted(self) -> Design:
        return Design(self.spec, self.fit.data, True, **self.fit.settings.reading)

    @cached_property
    def posterior(self) -> Conditionals:
        return Conditionals(self.problem)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.design, redraw=True)

    @cached_property
    def everyone(self) -> np.ndarray:
        return np.arange(len(self.design.events.ids))

    @cached_property
    def scored(self) -> np.ndarray:
        return np.flatnonzero(self.design.events.scored)

    @cached_property
    def _evaluation(self) -> Evaluation:
        return (
            self.fit.estimate.evaluation
            if self._data is None
            else self.problem.loglike(self.posterior.result)
        )

    @cached_property
    def modes(self) -> np.ndarray:
        """The conditional modes (subjects, most effects), in the order of `Design.layout`."""
        if not len(self.scored):
            return np.zeros((len(self.everyone), self.design.effect_counts.max()))
        design, table = self.design, self._evaluation.effects
        if not design.occasions:
            return table.iloc[:, : table.shape[1] // 3].to_numpy(float)
        modes, values = np.zeros((len(table), design.effect_counts.max())), table.to_numpy()
        column = {name: position for position, name in enumerate(table.columns)}
        for subject in self.everyone:
            own = [column[name] for name in design.effect_names(subject)]
            modes[subject, : len(own)] = values[subject, own]
        return modes

    @cached_property
    def classes(self) -> np.ndarray:
        """Each subject's most probable class (subjects, 1), from 1."""
        if self.spec.subpopulation is None or not len(self.scored):
            return typical_classes(self.design, self.values)
        return 1 + self._evaluation.subjects[self.spec.class_names].to_numpy().argmax(axis=1, keepdims=True)

    @cached_property
    def time_after_dose(self) -> np.ndarray:
        """At each event; NaN until the subject's first dose, and again after a reset."""
        events = self.design.events
        marked = events.dose | events.reset
        marked[events.start[:-1]] = True
        last = latest(marked)
        return np.where(events.dose[last], events.time - events.time[last], np.nan)

    @cached_property
    def repeats_doses(self) -> bool:
        """Whether the time after the dose says something that TIME does not."""
        events = self.design.events
        doses = events.dose & self.fit.has_data[self.design.subject]
        return np.unique(events.time[doses]).size > 1 and bool(
            (np.bincount(self.design.subject[doses]) > 1).any()
        )

    def covariate(self, name: Hashable) -> pd.Series:
        """A column of the table at each event. A gap is filled from its own period, or else its subject."""
        events = self.design.events
        if name not in list(events.frame.columns):
            raise DataError(f"The data have no column {name!r}.{suggestion(str(name), events.frame)}")
        column = events.frame.iloc[events.row, list(events.frame.columns).index(name)].reset_index(drop=True)
        if not (cells.holds_numbers(column) or isinstance(column.dtype, pd.CategoricalDtype)):
            # As a model reads it: "." is a gap, and 1, 1.0 and "1" are one value.
            (numbers, is_text), (codes, texts) = cells.numbers(column), cells.distinct(column)
            labels = pd.Series(np.array(texts, object)[codes], name=name)
            column = labels.mask(labels == "") if is_text.any() else pd.Series(numbers, name=name)
        for stretch in (self.design.subject + np.cumsum(events.reset), self.design.subject):
            column = column.groupby(stretch).ffill().groupby(stretch).bfill()
        return column

    def subject_batches(self, replicates: int, seed: int, running: Running) -> Iterator[np.ndarray]:
        """Simulated DV (scored rows, replicates), for one run of subjects after another."""
        design = self.design
        load = design.events.start[1:] * replicates // _NUMBERS
        runs = np.split(self.everyone, np.flatnonzero(np.diff(load)) + 1)
        for subjects in running.bar("subjects", runs):
            part = design if len(subjects) == len(self.everyone) else only(design, subjects)
            if part.events.scored.any():
                simulator = self.simulator if part is design else Simulator(part, redraw=True)
                yield simulator.draw(self.values, replicates, stream(seed, "subjects"), running).dv

    def replicate_batches(
        self, simulator: Simulator, replicates: int, seed: int, running: Running, exact: bool = False
    ) -> Iterator[tuple[Drawn, int]]:
        """Replicates of the whole study, as many at a time as fit in memory; and each batch's seed."""
        most = max(_NUMBERS // len(self.design.events.time) // WIDTH, 1) * WIDTH
        for first in running.bar("replicates", range(0, replicates, most), unit=" batches"):
            count, key = min(most, replicates - first), stream(seed, "replicates", first)
            yield simulator.draw(self.drawn(count, key), count, key, running, exact), key

    def design_for(
        self, data: Any, expressions: Sequence[Expr], reads: Reads = "all", **changes: Any
    ) -> Design:
        """A table, or else the conditioning one, with the columns that `expressions` read."""
        data = self._data if data is None else data
        if data is None and not changes:
            return Design(self.spec, self.fit.data, False, expressions, reads, **self.fit.settings.reading)
        table, reading = self.new_table(self.fit.data if data is None else data, changes)
        return Design(self.spec, table, False, expressions, reads, **reading)

    def checked(self, expressions: Mapping[str, Any] | None) -> dict[str, Expr]:
        """The model's outputs, then further expressions, which must be made of its own parts."""
        if not isinstance(expressions, Mapping | None):
            raise ModelError('outputs= takes a dict of names and expressions, such as {"auc": dose / cl}.')
        named = {str(name): expression(value) for name, value in (expressions or {}).items()}
        known = set(self.spec.nodes)
        for name, root in named.items():
            for node in walk([root]):
                if node.op in _MODEL_PARTS and node not in known:
                    raise ModelError(
                        f"The expression {name!r} uses {node!r}, which is not part of the model."
                    )
        return self.spec.outputs | named

    def places(self, subjects: Any) -> list[int]:
        """Where one ID, or each of several, stands in the design."""
        listed = list(subjects) if pd.api.types.is_list_like(subjects) else [subjects]
        if not listed:
            raise ModelError("subjects is empty. Name at least one ID, or leave it out.")
        return [subject_place(self.problem, subject) for subject in listed]

    def rows_of(self, family: type[Distribution]) -> np.ndarray:
        """Which scored rows have a distribution of this family."""
        return self.spec.endpoints_of(family)[self.design.events.endpoint[self.scored]]

    def endpoint(self, key: Key) -> int:
        """The number of an endpoint, by default the first that has observations."""
        keys = list(self.spec.observed)
        observed = np.unique(self.design.events.endpoint[self.scored])
        if key is None:
            return int(observed[0])
        if key not in keys or keys.index(key) not in observed:
            known = ", ".join(repr(keys[number]) for number in observed)
            raise ModelError(f"No observation has the endpoint {key!r}. The endpoints are: {known}.")
        return keys.index(key)

    def endpoint_label(self, number: int) -> str:
        key = list(self.spec.observed)[number]
        return "" if key is None else f"{self.spec.by} = {key}"


def tails(level: float) -> list[float]:
    """The probabilities at the ends of a central interval."""
    probability("level", level)
    return [(1 - level) / 2, (1 + level) / 2]
