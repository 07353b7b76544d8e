"""How well each observation is predicted by the subject's other ones, at the estimates."""

import numpy as np
import pandas as pd

from ...arguments import whole_number
from ...binding.sites import refuse_level
from ...errors import ModelError
from ...model.distributions import TimeToEvent
from ...model.memory import remembers_dv
from ...sampling import WeightedSample, leave_one_out
from ...simulation.predict import on_rows
from ..fitted import Fitted
from ..predicting.predictions import MOST_DRAWS

_LARGEST_ERROR = 0.025  # of a reweighted log density; beyond it, the error itself is often understated
_LARGEST_FRESH_ERROR = 0.1
_HOPELESS = -1e9  # a log density that rounding would not let us take out of a sum again


def loo(fitted: Fitted, draws: int, seed: int, progress: bool) -> pd.DataFrame:
    if remembers_dv(fitted.spec.arguments()) or any("ar1" in d.arguments for d in fitted.spec.distributions):
        raise ModelError(
            "With nl.previous(nl.dv) or ar1=, later rows read each observation, so none can be left out. "
            "Compare models with nl.compare."
        )
    refuse_level(
        fitted.spec,
        "a row cannot be left out by reweighting its subject alone. Compare models with nl.compare",
    )
    events, scored, running = fitted.design.events, fitted.scored, fitted.running(progress=progress)
    draws, edges = whole_number("draws", draws, 64, MOST_DRAWS), np.searchsorted(scored, events.start)
    density, se, ess, pareto = np.empty((4, len(scored)))
    reliable, (llf, variance) = np.empty(len(scored), bool), np.zeros((2, len(fitted.everyone)))
    observed = fitted.everyone[np.diff(edges) > 0]
    with running.bar("loo", total=len(observed), unit=" subjects") as bar:
        for batch in fitted.posterior.batches(observed, draws, seed, pointwise=True):
            for k, subject in enumerate(batch.subjects):
                alive, rows = batch.pointwise[k] > _HOPELESS, slice(edges[subject], edges[subject + 1])
                log_weights = np.where(alive.all(axis=0), batch.log_weights[k], -np.inf)
                sample = WeightedSample(batch.z[k].T, log_weights, batch.bounds)
                found = leave_one_out(sample, np.where(alive, batch.pointwise[k], -np.inf).T)
                density[rows], se[rows], ess[rows] = found.log_predictive, found.se, found.ess
                pareto[rows], reliable[rows] = found.pareto_index, found.reliable
                llf[subject], variance[subject] = sample.log_normalizer, sample.log_normalizer_se**2
            bar.update(len(batch.subjects))

    reliable &= se <= _LARGEST_ERROR
    afresh = ~reliable & _separable(fitted)
    subjects = fitted.design.subject[scored[afresh]]
    with running.bar("loo", total=len(subjects), unit=" integrals") as bar:
        without, noise = fitted.posterior.without_rows(
            subjects, np.flatnonzero(afresh) - edges[subjects], bar.update
        )
    density[afresh], se[afresh] = llf[subjects] - without, np.sqrt(variance[subjects] + noise)
    reliable[afresh] = se[afresh] <= _LARGEST_FRESH_ERROR
    columns = {
        "loo": density,
        "loo_se": se,
        "ess": ess,
        "pareto_k": pareto,
        "afresh": afresh,
        "reliable": reliable,
    }
    return on_rows(fitted.design, scored, columns)


def _separable(fitted: Fitted) -> np.ndarray:
    """Which rows can go unscored. Without a row of event times, the next would take over its interval."""
    endpoint, subject = fitted.design.events.endpoint[fitted.scored], fitted.design.subject[fitted.scored]
    last = ~pd.DataFrame({"subject": subject, "endpoint": endpoint}).duplicated(keep="last").to_numpy()
    return last | ~fitted.rows_of(TimeToEvent)
