"""Compiled loops for many normal proposals. Their arguments are those of `families.Normals`."""

from math import e, factorial, log, log2

import numba
import numpy as np

from ..cache import jit

_TILE = 512  # points that stay in the CPU's cache while the proposals pass over them
_TAYLOR = tuple(1 / factorial(power) for power in range(10, -1, -1))
_LOG2_E, _LN_2 = log2(e), log(2)
_ROUNDER = 1.5 * 2**52  # adding it rounds to a whole number, and leaves that in the lowest bits


@jit()
def place(
    centers: np.ndarray, factors: np.ndarray, diagonal: bool, picks: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    points = np.empty(scores.shape)
    for i, pick in enumerate(picks):
        own = pick if len(factors) > 1 else 0
        for a in range(len(scores)):
            x = centers[pick, a]
            for b in range(a if diagonal else 0, a + 1):
                x += factors[own, a, b] * scores[b, i]
            points[a, i] = x
    return points


@numba.njit(inline="always")
def _decay(x: float) -> float:
    """exp(-x) for x >= 0, to 12 digits. Unlike the library's, it lets a loop be vectorized."""
    x = -x if x < 600.0 else -600.0
    shifted = x * _LOG2_E + _ROUNDER
    rest = x - (shifted - _ROUNDER) * _LN_2
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    doublings = np.float64(shifted).view(np.int64) << 52
    return np.int64(np.float64(series).view(np.int64) + doublings).view(np.float64)


@numba.njit(inline="always")
def _subtract_squares(
    tile: np.ndarray, center: np.ndarray, inverse: np.ndarray, diagonal: bool, x: np.ndarray, term: np.ndarray
) -> None:
    """Take half of each point's squared distance from `term`. The workspace `x` begins and ends at zero."""
    for a in range(len(center)):
        # Four columns of a row per pass, since the passes are bound by their loads and stores.
        lead, origin = 0 if diagonal else a - a % 4, 0.0
        for b in range(0, lead, 4):
            s0, s1, s2, s3 = inverse[a, b], inverse[a, b + 1], inverse[a, b + 2], inverse[a, b + 3]
            for i in range(len(term)):
                x[i] += s0 * tile[b, i] + s1 * tile[b + 1, i] + s2 * tile[b + 2, i] + s3 * tile[b + 3, i]
        for b in range(a if diagonal else 0, a + 1):
            origin -= inverse[a, b] * center[b]
        s0 = inverse[a, a]
        if diagonal or a == 0:
            for i in range(len(term)):
                term[i] -= 0.5 * (origin + s0 * tile[a, i]) ** 2
            continue
        b, c, d = max(a - 1, lead), max(a - 2, lead), lead
        s1, s2, s3 = inverse[a, b] * (a > b), inverse[a, c] * (b > c), inverse[a, d] * (c > d)
        for i in range(len(term)):
            standard = origin + x[i] + s0 * tile[a, i] + s1 * tile[b, i] + s2 * tile[c, i] + s3 * tile[d, i]
            term[i] -= 0.5 * standard * standard
            x[i] = 0.0


@jit(fastmath={"contract"}, error_model="numpy")
def log_sum(
    centers: np.ndarray,
    inverses: np.ndarray,
    peaks: np.ndarray,
    diagonal: bool,
    points: np.ndarray,
    members: np.ndarray,
    shares: np.ndarray,
    reach: np.ndarray,
) -> np.ndarray:
    rows, dim, count = points.shape
    out = np.empty((rows, count))
    x, term, largest, total = np.zeros(_TILE), np.empty(_TILE), np.empty(_TILE), np.empty(_TILE)
    tile = np.empty((dim, _TILE))
    for row in range(rows):
        for low in range(0, count, _TILE):
            width = min(_TILE, count - low)
            for i in range(width):
                largest[i], total[i] = -1e300, 0.0
            for a in range(dim):
                for i in range(width):
                    tile[a, i] = points[row, a, low + i]
            for k in range(members.shape[1]):
                size, member = min(width, reach[row, k] - low), members[row, k]
                if size <= 0:
                    continue
                own = member if len(inverses) > 1 else 0
                peak = peaks[own] + np.log(shares[row, k])
                for i in range(size):
                    term[i] = peak
                _subtract_squares(tile, centers[member], inverses[own], diagonal, x, term[:size])
                # The sum is kept relative to its largest term so far, at one exponential per term.
                for i in range(size):
                    ratio, leads = _decay(abs(term[i] - largest[i])), term[i] > largest[i]
                    total[i] = total[i] * (ratio if leads else 1.0) + (1.0 if leads else ratio)
                    largest[i] = term[i] if leads else largest[i]
            for i in range(width):
                out[row, low + i] = largest[i] + np.log(total[i])
    return out
