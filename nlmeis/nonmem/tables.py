"""The values in NONMEM's tables, which have a row for every row of the data."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import log, pi
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.checking.residuals import residuals
from ..analysis.fitted import Fitted
from ..binding.design import Design
from ..errors import DataError
from ..front import Fit
from ..model.blocks import column
from ..model.distributions import LogDensity, LogNormal, Normal
from ..model.expression import ZERO, Expr
from ..model.functions import UNDEFINED
from ..model.specification import Specification
from ..simulation.limits import MAX_ROWS
from ..simulation.predictor import Predictor, class_probabilities
from .algebra import found, make, substitute
from .interpreter import kept
from .translation import Translation

_STEP = 1e-4  # of a difference along the conditional mode
_RESIDUAL = re.compile(r"(N|C|CI|E|)(PRED|RES|WRES)I?")


class Rows:
    """Expressions of a model on every row of a table. `predictions` has one for each endpoint, or for all."""

    def __init__(
        self,
        spec: Specification,
        frame: pd.DataFrame,
        predictions: list[Expr],
        variables: Mapping[str, Expr],
        reading: dict[str, Any],
    ) -> None:
        self.names = ["", *variables]
        self.design = design = Design(spec, frame, False, [*predictions, *variables.values()], **reading)
        events = design.events
        case = np.clip(events.endpoint, 0, len(predictions) - 1)
        case = np.where(events.origin == np.arange(len(case)), case, -1)
        self._predictor = Predictor(design, [[x, *variables.values()] for x in predictions], case)
        self._rows = events.row[self._predictor.events]

    def spread(self, by_subject: Any) -> np.ndarray:
        """A subject's value on each of its rows."""
        return self.of_events(np.asarray(by_subject)[self.design.subject])

    def of_events(self, values: np.ndarray) -> np.ndarray:
        return self._placed(values[self._predictor.events])

    def _placed(self, values: np.ndarray) -> np.ndarray:
        placed = np.zeros((len(self.design.events.frame), *values.shape[1:]))
        placed[self._rows] = values
        return placed

    def at(self, values: np.ndarray, effects: pd.DataFrame, classes: np.ndarray) -> dict[str, np.ndarray]:
        """The variables, and NONMEM's predictions. `effects` has a row for each subject."""
        own = np.zeros((len(effects), self.design.effect_counts.max(), 1))
        for subject, row in enumerate(effects.fillna(0).to_dict("records")):
            names = self.design.effect_names(subject)
            own[subject, : len(names), 0] = [row.get(name, 0) for name in names]
        scaled = own * [1, 0, 1 + _STEP, 1 - _STEP]
        found = self._placed(self._predictor(values, np.arange(len(own)), scaled, classes[:, None]))
        individual, typical, above, below = found[:, 0].T
        predictions = {
            "PRED": typical,
            "CIPRED": individual,
            "CPRED": individual - (above - below) / (2 * _STEP),
        }
        return dict(zip(self.names, found[..., 0].T, strict=True)) | predictions


class Values:
    """Columns by NONMEM's names. `etas` names the column of `effects` for each eta."""

    def __init__(
        self, rows: Rows, known: dict[str, Any], effects: pd.DataFrame, etas: Sequence[str], fit: Fit | None
    ) -> None:
        self.rows, self.fit, events = rows, fit, rows.design.events
        self.known = {
            f"ETA{k}": rows.spread(x)
            for k, x in enumerate(effects.reindex(columns=etas).fillna(0).to_numpy().T, 1)
        }
        self.known |= known
        # Where Y is a likelihood, a row has no residual.
        self.scored = (
            rows.of_events(events.scored & ~rows.design.spec.endpoints_of(LogDensity)[events.endpoint]) > 0
        )

    def __getitem__(self, name: str) -> np.ndarray:
        """NaN for what we do not compute."""
        if name in self.known:
            return np.asarray(self.known[name], float)
        match = _RESIDUAL.fullmatch(name)
        kind, what = (match[1].removeprefix("N"), match[2]) if match else ("", "")
        if what == "PRED" and f"{kind}PRED" in self.known:
            return self[f"{kind}PRED"]
        if what == "RES":
            return np.where(self.scored, self["DV"] - self[f"{kind}PRED"], 0)
        if self.fit is None:
            return np.full(len(self.scored), 0 if match else np.nan)
        if name == "OBJI":
            return self.rows.spread(objectives(self.fit).reindex(self.rows.design.events.ids))
        if what == "WRES" and kind != "E":
            return self._residuals[kind]
        return (
            self._on_scored(self._simulated[name])
            if name in ("EPRED", "NPDE")
            else np.full(len(self.scored), np.nan)
        )

    def _on_scored(self, values: Any) -> np.ndarray:
        """With 0 where there is none, as in NONMEM."""
        placed, events = np.zeros(len(self.scored)), self._fitted.design.events
        placed[events.row[self._fitted.scored]] = np.nan_to_num(np.asarray(values, float))
        return placed

    @cached_property
    def _fitted(self) -> Fitted:
        assert self.fit
        return self.fit._fitted

    @cached_property
    def _simulated(self) -> dict[str, np.ndarray]:
        assert self.fit
        return self.fit._diagnostics()

    @cached_property
    def _residuals(self) -> dict[str, np.ndarray]:
        typical = Fitted(self._fitted.fit)
        typical.modes = 0 * self._fitted.modes  # linearized there, CWRES is WRES
        conditional = residuals(self._fitted)
        columns = {"": residuals(typical)["CWRES"], "C": conditional["CWRES"], "CI": conditional["IWRES"]}
        return {kind: self._on_scored(values) for kind, values in columns.items()}


