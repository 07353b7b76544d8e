"""Bennett's bridge sampling: a density's integral, from draws of it and of a normalized one."""

import numpy as np

from .skewed import relative

_SHARED = 10  # the fewest draws that could be of either side
_REACH = 1e4  # below the largest log ratio, within which the log integral is sought


def bridged(log_ratios: np.ndarray, base_ratios: np.ndarray) -> tuple[float, float]:
    """The log of the integral, and its standard error.

    Each argument is the log of the density over the normalized one, at draws (any, independent groups): the
    first at those of the density itself.
    """
    from scipy.optimize import brentq

    def by_group(log_integral: float) -> list[np.ndarray]:
        """The log of the mean chance that a draw is taken for one of the other side."""
        odds = log_ratios - log_integral, log_integral - base_ratios
        return [_log_mean(-np.logaddexp(0, own.clip(-2 * _REACH, 2 * _REACH))) for own in odds]

    def gap(log_integral: float) -> float:
        first, second = map(_log_mean, by_group(log_integral))
        return float(first - second)

    top = max(log_ratios.max(), base_ratios.max()) + 10
    if gap(top - _REACH) > 0:
        return top - _REACH, _REACH
    found = brentq(gap, top - _REACH, top)
    sides = by_group(found)
    variance = sum(len(own) * relative(own).var(ddof=1) for own in sides)
    # Where no draw is like those of the other side, the spread of the terms says nothing of the error.
    shared = np.exp(_log_mean(sides[0])) * log_ratios.size
    if shared < _SHARED:
        variance = max(variance, 1 / max(shared, _REACH**-2))
    return found, variance**0.5


def _log_mean(logs: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(logs) - np.log(len(logs))
