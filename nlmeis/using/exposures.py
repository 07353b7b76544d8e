"""The area, peak and trough of an output in windows of time, for typical, known or simulated subjects."""

from collections.abc import Callable
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.fitted import Fitted
from ..analysis.inferring.uncertainty import is_uncertain
from ..analysis.predicting.predictions import most_likely
from ..analysis.predicting.trials import Trial
from ..binding.design import Design
from ..binding.needs import Reads
from ..data import cells
from ..errors import DataError, ModelError, warn
from ..kernels.convoy_kernel import WatchProgram
from ..kernels.threads import pieces
from ..model.blocks import column
from ..model.editing import lookup
from ..model.expression import ZERO, Expr, expression, walk
from ..model.functions import UNDEFINED
from ..model.specification import STATE_OPS
from ..simulation.limits import MAX_ROWS, checked_size
from ..simulation.people import Population
from ..simulation.predict import side_by_side
from ..simulation.predictor import People, Together, typical_people
from ..simulation.running import Running
from ..simulation.windows import windowed

TOLERANCE = 1e-8  # of the ODE solver
Kept = Callable[[np.ndarray], np.ndarray]
MEASURES = ("AUC", "CMAX", "TMAX", "CMIN", "CTROUGH", "CAVG", "TABOVE")


def output_of(fitted: Fitted, output: Any) -> Expr:
    """An expression; or what is named: an endpoint's prediction, a part of the model or a state's amount."""
    spec = fitted.spec
    if output is None and len(spec.observed) > 1:
        keys = ", ".join(map(repr, spec.observed))
        raise ModelError(f"The model has the endpoints {keys}. Name one in output=, or give an expression.")
    if output is None or (isinstance(output, str | Real) and output in spec.observed):
        root = (spec.distributions[0] if output is None else spec.observed[output]).prediction()  # type: ignore[index]
    elif isinstance(output, str):
        states = {
            name: block.amount(name.removeprefix(block.value.prefix))
            for block in spec.blocks
            for name in block.value.states
        }
        states |= {name: Expr("state", value=name) for name in spec.odes}
        root = states[output] if output in states.keys() - spec.outputs.keys() else lookup(spec, output)
    elif isinstance(output, Real):
        raise ModelError(f"The model has no endpoint {output!r}.")
    else:
        root = fitted.checked({"output": output})["output"]
    if root is UNDEFINED:
        raise ModelError("The model has no prediction. Give nl.LogDensity a mean=, or give output=.")
    if any(node.op in ("previous", "dv") for node in walk([root])):
        raise ModelError(
            "This output uses nl.previous or nl.dv, which have values on rows and none between them. Give "
            "another in output=."
        )
    return root


def _is_log(root: Expr) -> bool:
    """Also behind a guard, as in IF (F.GT.0) IPRED = LOG(F)."""
    pending, seen = [root], set[Expr]()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += node.args[1:] if node.op == "where" else ()
    return any(node.op in ("log", "log10") for node in seen)


def checked_windows(window: Any) -> np.ndarray:
    try:
        windows = np.atleast_2d(np.asarray(window, float))
    except (TypeError, ValueError):
        windows = np.zeros(0)
    steps = np.diff(windows.ravel())
    if not (
        windows.shape[1:] == (2,)
        and windows.size
        and np.isfinite(windows).all()
        and (steps[::2] > 0).all()
        and (steps >= 0).all()
    ):
        raise ModelError(
            "window takes a start and a later end, both finite, or a list of such pairs that follow each "
            f"other; not {window!r}."
        )
    return windows


def _threshold(fitted: Fitted, threshold: Any) -> tuple[Expr, float]:
    """As an expression plus a number, so that another number needs no other kernel."""
    if threshold is None or isinstance(threshold, Real):
        if threshold is not None and not np.isfinite(float(threshold)):
            raise ModelError(f"threshold must be finite, not {threshold!r}.")
        return ZERO, np.inf if threshold is None else float(threshold)
    root = column(threshold) if isinstance(threshold, str) else expression(threshold)
    if any(node.op in (*STATE_OPS, "time", "time_after_dose", "previous", "dv") for node in walk([root])):
        raise ModelError("threshold cannot change with time. Subtract it in output=, and give threshold=0.")
    return fitted.checked({"threshold": root})["threshold"], 0.0


