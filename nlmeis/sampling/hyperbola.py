"""A smooth map that skews a symmetric variable, and needs only a square root each way."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

_BEND, _OFFSET = 1.5, 0.28  # the hyperbola's width, and its mean above that for a normal variable
MOST_SKEW, SKEWNESS = 0.75, 1.3  # the skewness that a unit of skew gives


@register_jitable
def skewed(y: Any, skew: Any) -> Any:
    """A normal variable keeps its mean of 0."""
    return y + skew * (np.sqrt(_BEND**2 + y * y) - _BEND - _OFFSET)


@register_jitable(fastmath={"contract", "arcp"}, error_model="numpy")
def unskewed(x: Any, skew: Any) -> tuple[Any, Any]:
    """The inverse, and its slope."""
    bent, flat = x + skew * (_BEND + _OFFSET), 1 - skew * skew
    root, steep = np.sqrt(bent * bent + _BEND**2 * flat), 1 / flat
    return (bent - skew * root) * steep, (1 - skew * bent / root) * steep
