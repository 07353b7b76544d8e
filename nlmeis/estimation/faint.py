"""An error's sd that the effects could stand in for, as when a subject has no more samples than effects.

The data then tell little about the sd, while each draw tells much. Louis's Hessian is the small difference
of the two, and mostly noise. The spread of the subjects' gradients estimates the same information with far
less of it.
"""

from typing import NamedTuple

import numpy as np

from .integration import Sums

_WEAK = 3.0  # the information on log sd below which a noisy Hessian is not worth more draws


class Steadied(NamedTuple):
    hessian: np.ndarray
    noisy: np.ndarray  # the sds whose curvature was replaced
    faint: np.ndarray  # those of them that are within a standard error of 0
    information: np.ndarray  # on each of them, when the other parameters are unknown


def steadied(sums: Sums, sds: np.ndarray, subjects: int) -> Steadied:
    """`sds` is 0, except for the errors' sds on which the draws tell far more than the data."""
    spread, curvature = np.diag(sums.outer), -np.diag(sums.hessian)
    noisy = sds > 0
    if not noisy.any():
        return Steadied(sums.hessian, noisy, noisy, spread)
    # The mean square of the draws' gradients has about ten times the relative error of their mean.
    noise = 10 * np.sqrt(np.abs(sums.missing) / subjects * np.diag(sums.gradient_cov))
    agree = np.abs(curvature - spread) < 3 * noise
    noisy &= agree
    # The spread says nothing of the curvature of a parameter that is at a bound.
    regular = agree | ((curvature < 3 * spread) & (spread < 3 * curvature))
    if noisy.any():
        left = np.diag(_regression(sums.outer, noisy, regular & ~noisy)[1])
        noisy[noisy] = left < np.minimum(3 * noise[noisy], _WEAK / sds[noisy] ** 2)
    if not noisy.any():
        return Steadied(sums.hessian, noisy, noisy, spread)
    slopes, left = _regression(sums.outer, noisy, regular & ~noisy)
    # In coordinates where the other parameters make up for these, only what is left tells of them.
    basis, hessian = np.eye(len(sds)), sums.hessian * np.outer(~noisy, ~noisy)
    basis[np.ix_(regular & ~noisy, noisy)] = slopes
    hessian[np.ix_(noisy, noisy)] = -left
    information = spread.copy()
    information[noisy] = 1 / np.diag(np.linalg.inv(left))
    return Steadied(basis.T @ hessian @ basis, noisy, noisy & (sds**2 * information < 1), information)


def _regression(outer: np.ndarray, chosen: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the subjects' `chosen` gradients on their `others`: the slopes, and the spread that is left."""
    scale = np.sqrt(np.diag(outer)) + 1e-150
    outer = outer / np.outer(scale, scale)
    across = outer[np.ix_(others, chosen)]
    slopes = np.linalg.pinv(outer[np.ix_(others, others)], 1e-8, hermitian=True) @ across
    left = outer[np.ix_(chosen, chosen)] - across.T @ slopes + 1e-6 * np.eye(chosen.sum())
    return slopes * scale[chosen] / scale[others, None], left * np.outer(scale[chosen], scale[chosen])