def _codes(values: pd.Series) -> np.ndarray:
    """Equal for equal cells, and -1 for a missing one."""
    if cells.holds_numbers(values):
        return pd.factorize(values)[0]
    codes, texts = cells.distinct(values)
    return np.where(codes == texts.index(""), -1, codes)


class Exposures:
    """A table, ready to be measured for any people."""

    def __init__(
        self,
        trial: Trial,
        data: Any,
        window: Any,
        output: Any,
        threshold: Any,
        reads: Reads = "prediction",
        tolerance: float = TOLERANCE,
    ) -> None:
        self.windows, self.names = checked_windows(window), MEASURES[: -1 if threshold is None else None]
        level, self._level = _threshold(trial.fitted, threshold)
        watched = [output_of(trial.fitted, output), level]
        if output is None and _is_log(watched[0]):
            warn(
                "The model predicts a log, so these are areas and peaks of the log. Give the concentration "
                "in output=, or the log itself if that is meant."
            )
        self.design: Design = trial.fitted.design_for(data, watched, reads, **trial.reading)
        if len(self.windows) * len(self.design.events.ids) > MAX_ROWS:
            raise DataError(f"Subjects times windows are more than the limit of {MAX_ROWS:,}.")
        extended, case, subject, self._period = windowed(self.design, self.windows)
        self._copies: dict[int, tuple[pd.DataFrame, pd.DataFrame]] = {}
        self.owner = subject.repeat(len(self.windows))  # of each row of the measures
        self._predictor = Together(extended, [watched, watched], case, tolerance, WatchProgram)

    def of(self, people: People, threads: int, strict: bool = True) -> np.ndarray:
        """`kernels.watching.MEASURES`: (windows of these subjects, measures, replicates)."""
        found = self._predictor(*people, threads=threads, strict=strict, threshold=self._level)
        for row in np.flatnonzero(strict & ~np.isfinite(found[:, 0]).all(axis=1)):
            subject = self.design.events.ids[self.owner[self.owner >= people.subjects[0]][row]]
            raise ModelError(
                f"Subject {subject}: the output is not a finite number everywhere in the window. If it is a "
                "log, give what it is the log of in output=."
            )
        return found

    def simulated(self, population: Population, running: Running, kept: Kept | None = None) -> np.ndarray:
        """As `of`. A caller that needs less says what is `kept` of each piece, which saves the memory."""
        counts = np.bincount(self.owner)
        memory = (len(self.design.inputs) + self.design.effect_counts + 8 * counts) * population.replicates
        parts = pieces(np.zeros(len(counts)) + 1e-3, memory / 2)
        # Here the threads share each piece, since one subject may have all the replicates.
        piece = partial(self._piece, population, running.threads if running.client is None else 1, kept)
        return np.concatenate(running._replace(threads=1).map(piece, parts, "exposures"))

    def _piece(self, population: Population, threads: int, kept: Kept | None, part: slice) -> np.ndarray:
        def trial(people: People, last: bool) -> tuple[np.ndarray, np.ndarray]:
            found = self.of(people, threads, strict=last)
            owner = self.owner[slice(*np.searchsorted(self.owner, [part.start, part.stop]))]
            # What only the output cannot take, such as the log of 0, is no reason to choose other people.
            return found, np.isnan(found[np.searchsorted(owner, people.subjects), -1])

        found = population.tried(part, population.keys(part), trial)[1]
        return found if kept is None else kept(found)

    @cached_property
    def labels(self) -> pd.DataFrame:
        """For each row of the measures: ID, and its period and window where there are several."""
        events, count = self.design.events, len(self._period)
        labels = {events.names.get("ID", "ID"): events.ids[self.owner].array}
        if self._period.max() > 1:
            labels["PERIOD"] = self._period.repeat(len(self.windows))
        if len(self.windows) > 1:
            labels["START"], labels["END"] = np.tile(self.windows, (count, 1)).T
        return pd.DataFrame(labels)

    @cached_property
    def covariates(self) -> pd.DataFrame:
        """For each row of the measures: the columns that have at most one value in each subject."""
        events, kept = self.design.events, []
        rows = np.flatnonzero(events.is_row)
        subject, rows = self.design.subject[rows], events.row[rows]
        for position, header in enumerate(events.frame.columns):
            if header not in events.names.values():
                codes = _codes(events.frame.iloc[rows, position])
                known, source = np.flatnonzero(codes >= 0), np.unique(subject, return_index=True)[1]
                source[subject[known[::-1]]] = known[::-1]
                if len(known) and (codes[known] == codes[source[subject[known]]]).all():
                    kept.append(events.frame.iloc[rows[source][self.owner], position].reset_index(drop=True))
        return pd.concat([self.labels.iloc[:, :0], *kept], axis=1)

    def measures(self, found: np.ndarray) -> dict[str, np.ndarray]:
        """By their `names`, each (windows of some subjects, replicates)."""
        area, peak, peak_time, least, last, above = found.swapaxes(0, 1)
        lengths = np.tile(np.diff(self.windows), (len(area) // len(self.windows), 1))
        return dict(
            zip(self.names, [area, peak, peak_time, least, last, area / lengths, above], strict=False)
        )

    def table(self, found: np.ndarray, replicated: bool) -> pd.DataFrame:
        rows, _, replicates = found.shape
        measures = {"REPLICATE": np.arange(1, replicates + 1).repeat(rows)} if replicated else {}
        measures |= {name: values.T.ravel() for name, values in self.measures(found).items()}
        labels, covariates = self._repeated(replicates, tuple(measures))
        return pd.concat([labels, pd.DataFrame(measures, copy=False), covariates], axis=1)

    def _repeated(self, replicates: int, measures: tuple[str, ...]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The labels and covariates of each replicate. An interval needs the same ones many times."""
        if replicates not in self._copies:
            taken = self.labels.assign(**dict.fromkeys(measures, 0))
            covariates = side_by_side(self.covariates, taken).iloc[:, : self.covariates.shape[1]]
            again = np.tile(np.arange(len(taken)), replicates)
            self._copies[replicates] = (
                self.labels.take(again).reset_index(drop=True),
                covariates.take(again).reset_index(drop=True),
            )
        return self._copies[replicates]


def exposure(
    trial: Trial,
    data: Any,
    window: Any,
    replicates: int | None,
    output: Any,
    threshold: Any,
    uncertainty: Any,
) -> pd.DataFrame:
    typical = replicates is None and trial.given is None
    drawn = ["REPLICATE", *(f"eta_{effect.name}" for effect in trial.fitted.spec.effects)]
    if typical and isinstance(data, pd.DataFrame) and len(drawn) > 1 and set(drawn) <= set(data.columns):
        warn(
            "This table was simulated, but its exposures are taken at effects of 0. For those of its own "
            "subjects, in all replicates, pass simulated=True."
        )
    exposures = Exposures(trial, data, window, output, threshold, "typical" if typical else "prediction")
    if replicates is None:
        if is_uncertain(uncertainty):
            raise ModelError("uncertainty= gives each replicate its own parameters, so it needs replicates=.")
        design, values = exposures.design, trial.fitted.values
        people = typical_people(design, values) if trial.given is None else most_likely(trial.given, design)
        return exposures.table(exposures.of(people, trial.running.threads), False)
    replicates = checked_size(replicates, len(exposures.owner), MAX_ROWS)
    population = trial.population(exposures.design, replicates, uncertainty)
    return exposures.table(exposures.simulated(population, trial.running), True)
