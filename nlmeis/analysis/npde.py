"""Normalized prediction distribution errors: where each observation ranks among decorrelated simulations."""

import numpy as np

from ..model.distributions import Continuous, LogDensity, LogNormal, TimeToEvent
from ..sampling.streams import stream
from .censoring import Censored
from .fitted import Fitted
from .residuals import blocks

_REPLICATES_PER_ROW = 5  # at least, for the rows that are decorrelated together


def npde(fitted: Fitted, replicates: int, seed: int) -> dict[str, np.ndarray]:
    """NPDE and the simulations' mean, at `fitted.scored`. Event times have neither."""
    from scipy.special import ndtri

    events, scored = fitted.design.events, fitted.scored
    means, ranks = np.full((2, len(scored)), np.nan)
    usable, continuous, logged = (
        ~fitted.rows_of(TimeToEvent),
        fitted.rows_of(Continuous),
        fitted.rows_of(LogNormal),
    )
    samplers = ("sampler" in d.arguments for d in fitted.spec.distributions if isinstance(d, LogDensity))
    if not usable.any() or not all(samplers):
        return {"EPRED": means, "NPDE": ranks}
    censored = Censored(fitted)
    blurred = censored.interval | np.isfinite(censored.limits[1]) | np.isfinite(censored.limits[-1])
    rng, done = np.random.default_rng(stream(seed, "npde")), 0
    for simulated in fitted.subject_batches(replicates, seed):
        rows = np.arange(done, done + len(simulated))
        done += len(simulated)
        means[rows] = np.where(usable[rows], simulated.mean(axis=1), np.nan)
        # The observation joins its simulations in every step. Under the model they are then exchangeable,
        # so its rank is exactly uniform, however few the replicates and however skewed the distribution.
        values = np.column_stack([events.dv[scored[rows]], simulated])
        for row in rows[blurred[rows]]:
            censored.impute(row, values[row - rows[0]], rng)
        values[logged[rows]] = np.log(np.maximum(values[logged[rows]], 1e-300))
        ranks[rows] = _ranks(values, fitted.design.subject[scored[rows]], usable[rows], continuous[rows], rng)
    return {"EPRED": means, "NPDE": ndtri(ranks)}


def _ranks(
    values: np.ndarray,
    subject: np.ndarray,
    usable: np.ndarray,
    continuous: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """In (0, 1), of the first column among all, after a Cholesky decorrelation of each subject's rows."""
    count, ranks = values.shape[1], np.full(len(values), np.nan)
    whole = ~continuous & (values == np.round(values)).all(axis=1)
    values[whole] += rng.random((whole.sum(), count))
    values -= values.mean(axis=1, keepdims=True)
    values /= np.maximum(np.sqrt(np.einsum("rm,rm->r", values, values)), 1e-300)[:, None]
    # Few replicates cannot estimate a large covariance, so a long record is decorrelated stretch by stretch.
    position = np.arange(len(subject)) - np.searchsorted(subject, subject)
    stretch = np.cumsum(position % (count // _REPLICATES_PER_ROW) == 0)
    for block in blocks(stretch, usable & np.isfinite(values).all(axis=1)):
        own = values[block]
        root = np.linalg.cholesky(own @ own.mT + 1e-10 * np.eye(block.shape[1]))
        own = np.linalg.inv(root) @ own
        below, tied = (own < own[..., :1]).sum(axis=2), (own == own[..., :1]).sum(axis=2)
        ranks[block] = (below + np.floor(tied * rng.random(tied.shape)) + 0.5) / count
    return ranks
