"""Simulated trials: of new or known subjects, at one set of parameters or with their uncertainty."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...arguments import whole_number
from ...binding.design import Design
from ...data.names import suggestion
from ...errors import ModelError
from ...sampling.streams import branch, stream
from ...simulation.chances import chances, subject_keys
from ...simulation.limits import MAX_REPLICATES
from ...simulation.people import Known, Population
from ...simulation.running import ALONE, Running
from ...simulation.tables import simulate
from ..fitted import Fitted
from ..inferring.uncertainty import parameter_sets
from .predictions import conditional_draws, matched
from .published import READING, at

_POOL, _LEAST_POOL = 4, 1024  # weighted draws to pick from: for each replicate, and in all


@dataclass(frozen=True)
class Trial:
    """Who takes part in a simulation, and where it is computed."""

    fitted: Fitted
    given: Fitted | None
    seed: int
    running: Running
    reading: dict[str, Any]

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        seed: int,
        given: Any = None,
        threads: int | None = None,
        client: Any = None,
        progress: bool = True,
        **reading: Any,
    ) -> "Trial":
        reading.pop("prior", None)  # it may come with a fit's other options
        for name in reading.keys() - READING:
            options = [*READING, "given", "threads", "client", "progress", "replicates", "uncertainty"]
            raise ModelError(f"There is no option {name!r}.{suggestion(name, options)}")
        seed, running = whole_number("seed", seed, -np.inf), fitted.running(threads, client, progress)
        return cls(fitted, None if given is None else fitted.given(given, **reading), seed, running, reading)

    def population(self, design: Design, replicates: int, uncertainty: Any = None) -> Population:
        """With `uncertainty`, each replicate has its own parameters."""
        values = parameter_sets(self.fitted, uncertainty, replicates, self.seed)
        if values.ndim == 1:
            return self.populations([(design, replicates)], values)[0]
        known = None
        if self.given is not None:  # what the samples say of the effects depends on the parameters
            one = partial(_known_at, self.given.among(design.events.keys), design, self.seed)
            each: list[Any] = self.running.map(one, enumerate(values), "conditioning")
            known = each[0] and Known(*(np.concatenate(own, axis=-1) for own in zip(*each, strict=True)))
        return self._population(design, values, replicates, known)

    def populations(self, sizes: Iterable[tuple[Design, int]], values: np.ndarray) -> list[Population]:
        """For designs and their replicates, at one set of parameters. Subjects are conditioned only once."""
        given, found = None if self.given is None else at(self.given, values), []
        for design, count in sizes:
            known = None if given is None else _known(given, design, count, self.seed, self.running)
            found.append(self._population(design, values, count, known))
        return found

    def _population(
        self, design: Design, values: np.ndarray, replicates: int, known: Known | None
    ) -> Population:
        redraw = hasattr(self.fitted, "fit") or known is not None
        return Population(design, values, replicates, self.seed, redraw, known)


def _known_at(given: Fitted, design: Design, seed: int, numbered: tuple[int, np.ndarray]) -> Known | None:
    return _known(at(given, numbered[1]), design, 1, stream(seed, numbered[0]), ALONE)


def _known(given: Fitted, design: Design, replicates: int, seed: int, running: Running) -> Known | None:
    """Resampled from each subject's weighted draws. None if nobody has a sample."""
    source, places = matched(given, design)
    if not len(given.scored):
        return None
    known = Known(np.empty((*places.shape, replicates)), np.empty((len(source), replicates), np.int64))
    sites, pool = design.sites, max(_POOL * replicates, _LEAST_POOL)
    shared = sites and chances(branch(sites.keys, stream(seed, "given")), replicates)[sites.of_subject]
    batches = conditional_draws(given, design, np.arange(len(source)), pool, seed)
    for batch in running.bar("conditioning", batches, unit=" batches"):
        subjects = batch.subjects
        u = chances(branch(subject_keys(design, subjects, seed), stream("given")), replicates)
        weights = np.exp(batch.log_weights - batch.log_weights.max(axis=1, keepdims=True)).cumsum(axis=1)
        for k, subject in enumerate(subjects):
            if shared is not None:  # a site's subjects pick from one group, which is one draw of the site
                edges = np.append(0.0, weights[k] / weights[k, -1])[batch.bounds]
                group = np.searchsorted(edges, shared[subject]) - 1
                u[k] = edges[group] + u[k] * np.diff(edges)[group]
            picks, own = np.searchsorted(weights[k], u[k] * weights[k, -1]), places[subject]
            known.effects[subject] = np.nan
            known.effects[subject, own >= 0] = batch.effects[k][np.ix_(own[own >= 0], picks)]
            known.classes[subject] = batch.classes[picks]
    return known


def trials(
    fitted: Fitted, data: Any, replicates: int, seed: int, uncertainty: Any, **options: Any
) -> pd.DataFrame:
    replicates = whole_number("replicates", replicates, 1, MAX_REPLICATES)
    own = {
        name: options.pop(name) for name in ("lloq", "uloq", "events", "rule", "visits") if name in options
    }
    trial = Trial.of(fitted, seed, **options)
    population = partial(trial.population, replicates=replicates, uncertainty=uncertainty)
    design_for = partial(fitted.design_for, data, **trial.reading)
    return simulate(fitted.spec, design_for, population, replicates, trial.running, **own)
