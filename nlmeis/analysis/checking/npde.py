"""Normalized prediction distribution errors: where each observation ranks among decorrelated simulations."""

import numpy as np

from ...model.distributions import Continuous, LogNormal, TimeToEvent
from ...sampling.streams import stream
from ...simulation.running import Running
from ...simulation.simulate import has_sampler, reads_given_dv
from ..fitted import Fitted
from .censoring import Censored
from .residuals import blocks

_REPLICATES_PER_ROW = 5  # at least, for the rows that are decorrelated together


def npde(fitted: Fitted, replicates: int, seed: int, running: Running) -> dict[str, np.ndarray]:
    """NPDE and the simulations' mean, at `fitted.scored`. Event times have neither."""
    from scipy.special import ndtri

    events, scored = fitted.design.events, fitted.scored
    means, ranks = np.full((2, len(scored)), np.nan)
    samplers = np.array([has_sampler(distribution) for distribution in fitted.spec.distributions])
    usable = ~fitted.rows_of(TimeToEvent) & samplers[events.endpoint[scored]]
    continuous, logged = fitted.rows_of(Continuous), fitted.rows_of(LogNormal)
    if not usable.any() or reads_given_dv(fitted.design):
        return {"EPRED": means, "NPDE": ranks}
    censored = Censored(fitted)
    visit = np.cumsum(events.reset | (np.diff(events.time, prepend=0) != 0))[scored]
    blurred = censored.interval | np.isfinite(censored.limits[1]) | np.isfinite(censored.limits[-1])
    rng, done = np.random.default_rng(stream(seed, "npde")), 0
    for simulated in fitted.subject_batches(replicates, seed, running):
        rows = np.arange(done, done + len(simulated))
        done += len(simulated)
        means[rows] = np.where(usable[rows], simulated.mean(axis=1), np.nan)
        # The observation joins its simulations in every step. Under the model they are then exchangeable,
        # so its rank is exactly uniform, however few the replicates and however skewed the distribution.
        values = np.column_stack([events.dv[scored[rows]], simulated])
        for row in rows[blurred[rows]]:
            censored.impute(row, values[row - rows[0]], rng)
        with np.errstate(divide="ignore"):
            values[logged[rows]] = np.log(values[logged[rows]])
        # The log of a 0, as before a lag, ranks just below the row's other values.
        for row in np.flatnonzero(np.isneginf(values).any(axis=1)):
            values[row] = np.maximum(
                values[row], values[row][np.isfinite(values[row])].min(initial=np.inf) - 1
            )
        subject, own = fitted.design.subject[scored[rows]], (usable[rows], continuous[rows], visit[rows])
        ranks[rows] = _ranks(values, subject, *own, rng)
    return {"EPRED": means, "NPDE": ndtri(ranks)}


def _ranks(
    values: np.ndarray,
    subject: np.ndarray,
    usable: np.ndarray,
    continuous: np.ndarray,
    visit: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """In (0, 1), of the first column among all, after decorrelating each subject's rows in time."""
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
        whitening, together = np.linalg.inv(root), visit[block][:, :, None] == visit[block][:, None]
        # The rows of one time have no order, so among them the root is turned into the symmetric one.
        if (tied := together.sum(axis=(1, 2)) > block.shape[1]).any():
            left, _, right = np.linalg.svd((root * together)[tied])
            whitening[tied] = left @ right @ whitening[tied]
        own = whitening @ own
        below, tied = (own < own[..., :1]).sum(axis=2), (own == own[..., :1]).sum(axis=2)
        ranks[block] = (below + np.floor(tied * rng.random(tied.shape)) + 0.5) / count
    return ranks