def objectives(fit: Fit) -> pd.Series:
    """Each subject's share of `fit.ofv`."""
    fitted = fit._fitted
    events, logged = fitted.design.events, fitted.rows_of(LogNormal)
    constants = log(2 * pi) + 2 * np.log(np.where(logged, events.dv[fitted.scored], 1))
    constants *= (fitted.rows_of(Normal) | logged) & (events.cens[fitted.scored] == 0)
    return -2 * fit.subjects["llf"] - np.bincount(
        fitted.design.subject[fitted.scored], constants, len(events.ids)
    )


def fitted_values(fit: Fit, rows: Rows, items: Mapping[str, Any], etas: Sequence[str]) -> Values:
    """At the conditional modes, in each subject's most probable class."""
    ids, names = rows.design.events.ids, fit.spec.class_names
    classes = (
        1 + fit.subjects.reindex(ids)[names].to_numpy().argmax(axis=1) if names else np.ones(len(ids), int)
    )
    effects = fit.effects.reindex(ids)
    return Values(rows, {**items, **rows.at(fit.estimate.values, effects, classes)}, effects, etas, fit)


def _tabled(translation: Translation) -> tuple[pd.DataFrame, dict[str, Expr]]:
    """The table as the code reads it, and Y and the tabled variables, with their epsilons."""
    names = [name for table in translation.tables for name in (*dict(table.columns), *table.excluded_by)]
    variables = translation.program.variables
    roots = {name: variables[name] for name in ("Y", *names) if name in variables}
    roots = substitute(
        roots,
        {kept("IREP"): column("IREP_"), kept("MIXEST"): translation.program.mixture.get("MIXNUM", ZERO)},
    )
    sheet = translation.sheet
    sheet.frame = sheet.frame.assign(IREP_=0)
    roots = translation.in_model(translation.memory.resolved(roots, dict.fromkeys(roots, sheet.everywhere)))
    frame = translation.final.frame.assign(**sheet.frame)
    return frame, substitute(roots, dict.fromkeys(found(roots.values(), "kept"), UNDEFINED))


def _items(translation: Translation, frame: pd.DataFrame) -> dict[str, Any]:
    return {label: frame[name] for label, name in translation.labels.items()}


def run_values(translation: Translation, fit: Fit) -> Values:
    frame, roots = _tabled(translation)
    roots = substitute(roots, dict.fromkeys(found(roots.values(), "epsilon"), ZERO))
    rows = Rows(fit.spec, frame, [roots["Y"]], roots, fit.settings.reading)
    return fitted_values(fit, rows, _items(translation, frame), translation.parameters.effect_columns())


def simulated_values(translation: Translation, seed: int) -> Iterator[Values]:
    """Of each subproblem, at the initial estimates and with our own random numbers."""
    parameters, spec, rng = translation.parameters, translation.model.spec, np.random.default_rng(seed)
    frame, roots = _tabled(translation)
    if len(frame) * translation.steps.replicates > MAX_ROWS:
        raise DataError(f"The simulation has more than {MAX_ROWS:,} rows, the limit.")
    errors = {epsilon.node: column(f"EPS_{k}_") for k, epsilon in enumerate(parameters.epsilons)}
    prediction = substitute({0: roots["Y"]}, dict.fromkeys(errors, ZERO))[0]
    drawn = make("where", column("SCORED_"), roots["Y"], column("DV"))
    roots = substitute(substitute(roots, {column("DV"): drawn}) | {"DV": drawn}, errors)
    initial = parameters.initial()
    values, sigma = spec.values({name: initial[name] for name in spec.names}), parameters.sigma_matrix()
    record = translation.sharing.record - 1 if translation.sharing else slice(None)
    for replicate in range(1, translation.steps.replicates + 1):
        noise = rng.multivariate_normal(np.zeros(len(sigma)), sigma, len(frame))[record].T if errors else ()
        own = frame.assign(
            IREP_=replicate,
            SCORED_=1 * translation.scored,
            **{x.value: e for x, e in zip(errors.values(), noise, strict=True)},
        )
        rows = Rows(spec, own, [prediction], roots, translation.options)
        design, everyone = rows.design, np.arange(len(rows.design.events.ids))
        z = rng.standard_normal((len(everyone), design.effect_counts.max(), 1))
        if sites := design.sites:
            shared = [k for k, effect in enumerate(spec.effects) if effect.level]
            z[:, shared] = rng.standard_normal((len(sites.labels), len(shared), 1))[sites.of_subject]
        etas = design.effects_of(design.coordinates.of(values), everyone, z)[..., 0]
        effects = pd.DataFrame(
            [dict(zip(design.effect_names(i), etas[i], strict=False)) for i in range(len(etas))]
        )
        classes = 1 + (
            rng.random((len(everyone), 1)) >= class_probabilities(design, values)[0].cumsum(axis=1)[:, :-1]
        ).sum(axis=1)
        known = rows.at(values, effects, classes)
        items = {
            label: known["DV"] if translation.labels[label] == "DV" else x
            for label, x in _items(translation, own).items()
        }
        yield Values(rows, items | known, effects, parameters.effect_columns(), None)
