"""Areas under measured concentrations, and their terminal slope."""

from math import log, nan
from typing import NamedTuple

import numpy as np

_AS_GOOD = 1e-4  # in adjusted R²: within it, the fit with more points wins


class Slope(NamedTuple):
    rate: float = nan
    points: int = 0
    r2: float = nan  # adjusted
    span: float = nan  # of its points, in half-lives

    @property
    def half_life(self) -> float:
        return log(2) / self.rate


def terminal_slope(time: np.ndarray, value: np.ndarray) -> Slope:
    """The best falling line through the logs of the last three or more points. Values are positive."""
    if len(time) < 3:
        return Slope()
    # Measured from the last point, the sums keep their digits on any clock.
    x, y, n = time[::-1] - time[-1], np.log(value[::-1] / value[-1]), np.arange(1, len(time) + 1)
    sx, sy = x.cumsum(), y.cumsum()
    xx, xy, yy = (
        (a * b).cumsum() - sa * sb / n for a, sa, b, sb in [(x, sx, x, sx), (x, sx, y, sy), (y, sy, y, sy)]
    )
    falling = np.flatnonzero((n >= 3) & (xy < 0))
    if not len(falling):
        return Slope()
    r2 = 1 - (1 - xy[falling] ** 2 / (xx * yy)[falling]) * (n[falling] - 1) / (n[falling] - 2)
    best = np.flatnonzero(r2 > r2.max() - _AS_GOOD)[-1]
    k = falling[best]
    rate = -xy[k] / xx[k]
    return Slope(rate, int(n[k]), r2[best], -x[k] * rate / log(2))


def _decays(value: np.ndarray, logarithmic: bool) -> np.ndarray:
    """For each interval, the log of its fall if it is taken as exponential, and else 0."""
    # A fall so slight that its logarithm would lose digits is as good as straight.
    down = logarithmic & (value[1:] > 0) & (value[1:] < (1 - 1e-6) * value[:-1])
    return np.log(np.divide(value[:-1], value[1:], out=np.ones(len(down)), where=down))


def areas(time: np.ndarray, value: np.ndarray, logarithmic: bool) -> tuple[float, float]:
    """Under the curve, and under time times the curve, by trapezoids."""
    width, decay, moment = np.diff(time), _decays(value, logarithmic), time * value
    life = width / np.where(decay > 0, decay, 1.0)
    area = np.where(decay > 0, -np.diff(value) * life, width * (value[1:] + value[:-1]) / 2)
    moments = np.where(decay > 0, (area - np.diff(moment)) * life, width * (moment[1:] + moment[:-1]) / 2)
    return float(area.sum()), float(moments.sum())


def until(
    time: np.ndarray, value: np.ndarray, end: float, slope: Slope, logarithmic: bool
) -> tuple[float, float]:
    """The curve at `end`, and its area up to there. Past the last point it follows `slope`."""
    if end > time[-1]:
        there = value[-1] * np.exp(-slope.rate * (end - time[-1]))
        return there, areas(time, value, logarithmic)[0] + (value[-1] - there) / slope.rate
    k = int(np.searchsorted(time, end))
    if k == 0:
        return nan, nan
    share = (end - time[k - 1]) / (time[k] - time[k - 1])
    (decay,) = _decays(value[k - 1 : k + 1], logarithmic)
    there = (
        value[k - 1] * np.exp(-decay * share) if decay else value[k - 1] + share * (value[k] - value[k - 1])
    )
    return there, areas(np.append(time[:k], end), np.append(value[:k], there), logarithmic)[0]


def back_to_zero(time: np.ndarray, value: np.ndarray) -> float:
    """After a bolus: the line through the logs of the first two values if they fall, and else the first."""
    if len(time) < 2 or not 0 < value[1] < value[0]:
        return value[0]
    return value[0] * (value[0] / value[1]) ** (time[0] / (time[1] - time[0]))
